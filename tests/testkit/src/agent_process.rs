//! A [`FakeAgent`] in a process of its own, so that it can be in a cgroup of its own.

use std::io::{ErrorKind, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use warpgauge_wire::Mode;

use crate::{FakeAgent, Process};

const ROLE: &str = "TESTKIT_AGENT";

pub struct AgentProcess(pub Process);

impl AgentProcess {
    /// Runs this program again, whose `main` or only test must begin with [`AgentProcess::play_if_asked`].
    pub fn spawn(gpu: &str, kernels: usize, period: Duration) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env(ROLE, format!("{gpu} {kernels} {}", period.as_millis()));
        Self(Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::null())))
    }

    /// It reports at once, and then each period until that daemon hangs up.
    pub fn connect(&self, runtime_dir: &Path) {
        writeln!(self.0.0.stdin.as_ref().unwrap(), "{}", runtime_dir.display()).unwrap();
    }

    /// Returns only in the original process.
    pub fn play_if_asked() {
        let Ok(role) = std::env::var(ROLE) else { return };
        let [gpu, kernels, period] = role.split(' ').collect::<Vec<_>>().try_into().unwrap();
        let period = Duration::from_millis(period.parse().unwrap());
        let own = u64::from(std::process::id());
        let kernel = |number: u64| {
            let scrambled = (number + own).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
            let name = format!("triton_poi_fused_add_mul_native_layer_norm_{number}");
            (name, 1 + scrambled % 97, 2000 + scrambled % 9973)
        };
        let kernels: Vec<_> = (0..kernels.parse().unwrap()).map(kernel).collect();
        let report = FakeAgent::period(gpu, &kernels);
        for runtime_dir in std::io::stdin().lines() {
            let FakeAgent(mut stream) =
                FakeAgent::connect(runtime_dir.unwrap().as_ref(), Mode::Full);
            // Agents are not in step with each other.
            let mut wait = period.mul_f64((1 + own * 37 % 100) as f64 / 100.0);
            while stream.write_all(&report).is_ok() {
                stream.set_read_timeout(Some(std::mem::replace(&mut wait, period))).unwrap();
                if !stream.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
                {
                    break;
                }
            }
        }
        std::process::exit(0);
    }
}
