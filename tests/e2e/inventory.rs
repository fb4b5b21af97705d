//! Where the kernel and NVML disagree about which GPUs there are.

use std::fs;

use nvml_standin::{Scenario, Status};
use testkit::{FakeProc, Rig, eventually};

use crate::faults::gpu_0_goes_on;
use crate::h100s;

fn describe_in_procfs(rig: &Rig, gpu: usize) {
    let information = format!("GPU UUID: \t {}\nDevice Minor: \t {gpu}\n", Scenario::uuid(gpu));
    rig.write(format!("proc/driver/nvidia/gpus/{}/information", Rig::pci_name(gpu)), information);
}

#[test]
fn gpus_that_nvml_does_not_count_are_found_on_the_bus() {
    let rig = h100s(4);
    FakeProc::new(&rig);
    rig.change(|s| s.gpus[1..].iter_mut().for_each(|gpu| gpu.hidden = true));
    // 1 is broken, 2 has no device node here, 3 is left out of a container's procfs, 4 is a guest's.
    (0..3).for_each(|gpu| describe_in_procfs(&rig, gpu));
    fs::remove_file(rig.path("dev/nvidia2")).unwrap();
    rig.plug_in(4, Some("vfio-pci"));
    let daemon = rig.start(&[]);
    let scrape = daemon.scrape();
    scrape.assert(&[
        &format!(
            r#"gpu_up{{gpu="",uuid="{}",pci_bus_id="00000000:29:00.0"}} 0"#,
            Scenario::uuid(1)
        ),
        r#"gpu_action_required{pci_bus_id="00000000:29:00.0",action="reboot",reason="missing"} 1"#,
        r#"gpu_down_info{pci_bus_id="00000000:3A:00.0",reason="no_permission"} 1"#,
        r#"gpu_down_info{pci_bus_id="00000000:4B:00.0",reason="no_permission"} 1"#,
        r#"gpu_healthy{pci_bus_id="00000000:3A:00.0"} absent"#,
    ]);
    assert_eq!(scrape.all("gpu_up").len(), 4);
    gpu_0_goes_on(&daemon);

    rig.change(|s| s.gpus[2].hidden = false);
    rig.write("dev/nvidia2", "");
    daemon.until(&[r#"gpu_healthy{gpu="1",pci_bus_id="00000000:3A:00.0"} 1"#]);
}

#[test]
fn a_gpu_whose_address_nvml_withholds_is_found_in_procfs() {
    let rig = h100s(2);
    FakeProc::new(&rig);
    (0..2).for_each(|gpu| describe_in_procfs(&rig, gpu));
    rig.change(|s| s.gpus[1].fail("PciInfo_v3", Status::NotSupported));
    let daemon = rig.start(&[]);
    let scrape = daemon.scrape();
    scrape.assert(&["gpu_healthy 1", r#"gpu_up{gpu="1",pci_bus_id="00000000:29:00.0"} 1"#]);
    assert_eq!(scrape.all("gpu_up").len(), 2);
    rig.log_xid(1, 31);
    daemon.until(&[r#"gpu_xid_errors_total{gpu="1",xid="31"} 1"#]);
}

#[test]
fn a_gpu_with_no_known_address_is_shown_once() {
    let rig = h100s(2);
    FakeProc::new(&rig);
    let withhold = |s: &mut Scenario| s.fail("PciInfo_v3", Status::NotSupported);
    rig.change(withhold);
    let daemon = rig.start(&[]);
    let assert_two_healthy = |address: &str| {
        let up = format!(r#"gpu_up{{gpu="1",pci_bus_id="{address}"}} 1"#);
        eventually(|| {
            let scrape = daemon.scrape();
            scrape.check(&[&up, "gpu_healthy 1", "gpu_action_required absent"])?;
            (scrape.all("gpu_info").len() == 2).then_some(()).ok_or(scrape.text)
        });
    };
    let reopen = |change: &dyn Fn(&mut Scenario)| {
        rig.run(&["pause"]).ok();
        rig.change(change);
        rig.run(&["resume"]).ok();
    };
    assert_two_healthy("");
    reopen(&|s| s.errors.clear());
    assert_two_healthy("00000000:29:00.0");
    reopen(&withhold);
    assert_two_healthy("");

    // A GPU that really is missing still shows, though not where.
    rig.change(|s| s.gpus[0].hidden = true);
    let scrape = rig.start(&["--runtime-dir", rig.path("other").to_str().unwrap()]).scrape();
    scrape.assert(&[
        r#"gpu_healthy{gpu="0"} 1"#,
        r#"gpu_action_required{gpu="",pci_bus_id="",reason="missing"} 1"#,
    ]);
    assert_eq!(scrape.all("gpu_up").len(), 2);
}
