//! The list of collectors, and what one is.

use crate::collect::{self, GpuCollector};
use crate::engine::{NodeCollector, Shared};
use crate::metrics::Metric;
use crate::{cupti, papi, workloads};

/// A GPU's collectors run in this order, and later ones may read the notes of earlier ones.
pub static COLLECTORS: &[&Spec] = &[
    &collect::identity::SPEC,
    &collect::memory::SPEC,
    &collect::utilization::SPEC,
    &collect::activity::SPEC,
    &collect::power::SPEC,
    &collect::thermal::SPEC,
    &collect::clocks::SPEC,
    &collect::pcie::SPEC,
    &collect::nvlink::SPEC,
    &collect::ecc::SPEC,
    &collect::mig::SPEC,
    &collect::xid::SPEC,
    &collect::health::SPEC,
    &collect::usage::SPEC,
    &crate::dcgm::extras::SPEC,
    &crate::dcgm::files::SPEC,
    &workloads::SPEC,
    &workloads::processes::SPEC,
    &workloads::kubelet::SPEC,
    &workloads::slurm::SPEC,
    &cupti::SPEC,
    &papi::SPEC,
    &crate::agents::SPEC,
    &collect::exporter::SPEC,
];

pub struct Spec {
    pub name: &'static str,
    /// One line for `--help` and the metric reference.
    pub about: &'static str,
    pub switch: Switch,
    pub metrics: &'static [&'static [&'static Metric]],
    pub runs: Runs,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Switch {
    /// Has no flag.
    Always,
    /// On, unless `--no-collector.NAME` is given.
    On,
    /// Off, unless `--collector.NAME` is given.
    Off,
    /// Has no flag, and is switched on by what needs it.
    Implied,
}

pub enum Runs {
    /// On each GPU's thread.
    PerGpu(fn(&Shared) -> Box<dyn GpuCollector>),
    /// On a thread of its own.
    Alone {
        make: fn(&Shared) -> Box<dyn NodeCollector>,
        cadence: Cadence,
        /// Such a collector is released for a pause, and the pause waits for that.
        holds_driver: bool,
    },
    /// On a thread that only the daemon starts, since it takes the daemon's socket.
    InDaemon,
    /// As an option of another collector.
    Within,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cadence {
    Fast,
    Slow,
    /// Whenever [`Shared::ring`] is called with its name, which must be every fast interval.
    Rung,
}

impl Spec {
    /// A per-GPU collector that is on by default and needs no settings.
    pub const fn per_gpu<C: GpuCollector + Default + 'static>(
        name: &'static str,
        about: &'static str,
        metrics: &'static [&'static [&'static Metric]],
    ) -> Self {
        Self {
            name,
            about,
            switch: Switch::On,
            metrics,
            runs: Runs::PerGpu(|_| Box::<C>::default()),
        }
    }

    /// The collector without which this one is of no use.
    pub fn serves(&self) -> Option<&'static str> {
        workloads::HELPERS.contains(&self.name).then_some(workloads::SPEC.name)
    }
}
