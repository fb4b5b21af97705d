//! The agent's thread: traces while somebody listens, and hands out what the ledger holds.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{mem, thread};

use warpgauge_wire::daemon::{Obstacle, REPORT_PERIOD};
use warpgauge_wire::{Mode, Notice, Protocol};

use crate::driver;
use crate::link::{Link, Waiting};
use crate::profile::Profile;
use crate::report::Report;
use crate::session::Session;
use crate::submissions::SUBMISSIONS;
use crate::tracer::Phase;
use crate::uplink::{Status, Uplink};
use crate::usage::Reading;
use crate::windows::Schedule;

/// CUPTI's own periodic flush delivers no partly filled buffer.
const PERIOD: Duration = Duration::from_millis(500);
/// What is allowed for a flush.
const LONGEST_FLUSH: Duration = Duration::from_millis(250);

pub struct Reporter {
    session: &'static Session,
    mode: Mode,
    uplink: Uplink,
    schedule: Schedule,
    began: Option<Reading>,
    launcher: Option<Report>,
    profile: Option<Profile>,
    knows_cuda: bool,
    /// When the next window opens, or the present one closes.
    window_edge: Option<Instant>,
    flushed: Instant,
    next_round: Instant,
    next_quota: Instant,
    accounted_until: Instant,
}

impl Reporter {
    /// Runs on the program's thread, and waits for nothing.
    pub fn new(session: &'static Session) -> Self {
        let (settings, now) = (&session.settings, Instant::now());
        let reporter = Self {
            session,
            mode: settings.mode,
            uplink: Uplink::new(session),
            schedule: Schedule::new(settings.windows, now, RandomState::new().hash_one(0)),
            began: settings.launcher.is_some().then(Reading::now),
            launcher: None,
            profile: None,
            knows_cuda: false,
            window_edge: None,
            flushed: now,
            next_round: now,
            // Midway, because a flush tends to get through just when the program has synchronised,
            // and the launches after that are no fair sample.
            next_quota: now + PERIOD / 2,
            accounted_until: now,
        };
        let is_wanted = settings.launcher.is_some() || reporter.is_always_tracing();
        session.is_always_tracing.store(is_wanted, Ordering::Release);
        reporter
    }

    /// Returns when the process is ending and all is sent.
    pub fn run(mut self) {
        let session = self.session;
        if let Some((path, began)) = session.settings.launcher.as_ref().zip(self.began.take()) {
            match Link::connect(path, Protocol::REPORT, Waiting::WhileBytesMove) {
                Ok(link) => self.launcher = Some(Report::new(link, began)),
                Err(_) => self.mode = Mode::Dormant,
            }
        }
        while !session.is_ending() {
            if session.has_cuda() && !mem::replace(&mut self.knows_cuda, true) {
                driver::await_initialisation();
            }
            if Instant::now() >= self.next_round {
                self.round();
            }
            let next = self.steer().fold(self.next_round, Instant::min);
            thread::park_timeout(next.saturating_duration_since(Instant::now()));
        }
        session.dismiss_sampler(Duration::from_secs(1));
        session.tracer.release(session);
        self.distribute();
        self.uplink.tell(self.status(), true);
        self.reports().for_each(Report::finish);
    }

    fn is_always_tracing(&self) -> bool {
        self.launcher.is_some() || (self.mode == Mode::Full && self.uplink.is_heard())
    }

    fn reports(&mut self) -> impl Iterator<Item = &mut Report> {
        self.launcher.iter_mut().chain(self.profile.as_mut().map(|profile| &mut profile.report))
    }

    fn status(&self) -> Status {
        let obstacle = self.session.tracer.refusal().map(|why| match why {
            Notice::CuptiMissing(_) | Notice::CuptiUnsupported { .. } => Obstacle::NoCupti,
            Notice::CuptiTaken | Notice::HandedOver { .. } => Obstacle::OtherProfiler,
            _ => Obstacle::Failed,
        });
        let garbled = self.session.settings.is_garbled.then_some(Obstacle::BadSettings);
        (self.mode, garbled.or(obstacle))
    }

