//! Whose figures they are, and how tenants share the node.

use nix::sys::signal::Signal;
use testkit::{Cgroup, Daemon};
use warpgauge_wire::Mode;

use super::strangers::{Who, container, open_rig, wrapped};
use super::{connect, period, refusals};

#[test]
fn a_cgroup_that_a_user_has_named_passes_for_nobody_elses() {
    let Some(rig) = open_rig() else { return };
    rig.link("sys/fs/cgroup", "/sys/fs/cgroup");
    let job = "slurmstepd.scope/job_7";
    let places = ["", "notebook.service", "user.slice/user-4001.slice/user@4001.service"];
    let [real, delegated, own] = places.map(|above| Cgroup::v2(&format!("{above}/{job}")).unwrap());
    std::os::unix::fs::chown(delegated.path().join("../.."), Some(4001), None).unwrap();
    // Nor may the root of a container pass for a service of the host.
    let inner = format!("docker/{}/user@0.service/triton.service", "d".repeat(64));
    let inner = Cgroup::v2(&inner).unwrap();
    let daemon = rig.start(&[]);
    let mut agents =
        [(4000, &real), (4001, &delegated), (4001, &own), (0, &inner)].map(|(uid, cgroup)| {
            Who { uid, cgroup: Some(cgroup), through: "" }.agent(&rig, Mode::Full)
        });
    for (launches, (_, agent)) in (1..).zip(&mut agents) {
        agent.send(&period(&[("gemm", launches, 1000)]));
    }
    daemon.until(&[
        r#"gpu_kernel_launches_total{slurm_job="7"} 1"#,
        r#"gpu_kernel_launches_total{unit="notebook.service",user="4001"} 2"#,
        r#"gpu_kernel_launches_total{kind="user",user="4001"} 3"#,
        r#"gpu_kernel_launches_total{kind="container"} 4"#,
    ]);
}

#[test]
fn an_agent_has_gone_with_its_process_although_its_socket_is_kept_open() {
    let Some(rig) = open_rig() else { return };
    let daemon = rig.start(&[]);
    let (process, mut agent) = Who { uid: 4000, ..Who::default() }.agent(&rig, Mode::Full);
    daemon.until(&["gpu_agent_processes 1"]);
    agent.send(&period(&[("gemm", 3, 1000)]));
    drop(process);
    daemon.until(&["warpgauge_agent_connections 0", "gpu_kernel_launches_total 3"]);
}

#[test]
fn what_a_process_sent_before_it_could_be_identified_is_unattributed() {
    let Some(rig) = open_rig() else { return };
    let daemon = rig.start(&[]);
    daemon.signal(Signal::SIGSTOP);
    let (process, mut agent) = Who { uid: 4000, ..Who::default() }.agent(&rig, Mode::Full);
    agent.send(&period(&[("gemm", 3, 1000)]));
    drop(process);
    daemon.signal(Signal::SIGCONT);
    let launches = r#"gpu_kernel_launches_total{kind="unattributed"} 3"#;
    daemon.until(&[launches, "warpgauge_agent_connections 0", super::OK]);
}

#[test]
fn without_the_hosts_pids_the_figures_are_unattributed_and_the_state_says_why() {
    let Some(rig) = open_rig() else { return };
    let private = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"];
    let mut command = wrapped(&private, &rig.command(&[]));
    let daemon = Daemon::start(command.env_remove("WARPGAUGE_WORKLOADS_TRUST_PIDS"));
    let mut agent = connect(&rig, Mode::Full);
    agent.send(&period(&[("gemm", 3, 1000)]));
    daemon.until(&[
        r#"gpu_kernel_launches_total{kind="unattributed"} 3"#,
        r#"warpgauge_collector_state{collector="agents",reason="no_host_pids"} 1"#,
    ]);
    let asked = rig.run(&["profile", "--pid", &std::process::id().to_string()]);
    assert!(asked.stderr.contains("cannot tell who is asking"), "{asked:?}");
}

#[test]
fn a_tenant_who_has_taken_every_descriptor_keeps_out_neither_others_nor_scrapes() {
    let Some(rig) = open_rig() else { return };
    // That leaves descriptors below 64 for the agents.
    let command = rig.command(&["--web.max-connections=10"]);
    let daemon = Daemon::start(&mut wrapped(&["prlimit", "--nofile=330"], &command));
    let open = |_| std::os::unix::net::UnixStream::connect(rig.path("run/agents/agent.sock"));
    let _flood: Vec<_> = (0..200).map(|number| open(number).unwrap()).collect();
    daemon.until(&[&refusals("connections", ">135")]);
    let cgroup = container('a');
    let (_job, mut agent) = Who { cgroup: Some(&cgroup), ..Who::default() }.agent(&rig, Mode::Full);
    agent.send(&period(&[("gemm", 3, 1000)]));
    let scrape = daemon.until(&[r#"gpu_kernel_launches_total{kind="container"} 3"#]);
    assert!(scrape.value("warpgauge_agent_connections") <= 64.0);
}
