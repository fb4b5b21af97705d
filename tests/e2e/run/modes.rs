//! The real agent's modes, with a daemon that is there, absent, stopped or restarted.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::process::{ChildStdout, Command, Stdio};

use nix::sys::signal::Signal;
use testkit::{Process, Ran, Rig, assert_near, eventually};

use super::Machine;
use super::attach::injected;

/// In one replay of the recording.
const KERNELS: f64 = 22.0;
const LAUNCHES: &str = "gpu_kernel_launches_total";

/// `settings` are the agent's variables, without their prefix.
fn command(rig: &Rig, settings: &str, steps: &str) -> Command {
    let mut command = injected(rig, |app| Command::new(app));
    for (name, value) in settings.split(' ').filter_map(|setting| setting.split_once('=')) {
        command.env(format!("WARPGAUGE_AGENT_{name}"), value);
    }
    command.args(steps.split_whitespace());
    command
}

/// Works once for each line of input, and says whether that was traced.
struct Job {
    process: Process,
    stdout: BufReader<ChildStdout>,
}

impl Job {
    fn start(rig: &Rig, settings: &str) -> Self {
        let mut command =
            command(rig, settings, &format!("init {}", "wait tracing? work ".repeat(4000)));
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let mut job = Self { stdout: BufReader::new(process.0.stdout.take().unwrap()), process };
        job.stdout.skip_until(b'\n').unwrap();
        job
    }

    fn work(&mut self) -> bool {
        writeln!(self.process.0.stdin.as_ref().unwrap()).unwrap();
        let mut lines = (&mut self.stdout).lines().map(Result::unwrap);
        let [answer, _waiting] = [lines.next().unwrap(), lines.next().unwrap()];
        answer == "tracing: 1"
    }

    fn work_until_traced_is(&mut self, wanted: bool) {
        eventually(|| (self.work() == wanted).then_some(()).ok_or(format!("tracing: {}", !wanted)));
    }
}

