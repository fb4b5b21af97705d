//! The real binary against the stand-in NVML, and against real parts wherever there are any.

mod agents;
mod allocations;
mod attribution;
mod check;
mod cli;
mod cupti;
mod dcgm;
mod drivers;
mod faults;
mod golden;
mod health;
mod inventory;
mod kubelet;
mod landing;
mod limits;
mod misleading;
mod observing;
mod papi;
mod pause;
mod readings;
mod run;
mod serving;
mod shares;
mod systemd;
mod watch;
mod web_config;

use nvml_standin::{ProcessSpec, Scenario};
use testkit::Rig;

const BINARY: &str = env!("CARGO_BIN_EXE_warpgauge");

fn rig(scenario: Scenario) -> Rig {
    Rig::new(BINARY, scenario)
}

fn h100s(count: usize) -> Rig {
    rig(Scenario::h100s(count))
}

const MIB: f64 = 1048576.0;

fn process(pid: u32, memory_mib: i64, busy_percent: u32) -> ProcessSpec {
    ProcessSpec { pid, memory_mib, busy_percent, ..ProcessSpec::default() }
}
