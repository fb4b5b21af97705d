//! A profile that was ordered of a running program.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use warpgauge_wire::daemon::ProfileOrder;
use warpgauge_wire::{Feature, Notice, Sampling, SamplingRate};

use crate::cupti::{Cupti, Topic};
use crate::host;
use crate::lull::LULL;
use crate::report::Report;
use crate::sampler::Sampler;
use crate::session::{Session, wait_until};
use crate::tracer::Phase;

/// How long the report waits for sampling to stop, and then for the work launched in its time.
const PATIENCE: Duration = Duration::from_secs(3);
/// After an attempt at a lull that held the program up in vain.
const REST: Duration = Duration::from_secs(10);

pub struct Profile {
    pub report: Report,
    stage: Stage,
    until: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Running,
    StoppingSampler,
    Draining,
}

impl Profile {
    pub fn begin(
        session: &'static Session,
        order: ProfileOrder,
        mut report: Report,
    ) -> Option<Self> {
        // CUPTI does not start tracing while it samples, so one that lingers is in the way too.
        let has_monitor = session.sampler().is_some() || session.counters.is_some();
        let is_tracing = matches!(session.tracer.phase(), Phase::Open { .. });
        if has_monitor && (order.sampling.is_some() || !is_tracing) {
            report.refuse(Notice::Busy);
            return None;
        }
        session.tracer.try_again();
        if session.has_cuda() {
            session.tracer.open(session, None);
            report.restart_clock();
        }
        if let Some(why) = session.tracer.refusal() {
            let is_taken = matches!(why, Notice::HandedOver { .. });
            report.refuse(if is_taken { Notice::CuptiTaken } else { why });
            return None;
        }
        if let Some((cupti, rate)) = session.tracer.cupti().zip(order.sampling) {
            start_sampling(session, cupti, rate);
        }
        Some(Self { report, stage: Stage::Running, until: Instant::now() + order.length })
    }

    pub fn wants_tracing(&self) -> bool {
        self.stage != Stage::Draining
    }

    /// Gives the time by which to call again, or `None` when the profile is over. `is_traced_anyway`
    /// says that tracing does not end with it.
    pub fn advance(&mut self, session: &Session, is_traced_anyway: bool) -> Option<Instant> {
        let now = Instant::now();
        if self.stage == Stage::Running {
            if now < self.until && !self.report.is_unwanted() && session.tracer.refusal().is_none()
            {
                return Some(self.until);
            }
            (self.stage, self.until) = (Stage::StoppingSampler, now + PATIENCE);
        }
        if self.stage == Stage::Draining {
            session.tracer.flush(session);
            let is_drained = is_traced_anyway || session.tracer.phase() == Phase::Off;
            (!is_drained && now < self.until).then_some(())?;
        } else if session.dismiss_sampler(Duration::ZERO) || now >= self.until {
            self.report.stop_clock();
            (self.stage, self.until) = (Stage::Draining, now + PATIENCE);
        }
        Some(now + Duration::from_millis(20))
    }
}

/// PC sampling begins and ends in lulls, on a thread of its own that can wait for the GPU.
fn start_sampling(session: &'static Session, cupti: &'static Cupti, rate: SamplingRate) {
    let sampler = Arc::new(Sampler::new(Sampling { rate, gpu: None }));
    *session.sampler.lock() = Some(sampler.clone());
    let spawned = host::spawn("warpgauge-pc", move || {
        let watch = |on| {
            LULL.watch(on);
            session.tracer.watch(Topic::Sampling, on);
            session.tracer.watch(Topic::LateSampling, on);
        };
        watch(true);
        host::as_agent(|| sample(session, cupti, &sampler));
        watch(false);
        *session.sampler.lock() = None;
    });
    if spawned.is_err() {
        *session.sampler.lock() = None;
    }
}

fn sample(session: &Session, cupti: &'static Cupti, sampler: &Sampler) {
    let tracer = &session.tracer;
    let is_dismissed = || sampler.is_dismissed.load(Ordering::Acquire);
    let in_lull = |work: &dyn Fn(&[_])| {
        LULL.during(|on| tracer.watch(Topic::Gate, on), |all| tracer.alone(|| work(all)))
    };
    let start = |&context: &_| {
        session.check(Feature::PcSampling, sampler.start(session, cupti, context));
    };
    loop {
        wait_until(Duration::MAX, || is_dismissed() || LULL.is_worth_trying());
        if is_dismissed() {
            session.notice(Notice::NoLull);
            break;
        }
        if in_lull(&|contexts| contexts.iter().for_each(start)) {
            break;
        }
        wait_until(REST, is_dismissed);
    }
    wait_until(Duration::MAX, is_dismissed);
    while tracer.wants_records() && sampler.is_sampling() && !in_lull(&|_| sampler.stop(session)) {
        std::thread::sleep(REST);
    }
    tracer.alone(|| sampler.finish(session, cupti));
}
