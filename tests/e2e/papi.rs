//! The papi collector on Debian's libpapi, counting real processes.

use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use nvml_standin::ProcessSpec;
use procfs::{CurrentSI, KernelStats};
use testkit::{Cgroup, Daemon, KnownLoad, Ran, Rig, Scrape, assert_near, eventually};
use warpgauge_papi::testing;

use crate::h100s;

const UNIT_MS: u32 = 100;
const UNIT_FAULTS: u32 = 1000;
const CLOCK: &str = r#"gpu_workload_papi_events_total{event="perf::TASK-CLOCK"}"#;
const FAULTS: &str = r#"gpu_workload_papi_events_total{event="perf::PAGE-FAULTS"}"#;
const OBSERVED: &str = "gpu_workload_papi_observed_seconds_total";

fn command(rig: &Rig, library: &Path, arguments: &[&str]) -> Command {
    let mut command = rig.command(arguments);
    command.env("WARPGAUGE_COLLECTOR_PAPI", "true").env("WARPGAUGE_PAPI_LIBRARY", library);
    command.env("LD_PRELOAD", testing::with_pmu_probe_passing());
    command
}

fn start(rig: &Rig, arguments: &[&str]) -> Daemon {
    Daemon::start(&mut command(rig, &testing::library(), arguments))
}

fn put_on_gpu(rig: &Rig, pids: &[u32]) {
    let process = |&pid: &u32| ProcessSpec { pid, memory_mib: 100, ..Default::default() };
    rig.change(|scenario| scenario.gpus[0].processes = pids.iter().map(process).collect());
}

fn attached(daemon: &Daemon, threads: usize) -> Scrape {
    daemon.until(&[&format!("warpgauge_papi_attached_threads {threads}")])
}

/// A scrape whose counters were read after this call.
fn fresh(daemon: &Daemon) -> Scrape {
    let next = |earlier: Scrape| daemon.until_grown(&earlier, OBSERVED, 0.01);
    next(next(daemon.scrape()))
}

/// The scrapes before and after the orders.
fn around(daemon: &Daemon, load: &mut KnownLoad, orders: &[&str]) -> impl Fn(&str) -> f64 + use<> {
    let before = fresh(daemon);
    orders.iter().for_each(|order| _ = load.order(order));
    let after = fresh(daemon);
    after.assert_no_counter_below(&before);
    move |selector| after.sum(selector) - before.sum(selector)
}

fn assert_units(faults: f64, units: u32) {
    let expected = f64::from(units * UNIT_FAULTS);
    assert_near("page faults", faults, expected, 0.05 * expected.max(UNIT_FAULTS.into()));
}

fn counters_open(daemon: &Daemon) -> usize {
    daemon.open_files().iter().filter(|file| file.ends_with("anon_inode:[perf_event]")).count()
}

