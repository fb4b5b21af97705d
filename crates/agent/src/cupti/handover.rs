//! Steps aside when the program starts a profiler of its own.
//!
//! CUPTI has one set of buffer callbacks and does not say when they are replaced: the newcomer is
//! handed buffers that it does not know, and loses its records. So the calls with which a profiler
//! begins are routed through here, and the agent lets go just before the first of them.

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;

use super::{Cupti, abi};
use crate::host;

/// None of the calls has more than four arguments, all of them passed in integer registers.
type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> abi::Status;

const CALLS: [(&CStr, Function); 10] = [
    (c"cuptiSubscribe", intercept::<0>),
    (c"cuptiSubscribe_v2", intercept::<1>),
    (c"cuptiActivityRegisterCallbacks", intercept::<2>),
    (c"cuptiActivityRegisterCallbacks_v2", intercept::<3>),
    (c"cuptiActivityRegisterTimestampCallback", intercept::<4>),
    (c"cuptiActivityEnable", intercept::<5>),
    (c"cuptiActivityEnable_v2", intercept::<6>),
    (c"cuptiActivityEnableAndDump", intercept::<7>),
    (c"cuptiActivityEnableContext", intercept::<8>),
    (c"cuptiFinalize", intercept::<9>),
];

static REAL: [OnceLock<Function>; CALLS.len()] = [const { OnceLock::new() }; CALLS.len()];

unsafe extern "C" fn intercept<const CALL: usize>(a: usize, b: usize, c: usize, d: usize) -> u32 {
    if !host::is_agent() {
        let call = CALLS[CALL].0;
        host::in_session(|session| session.tracer.hand_over(session, &call.to_string_lossy()));
    }
    // SAFETY: this is the program's own call, with its own arguments.
    unsafe { REAL[CALL].wait()(a, b, c, d) }
}

impl Cupti {
    pub fn step_aside_for_other_users(&self) {
        let mut redirects = Vec::new();
        for ((name, intercept), slot) in CALLS.into_iter().zip(&REAL) {
            // SAFETY: see `Function`. The replacement passes everything on.
            unsafe {
                if let Ok(real) = self.library.get::<Function>(name.to_bytes_with_nul()) {
                    let real = *slot.get_or_init(|| *real) as *const c_void;
                    warpgauge_interpose::redirect_export(real, intercept as *const c_void);
                    redirects.push((name, intercept as *const c_void));
                }
            }
        }
        // SAFETY: as above.
        unsafe { warpgauge_interpose::redirect_imports(|_| true, &redirects) };
    }
}
