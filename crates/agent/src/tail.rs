//! Ending a window without spoiling the records of CUDA graphs.
//!
//! A graph goes on writing its kernels' end times where its last traced launch put them. If it is
//! launched again untraced before those records are read, 1 us reads as milliseconds. So tracing
//! goes on after a window until each graph has been launched once more, and that tail is thrown
//! away. A graph that was too slow for this has its last launch dropped if it does come again.
//! So is any record that starts before its window.

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use warpgauge_wire::Loss;

use crate::record::Record;

const MAX_SPOILED: usize = 1 << 14;
/// Records may be outstanding over many short windows.
const MAX_TAILS: usize = 1024;

/// The GPU's stamps are mapped onto the CPU's clock.
const CLOCK_SLACK_NS: u64 = 1_000_000;

pub static TAIL: LazyLock<Tail> = LazyLock::new(Tail::default);

#[derive(Default)]
pub struct Tail {
    /// From a window's end until the next one, or until every record is in.
    is_in_tail: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_tracing: bool,
    /// Each live graph's last launch, if that was within a window.
    exposed: HashMap<usize, u32>,
    spoiled: HashSet<u32>,
    /// Newest first.
    tails: VecDeque<Launches>,
    /// No launch has come since the tail began.
    is_tail_empty: bool,
    /// Of the window that follows the newest tail.
    opened: Option<u64>,
    /// Before that, no graph can have run untraced with a place to write to.
    has_ever_closed: bool,
}

/// Consecutive numbers, which wrap.
#[derive(Clone, Copy)]
struct Launches {
    first: u32,
    last: u32,
    /// Of the window before them.
    opened: Option<u64>,
}

impl Launches {
    fn holds(self, launch: u32) -> bool {
        launch.wrapping_sub(self.first) <= self.last.wrapping_sub(self.first)
    }
}

impl Tail {
    /// Call this before tracing is switched on.
    pub fn open(&self, now: u64) {
        self.is_in_tail.store(false, Ordering::Release);
        let mut state = self.state.lock();
        state.is_tracing = true;
        state.opened = state.opened.or(state.has_ever_closed.then_some(now));
    }

    pub fn is_needed(&self) -> bool {
        !self.state.lock().exposed.is_empty()
    }

    pub fn begin(&self) {
        self.state.lock().is_tail_empty = true;
        self.is_in_tail.store(true, Ordering::Release);
    }

    /// Call this before tracing is switched off.
    pub fn close(&self) {
        let mut state = self.state.lock();
        (state.is_tracing, state.has_ever_closed) = (false, true);
    }

    /// For when no record is outstanding.
    pub fn clear(&self) {
        self.is_in_tail.store(false, Ordering::Release);
        *self.state.lock() = State { has_ever_closed: true, ..State::default() };
    }

    /// A kernel or a graph is about to be launched.
    pub fn note_launch(&self, launch: u32) {
        if !self.is_in_tail.load(Ordering::Acquire) {
            return;
        }
        let mut state = self.state.lock();
        if std::mem::take(&mut state.is_tail_empty) {
            state.tails.truncate(MAX_TAILS - 1);
            let opened = state.opened.take();
            state.tails.push_front(Launches { first: launch, last: launch, opened });
        } else if let Some(tail) = state.tails.front_mut() {
            // Threads do not come here in the order of their numbers.
            if launch.wrapping_sub(tail.last).cast_signed() > 0 {
                tail.last = launch;
            } else if !tail.holds(launch) {
                tail.first = launch;
            }
        }
    }

    /// A graph is about to be launched. The call can outlast the end of the window.
    pub fn expect_graph(&self, graph: usize, launch: u32) {
        let mut state = self.state.lock();
        if state.is_tracing && !state.is_in_a_tail(launch) {
            state.exposed.entry(graph).or_insert(launch);
        }
    }

    /// A graph's launch has returned. Says whether the tail was waiting only for this one.
    pub fn note_graph(&self, graph: usize, launch: u32) -> bool {
        let mut state = self.state.lock();
        let before = state.exposed.remove(&graph);
        if let Some(before) = before.filter(|_| !state.is_tracing) {
            if state.spoiled.len() >= MAX_SPOILED {
                state.spoiled.clear();
            }
            // This one may have begun while tracing was still on.
            state.spoiled.extend([before, launch]);
        } else if state.is_in_a_tail(launch) {
            return before.is_some() && state.exposed.is_empty();
        } else if state.is_tracing {
            state.exposed.insert(graph, launch);
        } else {
            // It began before it could be seen, and may have been traced.
            drop(state);
            self.note_launch(launch);
        }
        false
    }

    /// Says whether the tail was waiting only for this graph, which has been destroyed.
    pub fn forget_graph(&self, graph: usize) -> bool {
        let exposed = &mut self.state.lock().exposed;
        exposed.remove(&graph).is_some()
            && exposed.is_empty()
            && self.is_in_tail.load(Ordering::Acquire)
    }

