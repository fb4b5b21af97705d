//! Boils messages down to what the daemon is told.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use foldhash::HashMap;
use warpgauge_wire::daemon::{Activity, Bulletin, GpuUuid, Kernel, OTHER};
use warpgauge_wire::{
    Codelet, Device, GpuEvent, KernelId, Loss, Message, Totals, Transfer, Work, Worker, symbol,
};

use crate::ledger::Spread;

/// Well within a frame.
const KERNELS_PER_BULLETIN: usize = 400;

/// By kernel number, from 1.
#[derive(Default)]
pub struct ShortNames(Vec<Box<str>>);

impl ShortNames {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn push(&mut self, mangled: &str) {
        self.0.push(symbol::shorten(mangled).into());
    }

    fn of(&self, kernel: KernelId) -> &str {
        self.0.get((kernel.0 as usize).wrapping_sub(1)).map_or(OTHER, |name| name)
    }
}

/// Bounded, like the ledger, by the number of names.
#[derive(Default)]
pub struct Digest {
    /// A GPU stays once it has been used, so that a job which hangs is seen to launch nothing.
    gpus: BTreeMap<Device, Gpu>,
    total: Duration,
    traced: Duration,
    losses: BTreeMap<Loss, u64>,
    codelets: BTreeMap<String, Codelet>,
    workers: BTreeMap<String, Worker>,
}

#[derive(Default)]
struct Gpu {
    kernels: HashMap<KernelId, Totals>,
    transferred_bytes: BTreeMap<Transfer, u64>,
    executing: Duration,
    spread: Spread,
    stalls: BTreeMap<KernelId, BTreeMap<String, u64>>,
    events: Vec<(String, f64)>,
}

impl Digest {
    fn gpu(&mut self, device: Device) -> &mut Gpu {
        self.gpus.entry(device).or_default()
    }

    pub fn add_time(&mut self, total: Duration, traced: Duration) {
        self.total += total;
        self.traced += traced;
    }

    pub fn add_spread(&mut self, device: Device, more: &Spread) {
        let sum = &mut self.gpu(device).spread;
        sum.lengths.add(&more.lengths);
        sum.delays.add(&more.delays);
    }

    pub fn absorb(&mut self, message: Message) {
        match message {
            Message::Work { device, work: Work::Kernel(kernel), totals } => {
                *self.gpu(device).kernels.entry(kernel).or_default() += totals;
            }
            Message::Work { device, work: Work::Transfer(transfer), totals } => {
                *self.gpu(device).transferred_bytes.entry(transfer).or_default() += totals.bytes;
            }
            Message::Busy { lane, executing, .. } if lane.stream.is_none() => {
                self.gpu(lane.device).executing += executing;
            }
            Message::Stalls { device, at, samples } => {
                let stalls = self.gpu(device).stalls.entry(at.kernel).or_default();
                for (reason, count) in samples {
                    *stalls.entry(reason).or_default() += count;
                }
            }
            Message::Count { event, value: Ok(count) } => {
                if let Some(device) = GpuEvent::new(&event).map(|event| event.device()) {
                    self.gpu(device).events.push((event, count));
                }
            }
            Message::Lost { what, count } if what != Loss::TimelineSpans => {
                *self.losses.entry(what).or_default() += count;
            }
            Message::Codelet(more) => {
                let sum = self.codelets.entry(more.name.clone()).or_default();
                *sum = Codelet {
                    tasks: sum.tasks + more.tasks,
                    delay: sum.delay + more.delay,
                    length: sum.length + more.length,
                    ..more
                };
            }
            Message::Worker(more) => {
                let sum = self.workers.entry(more.name.clone()).or_default();
                *sum = Worker {
                    executing: sum.executing + more.executing,
                    overhead: sum.overhead + more.overhead,
                    ..more
                };
            }
            _ => {}
        }
    }

