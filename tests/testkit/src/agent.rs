//! An agent that says what a test tells it to, from the test's own process.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use warpgauge_wire::daemon::{Activity, Bulletin, GpuUuid, Histogram, Kernel, SOCKET};
use warpgauge_wire::{Mode, Protocol, Transfer, encode};

/// It belongs to the workload that the process was in when it connected, or has moved to since.
pub struct FakeAgent(pub UnixStream);

impl FakeAgent {
    #[track_caller]
    pub fn connect(runtime_dir: &Path, mode: Mode) -> Self {
        let mut agent = Self(UnixStream::connect(runtime_dir.join(SOCKET)).unwrap());
        agent.send(&Self::hello(mode));
        agent
    }

    /// What an agent sends first.
    pub fn hello(mode: Mode) -> Vec<u8> {
        let status = Self::frames(&[Bulletin::Status { mode, obstacle: None }]);
        [Protocol::DAEMON.greeting(), status].concat()
    }

    #[track_caller]
    pub fn say(&mut self, bulletins: &[Bulletin]) {
        self.send(&Self::frames(bulletins));
    }

    /// Unlike a real agent, it waits for the daemon.
    #[track_caller]
    pub fn send(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    pub fn frames(bulletins: &[Bulletin]) -> Vec<u8> {
        let mut bytes = Vec::new();
        bulletins.iter().for_each(|bulletin| encode(bulletin, &mut bytes).unwrap());
        bytes
    }

    /// From NVML's spelling, with `GPU-` or `MIG-`.
    pub fn uuid(text: &str) -> GpuUuid {
        GpuUuid::parse(text).unwrap()
    }

    /// Five seconds, one of them traced, in which 1,000 bytes went to the GPU. Each kernel is a
    /// name, its launches and the nanoseconds of one; each was delayed by 5 µs.
    pub fn period<S: AsRef<str>>(gpu: &str, kernels: &[(S, u64, u64)]) -> Vec<u8> {
        let gpu = Self::uuid(gpu);
        let (mut lengths, mut delays) = (Histogram::default(), Histogram::default());
        let mut all = Vec::new();
        for (name, launches, each) in kernels {
            for (histogram, each) in [(&mut lengths, *each), (&mut delays, 5000)] {
                histogram.counts[Histogram::BOUNDS_NS.partition_point(|&it| it < each)] += launches;
                histogram.nanoseconds += launches * each;
            }
            let (name, nanoseconds) = (name.as_ref().into(), launches * each);
            all.push(Kernel { name, launches: *launches, nanoseconds });
        }
        all.sort_by_key(|kernel| std::cmp::Reverse(kernel.nanoseconds));
        let activity = Activity {
            gpu,
            total: Duration::from_secs(5),
            traced: Duration::from_secs(1),
            executing: Duration::from_nanos(lengths.nanoseconds),
            transferred_bytes: vec![(Transfer::HostToDevice, 1000)],
            lengths,
            delays,
        };
        let kernels = all.chunks(256).map(|some| Bulletin::Kernels { gpu, kernels: some.to_vec() });
        Self::frames(&kernels.chain([Bulletin::Activity(activity.into())]).collect::<Vec<_>>())
    }
}
