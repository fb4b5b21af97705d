//! The cupti collector on the real GPU. These tests need CUPTI, PyTorch and Nsight Compute.

use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use tempfile::TempDir;
use testkit::{Daemon, KnownLoad, Ran, assert_near};

use crate::{load, warpgauge};

const GIB: f64 = (1 << 30) as f64;
const SAMPLING: &str = r#"gpu_cupti_observed_seconds_total{gpu="0"} >0"#;

fn of(name: &str) -> String {
    format!(r#"gpu_{name}_total{{gpu="0"}}"#)
}

pub fn agree_with_gpm() {
    let mut load = KnownLoad::gpu();
    let runtimes = [(); 2].map(|()| TempDir::new().unwrap());
    let flags = [
        "--interval=250ms",
        "--slow-interval=500ms",
        "--collector.cupti",
        "--no-collector.activity",
    ];
    let daemons = [
        Daemon::start(&mut warpgauge(&runtimes[0], &flags[..2])),
        Daemon::start(&mut warpgauge(&runtimes[1], &flags)),
    ];
    daemons[0].until(&[r#"gpu_activity_source_info{source="gpm"} 1"#]);
    daemons[1].until(&[r#"gpu_activity_source_info{source="cupti"} 1"#, SAMPLING]);
    println!();
    let mut checks = Vec::new();
    for name in ["matrix", "memory", "upload", "idle"] {
        load.order(name);
        sleep(Duration::from_millis(1200));
        load.order(name);
        let before = daemons.each_ref().map(Daemon::scrape);
        sleep(Duration::from_millis(2500));
        let after = daemons.each_ref().map(Daemon::scrape);
        let operations = load.order(name);
        let rate = |daemon: usize, counter: &str| {
            let grown =
                |counter| after[daemon].sum(&of(counter)) - before[daemon].sum(&of(counter));
            grown(counter) / grown("activity_observed_seconds")
        };
        for unit in ["sm_active", "tensor_active", "dram_active", "sm_occupancy"] {
            let [gpm, cupti] =
                [0, 1].map(|daemon| 100.0 * rate(daemon, &format!("{unit}_seconds")));
            checks.push((format!("{name}: {unit}, against GPM"), cupti, gpm, 3.0));
        }
        let known: &[_] = match name {
            "memory" => &[
                ("dram_read_bytes", GIB),
                ("dram_written_bytes", GIB),
                ("l1_cache_misses", GIB / 16.0),
            ],
            "upload" => &[("pcie_receive_bytes", GIB / 16.0)],
            _ => &[],
        };
        // Older versions of CUPTI lack some. PCIe's count includes packet headers.
        for (counter, each) in
            known.iter().filter(|(counter, _)| !after[1].all(&of(counter)).is_empty())
        {
            let tolerance = if name == "upload" { 0.2 } else { 0.03 };
            let share = rate(1, counter) / (operations * each);
            checks.push((
                format!("{name}: {counter}, as a share of the known amount"),
                share,
                1.0,
                tolerance,
            ));
        }
        println!(
            "{name}: PCIe in {:.3e} B/s (GPM {:.3e}), {:.2} instructions per cycle, {:.2} L2 misses per lookup",
            rate(1, "pcie_receive_bytes"),
            rate(0, "pcie_receive_bytes"),
            rate(1, "sm_instructions") / rate(1, "sm_active_cycles"),
            rate(1, "l2_cache_misses") / rate(1, "l2_cache_lookups"),
        );
    }
    checks
        .iter()
        .for_each(|(what, found, expected, _)| println!("{what}: {found:.3} and {expected:.3}"));
    checks.iter().for_each(|(what, found, expected, tolerance)| {
        assert_near(what, *found, *expected, *tolerance)
    });
}

/// Sets with plain SM counters like this one can overflow the sample buffer beside the built-in ones.
pub fn follow_chosen_metrics() {
    let mut load = load::Load::start();
    load.cycle(1.0, 0.0, 1.0);
    let metrics = "--cupti.metric=gpu__time_duration.sum,\
                   sm__warps_active.avg.pct_of_peak_sustained_elapsed";
    let runtime = TempDir::new().unwrap();
    let flags = ["--interval=250ms", "--slow-interval=1s", "--collector.cupti", metrics];
    let daemon = Daemon::start(&mut warpgauge(&runtime, &flags));
    let observed = of("cupti_observed_seconds");
    let scrape = daemon.until_grown(&daemon.until(&[SAMPLING]), &observed, 1.0);
    println!("\n{}", daemon.log());
    let value = |name: &str| scrape.value(&format!(r#"{name}{{gpu="0"}}"#));
    assert_near("seconds", value("gpu_cupti_events_total") / 1e9, scrape.value(&observed), 0.01);
    let occupancy = 100.0 * value("gpu_sm_occupancy_ratio");
    assert!(occupancy > 5.0, "the load is too light to tell");
    assert_near("warps", value("gpu_cupti_metric"), occupancy, 1.0);
}

fn ncu_works() -> bool {
    let mut ncu = Command::new("ncu");
    ncu.args(["--clock-control=none", "--metrics=sm__inst_executed.sum"]);
    ncu.arg(std::env::current_exe().unwrap()).arg(load::ARGUMENT).stdin(Stdio::null());
    let ran = Ran::of(&mut ncu);
    ran.code == Some(0) && ran.stdout.contains("sm__inst_executed.sum")
}

pub fn make_way_for_nsight() {
    let runtime = TempDir::new().unwrap();
    let plain = Daemon::start(&mut warpgauge(&runtime, &[]));
    assert!(ncu_works(), "with default settings");
    drop(plain);

    let daemon = Daemon::start(&mut warpgauge(&runtime, &["--collector.cupti"]));
    let before = daemon.until(&[SAMPLING]);
    assert_eq!(before.sum("gpu_workload_processes"), 0.0, "the child has made a context");
    let children = || -> Vec<u32> {
        let threads = daemon.proc().tasks().unwrap().flatten();
        threads.flat_map(|thread| thread.children().unwrap()).collect()
    };
    assert_eq!(children().len(), 1);
    assert!(!ncu_works(), "while sampling");
    let second =
        Ran::of(&mut warpgauge(&TempDir::new().unwrap(), &["check", "--collector.cupti"])).ok();
    assert!(second.contains("holds the GPU's performance monitor"), "{second}");

    Ran::of(&mut warpgauge(&runtime, &["pause"])).ok();
    assert_eq!(children(), [0; 0]);
    let files = daemon.open_files();
    assert!(
        !files.iter().any(|file| file.to_string_lossy().starts_with("/dev/nvidia")),
        "{files:?}"
    );
    assert!(ncu_works(), "in a pause");
    Ran::of(&mut warpgauge(&runtime, &["resume"])).ok();
    daemon.until(&[SAMPLING]).assert_no_counter_below(&before);
}
