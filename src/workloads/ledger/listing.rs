//! Enters who is on the GPU now: memory, processes and allocations.

use std::collections::{BTreeMap, BTreeSet};

use super::{Holding, Key, Ledger, Place, Sighting, is_shared};
use crate::collect::Part;
use crate::identity::Identity;
use crate::metrics::Labels;
use crate::nvml::ProcessKind;
use crate::reading::{Cause, Reading};
use crate::workloads::name::UNATTRIBUTED;
use crate::workloads::processes::Row;
use crate::workloads::resolver::{GONE, Resolver};
use crate::workloads::{Listing, PartListing, shares};

/// What one account has in this listing.
#[derive(Default)]
struct Claim {
    processes: u32,
    memory_bytes: f64,
    memory_unknown: bool,
    replicas: f64,
    uses_mps: bool,
}

#[derive(Default)]
struct Tally {
    claims: BTreeMap<Key, Claim>,
    overflowed: BTreeSet<Labels>,
    rows: Vec<Row>,
}

impl Ledger {
    /// True if a workload's first process has come, or its last has gone.
    pub fn take_listing(
        &mut self,
        gpu: &Identity,
        listing: &Listing,
        resolver: &mut Resolver,
    ) -> bool {
        self.begin(gpu, listing, resolver);
        let mut tally = Tally::default();
        for part in &listing.parts {
            self.enter_processes(part, listing, resolver, &mut tally);
        }
        for (device, workload) in resolver.holders() {
            let instances = listing.parts.iter().filter_map(|part| part.instance.as_ref());
            let mig_devices =
                instances.flat_map(|of| of.devices.iter().map(|(_, uuid)| (of.id, uuid.as_str())));
            if let Some(part) = device.part_of(gpu, mig_devices) {
                self.claim(part, workload, listing, &mut tally).1.replicas += 1.0;
            }
        }
        for part in &listing.parts {
            fit_memory(part, &mut tally.claims);
        }
        self.overflowed = tally.overflowed.len();
        if let Some(table) = &mut self.processes {
            table.replace(tally.rows);
        }
        self.close(listing, &tally.claims)
    }

    fn begin(&mut self, gpu: &Identity, listing: &Listing, resolver: &Resolver) {
        // The GPU's index has changed, so these are new series.
        if std::mem::replace(&mut self.gpu, gpu.labels.clone()) != gpu.labels {
            self.accounts.clear();
        }
        let place = |part: &PartListing| {
            let (labels, size) = match &part.instance {
                Some(instance) => (instance.labels.clone(), instance.slices.unwrap_or(1).into()),
                None => (gpu.labels.clone(), 1.0),
            };
            let sight =
                resolver.can_see().and(part.processes.as_ref().map(drop).map_err(|cause| *cause));
            let was_blind = self.places.get(&part.part()).is_some_and(|place| place.was_blind);
            (part.part(), Place { labels, size, sight, was_blind })
        };
        self.places = listing.parts.iter().map(place).collect();
        self.sightings.values_mut().for_each(|sighting| sighting.is_listed = false);
        (self.unnamed, self.fault) = (0, resolver.can_see().err());
    }

