//! The agent's state in one process, from its beginning to the process's end.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warpgauge_wire::{CuptiError, Feature, Message, Mode, Notice, Settings};

use crate::buffers::Buffers;
use crate::counters::Counters;
use crate::cupti::{Cupti, Happening};
use crate::host;
use crate::ledger::Ledger;
use crate::reporter::Reporter;
use crate::sampler::Sampler;
use crate::tracer::Tracer;

static SESSION: OnceLock<Session> = OnceLock::new();

/// CUPTI calls back with its own locks held. So `ledger` and `buffers`, which the callbacks need,
/// are never held across a call that could wait for those.
pub struct Session {
    pub settings: Settings,
    pub ledger: Mutex<Ledger>,
    pub buffers: Mutex<Buffers>,
    pub tracer: Tracer,
    pub sampler: Mutex<Option<Arc<Sampler>>>,
    pub counters: Option<Counters>,
    /// The reporter's word that a `full` trace is wanted now.
    pub is_always_tracing: AtomicBool,
    has_cuda: AtomicBool,
    process: u32,
    reporter: OnceLock<Thread>,
    is_ending: AtomicBool,
    has_ended: AtomicBool,
}

/// Starts the agent's thread, unless it runs already. It needs no CUDA.
pub fn begin() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let settings = Settings::from_variables(|name| std::env::var_os(name));
        SESSION.get_or_init(|| Session::new(settings)).start();
    });
}

/// Called within `cuInit`, so that a full trace begins before the first kernel.
pub fn cuda_has_arrived() {
    begin();
    if let Some(session) = Session::current() {
        if session.is_always_tracing.load(Ordering::Acquire) {
            host::as_agent(|| session.tracer.open(session, None));
        }
        session.has_cuda.store(true, Ordering::Release);
        session.wake_reporter();
    }
}

impl Session {
    /// `None` in a forked child, which has none of the threads that hold our locks and CUPTI's.
    pub fn current() -> Option<&'static Self> {
        SESSION.get().filter(|own| own.process == std::process::id())
    }

    fn new(mut settings: Settings) -> Self {
        // A process that outlives its `run` was not meant to be traced for ever.
        if settings.launcher.take_if(|socket| !socket.exists()).is_some() {
            settings.mode = Mode::Dormant;
        }
        // These start with a context, and last as long.
        if settings.mode != Mode::Full {
            (settings.sampling, settings.events) = (None, Vec::new());
        }
        Self {
            ledger: Mutex::new(Ledger::new(settings.timeline && settings.launcher.is_some())),
            buffers: Mutex::default(),
            tracer: Tracer::default(),
            sampler: Mutex::new(settings.sampling.clone().map(Sampler::new).map(Arc::new)),
            counters: (!settings.events.is_empty()).then(Counters::default),
            is_always_tracing: AtomicBool::new(false),
            has_cuda: AtomicBool::new(false),
            process: std::process::id(),
            reporter: OnceLock::new(),
            is_ending: AtomicBool::new(false),
            has_ended: AtomicBool::new(false),
            settings,
        }
    }

    fn start(&'static self) {
        host::keep_panics_quiet();
        let reporter = Reporter::new(self);
        let spawned = host::spawn("warpgauge", move || {
            host::as_agent(|| reporter.run());
            self.is_always_tracing.store(false, Ordering::Release);
            host::as_agent(|| self.tracer.release(self));
            self.has_ended.store(true, Ordering::Release);
        });
        let Ok(reporter) = spawned else {
            return self.is_always_tracing.store(false, Ordering::Release);
        };
        self.reporter.get_or_init(|| reporter.thread().clone());
        host::finish_at_exit();
        if self.settings.mode != Mode::Dormant {
            host::finish_at_immediate_exit();
        }
    }

    pub fn has_cuda(&self) -> bool {
        self.has_cuda.load(Ordering::Acquire)
    }

    pub fn sampler(&self) -> Option<Arc<Sampler>> {
        self.sampler.lock().clone()
    }

    /// Has the PC sampling of a profile end, and waits for that. Says whether it has.
    pub fn dismiss_sampler(&self, patience: Duration) -> bool {
        let late = || self.sampler().filter(|_| self.settings.sampling.is_none());
        late().inspect(|sampler| sampler.is_dismissed.store(true, Ordering::Release));
        wait_until(patience, || late().is_none())
    }

    pub fn notice(&self, notice: Notice) {
        self.ledger.lock().remark(Message::Notice(notice));
    }

    /// Reports a failure.
    pub fn check<T>(&self, feature: Feature, result: Result<T, CuptiError>) -> Option<T> {
        let failed = |error| self.notice(Notice::Failed { feature, error });
        result.map_err(failed).ok()
    }

    /// Called on the program's thread.
    pub fn observe(&'static self, cupti: &'static Cupti, happening: &Happening) {
        if let Happening::ContextCreated(_) = happening {
            // The CUDA runtime has registered its own exit handler by now, and that one destroys
            // the contexts that are to be read a last time.
            static ONCE: Once = Once::new();
            ONCE.call_once(host::finish_at_exit);
        }
        if let Some(counters) = &self.counters {
            counters.observe(self, cupti, happening);
        } else if let Some(sampler) = self.sampler() {
            sampler.observe(self, cupti, happening);
        }
    }

    /// False if there is none.
    pub fn wake_reporter(&self) -> bool {
        self.reporter.get().map(Thread::unpark).is_some()
    }

    pub fn is_ending(&self) -> bool {
        self.is_ending.load(Ordering::Acquire)
    }

    /// Has the reporter send its last messages. Safe in a signal handler.
    pub fn finish(&self, patience: Duration) {
        if self.is_ending.swap(true, Ordering::AcqRel) || !self.wake_reporter() {
            return;
        }
        wait_until(patience, || self.has_ended.load(Ordering::Acquire));
    }
}

/// It polls, and so needs no lock. Says whether the wait was long enough.
pub fn wait_until(patience: Duration, is_done: impl Fn() -> bool) -> bool {
    let began = Instant::now();
    while !is_done() {
        if began.elapsed() >= patience {
            return false;
        }
        thread::sleep((began.elapsed() / 4).min(Duration::from_millis(20)));
    }
    true
}