    /// Empties the digest into `send`.
    pub fn take(
        &mut self,
        names: &ShortNames,
        uuid: impl Fn(Device) -> Option<GpuUuid>,
        mut send: impl FnMut(Bulletin),
    ) {
        let traced = mem::take(&mut self.traced);
        let total = mem::take(&mut self.total).max(traced);
        for (&device, figures) in &mut self.gpus {
            let Gpu { kernels, transferred_bytes, executing, spread, stalls, events } =
                mem::take(figures);
            let Some(gpu) = uuid(device) else { continue };
            for kernels in by_name(&kernels, names).chunks(KERNELS_PER_BULLETIN) {
                send(Bulletin::Kernels { gpu, kernels: kernels.to_vec() });
            }
            for (kernel, samples) in stalls {
                let samples = samples.into_iter().filter(|(_, count)| *count > 0).collect();
                send(Bulletin::Stalls { gpu, kernel: names.of(kernel).to_owned(), samples });
            }
            for (event, count) in events {
                send(Bulletin::Event { gpu, event, count });
            }
            let Spread { lengths, delays } = spread;
            if !(total.is_zero() && executing.is_zero()) {
                send(Bulletin::Activity(Box::new(Activity {
                    gpu,
                    total,
                    traced,
                    executing,
                    transferred_bytes: transferred_bytes.into_iter().collect(),
                    lengths,
                    delays,
                })));
            }
        }
        for (what, count) in mem::take(&mut self.losses) {
            send(Bulletin::Lost { what, count });
        }
        mem::take(&mut self.codelets).into_values().map(Bulletin::Codelet).for_each(&mut send);
        mem::take(&mut self.workers).into_values().map(Bulletin::Worker).for_each(send);
    }
}

/// Longest first. Several kernels may have one short name.
fn by_name<'a>(kernels: &HashMap<KernelId, Totals>, names: &'a ShortNames) -> Vec<Kernel<'a>> {
    let mut merged = HashMap::<&str, Totals>::default();
    for (&kernel, &totals) in kernels {
        *merged.entry(names.of(kernel)).or_default() += totals;
    }
    let kernel = |(name, totals): (&'a str, Totals)| Kernel {
        name: name.into(),
        launches: totals.count,
        nanoseconds: totals.length.as_nanos() as u64,
    };
    let mut kernels: Vec<_> = merged.into_iter().map(kernel).collect();
    kernels.sort_unstable_by_key(|kernel| Reverse(kernel.nanoseconds));
    kernels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_launch_of_the_most_and_longest_names_fits_the_frames_once() {
        let (mut digest, mut names) = (Digest::default(), ShortNames::default());
        for number in 0..=16_384u32 {
            // Every four have one short name.
            names.push(&format!("{:090}{number:020}", number / 4));
            let length = Duration::from_secs(number.into());
            let totals = Totals { count: 1 << 40, length, ..Totals::default() };
            let work = Work::Kernel(KernelId(number));
            digest.absorb(Message::Work { device: Device(0), work, totals });
        }
        let second = Duration::from_secs(1);
        let mut take = || {
            let (mut kernels, mut activities) = (Vec::new(), 0);
            digest.add_time(second, second);
            digest.take(
                &names,
                |_| Some(GpuUuid([0; 16])),
                |bulletin| {
                    warpgauge_wire::encode(&bulletin, &mut Vec::new()).unwrap();
                    match bulletin {
                        Bulletin::Kernels { kernels: more, .. } => {
                            kernels.extend(
                                more.iter().map(|it| (Reverse(it.nanoseconds), it.launches)),
                            );
                        }
                        _ => activities += 1,
                    }
                },
            );
            assert!(kernels.is_sorted());
            (kernels.len(), kernels.iter().map(|it| it.1 >> 40).sum::<u64>(), activities)
        };
        assert_eq!([take(), take()], [(4097, 16_385, 1), (0, 0, 1)]);
    }
}
