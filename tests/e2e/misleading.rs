//! Values from the driver that must not reach a metric as they are.

use nvml_standin::Status;
use testkit::{FakeProc, assert_near};

use crate::{MIB, h100s, process};

const PID: u32 = FakeProc::FIRST_PID;

#[test]
fn sentinels_and_absurd_values_are_absent_and_hide_nothing() {
    let cases = [
        ("UsedBytes", -1, "gpu_memory_used_bytes"),
        ("UsedBytes", 1 << 50, "gpu_memory_free_bytes"),
        ("Temperature/0", -1, "gpu_temperature_celsius"),
        ("Temperature/0", 255, "gpu_temperature_celsius"),
        ("Field/82", 0, "gpu_memory_temperature_celsius"),
        ("PowerUsage", 2_600_000, "gpu_power_watts"),
        ("UtilizationRates", 4000, "gpu_utilization_ratio"),
        ("ClockInfo/1", -1, r#"gpu_clock_hertz{clock="sm"}"#),
        ("PerformanceState", 32, "gpu_performance_state"),
        ("CurrentClocksEventReasons", -1, "gpu_throttle_active"),
        ("CurrPcieLinkWidth", 0, "gpu_pcie_link_width_lanes"),
        ("PersistenceMode", 7, "gpu_persistence_mode_enabled"),
        ("Field/4", -1, r#"gpu_ecc_volatile_errors_total{error="uncorrectable"}"#),
        ("Gpm/2", -50, "gpu_sm_active*"),
    ];
    let rig = h100s(cases.len());
    rig.change(|s| {
        s.gpus.iter_mut().zip(cases).for_each(|(gpu, (key, value, _))| gpu.set(key, value))
    });
    let scrape = rig.start(&[]).scrape();
    for (gpu, (key, _, selector)) in cases.iter().enumerate() {
        let gpus: Vec<_> = scrape.all(selector).iter().map(|series| series.label("gpu")).collect();
        assert!(!gpus.is_empty() && !gpus.contains(&&*gpu.to_string()), "{key} reached {selector}");
    }
    for whole in [
        "gpu_healthy",
        "gpu_memory_total_bytes",
        "gpu_tensor_active_ratio",
        "gpu_power_limit_watts",
    ] {
        assert_eq!(
            scrape.all(whole).iter().filter(|series| series.value > 0.0).count(),
            cases.len(),
            "{whole}"
        );
    }
    scrape.assert(&[
        r#"warpgauge_reading_absent{gpu="5",metric="gpu_power_watts",reason="implausible"} 1"#,
        "warpgauge_implausible_reports_total >0",
    ]);
    assert!(scrape.series.iter().all(|series| (-1e9..1e15).contains(&series.value)));
}

#[test]
fn odd_names_and_new_enum_values_stay_visible() {
    let rig = h100s(1);
    rig.change(|s| {
        let gpu = &mut s.gpus[0];
        (gpu.name, gpu.garbled_name) = ("a\"b\\c\n<i>".to_owned(), true);
        [("Architecture", 99), ("ComputeMode", 9), ("CurrentClocksEventReasons", 1 << 20)]
            .into_iter()
            .for_each(|(key, value)| gpu.set(key, value));
    });
    let daemon = rig.start(&[]);
    let scrape = daemon.scrape();
    assert_eq!(scrape.all("gpu_info")[0].label("model"), "a\"b\\c\u{fffd}<i>\u{fffd}\u{fffd}");
    scrape.assert(&[
        r#"gpu_info{architecture="unknown"} 1"#,
        r#"gpu_compute_mode_info{mode="unknown"} 1"#,
        r#"gpu_throttle_active{reason="other"} 1"#,
    ]);
    let page = daemon.get("/");
    assert!(page.text().contains("&lt;i&gt;") && !page.text().contains("<i>"));
}

#[test]
fn process_lists_that_grow_shuffle_or_lack_memory_are_read_right() {
    let rig = h100s(2);
    let procfs = FakeProc::new(&rig);
    (PID..PID + 701).for_each(|pid| procfs.spawn(pid, "/system.slice/many.service"));
    rig.change(|s| {
        s.driver_version = "535.54.03".to_owned();
        s.gpus[0].processes = (PID..PID + 700).map(|pid| process(pid, 10, 0)).collect();
        s.gpus[0].process_list_growth = 500;
        s.gpus[1].processes = vec![process(PID + 700, -1, 0)];
    });
    rig.start(&[]).until(&[
        r#"gpu_workload_processes{gpu="0",unit="many.service"} 700"#,
        &format!(r#"gpu_workload_memory_bytes{{gpu="0",unit="many.service"}} {}"#, 7000.0 * MIB),
        r#"gpu_workload_processes{gpu="1",unit="many.service"} 1"#,
        r#"gpu_workload_memory_bytes{gpu="1",unit="many.service"} absent"#,
    ]);
}

#[test]
fn dead_counters_on_a_busy_gpu_are_missing_data() {
    let rig = h100s(1);
    rig.change(|s| ["Gpm/1", "Gpm/2"].into_iter().for_each(|key| s.gpus[0].set(key, 0)));
    let daemon = rig.start(&["--slow-interval=4s", "--interval=200ms"]);
    let before = daemon.scrape();
    let after = daemon.until(&[
        r#"warpgauge_collector_state{collector="activity",reason="implausible"} 1"#,
        "gpu_sm_active* absent",
    ]);
    assert!(
        after.share_since(&before, "gpu_busy_seconds_total", "gpu_busy_observed_seconds_total")
            > 0.3
    );
    rig.change(|s| s.gpus[0].values.clear());
    assert_near(
        "SM",
        daemon.until(&["gpu_sm_active_ratio >0"]).value("gpu_sm_active_ratio"),
        0.963,
        1e-6,
    );
}

#[test]
fn one_refusal_is_not_believed() {
    let rig = h100s(1);
    let daemon = rig.start(&["--interval=1s"]);
    rig.change(|s| {
        ["Temperature", "TemperatureV"]
            .into_iter()
            .for_each(|key| s.gpus[0].fail(key, Status::NotSupported))
    });
    daemon.until(&["gpu_temperature_celsius absent"]);
    rig.change(|s| s.gpus[0].errors.clear());
    daemon.until(&["gpu_temperature_celsius 65"]);
}
