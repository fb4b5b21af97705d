//! `warpgauge profile`, with the test in the agent's place.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal;
use testkit::{Daemon, FakeAgent, Process, Ran, Rig, cupti};
use warpgauge::agents::passing;
use warpgauge_wire::daemon::{Denial, ProcessId, ProfileAnswer, ProfileOrder, ProfileRequest};
use warpgauge_wire::{Device, KernelId, Message, Mode, Protocol, Totals, Work, decode, encode};

use super::connect;
use crate::h100s;

pub fn next_order(agent: &FakeAgent) -> (ProfileOrder, UnixStream) {
    let mut bytes = [0; 64];
    agent.0.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let (length, stream) = passing::receive(&agent.0, &mut bytes).unwrap();
    (decode(&mut &bytes[..length]).unwrap().unwrap(), stream.unwrap().into())
}

/// Of seven launches of `gemm`.
pub fn send_report(mut stream: &UnixStream) {
    let (kernel, mut bytes) = (KernelId(1), Protocol::REPORT.greeting());
    let totals = Totals { count: 7, length: Duration::from_millis(7), ..Totals::default() };
    for message in [
        Message::ProcessName("train\x1b[2J".into()),
        Message::KernelName { kernel, mangled: "_Z4gemmv".into() },
        Message::Work { device: Device(0), work: Work::Kernel(kernel), totals },
        Message::Finished,
    ] {
        encode(&message, &mut bytes).unwrap();
    }
    stream.write_all(&bytes).unwrap();
}

pub fn start(command: &mut Command) -> Process {
    Process::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))
}

pub fn finish(mut client: Process) -> Ran {
    let code = client.wait().code();
    let stdout = std::io::read_to_string(client.0.stdout.take().unwrap()).unwrap();
    Ran { code, stdout, stderr: std::io::read_to_string(client.0.stderr.take().unwrap()).unwrap() }
}

fn of_the_test(rig: &Rig, more: &[&str]) -> Command {
    rig.command(&[&["profile", "--pid", &std::process::id().to_string()], more].concat())
}

fn dormant_agent(rig: &Rig, daemon: &Daemon) -> FakeAgent {
    let agent = connect(rig, Mode::Dormant);
    daemon.until(&["gpu_agent_processes 1"]);
    agent
}

#[test]
fn the_order_reaches_the_agent_and_its_report_is_printed() {
    let rig = h100s(1);
    let daemon = rig.start(&[]);
    let agent = dormant_agent(&rig, &daemon);
    let json = rig.path("report.json");
    let client = start(of_the_test(&rig, &["--for", "90s", "-s", "2", "--json"]).arg(&json));
    let (order, stream) = next_order(&agent);
    assert_eq!(order, ProfileOrder { length: Duration::from_secs(90), sampling: "2".parse().ok() });
    send_report(&stream);
    let report = testkit::Profiled::read(finish(client), &json).ok();
    assert_eq!((report.launches("gemm()"), report.notes()), (7, vec![]));
    assert!(report.json["exit_code"].is_null());
    assert!(report.ran.stdout.contains("train\u{fffd}[2J was profiled for"), "{:?}", report.ran);
}

#[test]
fn ctrl_c_asks_the_agent_to_finish_and_the_report_is_still_printed() {
    let rig = h100s(1);
    let daemon = rig.start(&[]);
    let agent = dormant_agent(&rig, &daemon);
    let client = start(&mut of_the_test(&rig, &["--for", "10m"]));
    let (_, mut stream) = next_order(&agent);
    // More than a socket holds, so the client has begun to read.
    let mut chatter = Protocol::REPORT.greeting();
    (0..100).for_each(|_| encode(&Message::ProcessName("x".repeat(10_000)), &mut chatter).unwrap());
    stream.write_all(&chatter).unwrap();
    client.signal(Signal::SIGINT);
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    let mut rest = Vec::new();
    encode(&Message::ProcessName("the last word".into()), &mut rest).unwrap();
    stream.write_all(&rest).unwrap();
    drop(stream);
    assert!(finish(client).ok().contains("the last word was profiled for"));
}

#[test]
fn every_failure_names_its_cause() {
    let rig = h100s(1);
    let fails_with = |ran: Ran, words: &str| {
        assert!(ran.code > Some(0) && ran.stderr.contains(words), "{ran:?}");
    };
    let ask = |more: &[&str]| Ran::of(&mut of_the_test(&rig, more));
    fails_with(ask(&[]), "cannot reach the daemon");
    let daemon = rig.start(&[]);
    fails_with(ask(&[]), "CUDA_INJECTION64_PATH");
    fails_with(ask(&["--for", "11m"]), "at most 10m");
    fails_with(ask(&["--json", "/nonexistent/report"]), "cannot write");
    fails_with(rig.run(&["profile", "--pid", "5000000"]), "there is no process 5000000");
    fails_with(rig.run(&["profile", "--pid=-1"]), "a whole number above 0");
    let thread = nix::unistd::gettid().to_string();
    fails_with(rig.run(&["profile", "--pid", &thread]), "is a thread");

    let agent = dormant_agent(&rig, &daemon);
    let client = start(&mut of_the_test(&rig, &[]));
    drop(next_order(&agent));
    fails_with(finish(client), "has not answered");
}

#[test]
fn the_daemon_checks_a_request_for_itself() {
    let rig = h100s(1);
    let daemon = rig.start(&[]);
    let _agent = dormant_agent(&rig, &daemon);
    let (own, start_ticks) =
        (std::process::id(), procfs::process::Process::myself().unwrap().stat().unwrap().starttime);
    for (length, pids, start_ticks, denial) in [
        (Duration::MAX, vec![own], start_ticks, Denial::TooLong),
        (Duration::ZERO, vec![own], start_ticks + 1, Denial::NoAgent),
        (Duration::ZERO, vec![], start_ticks, Denial::NoAgent),
    ] {
        let mut stream = UnixStream::connect(rig.path("run/agents/agent.sock")).unwrap();
        let order = ProfileOrder { length, sampling: None };
        let request = ProfileRequest { process: ProcessId { pids, start_ticks }, order };
        passing::send(&stream, Protocol::PROFILE.greeting(), &request, None).unwrap();
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer).unwrap();
        assert_eq!(decode::<ProfileAnswer>(&mut &answer[..]).unwrap(), Some(Err(denial)));
    }
}

#[test]
fn the_cupti_collector_steps_aside_while_program_counters_are_sampled() {
    let rig = h100s(1);
    let daemon = Daemon::start(&mut cupti::command(&rig, "13.0", "GH100", &[]));
    let observed = "gpu_cupti_observed_seconds_total";
    let before = daemon.until(&[&format!("{observed} >0")]);
    let holder = || std::fs::read_to_string(rig.path("cupti/holder")).ok();
    let (agent, first) = (dormant_agent(&rig, &daemon), holder().unwrap());

    let client = start(&mut of_the_test(&rig, &[]));
    send_report(&next_order(&agent).1);
    finish(client).ok();
    assert_eq!(holder().unwrap(), first);

    let client = start(&mut of_the_test(&rig, &["-s", "0", "--for", "10m"]));
    let _order = next_order(&agent);
    assert!(!std::path::Path::new("/proc").join(first).exists());
    let aside = r#"warpgauge_collector_state{collector="cupti",reason="stepped_aside"} 1"#;
    daemon.until(&[aside, &format!("{observed} absent")]);
    drop(client);
    daemon.until_grown(&before, observed, 0.1).assert_no_counter_below(&before);
}
