//! Everything that has been seen and not yet sent, in bounded memory.

use std::mem;
use std::time::Duration;

use foldhash::HashMap;
use warpgauge_wire::daemon::Histogram;
use warpgauge_wire::{
    Device, Instruction, Interval, Lane, Loss, MAX_SPANS_PER_MESSAGE, Message, Span, Totals, Work,
};

use crate::busy::{Busy, Overlap};
use crate::names::Names;
use crate::record::Record;

const MAX_STREAMS: usize = 1024;
/// 16 bytes each, over all lanes: how far back a late record's overlap is still exact.
const MAX_INTERVALS: usize = 1 << 20;
const MAX_UNSENT_SPANS: usize = 1 << 20;
const MAX_UNSENT_INSTRUCTIONS: usize = 1 << 16;
const MAX_UNSENT_REMARKS: usize = 1 << 14;

/// Samples by the name of their stall reason.
type Stalls = HashMap<&'static str, u64>;

/// How the kernels of one GPU are distributed.
#[derive(Clone, Copy, Default)]
pub struct Spread {
    pub lengths: Histogram,
    pub delays: Histogram,
}

#[derive(Default)]
pub struct Ledger {
    pub names: Names,
    work: HashMap<(Device, Work), Totals>,
    /// These go into no message.
    pub spreads: HashMap<Device, Spread>,
    lanes: HashMap<Lane, Busy>,
    stalls: HashMap<(Device, Instruction), Stalls>,
    timeline: Option<Vec<Span>>,
    losses: HashMap<Loss, u64>,
    remarks: Vec<Message>,
}

impl Ledger {
    pub fn new(with_timeline: bool) -> Self {
        Self { timeline: with_timeline.then(Vec::new), ..Self::default() }
    }

    /// Call [`compact`](Self::compact) after each batch.
    pub fn add(&mut self, work: Work, record: &Record, delay: Option<Duration>) {
        let Record { device, stream, during, bytes, count, .. } = *record;
        *self.work.entry((device, work)).or_default() += Totals {
            count,
            length: during.length(),
            bytes,
            in_graphs: if record.in_graph { count } else { 0 },
            with_delay: delay.is_some().into(),
            delay: delay.unwrap_or_default(),
        };
        if let Work::Kernel(_) = work {
            let spread = self.spreads.entry(device).or_default();
            spread.lengths.observe(during.nanoseconds());
            delay.inspect(|delay| spread.delays.observe(delay.as_nanos() as u64));
        }
        let overlaps =
            [None, Some(stream)].map(|stream| self.occupy(Lane { device, stream }, during));
        if overlaps.contains(&Some(Overlap::Estimated)) {
            self.lose(Loss::LateRecords, 1);
        }
        if overlaps.contains(&None) {
            self.lose(Loss::RecordsWithoutStream, 1);
        }
        match &mut self.timeline {
            Some(spans) if spans.len() < MAX_UNSENT_SPANS => {
                spans.push(Span { work, device, stream, during, bytes });
            }
            Some(_) => self.lose(Loss::TimelineSpans, 1),
            None => {}
        }
    }

    fn occupy(&mut self, lane: Lane, during: Interval) -> Option<Overlap> {
        let has_room = lane.stream.is_none() || self.lanes.len() <= MAX_STREAMS;
        let busy = match has_room {
            true => self.lanes.entry(lane).or_default(),
            false => self.lanes.get_mut(&lane)?,
        };
        Some(busy.add(during))
    }

    pub fn compact(&mut self) {
        while self.lanes.values().map(Busy::held).sum::<usize>() > MAX_INTERVALS {
            if let Some(fullest) = self.lanes.values_mut().max_by_key(|busy| busy.held()) {
                fullest.retire_half();
            }
        }
    }

    /// For when all has been taken and no record is outstanding, so that none can overlap the past.
    pub fn forget_lanes(&mut self) {
        self.lanes = HashMap::default();
    }

