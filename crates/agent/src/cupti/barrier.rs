//! Holds a running program's threads for a moment, while CUPTI is in no state to meet them.

use std::ffi::c_void;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::Cupti;
use crate::host;
use crate::session::wait_until;

type Lookup = unsafe extern "C" fn(libc::pthread_key_t) -> *mut c_void;

/// For threads that are past the barrier already.
const GRACE: Duration = Duration::from_millis(20);
/// In case the agent's work waits for a thread that is held.
const PATIENCE: Duration = Duration::from_millis(500);

/// At the start of every launch that is called back.
pub static LAUNCHES: Barrier = Barrier { is_shut: AtomicBool::new(false) };
static INTO_CUPTI: Barrier = Barrier { is_shut: AtomicBool::new(false) };

pub struct Barrier {
    is_shut: AtomicBool,
}

/// Opens the barrier on drop.
pub struct Shut(&'static Barrier);

impl Barrier {
    pub fn shut(&'static self) -> Shut {
        self.is_shut.store(true, Ordering::SeqCst);
        std::thread::sleep(GRACE);
        Shut(self)
    }

    pub fn pass(&self) {
        let is_open = || !self.is_shut.load(Ordering::SeqCst);
        if !is_open() && !wait_until(PATIENCE, is_open) {
            self.is_shut.store(false, Ordering::SeqCst);
        }
    }
}

impl Drop for Shut {
    fn drop(&mut self) {
        self.0.is_shut.store(false, Ordering::SeqCst);
    }
}

impl Cupti {
    /// Does `work` with no thread of the program's in CUPTI.
    ///
    /// `cuptiSubscribe` marks its table of callbacks as ready before it allocates it. A thread that
    /// the driver sends into CUPTI in between, as for each node of a new graph, reads a null
    /// pointer. There is no callback yet in which to hold that thread. But the first thing that
    /// CUPTI does on it is to look up its state, with no lock taken, so it is held there.
    pub fn with_program_held<T>(&self, work: impl FnOnce() -> T) -> T {
        // The first call attaches CUPTI to the driver, whose locks a held thread may have.
        // SAFETY: a valid place for the answer.
        unsafe { (self.functions.cuptiGetThreadIdType)(&mut 0) };
        self.route_lookups(lookup_when_open);
        let shut = INTO_CUPTI.shut();
        let result = work();
        drop(shut);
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
    if !host::is_agent() {
        host::as_agent(|| INTO_CUPTI.pass());
    }
    // SAFETY: this is CUPTI's own call, with its own key.
    unsafe { libc::pthread_getspecific(key) }
}
