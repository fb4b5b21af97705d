//! One GPU's accounts: one for each workload on each part, and one for what is left over.

mod listing;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::name::{OVERFLOW, UNATTRIBUTED};
use super::processes::{self, ProcessTable};
use crate::cli::CollectOptions;
use crate::collect::Part;
use crate::identity::Identity;
use crate::metrics::{Labels, Output};
use crate::peak::Peak;
use crate::reading::{Cause, Reading};
use crate::snapshot::Report;

crate::metrics! {
    /// Device memory that the workload's processes hold.
    MEMORY: Gauge "gpu_workload_memory_bytes" per "workload";
    /// Most device memory that the workload held in the last minute, sampled every interval.
    MEMORY_PEAK: Gauge "gpu_workload_memory_peak_bytes" per "workload";
    /// The workload's processes on the GPU.
    PROCESSES: Gauge "gpu_workload_processes" per "workload";
    /// The workload's share of the last slow interval in which its kernels ran.
    BUSY_RATIO: Gauge "gpu_workload_busy_ratio" per "workload";
    /// Time in which the workload's kernels ran. Absent under MPS, and on a MIG instance that it shares.
    BUSY: Counter "gpu_workload_busy_seconds_total" per "workload";
    /// Time in which the workload was on the GPU, with a process or an allocation, and its busy
    /// time was measured.
    OBSERVED: Counter "gpu_workload_observed_seconds_total" per "workload";
    /// The workload's share of the GPU or instance as Kubernetes or Slurm allocated it: 1 for a
    /// sole holder, and by replicas held where several share it.
    ALLOCATED_RATIO: Gauge "gpu_workload_allocated_ratio" per "workload";
    /// gpu_workload_allocated_ratio summed over time.
    ALLOCATED: Counter "gpu_workload_allocated_seconds_total" per "workload";
    /// An estimate on a shared GPU: each slow interval's energy is split by busy time (on MIG,
    /// times the instance's slices), or by time on the GPU if it was idle throughout.
    ENERGY: Counter "gpu_workload_energy_joules_total" per "workload";
    /// Workloads past --workloads.max-per-gpu, which are summed under the kind overflow.
    OVERFLOWED: Gauge "gpu_workload_overflow_workloads" per "GPU";
    /// Processes of a pod known only by its UID, or of a Slurm job known only by its SLUID.
    UNNAMED: Gauge "gpu_workload_unnamed_processes" per "GPU";
}

/// A part of the GPU, and a workload's own labels.
type Key = (Part, Labels);

pub struct Ledger {
    most: usize,
    linger: Duration,
    /// The GPU's own labels, with which the accounts' labels were made.
    gpu: Labels,
    places: BTreeMap<Part, Place>,
    accounts: BTreeMap<Key, Account>,
    /// The PIDs listed since the last window.
    sightings: HashMap<u32, Sighting>,
    processes: Option<ProcessTable>,
    overflowed: usize,
    unnamed: usize,
    fault: Option<Cause>,
}

/// The whole GPU or one MIG instance, as it was last listed.
struct Place {
    labels: Labels,
    /// How much of the GPU it is, in any unit that its siblings share.
    size: f64,
    /// Fails while there may be processes here whose workload is not known.
    sight: Reading<()>,
    /// `sight` has failed since the last window.
    was_blind: bool,
}

struct Sighting {
    start_ticks: u64,
    /// `None` where its activity cannot be told from others': under MPS, or if the PID was
    /// another process's earlier in the window.
    account: Option<Key>,
    is_listed: bool,
}

struct Account {
    labels: Labels,
    /// `None` once the workload has finished.
    now: Option<Holding>,
    last_present: Instant,
    peak: Peak,
    /// Since the last window. `None` if it was not here.
    stay: Option<Stay>,
    allocated_seconds: Option<f64>,
    busy_ratio: Option<f64>,
    busy: Tab,
    observed_seconds: f64,
    energy: Tab,
}

/// What a workload had in the last listing.
#[derive(Clone, Copy)]
struct Holding {
    processes: Reading<f64>,
    memory_bytes: Reading<f64>,
    peak_bytes: Reading<f64>,
    allocated_ratio: Option<f64>,
}

#[derive(Clone, Copy, Default)]
struct Stay {
    seconds: f64,
    had_process: bool,
    used_mps: bool,
}

/// A counter that is shown only while it is being measured. It never loses what it has counted.
#[derive(Clone, Copy, Default)]
struct Tab {
    total: f64,
    is_measured: bool,
}

