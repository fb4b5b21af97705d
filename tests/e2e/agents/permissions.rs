//! Who may profile whom.

use testkit::{FakeAgent, Ran, Rig};
use warpgauge_wire::Mode;

use super::profile::{finish, next_order, send_report, start};
use super::refusals;
use super::strangers::{NEW_PIDS, Who, container, only_child, open_rig};

const OWNER: u32 = 4000;

fn ask(rig: &Rig, who: Who, pid: u32) -> testkit::Process {
    let mut command = who.command(crate::BINARY);
    start(
        command.args(["profile", "--pid", &pid.to_string(), "--runtime-dir"]).arg(rig.path("run")),
    )
}

#[track_caller]
fn assert_may(rig: &Rig, who: Who, pid: u32, agent: &FakeAgent) {
    let client = ask(rig, who, pid);
    send_report(&next_order(agent).1);
    assert!(finish(client).ok().contains("gemm()"));
}

#[track_caller]
fn assert_refused(rig: &Rig, who: Who, pid: u32, words: &str) {
    let Ran { code, stderr, .. } = finish(ask(rig, who, pid));
    assert!(code == Some(1) && stderr.contains(words), "{stderr}");
}

#[test]
fn a_job_on_the_host_is_for_its_owner_and_the_hosts_root() {
    let Some(rig) = open_rig() else { return };
    let (daemon, other) = (rig.start(&[]), container('b'));
    let (root, owner) = (Who::default(), Who { uid: OWNER, ..Who::default() });
    let (job, agent) = owner.agent(&rig, Mode::Dormant);
    daemon.until(&["gpu_agent_processes 1"]);
    // The containers share the host's PIDs.
    let contained = |who| Who { cgroup: Some(&other), ..who };
    for who in [Who { uid: 4001, ..root }, contained(root), contained(owner)] {
        assert_refused(&rig, who, job.pid(), "not permitted");
    }
    let fake_root = "setpriv --reuid=4001 --regid=4001 --clear-groups unshare --map-root-user";
    let mut command = std::process::Command::new("sh");
    let script = format!(r#"exec 9<"$0"; exec {fake_root} /proc/self/fd/9 profile "$@""#);
    command.args(["-c", &script, crate::BINARY, "--pid", &job.pid().to_string()]);
    let ran = Ran::of(command.env("WARPGAUGE_RUNTIME_DIR", rig.path("run")));
    // Not every kernel lets users have namespaces.
    assert!(
        ["not permitted: only", "unshare: "].iter().any(|it| ran.stderr.contains(it)),
        "{ran:?}"
    );
    daemon.until(&[&refusals("not_permitted", ">2")]);
    [owner, root].into_iter().for_each(|who| assert_may(&rig, who, job.pid(), &agent));
}

#[test]
fn a_job_in_a_container_is_asked_for_by_the_pid_that_the_asker_sees() {
    let Some(rig) = open_rig() else { return };
    let (daemon, own, other) = (rig.start(&[]), container('a'), container('b'));
    let owner = Who { uid: OWNER, cgroup: Some(&own), through: NEW_PIDS };
    let (launcher, agent) = owner.agent(&rig, Mode::Dormant);
    daemon.until(&["gpu_agent_processes 1"]);
    let on_host = only_child(&launcher);
    let enter = format!("nsenter --pid --target {on_host}");
    let inside = Who { through: &enter, ..owner };

    assert_refused(&rig, Who { uid: 0, ..inside }, 1, "not permitted");
    assert_refused(&rig, Who { uid: 0, cgroup: None, ..inside }, 1, "not permitted");
    assert_refused(&rig, Who { cgroup: Some(&other), ..inside }, 1, "not permitted");
    // In another namespace, the same numbers mean other processes.
    for uid in [0, OWNER] {
        assert_refused(&rig, Who { uid, ..owner }, 1, "has no agent");
        assert_refused(&rig, Who { uid, ..owner }, on_host, "there is no process");
    }
    assert_may(&rig, inside, 1, &agent);
    assert_may(&rig, Who::default(), on_host, &agent);
}
