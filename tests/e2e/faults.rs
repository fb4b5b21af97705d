//! Hung calls, lost GPUs and broken drivers.

use std::fs;

use nix::sys::signal::Signal;
use nvml_standin::{Scenario, Status};
use testkit::{Daemon, FakeProc, Rig, eventually};

use crate::h100s;

const QUICK: &str = "--nvml.timeout=2s";

/// Waits until GPU 0 has been read several more times.
pub fn gpu_0_goes_on(daemon: &Daemon) {
    let later =
        daemon.until_grown(&daemon.scrape(), r#"gpu_busy_observed_seconds_total{gpu="0"}"#, 0.5);
    later.assert(&[r#"gpu_up{gpu="0"} 1"#, r#"gpu_healthy{gpu="0"} 1"#]);
}

#[test]
fn a_hung_gpu_is_withdrawn_and_named_and_recovers() {
    let rig = h100s(2);
    let daemon = rig.start(&[]);
    let (before, threads) = (daemon.scrape(), daemon.threads());
    rig.change(|s| s.gpus[1].fail("PowerUsage", Status::Hang));
    daemon.until(&[r#"gpu_up{gpu="1"} 0"#]).assert(&[
        r#"gpu_down_info{gpu="1",reason="hung",call="nvmlDeviceGetPowerUsage"} 1"#,
        r#"gpu_info{gpu="1",model="NVIDIA H100 80GB HBM3"} 1"#,
        r#"gpu_healthy{gpu="1"} 0"#,
        r#"gpu_action_required{gpu="1",action="drain",reason="hung"} 1"#,
        r#"gpu_memory*{gpu="1"} absent"#,
        r#"gpu_workload*{gpu="1"} absent"#,
        r#"gpu_xid_watch_live{gpu="1",source="events"} 0"#,
        "gpu_driver_up 1",
    ]);
    gpu_0_goes_on(&daemon);
    assert_eq!((daemon.get("/-/healthy").status, daemon.threads()), (200, threads));

    rig.change(|s| s.gpus[1].errors.clear());
    let after =
        daemon.until(&["gpu_healthy 1", r#"gpu_power_watts{gpu="1"} 692"#, "gpu_down_info absent"]);
    after.assert_no_counter_below(&before);
    assert_eq!(rig.call_counts()("nvmlInit_v2"), 1);
}

#[test]
fn a_hang_that_blocks_every_gpu_does_not_block_shutdown() {
    let rig = h100s(3);
    let mut daemon = rig.start(&[QUICK]);
    rig.change(|s| s.fail("*", Status::Hang));
    let hung = daemon.until(&["gpu_up 0", "gpu_healthy 0", "gpu_power_watts absent"]);
    assert_eq!(hung.all(r#"gpu_down_info{reason="hung"}"#).len(), 3);
    daemon.signal(Signal::SIGTERM);
    assert_eq!(daemon.wait().code(), Some(0));
    assert!(daemon.log().contains("has not returned"));
}

#[test]
fn a_hang_in_initialisation_leaves_the_port_open() {
    let rig = h100s(2);
    rig.change(|s| s.fail("Init_v2", Status::Hang));
    let daemon = Daemon::spawn(&mut rig.command(&[]));
    assert_eq!(["/-/healthy", "/-/ready"].map(|path| daemon.get(path).status), [200, 503]);
    daemon.until(&[
        "gpu_driver_up 0",
        r#"gpu_driver_down_info{reason="hung",call="nvmlInit_v2"} 1"#,
        r#"gpu_up{pci_bus_id="00000000:29:00.0"} 0"#,
        "gpu_healthy 0",
    ]);
    assert_eq!((daemon.get("/-/ready").status, rig.call_counts()("nvmlInit_v2")), (200, 1));
    rig.change(|s| s.errors.clear());
    assert_eq!(daemon.until(&["gpu_healthy 1"]).all("gpu_up").len(), 2);
}

#[test]
fn a_gpu_that_fails_or_hangs_from_the_start_costs_the_others_nothing() {
    for (status, reason) in [(Status::Unknown, "driver_error"), (Status::Hang, "hung")] {
        let rig = h100s(3);
        rig.change(|s| s.gpus[1].fail("HandleByIndex_v2", status));
        let daemon = rig.start(&[QUICK]);
        let down = format!(
            r#"gpu_down_info{{gpu="1",pci_bus_id="00000000:29:00.0",reason="{reason}"}} 1"#
        );
        let scrape =
            daemon.until(&[&down, r#"gpu_healthy{gpu="1"} 0"#, r#"gpu_healthy{gpu="2"} 1"#]);
        assert_eq!(scrape.all("gpu_up").len(), 3);
        rig.change(|s| s.gpus[1].errors.clear());
        daemon.until(&["gpu_healthy 1"]);
    }
}

#[test]
fn a_lost_gpu_keeps_its_identity() {
    for (status, reason, action) in [
        (Status::GpuIsLost, "lost", "reboot"),
        (Status::Unknown, "driver_error", "drain"),
        (Status::ResetRequired, "reset_required", "reset"),
    ] {
        let rig = h100s(2);
        let daemon = rig.start(&[]);
        rig.change(|s| s.gpus[1].fail("*", status));
        let uuid = Scenario::uuid(1);
        daemon.until(&[
            &format!(r#"gpu_down_info{{gpu="1",uuid="{uuid}",reason="{reason}"}} 1"#),
            &format!(r#"gpu_action_required{{gpu="1",action="{action}"}} 1"#),
            r#"gpu_info{gpu="1"} 1"#,
            r#"gpu_temperature_celsius{gpu="1"} absent"#,
        ]);
        gpu_0_goes_on(&daemon);
        assert_eq!(rig.call_counts()("nvmlInit_v2"), 1);
    }
}

#[test]
fn each_broken_driver_has_its_own_reason() {
    for (status, reason) in [
        (Status::VersionMismatch, "version_mismatch"),
        (Status::DriverNotLoaded, "driver_not_loaded"),
        (Status::NoPermission, "no_permission"),
        (Status::Novel, "driver_error"),
    ] {
        let rig = h100s(1);
        rig.change(|s| s.fail("Init_v2", status));
        rig.start(&[]).scrape().assert(&[
            "gpu_driver_up 0",
            "gpu_up 0",
            &format!(r#"gpu_driver_down_info{{reason="{reason}"}} 1"#),
            &format!(r#"warpgauge_collector_state{{collector="driver",state="failed",reason="{reason}"}} 1"#),
        ]);
    }
}

#[test]
fn a_driver_reload_is_followed() {
    let rig = h100s(2);
    let daemon = rig.start(&[]);
    let (before, files) = (daemon.scrape(), rig.driver_handles(&daemon));
    rig.change(|s| s.fail("*", Status::DriverNotLoaded));
    daemon.until(&["gpu_driver_up 0", "gpu_up 0", "gpu_info 1"]);
    assert_eq!(rig.driver_handles(&daemon), 0);
    rig.change(|s| (s.errors, s.driver_version) = (Default::default(), "590.48.01".to_owned()));
    let after = daemon.until(&[
        r#"gpu_info{gpu="1",driver_version="590.48.01"} 1"#,
        "gpu_healthy 1",
        "gpu_sm_active_ratio >0",
    ]);
    after.assert_no_counter_below(&before);
    assert_eq!(rig.driver_handles(&daemon), files);
}

#[test]
fn one_failing_call_degrades_only_its_collector() {
    let rig = h100s(1);
    rig.change(|s| {
        s.gpus[0].fail("BAR1MemoryInfo", Status::NoPermission);
        s.gpus[0].fail("MaxClockInfo/2", Status::Unknown);
    });
    let daemon = rig.start(&[]);
    daemon.scrape().assert(&[
        r#"warpgauge_collector_state{collector="memory",state="degraded",reason="no_permission"} 1"#,
        r#"warpgauge_reading_absent{metric="gpu_bar1_used_bytes",reason="no_permission"} 1"#,
        r#"gpu_clock_max_hertz{clock="memory"} absent"#,
        "gpu_memory_total_bytes >0",
        "gpu_healthy 1",
    ]);
    rig.change(|s| s.gpus[0].errors.clear());
    daemon.until(&[
        r#"gpu_clock_max_hertz{clock="memory"} >0"#,
        r#"warpgauge_collector_state{state="degraded"} absent"#,
    ]);
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only a debug build can be made to panic")]
fn a_collector_that_panics_is_restarted_with_back_off() {
    let rig = h100s(1);
    let daemon = rig.start(&[]);
    let before = daemon.scrape();
    ["activity", "workloads"].into_iter().for_each(|name| rig.write(format!("panic/{name}"), ""));
    let failed = daemon.until(&[
        r#"warpgauge_collector_state{collector="activity",state="failed",reason="panicked"} 1"#,
        r#"warpgauge_collector_state{collector="workloads",state="failed",reason="panicked"} 1"#,
        "gpu_busy* absent",
        "gpu_workload* absent",
        "gpu_power_watts 692",
    ]);
    // Many passes go by, and few of them try again.
    let start = std::time::Instant::now();
    let later = daemon.until_grown(&failed, "gpu_energy_joules_total", 1400.0);
    let retries = later.value("warpgauge_collector_panics_total")
        - failed.value("warpgauge_collector_panics_total");
    assert!(retries <= 2.0 * (start.elapsed().as_secs_f64() + 1.0), "{retries}");
    fs::remove_dir_all(rig.path("panic")).unwrap();
    let after = daemon.until(&[
        "gpu_sm_active_ratio >0",
        "gpu_workload_processes 0",
        r#"warpgauge_collector_state{state="failed"} absent"#,
    ]);
    after.assert_no_counter_below(&before);
}

#[test]
fn a_laptop_gpu_is_left_to_sleep() {
    let rig = h100s(1);
    let set = |file: &str, value: &str| {
        rig.write(format!("sys/devices/{}/power/{file}", Rig::pci_name(0)), value)
    };
    set("control", "auto\n");
    set("runtime_status", "suspended\n");
    let daemon = rig.start(&["--nvml.release-after=2s"]);
    daemon.scrape().assert(&["warpgauge_asleep 1", "gpu_up absent", "gpu_driver_up absent"]);
    assert_eq!(rig.calls().len(), 0);

    set("runtime_status", "active\n");
    daemon.until(&["warpgauge_asleep 0", "gpu_up 1"]);
    rig.change(|s| s.gpus[0].set("UtilizationRates", 0));
    daemon.until(&["warpgauge_asleep 1"]);
    set("runtime_status", "suspended\n");
    eventually(|| {
        (rig.driver_handles(&daemon) == 0).then_some(()).ok_or("it holds the GPU".to_owned())
    });
}

#[test]
fn a_blocked_procfs_stalls_the_workloads_and_not_the_gpu() {
    let rig = h100s(1);
    let (procfs, pid) = (FakeProc::new(&rig), FakeProc::FIRST_PID);
    let daemon = rig.start(&[QUICK]);
    procfs.spawn(pid, "/job.service");
    // Opening a FIFO blocks until it has a writer.
    let cgroup = rig.path(format!("proc/{pid}/cgroup"));
    fs::remove_file(&cgroup).unwrap();
    nix::unistd::mkfifo(&cgroup, nix::sys::stat::Mode::S_IRWXU).unwrap();
    rig.change(|s| s.gpus[0].processes.push(crate::process(pid, 1, 0)));
    daemon.until(&[
        r#"warpgauge_collector_state{collector="workloads",state="failed",reason="stalled"} 1"#,
        "gpu_workload* absent",
    ]);
    gpu_0_goes_on(&daemon);

    let writer = fs::File::options().write(true).open(&cgroup).unwrap();
    procfs.spawn(pid, "/job.service");
    drop(writer);
    daemon.until(&[r#"gpu_workload_processes{unit="job.service"} 1"#]);
}
