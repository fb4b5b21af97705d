//! One GPU's running totals, and the series that they become.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::plan::{Refusal, Why};
use super::signals::Signal;
use super::window::{Custom, Window};
use crate::collect::activity;
use crate::metrics::{Labels, Metric, Output};
use crate::reading::{Cause, Reading};

crate::metrics! {
    /// Time that the CUPTI counters cover. While it is absent, so are they.
    OBSERVED: Counter "gpu_cupti_observed_seconds_total" per "GPU";
    /// Data read from device memory.
    DRAM_READ: Counter "gpu_dram_read_bytes_total" per "GPU";
    /// Data written to device memory.
    DRAM_WRITTEN: Counter "gpu_dram_written_bytes_total" per "GPU";
    /// Warp instructions executed.
    INSTRUCTIONS: Counter "gpu_sm_instructions_total" per "GPU";
    /// Cycles in which a multiprocessor had a warp to run, summed over multiprocessors.
    ACTIVE_CYCLES: Counter "gpu_sm_active_cycles_total" per "GPU";
    /// Warp instructions per active cycle of a multiprocessor over the last slow interval, out of 4. Absent when idle.
    IPC: Gauge "gpu_sm_instructions_per_cycle" per "GPU";
    /// Lookups of a 32-byte sector that hit in the L1 cache.
    L1_HITS: Counter "gpu_l1_cache_hits_total" per "GPU";
    /// Lookups of a 32-byte sector that missed in the L1 cache.
    L1_MISSES: Counter "gpu_l1_cache_misses_total" per "GPU";
    /// 32-byte sectors that missed in the L2 cache. A lookup can miss a neighbouring sector too, so under scattered reads this can exceed the lookups.
    L2_MISSES: Counter "gpu_l2_cache_misses_total" per "GPU";
    /// Lookups of a 32-byte sector in the L2 cache.
    L2_LOOKUPS: Counter "gpu_l2_cache_lookups_total" per "GPU";
    /// A count named by --cupti.metric, in CUPTI's unit.
    CUSTOM_COUNT: Counter "gpu_cupti_events_total" per "GPU and `metric`";
    /// A rate, ratio or percentage named by --cupti.metric, in CUPTI's unit: its mean over the last slow interval.
    CUSTOM_LEVEL: Gauge "gpu_cupti_metric" per "GPU and `metric`";
    /// 1 for each --cupti.metric that is not sampled: unknown, needs_more_passes or overflow.
    REFUSED: Gauge "warpgauge_cupti_metric_refused" per "GPU, `metric` and `explanation`" by "reason";
}

const METRIC_REFUSED: Cause = Cause::fault(
    "metric_refused",
    "A --cupti.metric is not sampled. The log and warpgauge_cupti_metric_refused say why, and so \
     does `warpgauge list cupti` with the same flags if it is unknown or does not fit.",
);
/// Samples come several times a second.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
/// With this much busy time seen by NVML, counters that all read zero have died.
const CONTRADICTING_BUSY_SECONDS: f64 = 2.0;

/// The family of a signal's mean, if it has one, and of its total.
fn families(signal: Signal) -> (Option<&'static Metric>, &'static Metric) {
    match signal {
        Signal::SmActive => (Some(&activity::SM), &activity::SM_TOTAL),
        Signal::TensorActive => (Some(&activity::TENSOR), &activity::TENSOR_TOTAL),
        Signal::DramActive => (Some(&activity::DRAM), &activity::DRAM_TOTAL),
        Signal::Occupancy => (Some(&activity::OCCUPANCY), &activity::OCCUPANCY_TOTAL),
        Signal::PcieReceived => (Some(&activity::PCIE_RX), &activity::PCIE_RX_TOTAL),
        Signal::PcieSent => (Some(&activity::PCIE_TX), &activity::PCIE_TX_TOTAL),
        Signal::DramRead => (None, &DRAM_READ),
        Signal::DramWritten => (None, &DRAM_WRITTEN),
        Signal::Instructions => (None, &INSTRUCTIONS),
        Signal::ActiveCycles => (None, &ACTIVE_CYCLES),
        Signal::L2Misses => (None, &L2_MISSES),
        Signal::L2Lookups => (None, &L2_LOOKUPS),
        Signal::L1Hits => (None, &L1_HITS),
        Signal::L1Misses => (None, &L1_MISSES),
    }
}

