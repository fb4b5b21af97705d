//! Every GPU that this node has or had, and how each stands.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::inventory::Inventory;
use super::probe::{MISSING, Probe};
use super::worker::Status;
use super::{HUNG, Shared, standing};
use crate::collect;
use crate::health::{Action, Finding, Health, Slot};
use crate::identity::Identity;
use crate::metrics::{Labels, Sample};
use crate::pci::PciAddress;
use crate::reading::Cause;
use crate::snapshot::{GpuStatus, Presence};

#[derive(Default)]
struct Entry {
    identity: Option<Arc<Identity>>,
    index: Option<u32>,
    uuid: Option<String>,
    presence: Presence,
    labels: Labels,
    /// The same GPU stands under another slot, because NVML does not give its address.
    is_double: bool,
}

#[derive(Default)]
pub struct Roster {
    entries: BTreeMap<Slot, Entry>,
    /// GPUs that are counted, but of which no more is known than perhaps NVML's index.
    nameless: Vec<(Option<u32>, Presence)>,
    /// GPUs that no worker has claimed.
    pub unseen: Vec<PciAddress>,
}

impl Roster {
    /// `workers` is `None` while the driver is not open.
    pub fn update(
        &mut self,
        driver: Presence,
        workers: Option<&[Status]>,
        inventory: &Inventory,
        shared: &Shared,
    ) {
        self.entries.retain(|slot, _| !matches!(slot, Slot::Pci(at) if inventory.is_foreign(*at)));
        for address in inventory.expected() {
            self.entries.entry(Slot::Pci(address)).or_insert_with_key(Entry::new);
        }
        self.nameless.clear();
        match workers {
            Some(workers) if driver == Presence::Up => self.match_up(workers, inventory, shared),
            _ => self.entries.values_mut().for_each(|entry| entry.set(driver, false)),
        }
    }

    fn match_up(&mut self, workers: &[Status], inventory: &Inventory, shared: &Shared) {
        let mut claimed = Vec::new();
        for (status, identity) in
            workers.iter().filter_map(|status| Some((status, status.identity.as_ref()?)))
        {
            let slot = Slot::from(&**identity);
            let entry = self.entries.entry(slot.clone()).or_insert_with_key(Entry::new);
            if entry.identity.as_ref().is_some_and(|before| before.uuid != identity.uuid) {
                shared.health.at(slot.clone(), |health| *health = Health::default());
            }
            entry.identity = Some(identity.clone());
            entry.name(&slot, Some(identity.index), Some(&identity.uuid));
            entry.set(status.presence, true);
            entry.is_double = false;
            claimed.push(slot);
        }

        let unnamed = || (0..).zip(workers).filter(|(_, status)| status.identity.is_none());
        if unnamed().any(|(_, status)| status.presence == Presence::Starting) {
            return;
        }
        let mut failing: Vec<_> =
            unnamed().map(|(index, status)| (Some(index), status.presence)).collect();
        let unclaimed = self.entries.iter_mut().filter(|(slot, _)| !claimed.contains(slot));
        self.unseen.clear();
        let probed = unclaimed.map(|(slot, entry)| match slot {
            Slot::Pci(address) => {
                self.unseen.push(*address);
                inventory.probed(*address).map(|probe| (slot, entry, probe))
            }
            Slot::Uuid(_) => Some((slot, entry, Probe::UNKNOWN)),
        });
        let probed: Vec<_> = probed.collect();
        let Some(mut probed) = probed.into_iter().collect::<Option<Vec<_>>>() else { return };
        let unplaced = set_doubles_aside(&mut probed, workers);

        // NVML numbers GPUs in the order of their addresses, so those that it could not name pair
        // off with those that nobody claimed. With GPUs left over, which index is whose is unknown.
        let indices_known = probed.len() == failing.len() && unplaced == 0;
        if !indices_known {
            probed.sort_by_key(|(.., probe)| probe.cause != MISSING);
        }
        self.nameless = failing.split_off(probed.len().min(failing.len()));
        if unplaced > self.nameless.len() {
            self.nameless.push((None, Presence::Down(MISSING.into())));
        }
        let mut failing = failing.into_iter();
        for (slot, entry, Probe { uuid, cause, .. }) in probed {
            let worker = failing.next();
            let uuid = uuid.or(entry.uuid.clone());
            entry.name(
                slot,
                worker.filter(|_| indices_known).and_then(|(index, _)| index),
                uuid.as_deref(),
            );
            let by_worker = worker.filter(|_| cause == MISSING).map(|(_, presence)| presence);
            entry.set(by_worker.unwrap_or(Presence::Down(cause.into())), true);
        }
    }

    /// True once every GPU is known to be up or down.
    pub fn is_decided(&self) -> bool {
        self.shown().all(|(_, entry)| entry.presence != Presence::Starting)
    }

    fn shown(&self) -> impl Iterator<Item = (&Slot, &Entry)> {
        self.entries.iter().filter(|(_, entry)| !entry.is_double)
    }

