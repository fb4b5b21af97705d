//! `warpgauge profile` of a program with the real agent.

use std::io::Write;
use std::process::{Command, Stdio};

use nvml_standin::Scenario;
use testkit::{Process, Profiled, Ran, Rig, eventually};

use super::{PROGRAMS, recording};
use crate::agents::profile::{finish, start};
use crate::agents::strangers::{NEW_PIDS, Who, container, only_child, open_rig};

/// A program with the agent in it. All its files are copied into the rig, where any user can read
/// them.
pub fn injected(rig: &Rig, program: impl FnOnce(&str) -> Command) -> Command {
    let mut copy = Command::new("cp");
    Ran::of(copy.arg("-r").arg(PROGRAMS.join(".")).arg(recording("13.0")).arg(rig.path(""))).ok();
    let agent = rig.run(&["install-agent", rig.path("lib").to_str().unwrap()]).ok();
    let mut command = program(rig.path("app").to_str().unwrap());
    command.env("CUDA_INJECTION64_PATH", agent.trim_end());
    command.env("WARPGAUGE_AGENT_SOCKET", rig.path("run/agents/agent.sock"));
    command.env("RECORDING", rig.path("cupti-13.0.bin"));
    command.env("GPU_UUID_DIGITS", Scenario::uuid(0)["GPU-".len()..].replace('-', ""));
    command
}

/// Replays its work for each line of input.
fn job(rig: &Rig, program: impl FnOnce(&str) -> Command) -> Process {
    let mut command = injected(rig, program);
    command.arg("init").args(["wait", "work"].repeat(4000));
    Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::null()))
}

fn ask(rig: &Rig, mut client: Command, pid: u32, length: &str) -> Process {
    client.args(["profile", "--pid", &pid.to_string(), "--for", length]);
    start(client.env("WARPGAUGE_RUNTIME_DIR", rig.path("run")))
}

/// Keeps the job working until the client has ended.
fn work_until(job: &mut Process, mut client: Process) -> Ran {
    eventually(|| {
        writeln!(job.0.stdin.as_ref().unwrap()).unwrap();
        client.0.try_wait().unwrap().ok_or("it is still running".to_owned())
    });
    finish(client)
}

#[test]
fn a_dormant_agent_is_woken_again_and_again() {
    let rig = crate::h100s(1);
    let daemon = rig.start(&[]);
    let mut job = job(&rig, |app| Command::new(app));
    daemon.until(&[r#"gpu_agent_processes{mode="dormant"} 1"#]);
    for _ in 0..2 {
        let (mut command, json) = (rig.command(&[]), rig.path("report.json"));
        command.env("WARPGAUGE_JSON", &json);
        let client = ask(&rig, command, job.pid(), "1s");
        let report = Profiled::read(work_until(&mut job, client), &json).ok();
        assert!(report.launches("tick<1>") >= 8, "{:?}", report.ran);
        assert!(report.ran.stdout.contains("app was profiled for 1.000 s"), "{:?}", report.ran);
        assert_eq!(report.json["program"]["pid"], job.pid());
    }
}

#[test]
fn pc_sampling_is_tried_in_a_lull_and_its_refusal_leaves_the_job_running() {
    let rig = crate::h100s(1);
    let daemon = rig.start(&[]);
    let mut job = job(&rig, |app| Command::new(app));
    daemon.until(&["gpu_agent_processes 1"]);
    let (mut command, json) = (rig.command(&[]), rig.path("report.json"));
    command.env("WARPGAUGE_JSON", &json).env("WARPGAUGE_SAMPLING_RATE", "2");
    let client = ask(&rig, command, job.pid(), "3s");
    let report = Profiled::read(work_until(&mut job, client), &json);
    assert_eq!(report.notes(), ["sampling_failed"], "{:?}", report.ran);
    assert!(report.launches("tick") > 0);
    drop(job.0.stdin.take());
    assert!(job.wait().success());
}

#[test]
fn a_second_profile_is_refused_and_the_first_ends_on_ctrl_c() {
    let rig = crate::h100s(1);
    let daemon = rig.start(&[]);
    let job = job(&rig, |app| Command::new(app));
    daemon.until(&["gpu_agent_processes 1"]);
    let mut clients =
        (0..2).map(|_| ask(&rig, rig.command(&[]), job.pid(), "10m")).collect::<Vec<_>>();
    let refused = eventually(|| {
        let ended = clients.iter_mut().position(|it| it.0.try_wait().unwrap().is_some());
        ended.ok_or("both are running".to_owned())
    });
    let refused = finish(clients.remove(refused));
    assert!(refused.code == Some(1) && refused.stdout.contains("another profile"), "{refused:?}");
    clients[0].signal(nix::sys::signal::Signal::SIGINT);
    let printed = finish(clients.remove(0)).ok();
    assert!(printed.contains("did no GPU work") && !printed.contains("was killed"), "{printed}");
}

#[test]
fn the_owner_profiles_a_job_from_within_its_container_and_nobody_else_does() {
    let Some(rig) = open_rig() else { return };
    let (daemon, own, other) = (rig.start(&[]), container('a'), container('b'));
    let owner = Who { uid: 4000, cgroup: Some(&own), through: NEW_PIDS };
    let mut job = job(&rig, |app| owner.command(app));
    daemon.until(&[r#"gpu_agent_processes{kind="container",workload="aaaaaaaaaaaa"} 1"#]);
    let on_host = only_child(&job);
    for who in [Who { uid: 4001, ..Who::default() }, Who { cgroup: Some(&other), ..Who::default() }]
    {
        let refused = finish(ask(&rig, who.command(crate::BINARY), on_host, "1s"));
        assert!(refused.stderr.contains("not permitted"), "{refused:?}");
    }
    let enter = format!("nsenter --pid --target {on_host}");
    let client = ask(&rig, Who { through: &enter, ..owner }.command(crate::BINARY), 1, "1s");
    assert!(work_until(&mut job, client).ok().contains("tick<1>"));
}
