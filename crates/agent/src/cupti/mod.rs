//! CUPTI 12 and 13, loaded at run time. Its enums are plain integers here: a newer release may
//! return values that no header of today names.

mod abi;
pub mod barrier;
mod callbacks;
mod handover;
mod sampling;
mod tracing;

use std::error::Error;
use std::ffi::{CStr, c_char};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::{mem, ptr};

use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL};
use warpgauge_wire::{CuptiError, Device, Notice};

use crate::driver::Context;
use crate::record::Version;
pub use callbacks::{Happening, Release, Subscription, Topic};
pub use sampling::{Batch, SampledContext};

/// Calls a function of [`abi::Functions`], and names it in the error.
macro_rules! call {
    ($cupti:expr, $name:ident($($argument:expr),*)) => {
        $cupti.check(stringify!($name), ($cupti.functions.$name)($($argument),*))
    };
}
use call;

/// Lives in the session, so the library is never unloaded.
pub struct Cupti {
    library: Library,
    functions: abi::Functions,
    version: Version,
    tracing_since: AtomicU64,
}

impl Cupti {
    /// Takes the first of `candidates` that loads.
    pub fn load(candidates: &[PathBuf]) -> Result<Self, Notice> {
        let mut reason = None;
        for path in candidates {
            // SAFETY: CUPTI's initialisers may run at any time, also within `cuInit`.
            match unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_LOCAL) } {
                Ok(library) => return Self::bind(library),
                // A file that is there and does not load says more than one that is not.
                Err(error) if reason.is_none() || path.exists() => reason = Some(describe(&error)),
                Err(_) => {}
            }
        }
        let reason = reason.unwrap_or_else(|| "the driver is older than CUDA 12".into());
        Err(Notice::CuptiMissing(reason))
    }

    fn bind(library: Library) -> Result<Self, Notice> {
        let functions = abi::Functions::find(&library);
        let functions = functions.map_err(|error| Notice::CuptiMissing(describe(&error)))?;
        let mut number = 0;
        // SAFETY: a valid place for the number.
        unsafe { (functions.cuptiGetVersion)(&mut number) };
        let version = Version::new(number).ok_or(Notice::CuptiUnsupported { version: number })?;
        Ok(Self { library, functions, version, tracing_since: AtomicU64::new(0) })
    }

    fn check(&self, call: &str, code: abi::Status) -> Result<(), CuptiError> {
        if code == 0 {
            return Ok(());
        }
        let mut text = ptr::null();
        // SAFETY: CUPTI leaves the pointer alone, or sets it to a static string.
        let name = unsafe {
            (self.functions.cuptiGetResultString)(code, &mut text);
            c_text(text).to_string_lossy()
        };
        let name = if name.is_empty() { format!("error {code}") } else { name.into() };
        Err(CuptiError { call: call.into(), code, name })
    }

    /// The time on the clock of the records.
    pub fn now(&self) -> u64 {
        let mut now = 0;
        // SAFETY: a valid place for the time.
        unsafe { (self.functions.cuptiGetTimestamp)(&mut now) };
        now
    }

    pub fn device_of(&self, context: Context) -> Result<Device, CuptiError> {
        let mut device = 0;
        // SAFETY: CUPTI checks the context, and this is a valid place for the number.
        unsafe { call!(self, cuptiGetDeviceId(context, &mut device)) }.map(|()| Device(device))
    }

    fn path(&self) -> Option<PathBuf> {
        warpgauge_interpose::library_of(self.functions.cuptiGetVersion as *const _)
    }

    /// Loads the metrics library that belongs to this CUPTI, so that PAPI finds that one by name,
    /// and returns the path of this CUPTI.
    pub fn share_with_papi(&self) -> Option<PathBuf> {
        let path = self.path()?;
        let metrics = path.parent().unwrap_or(Path::new("")).join("libnvperf_host.so");
        // SAFETY: CUPTI loads the same library when it needs it.
        mem::forget(unsafe { Library::open(Some(metrics), RTLD_LAZY | RTLD_LOCAL) });
        Some(path)
    }
}

fn describe(error: &libloading::Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}

/// # Safety
/// `text` is null, or a C string that lives for `'a`.
unsafe fn c_text<'a>(text: *const c_char) -> &'a CStr {
    // SAFETY: as the caller promises.
    if text.is_null() { c"" } else { unsafe { CStr::from_ptr(text) } }
}
