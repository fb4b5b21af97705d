//! One worker's time, which is always either executing or overhead, and the tasks that it ran.

use std::mem;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use warpgauge_wire::daemon::{MAX_SHORT_NAME_BYTES, OTHER};

use super::tally::{MAX_CODELETS, Tally, Tasks};

#[repr(align(128))]
pub struct Worker {
    name: String,
    /// Up to when `executing` and `overhead` go.
    settled: Instant,
    executing: Duration,
    overhead: Duration,
    running: Option<Running>,
    codelets: HashMap<Box<[u8]>, Tasks>,
}

struct Running {
    start: Instant,
    delay: Duration,
}

impl Worker {
    pub fn new(name: String, now: Instant) -> Self {
        let (executing, overhead) = Default::default();
        Self { name, settled: now, executing, overhead, running: None, codelets: <_>::default() }
    }

    fn settle(&mut self, now: Instant) {
        let passed = now - mem::replace(&mut self.settled, now);
        match self.running {
            Some(_) => self.executing += passed,
            None => self.overhead += passed,
        }
    }

    pub fn begin(&mut self, submitted: Option<Instant>, now: Instant) {
        self.settle(now);
        self.running = Some(Running { start: now, delay: now - submitted.unwrap_or(now) });
    }

    /// The task counts if there is a `codelet`.
    pub fn end(&mut self, codelet: Option<&[u8]>, now: Instant) {
        self.settle(now);
        let Some((Running { start, delay }, name)) = self.running.take().zip(codelet) else {
            return;
        };
        let task = Tasks { count: 1, delay, length: now - start };
        let name = &name[..name.len().min(MAX_SHORT_NAME_BYTES)];
        if let Some(tasks) = self.codelets.get_mut(name) {
            tasks.add(task);
        } else {
            let name = if self.codelets.len() < MAX_CODELETS { name } else { OTHER.as_bytes() };
            self.codelets.entry(name.into()).or_default().add(task);
        }
    }

    pub fn hand_in(&mut self, tally: &mut Tally, now: Instant) {
        self.settle(now);
        tally.add_time(&self.name, mem::take(&mut self.executing), mem::take(&mut self.overhead));
        self.codelets.drain().for_each(|(name, tasks)| tally.add_tasks(&name, tasks));
    }
}

#[cfg(test)]
mod tests {
    use warpgauge_wire::{self as wire, Codelet, Message};

    use super::*;

    #[test]
    fn a_long_task_counts_for_its_worker_while_it_runs_and_for_its_codelet_when_it_ends() {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let (mut worker, mut tally) = (Worker::new("CPU 0".into(), start), Tally::new());
        let times = |executing, overhead| {
            let (executing, overhead) = (seconds(executing), seconds(overhead));
            Message::Worker(wire::Worker { name: "CPU 0".into(), executing, overhead })
        };
        worker.begin(Some(start + seconds(1)), start + seconds(3));
        worker.hand_in(&mut tally, start + seconds(10));
        assert_eq!(tally.take(), [times(7, 3)]);

        worker.end(Some(b"slow"), start + seconds(14));
        worker.hand_in(&mut tally, start + seconds(15));
        let task =
            Codelet { name: "slow".into(), tasks: 1, delay: seconds(2), length: seconds(11) };
        assert_eq!(tally.take(), [Message::Codelet(task), times(4, 1)]);
    }
}
