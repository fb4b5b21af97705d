//! What the driver's files in procfs and `/dev` say of a GPU, without NVML. They can hang as it does.

use std::fs;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::unistd::{AccessFlags, eaccess};

use crate::cli::CollectOptions;
use crate::pci::PciAddress;
use crate::reading::Cause;

pub const MISSING: Cause = Cause::fault(
    "missing",
    "The GPU was or is on the PCI bus, but the driver does not have it. Look for NVRM lines in \
     the kernel log, then reboot.",
);

#[derive(Clone, PartialEq)]
pub struct Probe {
    pub uuid: Option<String>,
    /// Why NVML does not have it, if it does not.
    pub cause: Cause,
    /// The driver has it, and there are no files to say which GPU it is.
    pub is_anonymous: bool,
}

impl Probe {
    pub const UNKNOWN: Self = Self { uuid: None, cause: MISSING, is_anonymous: false };

    pub fn of(options: &CollectOptions, address: PciAddress, is_bound: bool) -> Self {
        let listing = listing(options);
        let information = fs::read(listing.join(address.kernel_name()).join("information")).ok();
        let text = String::from_utf8_lossy(information.as_deref().unwrap_or_default());
        let field = |name| text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let denied = match field("Device Minor:").and_then(|minor| minor.parse::<u32>().ok()) {
            Some(minor) => access(options, &format!("nvidia{minor}")).is_err(),
            // A container runtime lists only the GPUs that it has granted.
            None => is_bound && information.is_none() && listing.is_dir(),
        };
        Self {
            // The driver writes question marks for a GPU that it could not start.
            uuid: field("GPU UUID:").filter(|uuid| !uuid.contains('?')).map(str::to_owned),
            cause: if denied { Cause::NO_PERMISSION } else { MISSING },
            is_anonymous: is_bound && !listing.is_dir(),
        }
    }
}

/// For a GPU whose address NVML does not give.
pub fn address_of(options: &CollectOptions, uuid: &str) -> Option<PciAddress> {
    let entries = listing(options).read_dir().ok()?.flatten();
    entries
        .filter_map(|entry| PciAddress::parse(entry.file_name().to_str()?))
        .find(|address| Probe::of(options, *address, true).uuid.as_deref() == Some(uuid))
}

pub fn is_control_denied(options: &CollectOptions) -> bool {
    matches!(access(options, "nvidiactl"), Err(Errno::EPERM | Errno::EACCES))
}

fn listing(options: &CollectOptions) -> PathBuf {
    options.procfs.join("driver/nvidia/gpus")
}

/// Honours a cgroup's device list as opening would, without starting the GPU.
fn access(options: &CollectOptions, node: &str) -> nix::Result<()> {
    eaccess(&options.devfs.join(node), AccessFlags::R_OK | AccessFlags::W_OK)
}
