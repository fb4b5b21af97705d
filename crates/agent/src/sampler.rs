//! PC sampling: where the GPU's warps are, and what they wait for.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use warpgauge_wire::{CuptiError, Device, Feature, Instruction, Loss, Message, Notice, Sampling};

use crate::cupti::{Batch, Cupti, Happening, SampledContext};
use crate::driver::{self, Context};
use crate::session::Session;
use crate::source::Sources;

/// How long the program's thread waits for the agent's to finish a flush. The wait has a limit
/// because the program holds locks of the driver meanwhile.
const PATIENCE: Duration = Duration::from_secs(5);
const LOOKUP_TIME_PER_FLUSH: Duration = Duration::from_millis(50);
const LOOKUP_TIME_AT_END: Duration = Duration::from_secs(1);
/// Tracing's own code has no name either, and takes 5% of the samples in a training step.
const NOTABLE_UNNAMED_PERCENT: u64 = 10;

pub struct Sampler {
    wanted: Sampling,
    /// `None` once stopped. The hardware samples one context on each GPU.
    contexts: Mutex<Option<Vec<(Device, SampledContext)>>>,
    sources: Sources,
    has_unloaded: AtomicBool,
    samples: AtomicU64,
    unnamed_samples: AtomicU64,
    /// Tells the thread that samples for a profile to stop.
    pub is_dismissed: AtomicBool,
}

impl Sampler {
    pub fn new(wanted: Sampling) -> Self {
        Self {
            wanted,
            contexts: Mutex::new(Some(Vec::new())),
            sources: Sources::default(),
            has_unloaded: AtomicBool::new(false),
            samples: AtomicU64::new(0),
            unnamed_samples: AtomicU64::new(0),
            is_dismissed: AtomicBool::new(false),
        }
    }

    pub fn observe(&self, session: &Session, cupti: &'static Cupti, happening: &Happening) {
        match *happening {
            Happening::ContextCreated(context) => {
                session.check(Feature::PcSampling, self.start(session, cupti, context));
            }
            Happening::ContextEnding(context) => self.end(session, |found| found == context),
            Happening::ModuleUnloading => self.has_unloaded.store(true, Ordering::Relaxed),
            Happening::Module { id, cubin } => {
                // A new module may take the addresses of the old one's unread samples.
                if self.has_unloaded.swap(false, Ordering::Relaxed) {
                    self.drain(session);
                }
                self.sources.add_module(id, cubin);
            }
            _ => {}
        }
    }

    pub fn start(
        &self,
        session: &Session,
        cupti: &'static Cupti,
        context: Context,
    ) -> Result<(), CuptiError> {
        let device = cupti.device_of(context)?;
        if self.wanted.gpu.is_some() && self.wanted.gpu != driver::uuid_text(device) {
            return Ok(());
        }
        let mut contexts = self.contexts.try_lock_for(PATIENCE);
        if let Some(Some(contexts)) = contexts.as_deref_mut()
            && contexts.iter().all(|(sampled, _)| *sampled != device)
        {
            contexts.push((device, cupti.sample(context, self.wanted.rate)?));
            session.notice(Notice::Sampling(device));
        }
        Ok(())
    }

    pub fn flush(&self, session: &Session, cupti: &Cupti) {
        self.drain(session);
        self.look_up_sources(session, cupti, LOOKUP_TIME_PER_FLUSH);
    }

    fn drain(&self, session: &Session) {
        if let Some(Some(contexts)) = self.contexts.try_lock_for(PATIENCE).as_deref_mut() {
            for (device, sampled) in contexts {
                let drained = sampled.drain(|batch| self.record(session, *device, batch));
                session.check(Feature::PcSampling, drained);
            }
        }
    }

    pub fn is_sampling(&self) -> bool {
        self.contexts.lock().as_ref().is_some_and(|contexts| !contexts.is_empty())
    }

    /// CUPTI waits for the GPU here, and for as long as the program keeps launching.
    pub fn stop(&self, session: &Session) {
        self.end(session, |_| true);
        *self.contexts.lock() = None;
    }

    pub fn finish(&self, session: &Session, cupti: &Cupti) {
        self.stop(session);
        self.look_up_sources(session, cupti, LOOKUP_TIME_AT_END);
        let [unnamed, all] =
            [&self.unnamed_samples, &self.samples].map(|it| it.swap(0, Ordering::Relaxed));
        let percent = (100 * unnamed).checked_div(all).unwrap_or(0);
        if percent >= NOTABLE_UNNAMED_PERCENT {
            session.notice(Notice::UnnamedSamples { percent });
        }
    }

    fn end(&self, session: &Session, which: impl Fn(Context) -> bool) {
        let mut contexts = self.contexts.try_lock_for(PATIENCE);
        if let Some(Some(contexts)) = contexts.as_deref_mut() {
            for (device, sampled) in contexts.extract_if(.., |(_, it)| which(it.context)) {
                let ended = sampled.end(|batch| self.record(session, device, batch));
                session.check(Feature::PcSampling, ended);
            }
        }
    }

    fn record(&self, session: &Session, device: Device, batch: Batch) {
        self.samples.fetch_add(batch.total, Ordering::Relaxed);
        self.unnamed_samples.fetch_add(batch.unnamed, Ordering::Relaxed);
        let mut ledger = session.ledger.lock();
        ledger.lose(Loss::DroppedSamples, batch.dropped);
        for sample in batch.instructions {
            let at = Instruction {
                kernel: ledger.names.id(sample.function.to_bytes()),
                module: sample.module,
                offset: Some(sample.offset),
            };
            ledger.add_stalls(device, at, &sample.stalls);
            let samples = sample.stalls.iter().map(|(_, count)| count).sum();
            self.sources.want(at, sample.function, samples);
        }
    }

    fn look_up_sources(&self, session: &Session, cupti: &Cupti, time: Duration) {
        for (of, (file, line)) in self.sources.look_up(cupti, time) {
            session.ledger.lock().remark(Message::Source { of, file, line });
        }
    }
}