    /// Takes out what was launched in a tail, and marks what is spoiled.
    pub fn sift(&self, records: &mut [Result<Option<Record>, Loss>]) {
        let state = self.state.lock();
        for record in
            records.iter_mut().filter(|_| state.has_ever_closed || !state.tails.is_empty())
        {
            let Ok(Some(Record { launch, during, .. })) = *record else { continue };
            let is_early = |opened| during.start.saturating_add(CLOCK_SLACK_NS) < opened;
            if state.is_in_a_tail(launch) {
                *record = Ok(None);
            } else if state.spoiled.contains(&launch)
                || state.opening_of(launch).is_some_and(is_early)
            {
                *record = Err(Loss::InvalidRecords);
            }
        }
    }
}

impl State {
    fn tails_after(&self, launch: u32) -> usize {
        self.tails.partition_point(|tail| tail.first.wrapping_sub(launch).cast_signed() > 0)
    }

    fn is_in_a_tail(&self, launch: u32) -> bool {
        self.tails.get(self.tails_after(launch)).is_some_and(|tail| tail.holds(launch))
    }

    fn opening_of(&self, launch: u32) -> Option<u64> {
        let own_tail = self.tails_after(launch).checked_sub(1);
        own_tail.map_or(self.opened, |index| self.tails[index].opened)
    }
}

#[cfg(test)]
mod tests {
    use warpgauge_wire::{Device, Interval, Transfer};

    use super::*;
    use crate::record::Subject;

    const START: u64 = 1_000_000_000;

    fn launch(tail: &Tail, graph: usize, number: u32) -> bool {
        tail.note_launch(number);
        tail.expect_graph(graph, number);
        tail.note_graph(graph, number)
    }

    fn fate(tail: &Tail, launch: u32) -> &'static str {
        let mut records = [Ok(Some(Record {
            subject: Subject::Transfer(Transfer::Memset),
            device: Device(0),
            stream: 0,
            during: Interval { start: START, end: START + 1 },
            count: 1,
            bytes: 0,
            in_graph: true,
            launch,
        }))];
        tail.sift(&mut records);
        records[0].map_or("lost", |record| record.map_or("ignored", |_| "counted"))
    }

    #[test]
    fn the_tail_takes_the_damage_for_graphs_that_come_again_in_time() {
        let tail = Tail::default();
        tail.open(0);
        launch(&tail, 0xa, u32::MAX - 2);
        launch(&tail, 0xb, u32::MAX - 1);
        tail.begin();
        assert_eq!([launch(&tail, 0xa, u32::MAX), launch(&tail, 0xb, 1)], [false, true]);
        tail.close();
        launch(&tail, 0xa, 2);
        tail.open(0);
        launch(&tail, 0xa, 3);
        let fates = [u32::MAX - 2, u32::MAX - 1, u32::MAX, 0, 1, 3].map(|it| fate(&tail, it));
        assert_eq!(fates, ["counted", "counted", "ignored", "ignored", "ignored", "counted"]);
    }

    #[test]
    fn a_graph_that_comes_again_untraced_loses_its_last_launch_only() {
        let tail = Tail::default();
        tail.open(0);
        for (graph, number) in [(0xa, 1), (0xa, 2), (0xb, 3)] {
            launch(&tail, graph, number);
        }
        tail.begin();
        tail.close();
        launch(&tail, 0xa, 4);
        assert_eq!([1, 2, 3].map(|it| fate(&tail, it)), ["counted", "lost", "counted"]);
    }

    #[test]
    fn a_launch_that_outlasts_the_window_is_waited_for_or_left_out() {
        let tail = Tail::default();
        tail.open(0);
        tail.expect_graph(0xa, 1);
        tail.begin();
        assert!(tail.is_needed());
        tail.note_graph(0xa, 1);
        tail.expect_graph(0xb, 2);
        assert!(tail.is_needed() && !launch(&tail, 0xa, 4));
        tail.close();
        tail.note_graph(0xb, 2);
        tail.note_graph(0xc, 3);
        assert_eq!([1, 2, 3].map(|it| fate(&tail, it)), ["counted", "lost", "ignored"]);
    }

    #[test]
    fn a_record_may_not_start_before_its_own_window() {
        let tail = Tail::default();
        for (window, opened) in [(10, 2 * START), (20, START), (30, 2 * START)] {
            tail.open(opened);
            tail.note_launch(window);
            tail.begin();
            tail.note_launch(window + 1);
            tail.close();
        }
        tail.open(3 * START);
        assert_eq!(
            [10, 20, 30, 40].map(|it| fate(&tail, it)),
            ["counted", "counted", "lost", "lost"]
        );
    }
}
