//! The Debian package on a Debian that systemd has booted.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Stdio;
use std::time::Duration;

use nix::fcntl::OFlag;
use nvml_standin::Status;
use testkit::{Process, eventually, http};

use crate::node::{CAP_PERFMON, CAP_SYSLOG, DRIVER, LOCAL, Node, PAPI_COUNTS, capabilities};
use crate::{assert_needs_certificate, bash, output, scrape_until, sh, sh_until};

const DROP_INS: &str = "/etc/systemd/system/warpgauge.service.d";
const ALL_UP: &[&str] = &["gpu_up 1", r#"gpu_up{gpu="7"} 1"#];

struct Machine {
    node: Node,
    nspawn: Process,
    init: String,
}

impl Machine {
    fn with_package() -> Self {
        let node = Node::new();
        // Device rules are enforced only on plain cgroup2, and with the right to load BPF.
        sh(r#"umount --recursive /sys/fs/cgroup; mount -t cgroup2 cgroup2 /sys/fs/cgroup
            rm -rf /run/root; mkdir /run/root; tar -xf "$RIGS/debian.tar" -C /run/root
            cp "$RIGS/warpgauge.deb" /run/root/root"#);
        let boot = format!(
            "exec systemd-nspawn --quiet --boot --directory=/run/root --register=no --keep-unit \
             --console=pipe --link-journal=no --resolv-conf=off --bind-ro={DRIVER} \
             --capability=CAP_SYSLOG,CAP_PERFMON,CAP_BPF --system-call-filter='bpf perf_event_open' \
             systemd.firstboot=no 2>/run/nspawn.log"
        );
        let nspawn = Process::spawn(bash(&boot).stdin(Stdio::null()).stdout(Stdio::null()));
        let init = sh_until(&format!(
            "cat /run/nspawn.log >&2; pgrep --exact --parent {} systemd",
            nspawn.pid()
        ));
        let machine = Self { node, nspawn, init };
        machine.until("[[ $(systemctl is-system-running) =~ running|degraded ]]");
        machine.sh("mknod -m 644 /dev/kmsg c 1 11; mknod -m 666 /dev/nvidiactl c 195 255");
        machine.drop_in(
            "rig",
            &format!(
                "LimitCORE=0\nEnvironment=LD_LIBRARY_PATH={DRIVER} WARPGAUGE_PATH_SYSFS={DRIVER}/sys \
                 NVML_STANDIN_SCENARIO={DRIVER}/scenario.toml WARPGAUGE_WORKLOADS_TRUST_PIDS=true"
            ),
        );
        machine.sh("dpkg --install /root/warpgauge.deb");
        machine
    }

    fn run(&self, script: &str) -> Result<String, String> {
        let enter = r#"nsenter --all --target "$0" env -i PATH=/usr/sbin:/usr/bin bash -euc "$1""#;
        output(bash(enter).args([&self.init, script]))
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.run(script).unwrap_or_else(|why| panic!("{why}"))
    }

    #[track_caller]
    fn until(&self, script: &str) {
        eventually(|| self.run(script).inspect_err(|_| crate::rest()));
    }

    fn drop_in(&self, name: &str, settings: &str) {
        self.sh(&format!(
            "mkdir -p {DROP_INS}; echo '[Service]\n{settings}' >{DROP_INS}/{name}.conf; systemctl daemon-reload"
        ));
    }

    /// Turns a packaged drop-in on, as the manual says to.
    fn link(&self, name: &str) {
        self.sh(&format!(
            "systemctl stop warpgauge; ln -s /usr/share/warpgauge/drop-ins/{name}.conf {DROP_INS}
            systemctl daemon-reload; systemctl start warpgauge"
        ));
    }

    /// Starts another user's service on the first GPU.
    fn train(&mut self) {
        self.sh("systemd-run --service-type=exec --unit train --uid nobody sleep infinity");
        let pid = self.sh("systemctl show --value --property MainPID train");
        self.node.run_on(0, &pid);
    }

    fn show(&self, property: &str) -> String {
        self.sh(&format!("systemctl show --value --property {property} warpgauge"))
    }

    fn capabilities(&self) -> u64 {
        capabilities(&self.sh(&format!("cat /proc/{}/status", self.show("MainPID"))))
    }

    /// Fails on a misspelt key, or an exposure above 2.5.
    fn audit(&self) {
        self.sh("systemd-analyze verify --man=no --recursive-errors=no /usr/lib/systemd/system/warpgauge*");
        let report = self.sh("systemd-analyze security --threshold=25 warpgauge.service");
        println!("{}", report.lines().last().unwrap());
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.run("journalctl --lines 60").unwrap_or_else(|why| why));
        }
        let _ = output(&mut bash(&format!("kill -KILL {}", self.init)));
        let _ = self.nspawn.0.wait();
    }
}

