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

/// As one does that connects, leaves the socket to a child, and starts a set-uid program.
#[test]
fn a_process_that_becomes_another_user_does_not_speak_for_that_user() {
    let Some(rig) = open_rig() else { return };
    let procfs = testkit::FakeProc::new(&rig);
    let daemon = rig.start(&[]);
    daemon.signal(Signal::SIGSTOP);
    let mut jobs = [4000, 4001].map(|uid| Who { uid, ..Who::default() }.agent(&rig, Mode::Full));
    procfs.spawn_as(jobs[0].0.pid(), "/", b"sudo", 0, 1);
    procfs.spawn_as(jobs[1].0.pid(), "/", b"perl", 4001, 1);
    daemon.signal(Signal::SIGCONT);
    daemon.until(&[r#"gpu_agent_processes{user="4001"} 1"#]);

    let entry = format!("proc/{}", jobs[1].0.pid());
    rig.write(format!("{entry}/status"), "Name:\tsudo\nUid:\t0\t0\t0\t0\n");
    rig.write(format!("{entry}/cgroup"), "0::/system.slice/roots.service\n");
    for total in 1..=3 {
        jobs.iter_mut().for_each(|(_, agent)| agent.send(&period(&[("gemm", 1, 1000)])));
        daemon.until(&[
            &format!(r#"gpu_kernel_launches_total{{kind="unattributed"}} {total}"#),
            &format!(r#"gpu_kernel_launches_total{{user="4001"}} {total}"#),
        ]);
    }
}

#[test]
fn every_user_can_connect_whatever_the_daemons_umask() {
    let Some(rig) = open_rig() else { return };
    let strict = ["sh", "-c", r#"umask 077; exec "$@""#, "sh"];
    let daemon = Daemon::start(&mut wrapped(&strict, &rig.command(&[])));
    let _job = Who { uid: 4000, ..Who::default() }.agent(&rig, Mode::Dormant);
    daemon.until(&[r#"gpu_agent_processes{user="4000"} 1"#]);
}
