//! What the agent could not do, as data: the receiver puts it into words.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    /// With the loader's reason.
    CuptiMissing(String),
    CuptiUnsupported {
        version: u32,
    },
    /// Another profiler was there first.
    CuptiTaken,
    /// The program called this function of CUPTI, and the agent stepped aside. `at` is on
    /// CUPTI's clock.
    HandedOver {
        call: String,
        at: u64,
    },
    /// Buffers went astray between the agent and another profiler.
    Conflict,
    Failed {
        feature: Feature,
        error: CuptiError,
    },
    /// PC sampling began on this GPU.
    Sampling(crate::Device),
    /// The program's first launch waited this long for PAPI to start its counters.
    Counting {
        pause: Duration,
    },
    /// The program made a new context after the one whose events were counted had ended.
    CountedFirstContextOnly,
    /// A profile was refused: another is being taken, or `run` has the performance monitor.
    Busy,
    /// PC sampling did not begin, for want of a moment at which that was safe.
    NoLull,
    /// So many of the PC samples fell in code that CUPTI could not name.
    UnnamedSamples {
        percent: u64,
    },
    Panicked(String),
    /// The program has a StarPU that the agent leaves alone.
    StarpuUnsupported {
        library: String,
        reason: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Feature {
    Tracing,
    LaunchDelay,
    PcSampling,
    GpuEvents,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{call} returned {name}")]
pub struct CuptiError {
    pub call: String,
    pub code: u32,
    pub name: String,
}

/// The values of `CUptiResult` that somebody acts on.
impl CuptiError {
    pub const OUT_OF_MEMORY: u32 = 8;
    pub const MAX_LIMIT_REACHED: u32 = 12;
    pub const NOT_COMPATIBLE: u32 = 14;
    pub const NOT_INITIALIZED: u32 = 15;
    pub const HARDWARE_BUSY: u32 = 26;
    pub const INSUFFICIENT_PRIVILEGES: u32 = 35;
    pub const MULTIPLE_SUBSCRIBERS: u32 = 39;
    pub const VIRTUAL_GPU_PRIVILEGES: u32 = 40;
    pub const UNKNOWN: u32 = 999;
}
