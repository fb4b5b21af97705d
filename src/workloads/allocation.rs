//! What the schedulers have handed out. NVML cannot see a GPU that is held and has no process.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::pods::ContainerPath;
use crate::collect::Part;
use crate::engine::Shared;
use crate::identity::Identity;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    Container(ContainerPath),
    Job { id: String, uid: Option<u32> },
}

/// One GPU, MIG device or time-sliced replica.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub holder: Holder,
    pub device: Device,
    pub replica: Option<u32>,
}

impl Allocation {
    /// `None` for a device that is no NVIDIA GPU.
    pub fn of(holder: Holder, device_id: &str) -> Option<Self> {
        let replica = device_id.split_once("::").or(device_id.split_once("/vgpu"));
        let replica = replica.and_then(|(_, number)| number.parse().ok());
        Some(Self { holder, device: Device::parse(device_id)?, replica })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Device {
    Gpu {
        uuid: String,
        instance: Part,
    },
    Mig {
        uuid: String,
    },
    /// GKE and NVIDIA's DRA driver name a GPU after its device node.
    Node {
        minor: u32,
        instance: Part,
    },
}

impl Device {
    /// `None` for a device that is no NVIDIA GPU.
    pub fn parse(id: &str) -> Option<Self> {
        let id = id.split_once("::").map_or(id, |(device, _replica)| device);
        // NVML spells a UUID's digits in lower case, and no prefix has these letters.
        let lower = |c: char| if c.is_ascii_hexdigit() { c.to_ascii_lowercase() } else { c };
        let id = &id.chars().map(lower).collect::<String>();
        let mut parts = id.split('/');
        let first = parts.next()?;
        if let Some(uuid) = first.strip_prefix("MIG-").filter(|uuid| uuid.starts_with("GPU-")) {
            Some(Self::Gpu { uuid: uuid.to_owned(), instance: Some(parts.next()?.parse().ok()?) })
        } else if first.starts_with("MIG-") {
            Some(Self::Mig { uuid: id.to_owned() })
        } else if first.starts_with("GPU-") {
            Some(Self::Gpu { uuid: id.to_owned(), instance: None })
        } else {
            let instance = parts.next().and_then(|part| part.strip_prefix("gi")).map(str::parse);
            Some(Self::Node {
                minor: first.strip_prefix("nvidia")?.parse().ok()?,
                instance: instance.transpose().ok()?,
            })
        }
    }

    /// A whole GPU as NVIDIA's DRA driver names it. Its MIG devices, such as `gpu-0-mig-1g10gb-19-2`,
    /// go by a placement that NVML tells only through a privileged handle on the instance.
    pub fn parse_claimed(name: &str) -> Option<Self> {
        Some(Self::Node { minor: name.strip_prefix("gpu-")?.parse().ok()?, instance: None })
    }

    /// Which part of this GPU it is, if any, given the instance and UUID of each of its MIG devices.
    pub fn part_of<'a>(
        &self,
        gpu: &Identity,
        mut mig_devices: impl Iterator<Item = (u32, &'a str)>,
    ) -> Option<Part> {
        let part = match self {
            Self::Gpu { uuid, instance } => (**uuid == *gpu.uuid).then_some(*instance)?,
            Self::Node { minor, instance } => (Some(*minor) == gpu.minor).then_some(*instance)?,
            Self::Mig { uuid } => {
                return mig_devices.find(|(_, known)| known == uuid).map(|(id, _)| Some(id));
            }
        };
        part.is_none_or(|wanted| mig_devices.any(|(id, _)| id == wanted)).then_some(part)
    }
}

/// Each source's latest list, and when it stops being believed.
#[derive(Default)]
pub struct Allocations(Mutex<BTreeMap<&'static str, (Instant, List)>>);

pub type List = Arc<[Allocation]>;

impl Allocations {
    pub fn set(shared: &Shared, source: &'static str, list: Vec<Allocation>) {
        let expires = Instant::now() + shared.options.slow_interval + shared.options.call_timeout;
        shared.workloads.allocations.0.lock().insert(source, (expires, list.into()));
    }

    pub fn current(&self) -> Vec<List> {
        let now = Instant::now();
        self.0
            .lock()
            .values()
            .filter(|(expires, _)| now < *expires)
            .map(|(_, list)| list.clone())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn reads_every_device_name(uuid in "[0-9a-f-]{36}", minor: u32, gi: u32, replica in "(::[0-9]{1,3})?", vgpu in "(/vgpu[0-9])?") {
            let gpu = |instance| Device::Gpu { uuid: format!("GPU-{uuid}"), instance };
            for (id, expected) in [
                (format!("GPU-{uuid}{replica}"), gpu(None)),
                (format!("MIG-GPU-{uuid}/{gi}/0{replica}"), gpu(Some(gi))),
                (format!("MIG-{uuid}{replica}"), Device::Mig { uuid: format!("MIG-{uuid}") }),
                (format!("nvidia{minor}{vgpu}"), Device::Node { minor, instance: None }),
                (format!("nvidia{minor}/gi{gi}{vgpu}"), Device::Node { minor, instance: Some(gi) }),
            ] {
                prop_assert_eq!(Device::parse(&id), Some(expected));
            }
            prop_assert_eq!(Device::parse(&uuid), None);
        }
    }
}
