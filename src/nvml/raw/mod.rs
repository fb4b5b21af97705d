//! All `unsafe` use of NVML: the calls where `nvml-wrapper` is lossy or silent.
//!
//! Every call here rests on the same two facts. The symbol's type comes from NVIDIA's header, and
//! a [`Gpu`] holds its session open, so its handle and the library's code stay valid.

mod events;
mod fields;
mod getters;
mod gpm;
mod lists;
mod pin;

use std::ffi::{c_char, c_uint};
use std::rc::Rc;
use std::sync::Arc;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper_sys::bindings as sys;

pub use events::EventSet;
pub use fields::Field;
pub use getters::Fabric;
pub use gpm::GpmSample;
pub use lists::{GpuProcess, ProcessKind};
pub use pin::pin;

use super::{Calls, Session};
use crate::reading::{Raw, Reading};

/// A function of NVML that this driver may lack. Make one with [`symbol!`](crate::symbol!).
pub struct Symbol<F> {
    pub name: &'static str,
    pub find: fn(&sys::NvmlLib) -> Result<F, NvmlError>,
}

#[macro_export]
macro_rules! symbol {
    ($name:ident) => {
        $crate::nvml::Symbol {
            name: stringify!($name),
            find: |library| nvml_wrapper::error::nvml_sym(library.$name.as_ref()).copied(),
        }
    };
}

type Handle = sys::nvmlDevice_t;
type Status = sys::nvmlReturn_t;

/// A GPU or MIG device, for use on the thread that looked it up.
pub struct Gpu {
    session: Arc<Session>,
    handle: Handle,
    calls: Rc<Calls>,
    is_mig_device: bool,
}

/// Marks C structs of integers, floats and raw pointers.
///
/// # Safety
/// All zeros must be a valid value of the type.
unsafe trait Plain: Sized {
    fn zero() -> Self {
        // SAFETY: the trait's contract.
        unsafe { std::mem::zeroed() }
    }
}

macro_rules! plain {
    ($($name:ident),+) => {$(
        // SAFETY: bindgen's rendering of a C struct, with integers in place of enums.
        unsafe impl Plain for sys::$name {}
    )+};
}
plain!(nvmlPciInfo_t, nvmlMemory_t, nvmlEccSramErrorStatus_v1_t, nvmlGpuFabricInfo_t);
plain!(nvmlGpuFabricInfo_v3_t, nvmlFieldValue_t, nvmlGpmMetricsGet_t, nvmlEventData_t);
plain!(
    nvmlGridLicensableFeatures_t,
    nvmlProcessInfo_t,
    nvmlProcessUtilizationSample_t,
    nvmlSample_t,
    nvmlTemperature_v1_t
);

impl Gpu {
    pub fn attach(session: &Arc<Session>, index: u32, calls: &Rc<Calls>) -> Reading<Self> {
        let device =
            calls.make("nvmlDeviceGetHandleByIndex_v2", || session.nvml.device_by_index(index))?;
        // SAFETY: the handle is kept only beside the session that gave it out.
        let handle = unsafe { device.handle() };
        Ok(Self { session: session.clone(), handle, calls: calls.clone(), is_mig_device: false })
    }

    pub fn mig_device(&self, index: u32) -> Reading<Self> {
        let device = self.device();
        let find = || device.mig_device_by_index(index);
        // SAFETY: as in `attach`. NVML answers a handle of a destroyed instance with an error.
        let handle =
            unsafe { self.calls.make("nvmlDeviceGetMigDeviceHandleByIndex", find)?.handle() };
        Ok(Self {
            session: self.session.clone(),
            handle,
            calls: self.calls.clone(),
            is_mig_device: true,
        })
    }

    pub fn calls(&self) -> &Calls {
        &self.calls
    }

    fn device(&self) -> Device<'_> {
        // SAFETY: the handle came from the session that `self` holds open.
        unsafe { Device::new(self.handle, &self.session.nvml) }
    }

    /// Calls `nvml-wrapper`. `call` names the C function, for when it hangs.
    pub fn read<T>(
        &self,
        call: &'static str,
        read: impl FnOnce(&Device) -> Result<T, NvmlError>,
    ) -> Reading<T> {
        self.read_of(call, 0, read)
    }

    /// [`Gpu::read`] for a call that may support one `subject` (a sensor, say) and not another.
    pub fn read_of<T>(
        &self,
        call: &'static str,
        subject: u32,
        read: impl FnOnce(&Device) -> Result<T, NvmlError>,
    ) -> Reading<T> {
        let run = || read(&self.device());
        // What an instance refuses says nothing about its parent or its siblings.
        if self.is_mig_device {
            self.calls.make_aside(call, run)
        } else {
            self.calls.ask((call, subject), run)
        }
    }

    fn call<F>(&self, symbol: Symbol<F>, call: impl FnOnce(F) -> Status) -> Reading<()> {
        self.read(symbol.name, |device| nvml_try(call((symbol.find)(device.nvml().lib())?)))
    }

    /// Calls a getter of one struct, starting from `value`.
    fn fill<T: Plain>(
        &self,
        symbol: Symbol<unsafe extern "C" fn(Handle, *mut T) -> Status>,
        mut value: T,
    ) -> Reading<T> {
        // SAFETY: the getter writes one `T`.
        self.call(symbol, |get| unsafe { get(self.handle, &raw mut value) })?;
        Ok(value)
    }

    /// Calls a getter of one integer or enum, whose value need not be one that we know.
    pub fn number<T: Raw + Default>(
        &self,
        symbol: Symbol<unsafe extern "C" fn(Handle, *mut T) -> Status>,
    ) -> Reading<T> {
        let mut number = T::default();
        // SAFETY: the getter writes one integer.
        self.call(symbol, |get| unsafe { get(self.handle, &raw mut number) })?;
        Ok(number)
    }

    /// Calls a getter of two integers or enums.
    pub fn pair(
        &self,
        symbol: Symbol<unsafe extern "C" fn(Handle, *mut c_uint, *mut c_uint) -> Status>,
    ) -> Reading<(u32, u32)> {
        let (mut first, mut second) = (0, 0);
        // SAFETY: the getter writes one integer through each pointer.
        self.call(symbol, |get| unsafe { get(self.handle, &raw mut first, &raw mut second) })?;
        Ok((first, second))
    }

    /// Calls a getter of a string, which need not be UTF-8.
    pub fn text(
        &self,
        symbol: Symbol<unsafe extern "C" fn(Handle, *mut c_char, c_uint) -> Status>,
    ) -> Reading<String> {
        const LONGEST: usize = sys::NVML_DEVICE_NAME_V2_BUFFER_SIZE as usize;
        let mut buffer = [0_u8; LONGEST];
        let start = buffer.as_mut_ptr().cast();
        // SAFETY: the getter writes no more than the length that it is given.
        self.call(symbol, |get| unsafe { get(self.handle, start, LONGEST as c_uint) })?;
        let text = buffer.split(|byte| *byte == 0).next().unwrap_or_default();
        Ok(String::from_utf8_lossy(text).into_owned())
    }
}

/// Frees something that NVML allocated. There is nothing to do about a failure.
fn free<T, E>(function: &Result<unsafe extern "C" fn(T) -> Status, E>, object: T) {
    if let Ok(free) = function {
        // SAFETY: callers are the `Drop` of the object's one owner, which holds the session open.
        unsafe { free(object) };
    }
}
