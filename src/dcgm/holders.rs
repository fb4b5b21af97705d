//! The pod and job labels that dcgm-exporter puts on a device's series.

use foldhash::{HashMap, HashSet};

use super::Style;
use super::entity::{Entity, Readings};
use super::files::Jobs;
use crate::collect::Part;
use crate::metrics::{Labels, Metric, Sample};
use crate::workloads::allocation::{Allocation, Holder, List};
use crate::workloads::ledger;
use crate::workloads::pods::ContainerPath;

/// One of a GPU's parts or replicas, and the container that it is allocated to.
pub struct Held<'a> {
    part: Part,
    path: &'a ContainerPath,
    replica: Option<u32>,
}

impl<'a> Held<'a> {
    pub fn on(gpu: &Readings, allocations: &'a [List]) -> Vec<Self> {
        let mig_devices: Vec<_> = gpu.mig_devices().collect();
        let held = |allocation: &'a Allocation| {
            let Holder::Container(path) = &allocation.holder else { return None };
            let part = allocation.device.part_of(gpu.identity, mig_devices.iter().copied())?;
            Some(Self { part, path, replica: allocation.replica })
        };
        allocations.iter().flat_map(|list| list.iter()).filter_map(held).collect()
    }
}

pub struct Holders<'a> {
    entity: &'a Entity<'a>,
    /// Each replica's holder, with the labels that name it.
    pods: Vec<(&'a ContainerPath, Labels)>,
    uids: HashMap<[&'a str; 3], &'a str>,
    jobs: Vec<&'a str>,
    /// The label sets that a series of the device is repeated with.
    pub of_device: Vec<Labels>,
}

impl<'a> Holders<'a> {
    pub fn new(entity: &'a Entity, held: &[Held<'a>], jobs: &'a Jobs, style: &Style) -> Self {
        let readings = entity.readings;
        let jobs = jobs.get(&(readings.identity.index, entity.part)).into_iter().flatten();
        let allocated = readings.of_part(&ledger::ALLOCATED_RATIO, entity.part);
        let uid = |sample: &'a Sample| Some((container_of(sample), sample.labels.get("pod_uid")?));
        let mut holders = Self {
            entity,
            pods: Vec::new(),
            uids: allocated
                .filter(|_| style.pod_uid || style.virtual_gpus)
                .filter_map(uid)
                .collect(),
            jobs: jobs.map(String::as_str).collect(),
            of_device: Vec::new(),
        };
        let here = held.iter().rev().filter(|held| held.part == entity.part);
        // Without series for each pod, the last to be listed stands for all.
        let shown: Vec<_> = here.take(if style.virtual_gpus { usize::MAX } else { 1 }).collect();
        let keys = match style.old_names {
            true => ["pod_namespace", "pod_name", "container_name"],
            false => ["namespace", "pod", "container"],
        };
        let mut seen = HashSet::default();
        for &Held { path, replica, .. } in shown.into_iter().rev() {
            let replica = replica.filter(|_| style.virtual_gpus);
            if !seen.insert((path, replica)) {
                continue;
            }
            let replica = replica.map(|number| number.to_string()).unwrap_or_default();
            let uid = style.pod_uid.then(|| holders.pod_uid(path)).flatten().unwrap_or_default();
            let names = keys.into_iter().zip(path.iter().map(String::as_str));
            let more = [("vgpu", &*replica), ("pod_uid", uid)];
            holders.pods.push((path, entity.labels.with(names.chain(more))));
        }
        let named: Vec<_> = holders.pods.iter().map(|(_, labels)| labels).collect();
        let bases = if named.is_empty() { vec![&entity.labels] } else { named };
        holders.of_device = bases.into_iter().flat_map(|base| holders.with_jobs(base)).collect();
        holders
    }

    pub fn with_jobs(&self, labels: &Labels) -> Vec<Labels> {
        let each = self.jobs.iter().map(|job| labels.with([("hpc_job", job)]));
        if self.jobs.is_empty() { vec![labels.clone()] } else { each.collect() }
    }

    /// Each pod's own figure, where it is known. Such a series always has the pod's UID.
    pub fn own_figures(&self, metric: &'static Metric) -> impl Iterator<Item = (Labels, f64)> {
        let mut figures = HashMap::<_, f64>::default();
        for sample in self.entity.readings.of_part(metric, self.entity.part) {
            *figures.entry(container_of(sample)).or_default() += sample.value;
        }
        // A pod's first replica takes the figure.
        self.pods.iter().filter_map(move |(path, labels)| {
            let figure = figures.remove(&path.each_ref().map(String::as_str))?;
            let uid = self.pod_uid(path).filter(|_| labels.get("pod_uid").is_none());
            Some((labels.with([("pod_uid", uid.unwrap_or_default())]), figure))
        })
    }

    fn pod_uid(&self, path: &'a ContainerPath) -> Option<&'a str> {
        self.uids.get(&path.each_ref().map(String::as_str)).copied()
    }
}

fn container_of(sample: &Sample) -> [&str; 3] {
    ["namespace", "pod", "container"].map(|name| sample.labels.get(name).unwrap_or_default())
}