impl Tab {
    fn add(&mut self, amount: Option<f64>) {
        self.total += amount.unwrap_or(0.0);
        self.is_measured = amount.is_some();
    }

    fn shown(self) -> Option<f64> {
        self.is_measured.then_some(self.total)
    }
}

impl Ledger {
    pub fn new(options: &CollectOptions) -> Self {
        let most = options.workloads.max_per_gpu;
        Self {
            most,
            linger: options.workloads.linger,
            gpu: Labels::default(),
            places: BTreeMap::new(),
            accounts: BTreeMap::new(),
            sightings: HashMap::default(),
            processes: options.is_on(processes::SPEC.name).then(|| ProcessTable::new(most)),
            overflowed: 0,
            unnamed: 0,
            fault: None,
        }
    }

    /// The key of the workload's account, opening it if there is room, or else of the overflow's.
    fn open(&mut self, part: Part, workload: &Labels, now: Instant) -> Key {
        let key = (part, workload.clone());
        if self.accounts.contains_key(&key) {
            return key;
        }
        let shared = || self.shared_accounts();
        if !is_shared(workload)
            && self.accounts.len() >= self.most
            && self.accounts.len() - shared() >= self.most
        {
            return self.open(part, &OVERFLOW, now);
        }
        let place = self.places.get(&part).map_or(&self.gpu, |place| &place.labels);
        // Counters start at zero wherever the leftover's are measured, so that no increase is missed.
        let leftover = |part| self.accounts.get(&(part, UNATTRIBUTED.clone()));
        let start = |tab: Option<Tab>| Tab {
            total: 0.0,
            is_measured: tab.is_some_and(|tab| tab.is_measured),
        };
        let account = Account {
            labels: place.join(workload),
            now: None,
            last_present: now,
            peak: Peak::default(),
            stay: None,
            allocated_seconds: None,
            busy_ratio: None,
            busy: start(leftover(part).map(|account| account.busy)),
            observed_seconds: 0.0,
            energy: start(leftover(None).map(|account| account.energy)),
        };
        self.accounts.insert(key.clone(), account);
        key
    }

    /// How many accounts belong to no one workload.
    fn shared_accounts(&self) -> usize {
        let parts = self.places.keys().copied().filter(Option::is_some).chain([None]);
        let keys = parts.flat_map(|part| [(part, UNATTRIBUTED.clone()), (part, OVERFLOW.clone())]);
        keys.filter(|key| self.accounts.contains_key(key)).count()
    }

    fn account(&mut self, key: &Key) -> &mut Account {
        self.accounts.get_mut(key).expect("the key came from `open`")
    }

    pub fn reports(&self, gpu: &Arc<Identity>) -> Vec<Report> {
        let mut out = Output::new(&gpu.labels);
        self.fault.into_iter().for_each(|fault| out.note(fault));
        for ((_, workload), account) in &self.accounts {
            account.emit(&mut out, *workload != *UNATTRIBUTED);
        }
        out.put(&OVERFLOWED, (), Ok(self.overflowed as f64));
        out.put(&UNNAMED, (), Ok(self.unnamed as f64));
        let report = |name, out| Report::new(name, Some(gpu.clone()), vec![Arc::new(out)]);
        let by_pid = self
            .processes
            .as_ref()
            .map(|table| report(processes::SPEC.name, table.emit(&gpu.labels)));
        [report(super::SPEC.name, out)].into_iter().chain(by_pid).collect()
    }
}

fn is_shared(workload: &Labels) -> bool {
    *workload == *UNATTRIBUTED || *workload == *OVERFLOW
}

impl Account {
    fn emit(&self, out: &mut Output, is_workload: bool) {
        let labels = &self.labels;
        if let Some(now) = self.now {
            out.put_for(labels, &PROCESSES, (), now.processes);
            out.put_for(labels, &MEMORY, (), now.memory_bytes);
            out.put_for(labels, &MEMORY_PEAK, (), now.peak_bytes);
        }
        let busy = self.busy.shown();
        for (metric, value) in [
            (&BUSY_RATIO, self.now.and(busy).and(self.busy_ratio)),
            (&ALLOCATED_RATIO, self.now.and_then(|now| now.allocated_ratio)),
            (&ALLOCATED, self.allocated_seconds),
            (&BUSY, busy),
            (&OBSERVED, busy.filter(|_| is_workload).map(|_| self.observed_seconds)),
            (&ENERGY, self.energy.shown()),
        ] {
            value.into_iter().for_each(|value| out.put_for(labels, metric, (), Ok(value)));
        }
    }
}
