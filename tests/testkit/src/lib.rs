//! What the end-to-end tests, the GPU tests and the benchmarks share.

mod agent;
mod agent_process;
mod cgroup;
pub mod cupti;
mod daemon;
mod fake_proc;
pub mod grafana;
pub mod http;
mod loads;
mod process;
mod profiled;
pub mod prometheus;
mod rig;
mod scrape;
pub mod slurm;

use std::path::Path;
use std::time::{Duration, Instant};

pub use agent::FakeAgent;
pub use agent_process::AgentProcess;
pub use cgroup::Cgroup;
pub use daemon::Daemon;
pub use fake_proc::FakeProc;
pub use loads::KnownLoad;
pub use process::{Process, Ran};
pub use profiled::Profiled;
pub use rig::Rig;
pub use scrape::{Scrape, Series};

/// Long enough for a machine that is busy with other things. Tests do not measure speed.
const PATIENCE: Duration = Duration::from_secs(60);

/// Tries until `attempt` succeeds. Its last error is the failure's message.
#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(why) if start.elapsed() > PATIENCE => panic!("gave up waiting: {why}"),
            Err(_) => std::thread::sleep(Duration::from_millis(20)),
        }
    }
}

#[track_caller]
pub fn assert_near(what: &str, found: f64, expected: f64, tolerance: f64) {
    assert!(
        (found - expected).abs() <= tolerance,
        "{what}: {found} is not within {tolerance} of {expected}"
    );
}

/// The binary that was packed beside this program, or else the one that cargo built.
pub fn binary_beside_or(built: &str) -> std::path::PathBuf {
    let beside = std::env::current_exe().unwrap().with_file_name("warpgauge");
    if beside.exists() { beside } else { built.into() }
}

/// Copies a library with some names changed, so that the loader really does not find them.
pub fn copy_without_symbols(library: &Path, copy: &Path, starts: &[impl AsRef<str>]) {
    let mut bytes = std::fs::read(library).unwrap();
    let names: Vec<_> = starts.iter().map(|start| start.as_ref().as_bytes()).collect();
    // The names that the loader reads come early in the file, each after the last one's NUL.
    for position in 1..bytes.len().min(1 << 20) {
        if bytes[position - 1] == 0 && names.iter().any(|name| bytes[position..].starts_with(name))
        {
            bytes[position] = b'_';
        }
    }
    std::fs::write(copy, bytes).unwrap();
}
