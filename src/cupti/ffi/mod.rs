//! Every call into CUPTI and the CUDA driver. The daemon itself makes none: see `child.rs`.

mod abi;
mod chip;
#[cfg(test)]
mod layout_tests;
mod sampler;

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::path::Path;
use std::ptr::null;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use super::failure::{Failure, Fault};
use abi::Call;
pub use chip::{Catalogue, Chip, MetricKind};
pub use sampler::{Sample, Sampler};

/// The libraries stay loaded for as long as the process lives.
#[derive(Clone, Copy)]
pub struct Cupti {
    library: &'static Library,
    driver: Option<&'static Library>,
}

/// A GPU as CUDA numbers it.
#[derive(Clone, Copy)]
pub struct Device(usize);

impl Cupti {
    /// Loads `path`, or else the newest CUPTI that the driver can run.
    pub fn load(path: Option<&Path>) -> Result<Self, Failure> {
        let driver = open(Path::new("libcuda.so.1")).ok();
        let library = match path {
            Some(path) => open(path),
            None if driver.and_then(driver_major_version) == Some(12) => {
                open(Path::new("libcupti.so.12"))
            }
            None => open(Path::new("libcupti.so.13")).or_else(|first| {
                open(Path::new("libcupti.so.12")).map_err(|second| format!("{first}; {second}"))
            }),
        };
        let library = library.map_err(|error| Fault::NoLibrary.with(error))?;
        let cupti = Self { library, driver };
        let anchor = cupti
            .function::<abi::cuptiPmSamplingEnable>()
            .and(cupti.function::<abi::cuptiProfilerHostInitialize>())?;
        load_metric_library(anchor as *const _);
        Ok(cupti)
    }

    /// Makes the chip descriptions available. Without a driver this fails, yet up to CUPTI 13.0
    /// they are available afterwards.
    pub fn initialise(self) -> Result<(), Failure> {
        // SAFETY: the structure has no fields of its own.
        unsafe { self.call(&mut abi::cuptiProfilerInitialize::new()) }
    }

    /// Calls `cuInit`, which cannot be undone. Gives each GPU's UUID as 16 bytes.
    pub fn devices(self) -> Result<Vec<(Device, [u8; 16])>, Failure> {
        let driver =
            (self.driver).ok_or_else(|| Fault::NoDriver.with("cannot load libcuda.so.1"))?;
        let missing = |error: libloading::Error| Fault::NoDriver.with(error);
        let check = |call: &str, code: c_int| match code {
            0 => Ok(()),
            _ => Err(Fault::NoDriver.with(format!("{call} returned CUDA error {code}"))),
        };
        type Init = unsafe extern "C" fn(c_uint) -> c_int;
        type Count = unsafe extern "C" fn(*mut c_int) -> c_int;
        type Get = unsafe extern "C" fn(*mut c_int, c_int) -> c_int;
        type Uuid = unsafe extern "C" fn(*mut [u8; 16], c_int) -> c_int;
        // SAFETY: the types are those in cuda.h, and each pointer is to a local of that type.
        unsafe {
            check("cuInit", driver.get::<Init>(b"cuInit").map_err(missing)?(0))?;
            let get = driver.get::<Get>(b"cuDeviceGet").map_err(missing)?;
            let get_uuid = driver.get::<Uuid>(b"cuDeviceGetUuid").map_err(missing)?;
            let get_count = driver.get::<Count>(b"cuDeviceGetCount").map_err(missing)?;
            let mut count = 0;
            check("cuDeviceGetCount", get_count(&mut count))?;
            let identify = |ordinal| {
                let (mut handle, mut uuid) = (0, [0; 16]);
                let known = get(&mut handle, ordinal) == 0 && get_uuid(&mut uuid, handle) == 0;
                known.then_some((Device(ordinal as usize), uuid))
            };
            Ok((0..count).filter_map(identify).collect())
        }
    }

