//! `warpgauge check`.

use nvml_standin::Status;
use serde_json::{Value, json};
use testkit::FakeProc;

use crate::{h100s, process};

#[test]
fn it_prints_gpus_workloads_and_collectors() {
    let rig = h100s(2);
    FakeProc::new(&rig).spawn(FakeProc::FIRST_PID, "/system.slice/a\u{1b}[2Jb.service");
    rig.change(|s| {
        s.gpus[0].processes = vec![process(FakeProc::FIRST_PID, 2048, 0)];
        s.gpus[1].fail("PcieReplayCounter", Status::NoPermission);
    });
    let text = rig.run(&["check"]).ok();
    let row = |start: &str| {
        text.lines().position(|line| line.trim_start().starts_with(start)).expect(&text)
    };
    assert!(
        row("0 ") < row("unit a\u{fffd}[2Jb.service: 1 process, 2.0 GiB")
            && row("unit ") < row("1 ")
    );
    let pcie = text.lines().nth(row("pcie")).unwrap();
    assert!(
        ["degraded on GPU 1", "no_permission", " ms", "Grant the"]
            .iter()
            .all(|part| pcie.contains(part)),
        "{pcie}"
    );

    let report: Value = serde_json::from_str(&rig.run(&["check", "--json"]).ok()).unwrap();
    let gpu = &report["gpus"][0];
    assert_eq!(
        [&report["driver"]["state"], &gpu["healthy"], &gpu["power_watts"]],
        [&json!("up"), &json!(true), &json!(692.0)]
    );
    assert_eq!(gpu["workloads"][0]["memory_bytes"], 2147483648.0);
    let memory = report["collectors"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["name"] == "memory")
        .unwrap();
    assert!(
        memory["cost"]["wall_seconds"].as_f64() > Some(0.0)
            && memory["cost"]["resident_change_bytes"].is_null()
    );
}

#[test]
fn its_status_serves_as_a_health_check() {
    for (key, status, code, says) in [
        ("*", Status::GpuIsLost, 1, "reboot"),
        ("TemperatureV", Status::Hang, 1, "hung in nvmlDeviceGetTemperatureV"),
        ("HandleByIndex_v2", Status::NoPermission, 0, "no_permission"),
    ] {
        let rig = h100s(2);
        rig.change(|s| s.gpus[1].fail(key, status));
        let check = rig.run(&["check", "--nvml.timeout=2s"]);
        assert!(check.code == Some(code) && check.stdout.contains(says), "{check:?}");
    }
    let rig = h100s(1);
    rig.change(|s| s.gpus[0].set("Field/145", 1));
    let check = rig.run(&["check"]);
    assert!(
        check.code == Some(1) && check.stdout.contains("needs replace (row_remap_failed)"),
        "{check:?}"
    );
    for status in [Status::VersionMismatch, Status::Hang] {
        rig.change(|s| s.fail("Init_v2", status));
        assert_eq!(rig.run(&["check", "--nvml.timeout=500ms"]).code, Some(3));
    }
}

#[test]
fn it_knows_the_xids_that_the_daemon_has_seen() {
    let rig = h100s(1);
    let daemon = rig.start(&[]);
    rig.change(|s| s.gpus[0].xids.push(95));
    daemon.until(&["gpu_healthy 0"]);
    let check = rig.run(&["check"]);
    assert!(check.code == Some(1) && check.stdout.contains("needs reset (xid_95)"), "{check:?}");
}
