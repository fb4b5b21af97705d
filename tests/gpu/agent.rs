//! The injected agent and the daemon, on real CUDA programs. These need nvcc and PyTorch.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use testkit::{Daemon, Process, Profiled, Ran, Scrape, assert_near};

use crate::programs::{assert_known_stalls, command, together};
use crate::warpgauge;

const SHORT_WINDOWS: &str = "WARPGAUGE_AGENT_WINDOW_MS=5 WARPGAUGE_AGENT_PERIOD_MS=20";
const TRAINING: &str = "python3 torch_cases.py training";

struct Node {
    runtime: TempDir,
    daemon: Daemon,
}

impl Node {
    fn new(flags: &[&str]) -> Self {
        let runtime = TempDir::new().unwrap();
        Ran::of(&mut warpgauge(&runtime, &["install-agent", runtime.path().to_str().unwrap()]))
            .ok();
        let flags = [&["--interval=250ms", "--slow-interval=500ms"], flags].concat();
        Self { daemon: Daemon::start(&mut warpgauge(&runtime, &flags)), runtime }
    }

    fn command(&self, mode: &str, line: &str) -> Command {
        let mut command = command(&format!("env WARPGAUGE_AGENT_MODE={mode} {line}"));
        command.env("CUDA_INJECTION64_PATH", self.runtime.path().join("libwarpgauge_agent.so"));
        command.env("WARPGAUGE_AGENT_SOCKET", self.runtime.path().join("agents/agent.sock"));
        command
    }

    fn start(&self, mode: &str, line: &str) -> Job {
        let mut command = self.command(mode, line);
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        Job { stdout: BufReader::new(process.0.stdout.take().unwrap()), process }
    }

    fn profile(&self, job: &Job, options: &str) -> Profiled {
        let mut command = warpgauge(&self.runtime, &["profile", "--pid"]);
        let began = Instant::now();
        let profiled =
            Profiled::of(command.arg(job.process.pid().to_string()).args(options.split(' ')));
        println!(
            "profile {options}: {} launches in {:.1?}, notes {:?}, losses {}",
            profiled.launches(""),
            began.elapsed(),
            profiled.notes(),
            profiled.json["losses"]
        );
        profiled.ok()
    }

    /// With the job's last report in it.
    fn last_scrape(&self) -> Scrape {
        sleep(Duration::from_millis(1600));
        self.daemon.scrape()
    }
}

struct Job {
    process: Process,
    stdout: BufReader<ChildStdout>,
}

impl Job {
    fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    fn ask(&self, turns: usize) {
        self.process.0.stdin.as_ref().unwrap().write_all(&vec![b'\n'; turns]).unwrap();
    }

    fn take_turns(&mut self, turns: usize) {
        self.ask(turns);
        (0..turns).for_each(|_| _ = self.line().parse::<f64>().unwrap());
    }

    /// Gives its last line. A program that checks its results fails if they are wrong.
    fn finish(mut self) -> String {
        drop(self.process.0.stdin.take());
        assert_eq!(self.process.wait().code(), Some(0));
        self.line()
    }
}

