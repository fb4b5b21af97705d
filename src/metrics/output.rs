//! Where a collector puts its readings. Absent ones become a reason, never a number.

use super::{Labels, Metric, Sample, Tag, Tags};
use crate::reading::{Cause, Reading, within};

crate::metrics! {
    /// 1 for each metric that has no value here, or lacks some of its series, with the reason.
    ABSENT: Gauge "warpgauge_reading_absent" per "GPU" by "metric", "reason";
}

#[derive(Debug, Default)]
pub struct Output {
    scope: Labels,
    samples: Vec<Sample>,
    /// Samples of [`ABSENT`], and others that are no readings.
    gaps: Vec<Sample>,
    /// The first fault or, failing that, the first other cause.
    cause: Option<Cause>,
    working: bool,
    rejected: u32,
}

impl Output {
    /// An output whose series carry `scope` unless they bring their own labels.
    pub fn new(scope: &Labels) -> Self {
        Self { scope: scope.clone(), ..Self::default() }
    }

    pub fn put(&mut self, metric: &'static Metric, tags: impl Into<Tags>, reading: Reading<f64>) {
        self.put_for(&self.scope.clone(), metric, tags, reading);
    }

    pub fn put_for(
        &mut self,
        labels: &Labels,
        metric: &'static Metric,
        tags: impl Into<Tags>,
        reading: Reading<f64>,
    ) {
        match reading.and_then(|value| within(value, f64::MIN, f64::MAX)) {
            Ok(value) => self.samples.push(Sample::new(metric, labels, tags, value)),
            Err(cause) => self.absent(metric, cause),
        }
    }

    /// `buckets` are upper bounds, the last of them `+Inf`, each with the count since the one before.
    pub fn put_histogram(
        &mut self,
        metric: &'static Metric,
        buckets: impl IntoIterator<Item = (&'static str, f64)>,
        sum: f64,
    ) {
        let mut so_far = 0.0;
        for (bound, count) in buckets {
            so_far += count;
            self.put(metric, bound, Ok(so_far));
        }
        self.put(metric, Tag::Suffix("_sum"), Ok(sum));
        self.put(metric, Tag::Suffix("_count"), Ok(so_far));
    }

    /// A series of value 1 whose one tag names the state that something is in.
    pub fn put_state(&mut self, metric: &'static Metric, state: Reading<&'static str>) {
        self.put(metric, state.unwrap_or_default(), state.map(|_| 1.0));
    }

    pub fn absent(&mut self, metric: &'static Metric, cause: Cause) {
        self.note(cause);
        self.rejected += u32::from(cause == Cause::IMPLAUSIBLE);
        let gap = Sample::new(&ABSENT, &self.scope, (metric.name, cause.reason), 1.0);
        if !self.gaps.iter().any(|known| known.tags == gap.tags) {
            self.gaps.push(gap);
        }
    }

    /// A series of value 1 that describes the collector, and is no sign that it works.
    pub fn explain(&mut self, labels: &Labels, metric: &'static Metric, tags: impl Into<Tags>) {
        self.gaps.push(Sample::new(metric, labels, tags, 1.0));
    }

    /// Counts `cause` towards the collector's state.
    pub fn note(&mut self, cause: Cause) {
        if self.cause.is_none_or(|known| cause.is_fault && !known.is_fault) {
            self.cause = Some(cause);
        }
    }

    /// Counts a reading that is no series towards the collector's state, and hands it on.
    pub fn check<T>(&mut self, reading: Reading<T>) -> Option<T> {
        self.working |= reading.is_ok();
        reading.map_err(|cause| self.note(cause)).ok()
    }

    pub fn samples(&self) -> impl Iterator<Item = &Sample> {
        self.samples.iter().chain(&self.gaps)
    }

    pub fn has_values(&self) -> bool {
        self.working || !self.samples.is_empty()
    }

    pub fn cause(&self) -> Option<Cause> {
        self.cause
    }

    /// How many values were refused as impossible.
    pub fn rejected(&self) -> u32 {
        self.rejected
    }
}
