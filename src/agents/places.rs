//! Which of this node's GPUs and MIG instances a UUID from CUDA means.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use warpgauge_wire::daemon::GpuUuid;

use crate::collect::mig;
use crate::metrics::Labels;
use crate::snapshot::Store;

/// What has been seen stays known while the driver is down or paused: jobs go on meanwhile.
#[derive(Default)]
pub struct Places {
    labels: BTreeMap<GpuUuid, Labels>,
    read_at: Option<Instant>,
}

impl Places {
    pub fn find(&mut self, gpu: GpuUuid, store: &Store, now: Instant) -> Option<&Labels> {
        let patience = Duration::from_secs(if self.labels.contains_key(&gpu) { 10 } else { 1 });
        if self.read_at.is_none_or(|at| now - at >= patience) {
            self.read_at = Some(now);
            self.read(store);
        }
        self.labels.get(&gpu)
    }

    fn read(&mut self, store: &Store) {
        let snapshot = store.snapshot();
        for gpu in snapshot.fleet.gpus.iter().filter_map(|gpu| gpu.identity.as_ref()) {
            self.labels.extend(GpuUuid::parse(&gpu.uuid).map(|uuid| (uuid, gpu.labels.clone())));
            let devices = snapshot.samples_of(gpu).filter(|sample| *sample.metric == mig::INFO);
            self.labels.extend(devices.filter_map(|device| {
                let instance = [("gpu_instance", device.labels.get("gpu_instance")?)];
                Some((GpuUuid::parse(device.labels.get("mig_uuid")?)?, gpu.labels.with(instance)))
            }));
        }
    }
}
