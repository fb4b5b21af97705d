//! Keeps a peer from parking the thread in the kernel.
//!
//! Anyone can attach a lingering TCP socket to a message. Whoever reads that message, or closes the
//! connection without, drops the socket's last reference and waits for as long as its maker likes.
//! A signal ends the wait.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

/// It has no other use here, and is ignored by default.
const SIGNAL: Signal = Signal::SIGURG;
const PATIENCE: Duration = Duration::from_millis(2);

/// Runs `work` on this thread, and interrupts any system call in it that waits.
pub fn during<T>(work: impl FnOnce() -> T) -> T {
    let timer = start();
    let result = work();
    drop(timer);
    result
}

fn start() -> io::Result<Timer> {
    // An ignored signal would interrupt nothing.
    static HAS_HANDLER: LazyLock<bool> = LazyLock::new(|| {
        signal_hook::flag::register(SIGNAL as i32, Arc::new(AtomicBool::new(false))).is_ok()
    });
    LazyLock::force(&HAS_HANDLER);
    let thread_id = nix::unistd::gettid().as_raw();
    let event =
        SigEvent::new(SigevNotify::SigevThreadId { signal: SIGNAL, thread_id, si_value: 0 });
    let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, event)?;
    timer.set(Expiration::Interval(PATIENCE.into()), TimerSetTimeFlags::empty())?;
    Ok(timer)
}
