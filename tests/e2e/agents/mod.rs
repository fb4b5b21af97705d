//! The agents' socket, with agents that say what the test tells them to.

mod figures;
mod identity;
mod limits;
mod permissions;
pub mod profile;
pub mod strangers;

use nvml_standin::Scenario;
use testkit::{FakeAgent, FakeProc, Rig};
use warpgauge_wire::Mode;

const OK: &str = r#"warpgauge_collector_state{collector="agents",state="ok"} 1"#;

fn connect(rig: &Rig, mode: Mode) -> FakeAgent {
    FakeAgent::connect(&rig.path("run"), mode)
}

/// Makes the daemon find the test's own process in this cgroup, with a real one's start time.
fn pose_in(rig: &Rig, cgroup: &str) {
    let pid = std::process::id();
    if !rig.path("proc").exists() {
        FakeProc::new(rig).spawn(pid, cgroup);
        rig.write(format!("proc/{pid}/status"), std::fs::read("/proc/self/status").unwrap());
    }
    rig.write(format!("proc/{pid}/cgroup"), format!("0::{cgroup}\n"));
}

/// A period on the first GPU.
fn period<S: AsRef<str>>(kernels: &[(S, u64, u64)]) -> Vec<u8> {
    FakeAgent::period(&Scenario::uuid(0), kernels)
}

fn refusals(reason: &str, count: &str) -> String {
    format!(r#"warpgauge_agent_refusals_total{{reason="{reason}"}} {count}"#)
}
