//! Counters, peaks and costs: what a single scrape cannot show.

use nvml_standin::{InstanceSpec, Scenario, Status};
use testkit::{FakeProc, assert_near};

use crate::{h100s, rig};

#[test]
fn activity_counters_cover_all_the_time_however_short_the_interval() {
    let rig = h100s(1);
    let daemon = rig.start(&["--interval=10ms", "--slow-interval=10ms"]);
    let observed = "gpu_activity_observed_seconds_total";
    let before = daemon.until(&["gpu_sm_active_ratio 0.963"]);
    let after = daemon.until_grown(&before, observed, 2.0);
    assert_near(
        "SM",
        after.share_since(&before, "gpu_sm_active_seconds_total", observed),
        0.963,
        1e-6,
    );
    assert_near(
        "PCIe",
        after.share_since(&before, "gpu_pcie_receive_bytes_total", observed),
        22.5 * 1048576.0,
        1.0,
    );
    // Each window starts from the very sample that ended the last.
    let count = rig.call_counts();
    assert!(count("nvmlGpmSampleGet") - count("nvmlGpmMetricsGet") <= 2);
    after.assert(&[r#"warpgauge_collector_state{collector="activity",state="ok"} 1"#]);
}

#[test]
fn without_gpm_busy_time_comes_from_the_sample_buffer() {
    let rig = rig(Scenario::named("consumer"));
    let daemon = rig.start(&[]);
    let before = daemon.scrape();
    let after = daemon.until_grown(&before, "gpu_busy_observed_seconds_total", 1.0);
    assert_near(
        "busy",
        after.share_since(&before, "gpu_busy_seconds_total", "gpu_busy_observed_seconds_total"),
        0.4,
        1e-6,
    );
    after.assert(&["gpu_sm_active* absent"]);
}

#[test]
fn a_spike_between_scrapes_shows_in_the_peaks() {
    let rig = h100s(1);
    let daemon = rig.start(&[]);
    rig.change(|s| {
        s.gpus[0].unowned_mib = 4096;
        s.gpus[0].set("Field/186", 880_000);
    });
    daemon.until(&["gpu_memory_used_bytes 4294967296", "gpu_power_peak_watts 880"]);
    rig.change(|s| *s = Scenario::h100s(1));
    let after = daemon.until(&["gpu_memory_used_bytes 0"]);
    after.assert(&[
        "gpu_memory_used_peak_bytes 4294967296",
        "gpu_power_peak_watts 880",
        "gpu_power_watts 692",
    ]);
}

#[test]
fn throttle_time_is_sampled_only_where_the_driver_has_no_counter() {
    let rig = h100s(1);
    rig.change(|s| {
        s.gpus[0].set("CurrentClocksEventReasons", 0x8 | 0x40);
        s.gpus[0].set("Field/270", 7_500_000_000);
    });
    rig.start(&[]).until(&[
        r#"gpu_throttle_seconds_total{reason="hw_slowdown"} >0.2"#,
        r#"gpu_throttle_seconds_total{reason="hw_thermal"} 7.5"#,
        r#"gpu_throttle_seconds_total{reason="clocks_setting"} 0"#,
        r#"gpu_throttle_active{reason="hw_thermal"} 1"#,
        r#"gpu_throttle_active{reason="power_cap"} 0"#,
    ]);
}

#[test]
fn nvlink_5_has_other_counters() {
    let rig = h100s(1);
    rig.change(|s| {
        s.gpus[0].nvlinks = 2;
        ["Field/138", "Field/139"]
            .into_iter()
            .for_each(|key| s.gpus[0].fail(key, Status::NotSupported));
        [202, 204, 208, 211, 215, 221]
            .into_iter()
            .for_each(|id| s.gpus[0].set(&format!("Field/{id}"), id));
    });
    rig.start(&[]).scrape().assert(&[
        r#"gpu_nvlink_link_transmit_bytes_total{link="1"} 202"#,
        r#"gpu_nvlink_link_errors_total{link="1",error="symbol"} 221"#,
        r#"gpu_nvlink_link_errors_total{error="crc"} absent"#,
    ]);
}

#[test]
fn a_mig_change_is_followed() {
    let rig = h100s(1);
    let daemon = rig.start(&[]);
    let instance =
        |id, busy_percent| InstanceSpec { id, slices: 3, memory_mib: 40448, busy_percent };
    rig.change(|s| s.gpus[0].instances = vec![instance(1, 80), instance(2, 10)]);
    let divided = daemon.until(&[
        r#"gpu_mig_graphics_active_ratio{gpu_instance="2"} 0.1"#,
        "gpu_utilization_ratio absent",
    ]);
    rig.change(|s| s.gpus[0].instances = vec![instance(2, 30)]);
    let changed = daemon
        .until(&[r#"gpu_mig_*{gpu_instance="1"} absent"#, "gpu_mig_graphics_active_ratio 0.3"]);
    changed.assert_no_counter_below(&divided);
    rig.change(|s| s.gpus[0].instances.clear());
    daemon.until(&["gpu_mig_memory* absent", "gpu_utilization_ratio 0.99", "gpu_healthy 1"]);
}

#[test]
fn facts_are_read_once_and_refusals_are_believed() {
    let rig = rig(Scenario::named("consumer"));
    let daemon = rig.start(&[]);
    daemon.until_grown(&daemon.scrape(), "gpu_busy_observed_seconds_total", 1.5);
    let count = rig.call_counts();
    assert_eq!(
        (count("nvmlInit_v2"), count("nvmlDeviceGetName"), count("nvmlDeviceGetMaxClockInfo")),
        (1, 1, 4)
    );
    assert!(count("nvmlDeviceGetEccMode") <= 4);
}

#[test]
fn each_collector_is_charged_its_own_cost() {
    let rig = h100s(1);
    rig.change(|s| s.call_costs = true);
    let scrape = rig.start(&[]).scrape();
    let cost = |kind: &str, of: &str| {
        scrape.value(&format!(r#"warpgauge_collector_{kind}{{collector="{of}"}}"#))
    };
    // The stand-in spins for 3.6 ms in each reading of energy, and there have been two.
    assert!(cost("wall_seconds_total", "power") > 0.0072);
    assert!(cost("user_seconds_total", "power") + cost("system_seconds_total", "power") > 0.0);
    assert!(
        cost("page_faults_total", "driver") > 0.0
            && cost("resident_memory_change_bytes", "driver") != 0.0
    );
    scrape.assert(&[
        "process_resident_memory_bytes >1e6",
        "process_start_time_seconds >1e9",
        "process_open_fds >3",
    ]);
}

#[test]
fn a_cost_that_cannot_be_taken_is_absent_or_failed() {
    let rig = h100s(1);
    FakeProc::new(&rig);
    rig.start(&[]).scrape().assert(&[
        "warpgauge_collector_resident_memory_change_bytes absent",
        r#"warpgauge_collector_wall_seconds_total{collector="memory"} >0"#,
    ]);
    let table = rig.run(&["check"]).ok();
    assert!(
        table.lines().any(|row| row.starts_with("memory ") && row.ends_with("failed")),
        "{table}"
    );
}
