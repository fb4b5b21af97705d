//! Counters by a name that an agent has chosen. The heaviest names have series of their own.
//!
//! A name that loses its place keeps its series, unchanged, for as long as a finished workload
//! would. Nothing is ever moved from one series to another, so every rate is true.

use std::time::{Duration, Instant};

use warpgauge_wire::daemon::OTHER;

use crate::metrics::{Labels, Metric, Output};
use crate::text;

/// Parts the values of a name that has several labels. No value can hold it.
pub const SEPARATOR: char = '\n';
/// A newcomer must be this many times as heavy as the name that it displaces.
const MARGIN: f64 = 2.0;
/// What is left of a weight after one review.
const DECAY: f64 = 0.8;
const MOST_COLUMNS: usize = 3;

pub struct Shape {
    pub labels: &'static [&'static str],
    /// Each with the number of counted units that make one of the metric's.
    pub columns: &'static [(&'static Metric, f64)],
}

pub struct Roll {
    shape: &'static Shape,
    scope: Labels,
    places: usize,
    entries: foldhash::HashMap<Box<str>, Entry>,
    /// The entries that have a place.
    placed: usize,
    /// No entry that has a place weighs less.
    lightest: f64,
    rest: Option<Entry>,
}

struct Entry {
    labels: Labels,
    totals: [f64; MOST_COLUMNS],
    is_shown: bool,
    /// The most that one message has brought, fading with every review.
    weight: f64,
    displaced: Option<Instant>,
}

/// What a message may do.
pub struct Terms {
    pub now: Instant,
    /// The series that it may still add.
    pub room: usize,
}

impl Entry {
    fn new(shape: &Shape, scope: &Labels, name: &str) -> Self {
        let labels = scope.with(shape.labels.iter().copied().zip(name.split(SEPARATOR)));
        Self { labels, totals: [0.0; MOST_COLUMNS], is_shown: false, weight: 0.0, displaced: None }
    }

    fn add(&mut self, weight: f64, amounts: &[f64]) {
        self.weight = self.weight.max(weight);
        self.totals.iter_mut().zip(amounts).for_each(|(total, amount)| *total += amount);
    }
}

impl Roll {
    pub fn new(shape: &'static Shape, scope: &Labels, places: usize) -> Self {
        let (scope, entries) = (scope.clone(), Default::default());
        Self { shape, scope, places, entries, placed: 0, lightest: f64::INFINITY, rest: None }
    }

    /// Counts under `name` if that has or wins a place, and otherwise under `other`.
    pub fn add(&mut self, name: &str, weight: f64, amounts: &[f64], terms: &mut Terms) {
        if !self.add_by_name(name, weight, amounts, terms) {
            let rest = self.rest.get_or_insert_with(|| Entry::new(self.shape, &self.scope, OTHER));
            rest.add(0.0, amounts);
        }
    }

    /// False, with nothing counted, if `name` has no place and wins none.
    pub fn add_by_name(
        &mut self,
        name: &str,
        weight: f64,
        amounts: &[f64],
        terms: &mut Terms,
    ) -> bool {
        if let Some(entry) = self.entries.get_mut(name).filter(|entry| entry.displaced.is_none()) {
            entry.add(weight, amounts);
            return true;
        }
        let series = self.shape.columns.len();
        let is_full = self.placed >= self.places || terms.room < series;
        if is_full && weight <= MARGIN * self.lightest || !self.is_fit(name) {
            return false;
        }
        let is_new = !self.entries.contains_key(name);
        let may_displace = !is_new || self.entries.len() < 2 * self.placed;
        if is_full && !(may_displace && self.displace_lighter(weight / MARGIN, terms.now)) {
            return false;
        }
        if is_new {
            // Without room it has to wait until the name that it has displaced is gone.
            let Some(left) = terms.room.checked_sub(series) else { return false };
            terms.room = left;
        }
        let entry = self.entries.entry(name.into());
        let entry = entry.or_insert_with(|| Entry::new(self.shape, &self.scope, name));
        entry.displaced = None;
        entry.add(weight, amounts);
        (self.placed, self.lightest) = (self.placed + 1, self.lightest.min(entry.weight));
        true
    }

    /// Only a name that reaches its label unchanged is sure to be the only one that has it.
    fn is_fit(&self, name: &str) -> bool {
        let is_plain = |value: &str| !["", OTHER].contains(&value) && text::clean(value) == value;
        let values = || name.split(SEPARATOR);
        values().count() == self.shape.labels.len() && values().all(is_plain)
    }

    fn displace_lighter(&mut self, than: f64, now: Instant) -> bool {
        let placed = self.entries.values_mut().filter(|entry| entry.displaced.is_none());
        let lightest = placed.min_by(|a, b| a.weight.total_cmp(&b.weight));
        let loser = lightest.filter(|entry| entry.weight < than);
        let has_lost = loser.map(|entry| entry.displaced = Some(now)).is_some();
        self.recount();
        has_lost
    }

    fn recount(&mut self) {
        let placed = || self.entries.values().filter(|entry| entry.displaced.is_none());
        self.placed = placed().count();
        self.lightest = placed().map(|entry| entry.weight).fold(f64::INFINITY, f64::min);
    }

    pub fn named_series(&self) -> usize {
        self.entries.len() * self.shape.columns.len()
    }

    /// Drops the names that were displaced long enough ago. True if there were any.
    pub fn expire(&mut self, linger: Duration, now: Instant) -> bool {
        let is_over = |entry: &Entry| entry.displaced.is_some_and(|since| now - since > linger);
        self.entries.len() > self.placed
            && self.entries.extract_if(|_, entry| is_over(entry)).count() > 0
    }

    /// Keeps only this share of the names: the heaviest.
    pub fn shrink(&mut self, share: f64) {
        let mut entries: Vec<_> = std::mem::take(&mut self.entries).into_iter().collect();
        let rank = |entry: &Entry| if entry.displaced.is_some() { -1.0 } else { entry.weight };
        entries.sort_by(|(_, a), (_, b)| rank(b).total_cmp(&rank(a)));
        entries.truncate((entries.len() as f64 * share) as usize);
        self.entries.extend(entries);
        self.recount();
    }

    /// Puts every series, the new ones as zero. True if there were new ones.
    pub fn review(&mut self, out: &mut Output) -> bool {
        let mut has_new = false;
        for entry in self.entries.values_mut().chain(&mut self.rest) {
            for (&(metric, units), total) in self.shape.columns.iter().zip(entry.totals) {
                let value = if entry.is_shown { total / units } else { 0.0 };
                out.put_for(&entry.labels, metric, (), Ok(value));
            }
            has_new |= !std::mem::replace(&mut entry.is_shown, true);
            entry.weight *= DECAY;
        }
        self.lightest *= DECAY;
        has_new
    }
}