    fn round(&mut self) {
        let session = self.session;
        let order = self.uplink.listen();
        // Not within or just before a window, whose edge would then fall in step with the program.
        let is_clear = self.window_edge.is_none_or(|edge| edge > Instant::now() + LONGEST_FLUSH);
        if is_clear || self.flushed.elapsed() > REPORT_PERIOD {
            session.tracer.flush(session);
            self.flushed = Instant::now();
        }
        // While a receiver is behind, the totals go on growing in the ledger.
        if self.reports().all(|report| report.is_clear()) || order.is_some() {
            self.distribute();
        }
        self.uplink.tell(self.status(), false);
        if self.launcher.take_if(|report| report.send(Waiting::WhileBytesMove).is_err()).is_some() {
            self.mode = Mode::Dormant;
        }
        if self.profile.take_if(|profile| profile.report.send(Waiting::Never).is_err()).is_some() {
            session.dismiss_sampler(Duration::ZERO);
        }
        if let Some((order, socket)) = order
            && let Ok(link) = Link::over(&socket, Protocol::REPORT)
        {
            let mut report = Report::new(link, Reading::now());
            match self.profile {
                Some(_) => report.refuse(Notice::Busy),
                None => self.profile = Profile::begin(session, order, report),
            }
        }
        self.next_round = Instant::now() + PERIOD;
    }

    /// Switches tracing as is wanted now, and gives the times at which that may change.
    fn steer(&mut self) -> impl Iterator<Item = Instant> + use<> {
        let (session, tracer) = (self.session, &self.session.tracer);
        let is_always_tracing = self.is_always_tracing();
        session.is_always_tracing.store(is_always_tracing, Ordering::Release);
        let profile_due =
            self.profile.as_mut().and_then(|it| it.advance(session, is_always_tracing));
        if self.profile.is_some() && profile_due.is_none() {
            self.end_profile();
        }
        if !self.knows_cuda {
            return [profile_due, None, None].into_iter().flatten();
        }

        let is_open = matches!(tracer.phase(), Phase::Open { .. });
        let is_sampling = self.mode == Mode::Sampled
            && self.uplink.is_heard()
            && self.profile.is_none()
            && session.sampler().is_none();
        let window = is_sampling && tracer.claim(session).is_some();
        let window = window.then(|| self.schedule.at(Instant::now(), is_open));
        self.window_edge = window.map(|(_, edge)| edge);
        let is_profiling = self.profile.as_ref().is_some_and(Profile::wants_tracing);
        if is_always_tracing || is_profiling || window.is_some_and(|(is_open, _)| is_open) {
            tracer.open(session, self.window_edge);
        } else {
            tracer.close();
        }

        let now = Instant::now();
        let tracer_due = match tracer.phase() {
            Phase::Open { .. } => {
                if now >= self.next_quota {
                    SUBMISSIONS.renew_quota();
                    self.next_quota = now.max(self.next_round) + PERIOD / 2;
                }
                tracer.ration_launch_times();
                Some(self.next_quota)
            }
            Phase::Tail { until } => Some(until),
            Phase::Draining => None,
            Phase::Off => {
                if self.mode == Mode::Dormant
                    && self.profile.is_none()
                    && session.sampler().is_none()
                {
                    tracer.release(session);
                }
                None
            }
        };
        [profile_due, self.window_edge, tracer_due].into_iter().flatten()
    }

    fn end_profile(&mut self) {
        self.distribute();
        self.profile.take().iter_mut().for_each(|profile| profile.report.finish());
    }

    /// Empties the ledger for every receiver.
    fn distribute(&mut self) {
        let session = self.session;
        let now = Instant::now();
        let passed = now - mem::replace(&mut self.accounted_until, now);
        let is_on_duty = self.mode != Mode::Dormant && session.tracer.refusal().is_none();
        let total = if is_on_duty && self.uplink.is_heard() { passed } else { Duration::ZERO };
        self.uplink.digest.add_time(total, session.tracer.take_traced());

        let is_drained = session.tracer.phase() == Phase::Off;
        let mut ledger = session.ledger.lock();
        let (messages, spreads) = (ledger.take(), mem::take(&mut ledger.spreads));
        if is_drained {
            ledger.forget_lanes();
        }
        drop(ledger);
        spreads.iter().for_each(|(&device, spread)| self.uplink.digest.add_spread(device, spread));
        self.reports().for_each(|report| report.introduce(session));
        for message in messages.into_iter().chain(crate::starpu::take()) {
            self.reports().for_each(|report| report.queue(&message));
            self.uplink.digest.absorb(message);
        }
    }
}
