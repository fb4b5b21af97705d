//! GPUs that Kubernetes and Slurm have handed out.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use nvml_standin::{InstanceSpec, Scenario};
use testkit::{FakeProc, Ran, Rig};
use warpgauge::workloads::kubelet::api;

use crate::kubelet::{kubelet, pod, serve};
use crate::{MIB, h100s, process};

const PID: u32 = FakeProc::FIRST_PID;

/// Makes a container's log link, which points at nothing, and gives its cgroup.
pub fn start_container(rig: &Rig, pod: &str, number: u32, restarts: u32) -> String {
    let (uid, id) =
        (format!("00000000-0000-4000-8000-{number:012}"), format!("{number:062}{restarts:02}"));
    rig.link(
        format!("containers/{pod}_ml_main-{id}.log"),
        &format!("/var/log/pods/ml_{pod}_{uid}/main/{restarts}.log"),
    );
    format!("/kubepods/pod{uid}/{id}")
}

#[test]
fn a_pods_allocation_and_process_are_one_workload_and_an_idle_pod_shows() {
    let rig = h100s(2);
    start_container(&rig, "train", 1, 0);
    FakeProc::new(&rig).spawn(PID, &start_container(&rig, "train", 1, 1));
    start_container(&rig, "notebook", 2, 0);
    rig.change(|s| s.gpus[0].processes = vec![process(PID, 100, 50)]);
    let pods = [
        ("train", &[Scenario::uuid(0)][..]),
        ("notebook", &[Scenario::uuid(1), "0000:af:00.1".to_owned()]),
    ];
    let server = kubelet(&rig, &pods);
    let daemon = rig.start(&[]);
    let train = r#"{gpu="0",namespace="ml",pod="train",container="main",workload="ml/train",pod_uid="00000000-0000-4000-8000-000000000001"}"#;
    let scrape = daemon.until(&[
        &format!("gpu_workload_allocated_seconds_total{train} >0.3"),
        &format!("gpu_workload_busy_ratio{train} 0.5"),
        r#"gpu_workload_allocated_ratio{gpu="1",pod="notebook"} 1"#,
        r#"gpu_workload_processes{pod="notebook"} 0"#,
        r#"gpu_workload_busy_seconds_total{pod="notebook"} 0"#,
        r#"gpu_workload_observed_seconds_total{pod="notebook"} >0"#,
    ]);
    assert_eq!(scrape.value(r#"gpu_workload_memory_bytes{pod="train"}"#), 100.0 * MIB);
    assert!(rig.run(&["check"]).ok().contains("pod ml/notebook: allocated, no process"));

    drop(server);
    daemon.until(&[
        r#"warpgauge_collector_state{collector="kubelet",state="failed",reason="unreachable"} 1"#,
        "gpu_workload_allocated_ratio absent",
        &format!("gpu_workload_processes{train} 1"),
        "gpu_healthy 1",
    ]);
    let _server = kubelet(&rig, &pods);
    daemon
        .until(&[r#"gpu_workload_allocated_ratio{pod="notebook"} 1"#])
        .assert_no_counter_below(&scrape);
}

#[test]
fn replicas_mig_devices_and_gke_names_are_understood() {
    let rig = h100s(3);
    FakeProc::new(&rig);
    rig.change(|s| {
        s.gpus[1].set("MinorNumber", 7);
        s.gpus[2].instances = (1..4)
            .map(|id| InstanceSpec { id, slices: 2, memory_mib: 20096, busy_percent: 0 })
            .collect();
    });
    let replica = |number| format!("{}::{number}", Scenario::uuid(0));
    let _server = kubelet(
        &rig,
        &[
            ("three", &[0, 1, 2].map(replica)),
            ("one", &[replica(3)]),
            ("gke", &["nvidia7/vgpu1".to_owned()]),
            ("gke-mig", &["nvidia2/gi1".to_owned()]),
            ("mig", &[Scenario::mig_uuid(2, 2) + "::0"]),
            ("old-mig", &[format!("MIG-{}/3/0", Scenario::uuid(2))]),
        ],
    );
    let scrape = rig.start(&[]).until(&[
        r#"gpu_workload_allocated_ratio{gpu="0",pod="three"} 0.75"#,
        r#"gpu_workload_allocated_ratio{gpu="0",pod="one"} 0.25"#,
        r#"gpu_workload_allocated_ratio{gpu="1",pod="gke"} 1"#,
        r#"gpu_workload_allocated_ratio{gpu="2",gpu_instance="1",pod="gke-mig"} 1"#,
        r#"gpu_workload_allocated_ratio{gpu="2",gpu_instance="2",pod="mig"} 1"#,
        r#"gpu_workload_allocated_ratio{gpu="2",gpu_instance="3",pod="old-mig"} 1"#,
    ]);
    assert_eq!(scrape.all("gpu_workload_allocated_ratio").len(), 6);
}

#[test]
fn a_gpu_claimed_through_dra_is_found_by_its_device_node() {
    let rig = h100s(2);
    FakeProc::new(&rig);
    rig.change(|s| s.gpus[1].set("MinorNumber", 7));
    let claiming = |(name, driver, devices): (&str, &str, &[&str])| {
        let claim = |name: &&str| api::Claim {
            devices: vec![api::ClaimedDevice {
                driver: driver.to_owned(),
                name: (*name).to_owned(),
            }],
        };
        pod(
            name,
            api::Container { claims: devices.iter().map(claim).collect(), ..Default::default() },
        )
    };
    let pods: [(_, _, &[_]); 4] = [
        ("twice", "gpu.nvidia.com", &["gpu-7", "gpu-7"]),
        ("sharing", "gpu.nvidia.com", &["gpu-7"]),
        ("others", "gpu.nvidia.com", &["gpu-1", "gpu-0-mig-1g10gb-19-2", "gpu-vfio-0"]),
        ("foreign", "gpu.example.com", &["gpu-0"]),
    ];
    let _server = serve(&rig, pods.map(claiming).into());
    let scrape = rig.start(&[]).until(&[
        r#"gpu_workload_allocated_ratio{gpu="1",pod="twice"} 0.5"#,
        r#"gpu_workload_allocated_ratio{gpu="1",pod="sharing"} 0.5"#,
    ]);
    assert_eq!(scrape.all("gpu_workload_allocated_ratio").len(), 2);
}

#[test]
fn a_pod_without_its_log_link_goes_by_its_uid_until_the_link_is_there() {
    let rig = h100s(1);
    let cgroup = start_container(&rig, "train", 1, 0);
    std::fs::rename(rig.path("containers"), rig.path("unmounted")).unwrap();
    FakeProc::new(&rig).spawn(PID, &cgroup);
    rig.change(|s| s.gpus[0].processes = vec![process(PID, 100, 0)]);
    let daemon = rig.start(&[]);
    daemon.until(&[
        r#"gpu_workload_processes{kind="pod",pod="",workload="00000000-0000-4000-8000-000000000001"} 1"#,
        r#"warpgauge_collector_state{collector="workloads",reason="pods_unnamed"} 1"#,
    ]);
    std::fs::rename(rig.path("unmounted"), rig.path("containers")).unwrap();
    daemon.until(&[
        r#"gpu_workload_processes{pod="train"} 1"#,
        r#"gpu_workload_processes{kind="pod",pod=""} absent"#,
    ]);
}

fn slurm_script(rig: &Rig, name: &str, variables: &[(&str, &str)]) {
    let mut script =
        Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy/slurm").join(name));
    // Slurm gives its prologs no search path.
    script.env_clear().envs(variables.iter().copied()).env("SLURM_JOB_UID", "0");
    Ran::of(
        script
            .env("WARPGAUGE_SLURM_JOB_DIR", rig.path("run/jobs"))
            .env("WARPGAUGE_PATH_PROCFS", rig.path("proc")),
    )
    .ok();
}

#[test]
fn the_prolog_and_epilog_fill_the_job_directory() {
    let rig = h100s(3);
    FakeProc::new(&rig).spawn(PID, "/system.slice/slurmstepd.scope/job_11/step_0");
    for gpu in 0..3 {
        let information = format!(
            "Model: \t\t H100\nGPU UUID: \t {}\nDevice Minor: \t {}\n",
            Scenario::uuid(gpu),
            (gpu + 1) % 3
        );
        rig.write(
            format!("proc/driver/nvidia/gpus/{}/information", Rig::pci_name(gpu)),
            information,
        );
    }
    rig.change(|s| s.gpus[0].processes = vec![process(PID, 100, 0)]);
    let daemon = rig.start(&[]);
    let uuid = Scenario::uuid(1);
    slurm_script(&rig, "prolog", &[("SLURM_JOB_ID", "11"), ("SLURM_JOB_GPUS", "0,2")]);
    slurm_script(
        &rig,
        "prolog",
        &[("SLURM_JOB_ID", "12"), ("SLURM_JOB_GPUS", "5"), ("CUDA_VISIBLE_DEVICES", &uuid)],
    );
    slurm_script(
        &rig,
        "prolog",
        &[("SLURM_JOB_ID", "13"), ("SLURM_JOB_GPUS", "2"), ("WARPGAUGE_SLURM_GPU_ORDER", "minor")],
    );
    slurm_script(&rig, "prolog", &[("SLURM_JOB_ID", "14")]);
    assert_eq!(rig.path("run/jobs/11").metadata().unwrap().permissions().mode() & 0o777, 0o644);
    let scrape = daemon.until(&[
        r#"gpu_workload_allocated_ratio{gpu="0",slurm_job="11",user="root"} 1"#,
        r#"gpu_workload_allocated_ratio{gpu="2",slurm_job="11"} 1"#,
        r#"gpu_workload_allocated_ratio{gpu="1",slurm_job="12"} 0.5"#,
        r#"gpu_workload_allocated_ratio{gpu="1",slurm_job="13"} 0.5"#,
        r#"gpu_workload_processes{gpu="2",slurm_job="11"} 0"#,
    ]);
    assert_eq!(scrape.value(r#"gpu_workload_processes{gpu="0",slurm_job="11"}"#), 1.0);
    for job in ["11", "12", "13", "14"] {
        slurm_script(&rig, "epilog", &[("SLURM_JOB_ID", job)]);
    }
    daemon.until(&[
        "gpu_workload_allocated_ratio absent",
        r#"gpu_workload_allocated_seconds_total{slurm_job="12"} >-1"#,
    ]);
}

#[test]
fn a_bad_job_file_is_named_and_the_others_count() {
    let rig = h100s(1);
    rig.write(
        "run/jobs/1",
        format!("\u{feff}# mine\r\nGPU = {}\r\n", Scenario::uuid(0).to_uppercase()),
    );
    rig.write("run/jobs/2", "uid=0\ngpu=3\n");
    rig.write("run/jobs/3", "#".repeat(100_000));
    let daemon = rig.start(&[]);
    daemon.until(&[
        r#"gpu_workload_allocated_ratio{slurm_job="1"} 1"#,
        r#"warpgauge_collector_state{collector="slurm",state="degraded",reason="bad_job_file"} 1"#,
    ]);
    let log = daemon.log();
    assert_eq!(
        ["jobs/2: line 2: expected a UUID", "jobs/3: larger than"]
            .map(|text| log.matches(text).count()),
        [1, 1]
    );
}
