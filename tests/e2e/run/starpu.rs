//! Real StarPU programs. `PKG_CONFIG_PATH` picks another StarPU than the system's.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use serde_json::Value;
use testkit::{Process, Profiled, Ran, assert_near};
use warpgauge_wire::daemon::SOCKET;

use super::{Machine, TESTS};

const STARPU: &str = "$(pkg-config --cflags --libs libstarpu)";

impl Machine {
    /// One that has the program `tasks`.
    fn with_starpu() -> Self {
        let machine = Self::new();
        machine.shell(&format!("cc {TESTS}/programs/starpu_tasks.c -o tasks {STARPU}"));
        machine
    }

    fn for_starpu<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let quiet =
            [("STARPU_SILENT", "1"), ("STARPU_NOPENCL", "0"), ("STARPU_WORKERS_NOBIND", "1")];
        command.envs(quiet).env("STARPU_NCPU", "2").current_dir(self.0.path(""));
        command.env("STARPU_HOME", self.0.path(""))
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        Ran::of(self.for_starpu(Command::new("sh").args(["-ec", script]))).ok()
    }

    /// `tasks CASE`, as a job would start it beside the machine's daemon.
    fn preloaded(&self, case: &str, mode: &str) -> Command {
        let agent = self.0.run(&["install-agent", self.0.path("lib").to_str().unwrap()]).ok();
        let mut command = Command::new(self.0.path("tasks"));
        self.for_starpu(&mut command).arg(case).env("LD_PRELOAD", agent.trim_end());
        command.env("WARPGAUGE_AGENT_SOCKET", self.0.path("run").join(SOCKET));
        command.env("WARPGAUGE_AGENT_MODE", mode);
        command
    }

    fn write_script(&self, name: &str, text: &str) {
        fs::write(self.0.path(name), format!("#!/bin/sh\n{text}\n")).unwrap();
        fs::set_permissions(self.0.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    #[track_caller]
    fn profile_tasks(&self, line: &str) -> Profiled {
        Profiled::of(self.for_starpu(&mut self.line(line))).ok()
    }
}

fn number(row: &Value, field: &str) -> f64 {
    row[field].as_f64().unwrap()
}

fn tasks(profiled: &Profiled) -> BTreeMap<&str, u64> {
    let rows = profiled.rows("codelets").iter();
    rows.map(|row| (row["name"].as_str().unwrap(), row["tasks"].as_u64().unwrap())).collect()
}

/// What the program prints in every run, and the figures that it has measured.
fn output<const N: usize>(stdout: &str) -> (&str, [f64; N]) {
    let (fixed, measured) = stdout.split_once("measured").unwrap();
    let figures: Vec<f64> = measured.split_whitespace().map(|it| it.parse().unwrap()).collect();
    (fixed, figures.try_into().unwrap())
}

#[test]
fn five_hundred_tasks_agree_with_starpus_own_profiling_and_leave_it_whole() {
    let profiled = Machine::with_starpu().profile_tasks("./tasks profiled");
    let (fixed, [delay, length, executing]) = output(&profiled.ran.stdout);
    assert_eq!(fixed, "executed 500\n");
    assert_near("StarPU's own executing time", executing, length, length * 0.2);
    assert_eq!((tasks(&profiled), profiled.notes()), ([("spin", 500)].into(), vec![]));

    // The agent's clock is read within StarPU's, so a thread that loses its core widens the gap.
    let spin = profiled.row("codelets", "name", "spin");
    let total = number(spin, "total_seconds");
    assert!((0.5..=length).contains(&total), "{total} against {length}");
    assert_near("the mean", number(spin, "mean_seconds"), total / 500.0, 1e-9);
    assert_near("the delay", number(spin, "mean_delay_seconds"), delay / 500.0, delay / 5000.0);

    let [first, second] = profiled.rows("workers") else { panic!("{}", profiled.ran.stderr) };
    assert_eq!([&first["name"], &second["name"]], ["CPU 0", "CPU 1"]);
    let both = number(first, "executing_seconds") + number(second, "executing_seconds");
    assert_near("the workers", both, total, 1e-6);
    let idle = number(first, "total_seconds") - number(first, "executing_seconds");
    assert!((0.6..number(&profiled.json["program"], "wall_seconds")).contains(&idle));
    assert!(profiled.ran.stderr.contains("\nStarPU codelets\nTASKS  TOTAL"));
    assert!(profiled.ran.stderr.contains("%     CPU 1\n"), "{}", profiled.ran.stderr);
}

#[test]
fn five_hundred_tasks_go_through_agent_and_daemon_to_the_metrics() {
    let machine = Machine::with_starpu();
    let daemon = machine.0.start(&["--slow-interval=200ms"]);
    Ran::of(&mut machine.preloaded("names", "dormant")).ok();
    let printed = Ran::of(&mut machine.preloaded("profiled", "sampled")).ok();
    let (fixed, [delay, length, _]) = output(&printed);
    assert_eq!(fixed, "executed 500\n");

    let scrape = daemon.until(&[
        r#"gpu_starpu_tasks_total{codelet="spin"} 500"#,
        r#"gpu_starpu_worker_overhead_seconds_total{worker="CPU 1"} >0.6"#,
    ]);
    assert_eq!(scrape.all("gpu_starpu_tasks_total").len(), 1, "a dormant agent counts nothing");
    let sum = |name: &str| scrape.sum(&format!("gpu_starpu_{name}_seconds_total"));
    assert!((0.5..=length).contains(&sum("task")), "{} against {length}", sum("task"));
    assert_near("the delay", sum("task_delay"), delay, delay / 10.0);
    assert_near("executing", sum("worker_executing"), sum("task"), 1e-6);
    assert_near("the total", sum("worker"), sum("worker_executing") + sum("worker_overhead"), 1e-6);
}

#[test]
fn a_task_that_is_still_running_shows_as_executing() {
    let machine = Machine::with_starpu();
    let daemon = machine.0.start(&["--slow-interval=200ms"]);
    let mut command = machine.preloaded("wait", "full");
    command.env("STARPU_NCPU", "1").stdin(Stdio::piped()).stdout(Stdio::null());
    let mut program = Process::spawn(&mut command);
    daemon
        .until(&["gpu_starpu_worker_executing_seconds_total >0", "gpu_starpu_tasks_total absent"]);
    drop(program.0.stdin.take());
    daemon.until(&[r#"gpu_starpu_tasks_total{codelet="wait"} 1"#]);
}

#[test]
fn every_way_of_submitting_counts_and_the_program_notices_nothing() {
    let machine = Machine::with_starpu();
    let profiled = machine.profile_tasks("./tasks varied");
    let fixed = &profiled.ran.stdout;
    assert_eq!(fixed, &machine.shell("./tasks varied"));
    assert!(fixed.starts_with("profiling 0, info 0\n") && fixed.ends_with("20, rounds 7\n"));
    let expected = [
        ("kept", 4),
        ("inserted", 30),
        ("regenerated", 7),
        ("synchronous", 1),
        ("unnamed", 2),
        ("\x1b[2J\u{fffd}", 1),
        ("modelled", 5),
    ];
    assert_eq!(tasks(&profiled), expected.into());
    assert!(!profiled.ran.stderr.contains('\x1b'));

    // The pause between the two cycles is no worker's time.
    let total = number(profiled.row("workers", "name", "CPU 0"), "total_seconds");
    let wall = number(&profiled.json["program"], "wall_seconds");
    assert!((0.007..wall - 0.3).contains(&total), "{total} of {wall}");
}

#[test]
fn a_parallel_task_counts_once_and_for_each_of_its_workers() {
    let machine = Machine::with_starpu();
    let profiled = machine.profile_tasks("env STARPU_SCHED=peager ./tasks parallel");
    assert_eq!(tasks(&profiled), [("parallel", 10)].into());
    assert!(profiled.rows("workers").iter().all(|it| number(it, "executing_seconds") >= 0.01));
}

#[test]
fn names_are_cut_and_those_past_the_limit_are_other() {
    let profiled = Machine::with_starpu().profile_tasks("./tasks names");
    let tasks = tasks(&profiled);
    assert!((1024..=1025).contains(&tasks.len()) && tasks["other"] >= 76);
    assert_eq!(tasks.values().sum::<u64>(), 1100);
    assert_eq!(tasks.keys().map(|name| name.len()).max(), Some(96));
}

#[test]
fn starpu_is_found_through_scripts_and_libraries_or_else_can_be_asked_for() {
    let machine = Machine::with_starpu();
    machine.shell(&format!(
        "mkdir deep; cc -shared -fPIC {TESTS}/programs/starpu_tasks.c -o deep/libsolver.so {STARPU}
         cc -o deep/solver -Ldeep -lsolver -Wl,-rpath,'$ORIGIN' $(pkg-config --libs-only-other libstarpu)"
    ));
    machine.write_script("deep/start", r#""$(dirname "$0")/solver" few; ./tasks few"#);
    machine.write_script("job", "deep/start");
    machine.write_script("hidden", "./tas?s few");
    for (line, count) in [("deep/solver few", 3), ("./job", 6), ("--starpu ./hidden", 3)] {
        assert_eq!(tasks(&machine.profile_tasks(line)), [("spin", count)].into(), "{line}");
    }
    assert_eq!(machine.profile_tasks("./hidden").notes(), ["no_gpu_work"]);
}

#[test]
fn other_kinds_of_program_run_undisturbed_beside_it() {
    let machine = Machine::with_starpu();
    machine.shell(
        "echo 'int main(void) { return 0; }' >plain.c
         cc -fsanitize=address plain.c -o sanitized; musl-gcc plain.c -o musl",
    );
    let libc_32 = if cfg!(target_arch = "x86_64") { "/lib32/libc.so.6" } else { "true" };
    let others = format!("ASAN_OPTIONS=detect_leaks=0 ./sanitized; ./musl; {libc_32} >/dev/null");
    machine.write_script("job", &format!("set -e; exec 2>&1; {others}; ./tasks few"));
    let profiled = machine.profile_tasks("./job");
    assert_eq!((&*profiled.ran.stdout, tasks(&profiled)), ("", [("spin", 3)].into()));
}

#[test]
fn a_starpu_of_another_version_or_linkage_is_left_alone() {
    let machine = Machine::new();
    for (version, reason) in [("*b = 5", "it is version 1.5.0"), ("*b = 3", "undefined symbol")] {
        machine.shell(&format!(
            "echo 'void starpu_get_version(int *a, int *b, int *c) {{ *a = 1; {version}; *c = 0; }}
                   int main(void) {{ return 0; }}' | cc -shared -fPIC -xc - -o libstarpu-1.x.so
             cc -o program -L. -lstarpu-1.x -Wl,-rpath,'$ORIGIN'"
        ));
        let profiled = machine.profile_tasks("./program");
        profiled.row("notes", "kind", "starpu_unsupported");
        profiled.row("notes", "text", reason);
    }
}
