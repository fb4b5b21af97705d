//! What a GPU is, and how it is divided. Read once, and kept while the GPU is down.

use std::sync::Arc;

use crate::metrics::Labels;
use crate::nvml::Gpu;
use crate::pci::PciAddress;
use crate::reading::{Cause, Raw, Reading};
use crate::symbol;

#[derive(Debug)]
pub struct Identity {
    pub index: u32,
    pub uuid: Arc<str>,
    pub pci: Option<PciAddress>,
    /// The N of `/dev/nvidiaN`.
    pub minor: Option<u32>,
    /// `gpu` and `uuid`.
    pub labels: Labels,
    /// The labels of `gpu_info`.
    pub info: Labels,
}

impl Identity {
    /// Needs the UUID. Any other fact that cannot be read is left out. `locate` finds the address
    /// of a UUID, where NVML does not give it.
    pub fn read(
        gpu: &Gpu,
        index: u32,
        locate: impl Fn(&str) -> Option<PciAddress>,
    ) -> Reading<Self> {
        let uuid = gpu.text(symbol!(nvmlDeviceGetUUID))?;
        let pci = gpu.pci_address().ok().or_else(|| locate(&uuid));
        let minor = gpu.read("nvmlDeviceGetMinorNumber", |device| device.minor_number());
        let minor = minor.ok().filter(|minor| minor.known().is_ok());
        let cuda = gpu.cuda_version();
        let capability =
            gpu.read("nvmlDeviceGetCudaComputeCapability", |d| d.cuda_compute_capability());
        let facts = [
            ("pci_bus_id", pci.map(|pci| pci.to_string())),
            ("minor_number", minor.map(|minor| minor.to_string())),
            ("model", gpu.text(symbol!(nvmlDeviceGetName)).ok()),
            ("serial", gpu.text(symbol!(nvmlDeviceGetSerial)).ok()),
            ("architecture", gpu.number(symbol!(nvmlDeviceGetArchitecture)).ok().map(architecture)),
            ("compute_capability", capability.ok().map(|c| format!("{}.{}", c.major, c.minor))),
            (
                "driver_version",
                gpu.read("nvmlSystemGetDriverVersion", |d| d.nvml().sys_driver_version()).ok(),
            ),
            ("cuda_version", cuda.ok().map(|v| format!("{}.{}", v / 1000, v % 1000 / 10))),
            ("vbios_version", gpu.text(symbol!(nvmlDeviceGetVbiosVersion)).ok()),
        ];
        let labels = Labels::new([("gpu", &index.to_string()), ("uuid", &uuid)]);
        let info = labels.with(facts.map(|(name, value)| (name, value.unwrap_or_default())));
        Ok(Self { index, uuid: uuid.into(), pci, minor, labels, info })
    }

    pub fn model(&self) -> Option<&str> {
        self.info.get("model")
    }
}

fn architecture(code: u32) -> String {
    let name = match code {
        2 => "kepler",
        3 => "maxwell",
        4 => "pascal",
        5 => "volta",
        6 => "turing",
        7 => "ampere",
        8 => "ada",
        9 => "hopper",
        10 => "blackwell",
        13 => "rubin",
        _ => "unknown",
    };
    name.to_owned()
}

/// A MIG GPU instance. It holds no driver handle, so it cannot keep an instance from being destroyed.
#[derive(Clone, Debug, PartialEq)]
pub struct MigInstance {
    pub id: u32,
    /// Its MIG devices, one per compute instance: NVML's index and the UUID.
    pub devices: Vec<(u32, String)>,
    /// Such as `1g.10gb`.
    pub profile: String,
    pub slices: Option<u32>,
    /// The parent's, and `gpu_instance`.
    pub labels: Labels,
}

impl MigInstance {
    /// Fresh handles on its MIG devices. They fail if the layout has changed since it was read.
    pub fn handles(&self, parent: &Gpu) -> impl Iterator<Item = Reading<Gpu>> {
        self.devices.iter().map(|(index, uuid)| {
            let device = parent.mig_device(*index)?;
            let same = device.text(symbol!(nvmlDeviceGetUUID))? == *uuid;
            if same { Ok(device) } else { Err(Cause::NO_DATA) }
        })
    }

    /// Any one of its MIG devices: they share the instance's memory.
    pub fn handle(&self, parent: &Gpu) -> Reading<Gpu> {
        self.handles(parent).next().unwrap_or(Err(Cause::NO_DATA))
    }
}
