//! Keeps a running program's threads out of CUPTI while the agent subscribes.
//!
//! `cuptiSubscribe` marks its table of callbacks as ready before it allocates it. A thread that the
//! driver sends into CUPTI in between, as for each node of a new graph, reads a null pointer. Until
//! that call returns there is no callback in which to hold a thread. But the first thing that CUPTI
//! does on one is to ask for its thread's state, with no lock held, so it is held there.

use std::ffi::c_void;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::Cupti;
use crate::host;
use crate::session::wait_until;

type Lookup = unsafe extern "C" fn(libc::pthread_key_t) -> *mut c_void;

/// For threads that are in CUPTI already.
const GRACE: Duration = Duration::from_millis(20);
/// In case a held thread has a lock that the agent needs.
const PATIENCE: Duration = Duration::from_millis(500);

static IS_SHUT: AtomicBool = AtomicBool::new(false);

impl Cupti {
    pub fn with_program_held<T>(&self, work: impl FnOnce() -> T) -> T {
        // Any first call attaches CUPTI to the driver, which needs locks that a held thread may have.
        // SAFETY: a valid place for the answer.
        unsafe { (self.functions.cuptiGetThreadIdType)(&mut 0) };
        self.route_lookups(lookup_when_open);
        IS_SHUT.store(true, Ordering::SeqCst);
        std::thread::sleep(GRACE);
        let result = work();
        IS_SHUT.store(false, Ordering::SeqCst);
        self.route_lookups(libc::pthread_getspecific);
        result
    }

    fn route_lookups(&self, to: Lookup) {
        let own = self.path();
        let is_cupti = |library: &Path| own.as_deref() == Some(library);
        let redirect = (c"pthread_getspecific", to as *const c_void);
        // SAFETY: `Lookup` is that function's type, and the agent is never unloaded.
        unsafe { warpgauge_interpose::redirect_imports(is_cupti, &[redirect]) };
    }
}

unsafe extern "C" fn lookup_when_open(key: libc::pthread_key_t) -> *mut c_void {
    let is_open = || !IS_SHUT.load(Ordering::SeqCst);
    if !host::is_agent() && host::as_agent(|| wait_until(PATIENCE, is_open)) == Some(false) {
        IS_SHUT.store(false, Ordering::SeqCst);
    }
    // SAFETY: this is CUPTI's own call, with its own key.
    unsafe { libc::pthread_getspecific(key) }
}
