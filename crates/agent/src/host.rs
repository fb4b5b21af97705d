//! Living inside somebody else's process: every call into its C library.

use std::cell::Cell;
use std::ffi::{OsStr, c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::thread::{Builder, JoinHandle};
use std::time::Duration;
use std::{io, ptr};

use warpgauge_wire::symbol::STACK_BYTES;

use crate::session::Session;

thread_local! {
    static IS_AGENT: Cell<bool> = const { Cell::new(false) };
}

/// Whether the calls that this thread makes now are the agent's doing and not the program's.
pub fn is_agent() -> bool {
    IS_AGENT.get()
}

/// The way into the agent. No panic comes out, and `errno` is left as it was.
pub fn as_agent<T>(work: impl FnOnce() -> T) -> Option<T> {
    // SAFETY: the address of this thread's `errno` is valid for as long as the thread lives.
    let errno = unsafe { Cell::from_mut(&mut *libc::__errno_location()) };
    let before = (IS_AGENT.replace(true), errno.get());
    let result = catch_unwind(AssertUnwindSafe(work));
    IS_AGENT.set(before.0);
    errno.set(before.1);
    result.ok()
}

static FIRST_PANIC: OnceLock<String> = OnceLock::new();

/// Keeps a panic's message for the report and off the program's stderr. The agent has its own copy
/// of the standard library, so a program in Rust keeps its hook.
pub fn keep_panics_quiet() {
    std::panic::set_hook(Box::new(|panic| _ = FIRST_PANIC.set(panic.to_string())));
}

pub fn first_panic() -> Option<String> {
    FIRST_PANIC.get().cloned()
}

/// As [`as_agent`], but does nothing before the session has begun, or in a forked child.
pub fn in_session<T>(work: impl FnOnce(&'static Session) -> T) -> Option<T> {
    as_agent(|| Session::current().map(work)).flatten()
}

/// Starts a thread to which none of the program's signals can be delivered.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    // PAPI's `cuda` component needs a deep stack too. Untouched pages cost nothing.
    let thread = Builder::new().name(name.into()).stack_size(STACK_BYTES);
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read. The new thread inherits the full mask.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let spawned = thread.spawn(|| as_agent(work).unwrap_or_default());
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        spawned
    }
}

/// Finishes the session at `exit`, before every handler that has been registered so far.
pub fn finish_at_exit() {
    extern "C" fn handler() {
        in_session(|session| session.finish(Duration::from_secs(20)));
    }
    // SAFETY: the agent is never unloaded.
    unsafe { libc::atexit(handler) };
}

/// Also finishes it at `_exit`, which is how the children of Python's `multiprocessing` leave.
pub fn finish_at_immediate_exit() {
    type Exit = extern "C" fn(c_int) -> !;
    static REAL: OnceLock<Exit> = OnceLock::new();

    extern "C" fn replacement(status: c_int) -> ! {
        // This may be a signal handler or the child of a `vfork`, so it takes no lock, allocates
        // nothing, and soon gives up on a thread that needs a lock of the interrupted one.
        if let Some(session) = Session::current() {
            session.finish(Duration::from_secs(3));
        }
        REAL.wait()(status)
    }

    if REAL.get().is_some() {
        return;
    }
    // SAFETY: that is the type of `_exit`, and of its replacement.
    unsafe {
        let real = libc::dlsym(libc::RTLD_NEXT, c"_exit".as_ptr());
        if let Some(real) = mem::transmute::<*mut c_void, Option<Exit>>(real) {
            REAL.get_or_init(|| real);
            let to = replacement as *const c_void;
            warpgauge_interpose::redirect_imports(|_| true, &[(c"_exit", to), (c"_Exit", to)]);
        }
    }
}

/// Changes an environment variable, but only one that is set already.
pub fn replace_variable(name: &str, value: &OsStr) {
    if std::env::var_os(name).is_some() {
        // SAFETY: glibc replaces a value by swapping one pointer and never frees the old string,
        // so other threads may read meanwhile. Only adding a variable moves the array.
        unsafe { std::env::set_var(name, value) };
    }
}

pub fn resource_usage() -> Option<libc::rusage> {
    let mut usage = MaybeUninit::uninit();
    // SAFETY: the structure is read only after the call has filled it.
    unsafe {
        let found = libc::getrusage(libc::RUSAGE_SELF, usage.as_mut_ptr()) == 0;
        found.then(|| usage.assume_init())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_panic_nor_an_error_code_gets_out() {
        std::fs::metadata("/dev/null/x").unwrap_err();
        assert_eq!(as_agent(|| std::fs::metadata("/nonesuch").is_ok() || panic!("a bug")), None);
        assert_eq!(io::Error::last_os_error().raw_os_error(), Some(libc::ENOTDIR));
        assert_eq!((is_agent(), as_agent(is_agent)), (false, Some(true)));
    }
}
