//! The pod and job labels that dcgm-exporter puts on a device's series.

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
    jobs: Vec<&'a str>,
    /// The label sets that a series of the device is repeated with.
    pub of_device: Vec<Labels>,
}

impl<'a> Holders<'a> {
    pub fn new(entity: &'a Entity, held: &[Held<'a>], jobs: &'a Jobs, style: &Style) -> Self {
        let readings = entity.readings;
        let jobs = jobs.get(&(readings.identity.index, entity.part)).into_iter().flatten();
        let mut holders = Self {
            entity,
            pods: Vec::new(),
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
        for &Held { path, replica, .. } in shown.into_iter().rev() {
            let replica = replica.filter(|_| style.virtual_gpus);
            let replica = replica.map(|number| number.to_string()).unwrap_or_default();
            let uid = style.pod_uid.then(|| holders.pod_uid(path)).flatten().unwrap_or_default();
            let names = keys.into_iter().zip(path.iter().map(String::as_str));
            let more = [("vgpu", &*replica), ("pod_uid", uid)];
            let labels = entity.labels.with(names.chain(more));
            if holders.pods.iter().all(|(_, known)| *known != labels) {
                holders.pods.push((path, labels));
            }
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
        let first_replicas = self.pods.iter().enumerate().filter(|(position, (path, _))| {
            self.pods[..*position].iter().all(|(earlier, _)| earlier != path)
        });
        first_replicas.filter_map(move |(_, (path, labels))| {
            let figure =
                self.of_pod(metric, path).map(|sample| sample.value).reduce(|a, b| a + b)?;
            let uid = self.pod_uid(path).filter(|_| labels.get("pod_uid").is_none());
            Some((labels.with([("pod_uid", uid.unwrap_or_default())]), figure))
        })
    }

    fn of_pod(
        &self,
        metric: &'static Metric,
        path: &'a ContainerPath,
    ) -> impl Iterator<Item = &'a Sample> + use<'a> {
        self.entity.readings.of_part(metric, self.entity.part).filter(move |sample| {
            let names = ["namespace", "pod", "container"]
                .map(|name| sample.labels.get(name).unwrap_or_default());
            names == *path
        })
    }

    fn pod_uid(&self, path: &'a ContainerPath) -> Option<&'a str> {
        self.of_pod(&ledger::ALLOCATED_RATIO, path).find_map(|sample| sample.labels.get("pod_uid"))
    }
}
