//! The tasks and workers of a StarPU program.
//!
//! The agent reads its own clock where StarPU's profiling reads StarPU's. It writes to no task and
//! leaves that profiling as it is: switching it on, or reading a worker's figures, would change what
//! the program reads.

#[allow(unsafe_code)]
mod hooks;
mod queue;
mod tally;
mod worker;

use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use warpgauge_wire::{Message, Mode, Notice, Settings};

use crate::session;
use hooks::{Starpu, Task};
use queue::Queue;
use tally::Tally;
use worker::Worker;

const MAX_WORKERS: usize = 1024;

/// On cache lines of its own, since each has a thread that writes to it. The box keeps an empty
/// seat all zeros, and so out of the library's file.
#[repr(align(128))]
struct Seat(Mutex<Option<Box<Worker>>>);

/// By StarPU's number. A seat is locked after `UNSENT`, never before.
static SEATS: [Seat; MAX_WORKERS] = [const { Seat(Mutex::new(None)) }; MAX_WORKERS];
static SEATS_IN_USE: AtomicUsize = AtomicUsize::new(0);
static UNSENT: Mutex<Tally> = Mutex::new(Tally::new());
static QUEUE: Queue = Queue::new();
/// Between StarPU's start and its shutdown, of which a program may have several.
static IS_RUNNING: AtomicBool = AtomicBool::new(false);

/// Hooks the StarPU that the process has loaded, if any. A dormant agent hooks nothing.
pub fn attach() {
    static ONCE: Once = Once::new();
    let Some(library) = hooks::loaded_library() else {
        return;
    };
    if Settings::from_variables(|name| std::env::var_os(name)).mode != Mode::Dormant {
        ONCE.call_once(|| {
            if let Err(reason) = hooks::install(&library) {
                let library = library.display().to_string();
                UNSENT.lock().notice = Some(Notice::StarpuUnsupported { library, reason });
                session::begin();
            }
        });
    }
}

/// What has happened since the last call. A task that is still running counts for its worker.
pub fn take() -> Vec<Message> {
    let mut unsent = UNSENT.lock();
    for seat in seats_in_use() {
        if let Some(worker) = seat.0.lock().as_mut() {
            worker.hand_in(&mut unsent, Instant::now());
        }
    }
    unsent.take()
}

fn seats_in_use() -> &'static [Seat] {
    &SEATS[..SEATS_IN_USE.load(Ordering::Acquire)]
}

fn started(starpu: &Starpu) {
    if IS_RUNNING.load(Ordering::Acquire) {
        return;
    }
    session::begin();
    let _one_at_a_time = UNSENT.lock();
    if !IS_RUNNING.load(Ordering::Acquire) {
        let count = starpu.worker_count().min(MAX_WORKERS);
        for (number, seat) in SEATS[..count].iter().enumerate() {
            *seat.0.lock() = Some(Worker::new(starpu.worker_name(number), Instant::now()).into());
        }
        SEATS_IN_USE.store(count, Ordering::Release);
        IS_RUNNING.store(true, Ordering::Release);
    }
}

fn stopped() {
    let mut unsent = UNSENT.lock();
    IS_RUNNING.store(false, Ordering::Release);
    for mut worker in seats_in_use().iter().filter_map(|seat| seat.0.lock().take()) {
        worker.hand_in(&mut unsent, Instant::now());
    }
}

fn submitted(starpu: &Starpu, task: Task) {
    // The start is missed if the agent came with CUDA, or the program calls `starpu_initialize`.
    started(starpu);
    QUEUE.enter(task.address(), Instant::now());
}

/// `task` is `None` for the workers that only help with a parallel task.
fn began(starpu: &Starpu, task: Option<Task>) {
    let submitted = task.and_then(|task| QUEUE.entry(task.address()));
    with_worker(starpu, |worker, now| worker.begin(submitted, now));
}

fn ended(starpu: &Starpu, task: Option<Task>) {
    let codelet = task.as_ref().map(|task| starpu.codelet_name(task));
    let end = with_worker(starpu, |worker, now| worker.end(codelet, now));
    // StarPU submits a regenerated task again by a way that cannot be hooked in every version.
    if let Some((task, end)) = task.zip(end) {
        QUEUE.enter(task.address(), end);
    }
}

/// The clock is read under the lock, so that a worker never sees it go back.
fn with_worker(starpu: &Starpu, work: impl FnOnce(&mut Worker, Instant)) -> Option<Instant> {
    let mut seat = SEATS.get(starpu.current_worker()?)?.0.lock();
    let now = Instant::now();
    work(seat.as_mut()?, now);
    Some(now)
}
