//! Opens and closes the driver on throw-away threads, and keeps one worker on each GPU.
//!
//! A step starts only when the one before has returned, so a hang costs one thread, once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::task::Task;
use super::worker::{Bench, Status, Worker};
use super::{HUNG, Shared, Stuck, inventory, probe};
use crate::clock::Backoff;
use crate::cost::Meter;
use crate::nvml::{OpenError, Session};
use crate::reading::Cause;
use crate::snapshot::{Outage, Presence};

/// The name under which opening the driver is timed and reported.
pub const NAME: &str = "driver";
const LONGEST_RETRY: Duration = Duration::from_secs(8);
const LONGEST_REOPEN: Duration = Duration::from_secs(60);

#[derive(Default)]
enum Phase {
    #[default]
    Closed,
    Opening(Task<Result<Session, OpenError>>),
    Open(Open),
    Closing(Task<()>),
}

struct Open {
    session: Arc<Session>,
    /// By NVML's index.
    workers: Vec<Option<Worker>>,
    /// Set once only a new session can help.
    outdated: bool,
}

pub struct Driver {
    shared: Arc<Shared>,
    phase: Phase,
    bench: Bench,
    /// Stands through a retry, so that an outage is not broken up by "starting".
    presence: Presence,
    open_retry: Backoff,
    reopen_retry: Backoff,
    module_load: Option<u64>,
}

