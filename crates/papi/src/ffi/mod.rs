//! Every call into libpapi. All are made on an initialised library, one at a time.

mod abi;
mod catalogue;
mod sets;

use std::ffi::{CStr, CString, c_int, c_ulong};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use libloading::os::unix::{self, RTLD_LOCAL, RTLD_NOW};

use crate::{Error, ErrorKind, LoadError, Version};
use abi::Functions;
pub use sets::SetHandle;

/// PAPI's state is global: a second user's shutdown would free it under the first.
static LOADED: AtomicBool = AtomicBool::new(false);

pub struct Library {
    functions: Mutex<Functions>,
    pub version: Version,
    /// We initialised it, so we shut it down.
    owned: bool,
    first_thread: c_ulong,
    used_by_other_threads: AtomicBool,
}

impl Library {
    pub fn load(path: Option<&Path>, without: &[&str]) -> Result<Self, LoadError> {
        if LOADED.swap(true, Ordering::Acquire) {
            return Err(LoadError::AlreadyLoaded);
        }
        open(path)
            .and_then(|functions| Self::initialise(functions, without))
            .inspect_err(|_| LOADED.store(false, Ordering::Release))
    }

    fn initialise(papi: Functions, without: &[&str]) -> Result<Self, LoadError> {
        // SAFETY: this call is allowed before initialisation.
        let owned = unsafe { (papi.PAPI_is_initialized)() } == 0;
        for name in without.iter().filter_map(|&name| CString::new(name).ok()) {
            // SAFETY: a C string. The call fails harmlessly for a component that is not built in,
            // and once the library is initialised.
            unsafe { (papi.PAPI_disable_component_by_name)(name.as_ptr()) };
        }
        // The only way to learn the version is to offer each: a wrong one is refused at once.
        let mut answers = Version::supported().map(|version| {
            let number = c_int::from(version.major) << 24 | c_int::from(version.minor) << 16;
            // SAFETY: takes a plain number, and `LOADED` keeps our other threads out.
            (version, unsafe { (papi.PAPI_library_init)(number) })
        });
        let (version, code) = answers
            .find(|&(_, code)| code != abi::EINVAL)
            .ok_or_else(|| LoadError::Unsupported("it accepts neither version".into()))?;
        papi.check(code).map_err(LoadError::Init)?;
        if owned {
            // SAFETY: initialised above, and `pthread_self` is the function PAPI's manual asks for.
            papi.check(unsafe { (papi.PAPI_thread_init)(abi::pthread_self) })
                .map_err(LoadError::Init)?;
        }
        Ok(Self {
            functions: Mutex::new(papi),
            version,
            owned,
            first_thread: abi::pthread_self(),
            used_by_other_threads: AtomicBool::new(false),
        })
    }

    fn lock(&self) -> MutexGuard<'_, Functions> {
        if abi::pthread_self() != self.first_thread {
            self.used_by_other_threads.store(true, Ordering::Relaxed);
        }
        let papi = (self.functions.lock()).unwrap_or_else(PoisonError::into_inner);
        // SAFETY: takes nothing, and does nothing for a known thread. Looking an event up crashes
        // on an unknown one.
        unsafe { (papi.PAPI_register_thread)() };
        papi
    }

    fn call(&self, call: impl FnOnce(&Functions) -> c_int) -> Result<(), Error> {
        let papi = self.lock();
        papi.check(call(&papi)).map(drop)
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: every event set holds a reference to `self`, so none is left.
            unsafe { (self.lock().PAPI_shutdown)() };
        }
        // Shutdown leaves a dangling pointer in the local storage of every thread that used PAPI,
        // except the one that calls it. After that it must not be started again.
        LOADED.store(*self.used_by_other_threads.get_mut(), Ordering::Release);
    }
}

fn open(path: Option<&Path>) -> Result<Functions, LoadError> {
    // SAFETY: loading runs the initialisers of libpapi, or of what the operator says is libpapi.
    let open = |name: &Path| unsafe { unix::Library::open(Some(name), RTLD_NOW | RTLD_LOCAL) };
    let library = match path {
        Some(path) => open(path).map_err(|error| error.to_string()),
        None => Version::supported()
            .map(|version| PathBuf::from(format!("libpapi.so.{version}")))
            .chain(["libpapi.so".into()])
            .find_map(|name| open(&name).ok())
            .ok_or_else(|| {
                "the loader finds no libpapi.so.7.*, libpapi.so.6.0 or libpapi.so".into()
            }),
    };
    let library = library.map_err(LoadError::Missing)?;
    let functions =
        Functions::find(&library).map_err(|error| LoadError::Unsupported(error.to_string()))?;
    // Never unloaded: components leave exit handlers and threads behind.
    library.into_raw();
    Ok(functions)
}

impl Functions {
    fn check(&self, code: c_int) -> Result<c_int, Error> {
        let kind = match code {
            0.. => return Ok(code),
            abi::ENOEVNT => ErrorKind::NoSuchEvent,
            abi::EPERM => ErrorKind::Permission,
            abi::ESYS => ErrorKind::System,
            _ => ErrorKind::Other,
        };
        // SAFETY: returns null or a C string that lives until shutdown; it is copied at once.
        let text = unsafe {
            let text = (self.PAPI_strerror)(code);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        };
        let text = text.unwrap_or_else(|| format!("PAPI error {code}"));
        Err(Error::new(kind, text))
    }
}
