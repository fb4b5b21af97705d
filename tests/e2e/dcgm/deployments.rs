//! The arguments and variables of dcgm-exporter's four deployments, unchanged.

use std::process::Command;

use nix::sched::{CloneFlags, unshare};
use nvml_standin::Scenario;
use testkit::{Daemon, Ran, http};

use crate::h100s;
use crate::kubelet::kubelet;

const KUBERNETES: [(&str, &str); 3] = [
    ("DCGM_EXPORTER_LISTEN", ":9400"),
    ("DCGM_EXPORTER_KUBERNETES", "true"),
    ("NODE_NAME", "node-1"),
];
const DEFAULT_FILE: &str = "/etc/dcgm-exporter/default-counters.csv";

/// Gives the daemon's log.
fn serves_on_9400(arguments: &[&str], variables: &[(&str, &str)]) -> Option<String> {
    // In a network of this thread's own, where every interface means loopback.
    if unshare(CloneFlags::CLONE_NEWNET).is_err() {
        eprintln!("skipped: this needs root");
        return None;
    }
    Ran::of(Command::new("ip").args(["link", "set", "lo", "up"])).ok();
    let rig = h100s(2);
    let _kubelet = kubelet(&rig, &[("train", &[Scenario::uuid(1)])]);
    let mut command = rig.command(arguments);
    // Like those deployments, it has neither the host's PIDs nor the container log links.
    testkit::FakeProc::new(&rig);
    rig.link("proc/self/ns/pid", "pid:[4026532999]");
    command
        .env("WARPGAUGE_PATH_PROCFS", rig.path("proc"))
        .env_remove("WARPGAUGE_WORKLOADS_TRUST_PIDS");
    let daemon = Daemon::start(
        command.envs(variables.iter().copied()).env_remove("WARPGAUGE_WEB_LISTEN_ADDRESS"),
    );

    let health = http::get("127.0.0.2:9400", "/health").unwrap();
    assert_eq!((health.status, health.text()), (200, "OK"));
    let pod = match variables.contains(&KUBERNETES[1]) {
        true => r#"pod="train",namespace="ml",container="main",Hostname="node-1""#,
        false => r#"pod="""#,
    };
    daemon.until(&[
        &format!(r#"DCGM_FI_DEV_GPU_UTIL{{gpu="1",DCGM_FI_DRIVER_VERSION="580.178.04",{pod}}} 99"#),
        r#"DCGM_FI_PROF_DRAM_ACTIVE{gpu="0",pod=""} 0.238"#,
        "gpu_healthy 1",
    ]);
    Some(daemon.log())
}

#[test]
fn the_helm_chart() {
    let arguments = [
        "-f",
        DEFAULT_FILE,
        "--dump-enabled",
        "--dump-directory=/tmp/dcgm-exporter-debug",
        "--dump-retention=24",
        "--dump-compression=true",
    ];
    let opted_in = [
        ("DCGM_EXPORTER_KUBERNETES_ENABLE_POD_LABELS", "true"),
        ("DCGM_EXPORTER_KUBERNETES_POD_LABEL_ALLOWLIST_REGEX", ""),
    ];
    if let Some(log) = serves_on_9400(&arguments, &[&KUBERNETES[..], &opted_in].concat()) {
        assert_eq!(
            ["has no meaning here", "--kubernetes-enable-pod-labels is not supported", "allowlist"]
                .map(|text| log.matches(text).count()),
            [4, 1, 0]
        );
    }
}

#[test]
fn the_gpu_operator() {
    let counters = concat!(env!("CARGO_MANIFEST_DIR"), "/src/dcgm/default-counters.csv");
    let own = [
        ("DCGM_EXPORTER_COLLECTORS", counters),
        ("DCGM_REMOTE_HOSTENGINE_INFO", "nvidia-dcgm:5555"),
    ];
    serves_on_9400(&[], &[&KUBERNETES[..], &own].concat());
}

#[test]
fn the_plain_manifest() {
    serves_on_9400(&[], &KUBERNETES);
}

#[test]
fn the_systemd_unit() {
    serves_on_9400(&["-f", DEFAULT_FILE], &[]);
}
