//! Each workload's counts. They outlive its attachments, which come and go with its processes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::SPEC;
use super::attachment::Attachment;
use super::session::Session;
use super::tasks::{Family, ProcessKey, lineage};
use crate::engine::Shared;
use crate::metrics::{Labels, Output};
use crate::reading::Cause;

crate::metrics! {
    /// A CPU event, counted over all threads of the workload's GPU processes and of the processes
    /// that they start. perf::TASK-CLOCK is CPU time in nanoseconds. With the labels of a GPU, it is
    /// an event that an agent has counted on its program's own context.
    EVENTS: Counter "gpu_workload_papi_events_total" per "workload without GPU, and `event`";
    /// Time that gpu_workload_papi_events_total covers.
    OBSERVED: Counter "gpu_workload_papi_observed_seconds_total" per "workload without GPU";
    /// Threads that have counters open, each with one descriptor per event.
    THREADS: Gauge "warpgauge_papi_attached_threads" per "node";
}

/// A workload's counters stay open this many times as long as opening them took. That bounds both
/// the cost of a workload whose processes keep changing, and the time that it goes uncounted.
const HOLD_FACTOR: u32 = 100;
const RETRY: Duration = Duration::from_secs(10);
/// Past this many, finished workloads do not linger.
const MOST_ACCOUNTS: usize = 2048;

type Members = BTreeMap<Labels, BTreeSet<ProcessKey>>;

#[derive(Default)]
pub struct Accounts {
    accounts: BTreeMap<Labels, Account>,
    /// As of the last call.
    members: Members,
}

struct Account {
    open: Option<(Attachment, Instant)>,
    /// By event: of the attachments that have been closed, and the most that has been reported.
    closed: BTreeMap<String, f64>,
    shown: BTreeMap<String, f64>,
    /// The time that each of those covers.
    closed_seconds: f64,
    shown_seconds: f64,
    /// Why a workload that is running is not being counted.
    fault: Option<Cause>,
    hold_until: Instant,
    last_present: Instant,
}

impl Accounts {
    /// Opens and closes counters to match the workloads on the GPUs. True if there are new series.
    pub fn follow(&mut self, session: &mut Session, shared: &Shared, now: Instant) -> bool {
        let mut members = Members::new();
        if !session.workload_events().is_empty() {
            for member in shared.workloads.members() {
                let process = ProcessKey { pid: member.pid, start_ticks: member.start_ticks };
                members.entry(member.workload).or_default().insert(process);
            }
        }
        self.disown_newcomers(&members);
        for (workload, account) in &mut self.accounts {
            if !members.contains_key(workload) {
                account.close();
                account.fault = None;
            }
        }
        let is_crowded = self.accounts.len() > MOST_ACCOUNTS;
        let linger =
            if is_crowded { shared.options.slow_interval } else { shared.options.workloads.linger };
        self.accounts.retain(|workload, account| {
            members.contains_key(workload) || now - account.last_present < linger
        });

        let mut has_changed = false;
        let mut threads = self.threads();
        for (workload, own) in &members {
            let account =
                self.accounts.entry(workload.clone()).or_insert_with(|| Account::new(now));
            account.last_present = now;
            let is_covered =
                account.open.as_mut().is_some_and(|(attachment, _)| attachment.covers(own));
            if is_covered || now < account.hold_until || shared.is_stopping(SPEC.name) {
                continue;
            }
            let was_open = account.open.is_some();
            threads -= account.threads();
            let is_foreign = |process: &ProcessKey| {
                !own.contains(process) && members.values().any(|other| other.contains(process))
            };
            account.reopen(session, session.most_threads - threads, || Family::of(own, is_foreign));
            threads += account.threads();
            has_changed |= !was_open || account.fault.is_some();
        }
        self.members = members;
        has_changed
    }

    /// A process that one workload has started counts towards it, until it turns up as another's.
    fn disown_newcomers(&mut self, members: &Members) {
        for (workload, own) in members {
            let is_new = |process: &&ProcessKey| {
                self.members.get(workload).is_none_or(|known| !known.contains(process))
            };
            for process in own.iter().filter(is_new) {
                let lineage = lineage(*process);
                for (_, account) in self.accounts.iter_mut().filter(|(other, _)| *other != workload)
                {
                    if account
                        .open
                        .as_ref()
                        .is_some_and(|(attachment, _)| attachment.includes_any(&lineage))
                    {
                        account.close();
                    }
                }
            }
        }
    }

    fn threads(&self) -> usize {
        self.accounts.values().map(Account::threads).sum()
    }

    pub fn close_all(&mut self) {
        for account in self.accounts.values_mut() {
            account.close();
            account.hold_until = account.last_present;
        }
    }

    pub fn emit(&mut self, out: &mut Output) {
        for (workload, account) in &mut self.accounts {
            account.read();
            if let Some(cause) =
                account.fault.filter(|cause| cause.is_fault || account.shown.is_empty())
            {
                out.absent(&EVENTS, cause);
            } else if !account.shown.is_empty() {
                out.put_for(workload, &OBSERVED, (), Ok(account.shown_seconds));
                for (event, count) in &account.shown {
                    out.put_for(&workload.with([("event", event)]), &EVENTS, (), Ok(*count));
                }
            }
        }
        out.put(&THREADS, (), Ok(self.threads() as f64));
    }
}

impl Account {
    fn new(now: Instant) -> Self {
        let (closed, shown) = Default::default();
        Self {
            open: None,
            closed,
            shown,
            closed_seconds: 0.0,
            shown_seconds: 0.0,
            fault: None,
            hold_until: now,
            last_present: now,
        }
    }

    fn threads(&self) -> usize {
        self.open.as_ref().map_or(0, |(attachment, _)| attachment.threads())
    }

    fn read(&mut self) {
        let Some((attachment, since)) = &self.open else { return };
        match attachment.counts() {
            Ok(counts) => {
                self.shown_seconds = self.closed_seconds + since.elapsed().as_secs_f64();
                for (event, count) in counts {
                    let total = self.closed.get(event).unwrap_or(&0.0) + count;
                    // An extrapolated count can fall; a counter may not.
                    let shown = self.shown.entry(event.to_owned()).or_default();
                    *shown = shown.max(total);
                }
            }
            Err(cause) => (self.open, self.fault) = (None, Some(cause)),
        }
    }

    fn close(&mut self) {
        self.read();
        self.open = None;
    }

    fn reopen(&mut self, session: &mut Session, room: usize, survey: impl Fn() -> Family) {
        let start = Instant::now();
        self.close();
        (self.closed, self.closed_seconds) = (self.shown.clone(), self.shown_seconds);
        let opened = Attachment::open(session, room, survey);
        let now = Instant::now();
        self.fault = opened.as_ref().err().copied();
        self.hold_until =
            now + ((now - start) * HOLD_FACTOR).max(self.fault.map_or(Duration::ZERO, |_| RETRY));
        self.open = opened.ok().map(|attachment| (attachment, now));
    }
}
