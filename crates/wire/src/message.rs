//! The agent's reports. Figures are increments unless they say otherwise, so a receiver only adds
//! them up, and an agent that could not send for a while loses nothing. No message says who sent
//! it: that is for the receiver to ask the kernel.

use std::ops::AddAssign;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Notice;

/// Longer kernel names are cut.
pub const MAX_NAME_BYTES: usize = 16 << 10;
pub const MAX_SPANS_PER_MESSAGE: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    /// The process's short name, for display only.
    ProcessName(String),
    Gpu {
        device: Device,
        uuid: String,
        model: String,
    },
    /// Sent before the first use of the ID.
    KernelName {
        kernel: KernelId,
        mangled: String,
    },
    Work {
        device: Device,
        work: Work,
        totals: Totals,
    },
    Busy {
        lane: Lane,
        /// From the first start to the last end of the work that is new.
        during: Interval,
        executing: Duration,
    },
    /// Samples by stall reason.
    Stalls {
        device: Device,
        at: Instruction,
        samples: Vec<(String, u64)>,
    },
    Source {
        of: Instruction,
        file: String,
        line: u32,
    },
    Timeline(Vec<Span>),
    /// The whole count of a PAPI event, or why there is none.
    Count {
        event: String,
        value: Result<f64, String>,
    },
    /// Replaces the one before.
    Usage(Usage),
    Lost {
        what: Loss,
        count: u64,
    },
    Notice(Notice),
    Codelet(Codelet),
    Worker(Worker),
    /// The process is ending, or the profile is, and everything has been sent.
    Finished,
}

/// The finished tasks of one StarPU codelet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Codelet {
    pub name: String,
    pub tasks: u64,
    /// From submission to start, summed.
    pub delay: Duration,
    pub length: Duration,
}

/// One StarPU worker. Its total time is the sum of the two.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worker {
    pub name: String,
    pub executing: Duration,
    pub overhead: Duration,
}

/// A GPU as CUDA numbers it within one process. [`Message::Gpu`] says which it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Device(pub u32);

/// Stands for a kernel's name within one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KernelId(pub u32);

impl KernelId {
    /// All kernels whose names found no room in the agent.
    pub const OTHER: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Work {
    Kernel(KernelId),
    Transfer(Transfer),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transfer {
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    HostToHost,
    PeerToPeer,
    OtherCopy,
    Memset,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub count: u64,
    pub length: Duration,
    pub bytes: u64,
    /// How many of `count` are nodes of a CUDA graph.
    pub in_graphs: u64,
    /// How many of `count` have a known delay from submission to start. Where launches come
    /// fast, these are a sample.
    pub with_delay: u64,
    pub delay: Duration,
}

impl AddAssign for Totals {
    fn add_assign(&mut self, more: Self) {
        self.count = self.count.saturating_add(more.count);
        self.length = self.length.saturating_add(more.length);
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.in_graphs = self.in_graphs.saturating_add(more.in_graphs);
        self.with_delay = self.with_delay.saturating_add(more.with_delay);
        self.delay = self.delay.saturating_add(more.delay);
    }
}

/// One stream of a GPU, or all of them together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Lane {
    pub device: Device,
    pub stream: Option<u32>,
}

/// In nanoseconds on CUPTI's clock, which all processes of a machine share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Interval {
    pub start: u64,
    pub end: u64,
}

impl Interval {
    pub fn nanoseconds(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    pub fn length(self) -> Duration {
        Duration::from_nanos(self.nanoseconds())
    }

    /// The shortest interval that holds both.
    pub fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }
}

/// One kernel, copy or memset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub work: Work,
    pub device: Device,
    pub stream: u32,
    pub during: Interval,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Instruction {
    pub kernel: KernelId,
    /// The checksum of the kernel's module: two modules may use one name.
    pub module: u64,
    /// Bytes from the start of the kernel. `None` stands for those that found no room.
    pub offset: Option<u64>,
}

/// What the process has used since it initialised CUDA. `None` could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub wall: Duration,
    pub user: Option<Duration>,
    pub system: Option<Duration>,
    pub resident_change_bytes: Option<i64>,
    pub minor_faults: Option<u64>,
    pub major_faults: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    /// CUPTI had no buffer for them.
    DroppedRecords,
    /// Their timestamps are impossible, or they cannot be read.
    InvalidRecords,
    /// The work had not ended when tracing did.
    UnfinishedRecords,
    /// They came so late that their overlap with other work is an estimate.
    LateRecords,
    /// Counted for their GPU, but their stream found no room.
    RecordsWithoutStream,
    /// Counted, but missing from the timeline.
    TimelineSpans,
    DroppedSamples,
}
