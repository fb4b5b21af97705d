//! Single readings that `nvml-wrapper` lacks, or gives only for some drivers.

use nvml_wrapper::enum_wrappers::device::TemperatureSensor;
use nvml_wrapper_sys::bindings as sys;

use super::{Gpu, Plain};
use crate::pci::PciAddress;
use crate::reading::{Cause, Raw, Reading, or_older};
use crate::symbol;

/// How a GPU stands with its NVSwitch fabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fabric {
    NotStarted,
    InProgress,
    Ready,
    Failed,
    Unknown,
}

/// NVML's tag for version `number` of the struct `T`.
const fn version<T>(number: u32) -> u32 {
    size_of::<T>() as u32 | number << 24
}

impl Gpu {
    pub fn pci_address(&self) -> Reading<PciAddress> {
        let pci = self.fill(symbol!(nvmlDeviceGetPciInfo_v3), Plain::zero())?;
        Ok(PciAddress { domain: pci.domain, bus: pci.bus, device: pci.device })
    }

    /// Memory as drivers before 510 give it, with the reserved part counted as used.
    pub fn memory_v1(&self) -> Reading<sys::nvmlMemory_t> {
        self.fill(symbol!(nvmlDeviceGetMemoryInfo), Plain::zero())
    }

    /// In degrees Celsius. The older call is deprecated from CUDA 13 on.
    pub fn die_temperature(&self) -> Reading<f64> {
        type Temperature = sys::nvmlTemperature_v1_t;
        let sensor = TemperatureSensor::Gpu.as_c();
        let request =
            Temperature { version: version::<Temperature>(1), sensorType: sensor, temperature: 0 };
        match self.fill(symbol!(nvmlDeviceGetTemperatureV), request) {
            Ok(Temperature { temperature: -1, .. }) => Err(Cause::NO_DATA),
            newer => or_older(newer.map(|answer| answer.temperature.into()), || {
                self.read("nvmlDeviceGetTemperature", |d| d.temperature(TemperatureSensor::Gpu))?
                    .known()
            }),
        }
    }

    /// Such as 13000. The `_v2` call fails in a container that has NVML and no CUDA library.
    pub fn cuda_version(&self) -> Reading<i32> {
        let mut version = 0;
        // SAFETY: it writes one integer.
        self.call(symbol!(nvmlSystemGetCudaDriverVersion), |get| unsafe { get(&raw mut version) })?;
        Ok(version)
    }

    pub fn sram_threshold_exceeded(&self) -> Reading<bool> {
        type Sram = sys::nvmlEccSramErrorStatus_v1_t;
        let request = Sram { version: version::<Sram>(1), ..Plain::zero() };
        Ok(self.fill(symbol!(nvmlDeviceGetSramEccErrorStatus), request)?.bThresholdExceeded == 1)
    }

    /// False too where the GPU has no licensing.
    pub fn has_vgpu_licence(&self) -> Reading<bool> {
        let licensed =
            self.fill(symbol!(nvmlDeviceGetGridLicensableFeatures_v4), Plain::zero()).map(|all| {
                let mut features =
                    all.gridLicensableFeatures.iter().take(all.licensableFeaturesCount as usize);
                let vgpu = sys::nvmlGridLicenseFeatureCode_t_NVML_GRID_LICENSE_FEATURE_CODE_VGPU;
                all.isGridLicenseSupported != 0
                    && features.any(|one| one.featureCode == vgpu && one.featureState > 0)
            });
        or_older(licensed, || Ok(false))
    }

    /// `None` on a GPU that is in no fabric.
    pub fn fabric(&self) -> Reading<Option<Fabric>> {
        type Info = sys::nvmlGpuFabricInfo_v3_t;
        let request = Info { version: version::<Info>(3), ..Plain::zero() };
        let newer = self.fill(symbol!(nvmlDeviceGetGpuFabricInfoV), request).map(|info| {
            let sound =
                u32::from(info.healthSummary) != sys::NVML_GPU_FABRIC_HEALTH_SUMMARY_UNHEALTHY;
            (info.state, info.status == 0 && sound)
        });
        let (state, sound) = or_older(newer, || {
            let info = self.fill(symbol!(nvmlDeviceGetGpuFabricInfo), Plain::zero())?;
            Ok((info.state, info.status == 0))
        })?;
        Ok(Some(match u32::from(state) {
            sys::NVML_GPU_FABRIC_STATE_NOT_SUPPORTED => return Ok(None),
            sys::NVML_GPU_FABRIC_STATE_NOT_STARTED => Fabric::NotStarted,
            sys::NVML_GPU_FABRIC_STATE_IN_PROGRESS => Fabric::InProgress,
            sys::NVML_GPU_FABRIC_STATE_COMPLETED if sound => Fabric::Ready,
            sys::NVML_GPU_FABRIC_STATE_COMPLETED => Fabric::Failed,
            _ => Fabric::Unknown,
        }))
    }
}
