//! A profile that was ordered of a running program.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use warpgauge_wire::daemon::ProfileOrder;
use warpgauge_wire::{Feature, Notice, Sampling, SamplingRate};

use crate::cupti::{Cupti, Topic};
use crate::host;
use crate::lull::LULL;
use crate::report::Report;
use crate::sampler::Sampler;
use crate::session::Session;
use crate::tracer::Phase;

/// How long the clock waits for PC sampling to begin.
const TIME_TO_BEGIN: Duration = Duration::from_secs(2);
/// How long the report waits for work that was launched in its time, and for sampling to end.
const TIME_TO_END: Duration = Duration::from_secs(3);
/// After an attempt at a lull that held the program up in vain.
const REST: Duration = Duration::from_secs(10);

pub struct Profile {
    pub report: Report,
    length: Duration,
    stage: Stage,
    sampling: Option<LateSampling>,
}

#[derive(Clone, Copy)]
enum Stage {
    Preparing { until: Instant },
    Running { until: Instant },
    Ending { until: Instant },
}

impl Profile {
    pub fn begin(
        session: &'static Session,
        order: ProfileOrder,
        mut report: Report,
    ) -> Option<Self> {
        let has_monitor = session.sampler().is_some() || session.counters.is_some();
        if order.sampling.is_some() && has_monitor {
            report.refuse(Notice::Busy);
            return None;
        }
        session.tracer.try_again();
        let cupti = session.has_cuda().then(|| session.tracer.claim(session)).flatten();
        if let Some(why) = session.tracer.refusal() {
            let is_taken = matches!(why, Notice::HandedOver { .. });
            report.refuse(if is_taken { Notice::CuptiTaken } else { why });
            return None;
        }
        let sampling = cupti.zip(order.sampling);
        Some(Self {
            report,
            length: order.length,
            stage: Stage::Preparing { until: Instant::now() + TIME_TO_BEGIN },
            sampling: sampling.and_then(|(cupti, rate)| LateSampling::begin(session, cupti, rate)),
        })
    }

    pub fn is_running(&self) -> bool {
        matches!(self.stage, Stage::Running { .. })
    }

    /// Gives the time by which to call again, or `None` when the profile is over. `is_traced_anyway`
    /// says that tracing does not end with it.
    pub fn advance(&mut self, session: &Session, is_traced_anyway: bool) -> Option<Instant> {
        let now = Instant::now();
        let soon = now + Duration::from_millis(20);
        let is_cut_short = self.report.is_unwanted() || session.tracer.refusal().is_some();
        match self.stage {
            Stage::Preparing { until } => {
                let is_ready = self.sampling.as_ref().is_none_or(LateSampling::has_begun);
                if is_ready || is_cut_short || now >= until {
                    self.report.restart_clock();
                    self.stage = Stage::Running { until: now + self.length };
                }
            }
            Stage::Running { until } if now < until && !is_cut_short => return Some(until),
            Stage::Running { .. } => {
                self.report.stop_clock();
                self.sampling.as_mut().map(|sampling| sampling.go_on.take());
                self.stage = Stage::Ending { until: now + TIME_TO_END };
            }
            Stage::Ending { until } => {
                session.tracer.flush(session);
                let is_drained = is_traced_anyway || session.tracer.phase() == Phase::Off;
                let has_stopped = self.sampling.as_ref().is_none_or(|it| it.thread.is_finished());
                if (is_drained && has_stopped) || now >= until {
                    return None;
                }
            }
        }
        Some(soon)
    }
}

/// PC sampling, begun and ended in lulls. It has a thread of its own, which waits for the GPU.
struct LateSampling {
    thread: JoinHandle<()>,
    /// Dropped to end it.
    go_on: Option<mpsc::Sender<()>>,
    /// Its other end is dropped when sampling has begun, or failed to.
    beginning: mpsc::Receiver<()>,
}

impl LateSampling {
    fn begin(session: &'static Session, cupti: &'static Cupti, rate: SamplingRate) -> Option<Self> {
        let sampler = Arc::new(Sampler::new(Sampling { rate, gpu: None }));
        let ((go_on, end), (begun, beginning)) = (mpsc::channel(), mpsc::channel());
        *session.sampler.lock() = Some(sampler.clone());
        let spawned = host::spawn("warpgauge-pc", move || {
            let watch = |on| {
                LULL.watch(on);
                session.tracer.watch(Topic::Sampling, on);
                session.tracer.watch(Topic::LateSampling, on);
            };
            watch(true);
            host::as_agent(|| sample(session, cupti, &sampler, begun, &end));
            watch(false);
            *session.sampler.lock() = None;
        });
        let thread = spawned.inspect_err(|_| *session.sampler.lock() = None).ok()?;
        Some(Self { thread, go_on: Some(go_on), beginning })
    }

    fn has_begun(&self) -> bool {
        self.beginning.try_recv() == Err(TryRecvError::Disconnected)
    }
}

fn sample(
    session: &Session,
    cupti: &'static Cupti,
    sampler: &Sampler,
    begun: mpsc::Sender<()>,
    end: &mpsc::Receiver<()>,
) {
    let gate = |on| session.tracer.watch(Topic::Gate, on);
    let start =
        |context| _ = session.check(Feature::PcSampling, sampler.start(session, cupti, context));
    let mut pause = Duration::from_millis(20);
    loop {
        if end.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
            session.notice(Notice::NoLull);
            break;
        }
        if LULL.is_worth_trying() {
            if LULL.during(gate, |all| session.tracer.alone(|| all.iter().copied().for_each(start)))
            {
                break;
            }
            pause = REST;
        }
    }
    drop(begun);
    end.recv().ok();
    let stop = |_: &[_]| session.tracer.alone(|| sampler.stop(session));
    while sampler.is_sampling() && !LULL.during(gate, stop) {
        std::thread::sleep(REST);
    }
    session.tracer.alone(|| sampler.finish(session, cupti));
}
