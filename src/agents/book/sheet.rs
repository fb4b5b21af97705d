//! What the agents of one workload have said of one GPU, or of none.
//!
//! Sums are floating-point, so they cannot overflow. A series is shown as zero at its first review,
//! so that Prometheus sees its first increase.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use warpgauge_wire::daemon::{Activity, Bulletin, Histogram, Kernel, MAX_SHORT_NAME_BYTES, OTHER};
use warpgauge_wire::{Loss, Transfer};

use super::roll::{Roll, SEPARATOR, Shape, Terms};
use crate::agents::limits::Refusal;
use crate::metrics::{Labels, Metric, Output, Tags};
use crate::{papi, text};

crate::metrics! {
    /// Launches of a kernel while the agent traced. Kernels without a series are summed as other.
    LAUNCHES: Counter "gpu_kernel_launches_total" per "workload, and `kernel`";
    /// Time for which those launches ran. Kernels that overlap each count in full.
    KERNEL_TIME: Counter "gpu_kernel_seconds_total" per "workload, and `kernel`";
    /// The part of gpu_kernel_seconds_total in NCCL's kernels, also those within other.
    NCCL_TIME: Counter "gpu_kernel_nccl_seconds_total" per "workload";
    /// Samples of a kernel's program counters, by why the warp was not running.
    STALLS: Counter "gpu_kernel_stall_samples_total" per "workload, `kernel` and `reason`";
    /// From the submission of a kernel to its start, for a sample of the launches outside graphs.
    DELAYS: Histogram "gpu_launch_delay_seconds" per "workload" by "le";
    /// How long each traced kernel ran.
    LENGTHS: Histogram "gpu_launch_duration_seconds" per "workload" by "le";
    /// Bytes copied or set while the agent traced.
    COPIED: Counter "gpu_copy_bytes_total" per "workload" by "direction";
    /// Time that the workload's agents have reported on, traced or not, summed over processes.
    TOTAL: Counter "gpu_agent_seconds_total" per "workload";
    /// The part of gpu_agent_seconds_total that was traced. Divide kernel figures by this one.
    TRACED: Counter "gpu_agent_traced_seconds_total" per "workload";
    /// Time in which a traced kernel, copy or memset ran. Overlap within a process counts once.
    EXECUTING: Counter "gpu_agent_executing_seconds_total" per "workload";
    /// Records or samples that the workload's agents lost, or could use only in part.
    DROPPED: Counter "gpu_agent_dropped_records_total" per "workload without GPU" by "reason";
    /// StarPU tasks that have finished.
    TASKS: Counter "gpu_starpu_tasks_total" per "workload without GPU, and `codelet`";
    /// From the submission of those tasks to their start.
    TASK_DELAY: Counter "gpu_starpu_task_delay_seconds_total" per "workload without GPU, and `codelet`";
    /// Time for which those tasks ran.
    TASK_TIME: Counter "gpu_starpu_task_seconds_total" per "workload without GPU, and `codelet`";
    /// A StarPU worker's total time.
    WORKER_TIME: Counter "gpu_starpu_worker_seconds_total" per "workload without GPU, and `worker`";
    /// The part of that in which it executed tasks.
    WORKER_EXECUTING: Counter "gpu_starpu_worker_executing_seconds_total" per "workload without GPU, and `worker`";
    /// The rest of the worker's total time.
    WORKER_OVERHEAD: Counter "gpu_starpu_worker_overhead_seconds_total" per "workload without GPU, and `worker`";
}

const NANOSECONDS: f64 = 1e9;
const BOUNDS: [&str; Histogram::BOUNDS_NS.len() + 1] =
    ["3e-06", "1e-05", "3e-05", "0.0001", "0.0003", "0.001", "0.01", "0.1", "1", "+Inf"];

static KERNELS: Shape =
    Shape { labels: &["kernel"], columns: &[(&LAUNCHES, 1.0), (&KERNEL_TIME, NANOSECONDS)] };
static KERNEL_STALLS: Shape = Shape { labels: &["kernel", "reason"], columns: &[(&STALLS, 1.0)] };
static OTHER_STALLS: Shape = Shape { labels: &["reason"], columns: &[(&STALLS, 1.0)] };
static EVENTS: Shape = Shape { labels: &["event"], columns: &[(&papi::WORKLOAD_EVENTS, 1.0)] };
static CODELETS: Shape = Shape {
    labels: &["codelet"],
    columns: &[(&TASKS, 1.0), (&TASK_DELAY, NANOSECONDS), (&TASK_TIME, NANOSECONDS)],
};
static WORKERS: Shape = Shape {
    labels: &["worker"],
    columns: &[
        (&WORKER_TIME, NANOSECONDS),
        (&WORKER_EXECUTING, NANOSECONDS),
        (&WORKER_OVERHEAD, NANOSECONDS),
    ],
};

