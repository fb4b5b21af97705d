//! One span from `nvmlInit` to `nvmlShutdown`.

use std::path::Path;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::Watch;
use super::calls::cause_of;
use crate::reading::Cause;

const LIBRARY_MISSING: Cause = Cause::fault(
    "library_missing",
    "Install the NVIDIA driver, or name its library with --nvml.library. A container needs \
     the NVIDIA runtime or CDI.",
);

/// The first two numbers of a version such as 580.82.07.
pub(super) type DriverVersion = (u32, u32);

pub struct Session {
    pub(super) nvml: Nvml,
    pub gpu_count: u32,
    pub(super) driver_version: Option<DriverVersion>,
}

pub struct OpenError {
    pub cause: Cause,
    /// The loader's or the driver's own words.
    pub detail: String,
}

impl From<NvmlError> for OpenError {
    fn from(error: NvmlError) -> Self {
        let cause = match (&error, cause_of(&error)) {
            (NvmlError::LibloadingError(_) | NvmlError::FailedToLoadSymbol(_), _) => {
                LIBRARY_MISSING
            }
            (_, cause) if cause.is_fault => cause,
            _ => Cause::DRIVER_ERROR,
        };
        Self { cause, detail: error.to_string() }
    }
}

impl Session {
    /// `module_load` changes when the kernel module is loaded again.
    pub fn open(
        library: &Path,
        module_load: Option<u64>,
        watch: &Watch,
    ) -> Result<Self, OpenError> {
        watch.time("dlopen", || super::raw::pin(library, module_load))?;
        let nvml =
            watch.time("nvmlInit_v2", || Nvml::builder().lib_path(library.as_ref()).init())?;
        let gpu_count = watch.time("nvmlDeviceGetCount_v2", || nvml.device_count())?;
        let version = watch.time("nvmlSystemGetDriverVersion", || nvml.sys_driver_version());
        let driver_version = version.ok().and_then(|version| {
            let mut numbers = version.split('.').map(|number| number.parse().ok());
            Some((numbers.next()??, numbers.next()??))
        });
        Ok(Self { nvml, gpu_count, driver_version })
    }

    pub fn close(self, watch: &Watch) {
        watch.time("nvmlShutdown", || drop(self));
    }
}
