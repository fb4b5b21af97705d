//! What the cupti and papi collectors cost.
//!
//! `cargo bench --bench counters -- PART`. The parts `cupti-cpu`, `cupti-loss` and
//! `cupti-loss-beside-nvml` need a GPU, CUPTI and PyTorch. The default, `papi`, needs no GPU.

use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nvml_standin::{ProcessSpec, Scenario};
use tempfile::TempDir;
use testkit::{Daemon, KnownLoad, Ran, Rig, Scrape};
use warpgauge_papi::testing;

const MIB: f64 = (1 << 20) as f64;
const SAMPLING: &str = "gpu_cupti_observed_seconds_total >0";

fn main() {
    match std::env::args().skip(1).find(|argument| argument != "--bench").as_deref() {
        None | Some("papi") => [1, 500].into_iter().for_each(papi),
        Some("cupti-cpu") => cupti_cpu(),
        Some("cupti-loss") => cupti_loss(),
        Some("cupti-loss-beside-nvml") => {
            let runtime = TempDir::new().unwrap();
            let _always_on = Daemon::start(&mut warpgauge(&runtime, "--no-collector.cupti"));
            cupti_loss();
        }
        Some(other) => panic!("there is no part {other:?}"),
    }
}

fn binary() -> PathBuf {
    testkit::binary_beside_or(env!("CARGO_BIN_EXE_warpgauge"))
}

fn thread_seconds(scrape: &Scrape, collector: &str) -> f64 {
    let of = |mode| {
        scrape
            .sum(&format!(r#"warpgauge_collector_{mode}_seconds_total{{collector="{collector}"}}"#))
    };
    of("user") + of("system")
}

/// Scrapes that are two slow passes apart, and the seconds between them.
fn two_passes(daemon: &Daemon, counter: &str) -> (Scrape, Scrape, f64) {
    let before = daemon.until(&[&format!("{counter} >0")]);
    let start = Instant::now();
    sleep(Duration::from_secs(19));
    let after = daemon.until_grown(&before, counter, 15.0);
    (before, after, start.elapsed().as_secs_f64())
}

fn warpgauge(runtime: &TempDir, argument: &str) -> Command {
    let mut command = Command::new(binary());
    command.arg(argument).env("WARPGAUGE_RUNTIME_DIR", runtime.path());
    command
}

fn cupti_cpu() {
    let runtime = TempDir::new().unwrap();
    let mut load = KnownLoad::gpu();
    load.order("matrix");
    let daemon = Daemon::start(&mut warpgauge(&runtime, "--collector.cupti"));
    let (before, after, seconds) = two_passes(&daemon, "gpu_cupti_observed_seconds_total");
    let grown = |counter| after.sum(counter) - before.sum(counter);
    println!(
        "CPU: {:.2} ms/s in the child, {:.2} ms/s on the collector's thread; child resident: {:.0} MiB; \
         {:.2} of {seconds:.2} s observed",
        1e3 * grown("warpgauge_cupti_process_cpu_seconds_total") / seconds,
        1e3 * (thread_seconds(&after, "cupti") - thread_seconds(&before, "cupti")) / seconds,
        after.sum("warpgauge_cupti_process_resident_memory_bytes") / MIB,
        grown("gpu_cupti_observed_seconds_total"),
    );
}

/// Sampling and paused in turn. Each pause is set against both its neighbours, which cancels drift.
fn cupti_loss() {
    let runtime = TempDir::new().unwrap();
    let mut load = KnownLoad::gpu();
    let daemon = Daemon::start(&mut warpgauge(&runtime, "--collector.cupti"));
    // A cold GPU is faster.
    load.order("matrix");
    sleep(Duration::from_secs(8));
    for (name, turns) in [("matrix", 33), ("memory", 5)] {
        let mut measure = |turn: usize| {
            let is_sampling = turn.is_multiple_of(2);
            Ran::of(&mut warpgauge(&runtime, if is_sampling { "resume" } else { "pause" })).ok();
            load.order(name);
            if is_sampling {
                daemon.until(&["warpgauge_cupti_process_cpu_seconds_total >0"]);
            }
            load.order(name);
            sleep(Duration::from_millis(1600));
            load.order(name)
        };
        let rates: Vec<f64> = (0..turns).map(&mut measure).collect();
        let loss = |three: &[f64]| 100.0 * (1.0 - (three[0] + three[2]) / 2.0 / three[1]);
        let losses: Vec<_> = rates.windows(3).step_by(2).map(loss).collect();
        let mean = losses.iter().sum::<f64>() / losses.len() as f64;
        println!("{name}: loses {mean:.2}% on average; by turn {losses:.2?}; rates {rates:.1?}");
    }
    daemon.until(&[SAMPLING]);
}

fn papi(threads: usize) {
    let mut load = KnownLoad::cpu(1, 1);
    load.order(&format!("p {}", threads - 1));
    let mut scenario = Scenario::h100s(1);
    scenario.gpus[0].processes.push(ProcessSpec { pid: load.process.pid(), ..Default::default() });
    let rig = Rig::new(binary(), scenario);
    // Six, like the default set, but all in software, so that any machine can count them.
    let events = [
        "TASK-CLOCK",
        "CONTEXT-SWITCHES",
        "PAGE-FAULTS",
        "MINOR-FAULTS",
        "MAJOR-FAULTS",
        "CPU-MIGRATIONS",
    ];
    let mut command = rig.command(&["--collector.papi", "--interval=1s", "--slow-interval=10s"]);
    command.args(events.map(|event| format!("--papi.event=perf::{event}")));
    command.env("WARPGAUGE_PAPI_LIBRARY", testing::library());
    let daemon = Daemon::start(command.env("LD_PRELOAD", testing::with_pmu_probe_passing()));
    let (before, after, seconds) = two_passes(&daemon, "gpu_workload_papi_observed_seconds_total");
    println!(
        "{threads} threads: {:.0} ms of CPU to start and attach, then {:.3} ms/s; the daemon has {} \
         descriptors and {:.0} MiB resident",
        1e3 * thread_seconds(&before, "papi"),
        1e3 * (thread_seconds(&after, "papi") - thread_seconds(&before, "papi")) / seconds,
        daemon.open_files().len(),
        daemon.resident_mib(),
    );
}
