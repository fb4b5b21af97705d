//! The agent's hold on CUPTI: taking it, switching tracing on and off, and letting go.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warpgauge_wire::{CuptiError, Feature, Loss, Notice};

use crate::cupti::{Cupti, Subscription, Topic, barrier};
use crate::locate::{self, Surroundings};
use crate::session::{Session, wait_until};
use crate::submissions::SUBMISSIONS;
use crate::tail::TAIL;
use crate::{driver, host};

/// For a profiler that was starting just as its calls were redirected. It must get CUPTI first.
const TIME_FOR_OTHERS: Duration = Duration::from_millis(500);
const LONGEST_TAIL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Tracer {
    cupti: OnceLock<Cupti>,
    /// For CUPTI's callbacks, which must not wait for `hold`.
    is_held: AtomicBool,
    hold: Mutex<Hold>,
}

#[derive(Default)]
struct Hold {
    /// A process has one.
    subscription: Option<Subscription>,
    phase: Phase,
    /// Why CUPTI is not taken.
    refusal: Option<Notice>,
    traced: Duration,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    /// Nothing is traced, and every record is in.
    #[default]
    Off,
    Open {
        since: Instant,
    },
    /// See [`crate::tail`].
    Tail {
        until: Instant,
    },
    /// Nothing is traced, but records are outstanding.
    Draining,
}

impl Hold {
    fn watch(&mut self, topic: Topic, on: bool) -> Option<Result<(), CuptiError>> {
        self.subscription.as_mut().map(|subscription| subscription.watch(topic, on))
    }

    fn enter(&mut self, next: impl FnOnce(Instant) -> Phase) {
        let now = Instant::now();
        if let Phase::Open { since } = std::mem::replace(&mut self.phase, next(now)) {
            self.traced += now - since;
        }
    }
}

impl Tracer {
    pub fn cupti(&self) -> Option<&Cupti> {
        self.cupti.get()
    }

    pub fn wants_records(&self) -> bool {
        self.is_held.load(Ordering::Acquire)
    }

    pub fn phase(&self) -> Phase {
        self.hold.lock().phase
    }

    pub fn refusal(&self) -> Option<Notice> {
        self.hold.lock().refusal.clone()
    }

    /// Another profiler may have ended, but one to which CUPTI was handed keeps it.
    pub fn try_again(&self) {
        self.hold.lock().refusal.take_if(|why| !matches!(why, Notice::HandedOver { .. }));
    }

    /// The time traced since the last call.
    pub fn take_traced(&self) -> Duration {
        let mut hold = self.hold.lock();
        if let Phase::Open { .. } = hold.phase {
            hold.enter(|since| Phase::Open { since });
        }
        std::mem::take(&mut hold.traced)
    }

    /// False if CUPTI is not held, or refuses.
    pub fn watch(&self, topic: Topic, on: bool) -> bool {
        self.hold.lock().watch(topic, on) == Some(Ok(()))
    }

    /// Does `work` if CUPTI is still held, with no other thread of the agent's in it.
    pub fn alone(&self, work: impl FnOnce()) {
        self.hold.lock().subscription.as_ref().inspect(|_| work());
    }

    /// Takes CUPTI if it is free, without tracing yet.
    pub fn claim(&'static self, session: &Session) -> Option<&'static Cupti> {
        self.claim_with(session, |_| {})
    }

    /// `prepare` gets a new subscription before any kind of record is enabled.
    fn claim_with(
        &'static self,
        session: &Session,
        prepare: impl FnOnce(&mut Subscription),
    ) -> Option<&'static Cupti> {
        let mut hold = self.hold.lock();
        if hold.subscription.is_none() && hold.refusal.is_none() {
            match self.subscribe(session, prepare) {
                Ok(subscription) => hold.subscription = Some(subscription),
                Err(notice) => session.notice(hold.refusal.insert(notice).clone()),
            }
        }
        self.cupti().filter(|_| hold.subscription.is_some())
    }

    fn load(&self, session: &Session) -> Result<&Cupti, Notice> {
        if let Some(cupti) = self.cupti() {
            return Ok(cupti);
        }
        let surroundings = Surroundings {
            loaded: warpgauge_interpose::loaded_libraries(),
            requested: session.settings.cupti_library.clone(),
            driver_major: driver::cuda_major(),
            toolkits: locate::toolkits(),
        };
        let cupti = Cupti::load(&surroundings.candidates())?;
        let cupti = self.cupti.get_or_init(|| cupti);
        // First, so that a profiler which starts from now on waits for the hold and is seen.
        cupti.step_aside_for_other_users();
        host::finish_at_immediate_exit();
        // Past `cuInit` the program runs beside us, and may be within such a call already.
        if session.has_cuda() {
            wait_until(TIME_FOR_OTHERS, || session.is_ending());
        }
        Ok(cupti)
    }

    fn subscribe(
        &'static self,
        session: &Session,
        prepare: impl FnOnce(&mut Subscription),
    ) -> Result<Subscription, Notice> {
        let cupti = self.load(session)?;
        let subscription = match session.has_cuda() {
            true => cupti.with_program_held(|| cupti.subscribe()),
            false => cupti.subscribe(),
        };
        let mut subscription = subscription.map_err(tracing_failed)?;
        prepare(&mut subscription);
        if cupti.has_tracer() {
            return Err(Notice::CuptiTaken);
        }
        if session.sampler().is_some() {
            session.check(Feature::PcSampling, subscription.watch(Topic::Sampling, true));
        }
        if session.counters.is_some() {
            session.check(Feature::GpuEvents, subscription.watch(Topic::Counting, true));
        }
        cupti.offer_buffers().map_err(tracing_failed)?;
        self.is_held.store(true, Ordering::Release);
        // CUPTI has registered its own exit handlers by now, and ours must come before them.
        host::finish_at_exit();
        Ok(subscription)
    }