    fn function<C: Call>(self) -> Result<unsafe extern "C" fn(*mut C) -> c_int, Failure> {
        // SAFETY: every such function takes a pointer to its own structure and returns a code.
        let found = unsafe { self.library.get(C::FUNCTION.as_bytes()) };
        found.map(|function| *function).map_err(|error| Fault::OldLibrary.with(error))
    }

    /// # Safety
    /// Each pointer in `arguments` must be what CUPTI's header asks for.
    unsafe fn call<C: Call>(self, arguments: &mut C) -> Result<(), Failure> {
        // SAFETY: the caller's promise.
        let code = unsafe { self.function::<C>()?(arguments) };
        let fault = match code {
            0 => return Ok(()),
            abi::CUPTI_ERROR_OUT_OF_MEMORY
                if C::FUNCTION == abi::cuptiPmSamplingDecodeData::FUNCTION =>
            {
                Fault::Overflow
            }
            abi::CUPTI_ERROR_HARDWARE_BUSY => Fault::Busy,
            abi::CUPTI_ERROR_INSUFFICIENT_PRIVILEGES
            | abi::CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES => Fault::NoPermission,
            abi::CUPTI_ERROR_NOT_SUPPORTED
            | abi::CUPTI_ERROR_VIRTUALIZED_DEVICE_NOT_SUPPORTED
            | abi::CUPTI_ERROR_CONFIDENTIAL_COMPUTING_NOT_SUPPORTED
                ..=abi::CUPTI_ERROR_WSL_DEVICE_NOT_SUPPORTED => Fault::Unsupported,
            _ => Fault::Error,
        };
        Err(fault.with(format!("{} returned {}", C::FUNCTION, self.result_name(code))))
    }

    fn result_name(self, code: c_int) -> String {
        type Name = unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int;
        let mut name = null();
        // SAFETY: the type is that in cupti_result.h; it sets `name` to a static string or not at all.
        let name = unsafe {
            if let Ok(function) = self.library.get::<Name>(b"cuptiGetResultString") {
                function(code, &mut name);
            }
            text(name)
        };
        if name.is_empty() { format!("error {code}") } else { name }
    }
}

fn open(name: &Path) -> Result<&'static Library, String> {
    // SAFETY: loading runs the initialisers of NVIDIA's library, or of what the operator says is.
    let library = unsafe { Library::open(Some(name), RTLD_NOW | RTLD_LOCAL) };
    Ok(Box::leak(Box::new(library.map_err(|error| error.to_string())?)))
}

fn driver_major_version(driver: &Library) -> Option<c_int> {
    type Version = unsafe extern "C" fn(*mut c_int) -> c_int;
    let mut version = 0;
    // SAFETY: the type is that in cuda.h, and the call is allowed before `cuInit`.
    let code = unsafe { driver.get::<Version>(b"cuDriverGetVersion").ok()?(&mut version) };
    (code == 0).then_some(version / 1000)
}

/// CUPTI opens its metric library by a bare name without a version, so it would find none, or
/// another toolkit's. Loading the one that lies beside `function`'s library settles that.
fn load_metric_library(function: *const c_void) {
    if let Some(library) = warpgauge_interpose::library_of(function) {
        // If it is not there, CUPTI's own search has its turn.
        let _ = open(&library.with_file_name("libnvperf_host.so"));
    }
}

/// # Safety
/// `pointer` must be null or a C string.
unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

/// An array of C strings.
struct Names {
    pointers: Vec<*const c_char>,
    _strings: Vec<CString>,
}

impl Names {
    /// A name with a NUL in it becomes empty, which CUPTI refuses.
    fn new<S: AsRef<str>>(names: &[S]) -> Self {
        let convert = |name: &S| CString::new(name.as_ref()).unwrap_or_default();
        let strings: Vec<_> = names.iter().map(convert).collect();
        Self { pointers: strings.iter().map(|name| name.as_ptr()).collect(), _strings: strings }
    }
}
