//! The few calls into the CUDA driver, for when that has loaded the agent.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::sync::LazyLock;

use libloading::os::unix::{Library, RTLD_LAZY};
use warpgauge_wire::Device;
use warpgauge_wire::daemon::GpuUuid;

/// A `CUcontext`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Context(pub usize);

static DRIVER: LazyLock<Option<Library>> = LazyLock::new(|| {
    // SAFETY: only finds a library that is loaded already, so no initialiser runs.
    unsafe { Library::open(Some("libcuda.so.1"), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()
});

/// Calls the driver's function if it has one. `Some` means success.
macro_rules! call {
    ($name:literal($($argument:expr => $type:ty),*)) => {
        DRIVER
            .as_ref()
            .and_then(|driver| driver.get::<unsafe extern "C" fn($($type),*) -> c_int>($name).ok())
            .and_then(|function| (function($($argument),*) == 0).then_some(()))
    };
}

/// The newest major version of CUDA that the driver can run.
pub fn cuda_major() -> Option<u32> {
    let mut version = 0;
    // SAFETY: as declared in cuda.h; it needs no initialised driver.
    unsafe { call!(b"cuDriverGetVersion"(&mut version => *mut c_int)) }?;
    u32::try_from(version / 1000).ok()
}

/// Waits for the `cuInit` that loaded the agent.
pub fn await_initialisation() {
    // SAFETY: as declared in cuda.h. It may be called again, and from any thread.
    unsafe { call!(b"cuInit"(0 => c_uint)) };
}

/// The GPUs that the process can see.
pub fn devices() -> impl Iterator<Item = Device> {
    await_initialisation();
    let mut count = 0;
    // SAFETY: as declared in cuda.h.
    unsafe { call!(b"cuDeviceGetCount"(&mut count => *mut c_int)) };
    (0..count.cast_unsigned()).map(Device)
}

pub fn uuid(device: Device) -> Option<GpuUuid> {
    let mut bytes = [0u8; 16];
    // SAFETY: as declared in cuda.h, with room for a `CUuuid`. A `CUdevice` is the ordinal.
    unsafe { call!(b"cuDeviceGetUuid_v2"(&mut bytes => *mut [u8; 16], device.0 => c_uint)) }?;
    Some(GpuUuid(bytes))
}

/// As NVML spells a GPU's.
pub fn uuid_text(device: Device) -> Option<String> {
    uuid(device).map(|uuid| format!("GPU-{uuid}"))
}

pub fn model(device: Device) -> Option<String> {
    let mut name = [0u8; 256];
    let room = name.len() as c_int;
    // SAFETY: as declared in cuda.h; it writes no more than `room` bytes.
    unsafe {
        call!(b"cuDeviceGetName"(name.as_mut_ptr() => *mut u8, room => c_int, device.0 => c_uint))
    }?;
    let name = CStr::from_bytes_until_nul(&name).ok()?;
    Some(name.to_string_lossy().into_owned())
}

/// Makes one of the program's live contexts current on the calling thread.
pub fn enter(context: Context) -> Option<()> {
    // SAFETY: as declared in cuda.h.
    unsafe { call!(b"cuCtxSetCurrent"(context.0 as *mut c_void => *mut c_void)) }
}

/// Waits until all work in `context` has ended, which may be never. It spoils a stream capture.
pub fn synchronise(context: Context) -> Option<()> {
    enter(context)?;
    // SAFETY: as declared in cuda.h.
    unsafe { call!(b"cuCtxSynchronize"()) }
}
