//! What every rig starts from: an empty machine with eight stand-in GPUs.

use std::fs;
use std::path::Path;

use nvml_standin::{ProcessSpec, Scenario};

use crate::sh;

/// Holds the stand-in and its scenario, at the same path in every container.
pub const DRIVER: &str = "/run/standin";
pub const LOCAL: &str = "127.0.0.1:9400";
/// The rigs' PIDs are not the machine's, but they are the ones that the stand-in reports.
pub const TRUST_PIDS: &str = "--workloads.trust-pids";

/// Holds once PAPI has counters open on a GPU process.
pub const PAPI_COUNTS: &str = "warpgauge_papi_attached_threads >0";

pub struct Node(Scenario);

impl Node {
    pub fn new() -> Self {
        // What follows, and each rig, would harm a real machine.
        let first_process = fs::read_to_string("/proc/1/cmdline").unwrap();
        assert!(first_process.contains("isolate\0--inside"), "run this with scripts/test-rigs");

        let standin = std::env::current_exe().unwrap().with_file_name("libnvml_standin.so");
        sh(&format!(
            "ip link set lo up; rm -rf {DRIVER}; install -D {} {DRIVER}/libnvidia-ml.so.1",
            standin.display()
        ));
        let mut node = Self(Scenario::named("h100x8"));
        node.change(|_| {});
        node
    }

    pub fn change(&mut self, edit: impl FnOnce(&mut Scenario)) {
        edit(&mut self.0);
        self.0.write(&Path::new(DRIVER).join("scenario.toml")).unwrap();
    }

    /// Gives a library to preload, with which PAPI attaches on a machine without hardware counters.
    pub fn pmu_shim(&self) -> String {
        sh(&format!("cc -shared -fPIC -DPROBE_PASSES -o {DRIVER}/pmu.so crates/papi/tests/pmu.c"));
        format!("{DRIVER}/pmu.so")
    }

    /// Gives a program that loads the agent as CUDA would, and then waits.
    pub fn agent_host(&self) -> String {
        sh(&format!("cc -o {DRIVER}/agent-host tests/rigs/agent_host.c"));
        format!("{DRIVER}/agent-host")
    }

    /// Has the driver list a process that holds 1 GiB and is busy half the time.
    pub fn run_on(&mut self, gpu: usize, pid: &str) {
        let pid = pid.parse().unwrap();
        let process = ProcessSpec { pid, memory_mib: 1024, busy_percent: 50, ..Default::default() };
        self.change(|scenario| scenario.gpus[gpu].processes.push(process));
    }
}

/// The capabilities in effect, as a mask, from the text of `/proc/PID/status`.
pub fn capabilities(status: &str) -> u64 {
    let mask = status.lines().find_map(|line| line.strip_prefix("CapEff:\t")).unwrap();
    u64::from_str_radix(mask, 16).unwrap()
}

pub const CAP_SYS_ADMIN: u64 = 1 << 21;
pub const CAP_SYSLOG: u64 = 1 << 34;
pub const CAP_PERFMON: u64 = 1 << 38;