#[test]
fn the_package_starts_serves_stops_and_goes() {
    let machine = Machine::with_package();
    println!("{}", machine.sh("systemctl --version | head -1"));
    assert_eq!(machine.show("UnitFileState"), "enabled");
    assert_eq!(http::get(LOCAL, "/-/ready").unwrap().status, 200, "started means ready");
    scrape_until(LOCAL, ALL_UP)
        .assert(&[r#"warpgauge_collector_state{collector="kernel_log",state="ok"} 1"#]);
    assert_eq!(machine.sh(&format!("stat -c %U /proc/{}", machine.show("MainPID"))), "warpgauge");
    assert_eq!(machine.capabilities(), CAP_SYSLOG);
    machine.audit();

    machine.sh("warpgauge pause");
    scrape_until(LOCAL, &["warpgauge_paused 1"]);
    machine.sh("systemctl stop warpgauge");
    assert_eq!([machine.show("Result"), machine.show("ExecMainStatus")], ["success", "0"]);
    assert!(http::get(LOCAL, "/").is_err());

    machine.sh("echo WARPGAUGE_INTERVAL=soon >>/etc/default/warpgauge");
    machine.run("systemctl start warpgauge").unwrap_err();
    machine.until("journalctl --unit warpgauge | grep \"invalid value 'soon'\"");
    assert_eq!(machine.show("ActiveState"), "failed", "a bad setting is not tried again");

    machine.sh("echo WARPGAUGE_WEB_LISTEN_ADDRESS=:9401 >/etc/default/warpgauge; systemctl start warpgauge");
    let before = machine.show("MainPID");
    machine.sh("dpkg --install /root/warpgauge.deb");
    assert_ne!(machine.show("MainPID"), before, "an upgrade restarts it");
    scrape_until("127.0.0.1:9401", ALL_UP);

    machine.sh("dpkg --purge warpgauge; test ! -e /etc/default/warpgauge");
    assert_eq!([machine.show("ActiveState"), machine.show("LoadState")], ["inactive", "not-found"]);
}

#[test]
fn the_package_has_manuals_and_completions() {
    Node::new();
    sh(r#"dpkg --extract "$RIGS/warpgauge.deb" /run/unpacked"#);
    let man = |page| sh(&format!("MANWIDTH=200 man -M /run/unpacked/usr/share/man {page}"));
    assert!(man("warpgauge").contains("WARPGAUGE_WEB_LISTEN_ADDRESS"));
    assert!(man("warpgauge-pause").contains("--for"));
    let completed = sh(r#"cd /run/unpacked/usr/share
        test -s fish/vendor_completions.d/warpgauge.fish; test -s zsh/vendor-completions/_warpgauge
        . bash-completion/completions/warpgauge
        COMP_WORDS=(warpgauge --web.tel) COMP_CWORD=1; _warpgauge warpgauge --web.tel warpgauge
        echo "${COMPREPLY[@]}""#);
    assert_eq!(completed, "--web.telemetry-path");
}

#[test]
fn the_sandbox_leaves_gpus_processes_and_jobs_in_sight() {
    let mut machine = Machine::with_package();
    machine.train();
    let uuid = nvml_standin::Scenario::uuid(1);
    machine.sh(&format!(
        "install -d /run/warpgauge/jobs; printf 'uid=65534\ngpu={uuid}' >/run/warpgauge/jobs/77"
    ));

    machine.drop_in("probe", "ExecStartPre=test -r /dev/nvidiactl -a -w /dev/nvidiactl");
    machine.sh("systemctl stop warpgauge; systemctl start warpgauge");
    scrape_until(
        LOCAL,
        &[
            r#"gpu_workload_memory_bytes{gpu="0",unit="train.service",user="nobody"} 1073741824"#,
            r#"gpu_workload_allocated_ratio{gpu="1",slurm_job="77",user="nobody"} 1"#,
        ],
    );

    // The probe means something only if this rig enforces device rules.
    machine.drop_in("closed", "DevicePolicy=closed");
    machine.run("systemctl restart warpgauge").unwrap_err();
}

#[test]
fn other_users_agents_connect_and_outlive_a_restart_and_an_upgrade() {
    let machine = Machine::with_package();
    let library = machine.sh("dpkg --listfiles warpgauge | grep '[.]so$'");
    machine.sh(&format!("cmp {library} $(warpgauge install-agent /tmp/written)"));
    assert_eq!(machine.sh(&format!("stat -c %U {library} $(dirname {library})")), "root\nroot");

    let from_slurm = machine.sh("/usr/share/warpgauge/slurm/task-prolog");
    let host = machine.node.agent_host();
    let start = |unit: &str, options: &str| {
        machine.sh(&format!(
            "{from_slurm}; systemd-run --service-type=exec --unit {unit} --uid nobody {options} \
             --setenv CUDA_INJECTION64_PATH {host}"
        ))
    };
    start("plain", "");
    // It has only the socket's folder, as a container would.
    start(
        "boxed",
        "-p TemporaryFileSystem=/run -p BindReadOnlyPaths='/run/warpgauge/agents /run/standin'",
    );
    let connected = ["plain", "boxed"]
        .map(|unit| format!(r#"gpu_agent_processes{{unit="{unit}.service",mode="dormant"}} 1"#));
    for step in [
        "true",
        "systemctl stop warpgauge; systemctl start warpgauge",
        "dpkg --install /root/warpgauge.deb",
    ] {
        machine.sh(step);
        scrape_until(LOCAL, &connected.each_ref().map(String::as_str));
    }
    let as_nobody = "setpriv --reuid nobody --regid nogroup --clear-groups";
    machine.run(&format!("{as_nobody} rm /run/warpgauge/agents/agent.sock")).unwrap_err();
    machine.run(&format!("{as_nobody} warpgauge pause")).unwrap_err();
}

#[test]
fn it_serves_tls_with_keys_that_only_its_group_may_read() {
    let machine = Machine::with_package();
    sh("tests/rigs/web-config /run/root/etc/warpgauge");
    machine.sh("chown -R root:warpgauge /etc/warpgauge; chmod 640 /etc/warpgauge/*
        sed -i '/WEB_CONFIG_FILE/s/^#//' /etc/default/warpgauge; systemctl restart warpgauge");
    assert_needs_certificate(LOCAL, "/run/root/etc/warpgauge");
}

#[test]
fn a_hung_driver_trips_nothing() {
    let mut machine = Machine::with_package();
    machine.drop_in("watchdog", "WatchdogSec=10");
    machine.sh("printf '#!/bin/sh\nexec sleep infinity' | install /dev/stdin /usr/bin/nvidia-smi");
    machine.node.change(|scenario| scenario.gpus[3].fail("MemoryInfo_v2", Status::Hang));
    machine.sh("systemctl restart warpgauge");
    machine.until("systemctl is-active warpgauge-devices");
    let pid = machine.show("MainPID");

    machine.node.change(|scenario| scenario.fail("*", Status::Hang));
    std::thread::sleep(Duration::from_secs(21));
    scrape_until(LOCAL, &["gpu_up 0", r#"gpu_down_info{gpu="3",reason="hung"} 1"#]);
    assert_eq!([machine.show("MainPID"), machine.show("NRestarts")], [&pid, "0"]);
    machine.sh("systemctl stop warpgauge");
    assert_eq!(machine.show("Result"), "success");
}

#[test]
fn the_watchdog_replaces_a_daemon_that_stands_still() {
    let machine = Machine::with_package();
    machine.drop_in("watchdog", "WatchdogSec=10\nEnvironment=WARPGAUGE_SLOW_INTERVAL=1s");
    machine.sh("systemctl restart warpgauge");
    let tripped = |times| {
        machine.until(&format!(
            "[ $(journalctl --unit warpgauge | grep -c 'Watchdog timeout') -ge {times} ]"
        ))
    };

    // Only the supervisor reads this. It waits for as long as we hold the FIFO open.
    let before = machine.show("MainPID");
    let device = format!("{DRIVER}/sys/bus/pci/devices/0000:01:00.0");
    sh(&format!(
        "cd {DRIVER}; mkdir -p new $(dirname {device}); mkfifo new/vendor; mv new {device}"
    ));
    let mut options = File::options();
    options.write(true).custom_flags(OFlag::O_NONBLOCK.bits());
    let _held = eventually(|| options.open(format!("{device}/vendor")).map_err(|e| e.to_string()));
    sh(&format!("rm -r {device}"));
    tripped(1);
    machine.until(&format!("systemctl is-active warpgauge && test ! -e /proc/{before}"));

    machine.sh("systemctl kill --signal STOP warpgauge");
    tripped(2);
    machine.until("systemctl is-active warpgauge");
    scrape_until(LOCAL, ALL_UP);
}

#[test]
fn the_drop_ins_grant_what_they_say() {
    let mut machine = Machine::with_package();
    machine.link("socket");
    machine.sh("systemctl stop warpgauge.service");
    // The connection starts the service again.
    scrape_until(LOCAL, ALL_UP);

    machine.train();
    let libraries = "$(podman image mount warpgauge:counters)/usr/lib/*/lib{papi,pfm}.so.*";
    sh(&format!("cp {libraries} {DRIVER}"));
    let shim = machine.node.pmu_shim();
    machine.drop_in("shim", &format!("Environment=LD_PRELOAD={shim}"));

    machine.link("papi");
    scrape_until(LOCAL, &[PAPI_COUNTS]);

    machine.sh(&format!("rm {DROP_INS}/papi.conf"));
    machine.link("cupti");
    assert_eq!(machine.capabilities(), CAP_SYSLOG | CAP_PERFMON);
    // Only the collector's child process can have found this out.
    scrape_until(LOCAL, &[r#"warpgauge_collector_state{collector="cupti",reason="no_library"} 1"#]);
    machine.link("papi");
    machine.audit();
}
