//! Makes a moment in which a running program is outside the driver and its GPUs are idle.
//!
//! CUPTI needs one to switch PC sampling: it synchronises the context, which hangs if another
//! thread keeps launching, and spoils a graph that is being captured.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::driver::{self, Context};

/// How long the program is held at most. Its running kernels may be waiting for its next call.
const PATIENCE: Duration = Duration::from_secs(5);
/// For calls that began before they were watched.
const GRACE: Duration = Duration::from_millis(20);
/// A capture that began before it could be seen is taken to be over after this long with no node.
const OLD_CAPTURE: Duration = Duration::from_millis(300);

pub static LULL: Lull = Lull {
    is_watching: AtomicBool::new(false),
    state: Mutex::new(State::NEW),
    opened: Condvar::new(),
};

thread_local! {
    /// The closing in which this thread entered the driver, and how deep it is.
    static INSIDE: Cell<(u64, u32)> = const { Cell::new((0, 0)) };
}

pub struct Lull {
    /// Spares each launch the lock.
    is_watching: AtomicBool,
    state: Mutex<State>,
    opened: Condvar,
}

struct State {
    /// Those in which the program has launched.
    contexts: Vec<Context>,
    captures: usize,
    /// The last sign of a capture whose beginning was not seen.
    old_capture: Option<Instant>,
    /// Counts the times that the gate has begun to close.
    closing: u64,
    gate: Gate,
    threads_inside: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Gate {
    Open,
    /// Calls are counted, and pass.
    Counting,
    Shut {
        until: Instant,
    },
}

impl State {
    const NEW: Self = Self {
        contexts: Vec::new(),
        captures: 0,
        old_capture: None,
        closing: 0,
        gate: Gate::Open,
        threads_inside: 0,
    };

    fn may_be_capturing(&self) -> bool {
        self.captures > 0 || self.old_capture.is_some_and(|sign| sign.elapsed() < OLD_CAPTURE)
    }

    fn is_shut(&self) -> bool {
        matches!(self.gate, Gate::Shut { until } if Instant::now() < until)
    }
}

/// What the program's threads say.
impl Lull {
    /// With the context, if the call is a launch. Waits while the gate is shut.
    pub fn enter(&self, launch: Option<Context>) {
        if !self.is_watching.load(Ordering::Acquire) {
            return;
        }
        let mut state = self.state.lock();
        if let Some(context) = launch.filter(|it| it.0 != 0 && !state.contexts.contains(it)) {
            state.contexts.push(context);
        }
        match INSIDE.get() {
            (closing, depth @ 1..) if closing == state.closing => INSIDE.set((closing, depth + 1)),
            _ => {
                // A capture is let run to its end.
                while let Gate::Shut { until } = state.gate
                    && state.captures == 0
                    && !self.opened.wait_until(&mut state, until).timed_out()
                {}
                if state.gate != Gate::Open {
                    state.threads_inside += 1;
                    INSIDE.set((state.closing, 1));
                }
            }
        }
    }

    pub fn leave(&self) {
        let (closing, depth @ 1..) = INSIDE.get() else { return };
        INSIDE.set((closing, depth - 1));
        let mut state = self.state.lock();
        if depth == 1 && closing == state.closing {
            state.threads_inside -= 1;
        }
    }

    pub fn note_capture(&self) {
        self.state.lock().captures += 1;
        self.opened.notify_all();
    }

    pub fn note_capture_end(&self) {
        let mut state = self.state.lock();
        (state.captures, state.old_capture) = (state.captures.saturating_sub(1), None);
    }

    pub fn note_graph_node(&self) {
        let mut state = self.state.lock();
        if state.captures == 0 && state.may_be_capturing() {
            state.old_capture = Some(Instant::now());
        }
    }

    pub fn forget(&self, context: Context) {
        self.state.lock().contexts.retain(|&other| other != context);
    }
}

impl Lull {
    /// Call this once launches, captures and graph nodes are being reported, and when no longer.
    pub fn watch(&self, on: bool) {
        let mut state = self.state.lock();
        let closing = state.closing + 1;
        *state = State { old_capture: Some(Instant::now()), closing, ..State::NEW };
        self.is_watching.store(on, Ordering::Release);
        self.opened.notify_all();
    }

    pub fn is_worth_trying(&self) -> bool {
        let state = self.state.lock();
        let is_in_old_capture = state.captures == 0 && state.may_be_capturing();
        !(state.contexts.is_empty() || is_in_old_capture)
    }

    /// Runs `work` on the program's contexts in a lull, if one can be made. It blocks for as long
    /// as a kernel runs. `report_every_call` switches the callbacks that the gate needs.
    pub fn during(
        &self,
        report_every_call: impl Fn(bool) -> bool,
        work: impl FnOnce(&[Context]),
    ) -> bool {
        let mut state = self.state.lock();
        (state.closing, state.gate, state.threads_inside) = (state.closing + 1, Gate::Counting, 0);
        drop(state);
        let contexts = report_every_call(true).then(|| self.quieten()).flatten();
        contexts.as_deref().map(work);
        self.state.lock().gate = Gate::Open;
        self.opened.notify_all();
        report_every_call(false);
        contexts.is_some()
    }

    fn quieten(&self) -> Option<Vec<Context>> {
        sleep(GRACE);
        self.state.lock().gate = Gate::Shut { until: Instant::now() + PATIENCE };
        let contexts = loop {
            let state = self.state.lock();
            state.is_shut().then_some(())?;
            if state.threads_inside == 0 && !state.may_be_capturing() {
                break state.contexts.clone();
            }
            drop(state);
            sleep(Duration::from_micros(200));
        };
        // Our own wait for the GPU holds no lock that the program needs, as CUPTI's would.
        for &context in &contexts {
            self.state.lock().is_shut().then_some(())?;
            driver::synchronise(context)?;
        }
        sleep(GRACE);
        let mut state = self.state.lock();
        state.is_shut().then_some(())?;
        state.gate = Gate::Shut { until: Instant::now() + PATIENCE };
        Some(contexts)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use super::*;

    #[test]
    fn a_lull_has_no_call_and_no_capture_in_it() {
        let (calls, is_capturing, is_over) =
            (AtomicU64::new(0), AtomicBool::new(false), AtomicBool::new(false));
        let call = |work: &dyn Fn()| {
            LULL.enter(None);
            sleep(Duration::from_micros(100));
            calls.fetch_add(1, Ordering::SeqCst);
            work();
            LULL.leave();
        };
        LULL.watch(true);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Ordering::SeqCst) {
                    call(&|| (is_capturing.store(true, Ordering::SeqCst), LULL.note_capture()).0);
                    (0..5).for_each(|_| call(&|| {}));
                    call(&|| {
                        (is_capturing.store(false, Ordering::SeqCst), LULL.note_capture_end()).0
                    });
                }
            });
            let mut seen = Vec::new();
            for _ in 0..5 {
                LULL.during(
                    |_| true,
                    |_| {
                        let before = calls.load(Ordering::SeqCst);
                        sleep(Duration::from_millis(5));
                        let passed = calls.load(Ordering::SeqCst) - before;
                        seen.push((passed, is_capturing.load(Ordering::SeqCst)));
                    },
                );
            }
            is_over.store(true, Ordering::SeqCst);
            assert_eq!(seen, [(0, false); 5]);
        });
    }
}
