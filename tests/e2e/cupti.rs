//! The cupti collector and its child process, on NVIDIA's CUPTI with a stand-in for the GPU.

use std::path::Path;

use nix::sys::signal::Signal;
use nvml_standin::{Scenario, Status};
use testkit::{Daemon, Ran, Rig, Scrape, assert_near, cupti, eventually};

use crate::{h100s, rig};

const OBSERVED: &str = r#"gpu_cupti_observed_seconds_total{gpu="0"}"#;
const SAMPLING: &str = r#"gpu_cupti_observed_seconds_total{gpu="0"} >0"#;
const NOT_SAMPLING: &str = "gpu_cupti_observed_seconds_total absent";

fn without_gpm() -> Rig {
    rig(Scenario::named("consumer"))
}

fn start(rig: &Rig, chip: &str, arguments: &[&str]) -> Daemon {
    Daemon::start(&mut cupti::command(rig, "13.0", chip, arguments))
}

fn state(state: &str, reason: &str) -> String {
    format!(r#"warpgauge_collector_state{{collector="cupti",state="{state}",reason="{reason}"}} 1"#)
}

/// The process that last took the performance monitor, unless it gave it back.
fn holder(rig: &Rig) -> Option<String> {
    std::fs::read_to_string(rig.path("cupti/holder")).ok()
}

fn has_ended(pid: &str) -> bool {
    let stat = std::fs::read_to_string(Path::new("/proc").join(pid).join("stat"));
    stat.map_or(true, |stat| stat.contains(") Z "))
}

fn assert_rate(scrape: &Scrape, counter: &str, expected: f64) {
    let rate = scrape.value(&format!(r#"{counter}{{gpu="0"}}"#)) / scrape.value(OBSERVED);
    assert_near(counter, rate, expected, expected * 1e-6);
}

#[test]
fn every_chip_and_version_fills_the_activity_families_where_gpm_is_missing() {
    let rig = without_gpm();
    let all = ["TU104", "GA100", "GA102", "AD104", "GH100", "GB100", "GB202"];
    for (version, chips) in [("12.6", &all[..5]), ("12.9", &all[..]), ("13.0", &all[..])] {
        for chip in chips {
            let daemon = Daemon::start(&mut cupti::command(&rig, version, chip, &[]));
            let scrape = daemon.until(&[SAMPLING]);
            println!("{chip} on CUPTI {version}");
            scrape.assert(&[
                r#"gpu_activity_source_info{source="cupti"} 1"#,
                r#"warpgauge_reading_absent{metric="gpu_activity_observed_seconds_total"} absent"#,
                "gpu_sm_active_ratio 0.8",
                "gpu_tensor_active_ratio 0.6",
                "gpu_dram_active_ratio 0.3",
                "gpu_sm_occupancy_ratio 0.25",
                "gpu_sm_instructions_per_cycle 1.5",
            ]);
            assert_rate(&scrape, "gpu_activity_observed_seconds_total", 1.0);
            assert_rate(&scrape, "gpu_sm_active_seconds_total", 0.8);
            assert_rate(&scrape, "gpu_pcie_receive_bytes_total", 4e9);
            assert_rate(&scrape, "gpu_pcie_transmit_bytes_total", 1e9);
            if version != "12.6" {
                assert_rate(&scrape, "gpu_dram_read_bytes_total", 6e11);
                assert_rate(&scrape, "gpu_dram_written_bytes_total", 3e11);
                assert_rate(&scrape, "gpu_l1_cache_hits_total", 2e10);
            }
        }
    }
}

#[test]
fn beside_gpm_it_adds_only_what_gpm_lacks() {
    let rig = h100s(2);
    let daemon = start(&rig, "GH100", &[]);
    let scrape = daemon.until(&[
        SAMPLING,
        r#"gpu_l1_cache_hits_total{gpu="1"} >0"#,
        "gpu_sm_active_ratio >0.9",
    ]);
    scrape.assert(&[r#"gpu_activity_source_info{source="cupti"} absent"#, &state("ok", "")]);
    assert_eq!(scrape.all(r#"gpu_activity_source_info{source="gpm"}"#).len(), 2);
    assert_rate(&scrape, "gpu_l2_cache_lookups_total", 4e10);
    assert_rate(&scrape, "gpu_l2_cache_misses_total", 1e10);
    assert_rate(&scrape, "gpu_l1_cache_misses_total", 5e9);
    scrape.assert_lint_free();
}

#[test]
fn a_long_slow_interval_loses_no_samples() {
    let rig = without_gpm();
    let daemon = start(&rig, "GA100", &["--slow-interval=4s"]);
    let first = daemon.until(&[SAMPLING]);
    let second = daemon.until_grown(&first, OBSERVED, 0.1);
    // One decode holds 2.5 s of this chip's samples.
    assert!(second.value(OBSERVED) - first.value(OBSERVED) > 2.6);
}

#[test]
fn after_an_overflow_first_the_detail_gives_way_and_then_the_chosen_metrics() {
    let rig = without_gpm();
    let start = |floods| {
        rig.write("cupti/overflow", floods);
        start(&rig, "GA100", &["--cupti.metric=nvltx__bytes.sum"])
    };
    let [chosen, detail] = ["gpu_cupti_events_total", "gpu_dram_read_bytes_total"];
    for (floods, kept, dropped, states) in [
        ("dram__bytes", chosen, detail, state("ok", "")),
        ("nvltx", detail, chosen, r#"warpgauge_cupti_metric_refused{reason="overflow"} 1"#.into()),
    ] {
        let [kept, dropped] = [format!("{kept} >0"), format!("{dropped} absent")];
        start(floods).until(&[&kept, &dropped, &states, "gpu_sm_active_ratio 0.8"]);
    }
    start("sm__cycles_active").until(&[&state("failed", "overflow"), NOT_SAMPLING]);
}

#[test]
fn chosen_metrics_are_sampled_and_bad_ones_are_explained() {
    let rig = h100s(1);
    let metrics = "--cupti.metric=nvlrx__bytes.sum,gr__cycles_active.avg.per_second,\
                   gr__cycles_activ.sum,lts__t_sector_hit_rate.pct,nvlrx__bytes.sum";
    let daemon = start(&rig, "GH100", &[metrics]);
    let scrape = daemon.until(&[SAMPLING, &state("degraded", "metric_refused")]);
    scrape.assert(&[r#"gpu_cupti_metric{metric="gr__cycles_active.avg.per_second"} 40"#]);
    assert_rate(&scrape, "gpu_cupti_events_total", 40.0);
    let explanation = |reason| {
        let selector = format!(r#"warpgauge_cupti_metric_refused{{reason="{reason}"}}"#);
        scrape.all(&selector)[0].label("explanation").to_owned()
    };
    assert!(explanation("unknown").contains("nearest are gr__cycles_active.sum, "));
    assert!(explanation("needs_more_passes").contains("even alone"));
    assert_eq!(daemon.log().matches("lts__t_sector_hit_rate.pct").count(), 1);
    scrape.assert_lint_free();
}

#[test]
fn the_list_command_lists_and_checks_metrics_without_a_gpu() {
    let rig = h100s(0);
    for version in ["12.6", "13.0"] {
        let list = |arguments: &[&str]| {
            let mut command = rig.command(&[&["list", "cupti"], arguments].concat());
            Ran::of(command.env("WARPGAUGE_CUPTI_LIBRARY", cupti::library(version)))
        };
        let refusal = |metrics: &str| {
            let ran = list(&["--chip=GA100", "--cupti.metric", metrics]);
            assert_eq!(ran.code, Some(1));
            ran.stderr
        };
        let page = list(&["--chip=ga100"]).ok();
        let line = page.lines().find(|line| line.starts_with("sm__cycles_active.sum "));
        assert!(line.unwrap().contains("at least one warp"));
        assert!(list(&["--chip=GA100", "--cupti.metric=nvltx__bytes.sum"]).ok().contains("fit"));
        assert!(refusal("sm__cycles_active").contains("nearest are sm__cycles_active.sum"));
        assert!(refusal("sm__cycles_active.nonsense").contains("no such metric"));
        let crowded = refusal("nvltx__bytes.sum,l1tex__t_sector_hit_rate.pct");
        assert!(
            crowded.starts_with("error: l1tex__t_sector_hit_rate.pct: it does not fit"),
            "{crowded}"
        );
        assert!(list(&["--chip=X1"]).stderr.contains("GH100"));
    }
}

#[test]
fn a_pause_ends_the_child_and_counters_go_on_afterwards() {
    let rig = without_gpm();
    let mut daemon = start(&rig, "AD104", &[]);
    let before = daemon.until(&[r#"gpu_cupti_observed_seconds_total >1"#]);
    let child = holder(&rig).unwrap();
    rig.run(&["pause"]).ok();
    assert!(has_ended(&child));
    daemon.scrape().assert(&[NOT_SAMPLING, "gpu_sm_active_ratio absent"]);

    rig.run(&["resume"]).ok();
    daemon.until(&[SAMPLING]).assert_no_counter_below(&before);
    let child = holder(&rig).unwrap();
    daemon.signal(Signal::SIGTERM);
    assert!(daemon.wait().success() && has_ended(&child));
}

#[test]
fn the_child_does_not_outlive_a_killed_daemon_even_when_it_hangs() {
    let rig = without_gpm();
    let daemon = start(&rig, "AD104", &[]);
    daemon.until(&[SAMPLING]);
    let child = holder(&rig).unwrap();
    rig.write("cupti/hang", "");
    std::thread::sleep(std::time::Duration::from_millis(400));
    daemon.signal(Signal::SIGKILL);
    eventually(|| has_ended(&child).then_some(()).ok_or("it lives on".to_owned()));
}

#[test]
fn each_fault_is_a_state_without_readings_and_passes_by_itself() {
    let rig = without_gpm();
    let daemon = start(&rig, "GA102", &["--nvml.timeout=3s"]);
    for (file, contents, reason) in [
        ("crash", "", "crashed"),
        ("hang", "", "hung"),
        ("garbage", "", "implausible"),
        ("blank", "", "implausible"),
    ] {
        let before = daemon.until(&[SAMPLING]);
        let file = Path::new("cupti").join(file);
        rig.write(&file, contents);
        daemon.until(&[
            &state("failed", reason),
            NOT_SAMPLING,
            "gpu_sm_active_ratio absent",
            "gpu_up 1",
        ]);
        std::fs::remove_file(rig.path(file)).unwrap();
        daemon.until(&[SAMPLING, "gpu_sm_active_ratio 0.8"]).assert_no_counter_below(&before);
    }
    assert!(daemon.log().contains("SIGKILL"));
}

#[test]
fn one_impossible_counter_takes_only_its_partner_with_it() {
    let rig = without_gpm();
    let daemon = start(&rig, "GH100", &[]);
    let before = daemon.until(&[SAMPLING, "gpu_l2_cache_misses_total >0"]);
    rig.write("cupti/odd-hit-rate", "");
    daemon.until(&[
        &state("degraded", "implausible"),
        "gpu_l2_cache_* absent",
        "gpu_sm_active_ratio 0.8",
        "gpu_dram_read_bytes_total >0",
    ]);
    std::fs::remove_file(rig.path("cupti/odd-hit-rate")).unwrap();
    daemon.until(&["gpu_l2_cache_lookups_total >0"]).assert_no_counter_below(&before);
}

#[test]
fn a_monitor_that_is_taken_or_forbidden_is_tried_again() {
    for (code, reason, remedy) in [("26", "busy", "Nsight"), ("35", "no_permission", "CAP_PERFMON")]
    {
        let rig = without_gpm();
        rig.write("cupti/refuse", code);
        let daemon = start(&rig, "GA102", &[]);
        daemon.until(&[&state("failed", reason), NOT_SAMPLING]);
        let check = Ran::of(&mut cupti::command(&rig, "13.0", "GA102", &["check"])).ok();
        assert!(
            check.lines().any(|line| line.starts_with("cupti") && line.contains(remedy)),
            "{check}"
        );
        std::fs::remove_file(rig.path("cupti/refuse")).unwrap();
        daemon.until(&[SAMPLING]);
    }
}

#[test]
fn divided_and_lost_gpus_are_kept_from_cuda() {
    let mut scenario = Scenario::h100s(3);
    scenario.gpus[1] = Scenario::named("mig").gpus.remove(0);
    let rig = rig(scenario);
    let daemon = start(&rig, "GH100", &[]);
    daemon
        .until(&[SAMPLING, r#"gpu_dram_read_bytes_total{gpu="2"} >0"#])
        .assert(&[r#"warpgauge_collector_state{collector="cupti",gpu="1",state="unsupported"} 1"#]);
    rig.change(|scenario| scenario.gpus[2].fail("*", Status::GpuIsLost));
    let only_first = format!("CUDA_VISIBLE_DEVICES={}\0", Scenario::uuid(0));
    eventually(|| {
        let environment = holder(&rig)
            .and_then(|pid| std::fs::read_to_string(format!("/proc/{pid}/environ")).ok());
        environment
            .filter(|all| all.contains(&only_first))
            .ok_or("CUDA still sees others".to_owned())
    });
    daemon.until(&[SAMPLING, r#"gpu_dram_read_bytes_total{gpu="2"} absent"#]);
}

#[test]
fn missing_libraries_name_their_packages_and_the_rest_is_served() {
    let rig = h100s(1);
    let flags = [
        "--collector.cupti",
        "--cupti.library=absent.so",
        "--collector.papi",
        "--papi.library=absent.so",
    ];
    let papi = state("failed", "no_library").replace("cupti", "papi");
    let daemon = rig.start(&flags);
    daemon.until(&[&state("failed", "no_library"), &papi, "gpu_sm_active_ratio >0"]);
    for text in [daemon.log(), rig.run(&[&["check"], &flags[..]].concat()).ok()] {
        assert!(text.contains("cuda-cupti-13-0") && text.contains("libpapi-dev"), "{text}");
    }
    let old = rig.start(&["--collector.cupti", "--cupti.library=libm.so.6"]);
    old.until(&[&state("failed", "old_library")]);
}
