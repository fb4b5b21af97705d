//! The length of the union of intervals that arrive roughly, but not quite, in order.

use std::mem;
use std::time::Duration;

use warpgauge_wire::Interval;

#[derive(Default)]
pub struct Busy {
    /// All that came before `recent`, reduced to its extent and the time it left idle.
    retired: Option<(Interval, u64)>,
    /// Sorted and disjoint.
    recent: Vec<Interval>,
    /// Out of order, and not yet merged into `recent`.
    stragglers: Vec<Interval>,
    extent: Option<Interval>,
    gained: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Overlap {
    Exact,
    /// The interval reaches into time whose details have been given up.
    Estimated,
}

impl Busy {
    pub fn add(&mut self, mut interval: Interval) -> Overlap {
        self.extent = Some(self.extent.map_or(interval, |all| all.hull(interval)));
        let mut overlap = Overlap::Exact;
        if let Some((old, _)) = self.retired.filter(|(old, _)| interval.start < old.end) {
            let end = interval.end.min(old.end);
            overlap = self.add_to_retired(Interval { end, ..interval });
            if interval.end <= old.end {
                return overlap;
            }
            interval.start = old.end;
        }
        match self.recent.last() {
            Some(last) if interval.start < last.start => self.stragglers.push(interval),
            _ => self.append(interval),
        }
        overlap
    }

    fn add_to_retired(&mut self, interval: Interval) -> Overlap {
        let Some((old, idle)) = &mut self.retired else {
            return Overlap::Exact;
        };
        let inside = interval.end.saturating_sub(interval.start.max(old.start));
        let idle_inside = u128::from(*idle) * u128::from(inside);
        let filled = (idle_inside / u128::from(old.nanoseconds().max(1))) as u64;
        let is_exact = inside == 0 || inside == old.nanoseconds();
        *idle = *idle - filled + old.start.saturating_sub(interval.end);
        *old = old.hull(interval);
        self.gained += filled + interval.nanoseconds() - inside;
        if is_exact { Overlap::Exact } else { Overlap::Estimated }
    }

    /// For an interval that starts no earlier than the last of `recent`.
    fn append(&mut self, interval: Interval) {
        match self.recent.last_mut() {
            Some(last) if interval.start <= last.end => {
                self.gained += interval.end.saturating_sub(last.end);
                *last = last.hull(interval);
            }
            _ => {
                self.gained += interval.nanoseconds();
                self.recent.push(interval);
            }
        }
    }

    fn merge_stragglers(&mut self) {
        let Some(first) = self.stragglers.iter().map(|late| late.start).min() else {
            return;
        };
        let untouched = self.recent.partition_point(|early| early.end < first);
        let mut tail = self.recent.split_off(untouched);
        let counted_already = length(&tail);
        tail.extend(mem::take(&mut self.stragglers));
        tail.sort();
        tail.into_iter().for_each(|interval| self.append(interval));
        self.gained -= counted_already;
    }

    /// How many intervals are held.
    pub fn held(&self) -> usize {
        self.recent.len() + self.stragglers.len()
    }

    /// Gives up the details of the older half.
    pub fn retire_half(&mut self) {
        self.merge_stragglers();
        let newer = self.recent.split_off(self.recent.len().div_ceil(2));
        let older = mem::replace(&mut self.recent, newer);
        let Some((first, last)) = older.first().zip(older.last()) else {
            return;
        };
        let (mut extent, mut busy) = (first.hull(*last), length(&older));
        if let Some((old, idle)) = self.retired {
            extent = extent.hull(old);
            busy += old.nanoseconds() - idle;
        }
        self.retired = Some((extent, extent.nanoseconds() - busy));
    }

    /// The extent of what was added since the last call and the executing time gained, if any.
    pub fn take(&mut self) -> Option<(Interval, Duration)> {
        self.merge_stragglers();
        let gained = Duration::from_nanos(mem::take(&mut self.gained));
        self.extent.take().zip(Some(gained).filter(|gained| !gained.is_zero()))
    }
}

fn length(disjoint: &[Interval]) -> u64 {
    disjoint.iter().map(|interval| interval.nanoseconds()).sum()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;

    fn taken(busy: &mut Busy) -> u64 {
        busy.take().map_or(0, |(_, gain)| gain.as_nanos() as u64)
    }

    #[test]
    fn a_kernel_that_outlasts_everything_retired_is_still_exact() {
        let mut busy = Busy::default();
        for start in (100..1000).step_by(10) {
            let end = start + 3;
            busy.add(Interval { start, end });
        }
        busy.retire_half();
        assert_eq!(busy.held(), 45);
        let (start, end) = (50, 2000);
        assert_eq!(busy.add(Interval { start, end }), Overlap::Exact);
        assert_eq!(taken(&mut busy), 1950);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_union_is_exact_unless_said_otherwise(
            steps in prop::collection::vec((0..300u64, 0..25u64, 0..30u8), 1..40),
        ) {
            let (mut busy, mut covered) = (Busy::default(), HashSet::new());
            let (mut total, mut is_exact) = (0, true);
            let mut extent = None;
            for (start, length, then) in steps {
                let end = start + length;
                is_exact &= busy.add(Interval { start, end }) == Overlap::Exact;
                covered.extend(start..end);
                extent = Some(Interval { start, end }.hull(extent.unwrap_or(Interval { start, end })));
                match then {
                    0 => busy.retire_half(),
                    1..6 => total += taken(&mut busy),
                    _ => {}
                }
            }
            total += taken(&mut busy);
            prop_assert!(total <= extent.unwrap().nanoseconds());
            if is_exact {
                prop_assert_eq!(total, covered.len() as u64);
            }
        }
    }
}
