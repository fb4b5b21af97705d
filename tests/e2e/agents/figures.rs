//! From an agent's messages to series.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use nix::sys::signal::Signal;
use nvml_standin::Scenario;
use testkit::FakeAgent;
use warpgauge_wire::daemon::{Bulletin, Obstacle};
use warpgauge_wire::{Codelet, Loss, Mode, Worker};

use super::{OK, connect, period, pose_in, refusals};
use crate::{h100s, rig};

#[test]
fn every_figure_reaches_a_series_of_the_senders_workload() {
    let rig = h100s(2);
    pose_in(&rig, "/system.slice/train.service");
    let daemon = rig.start(&["--agents.max-kernels=2"]);
    let (uuid, seconds) = (Scenario::uuid(1), Duration::from_secs);
    let gpu = FakeAgent::uuid(&uuid);
    let kernels =
        [("gemm<\"a\">", 10, 2_000_000), ("relu", 100, 20_000), ("ncclAllReduce", 4, 1000)];
    let mut agents = [Mode::Sampled; 2].map(|mode| connect(&rig, mode));
    for agent in &mut agents {
        agent.send(&FakeAgent::period(&uuid, &kernels));
        agent.say(&[
            Bulletin::Stalls { gpu, kernel: "relu".into(), samples: vec![("wait".into(), 7)] },
            Bulletin::Stalls { gpu, kernel: "other".into(), samples: vec![("wait".into(), 1)] },
            Bulletin::Event { gpu, event: "cuda:::dram__bytes".into(), count: 1.5 },
            Bulletin::Lost { what: Loss::DroppedRecords, count: 3 },
            Bulletin::Codelet(Codelet {
                name: "scal".into(),
                tasks: 5,
                delay: seconds(1),
                length: seconds(2),
            }),
            Bulletin::Worker(Worker {
                name: "CPU 0".into(),
                executing: seconds(2),
                overhead: seconds(1),
            }),
        ]);
    }
    agents[1].say(&[Bulletin::Status { mode: Mode::Sampled, obstacle: Some(Obstacle::NoCupti) }]);
    let scrape = daemon.until(&[
        OK,
        r#"gpu_kernel_launches_total{gpu="1",unit="train.service",kernel="gemm<\"a\">"} 20"#,
        r#"gpu_kernel_seconds_total{kernel="relu"} 0.004"#,
        r#"gpu_kernel_launches_total{kernel="other"} 8"#,
        "gpu_kernel_nccl_seconds_total 0.000008",
        r#"gpu_kernel_stall_samples_total{kernel="relu",reason="wait"} 14"#,
        r#"gpu_kernel_stall_samples_total{kernel="other",reason="wait"} 2"#,
        r#"gpu_launch_duration_seconds_bucket{le="3e-05"} 208"#,
        r#"gpu_launch_duration_seconds_bucket{le="+Inf"} 228"#,
        "gpu_launch_duration_seconds_sum 0.044008",
        r#"gpu_launch_delay_seconds_bucket{le="3e-06"} 0"#,
        "gpu_launch_delay_seconds_count 228",
        "gpu_agent_seconds_total 10",
        "gpu_agent_traced_seconds_total 2",
        "gpu_agent_executing_seconds_total 0.044008",
        r#"gpu_copy_bytes_total{direction="host_to_device"} 2000"#,
        r#"gpu_workload_papi_events_total{gpu="1",event="cuda:::dram__bytes"} 3"#,
        r#"gpu_agent_dropped_records_total{gpu="",reason="dropped_records"} 6"#,
        r#"gpu_starpu_tasks_total{unit="train.service",codelet="scal"} 10"#,
        "gpu_starpu_task_delay_seconds_total 2",
        "gpu_starpu_task_seconds_total 4",
        r#"gpu_starpu_worker_seconds_total{worker="CPU 0"} 6"#,
        "gpu_starpu_worker_executing_seconds_total 4",
        "gpu_starpu_worker_overhead_seconds_total 2",
        r#"gpu_agent_processes{mode="sampled",obstacle=""} 1"#,
        r#"gpu_agent_processes{mode="sampled",obstacle="no_cupti"} 1"#,
        "warpgauge_agent_refusals_total 0",
    ]);
    scrape.assert_lint_free();
}

#[test]
fn counters_start_at_zero() {
    let rig = h100s(1);
    let daemon = rig.start(&["--slow-interval=1h"]);
    connect(&rig, Mode::Full).send(&period(&[("gemm", 10, 1000)]));
    daemon.until(&["gpu_kernel_launches_total 0", "gpu_launch_duration_seconds_count 0"]);
}