fn state(state: &str, reason: &str) -> String {
    format!(r#"warpgauge_collector_state{{collector="papi",state="{state}",reason="{reason}"}} 1"#)
}

#[test]
fn old_threads_new_threads_and_children_are_counted_within_five_percent() {
    // The task clock runs on while a hypervisor has taken the CPU away; the load's clock does not.
    let stolen_ms = || KernelStats::current().unwrap().total.steal_ms().unwrap_or(0) as f64;
    for library in testing::libraries() {
        let (rig, mut load) = (h100s(1), KnownLoad::cpu(UNIT_MS, UNIT_FAULTS));
        load.order("p 4");
        load.order("f 0");
        put_on_gpu(&rig, &[load.process.pid()]);
        let daemon = Daemon::start(&mut command(&rig, &library, &[]));
        attached(&daemon, 6).assert(&[&state("ok", "")]);

        let stolen = stolen_ms();
        let grown = around(&daemon, &mut load, &["w 4", "t 3", "c 1", "f 0", "c 2"]);
        let (milliseconds, faults) = (grown(CLOCK) / 1e6, grown(FAULTS));
        println!("{library:?}: {milliseconds:.1} ms of 1000, {faults} faults of 10000");
        assert_units(faults, 10);
        assert!(
            (950.0..1050.0 + stolen_ms() - stolen).contains(&milliseconds),
            "{milliseconds} ms"
        );

        let scrape = daemon.scrape();
        assert_eq!(scrape.all(CLOCK)[0].label("gpu"), "");
        let switches = r#"{event="perf::CONTEXT-SWITCHES"}"#;
        let is_refused = !scrape.all(&format!("warpgauge_papi_event_refused{switches}")).is_empty();
        assert!(
            is_refused || scrape.value(&format!("gpu_workload_papi_events_total{switches}")) > 0.0
        );
        scrape.assert(&[
            r#"warpgauge_papi_event_refused{event="perf::INSTRUCTIONS",reason="not_supported"} 1"#,
        ]);
        scrape.assert_lint_free();
    }
}

#[test]
fn a_child_that_joins_its_parent_on_the_gpu_is_counted_once() {
    let (rig, mut load) = (h100s(1), KnownLoad::cpu(1, UNIT_FAULTS));
    put_on_gpu(&rig, &[load.process.pid()]);
    let daemon = start(&rig, &[]);
    attached(&daemon, 1);
    let child = load.order("f 0") as u32;
    assert_units(around(&daemon, &mut load, &["c 3"])(FAULTS), 3);
    put_on_gpu(&rig, &[load.process.pid(), child]);
    attached(&daemon, 2);
    assert_units(around(&daemon, &mut load, &["c 3", "t 1"])(FAULTS), 4);
}

#[test]
fn a_child_that_becomes_another_workload_leaves_its_parents_count() {
    let Some(cgroup) = Cgroup::v2("child.service") else {
        return println!("skipped: making a cgroup takes root");
    };
    let (rig, mut load) = (h100s(1), KnownLoad::cpu(1, UNIT_FAULTS));
    put_on_gpu(&rig, &[load.process.pid()]);
    let daemon = start(&rig, &[]);
    attached(&daemon, 1);
    let child = load.order("f 0") as u32;
    cgroup.adopt(child);
    put_on_gpu(&rig, &[load.process.pid(), child]);
    attached(&daemon, 2);
    let grown = around(&daemon, &mut load, &["c 3", "t 1"]);
    assert_units(grown(&FAULTS.replace('}', r#",unit="child.service"}"#)), 3);
    assert_units(grown(FAULTS), 4);
}

#[test]
fn threads_that_start_during_the_attach_are_never_counted_twice_and_soon_once() {
    let (rig, mut load) = (h100s(1), KnownLoad::cpu(0, 100));
    let daemon = start(&rig, &[]);
    load.order("p 30");
    put_on_gpu(&rig, &[load.process.pid()]);
    load.order("d 120");
    eventually(|| {
        let share = around(&daemon, &mut load, &["w 150"])(FAULTS) / 15_000.0;
        assert!(share < 1.03, "{share} of the faults were counted");
        (share > 0.999).then_some(()).ok_or(format!("{share} of the faults are counted"))
    });
}

#[test]
fn descriptors_are_one_per_thread_and_event_and_are_all_closed_again() {
    let (rig, mut load) = (h100s(1), KnownLoad::cpu(1, UNIT_FAULTS));
    load.order("p 499");
    put_on_gpu(&rig, &[load.process.pid()]);
    let events = "--papi.event=perf::TASK-CLOCK,perf::PAGE-FAULTS,perf::MINOR-FAULTS";
    let mut daemon = start(&rig, &[events, "--workloads.linger=2s"]);
    attached(&daemon, 500);
    assert_eq!(counters_open(&daemon), 1500);
    assert_units(around(&daemon, &mut load, &["w 2"])(FAULTS), 2);

    rig.run(&["pause"]).ok();
    assert_eq!(counters_open(&daemon), 0);
    rig.run(&["resume"]).ok();
    attached(&daemon, 500);

    // What it did last is read after it has ended.
    load.order("w 3");
    drop(load);
    put_on_gpu(&rig, &[]);
    assert_units(attached(&daemon, 0).sum(FAULTS), 5);
    assert_eq!(counters_open(&daemon), 0);
    daemon.until(&["gpu_workload_papi_* absent"]);
    daemon.signal(Signal::SIGTERM);
    assert!(daemon.wait().success());
}

#[test]
fn a_workload_past_the_descriptor_limit_is_left_out_whole() {
    let (rig, mut load) = (h100s(1), KnownLoad::cpu(1, 1));
    load.order("p 100");
    put_on_gpu(&rig, &[load.process.pid()]);
    let inner = command(&rig, &testing::library(), &["--papi.event=perf::TASK-CLOCK"]);
    let mut limited = Command::new("prlimit");
    limited.arg("--nofile=900").arg(inner.get_program()).args(inner.get_args());
    let daemon = Daemon::start(
        limited.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?)))),
    );
    daemon.until(&[&state("degraded", "too_many_threads"), "gpu_workload_papi_* absent"]);
    assert_eq!(counters_open(&daemon), 0);
}

