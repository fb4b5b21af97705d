//! From a process to the workload that it belongs to.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nvml_standin::ProcessSpec;
use testkit::{Cgroup, Daemon, FakeProc, Process};

use crate::{MIB, h100s, process};

const PID: u32 = FakeProc::FIRST_PID;

/// Each shape of path, and the labels that it gives. ID, UID and U_ID are filled in.
const SHAPES: [(&str, &str); 21] = [
    ("/docker/ID", r#"kind="container",container_id="ID",user="""#),
    (
        "/docker/ID/docker/ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff",
        r#"container_id="ID""#,
    ),
    ("/system.slice/docker-ID.scope", r#"kind="container",container_id="ID""#),
    ("/kubepods/besteffort/podUID/ID", r#"kind="pod",pod_uid="UID",container_id="ID""#),
    (
        "/kubepods.slice/kubepods-podU_ID.slice/cri-containerd-ID.scope",
        r#"pod_uid="UID",container_id="ID""#,
    ),
    (
        "/system.slice/containerd.service/kubepods-podU_ID.slice:cri-containerd:ID",
        r#"pod_uid="UID",container_id="ID""#,
    ),
    (
        "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_ID.slice/crio-ID.scope",
        r#"pod_uid="UID",container_id="ID""#,
    ),
    ("/kubepods/burstable/podUID/crio-ID", r#"pod_uid="UID",container_id="ID""#),
    (
        "/user.slice/user-0.slice/user@0.service/user.slice/libpod-ID.scope",
        r#"container_id="ID",user="nobody""#,
    ),
    (
        "/user.slice/user-0.slice/user@0.service/user.slice/libpod-ID.scope/container",
        r#"container_id="ID",user="nobody""#,
    ),
    ("/machine.slice/libpod-ID.scope", r#"kind="container",container_id="ID""#),
    ("/machine.slice/libpod-conmon-ID.scope", r#"container_id="",user="nobody""#),
    (
        "/kubepods.slice/kubepods-podU_ID.slice/crio-conmon-ID.scope",
        r#"pod_uid="UID",container_id="""#,
    ),
    ("/slurm/uid_7/job_101/step_0/task_0", r#"kind="slurm_job",slurm_job="101",user="nobody""#),
    ("/slurm_node3/uid_7/job_102/step_batch/task_0", r#"slurm_job="102""#),
    ("/system.slice/slurmstepd.scope/job_103/step_extern/user/task_0", r#"slurm_job="103""#),
    (
        "/system.slice/node3_slurmstepd.scope/job_104/step_interactive/user/task_0",
        r#"slurm_job="104""#,
    ),
    (
        "/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0/user/task_0",
        r#"slurm_job="s5K1KKYAYG5D00""#,
    ),
    ("/system.slice/triton.service", r#"kind="unit",unit="triton.service",user="nobody""#),
    (
        "/user.slice/user-0.slice/user@0.service/app.slice/comfy.service",
        r#"unit="comfy.service",user="nobody""#,
    ),
    ("/user.slice/user-0.slice/session-3.scope", r#"container_id="",user="nobody""#),
];

fn fill(template: &str, number: usize) -> String {
    let uid = format!("0a1b2c3d-0000-4000-8000-{number:012}");
    template
        .replace("U_ID", &uid.replace('-', "_"))
        .replace("UID", &uid)
        .replace("ID", &format!("{number:064}"))
}

/// Real processes in real cgroups, one on each GPU.
fn every_shape_in(hierarchy: fn(&str) -> Option<Cgroup>, wrap: impl Fn(Command) -> Command) {
    let start = |(number, (path, _)): (usize, &(&str, _))| {
        let cgroup = hierarchy(&fill(path, number))?;
        let job = Process::spawn(Command::new("sleep").arg("600").uid(65534));
        cgroup.adopt(job.pid());
        Some((job, cgroup))
    };
    let Some(jobs) = SHAPES.iter().enumerate().map(start).collect::<Option<Vec<_>>>() else {
        return eprintln!("skipped: this needs root, and this kind of cgroup hierarchy");
    };
    let rig = h100s(SHAPES.len());
    rig.change(|s| {
        s.gpus
            .iter_mut()
            .zip(&jobs)
            .for_each(|(gpu, (job, _))| gpu.processes = vec![process(job.pid(), 1, 0)])
    });
    let daemon = Daemon::start(&mut wrap(rig.command(&["--interval=200ms", "--slow-interval=1s"])));
    for (gpu, (_, labels)) in SHAPES.iter().enumerate() {
        daemon.until(&[&format!(
            r#"gpu_workload_memory_bytes{{gpu="{gpu}",{}}} {MIB}"#,
            fill(labels, gpu)
        )]);
    }
    drop(jobs);
    daemon.until(&["gpu_workload_processes 0"]);
}

#[test]
fn every_path_shape_under_cgroup_v2() {
    every_shape_in(Cgroup::v2, |command| command);
}

#[test]
fn every_path_shape_under_cgroup_v1() {
    every_shape_in(Cgroup::v1, |command| command);
}

#[test]
fn every_path_shape_from_a_private_cgroup_namespace() {
    let Some(own) = Cgroup::v2("/kubepods/pod-of-the-exporter/container") else { return };
    every_shape_in(Cgroup::v2, |inner| {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", r#"echo $$ >"$0/cgroup.procs" && exec unshare --cgroup "$@""#])
            .arg(own.path());
        shell.arg(inner.get_program()).args(inner.get_args());
        shell.envs(inner.get_envs().map(|(name, value)| (name, value.unwrap())));
        shell
    });
}

#[test]
fn the_newest_slurm_layout_is_numbered_by_its_own_step_daemon() {
    let rig = h100s(1);
    let procfs = FakeProc::new(&rig);
    // The second job's "daemon" is a user's own program.
    for (pid, sluid, uid) in [(PID, "s5K1KKYAYG5D00", 0), (PID + 2, "s5K1KKYAYG5D01", 4242)] {
        let step = format!("/system.slice/slurmstepd.scope/{sluid}/step_0");
        procfs.spawn_as(pid, &format!("{step}/slurm"), b"slurmstepd", uid, 1);
        rig.write(format!("proc/{pid}/cmdline"), "slurmstepd: [777.0]\0");
        procfs.spawn_as(pid + 1, &format!("{step}/user/task_0"), b"python", 4242, pid);
        rig.change(|s| s.gpus[0].processes.push(process(pid + 1, 1, 0)));
    }
    rig.start(&[]).until(&[
        r#"gpu_workload_processes{slurm_job="777",user="4242"} 1"#,
        r#"gpu_workload_processes{slurm_job="s5K1KKYAYG5D01"} 1"#,
        "gpu_workload_unnamed_processes 1",
    ]);
}

#[test]
fn a_reused_pid_and_a_vanishing_process_are_never_charged_to_another() {
    let rig = h100s(1);
    let procfs = FakeProc::new(&rig);
    (PID..PID + 3).for_each(|pid| procfs.spawn(pid, "/first.service"));
    // One has exited between two of its files, and one started after every listing.
    std::fs::remove_file(rig.path(format!("proc/{}/cgroup", PID + 1))).unwrap();
    rig.write(
        format!("proc/{}/stat", PID + 2),
        format!("1 (late) S 1 {}99999999999{}", "0 ".repeat(17), " 0".repeat(30)),
    );
    rig.change(|s| s.gpus[0].processes = (PID..PID + 4).map(|pid| process(pid, 100, 0)).collect());
    let daemon = rig.start(&["--slow-interval=1h"]);
    daemon.until(&[
        r#"gpu_workload_processes{unit="first.service"} 1"#,
        &format!(r#"gpu_workload_memory_bytes{{kind="unattributed"}} {}"#, 300.0 * MIB),
        r#"warpgauge_collector_state{collector="workloads",state="ok"} 1"#,
    ]);
    procfs.spawn(PID, "/second.service");
    daemon.until(&[
        r#"gpu_workload_processes{unit="second.service"} 1"#,
        r#"gpu_workload_processes{unit="first.service"} absent"#,
    ]);
}

#[test]
fn a_process_that_is_moved_or_renamed_is_followed() {
    let rig = h100s(1);
    FakeProc::new(&rig).spawn(PID, "/first.service");
    rig.change(|s| s.gpus[0].processes = vec![process(PID, 100, 0)]);
    let daemon = rig.start(&["--collector.processes"]);
    daemon.until(&[r#"gpu_process_memory_bytes{unit="first.service",process="python"} >0"#]);
    rig.write(format!("proc/{PID}/cgroup"), "0::/second.service\n");
    daemon.until(&[r#"gpu_process_memory_bytes{unit="second.service",process="python"} >0"#]);
    let stat = std::fs::read_to_string(rig.path(format!("proc/{PID}/stat"))).unwrap();
    rig.write(format!("proc/{PID}/stat"), stat.replace("python", "worker"));
    rig.write(format!("proc/{PID}/comm"), "worker\n");
    daemon.until(&[r#"gpu_process_memory_bytes{unit="second.service",process="worker"} >0"#]);
}

#[test]
fn without_the_hosts_pids_nothing_is_guessed() {
    let rig = h100s(1);
    FakeProc::new(&rig).spawn(PID, "/bystander.service");
    rig.link("proc/self/ns/pid", "pid:[4026532999]");
    rig.write("run/jobs/7", format!("gpu={}", nvml_standin::Scenario::uuid(0)));
    rig.change(|s| s.gpus[0].processes = vec![process(PID, 100, 50)]);
    let mut command = rig.command(&[]);
    let daemon = Daemon::start(command.env_remove("WARPGAUGE_WORKLOADS_TRUST_PIDS"));
    daemon.until(&[r#"gpu_workload_allocated_seconds_total{slurm_job="7"} >0.5"#]).assert(&[
        r#"warpgauge_collector_state{collector="workloads",state="degraded",reason="no_host_pids"} 1"#,
        r#"gpu_workload*{unit="bystander.service"} absent"#,
        &format!("gpu_workload_memory_bytes {}", 100.0 * MIB),
        // It is not known to be idle.
        r#"gpu_workload_processes{slurm_job="7"} absent"#,
        r#"gpu_workload_busy_seconds_total{slurm_job="7"} absent"#,
        "gpu_utilization_ratio 0.99",
    ]);
    assert!(daemon.log().contains("hostPID"));
}

#[test]
fn names_stay_text_and_graphics_processes_count_once() {
    let rig = h100s(1);
    let procfs = FakeProc::new(&rig);
    procfs.spawn_as(PID, "/<b>\"\\.service", b") \xe4\xb8\n\"x", 0, 1);
    let daemon = rig.start(&["--collector.processes", "--slow-interval=1h"]);
    let lists = vec!["Compute".to_owned(), "Graphics".to_owned()];
    procfs.spawn(PID + 1, "/Xorg.service");
    rig.change(|s| {
        s.gpus[0].processes.push(ProcessSpec { lists: lists.clone(), ..process(PID, 5, 0) });
        s.gpus[0]
            .processes
            .push(ProcessSpec { lists: lists[1..].to_vec(), ..process(PID + 1, 7, 0) });
    });
    let scrape = daemon
        .until(&[&format!(r#"gpu_workload_memory_bytes{{unit="Xorg.service"}} {}"#, 7.0 * MIB)]);
    let series = scrape.all(&format!(r#"gpu_process_memory_bytes{{pid="{PID}"}}"#))[0];
    assert_eq!(
        (series.label("process"), series.label("unit"), series.value),
        (") \u{fffd}\u{fffd}\"x", "<b>\"\\.service", 5.0 * MIB)
    );
    assert!(daemon.get("/").text().contains("&lt;b&gt;"));
}