/// Outlives the child process, so that the counters do.
#[derive(Default)]
pub struct Tally {
    seconds: f64,
    amounts: BTreeMap<Signal, f64>,
    custom_counts: BTreeMap<String, f64>,
    /// The last window that had samples.
    latest: Option<Window>,
    silent_since: Option<Instant>,
    /// By NVML, since the counters last showed any life.
    pub unconfirmed_busy_seconds: f64,
}

impl Tally {
    /// An error means that the counters have stopped working, and sampling should start afresh.
    pub fn add(&mut self, window: Window, now: Instant) -> Reading<()> {
        let silent_for = now - *self.silent_since.get_or_insert(now);
        if window.seconds == 0.0 && window.refused_samples == 0 && silent_for < LONGEST_SILENCE {
            return Ok(());
        }
        let is_contradicted =
            window.is_blank() && self.unconfirmed_busy_seconds >= CONTRADICTING_BUSY_SECONDS;
        if window.seconds == 0.0 || is_contradicted {
            self.interrupt();
            return Err(Cause::IMPLAUSIBLE);
        }
        if !window.is_blank() {
            self.unconfirmed_busy_seconds = 0.0;
        }
        self.seconds += window.seconds;
        for (signal, amount) in &window.amounts {
            *self.amounts.entry(*signal).or_default() += amount;
        }
        for (name, custom) in &window.custom {
            if let Custom::Count(count) = custom {
                *self.custom_counts.entry(name.clone()).or_default() += count;
            }
        }
        (self.latest, self.silent_since) = (Some(window), Some(now));
        Ok(())
    }

    /// Forgets all but the totals.
    pub fn interrupt(&mut self) {
        (self.latest, self.silent_since, self.unconfirmed_busy_seconds) = (None, None, 0.0);
    }

    pub fn emit(&self, out: &mut Output, gpu: &Labels, with_activity: bool) {
        let Some(window) = &self.latest else { return out.absent(&OBSERVED, Cause::NO_DATA) };
        out.put(&OBSERVED, (), Ok(self.seconds));
        if with_activity {
            out.put(&activity::OBSERVED, (), Ok(self.seconds));
        }
        let activity = Signal::ACTIVITY.into_iter().filter(|_| with_activity);
        for signal in activity.chain(Signal::DETAIL) {
            let (mean, total) = families(signal);
            let amount = window.amount(signal);
            out.put(total, (), amount.map(|_| self.amounts[&signal]));
            if let Some(mean) = mean {
                out.put(mean, (), amount.map(|amount| amount / window.seconds));
            }
        }
        out.put(&IPC, (), instructions_per_cycle(window));
        for (name, custom) in &window.custom {
            let (metric, value) = match *custom {
                Custom::Count(_) => (&CUSTOM_COUNT, self.custom_counts[name]),
                Custom::Level { integral, seconds } => (&CUSTOM_LEVEL, integral / seconds),
            };
            out.put_for(&gpu.with([("metric", name)]), metric, (), Ok(value));
        }
    }
}

fn instructions_per_cycle(window: &Window) -> Reading<f64> {
    let (instructions, cycles) =
        (window.amount(Signal::Instructions)?, window.amount(Signal::ActiveCycles)?);
    if cycles > 0.0 { Ok(instructions / cycles) } else { Err(Cause::NO_DATA) }
}

pub fn emit_refusal(out: &mut Output, gpu: &Labels, refusal: &Refusal) {
    let labels = gpu.with([("metric", &refusal.metric), ("explanation", &refusal.explanation)]);
    let reason = match refusal.why {
        Why::Unknown => "unknown",
        Why::NeedsMorePasses => "needs_more_passes",
        Why::Overflow => "overflow",
    };
    out.explain(&labels, &REFUSED, reason);
    out.note(METRIC_REFUSED);
}
