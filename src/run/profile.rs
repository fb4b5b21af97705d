//! The sum of what one process's agent has sent.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use warpgauge_wire::symbol::demangle;
use warpgauge_wire::{
    Codelet, Device, Instruction, Interval, KernelId, Lane, Loss, Message, Notice, Reader, Span,
    Totals, Usage, Work, Worker,
};

pub use warpgauge_wire::symbol::STACK_BYTES;

/// Samples by stall reason.
pub type Stalls = BTreeMap<String, u64>;

#[derive(Default)]
pub struct Profile {
    pub pid: i32,
    pub name: String,
    gpus: BTreeMap<Device, Gpu>,
    kernels: BTreeMap<KernelId, String>,
    pub work: BTreeMap<(Device, Work), Totals>,
    /// From first start to last end, and the time spent executing.
    pub lanes: BTreeMap<Lane, (Interval, Duration)>,
    pub stalls: BTreeMap<(Device, Instruction), Stalls>,
    pub sources: BTreeMap<Instruction, (String, u32)>,
    pub timeline: Vec<Span>,
    pub counts: BTreeMap<String, Result<f64, String>>,
    pub codelets: BTreeMap<String, Codelet>,
    pub workers: BTreeMap<String, Worker>,
    pub usage: Option<Usage>,
    pub losses: BTreeMap<Loss, u64>,
    pub notices: Vec<Notice>,
    pub has_finished: bool,
    /// Why its messages could not be read to the end.
    pub garbled: Option<String>,
}

struct Gpu {
    uuid: String,
    model: String,
}

impl Profile {
    pub fn new(pid: i32) -> Self {
        Self { pid, ..Self::default() }
    }

    /// Absorbs a stream up to its end. Says whether anything came.
    pub fn read(&mut self, source: impl Read, room_for_spans: &AtomicUsize) -> bool {
        let mut reader = Reader::new(BufReader::with_capacity(1 << 16, source));
        let mut has_heard = false;
        while !self.has_finished && self.garbled.is_none() {
            match reader.message() {
                Ok(Some(message)) => self.absorb(message, room_for_spans),
                Ok(None) => break,
                Err(error) => self.garbled = Some(error.to_string()),
            }
            has_heard = true;
        }
        has_heard
    }

    /// `room_for_spans` is shared by all the processes of a program.
    pub fn absorb(&mut self, message: Message, room_for_spans: &AtomicUsize) {
        match message {
            Message::ProcessName(name) => self.name = name,
            Message::Gpu { device, uuid, model } => {
                _ = self.gpus.insert(device, Gpu { uuid, model })
            }
            Message::KernelName { kernel, mangled } => {
                self.kernels.insert(kernel, demangle(&mangled).unwrap_or(mangled));
            }
            Message::Work { device, work, totals } => {
                *self.work.entry((device, work)).or_default() += with_delay_of_all(totals);
            }
            Message::Busy { lane, during, executing } => {
                let (extent, total) = self.lanes.entry(lane).or_insert((during, Duration::ZERO));
                (*extent, *total) = (extent.hull(during), total.saturating_add(executing));
            }
            Message::Stalls { device, at, samples } => {
                add_stalls(self.stalls.entry((device, at)).or_default(), samples);
            }
            Message::Source { of, file, line } => _ = self.sources.insert(of, (file, line)),
            Message::Timeline(spans) => {
                let claim = |room: usize| Some(room.saturating_sub(spans.len()));
                let room = room_for_spans.fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim);
                let (kept, lost) = spans.split_at(spans.len().min(room.unwrap_or(0)));
                self.timeline.extend(kept);
                self.lose(Loss::TimelineSpans, lost.len() as u64);
            }
            Message::Count { event, value } => _ = self.counts.insert(event, value),
            Message::Usage(usage) => self.usage = Some(usage),
            Message::Lost { what, count } => self.lose(what, count),
            Message::Notice(notice) if self.notices.contains(&notice) => {}
            Message::Notice(notice) => self.notices.push(notice),
            Message::Codelet(more) => add_codelet(&mut self.codelets, &more),
            Message::Worker(Worker { name, executing, overhead }) => {
                let total = self.workers.entry(name).or_default();
                total.executing = total.executing.saturating_add(executing);
                total.overhead = total.overhead.saturating_add(overhead);
            }
            Message::Finished => self.has_finished = true,
        }
    }

    fn lose(&mut self, what: Loss, count: u64) {
        if count > 0 {
            let total = self.losses.entry(what).or_default();
            *total = total.saturating_add(count);
        }
    }

    /// Processes that only ask how many GPUs there are have loaded the agent too.
    pub fn has_used_a_gpu(&self) -> bool {
        !(self.work.is_empty() && self.notices.is_empty() && self.losses.is_empty())
    }

    pub fn has_used_a_gpu_or_starpu(&self) -> bool {
        self.has_used_a_gpu() || !self.workers.is_empty()
    }

    /// CUDA's number for a GPU means nothing outside the process, so it stands in only when the
    /// driver gave no UUID.
    pub fn gpu(&self, device: Device) -> String {
        let uuid = self.gpus.get(&device).map(|gpu| gpu.uuid.clone());
        uuid.unwrap_or_else(|| format!("cuda:{}", device.0))
    }

    pub fn model(&self, device: Device) -> Option<&str> {
        self.gpus.get(&device).map(|gpu| gpu.model.as_str())
    }

    pub fn kernel(&self, kernel: KernelId) -> &str {
        self.kernels.get(&kernel).map_or("other", String::as_str)
    }
}

/// Where launches come fast, only some have a delay. They stand for the rest of their period, or
/// the mean over a run would lean towards its slow phases.
fn with_delay_of_all(totals: Totals) -> Totals {
    let all = totals.count.saturating_sub(totals.in_graphs);
    let seconds = totals.delay.as_secs_f64() / totals.with_delay as f64 * all as f64;
    match Duration::try_from_secs_f64(seconds) {
        Ok(delay) => Totals { with_delay: all, delay, ..totals },
        Err(_) => totals,
    }
}

pub fn add_stalls(total: &mut Stalls, more: impl IntoIterator<Item = (String, u64)>) {
    for (reason, samples) in more.into_iter().filter(|(_, samples)| *samples > 0) {
        let sum = total.entry(reason).or_default();
        *sum = sum.saturating_add(samples);
    }
}

pub fn add_codelet(codelets: &mut BTreeMap<String, Codelet>, more: &Codelet) {
    let unused = || Codelet { name: more.name.clone(), ..Codelet::default() };
    let total = codelets.entry(more.name.clone()).or_insert_with(unused);
    total.tasks = total.tasks.saturating_add(more.tasks);
    total.delay = total.delay.saturating_add(more.delay);
    total.length = total.length.saturating_add(more.length);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sampled_delays_are_weighted_by_their_periods_launches() {
        let mut profile = Profile::new(1);
        let (device, work) = (Device(0), Work::Kernel(KernelId(1)));
        for (count, with_delay, seconds) in [(10, 10, 50), (100, 10, 10), (7, 0, 0)] {
            let delay = Duration::from_secs(seconds);
            let totals = Totals { count, with_delay, delay, ..Totals::default() };
            profile.absorb(Message::Work { device, work, totals }, &AtomicUsize::new(0));
        }
        let sum = profile.work[&(device, work)];
        assert_eq!((sum.count, sum.with_delay, sum.delay.as_secs()), (117, 110, 150));
    }
}
