//! A job whose agent traces a tenth of the time, and has something to say for every panel.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use nvml_standin::Scenario;
use testkit::{FakeAgent, FakeProc, Rig};
use warpgauge_wire::daemon::{Activity, Bulletin, Histogram, Kernel};
use warpgauge_wire::{Codelet, Loss, Mode, Transfer, Worker};

/// A GPU, and the share of time that it spends in NCCL. With `None`, no kernel ends there.
pub type Ranks = Vec<(usize, Option<f64>)>;

/// Reports until it is dropped.
pub struct Job(mpsc::Sender<Ranks>);

impl Job {
    pub fn start(rig: &Rig, number: u32, mut ranks: Ranks) -> Self {
        let cgroup = format!("/system.slice/slurmstepd.scope/job_{number}/step_0/user/task_0");
        FakeProc::new(rig).spawn(std::process::id(), &cgroup);
        let mut agent = FakeAgent::connect(&rig.path("run"), Mode::Sampled);
        let (changes, changed) = mpsc::channel();
        std::thread::spawn(move || {
            let mut last = Instant::now();
            loop {
                match changed.recv_timeout(Duration::from_millis(250)) {
                    Ok(new) => ranks = new,
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
                let total = std::mem::replace(&mut last, Instant::now()).elapsed();
                let ranks = ranks.iter().flat_map(|&(gpu, nccl)| rank(gpu, nccl, total));
                let bulletins: Vec<_> = ranks.chain(process(total)).collect();
                agent.0.write_all(&FakeAgent::frames(&bulletins)).ok();
            }
        });
        Self(changes)
    }

    pub fn change(&self, ranks: Ranks) {
        self.0.send(ranks).unwrap();
    }
}

/// The GPU executes for nine tenths of the time.
fn rank(gpu: usize, nccl: Option<f64>, total: Duration) -> Vec<Bulletin<'static>> {
    let (gpu, traced) = (FakeAgent::uuid(&Scenario::uuid(gpu)), total / 10);
    let shares = nccl.map(|nccl| [("ncclDevKernel_AllReduce", nccl), ("gemm", 0.9 - nccl)]);
    let (mut kernels, mut lengths) = (Vec::new(), Histogram::default());
    for (name, share) in shares.into_iter().flatten() {
        let nanoseconds = traced.mul_f64(share).as_nanos() as u64;
        lengths.observe(nanoseconds);
        kernels.push(Kernel { name: name.into(), launches: 1, nanoseconds });
    }
    let activity = Activity {
        gpu,
        total,
        traced,
        executing: Duration::from_nanos(lengths.nanoseconds),
        transferred_bytes: vec![(Transfer::HostToDevice, 1000)],
        lengths,
        delays: lengths,
    };
    vec![
        Bulletin::Kernels { gpu, kernels },
        Bulletin::Activity(activity.into()),
        Bulletin::Stalls { gpu, kernel: "gemm".into(), samples: vec![("wait".into(), 5)] },
        Bulletin::Event { gpu, event: "cuda:::sm__inst_executed".into(), count: 7.0 },
    ]
}

fn process(total: Duration) -> [Bulletin<'static>; 3] {
    let half = total / 2;
    [
        Bulletin::Lost { what: Loss::DroppedRecords, count: 1 },
        Bulletin::Codelet(Codelet { name: "potrf".into(), tasks: 1, delay: half, length: half }),
        Bulletin::Worker(Worker { name: "CPU 0".into(), executing: half, overhead: half }),
    ]
}
