//! The immutable picture that `/metrics`, `watch` and `check` all read.

mod fleet;
mod report;
mod store;
pub mod summary;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

pub use fleet::{Fleet, GpuStatus, Outage, Presence};
pub use report::{Report, State};
pub use store::Store;

use crate::cost::Cost;
use crate::identity::Identity;
use crate::metrics::{Labels, Sample};
use crate::nvml;

crate::metrics! {
    /// 1, with the exporter's version.
    BUILD: Gauge "warpgauge_build_info" per "node" by "version";
    /// 1, with each collector's state: ok, unsupported, degraded (some readings failed) or failed.
    STATE: Gauge "warpgauge_collector_state" per "GPU or node" by "collector", "state", "reason";
    /// Time that a collector has taken, summed over GPUs.
    WALL: Counter "warpgauge_collector_wall_seconds_total" per "node" by "collector";
    /// CPU time in user mode on a collector's own thread.
    USER: Counter "warpgauge_collector_user_seconds_total" per "node" by "collector";
    /// CPU time in the kernel on a collector's own thread.
    SYSTEM: Counter "warpgauge_collector_system_seconds_total" per "node" by "collector";
    /// Minor and major page faults on a collector's own thread.
    FAULTS: Counter "warpgauge_collector_page_faults_total" per "node" by "collector";
    /// Net change in resident memory while a collector ran. It is process-wide, so it includes
    /// what other threads did meanwhile.
    RESIDENT: Gauge "warpgauge_collector_resident_memory_change_bytes" per "node" by "collector";
    /// Panics of any collector. The log and the collector's state name it.
    PANICS: Counter "warpgauge_collector_panics_total" per "node";
    /// Collector reports from which a value was left out because it could not be true.
    REJECTIONS: Counter "warpgauge_implausible_reports_total" per "node";
    /// Calls into NVML that have returned.
    NVML_CALLS: Counter "warpgauge_nvml_calls_total" per "node";
    /// Time spent inside NVML.
    NVML_SECONDS: Counter "warpgauge_nvml_seconds_total" per "node";
}

pub struct Snapshot {
    pub generation: u64,
    pub fleet: Arc<Fleet>,
    /// By GPU, then those on the node.
    pub reports: Vec<Arc<Report>>,
    /// By collector, summed over GPUs.
    pub costs: BTreeMap<&'static str, Cost>,
    panics: u64,
    rejections: u64,
}

impl Snapshot {
    /// The readings of one GPU.
    pub fn samples_of<'a>(&'a self, gpu: &'a Identity) -> impl Iterator<Item = &'a Sample> {
        let own = self
            .reports
            .iter()
            .filter(|report| report.gpu.as_ref().is_some_and(|of| of.uuid == gpu.uuid));
        own.flat_map(|report| report.samples())
    }

    /// The native series that collectors have read.
    pub fn readings(&self) -> Vec<&Sample> {
        let mut samples: Vec<_> = self.fleet.samples.iter().collect();
        // Those are read only to be served under DCGM's names.
        let native = |report: &&Arc<Report>| report.collector != crate::dcgm::extras::SPEC.name;
        let reports = self.reports.iter().filter(native);
        reports.flat_map(|report| report.samples()).for_each(|sample| samples.push(sample));
        samples
    }

    /// The series about the exporter itself.
    pub fn own_samples(&self) -> Vec<Sample> {
        static NODE: LazyLock<Labels> = LazyLock::new(Labels::default);
        let mut samples = Vec::with_capacity(self.reports.len() + 8 * self.costs.len());
        for report in &self.reports {
            let labels = report.gpu.as_ref().map_or(&*NODE, |gpu| &gpu.labels);
            let reason = report.cause.map_or("", |cause| cause.reason);
            let state: &str = report.state.into();
            samples.push(Sample::new(&STATE, labels, (report.collector, state, reason), 1.0));
        }
        for (collector, cost) in &self.costs {
            for (metric, figure) in [
                (&WALL, cost.wall_seconds),
                (&USER, cost.user_seconds),
                (&SYSTEM, cost.system_seconds),
                (&FAULTS, cost.page_faults),
                (&RESIDENT, cost.resident_change_bytes),
            ] {
                if let Some(value) = figure {
                    samples.push(Sample::new(metric, &NODE, *collector, to_micros(value)));
                }
            }
        }
        let (calls, inside) = nvml::totals();
        for (metric, value) in [
            (&PANICS, self.panics as f64),
            (&REJECTIONS, self.rejections as f64),
            (&NVML_CALLS, calls as f64),
            (&NVML_SECONDS, inside.as_secs_f64()),
        ] {
            samples.push(Sample::new(metric, &NODE, (), value));
        }
        samples.push(Sample::new(&BUILD, &NODE, crate::VERSION, 1.0));
        samples
    }
}

/// Drops the digits that are only rounding error, which would double the length of the number.
fn to_micros(value: f64) -> f64 {
    (value * 1e6).round() / 1e6
}
