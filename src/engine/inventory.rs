//! The GPUs that the kernel sees, to hold against those that NVML sees.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use super::Shared;
use super::probe::Probe;
use super::task::Task;
use crate::cli::CollectOptions;
use crate::clock::Ticker;
use crate::pci::PciAddress;

const NVIDIA: &str = "0x10de";
/// VGA and 3D controllers.
const GPU_CLASSES: [&str; 2] = ["0x0300", "0x0302"];

pub struct Inventory {
    shared: Arc<Shared>,
    ticker: Ticker,
    /// Whether each PCI device is an NVIDIA GPU, which is read only once.
    is_gpu: BTreeMap<PciAddress, bool>,
    /// GPUs, with the kernel driver that has each.
    gpus: BTreeMap<PciAddress, Option<String>>,
    probes: BTreeMap<PciAddress, Probe>,
    /// The driver's files in procfs can hang as NVML does.
    probing: Option<Task<BTreeMap<PciAddress, Probe>>>,
}

impl Inventory {
    pub fn new(shared: Arc<Shared>, now: Instant) -> Self {
        let ticker = Ticker::starting(now, shared.options.slow_interval);
        let (is_gpu, gpus, probes) = Default::default();
        let mut inventory = Self { shared, ticker, is_gpu, gpus, probes, probing: None };
        inventory.refresh(now, &[]);
        inventory
    }

    /// Looks again if it is time, and probes the GPUs that NVML lacks. True if anything has changed.
    pub fn refresh(&mut self, now: Instant, unseen: &[PciAddress]) -> bool {
        let mut changed = false;
        if let Some(probes) = self.probing.take_if(|task| task.has_ended()).and_then(Task::join) {
            changed = probes
                .iter()
                .any(|(at, probe)| self.probes.get(at).is_some_and(|old| old != probe));
            self.probes = probes;
        }
        let due = self.ticker.take(now);
        if due {
            let gpus = self.scan();
            changed |= std::mem::replace(&mut self.gpus, gpus) != self.gpus;
        }
        self.probes.retain(|address, _| unseen.contains(address));
        let wanted = unseen.iter().any(|address| due || !self.probes.contains_key(address));
        if wanted && self.probing.is_none() {
            let is_bound = |at: &PciAddress| self.gpus.get(at).is_some_and(Option::is_some);
            let unseen: Vec<_> = unseen.iter().map(|at| (*at, is_bound(at))).collect();
            self.probing = Some(Task::spawn("pci-probe", &self.shared, move |shared, watch| {
                watch.begin("");
                unseen
                    .into_iter()
                    .map(|(at, bound)| (at, Probe::of(&shared.options, at, bound)))
                    .collect()
            }));
        }
        changed
    }

    /// The GPUs that the NVIDIA driver has, or should have.
    pub fn expected(&self) -> BTreeSet<PciAddress> {
        self.gpus.keys().copied().filter(|address| !self.is_foreign(*address)).collect()
    }

    /// True for a GPU that another driver has, as when it is passed to a virtual machine.
    pub fn is_foreign(&self, address: PciAddress) -> bool {
        self.gpus.get(&address).and_then(Option::as_deref).is_some_and(|driver| driver != "nvidia")
    }

    /// `None` until the probe has answered or hung.
    pub fn probed(&self, address: PciAddress) -> Option<Probe> {
        let hung =
            self.probing.as_ref().and_then(|task| task.stuck(self.shared.options.call_timeout));
        self.probes.get(&address).cloned().or(hung.map(|_| Probe::UNKNOWN))
    }

    /// True if there are GPUs and each one's `power/<file>` reads `value`. Asking wakes no GPU.
    pub fn all_have_power(&self, file: &str, value: &str) -> bool {
        let has = |at: &PciAddress| word(&self.directory(*at).join("power").join(file)) == value;
        let expected = self.expected();
        !expected.is_empty() && expected.iter().all(has)
    }

    fn devices(&self) -> PathBuf {
        self.shared.options.sysfs.join("bus/pci/devices")
    }

    fn directory(&self, address: PciAddress) -> PathBuf {
        self.devices().join(address.kernel_name())
    }

    fn scan(&mut self) -> BTreeMap<PciAddress, Option<String>> {
        let entries = self.devices().read_dir().into_iter().flatten().flatten();
        let devices =
            entries.filter_map(|e| Some((PciAddress::parse(e.file_name().to_str()?)?, e.path())));
        let gpus = devices.filter(|(address, path)| {
            *self.is_gpu.entry(*address).or_insert_with(|| {
                let is_display =
                    |class: String| GPU_CLASSES.iter().any(|gpu| class.starts_with(gpu));
                word(&path.join("vendor")) == NVIDIA && is_display(word(&path.join("class")))
            })
        });
        let driver = |path: PathBuf| {
            Some(fs::read_link(path.join("driver")).ok()?.file_name()?.to_str()?.to_owned())
        };
        gpus.map(|(address, path)| (address, driver(path))).collect()
    }
}

fn word(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

/// A number that changes each time the kernel module is loaded.
pub fn module_load(options: &CollectOptions) -> Option<u64> {
    options.sysfs.join("module/nvidia").metadata().ok().map(|directory| directory.ino())
}
