//! The collectors that read NVML, one file each, and what they are handed.

pub mod activity;
pub mod clocks;
pub mod ecc;
pub mod exporter;
pub mod gpm;
pub mod health;
pub mod identity;
pub mod memory;
pub mod mig;
pub mod nvlink;
pub mod pcie;
pub mod power;
mod process_activity;
pub mod thermal;
pub mod usage;
pub mod utilization;
pub mod xid;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use crate::engine::Shared;
use crate::identity::{Identity, MigInstance};
use crate::metrics::Output;
use crate::nvml::Gpu;

/// Reads one GPU. It outlives pauses, driver reloads and its own panics, and so do its counters.
///
/// Each stage's output stands until that stage runs again, so a metric belongs to one stage.
pub trait GpuCollector: Send {
    /// Cheap reads, every `--interval`.
    fn fast(&mut self, pass: &mut Pass) {
        pass.unused = true;
    }

    /// Costly reads, every `--slow-interval`.
    fn slow(&mut self, pass: &mut Pass) {
        pass.unused = true;
    }

    /// Facts that do not change. Read once, and again if one was absent.
    fn fixed(&mut self, pass: &mut Pass) {
        pass.unused = true;
    }

    /// Drops all that holds the driver open, and baselines that a gap would make wrong.
    fn release(&mut self) {}
}

pub struct Pass<'a> {
    pub gpu: &'a Gpu,
    pub identity: &'a Arc<Identity>,
    pub shared: &'a Shared,
    pub notes: &'a mut Notes,
    pub now: Instant,
    pub out: Output,
    /// Set where the collector has no such stage, so that it is not called again.
    pub unused: bool,
}

/// What one GPU's collectors tell each other, so that nothing is read twice.
#[derive(Default)]
pub struct Notes {
    pub layout: Layout,
    pub fast: FastNotes,
    pub slow: SlowNotes,
    /// Busy seconds as polling has seen them, since the activity collector last took them.
    pub polled_busy_seconds: f64,
    /// Something has happened that the slow stage should look at now.
    pub hurry: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Layout {
    #[default]
    Unknown,
    Whole,
    Mig(Arc<[MigInstance]>),
}

impl Layout {
    pub fn instances(&self) -> Arc<[MigInstance]> {
        match self {
            Self::Mig(instances) => instances.clone(),
            _ => Arc::default(),
        }
    }
}

/// The whole GPU (`None`) or one MIG instance.
pub type Part = Option<u32>;

/// Cleared before each fast stage.
#[derive(Default)]
pub struct FastNotes {
    /// The seconds that this poll stands for.
    pub step_seconds: f64,
    pub memory_used_bytes: BTreeMap<Part, f64>,
    pub in_use: bool,
}

/// Cleared before each slow stage.
#[derive(Default)]
pub struct SlowNotes {
    pub spans: BTreeMap<Part, Span>,
    /// Activity is being measured, though too little time has passed to give a span.
    pub window_is_open: bool,
    /// Why the whole GPU has no GPM figures.
    pub gpm_absent: Option<crate::reading::Cause>,
    pub energy_joules: Option<f64>,
    link_states: Option<nvlink::LinkStates>,
}

/// A stretch of observed time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span {
    pub seconds: f64,
    pub busy_seconds: f64,
}

impl std::ops::AddAssign for Span {
    fn add_assign(&mut self, other: Self) {
        self.seconds += other.seconds;
        self.busy_seconds += other.busy_seconds;
    }
}

/// A driver's yes or no as 1 or 0.
fn flag(value: u32) -> crate::reading::Reading<f64> {
    crate::reading::Raw::at_most(value, 1.0)
}