    pub fn add_stalls(
        &mut self,
        device: Device,
        mut at: Instruction,
        samples: &[(&'static str, u64)],
    ) {
        let is_full = self.stalls.len() >= MAX_UNSENT_INSTRUCTIONS;
        if is_full && !self.stalls.contains_key(&(device, at)) {
            (at.module, at.offset) = (0, None);
        }
        let stalls = self.stalls.entry((device, at)).or_default();
        for &(reason, count) in samples {
            *stalls.entry(reason).or_default() += count;
        }
    }

    pub fn lose(&mut self, what: Loss, count: u64) {
        if count > 0 {
            *self.losses.entry(what).or_default() += count;
        }
    }

    /// Queues a message that is sent as it is.
    pub fn remark(&mut self, message: Message) {
        if self.remarks.len() < MAX_UNSENT_REMARKS {
            self.remarks.push(message);
        }
    }

    /// Empties the ledger but for its names. The bulk is turned into messages lazily, after its lock is released.
    pub fn take(&mut self) -> impl Iterator<Item = Message> + use<> {
        let mut messages = mem::take(&mut self.remarks);
        for ((device, work), totals) in self.work.drain() {
            messages.push(Message::Work { device, work, totals });
        }
        for (&lane, busy) in &mut self.lanes {
            if let Some((during, executing)) = busy.take() {
                messages.push(Message::Busy { lane, during, executing });
            }
        }
        let losses = self.losses.drain();
        messages.extend(losses.map(|(what, count)| Message::Lost { what, count }));

        let stalls = mem::take(&mut self.stalls).into_iter();
        let stalls = stalls.map(|((device, at), stalls)| Message::Stalls {
            device,
            at,
            samples: stalls.into_iter().map(|(why, n)| (why.into(), n)).collect(),
        });
        let spans = self.timeline.as_mut().map(mem::take);
        let mut spans = spans.unwrap_or_default().into_iter();
        let timeline = std::iter::from_fn(move || {
            let batch: Vec<_> = spans.by_ref().take(MAX_SPANS_PER_MESSAGE).collect();
            (!batch.is_empty()).then_some(Message::Timeline(batch))
        });
        messages.into_iter().chain(stalls).chain(timeline)
    }
}

#[cfg(test)]
mod tests {
    use warpgauge_wire::Transfer;

    use super::*;
    use crate::record::Subject;

    fn add_memset(ledger: &mut Ledger, stream: u32, start: u64) {
        let record = Record {
            subject: Subject::Transfer(Transfer::Memset),
            device: Device(0),
            stream,
            during: Interval { start, end: start + 1 },
            count: 1,
            bytes: 4,
            in_graph: false,
            launch: 1,
        };
        ledger.add(Work::Transfer(Transfer::Memset), &record, None);
    }

    #[test]
    fn totals_stay_exact_past_every_limit_when_nobody_listens() {
        const RECORDS: u64 = MAX_UNSENT_SPANS as u64 + 2048;
        let mut ledger = Ledger::new(true);
        for number in 0..RECORDS {
            add_memset(&mut ledger, number as u32 % 2048, number * 2);
            if number % 4096 == 0 {
                ledger.compact();
            }
        }
        ledger.compact();
        assert!(ledger.lanes.values().map(Busy::held).sum::<usize>() <= MAX_INTERVALS);
        assert_eq!(ledger.losses[&Loss::RecordsWithoutStream], RECORDS / 2);
        assert_eq!(ledger.losses[&Loss::TimelineSpans], 2048);

        let (mut counted, mut executing_ns, mut spans) = (0, 0, 0);
        for message in ledger.take() {
            match message {
                Message::Work { totals, .. } => counted += totals.count,
                Message::Busy { lane, executing, .. } if lane.stream.is_none() => {
                    executing_ns += executing.as_nanos() as u64;
                }
                Message::Timeline(batch) => spans += batch.len(),
                _ => {}
            }
        }
        assert_eq!((counted, executing_ns, spans), (RECORDS, RECORDS, MAX_UNSENT_SPANS));
        assert_eq!(ledger.take().count(), 0);
    }
}