#[test]
fn counters_outlast_their_agents_and_a_pause_and_then_go() {
    let rig = h100s(1);
    let daemon = rig.start(&["--workloads.linger=300ms"]);
    let mut agent = connect(&rig, Mode::Full);
    connect(&rig, Mode::Full).send(&period(&[("gemm", 10, 1000)]));
    daemon.until(&["gpu_kernel_launches_total 10", "gpu_agent_processes 1"]);
    rig.run(&["pause"]).ok();
    std::thread::sleep(Duration::from_millis(600));
    agent.send(&period(&[("gemm", 5, 1000)]));
    daemon.until(&[r#"gpu_kernel_launches_total{gpu="0"} 15"#]);
    drop(agent);
    daemon.until(&["gpu_kernel_* absent", "gpu_agent_* absent", "warpgauge_agent_named_series 0"]);
}

#[test]
fn a_mig_instance_is_found_by_its_uuid_and_a_foreign_gpu_is_refused() {
    let rig = rig(Scenario::named("mig"));
    let daemon = rig.start(&[]);
    let mut agent = connect(&rig, Mode::Full);
    agent.send(&FakeAgent::period(&Scenario::uuid(5), &[("lost", 1, 1)]));
    agent.send(&FakeAgent::period(&Scenario::mig_uuid(0, 3), &[("gemm", 10, 1000)]));
    let uuid = Scenario::uuid(0);
    daemon.until(&[
        &format!(r#"gpu_kernel_launches_total{{gpu="0",uuid="{uuid}",gpu_instance="3"}} 10"#),
        r#"gpu_kernel_launches_total{kernel="lost"} absent"#,
        &refusals("unknown_gpu", "2"),
    ]);
}

#[test]
fn a_pods_first_report_waits_for_its_name() {
    let rig = h100s(1);
    let (uid, id) = ("0a1b2c3d-0000-4000-8000-000000000001", "c".repeat(64));
    pose_in(&rig, &format!("/kubepods/pod{uid}/{id}"));
    rig.write("containers/unrelated", "");
    let daemon = rig.start(&[]);
    connect(&rig, Mode::Full).send(&period(&[("gemm", 10, 1000)]));
    daemon.until(&["warpgauge_agent_connections 1"]);
    let log = format!("/var/log/pods/ml_train_{uid}/main/0.log");
    rig.link(format!("containers/train_ml_main-{id}.log"), &log);
    daemon.until(&[r#"gpu_kernel_launches_total{namespace="ml",pod="train"} 10"#]);
}

#[test]
fn only_one_daemon_has_the_socket_and_its_folder_outlives_it() {
    let rig = h100s(1);
    let inode = |path| rig.path(path).metadata().unwrap().ino();
    rig.run(&["check"]).ok();
    assert!(!rig.path("run/agents").exists());
    let mut first = rig.start(&[]);
    let (folder, socket) = (inode("run/agents"), inode("run/agents/agent.sock"));
    let second = rig.start(&[]);
    second.until(&[r#"warpgauge_collector_state{collector="agents",reason="socket_in_use"} 1"#]);
    assert_eq!(inode("run/agents/agent.sock"), socket);
    first.signal(Signal::SIGKILL);
    first.wait();
    second.until(&[OK]);
    let _agent = connect(&rig, Mode::Dormant);
    second.until(&[r#"gpu_agent_processes{mode="dormant"} 1"#]);
    assert_eq!(inode("run/agents"), folder);
}

#[test]
fn a_runtime_directory_that_cannot_be_written_is_a_state_until_it_can() {
    let rig = h100s(1);
    rig.write("run", "a file");
    let daemon = rig.start(&[]);
    daemon
        .until(&[r#"warpgauge_collector_state{state="failed",reason="no_socket"} 1"#, "gpu_up 1"]);
    assert!(daemon.log().contains("Give a --runtime-dir"));
    std::fs::remove_file(rig.path("run")).unwrap();
    daemon.until(&[OK]);
}

#[test]
fn the_collector_comes_back_after_a_panic() {
    let rig = h100s(1);
    let daemon = rig.start(&[]);
    rig.write("panic/agents", "");
    drop(std::os::unix::net::UnixStream::connect(rig.path("run/agents/agent.sock")));
    daemon.until(&[r#"warpgauge_collector_state{collector="agents",reason="panicked"} 1"#]);
    std::fs::remove_file(rig.path("panic/agents")).unwrap();
    daemon.until(&[OK]);
    connect(&rig, Mode::Full).send(&period(&[("gemm", 10, 1000)]));
    daemon.until(&["gpu_kernel_launches_total 10"]);
}

#[test]
fn its_thread_sleeps_once_the_last_agent_has_gone() {
    let rig = h100s(1);
    let daemon = rig.start(&[]);
    let agent = connect(&rig, Mode::Dormant);
    daemon.until(&["gpu_agent_processes 1"]);
    drop(agent);
    let mut threads = daemon.proc().tasks().unwrap().flatten();
    let thread = threads.find(|thread| thread.stat().unwrap().comm == "agents").unwrap();
    let sleeps = || thread.status().unwrap().voluntary_ctxt_switches.unwrap();
    testkit::eventually(|| {
        let before = sleeps();
        std::thread::sleep(Duration::from_millis(600));
        (sleeps() == before).then_some(()).ok_or("it keeps waking up".to_owned())
    });
}