#[test]
fn refused_events_are_explained_and_the_others_run() {
    let (rig, mut load) = (h100s(1), KnownLoad::cpu(1, UNIT_FAULTS));
    put_on_gpu(&rig, &[load.process.pid()]);
    let events = "--papi.event=cuda:::sm__cycles_elapsed:stat=sum:device=0,perf::NO\"PE,\
                  perf::PAGE-FAULTS,perf::CYCLES,bgpm:::x,perf::PAGE-FAULTS";
    let daemon = start(&rig, &[events]);
    let scrape = attached(&daemon, 1);
    let explanation = |start| {
        let refusals = scrape.all("warpgauge_papi_event_refused");
        refusals
            .iter()
            .find(|one| one.label("event").starts_with(start))
            .unwrap()
            .label("explanation")
    };
    assert!(explanation("cuda:::").contains("`warpgauge run"));
    assert_eq!(explanation("perf::NO\"PE"), "Event does not exist");
    assert_eq!(explanation("perf::CYCLES"), "Event does not exist");
    assert!(explanation("bgpm").contains("no bgpm component"));
    scrape.assert(&[&state("degraded", "in_process_event"), "gpu_node_papi_event absent"]);
    assert_eq!(scrape.all("gpu_workload_papi_events_total").len(), 1);
    assert_units(around(&daemon, &mut load, &["t 2"])(FAULTS), 2);
    assert!(rig.run(&["--papi.event=a\u{1b}b"]).stderr.contains("printable ASCII"));
}

#[test]
fn without_hardware_counters_the_state_points_to_run() {
    let (rig, load) = (h100s(1), KnownLoad::cpu(1, 1));
    put_on_gpu(&rig, &[load.process.pid()]);
    let daemon = Daemon::start(
        command(&rig, &testing::library(), &[]).env("LD_PRELOAD", testing::without_pmu()),
    );
    daemon.until(&[&state("failed", "no_hardware_counters"), "gpu_workload_papi_* absent"]);
    assert!(daemon.log().contains("`warpgauge run --event`"));
}

#[test]
fn the_list_command_shows_components_reasons_and_events() {
    let rig = h100s(0);
    let list = |arguments: &[&str]| {
        Ran::of(&mut command(&rig, &testing::library(), &[&["list", "papi"], arguments].concat()))
    };
    let components = list(&[]).ok();
    assert!(
        components.starts_with("PAPI 7.0") && components.contains("disabled: libsde API not found")
    );
    assert!(list(&["perf_event"]).ok().contains("perf::PAGE-FAULTS"));
    assert!(list(&["sde"]).stderr.contains("is disabled"));
    assert!(list(&["nope"]).stderr.contains("it has perf_event, "));
    assert!(rig.run(&["list", "papi", "--papi.library=absent.so"]).stderr.contains("libpapi-dev"));
}

#[test]
#[ignore = "needs a PAPI with the net component, as the last path in WARPGAUGE_TEST_PAPI"]
fn a_node_event_is_exported_by_name() {
    let rig = h100s(1);
    let events = "--papi.event=net:::lo:rx:byte,net:::lo:rx:packet,io:::rchar";
    let daemon = Daemon::start(&mut command(&rig, testing::libraries().last().unwrap(), &[events]));
    let bytes = r#"gpu_node_papi_event{event="net:::lo:rx:byte"}"#;
    let first = daemon.until(&[&format!("{bytes} >-1"), &state("degraded", "in_process_event")]);
    // The scrapes themselves are the traffic.
    daemon.until_grown(&first, bytes, 20.0 * first.text.len() as f64).assert_lint_free();
}
