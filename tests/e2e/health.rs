//! Xids and verdicts.

use std::fs;

use nvml_standin::{GpuSpec, Status};
use testkit::{Daemon, Rig};

use crate::h100s;

fn raise(rig: &Rig, gpu: usize, code: u32) {
    rig.change(|s| s.gpus[gpu].xids.push(code));
}

/// Waits for several more passes, and for the supervisor to have seen them.
fn let_time_pass(daemon: &Daemon) -> testkit::Scrape {
    daemon.until_grown(&daemon.scrape(), r#"gpu_busy_observed_seconds_total{gpu="0"}"#, 1.5)
}

#[test]
fn each_xid_is_counted_once_whichever_way_it_comes() {
    let rig = h100s(2);
    rig.log_xid(0, 94);
    let daemon = rig.start(&[]);
    daemon.scrape().assert(&[
        "gpu_xid_class_errors_total 0",
        "gpu_xid_watch_live 1",
        r#"gpu_xid_errors_total{xid="94"} 0"#,
        r#"gpu_xid_last_timestamp_seconds{gpu="0",xid="94",class="application"} >1e9"#,
    ]);
    for _ in 0..3 {
        rig.log_xid(1, 31);
        raise(&rig, 1, 31);
    }
    raise(&rig, 0, 13);
    rig.log_xid(0, 43);
    [45, 999].into_iter().for_each(|code| raise(&rig, 0, code));
    daemon.until(&[r#"gpu_xid_errors_total{xid="43"} 1"#, r#"gpu_xid_errors_total{xid="999"} 1"#]);
    let_time_pass(&daemon).assert(&[
        r#"gpu_xid_errors_total{gpu="1",xid="31"} 3"#,
        r#"gpu_xid_errors_total{gpu="0",xid="13"} 1"#,
        r#"gpu_xid_class_errors_total{gpu="0",class="application"} 3"#,
        r#"gpu_xid_class_errors_total{gpu="0",class="warning"} 1"#,
        "gpu_healthy 1",
    ]);
}

#[test]
fn the_kernel_log_gives_the_xid_of_a_lost_gpu() {
    let rig = h100s(2);
    let daemon = rig.start(&[]);
    rig.change(|s| s.gpus[1].fail("*", Status::GpuIsLost));
    rig.log_xid(1, 79);
    daemon.until(&[
        r#"gpu_xid_errors_total{gpu="1",xid="79"} 1"#,
        r#"gpu_action_required{reason="xid_79",action="reboot"} 1"#,
    ]);
}

#[test]
fn silence_is_not_taken_for_health_when_nobody_watches() {
    let rig = h100s(2);
    fs::remove_file(rig.path("dev/kmsg")).unwrap();
    rig.change(|s| s.gpus[1].fail("DeviceRegisterEvents", Status::Unknown));
    let daemon = rig.start(&[]);
    daemon.scrape().assert(&[
        r#"gpu_xid_watch_live{gpu="0",source="events"} 1"#,
        r#"gpu_xid_watch_live{gpu="1"} 0"#,
        r#"gpu_xid_class_errors_total{gpu="1"} absent"#,
        r#"warpgauge_collector_state{collector="kernel_log",reason="unreadable"} 1"#,
    ]);
    rig.change(|s| s.gpus[1].errors.clear());
    daemon.until(&[r#"gpu_xid_watch_live{source="events"} 1"#]);
}

#[test]
fn an_xid_verdict_clears_on_repair_and_not_with_time() {
    let rig = h100s(1);
    let daemon = rig.start(&[]);
    let reset = || rig.change(|s| s.gpus[0].resets += 1);
    let reload = || {
        fs::create_dir(rig.path("sys/module/new")).unwrap();
        fs::rename(rig.path("sys/module/new"), rig.path("sys/module/nvidia")).unwrap();
    };
    let nothing = || {};
    for (repair, is_repaired) in [(&nothing as &dyn Fn(), false), (&reset, true), (&reload, true)] {
        raise(&rig, 0, 119);
        let needs_reset =
            ["gpu_healthy 0", r#"gpu_action_required{action="reset",reason="xid_119"} 1"#];
        daemon.until(&needs_reset);
        let_time_pass(&daemon);
        rig.run(&["pause"]).ok();
        daemon.scrape().assert(&needs_reset);
        repair();
        rig.run(&["resume"]).ok();
        daemon.until(&["gpu_up 1"]);
        let_time_pass(&daemon).assert(if is_repaired { &["gpu_healthy 1"] } else { &needs_reset });
    }
    daemon.scrape().assert(&[r#"gpu_xid_errors_total{xid="119"} 3"#]);
}

#[test]
fn sites_can_reclassify_xids() {
    let rig = h100s(2);
    let daemon = rig.start(&["--xid.class=109=drain,48=Warning"]);
    raise(&rig, 0, 109);
    raise(&rig, 1, 48);
    daemon.until(&[
        r#"gpu_action_required{gpu="0",action="drain",reason="xid_109"} 1"#,
        r#"gpu_xid_class_errors_total{gpu="1",class="warning"} 1"#,
        r#"gpu_healthy{gpu="1"} 1"#,
    ]);
}

#[test]
fn what_the_driver_shows_decides_and_outlasts_a_restart() {
    let cases: [(&[(&str, i64)], &str); 10] = [
        (&[("Field/230", 1)], "reset recovery_action"),
        (&[("Field/230", 2)], "reboot recovery_action"),
        (&[("Field/230", 3)], "drain recovery_action"),
        (&[("Field/230", 42)], "drain recovery_action"),
        (&[("Field/4", 2)], "reset uncorrectable_ecc"),
        (&[("Field/145", 1)], "replace row_remap_failed"),
        (&[("SramEccErrorStatus", 1)], "replace sram_threshold"),
        (&[("GpuFabricInfo", 2)], "drain fabric_not_ready"),
        (&[("GpuFabricInfo", 3), ("GpuFabricInfo/second", 999)], "reset fabric_failed"),
        (&[("Field/3", 900), ("Field/6", 1), ("Field/144", 1)], ""),
    ];
    let rig = h100s(cases.len());
    rig.change(|s| {
        for (gpu, (values, _)) in s.gpus.iter_mut().zip(cases) {
            values.iter().for_each(|(key, value)| gpu.set(key, *value));
        }
    });
    drop(rig.start(&[]));
    let daemon = rig.start(&[]);
    let scrape = daemon.scrape();
    for (gpu, (_, expected)) in cases.iter().enumerate() {
        let actions = scrape.all(&format!(r#"gpu_action_required{{gpu="{gpu}"}}"#));
        let found: String = actions
            .iter()
            .map(|one| format!("{} {}", one.label("action"), one.label("reason")))
            .collect();
        assert_eq!(found, *expected);
        assert_eq!(
            scrape.value(&format!(r#"gpu_healthy{{gpu="{gpu}"}}"#)),
            f64::from(expected.is_empty())
        );
    }
    scrape.assert(&[r#"gpu_recovery_action_info{gpu="3",action="unknown"} 1"#]);

    // A state that can no longer be read has not gone away.
    rig.change(|s| s.gpus[5].fail("Field/145", Status::NotSupported));
    let_time_pass(&daemon).assert(&[r#"gpu_healthy{gpu="5"} 0"#]);
    rig.change(|s| s.gpus.fill(GpuSpec::default()));
    daemon.until(&["gpu_healthy 1"]);
}

#[test]
fn a_link_is_lost_only_if_it_was_up_or_peers_have_it() {
    let rig = h100s(3);
    rig.change(|s| {
        s.gpus.iter_mut().for_each(|gpu| gpu.nvlinks = 12);
        s.gpus[1].nvlinks_down = vec![4];
        s.gpus[2].nvlinks_down = (0..12).collect();
    });
    let daemon = rig.start(&[]);
    daemon.scrape().assert(&[
        r#"gpu_healthy{gpu="0"} 1"#,
        r#"gpu_action_required{gpu="1",reason="nvlink_down"} 1"#,
        r#"gpu_healthy{gpu="2"} 1"#,
    ]);
    rig.change(|s| (s.gpus[0].nvlinks_down, s.gpus[1].nvlinks_down) = ((0..12).collect(), vec![]));
    daemon.until(&[
        r#"gpu_action_required{gpu="0",reason="nvlink_down"} 1"#,
        r#"gpu_healthy{gpu="1"} 1"#,
    ]);
}

#[test]
fn a_lost_link_is_judged_without_the_nvlink_collector() {
    let rig = h100s(1);
    rig.change(|s| s.gpus[0].nvlinks = 12);
    let daemon = rig.start(&["--no-collector.nvlink"]);
    daemon.scrape().assert(&["gpu_healthy 1", "gpu_nvlink_link* absent"]);
    rig.change(|s| s.gpus[0].nvlinks_down = vec![4]);
    daemon.until(&[r#"gpu_action_required{action="reset",reason="nvlink_down"} 1"#]);
}
