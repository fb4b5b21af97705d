//! Kernels and transfers over all processes, and how busy each process kept its GPUs.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use warpgauge_wire::{Interval, Totals, Transfer, Work};

use crate::run::profile::Profile;

#[derive(Serialize)]
pub struct Kernel {
    pub name: String,
    pub gpu: String,
    pub launches: u64,
    pub launches_in_graphs: u64,
    pub total_seconds: f64,
    pub mean_seconds: f64,
    /// Over the launches outside graphs.
    pub mean_delay_seconds: Option<f64>,
}

#[derive(Serialize)]
pub struct Transfers {
    pub kind: Transfer,
    pub gpu: String,
    pub count: u64,
    pub bytes: u64,
    pub total_seconds: f64,
}

#[derive(Serialize)]
pub struct Gpu {
    pub gpu: String,
    pub model: Option<String>,
    pub pid: i32,
    #[serde(flatten)]
    pub time: Time,
    pub streams: Vec<Stream>,
}

#[derive(Serialize)]
pub struct Stream {
    pub stream: u32,
    #[serde(flatten)]
    pub time: Time,
}

#[derive(Serialize)]
pub struct Time {
    /// From the start of the first work to the end of the last.
    pub total_seconds: f64,
    pub executing_seconds: f64,
    pub overhead_percent: f64,
}

impl From<&(Interval, Duration)> for Time {
    fn from(&(extent, executing): &(Interval, Duration)) -> Self {
        Self::new(extent.length(), executing)
    }
}

impl Time {
    pub fn new(total: Duration, executing: Duration) -> Self {
        let idle = total.saturating_sub(executing);
        Self {
            total_seconds: total.as_secs_f64(),
            executing_seconds: executing.as_secs_f64(),
            overhead_percent: 100.0 * idle.div_duration_f64(total),
        }
    }
}

/// The totals by key and GPU, longest first.
fn add_up<'a, K: Ord>(
    processes: &'a [Profile],
    key: impl Fn(&'a Profile, Work) -> Option<K>,
) -> impl Iterator<Item = ((K, String), Totals)> {
    let mut sums: BTreeMap<_, Totals> = BTreeMap::new();
    for process in processes {
        for (&(device, work), &totals) in &process.work {
            if let Some(key) = key(process, work) {
                *sums.entry((key, process.gpu(device))).or_default() += totals;
            }
        }
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, totals)| Reverse(totals.length));
    sums.into_iter()
}

pub fn kernels(processes: &[Profile]) -> Vec<Kernel> {
    let sums = add_up(processes, |process, work| match work {
        Work::Kernel(kernel) => Some(process.kernel(kernel)),
        Work::Transfer(_) => None,
    });
    let rows = sums.map(|((name, gpu), totals)| Kernel {
        name: name.to_owned(),
        gpu,
        launches: totals.count,
        launches_in_graphs: totals.in_graphs,
        total_seconds: totals.length.as_secs_f64(),
        mean_seconds: totals.length.as_secs_f64() / totals.count as f64,
        mean_delay_seconds: (totals.with_delay > 0)
            .then(|| totals.delay.as_secs_f64() / totals.with_delay as f64),
    });
    rows.collect()
}

pub fn transfers(processes: &[Profile]) -> Vec<Transfers> {
    let sums = add_up(processes, |_, work| match work {
        Work::Transfer(kind) => Some(kind),
        Work::Kernel(_) => None,
    });
    let rows = sums.map(|((kind, gpu), totals)| Transfers {
        kind,
        gpu,
        count: totals.count,
        bytes: totals.bytes,
        total_seconds: totals.length.as_secs_f64(),
    });
    rows.collect()
}

pub fn gpus(processes: &[Profile]) -> Vec<Gpu> {
    let mut gpus: Vec<Gpu> = Vec::new();
    for process in processes {
        for (whole, busy) in process.lanes.iter().filter(|(lane, _)| lane.stream.is_none()) {
            let lanes = process.lanes.iter().filter(|(lane, _)| lane.device == whole.device);
            let mut streams: Vec<_> = lanes
                .filter_map(|(lane, busy)| Some(Stream { stream: lane.stream?, time: busy.into() }))
                .collect();
            streams.sort_by(|a, b| b.time.executing_seconds.total_cmp(&a.time.executing_seconds));
            gpus.push(Gpu {
                gpu: process.gpu(whole.device),
                model: process.model(whole.device).map(str::to_owned),
                pid: process.pid,
                time: busy.into(),
                streams,
            });
        }
    }
    gpus
}