    /// Each GPU's status, in the order of their addresses. The series for them go into `samples`.
    pub fn describe(
        &self,
        shared: &Shared,
        kernel_log_live: bool,
        samples: &mut Vec<Sample>,
    ) -> Vec<GpuStatus> {
        let options = &shared.options;
        let mut most_links = BTreeMap::new();
        for (slot, entry) in self.shown() {
            let most = most_links.entry(entry.model()).or_insert(0);
            *most = shared.health.at(slot.clone(), |health| health.links.up_count()).max(*most);
        }

        let mut gpus = Vec::new();
        for (slot, entry) in self.shown() {
            shared.health.at(slot.clone(), |health| {
                health.xids.events_live &=
                    matches!(entry.presence, Presence::Up | Presence::Starting);
                if options.is_on(collect::xid::SPEC.name) {
                    health.xids.emit(samples, &entry.labels, &options.xid_classes, kernel_log_live);
                }
                let lost_link = health.links.has_lost_one(most_links[&entry.model()]);
                let lost_link = lost_link.then(|| Finding::new(Action::Reset, "nvlink_down"));
                let findings = health.findings().cloned().chain(lost_link).collect();
                gpus.push(entry.judge(findings, health.is_examined()));
            });
        }
        for &(index, presence) in &self.nameless {
            let labels =
                Labels::new([("gpu", index.map(|index| index.to_string()).unwrap_or_default())]);
            gpus.push(Entry { presence, labels, ..Entry::default() }.judge(Vec::new(), false));
        }
        for gpu in &mut gpus {
            if !options.is_on(collect::health::SPEC.name) {
                (gpu.healthy, gpu.findings) = (None, Vec::new());
            }
            standing::emit(gpu, samples);
        }
        gpus
    }
}

/// Takes out the unclaimed entries that are, or may be, a worker's GPU under another slot. Gives how
/// many of them cannot be: that many GPUs are not answering, at addresses that cannot be told.
fn set_doubles_aside(unclaimed: &mut Vec<(&Slot, &mut Entry, Probe)>, workers: &[Status]) -> usize {
    let named = || workers.iter().filter_map(|status| status.identity.as_deref());
    let mut addressless = named().filter(|gpu| gpu.pci.is_none()).count();
    unclaimed.retain_mut(|(slot, entry, probe)| {
        let uuid = probe.uuid.as_deref().or(entry.uuid.as_deref());
        let same = named().find(|gpu| Some(&*gpu.uuid) == uuid);
        if same.is_some_and(|gpu| gpu.pci.is_none()) && matches!(slot, Slot::Pci(_)) {
            addressless = addressless.saturating_sub(1);
        }
        entry.is_double = same.is_some();
        !entry.is_double
    });
    let doubtful = unclaimed.extract_if(.., |(_, entry, probe)| {
        entry.is_double = addressless > 0 && probe.is_anonymous && entry.uuid.is_none();
        entry.is_double
    });
    doubtful.count().saturating_sub(addressless)
}

impl Entry {
    fn new(slot: &Slot) -> Self {
        Self { labels: slot_labels(slot, None, None), ..Self::default() }
    }

    fn model(&self) -> Option<&str> {
        self.identity.as_ref()?.model()
    }

    fn name(&mut self, slot: &Slot, index: Option<u32>, uuid: Option<&str>) {
        if (self.index, self.uuid.as_deref()) != (index, uuid) {
            (self.index, self.uuid) = (index, uuid.map(str::to_owned));
            self.labels = slot_labels(slot, index, uuid);
        }
    }

    /// An outage stands through the retries that follow it, until there is a new answer.
    fn set(&mut self, presence: Presence, is_own_answer: bool) {
        let presence = match (self.presence, presence) {
            (Presence::Paused | Presence::Asleep, Presence::Starting) => Presence::Starting,
            (_, Presence::Starting) => return,
            // Between two sessions the driver counts as up, which says nothing of the GPU.
            (_, Presence::Up) if !is_own_answer => return,
            (_, presence) => presence,
        };
        let before = std::mem::replace(&mut self.presence, presence);
        if before == presence || !is_own_answer {
            return;
        }
        let (gpu, address) = (self.index, self.labels.get("pci_bus_id"));
        match (before, presence) {
            (_, Presence::Down(outage)) => {
                tracing::warn!(gpu, address, "GPU down: {outage}. {}", outage.cause.remedy)
            }
            (Presence::Down(_), _) => tracing::info!(gpu, address, "GPU up again"),
            _ => {}
        }
    }

    fn judge(&self, mut findings: Vec<Finding>, examined: bool) -> GpuStatus {
        findings.extend(self.presence.outage().and_then(|outage| {
            let action = match outage.cause {
                Cause::LOST | MISSING => Action::Reboot,
                Cause::RESET_REQUIRED => Action::Reset,
                HUNG | Cause::DRIVER_ERROR => Action::Drain,
                // The exporter cannot look, which says nothing against the GPU.
                _ => return None,
            };
            Some(Finding::new(action, outage.cause.reason))
        }));
        findings.sort_by(|a, b| b.cmp(a));
        let is_known_good = examined && self.presence == Presence::Up;
        GpuStatus {
            slot: self.labels.clone(),
            identity: self.identity.clone(),
            presence: self.presence,
            healthy: if findings.is_empty() { is_known_good.then_some(true) } else { Some(false) },
            findings,
        }
    }
}

fn slot_labels(slot: &Slot, index: Option<u32>, uuid: Option<&str>) -> Labels {
    let pci = if let Slot::Pci(address) = slot { Some(address.to_string()) } else { None };
    let labels = [
        ("gpu", index.map(|index| index.to_string())),
        ("uuid", uuid.map(str::to_owned)),
        ("pci_bus_id", pci),
    ];
    Labels::new(labels.map(|(name, value)| (name, value.unwrap_or_default())))
}