const STALLS_PER_KERNEL: usize = 4;
const MOST_REASONS: usize = 48;
const MOST_EVENTS: usize = 64;
const MOST_CODELETS: usize = 64;
const MOST_WORKERS: usize = 512;

pub struct Sheet {
    labels: Labels,
    kernels: Roll,
    stalls: Roll,
    other_stalls: Roll,
    events: Roll,
    codelets: Roll,
    workers: Roll,
    nccl: Option<Totals<1>>,
    /// Total, traced and executing.
    times: Option<Totals<3>>,
    /// The buckets, then the sum.
    lengths: Option<Totals<{ BOUNDS.len() + 1 }>>,
    delays: Option<Totals<{ BOUNDS.len() + 1 }>>,
    copied: BTreeMap<Transfer, Totals<1>>,
    dropped: BTreeMap<Loss, Totals<1>>,
    pub last_heard: Instant,
    /// The output no longer says all that is known.
    pub is_outdated: bool,
    pub output: Option<(Arc<Output>, Instant)>,
}

struct Totals<const N: usize> {
    values: [f64; N],
    is_shown: bool,
}

impl<const N: usize> Default for Totals<N> {
    fn default() -> Self {
        Self { values: [0.0; N], is_shown: false }
    }
}

impl<const N: usize> Totals<N> {
    fn add(&mut self, amounts: impl IntoIterator<Item = f64>) {
        self.values.iter_mut().zip(amounts).for_each(|(total, amount)| *total += amount);
    }

    fn show(&mut self, has_new: &mut bool) -> [f64; N] {
        *has_new |= !self.is_shown;
        if std::mem::replace(&mut self.is_shown, true) { self.values } else { [0.0; N] }
    }
}

fn nanoseconds(time: Duration) -> f64 {
    time.as_nanos() as f64
}

impl Sheet {
    pub fn new(labels: Labels, most_kernels: usize, now: Instant) -> Self {
        Self {
            kernels: Roll::new(&KERNELS, &labels, most_kernels),
            stalls: Roll::new(&KERNEL_STALLS, &labels, STALLS_PER_KERNEL * most_kernels),
            other_stalls: Roll::new(&OTHER_STALLS, &labels.with([("kernel", OTHER)]), MOST_REASONS),
            events: Roll::new(&EVENTS, &labels, MOST_EVENTS),
            codelets: Roll::new(&CODELETS, &labels, MOST_CODELETS),
            workers: Roll::new(&WORKERS, &labels, MOST_WORKERS),
            labels,
            nccl: None,
            times: None,
            lengths: None,
            delays: None,
            copied: BTreeMap::new(),
            dropped: BTreeMap::new(),
            last_heard: now,
            is_outdated: true,
            output: None,
        }
    }

    /// The most series without an agent's name that a sheet can have.
    pub fn fixed_series(is_of_gpu: bool) -> usize {
        if is_of_gpu { 38 } else { 13 }
    }

    pub fn enter(&mut self, bulletin: &Bulletin, terms: &mut Terms) -> Result<(), Refusal> {
        (self.last_heard, self.is_outdated) = (terms.now, true);
        match bulletin {
            Bulletin::Status { .. } => {}
            Bulletin::Activity(activity) => self.enter_activity(activity),
            Bulletin::Kernels { kernels, .. } => self.enter_kernels(kernels, terms),
            Bulletin::Stalls { kernel, samples, .. } => self.enter_stalls(kernel, samples, terms),
            Bulletin::Event { event, count, .. } => {
                (0.0..=u64::MAX as f64).contains(count).then_some(()).ok_or(Refusal::Malformed)?;
                // A sum of different events would mean nothing.
                let is_counted = self.events.add_by_name(event, 1.0, &[*count], terms);
                is_counted.then_some(()).ok_or(Refusal::Series)?;
            }
            Bulletin::Lost { what, count } => {
                self.dropped.entry(*what).or_default().add([*count as f64]);
            }
            Bulletin::Codelet(codelet) => {
                let [delay, length] = [codelet.delay, codelet.length].map(nanoseconds);
                let amounts = [codelet.tasks as f64, delay, length];
                self.codelets.add(&text::clean(&codelet.name), length, &amounts, terms);
            }
            Bulletin::Worker(worker) => {
                let [executing, overhead] = [worker.executing, worker.overhead].map(nanoseconds);
                let amounts = [executing + overhead, executing, overhead];
                self.workers.add(&text::clean(&worker.name), 1.0, &amounts, terms);
            }
        }
        Ok(())
    }