/// A spoiled record of a tiny kernel lasts hundreds of microseconds.
fn assert_only_tiny_kernels(scrape: &Scrape) {
    let launches = scrape.sum("gpu_kernel_launches_total");
    let long = launches - scrape.sum(r#"gpu_launch_duration_seconds_bucket{le="0.0001"}"#);
    let mean = scrape.sum("gpu_kernel_seconds_total") / launches;
    let dropped = scrape.sum("gpu_agent_dropped_records_total");
    println!("{launches} kernels of {:.3} us, {long} over 100 us, {dropped} dropped", mean * 1e6);
    assert_near("the mean length", mean, 1e-6, 0.4e-6);
    assert!(long <= launches * 1e-5 && dropped <= launches * 1e-3);
}

/// Tracing's own code takes much of their time, and its samples have no name.
fn notes_on_tiny_kernels(profiled: &Profiled) -> Vec<&str> {
    profiled.notes().into_iter().filter(|&note| note != "unnamed_samples").collect()
}

pub fn windows() {
    let node = Node::new(&[]);
    let job = node.start("sampled", &format!("{SHORT_WINDOWS} ./kernels replay"));
    // Reports come every 5 s, and a window may run a little over its 5 ms.
    let resident = [1.0, 2.5, 4.0, 5.5].map(|seconds| {
        node.daemon.until(&[&format!("gpu_agent_traced_seconds_total >{seconds}")]);
        job.process.resident_mib()
    });
    job.finish();
    let scrape = node.last_scrape();
    let traced = scrape.sum("gpu_agent_traced_seconds_total");
    println!("\n{:.0} windows; resident on the way: {resident:.0?} MiB", traced / 0.005);
    assert_only_tiny_kernels(&scrape);
    assert!(resident[3] < resident[1] + 32.0);
}

pub fn late_subscription() {
    let node = Node::new(&[]);
    let line = format!("{SHORT_WINDOWS} LD_PRELOAD=./slow_tables.so ./kernels replay");
    for mode in ["dormant", "sampled"].repeat(2) {
        let mut job = node.start(mode, &line);
        job.line();
        for _ in 0..2 {
            assert!(node.profile(&job, "--for 100ms").launches("tick") > 0);
        }
        job.finish();
    }
}

pub fn estimate() {
    let node = Node::new(&[]);
    let mut job = node.start("sampled", "WARPGAUGE_AGENT_PERIOD_MS=300 ./kernels replay");
    job.line();
    sleep(Duration::from_secs(4));
    let launched: f64 = job.finish().parse().unwrap();
    let scrape = node.last_scrape();
    let [seen, total, traced] = ["kernel_launches", "agent_seconds", "agent_traced_seconds"]
        .map(|name| scrape.sum(&format!("gpu_{name}_total")));
    let share = seen * total / traced / launched;
    println!("\n{traced:.1} of {total:.1} s traced, and {share:.2} of the launches estimated");
    assert_only_tiny_kernels(&scrape);
    // Tracing slows a program of tiny kernels, so its windows hold less than the time between.
    assert_near("the estimate", share, 0.9, 0.2);
}

pub fn many_records() {
    let node = Node::new(&[]);
    let mut job = node.start("full", "./kernels graph 1000");
    let resident = [50; 3].map(|turns| {
        job.take_turns(turns);
        job.process.resident_mib()
    });
    println!("\nresident after each 10 million: {resident:.0?} MiB");
    assert_eq!(job.finish(), "60000000", "what the kernels have counted");
    let scrape = node.last_scrape();
    assert_only_tiny_kernels(&scrape);
    scrape.assert(&[r#"gpu_kernel_launches_total{kernel="tick<2>"} 30000000"#]);
    assert_near("MiB", resident[2], resident[0], 64.0);
}

pub fn shares() {
    let nodes = [(); 2].map(|()| Node::new(&[]));
    let [mut full, mut sampled] =
        [(0, "full"), (1, "sampled")].map(|(n, it)| nodes[n].start(it, TRAINING));
    sampled.take_turns(1);
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(12) {
        sampled.take_turns(1);
    }
    sampled.finish();
    full.take_turns(5);
    full.finish();
    let [full, sampled] = nodes.each_ref().map(Node::last_scrape);
    let share = |scrape: &Scrape, kernel: &str| {
        let all = scrape.all("gpu_kernel_seconds_total");
        let own = all.iter().find(|series| series.label("kernel") == kernel);
        100.0 * own.map_or(0.0, |series| series.value) / scrape.sum("gpu_kernel_seconds_total")
    };
    let mut top = full.all("gpu_kernel_seconds_total");
    top.retain(|series| series.label("kernel") != "other");
    top.sort_by(|a, b| b.value.total_cmp(&a.value));
    println!(
        "\nsampled for {:.2} s; other has {:.1}%",
        sampled.sum("gpu_agent_traced_seconds_total"),
        share(&full, "other")
    );
    for kernel in top[..5].iter().map(|series| series.label("kernel")) {
        let [whole, part] = [&full, &sampled].map(|scrape| share(scrape, kernel));
        println!("{whole:.1}% and {part:.1}%: {kernel}");
        assert_near(kernel, part, whole, 5.0);
    }
}

pub fn pytorch_profiler() {
    let node = Node::new(&[]);
    let line = |case| format!("{SHORT_WINDOWS} python3 torch_cases.py profiler_{case}");
    let early = ["dormant", "sampled", "full"].map(|mode| node.start(mode, &line("first")));
    let cases = [("dormant", false), ("sampled", false), ("full", false), ("dormant", true)];
    let printed = together(cases, |(mode, is_profiled)| {
        let mut job = node.start(mode, &line("when_told"));
        job.line();
        std::thread::scope(|scope| {
            if is_profiled {
                scope.spawn(|| {
                    let profiled = node.profile(&job, "--for 30s -s 3");
                    assert_eq!(notes_on_tiny_kernels(&profiled), ["sampled", "handed_over"]);
                });
            }
            sleep(Duration::from_secs(3));
            job.ask(1);
        });
        [job.line(), job.finish()]
    });
    assert_eq!(printed, [["300", "200"]; 4]);
    assert_eq!(early.map(Job::finish), ["300"; 3]);
}

pub fn profile_stalls() {
    let node = Node::new(&["--collector.cupti"]);
    let observed = "gpu_cupti_observed_seconds_total";
    let mut job = node.start("dormant", "./kernels stalls-until-told");
    job.line();
    sleep(Duration::from_secs(2));
    let scrape = node.daemon.scrape();
    scrape.assert(&[
        r#"gpu_agent_processes{mode="dormant"} 1"#,
        // Its scattered reads give CUPTI's L2 hit rate a negative value.
        r#"warpgauge_collector_state{collector="cupti",state="ok"} 1"#,
        "gpu_l2_cache_misses_total >1e9",
    ]);
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", job.process.pid())).unwrap();
    assert!(!maps.contains("libcupti"));
    println!();
    for _ in 0..2 {
        let profiled = node.profile(&job, "--for 2s -s 2");
        assert_eq!(profiled.notes(), ["sampled"], "{:?}", profiled.ran);
        assert_known_stalls(&profiled);
    }
    job.finish();
    let waits = r#"gpu_kernel_stall_samples_total{kernel="chase",reason="long_scoreboard"} >0"#;
    node.daemon.until_grown(&node.daemon.until(&[waits]), observed, 0.4);
}

pub fn profile_stalls_too_late() {
    let node = Node::new(&[]);
    let mut job = node.start("dormant", "./kernels stalls-until-told");
    job.line();
    node.profile(&job, "--for 100ms");
    assert_eq!(node.profile(&job, "--for 1s -s 2").notes(), ["sampled", "unnamed_samples"]);
    job.finish();
}

pub fn profile_others() {
    let node = Node::new(&[]);
    let mut training = node.start("dormant", TRAINING);
    let mut job = node.start("dormant", "./kernels replay");
    job.line();
    println!();
    for options in ["--for 1s -s 3", "--for 500ms", "--for 1s -s 3", "--for 500ms"] {
        let profiled = node.profile(&job, options);
        let mean = profiled.row("kernels", "name", "tick<2>")["mean_seconds"].as_f64().unwrap();
        assert!(
            mean < 3e-6 && notes_on_tiny_kernels(&profiled).iter().all(|&it| it == "sampled"),
            "{:?}",
            profiled.ran
        );
    }
    job.finish();
    training.take_turns(1);
    training.ask(15);
    let profiled = node.profile(&training, "--for 1s -s 3");
    assert!(
        profiled.launches("") > 1000
            && profiled.rows("stalls").len() > 10
            && notes_on_tiny_kernels(&profiled) == ["sampled"],
        "{:?}",
        profiled.ran
    );
    training.finish();
}