    /// `until` is the planned end, if there is one.
    pub fn open(&'static self, session: &Session, until: Option<Instant>) {
        // PC sampling can never name a kernel that is launched between the check for another tracer
        // and the start of tracing.
        let mut _held = None;
        let hold_launches = |subscription: &mut Subscription| {
            if session.has_cuda() && subscription.watch(Topic::EveryLaunch, true).is_ok() {
                _held = Some(barrier::LAUNCHES.shut());
            }
        };
        let Some(cupti) = self.claim_with(session, hold_launches) else { return };
        let mut hold = self.hold.lock();
        if hold.subscription.is_none() || matches!(hold.phase, Phase::Open { .. }) {
            return;
        }
        SUBMISSIONS.renew_quota();
        hold.watch(Topic::LaunchTimes, true).map(|it| session.check(Feature::LaunchDelay, it));
        hold.watch(Topic::GraphLaunches, true);
        hold.watch(Topic::EveryLaunch, false);
        TAIL.open(cupti.now());
        let began = Instant::now();
        match cupti.start_tracing() {
            // CUPTI waits for a synchronous copy to return. Nothing is launched meanwhile, so that
            // is part of the window, but to stretch the window by it would favour idle time.
            Ok(()) => {
                let overrun = until.map(|until| until.elapsed()).unwrap_or_default();
                hold.enter(|now| Phase::Open { since: now.min(began + overrun) });
            }
            Err(error) => {
                self.let_go(&mut hold, session);
                session.notice(hold.refusal.insert(tracing_failed(error)).clone());
            }
        }
    }

    /// Goes as far towards [`Phase::Draining`] as is possible now.
    pub fn close(&self) {
        let Some(cupti) = self.cupti() else { return };
        let mut hold = self.hold.lock();
        if let Phase::Open { .. } = hold.phase {
            // Also with no graph to wait for, since switching off can take a while.
            hold.watch(Topic::EveryLaunch, true);
            TAIL.begin();
            hold.enter(|now| Phase::Tail { until: now + LONGEST_TAIL });
        }
        if let Phase::Tail { until } = hold.phase
            && (!TAIL.is_needed() || Instant::now() >= until)
        {
            TAIL.close();
            cupti.stop_tracing();
            hold.watch(Topic::EveryLaunch, false);
            hold.watch(Topic::LaunchTimes, false);
            hold.phase = Phase::Draining;
        }
    }

    /// Notes the times of launches for as long as the quota lasts.
    pub fn ration_launch_times(&self) {
        let mut hold = self.hold.lock();
        if let Phase::Open { .. } = hold.phase {
            hold.watch(Topic::LaunchTimes, !SUBMISSIONS.is_quota_spent());
        }
    }

    /// Brings the ledger up to date. It may wait until the program's present call into the driver
    /// has returned.
    pub fn flush(&self, session: &Session) {
        let mut hold = self.hold.lock();
        let Some(cupti) = self.cupti().filter(|_| hold.phase != Phase::Off) else { return };
        cupti.flush_finished_records();
        count_dropped(session, cupti);
        if let Some(sampler) = session.sampler() {
            sampler.flush(session, cupti);
        }
        if hold.phase == Phase::Draining && session.buffers.lock().all_are_back() {
            session.buffers.lock().free_spares();
            hold.watch(Topic::GraphLaunches, false);
            TAIL.clear();
            hold.phase = Phase::Off;
        }
    }

    pub fn release(&self, session: &Session) {
        self.let_go(&mut self.hold.lock(), session);
    }

    /// The program is about to make `call` for a profiler of its own.
    pub fn hand_over(&self, session: &Session, call: &str) {
        session.dismiss_sampler(Duration::from_secs(10));
        let mut hold = self.hold.lock();
        let (Some(cupti), None) = (self.cupti(), &hold.refusal) else { return };
        let notice = Notice::HandedOver { call: call.to_owned(), at: cupti.now() };
        self.let_go(&mut hold, session);
        session.notice(hold.refusal.insert(notice).clone());
    }

    /// Takes the last readings and leaves CUPTI as if the agent had never been there, short of
    /// `cuptiFinalize`, which crashes programs.
    fn let_go(&self, hold: &mut Hold, session: &Session) {
        let Some((cupti, subscription)) = self.cupti().zip(hold.subscription.take()) else {
            return;
        };
        if let Some(counters) = &session.counters {
            counters.stop();
        }
        // A late one is stopped by its own thread, in a lull, or not at all.
        if let Some(sampler) = session.sampler().filter(|_| session.settings.sampling.is_some()) {
            sampler.finish(session, cupti);
        }
        hold.enter(|_| Phase::Off);
        TAIL.close();
        cupti.stop_tracing();
        cupti.recall_buffers();
        drop(subscription);
        TAIL.clear();
        self.is_held.store(false, Ordering::Release);
        count_dropped(session, cupti);
        let mut buffers = session.buffers.lock();
        buffers.free_spares();
        if !buffers.all_are_back() {
            session.notice(Notice::Conflict);
        }
    }
}

fn tracing_failed(error: CuptiError) -> Notice {
    match error.code {
        CuptiError::MULTIPLE_SUBSCRIBERS => Notice::CuptiTaken,
        _ => Notice::Failed { feature: Feature::Tracing, error },
    }
}

fn count_dropped(session: &Session, cupti: &Cupti) {
    let dropped = cupti.take_dropped_count();
    session.ledger.lock().lose(Loss::DroppedRecords, dropped);
}
