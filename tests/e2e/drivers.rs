//! What NVIDIA's headers allow a driver to answer, from one release to the next.

use nvml_standin::Status;
use testkit::FakeProc;

use crate::{h100s, process};

#[test]
fn throttle_counts_are_read_from_the_fields_that_each_driver_has() {
    // On 570 the fields from 251 on are those of power smoothing, so the time must be sampled.
    for (version, seconds) in
        [("570.86.15", 0), ("575.51.03", 1), ("580.65.06", 1), ("580.82.07", 2)]
    {
        let rig = h100s(1);
        rig.change(|s| {
            s.driver_version = version.to_owned();
            s.gpus[0].set("Field/251", 1_000_000_000);
            s.gpus[0].set("Field/269", 2_000_000_000);
        });
        rig.start(&[]).scrape().assert(&[
            &format!(r#"gpu_throttle_seconds_total{{reason="sw_thermal"}} {seconds}"#),
            r#"gpu_throttle_seconds_total{reason="power_cap"} >3000"#,
        ]);
    }
}

#[test]
fn the_newest_throttle_reasons_have_names() {
    let rig = h100s(1);
    rig.change(|s| {
        s.gpus[0].set("SupportedClocksEventReasons", 0x7ff);
        s.gpus[0].set("CurrentClocksEventReasons", 0x400);
    });
    rig.start(&[]).scrape().assert(&[
        r#"gpu_throttle_active{reason="reliability"} 1"#,
        r#"gpu_throttle_active{reason="board_limit"} 0"#,
        r#"gpu_throttle_active{reason="other"} absent"#,
    ]);
}

#[test]
fn a_reading_that_is_kept_for_root_degrades_nothing() {
    let rig = h100s(1);
    rig.change(|s| s.gpus[0].fail("SramEccErrorStatus", Status::NoPermission));
    rig.start(&[]).scrape().assert(&[
        r#"warpgauge_reading_absent{metric="gpu_sram_threshold_exceeded",reason="needs_root"} 1"#,
        r#"warpgauge_collector_state{state="degraded"} absent"#,
        "gpu_healthy 1",
    ]);
}

#[test]
fn the_temperature_is_signed_and_outlives_the_deprecated_call() {
    let rig = h100s(1);
    rig.change(|s| {
        s.gpus[0].fail("Temperature", Status::Deprecated);
        s.gpus[0].set("Temperature/0", -12);
    });
    rig.start(&[]).scrape().assert(&["gpu_temperature_celsius -12"]);
}

#[test]
fn all_ones_is_no_number_in_a_field_of_any_type() {
    let types = 0..7;
    let rig = h100s(types.clone().count());
    rig.change(|s| {
        for (gpu, kind) in s.gpus.iter_mut().zip(types) {
            gpu.set("Field/145", -1);
            gpu.set("Field/145/type", kind);
        }
    });
    rig.start(&[]).scrape().assert(&["gpu_row_remap_failed absent", "gpu_healthy 1"]);
}

#[test]
fn only_an_inactive_link_is_lost() {
    let rig = h100s(3);
    rig.change(|s| s.gpus.iter_mut().for_each(|gpu| gpu.nvlinks = 4));
    let daemon = rig.start(&[]);
    // Asleep, active with traffic disabled, and a state that no header has.
    rig.change(|s| s.gpus.iter_mut().zip(2..).for_each(|(gpu, state)| gpu.set("Field/165", state)));
    let changed = daemon.until(&[
        r#"gpu_nvlink_link_up{gpu="0"} 1"#,
        r#"gpu_nvlink_link_up{gpu="1"} 0"#,
        r#"gpu_nvlink_link_up{gpu="2"} absent"#,
    ]);
    daemon
        .until_grown(&changed, r#"gpu_busy_observed_seconds_total{gpu="0"}"#, 1.5)
        .assert(&["gpu_healthy 1"]);
}

#[test]
fn activity_is_read_for_more_processes_than_the_first_buffer_holds() {
    let rig = h100s(1);
    let (procfs, first) = (FakeProc::new(&rig), FakeProc::FIRST_PID);
    let last = first + 150;
    (first..last).for_each(|pid| procfs.spawn(pid, "/system.slice/early.service"));
    procfs.spawn(last, "/system.slice/late.service");
    rig.change(|s| s.gpus[0].processes = (first..=last).map(|pid| process(pid, 1, 1)).collect());
    rig.start(&[]).until(&[r#"gpu_workload_busy_ratio{unit="late.service"} >0"#]);
}
