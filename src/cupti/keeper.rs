//! Starts the child process, replaces it with back-off, and accounts for what it costs.

use std::time::{Duration, Instant};

use nix::time::ClockId;
use nix::unistd::Pid;

use super::SPEC;
use super::child::{Question, Reply, Request};
use super::failure::Fault;
use super::process::Process;
use crate::clock::Backoff;
use crate::engine::Shared;
use crate::metrics::Output;
use crate::reading::Cause;

crate::metrics! {
    /// CPU time of the child processes that have talked to CUPTI.
    CPU: Counter "warpgauge_cupti_process_cpu_seconds_total" per "node";
    /// Resident memory of the child process that talks to CUPTI.
    RESIDENT: Gauge "warpgauge_cupti_process_resident_memory_bytes" per "node";
}

/// `cuInit` takes seconds per GPU without persistence mode.
const START_PATIENCE: Duration = Duration::from_secs(60);
/// A start costs half a second of CPU.
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

/// For a pause, the exit or a profile.
pub fn must_let_go(shared: &Shared) -> bool {
    shared.is_stopping(SPEC.name) || shared.monitor.is_claimed()
}

pub struct Keeper {
    running: Option<(Process, Instant)>,
    /// Killed, but stuck in the driver. No other is started beside it.
    dying: Option<Process>,
    backoff: Backoff,
    earlier_cpu: Duration,
    current_cpu: Duration,
}

impl Default for Keeper {
    fn default() -> Self {
        Self {
            running: None,
            dying: None,
            backoff: Backoff::up_to(LONGEST_BACKOFF),
            earlier_cpu: Duration::ZERO,
            current_cpu: Duration::ZERO,
        }
    }
}

impl Keeper {
    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Whether the process has ended by itself, or it is time to start one.
    pub fn needs_attention(&mut self, now: Instant) -> bool {
        match &mut self.running {
            Some((process, _)) => process.has_ended(),
            None => self.backoff.allows(now),
        }
    }

    /// Starts a process for `request` if there is none.
    pub fn ask(&mut self, shared: &Shared, request: &Request, question: &Question) -> Reply {
        let (process, patience) = match &mut self.running {
            Some((process, _)) => (process, shared.options.call_timeout),
            None => {
                if self.dying.take_if(Process::has_ended).is_none() && self.dying.is_some() {
                    return Err(Fault::Hung.with("the last process is stuck in the driver"));
                }
                let process = Process::spawn(request).map_err(|error| {
                    Fault::Crashed.with(format!("cannot start the process: {error}"))
                })?;
                (&mut self.running.insert((process, Instant::now())).0, START_PATIENCE)
            }
        };
        process.ask(question, patience, || !must_let_go(shared))
    }

    /// Stops a process that is of no use, and puts off the next.
    pub fn give_up(&mut self) {
        if self.running.as_ref().is_some_and(|(_, started)| started.elapsed() > LONGEST_BACKOFF) {
            self.backoff.reset();
        }
        self.end_process();
        self.backoff.fail(Instant::now());
    }

    /// False while a process still holds the GPUs.
    pub fn stop(&mut self) -> bool {
        self.end_process();
        self.backoff.reset();
        self.dying.take_if(Process::has_ended);
        self.dying.is_none()
    }

    fn end_process(&mut self) {
        if let Some((mut process, _)) = self.running.take() {
            self.earlier_cpu += std::mem::take(&mut self.current_cpu);
            self.dying = (!process.stop()).then_some(process);
        }
    }

    pub fn emit(&mut self, out: &mut Output) {
        let Some((process, _)) = &self.running else { return };
        let pid = process.id().cast_signed();
        let cpu = ClockId::pid_cpu_clock_id(Pid::from_raw(pid)).and_then(ClockId::now);
        self.current_cpu = cpu.map_or(self.current_cpu, Duration::from);
        let total = (self.earlier_cpu + self.current_cpu).as_secs_f64();
        out.put(&CPU, (), cpu.map(|_| total).map_err(|_| Cause::NO_DATA));
        let memory = procfs::process::Process::new(pid).and_then(|process| process.statm());
        let resident = memory.map(|memory| (memory.resident * procfs::page_size()) as f64);
        out.put(&RESIDENT, (), resident.map_err(|_| Cause::NO_DATA));
    }
}
