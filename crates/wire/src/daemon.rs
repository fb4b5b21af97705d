//! What agents and `warpgauge profile` say to the daemon, and what it answers.
//!
//! Figures are increments, and each message stands alone: the daemon keeps no table for a
//! connection, and an agent has nothing to repeat to a new daemon but its [`Bulletin::Status`].

use std::borrow::Cow;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Codelet, Loss, Mode, SamplingRate, Transfer, Worker};

pub const RUNTIME_DIR: &str = "/run/warpgauge";
/// Within the daemon's runtime directory. Its folder is all that is mounted into jobs.
pub const SOCKET: &str = "agents/agent.sock";
/// How often an agent that traces sends its figures. It also does when it ends.
pub const REPORT_PERIOD: Duration = Duration::from_secs(5);
pub const MAX_SHORT_NAME_BYTES: usize = 96;
/// The name of all kernels that have none of their own.
pub const OTHER: &str = "other";
pub const MAX_PROFILE_LENGTH: Duration = Duration::from_secs(600);

/// From an agent. `Status` comes first, and again whenever it changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Bulletin<'a> {
    Status {
        mode: Mode,
        obstacle: Option<Obstacle>,
    },
    /// Follows the `Kernels` of the same period.
    Activity(Box<Activity>),
    /// A period's kernels, longest first, in as many messages as it takes.
    Kernels {
        gpu: GpuUuid,
        #[serde(borrow)]
        kernels: Vec<Kernel<'a>>,
    },
    Stalls {
        gpu: GpuUuid,
        kernel: String,
        /// By reason.
        samples: Vec<(String, u64)>,
    },
    /// A PAPI event that was counted on the program's own context.
    Event {
        gpu: GpuUuid,
        event: String,
        count: f64,
    },
    Lost {
        what: Loss,
        count: u64,
    },
    Codelet(Codelet),
    Worker(Worker),
}

/// Why an agent does not trace when it should.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Obstacle {
    /// `WARPGAUGE_AGENT_*` holds a value that means nothing. The agent is dormant.
    BadSettings,
    NoCupti,
    /// The program has a profiler of its own.
    OtherProfiler,
    Failed,
}

/// As CUDA gives it: that of a GPU or, under MIG, of an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GpuUuid(pub [u8; 16]);

impl GpuUuid {
    /// From NVML's spelling: `GPU-` or `MIG-`, then 32 hexadecimal digits in groups.
    pub fn parse(text: &str) -> Option<Self> {
        let number = u128::from_str_radix(&text.get(4..)?.replace('-', ""), 16).ok()?;
        Some(Self(number.to_be_bytes()))
    }
}

/// Spelled as NVML spells what follows `GPU-` or `MIG-`.
impl std::fmt::Display for GpuUuid {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let hex = format!("{:032x}", u128::from_be_bytes(self.0));
        f.write_str(&[0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| &hex[digits]).join("-"))
    }
}

/// One process on one GPU. It is sent for every period once the process has used that GPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub gpu: GpuUuid,
    /// The time that this stands for, traced or not.
    pub total: Duration,
    pub traced: Duration,
    /// In which a kernel, copy or memset ran that was launched while tracing. Overlap counts once.
    pub executing: Duration,
    pub transferred_bytes: Vec<(Transfer, u64)>,
    pub lengths: Histogram,
    /// Of a sample of the launches, without the nodes of graphs.
    pub delays: Histogram,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kernel<'a> {
    /// Demangled and shortened by the agent, so that the daemon parses no symbol.
    #[serde(borrow)]
    pub name: Cow<'a, str>,
    pub launches: u64,
    pub nanoseconds: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Histogram {
    /// Not cumulative. The last is for what lies above every bound.
    pub counts: [u64; Histogram::BOUNDS_NS.len() + 1],
    pub nanoseconds: u64,
}

impl Histogram {
    pub const BOUNDS_NS: [u64; 9] = [
        3_000,
        10_000,
        30_000,
        100_000,
        300_000,
        1_000_000,
        10_000_000,
        100_000_000,
        1_000_000_000,
    ];

    pub fn add(&mut self, more: &Self) {
        for (count, more) in self.counts.iter_mut().zip(more.counts) {
            *count = count.saturating_add(more);
        }
        self.nanoseconds = self.nanoseconds.saturating_add(more.nanoseconds);
    }

    pub fn observe(&mut self, nanoseconds: u64) {
        self.counts[Self::BOUNDS_NS.partition_point(|&bound| bound < nanoseconds)] += 1;
        self.nanoseconds = self.nanoseconds.saturating_add(nanoseconds);
    }
}

/// From the daemon to an agent, in one write, with one end of a stream socket attached
/// (`SCM_RIGHTS`). The agent reports on that as it would to `run`, and stops early if it closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProfileOrder {
    pub length: Duration,
    pub sampling: Option<SamplingRate>,
}

/// What `warpgauge profile` sends after its greeting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProfileRequest {
    pub process: ProcessId,
    pub order: ProfileOrder,
}

/// Means the same process inside a container and outside.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessId {
    /// Its number in each PID namespace, from the outermost that can be seen to its own.
    pub pids: Vec<u32>,
    pub start_ticks: u64,
}

/// With `Ok` comes the other end of the agent's stream.
pub type ProfileAnswer = Result<(), Denial>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Denial {
    TooLong,
    /// The daemon cannot tell who is asking.
    Unseen,
    NotPermitted,
    NoAgent,
    /// The daemon's own collector has not let go of the performance monitor.
    MonitorHeld,
    /// The agent has not read its earlier orders.
    NotDelivered,
}