    fn enter_activity(&mut self, activity: &Activity) {
        let times = [activity.total, activity.traced, activity.executing];
        self.times.get_or_insert_default().add(times.map(nanoseconds));
        let figures = |of: Histogram| of.counts.into_iter().chain([of.nanoseconds]);
        self.lengths.get_or_insert_default().add(figures(activity.lengths).map(|n| n as f64));
        // Not every mode measures delays.
        if activity.delays != Histogram::default() {
            self.delays.get_or_insert_default().add(figures(activity.delays).map(|n| n as f64));
        }
        for &(transfer, bytes) in &activity.transferred_bytes {
            self.copied.entry(transfer).or_default().add([bytes as f64]);
        }
    }

    fn enter_kernels(&mut self, kernels: &[Kernel], terms: &mut Terms) {
        let nccl = self.nccl.get_or_insert_default();
        for kernel in kernels {
            let time = kernel.nanoseconds as f64;
            if kernel.name.starts_with("nccl") {
                nccl.add([time]);
            }
            self.kernels.add(short(&kernel.name), time, &[kernel.launches as f64, time], terms);
        }
    }

    fn enter_stalls(&mut self, kernel: &str, samples: &[(String, u64)], terms: &mut Terms) {
        let mut pair = format!("{}{SEPARATOR}", short(kernel));
        let kernel_length = pair.len();
        for (reason, count) in samples.iter().filter(|(_, count)| *count > 0) {
            let (reason, count) = (short(reason), *count as f64);
            pair.replace_range(kernel_length.., reason);
            if !self.stalls.add_by_name(&pair, count, &[count], terms) {
                self.other_stalls.add(reason, count, &[count], terms);
            }
        }
    }

    pub fn rolls(&mut self) -> [&mut Roll; 6] {
        let Self { kernels, stalls, other_stalls, events, codelets, workers, .. } = self;
        [kernels, stalls, other_stalls, events, codelets, workers]
    }

    /// Makes a new output.
    pub fn review(&mut self, now: Instant) {
        let (mut out, mut has_new) = (Output::new(&self.labels), false);
        for roll in self.rolls() {
            has_new |= roll.review(&mut out);
        }
        let mut put = |metric: &'static Metric, tags: Tags, value| out.put(metric, tags, Ok(value));
        if let Some(nccl) = &mut self.nccl {
            put(&NCCL_TIME, ().into(), nccl.show(&mut has_new)[0] / NANOSECONDS);
        }
        if let Some(times) = &mut self.times {
            let times = [&TOTAL, &TRACED, &EXECUTING].into_iter().zip(times.show(&mut has_new));
            times.for_each(|(metric, time)| put(metric, ().into(), time / NANOSECONDS));
        }
        for (transfer, bytes) in &mut self.copied {
            put(&COPIED, direction(*transfer).into(), bytes.show(&mut has_new)[0]);
        }
        for (loss, count) in &mut self.dropped {
            put(&DROPPED, reason(*loss).into(), count.show(&mut has_new)[0]);
        }
        for (metric, histogram) in [(&LENGTHS, &mut self.lengths), (&DELAYS, &mut self.delays)] {
            if let Some([counts @ .., sum]) = histogram.as_mut().map(|it| it.show(&mut has_new)) {
                out.put_histogram(metric, BOUNDS.into_iter().zip(counts), sum / NANOSECONDS);
            }
        }
        (self.output, self.is_outdated) = (Some((Arc::new(out), now)), has_new);
    }
}

/// An agent shortens names itself.
fn short(name: &str) -> &str {
    if name.len() <= MAX_SHORT_NAME_BYTES { name } else { OTHER }
}

fn direction(transfer: Transfer) -> &'static str {
    match transfer {
        Transfer::HostToDevice => "host_to_device",
        Transfer::DeviceToHost => "device_to_host",
        Transfer::DeviceToDevice => "device_to_device",
        Transfer::HostToHost => "host_to_host",
        Transfer::PeerToPeer => "peer_to_peer",
        Transfer::OtherCopy => "other_copy",
        Transfer::Memset => "memset",
    }
}

fn reason(loss: Loss) -> &'static str {
    match loss {
        Loss::DroppedRecords => "dropped_records",
        Loss::InvalidRecords => "invalid_records",
        Loss::UnfinishedRecords => "unfinished_records",
        Loss::LateRecords => "late_records",
        Loss::RecordsWithoutStream => "records_without_stream",
        Loss::TimelineSpans => "timeline_spans",
        Loss::DroppedSamples => "dropped_samples",
    }
}

#[test]
fn the_bounds_are_the_agents() {
    let bounds = BOUNDS.map(|bound| (bound.parse::<f64>().unwrap() * NANOSECONDS).round());
    assert_eq!(bounds[..BOUNDS.len() - 1], Histogram::BOUNDS_NS.map(|bound| bound as f64));
}