impl Driver {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            phase: Phase::Closed,
            bench: Bench::default(),
            presence: Presence::Starting,
            open_retry: Backoff::up_to(LONGEST_RETRY),
            reopen_retry: Backoff::up_to(LONGEST_REOPEN),
            module_load: None,
        }
    }

    /// Moves towards being open, or being closed. It never waits.
    pub fn step(&mut self, wanted: bool, now: Instant) {
        self.phase = match std::mem::take(&mut self.phase) {
            Phase::Opening(task) if task.has_ended() => self.finish_opening(task, now),
            Phase::Closing(task) if task.has_ended() => Phase::Closed,
            phase => phase,
        };
        self.phase = match std::mem::take(&mut self.phase) {
            Phase::Closed if wanted && self.open_retry.allows(now) => self.begin_opening(),
            Phase::Open(open) => self.tend(open, wanted, now),
            phase => phase,
        };
        if !wanted {
            self.open_retry.reset();
            if self.holder().is_none() {
                self.presence = Presence::Starting;
            }
        }
    }

    /// The GPUs have changed, and NVML only counts them when it is opened.
    pub fn outdate(&mut self) {
        self.open_retry.reset();
        if let Phase::Open(open) = &mut self.phase {
            open.outdated = true;
        }
    }

    pub fn presence(&self) -> Presence {
        let stuck = match &self.phase {
            Phase::Opening(_) | Phase::Closing(_) => self.stuck(self.shared.options.call_timeout),
            _ => None,
        };
        stuck.map_or(self.presence, |Stuck(call)| {
            Presence::Down(Outage { cause: HUNG, call: Some(call) })
        })
    }

    /// Each GPU's status by index, while the driver is open.
    pub fn statuses(&self) -> Option<Vec<Status>> {
        let Phase::Open(open) = &self.phase else { return None };
        Some(open.statuses(self.shared.options.call_timeout))
    }

    /// A call that has been running for longer than `limit`.
    pub fn stuck(&self, limit: Duration) -> Option<Stuck> {
        match &self.phase {
            Phase::Closed => None,
            Phase::Opening(task) => task.stuck(limit),
            Phase::Closing(task) => task.stuck(limit),
            Phase::Open(open) => open.workers.iter().flatten().find_map(|w| w.task.stuck(limit)),
        }
        .map(Stuck)
    }

    /// What keeps a handle open, if anything does.
    pub fn holder(&self) -> Option<Stuck> {
        match self.phase {
            Phase::Closed => None,
            _ => self.stuck(Duration::ZERO).or(Some(Stuck(NAME))),
        }
    }

    fn begin_opening(&self) -> Phase {
        Phase::Opening(Task::spawn("nvml-open", &self.shared, |shared, watch| {
            let mut meter = Meter::new(&shared.options.procfs);
            watch.begin("nvmlInit_v2");
            let session = Session::open(
                &shared.options.nvml_library,
                inventory::module_load(&shared.options),
                watch,
            );
            shared.store.charge(NAME, meter.lap());
            session
        }))
    }

    fn finish_opening(&mut self, task: Task<Result<Session, OpenError>>, now: Instant) -> Phase {
        let options = &self.shared.options;
        let panicked = || Err(OpenError { cause: Cause::PANICKED, detail: String::new() });
        match task.join().unwrap_or_else(panicked) {
            Ok(session) => {
                if self.presence != Presence::Up {
                    tracing::info!(gpus = session.gpu_count, "the driver is open");
                }
                self.presence = Presence::Up;
                self.open_retry.reset();
                let load = inventory::module_load(options);
                if load.zip(self.module_load).is_some_and(|(load, before)| load != before) {
                    self.shared.health.each(|health| health.repair(now));
                }
                self.module_load = load.or(self.module_load);
                // A session that was only just opened cannot be improved on by another.
                self.reopen_retry.fail(now);
                let workers = (0..session.gpu_count).map(|_| None).collect();
                Phase::Open(Open { session: Arc::new(session), workers, outdated: false })
            }
            Err(OpenError { mut cause, detail }) => {
                // NVML has several answers for a control node that it may not open.
                if [Cause::DRIVER_ERROR, Cause::NOT_LOADED].contains(&cause)
                    && probe::is_control_denied(options)
                {
                    cause = Cause::NO_PERMISSION;
                }
                let presence = Presence::Down(cause.into());
                if std::mem::replace(&mut self.presence, presence) != presence {
                    tracing::warn!(
                        reason = cause.reason,
                        detail,
                        "the driver cannot be opened. {}",
                        cause.remedy
                    );
                }
                self.open_retry.fail(now);
                Phase::Closed
            }
        }
    }

    fn tend(&mut self, mut open: Open, wanted: bool, now: Instant) -> Phase {
        let timeout = self.shared.options.call_timeout;
        let statuses = open.statuses(timeout);
        let causes =
            || statuses.iter().map(|status| status.presence.outage().map(|outage| outage.cause));
        let driver_changed =
            causes().flatten().any(|c| [Cause::NOT_LOADED, Cause::MISMATCH].contains(&c));
        let nothing_to_lose = causes().all(|cause| cause.is_some_and(|cause| cause != HUNG));
        if !statuses.is_empty() && statuses.iter().all(|status| status.presence == Presence::Up) {
            self.reopen_retry.reset();
        }
        open.outdated |= (driver_changed || nothing_to_lose) && self.reopen_retry.allows(now);
        // A stuck call bars closing, so the other GPUs may as well go on being read.
        let is_stuck =
            open.workers.iter().flatten().any(|worker| worker.task.stuck(timeout).is_some());
        let running = wanted && (!open.outdated || is_stuck);

        for (index, slot) in (0..).zip(&mut open.workers) {
            slot.take_if(|worker| worker.task.has_ended());
            match slot {
                Some(worker) => worker.bell.set_stop(!running),
                None if running => {
                    *slot = Some(Worker::spawn(index, &open.session, &self.shared, &self.bench))
                }
                None => {}
            }
        }
        if running || open.workers.iter().any(Option::is_some) {
            return Phase::Open(open);
        }
        Phase::Closing(Task::spawn("nvml-close", &self.shared, move |_, watch| {
            watch.begin("nvmlShutdown");
            Arc::into_inner(open.session).expect("no collector keeps the session").close(watch);
        }))
    }
}

impl Open {
    fn statuses(&self, timeout: Duration) -> Vec<Status> {
        let status = |slot: &Option<Worker>| slot.as_ref().map(|worker| worker.status(timeout));
        self.workers.iter().map(|slot| status(slot).unwrap_or_default()).collect()
    }
}
