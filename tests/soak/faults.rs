//! What goes wrong with the node.

use std::io::Write;
use std::os::unix::net::UnixStream;

use fastrand::Rng;
use nvml_standin::{Scenario, Status};
use testkit::{FakeAgent, Rig};
use warpgauge_wire::Mode;
use warpgauge_wire::daemon::SOCKET;

use crate::GPUS;

const CALLS: [&str; 7] = [
    "*",
    "PowerUsage",
    "MemoryInfo_v2",
    "TotalEnergyConsumption",
    "ComputeRunningProcesses_v3",
    "ProcessUtilization",
    "GpmSampleGet",
];
const STATUSES: [Status; 5] =
    [Status::Hang, Status::GpuIsLost, Status::Unknown, Status::Timeout, Status::NoPermission];
/// Those that call for no action, so that the GPU ends up healthy.
const XIDS: [u32; 3] = [13, 31, 43];

/// Dropping it mends it.
pub struct Fault<'a>(Option<Box<dyn FnOnce() + 'a>>);

impl<'a> Fault<'a> {
    pub fn inject(rig: &'a Rig, random: &mut Rng) -> Self {
        let gpu = random.usize(..GPUS);
        let until = |mend: Box<dyn FnOnce() + 'a>| Self(Some(mend));
        match random.u32(..16) {
            0 => {
                let status = random.choice([Status::DriverNotLoaded, Status::Hang]).unwrap();
                rig.change(|s| s.fail("*", status));
                until(Box::new(|| rig.change(|s| s.errors.clear())))
            }
            1 => {
                // It is refused while a call hangs.
                rig.run(&["pause", "--for=1m"]);
                until(Box::new(|| drop(rig.run(&["resume"]).ok())))
            }
            // The witness knows which GPU this is.
            2 | 3 => {
                rig.change(|s| s.gpus[0].resets += 1);
                Self(None)
            }
            4 | 5 => {
                let code = random.choice(XIDS).unwrap();
                rig.log_xid(gpu, code);
                rig.change(|s| s.gpus[gpu].xids.push(code));
                Self(None)
            }
            6 => {
                let mut instances = Vec::new();
                rig.change(|s| instances = std::mem::take(&mut s.gpus[GPUS - 1].instances));
                until(Box::new(|| rig.change(|s| s.gpus[GPUS - 1].instances.extend(instances))))
            }
            7 | 8 => {
                let stream = break_off_a_report(rig, random);
                until(Box::new(|| drop(stream)))
            }
            _ => {
                let (call, status) =
                    (random.choice(CALLS).unwrap(), random.choice(STATUSES).unwrap());
                rig.change(|s| s.gpus[gpu].fail(call, status));
                until(Box::new(move || rig.change(|s| s.gpus[gpu].errors.clear())))
            }
        }
    }
}

impl Drop for Fault<'_> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|mend| mend());
    }
}

/// An agent that stops within a message, or goes on with noise.
fn break_off_a_report(rig: &Rig, random: &mut Rng) -> UnixStream {
    let mut bytes = FakeAgent::hello(Mode::Full);
    bytes.extend(FakeAgent::period(&Scenario::uuid(0), &[("gemm", 1, 1000)]));
    bytes.truncate(random.usize(..bytes.len()));
    let noise = random.choice([0, 64]).unwrap();
    bytes.extend((0..noise).map(|_| random.u8(..)));
    let mut stream = UnixStream::connect(rig.path("run").join(SOCKET)).unwrap();
    stream.write_all(&bytes).unwrap();
    stream
}