#[test]
fn a_full_trace_reaches_the_metrics_whole() {
    let rig = crate::h100s(1);
    let daemon = rig.start(&[]);
    Ran::of(&mut command(&rig, "MODE=full", "init work work damaged-work")).ok();
    let scrape = daemon.until(&[
        r#"gpu_kernel_launches_total{gpu="0",kernel="spin"} 4"#,
        r#"gpu_kernel_launches_total{kernel="tick<1>"} 24"#,
        r#"gpu_kernel_launches_total{kernel="tick<2>"} 36"#,
        r#"gpu_launch_duration_seconds_bucket{le="3e-06"} 60"#,
        "gpu_launch_duration_seconds_count 64",
        "gpu_launch_delay_seconds_count >7",
        r#"gpu_copy_bytes_total{direction="host_to_device"} 3145728"#,
        r#"gpu_agent_dropped_records_total{reason="dropped_records"} 7"#,
        "gpu_agent_executing_seconds_total >0.005",
        "gpu_agent_traced_seconds_total >0",
    ]);
    assert_near("spins", scrape.value(r#"gpu_kernel_seconds_total{kernel="spin"}"#), 0.02, 1e-3);
    scrape.assert_lint_free();
}

#[test]
fn run_feeds_the_daemon_too() {
    let machine = Machine::new();
    let daemon = machine.0.start(&[]);
    machine.profile("app init work").assert_mixed();
    daemon.until(&[r#"gpu_kernel_launches_total{gpu="1",kernel="tick<2>"} 12"#]);
}

#[test]
fn sampling_counts_what_it_saw_in_a_part_of_the_time() {
    let rig = crate::h100s(1);
    let daemon = rig.start(&[]);
    let mut job = Job::start(&rig, "MODE=sampled WINDOW_MS=100 PERIOD_MS=400");
    let mut works = 0.0;
    let scrape = eventually(|| {
        job.work();
        works += 1.0;
        let scrape = daemon.scrape();
        scrape
            .check(&["gpu_agent_seconds_total >4", "gpu_kernel_launches_total >0"])
            .map(|()| scrape)
    });
    let [total, traced] = ["gpu_agent_seconds_total", "gpu_agent_traced_seconds_total"]
        .map(|name| scrape.value(name));
    assert!(traced > 0.0 && traced < 0.6 * total, "{traced} of {total}");
    assert!(scrape.sum(LAUNCHES) < 0.6 * works * KERNELS, "{} in {works}", scrape.sum(LAUNCHES));
    scrape.assert(&[r#"gpu_agent_processes{mode="sampled",obstacle=""} 1"#]);
}

#[test]
fn the_end_of_a_window_gives_no_graph_a_wrong_length() {
    let rig = crate::h100s(1);
    let daemon = rig.start(&[]);
    Ran::of(&mut command(&rig, "MODE=sampled WINDOW_MS=5 PERIOD_MS=25", "init graphs")).ok();
    daemon.until(&["gpu_agent_processes absent"]);
    let scrape = daemon.until(&["gpu_launch_duration_seconds_count >0"]);
    let launches = scrape.value("gpu_launch_duration_seconds_count");
    assert_near("seconds", scrape.value("gpu_launch_duration_seconds_sum"), launches * 1e-6, 1e-7);
}

#[test]
fn a_program_survives_the_agent_subscribing_while_it_builds_a_graph() {
    let rig = crate::h100s(1);
    let daemon = rig.start(&[]);
    let steps = "init build-graphs graphs";
    Ran::of(&mut command(&rig, "MODE=sampled WINDOW_MS=5 PERIOD_MS=25", steps)).ok();
    daemon.until(&["gpu_launch_duration_seconds_count >0"]);
}

#[test]
fn a_dormant_agent_does_not_even_look_for_cupti() {
    let rig = crate::h100s(1);
    let daemon = rig.start(&[]);
    for (settings, obstacle) in [("", ""), ("MODE=sample", "bad_settings")] {
        let mut command = command(&rig, settings, "init work wait");
        let log = rig.path("bindings");
        command.env("LD_DEBUG", "symbols").stderr(std::fs::File::create(&log).unwrap());
        let mut job = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::null()));
        daemon.until(&[
            &format!(r#"gpu_agent_processes{{mode="dormant",obstacle="{obstacle}"}} 1"#),
            "gpu_kernel_* absent",
        ]);
        drop(job.0.stdin.take());
        assert!(job.wait().success());
        let looked_up = std::fs::read_to_string(log).unwrap();
        assert!(looked_up.contains("symbol=InitializeInjection"));
        assert!(!looked_up.contains("symbol=cuptiGetVersion"));
    }
}

#[test]
fn tracing_pauses_without_a_daemon_and_resumes_with_the_next() {
    let rig = crate::h100s(1);
    let mut job = Job::start(&rig, "MODE=full");
    assert!(!job.work());
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let mut daemon = rig.start(&[]);
        job.work_until_traced_is(true);
        job.work();
        daemon.until(&[r#"gpu_kernel_launches_total{kernel="tick<2>"} >11"#]);
        daemon.signal(signal);
        daemon.wait();
        job.work_until_traced_is(false);
    }
    let sockets = job.process.open_files().into_iter();
    assert!(sockets.filter(|file| file.to_string_lossy().starts_with("socket:")).count() <= 1);
}

#[test]
fn a_job_runs_and_ends_beside_a_stopped_daemon_which_then_catches_up() {
    let rig = crate::h100s(1);
    let daemon = rig.start(&[]);
    daemon.signal(Signal::SIGSTOP);
    Ran::of(&mut command(&rig, "MODE=full", "init work work")).ok();
    daemon.signal(Signal::SIGCONT);
    daemon.until(&[r#"gpu_kernel_launches_total{kernel="tick<2>"} 24"#]);
}

#[test]
fn a_full_queue_of_connections_holds_no_job_up() {
    let rig = crate::h100s(1);
    rig.write("run/agents/other", "");
    let path = rig.path("run/agents/agent.sock");
    let listener = UnixListener::bind(&path).unwrap();
    socket2::SockRef::from(&listener).listen(0).unwrap();
    let _queued = std::os::unix::net::UnixStream::connect(path).unwrap();
    assert!(!Job::start(&rig, "MODE=full").work());
}

#[test]
fn the_programs_own_profiler_gets_its_whole_trace_in_every_mode() {
    let rig = crate::h100s(1);
    let daemon = rig.start(&[]);
    for (mode, state) in
        [("dormant", ""), ("sampled", "other_profiler"), ("full", "other_profiler")]
    {
        let settings = format!("MODE={mode} WINDOW_MS=5 PERIOD_MS=10");
        let mut command = command(&rig, &settings, "init work wait profile work wait work count");
        let mut job = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        for obstacle in ["", state] {
            daemon.until(&[&format!(
                r#"gpu_agent_processes{{mode="{mode}",obstacle="{obstacle}"}} 1"#
            )]);
            writeln!(job.0.stdin.as_ref().unwrap()).unwrap();
        }
        let printed = std::io::read_to_string(job.0.stdout.take().unwrap()).unwrap();
        assert!(
            printed.ends_with(&format!("own profiler: {}\n", 2.0 * KERNELS)),
            "{mode}: {printed}"
        );
    }
}