    fn claim<'a>(
        &mut self,
        part: Part,
        workload: &Labels,
        listing: &Listing,
        tally: &'a mut Tally,
    ) -> (Key, &'a mut Claim) {
        let key = self.open(part, workload, listing.at);
        if key.1 != *workload {
            tally.overflowed.insert(workload.clone());
        }
        (key.clone(), tally.claims.entry(key).or_default())
    }

    fn enter_processes(
        &mut self,
        part: &PartListing,
        listing: &Listing,
        resolver: &mut Resolver,
        tally: &mut Tally,
    ) {
        self.claim(part.part(), &UNATTRIBUTED, listing, tally);
        for listed in part.processes.iter().flatten() {
            let process = match resolver.resolve(listed.pid, listing.since_boot, listing.at) {
                Ok(process) => Some(process),
                Err(GONE) => continue,
                Err(cause) => {
                    self.fault = Some(cause);
                    self.places.entry(part.part()).and_modify(|place| place.sight = Err(cause));
                    None
                }
            };
            let workload = process.as_ref().map_or(&*UNATTRIBUTED, |process| &process.workload);
            let (key, claim) = self.claim(part.part(), workload, listing, tally);
            claim.processes += 1;
            claim.memory_bytes += listed.memory_bytes.unwrap_or(0.0);
            claim.memory_unknown |= listed.memory_bytes.is_none();

            if let Some(process) = &process {
                let uses_mps = listed.kind == ProcessKind::Mps || process.is_mps_server();
                claim.uses_mps |= uses_mps;
                self.unnamed += usize::from(!process.is_named);
                self.fault = self.fault.or(resolver.naming_fault(process));
                let before = self.sightings.get(&listed.pid);
                let is_mixed = uses_mps
                    || before.is_some_and(|seen| {
                        seen.start_ticks != process.start_ticks || seen.account.is_none()
                    });
                let account = (!is_mixed).then(|| key.clone());
                self.sightings.insert(
                    listed.pid,
                    Sighting { start_ticks: process.start_ticks, account, is_listed: true },
                );
            }
            if self.processes.is_some() {
                let workload = self.account(&key).labels.clone();
                tally.rows.push(Row {
                    pid: listed.pid,
                    process,
                    workload,
                    memory_bytes: listed.memory_bytes,
                });
            }
        }
    }

    fn close(&mut self, listing: &Listing, claims: &BTreeMap<Key, Claim>) -> bool {
        let mut replicas = BTreeMap::<Part, f64>::new();
        claims
            .iter()
            .for_each(|((part, _), claim)| *replicas.entry(*part).or_default() += claim.replicas);
        self.places.values_mut().for_each(|place| place.was_blind |= place.sight.is_err());
        let mut changed = false;
        for (key @ (part, workload), account) in &mut self.accounts {
            let had_process =
                account.now.is_some_and(|now| now.processes.is_ok_and(|count| count > 0.0));
            let claim = claims.get(key);
            changed |= !is_shared(workload)
                && had_process != claim.is_some_and(|claim| claim.processes > 0);
            account.now = claim.map(|claim| {
                let listed = listing.parts.iter().find(|listed| listed.part() == *part);
                let sight =
                    self.places.get(part).map_or(Err(Cause::UNSUPPORTED), |place| place.sight);
                let (processes, memory_bytes) =
                    figures(claim, *workload == *UNATTRIBUTED, sight, listed);
                let allocated_ratio =
                    (claim.replicas > 0.0).then(|| claim.replicas / replicas[part]);
                if let Some(ratio) = allocated_ratio {
                    // A new counter starts at zero, so its first step is not counted.
                    let add = |before: f64| before + ratio * listing.step_seconds;
                    account.allocated_seconds = Some(account.allocated_seconds.map_or(0.0, add));
                }
                let stay = account.stay.get_or_insert_default();
                stay.seconds += listing.step_seconds;
                stay.had_process |= claim.processes > 0;
                stay.used_mps |= claim.uses_mps;
                // Zero would claim that it is idle, where there will be no telling.
                if claim.uses_mps || (processes.is_err() && !is_shared(workload)) {
                    (account.busy.is_measured, account.energy.is_measured) = (false, false);
                }
                account.last_present = listing.at;
                let peak_bytes = account.peak.observe(listing.at, memory_bytes);
                Holding { processes, memory_bytes, peak_bytes, allocated_ratio }
            });
        }
        // On MIG, the whole GPU's leftover holds only energy and is in no listing.
        let lasts = |key: &Key| *key == (None, UNATTRIBUTED.clone());
        self.accounts
            .retain(|key, account| listing.at - account.last_present <= self.linger || lasts(key));
        changed
    }
}

/// Memory that processes share is listed under each, and the lists are read after the total.
fn fit_memory(part: &PartListing, claims: &mut BTreeMap<Key, Claim>) {
    let Some(used) = part.memory_used_bytes else { return };
    let here = claims.iter_mut().filter(|((at, _), _)| *at == part.part());
    let left = shares::fit(here.map(|(_, claim)| &mut claim.memory_bytes), used);
    let leftover = claims.entry((part.part(), UNATTRIBUTED.clone())).or_default();
    (leftover.memory_bytes, leftover.memory_unknown) = (leftover.memory_bytes + left, false);
}

/// An account's process count and memory, where they are known.
fn figures(
    claim: &Claim,
    is_leftover: bool,
    sight: Reading<()>,
    listed: Option<&PartListing>,
) -> (Reading<f64>, Reading<f64>) {
    let has_total = listed.is_some_and(|listed| listed.memory_used_bytes.is_some());
    // Having seen none of its processes means that it has none only if all could be seen.
    let processes =
        if claim.processes > 0 { Ok(claim.processes.into()) } else { sight.map(|()| 0.0) };
    let memory = match (is_leftover, has_total) {
        _ if claim.memory_unknown => Err(Cause::NO_DATA),
        (true, true) => Ok(claim.memory_bytes.floor()),
        (true, false) if claim.processes == 0 => Err(Cause::UNSUPPORTED),
        _ => processes.map(|_| claim.memory_bytes.floor()),
    };
    (processes, memory)
}
