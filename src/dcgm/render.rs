//! The snapshot under DCGM's names.

use super::Compat;
use super::counters::Counter;
use super::entity::{Entity, Readings};
use super::fields::{Native, Source};
use super::holders::{Held, Holders};
use crate::engine::Shared;
use crate::health::xid;
use crate::metrics::{Labels, Metric, push_series};
use crate::snapshot::{GpuStatus, Snapshot};
use crate::workloads::ledger;

const GPU_UTIL: u32 = 203;
const FB_USED: u32 = 252;

pub fn render(compat: &Compat, shared: &Shared, snapshot: &Snapshot, page: &mut String) {
    let (counters, jobs) = (compat.counters(), compat.jobs.lock().clone());
    let allocations = compat.style.pods.then(|| shared.workloads.allocations.current());
    let allocations = allocations.unwrap_or_default();
    let gpus: Vec<_> =
        snapshot.fleet.gpus.iter().filter_map(|gpu| readings(snapshot, gpu)).collect();
    let entities: Vec<_> = gpus.iter().map(|gpu| gpu.entities(compat, &counters)).collect();
    let mut holders = Vec::new();
    for (gpu, entities) in gpus.iter().zip(&entities) {
        let held = Held::on(gpu, &allocations);
        holders.extend(
            entities.iter().map(|entity| Holders::new(entity, &held, &jobs, &compat.style)),
        );
    }

    for counter in counters.iter() {
        let Some(header) = &counter.header else { continue };
        let start = page.len();
        page.push_str(header);
        for (entity, holders) in entities.iter().flatten().zip(&holders) {
            push_entity(compat, counter, entity, holders, page);
        }
        if page.len() == start + header.len() {
            page.truncate(start);
        }
    }
}

/// A GPU that is down has no readings, but its Xids still count.
fn readings<'a>(snapshot: &'a Snapshot, gpu: &'a GpuStatus) -> Option<Readings<'a>> {
    let identity = gpu.identity.as_ref().filter(|_| gpu.slot.get("gpu").is_some())?;
    let xids = snapshot.fleet.samples.iter().filter(|sample| sample.labels == gpu.slot);
    Some(Readings::new(identity, snapshot.samples_of(identity).chain(xids)))
}

fn push_entity(
    compat: &Compat,
    counter: &Counter,
    entity: &Entity,
    holders: &Holders,
    page: &mut String,
) {
    let mut push = |labels: &Labels, value| push_series(page, counter.name, labels, value);
    let value = entity.number(counter.field);
    let per_pod: Option<&'static Metric> = match counter.field.id {
        GPU_UTIL if entity.part.is_none() => Some(&ledger::BUSY_RATIO),
        FB_USED => Some(&ledger::MEMORY),
        _ => None,
    };
    match (counter.field.source, per_pod.filter(|_| compat.style.virtual_gpus), value) {
        (Source::Native(Native { unit, .. }), Some(metric), _) => {
            let of_device = value.map(|value| (entity.labels.clone(), value));
            let of_pods =
                holders.own_figures(metric).map(|(labels, figure)| (labels, unit.convert(figure)));
            for (labels, value) in of_device.into_iter().chain(of_pods) {
                holders.with_jobs(&labels).iter().for_each(|labels| push(labels, value));
            }
        }
        (Source::LastXid, _, Some(code)) => {
            let error = [("err_code", &*code.to_string()), ("err_msg", xid::describe(code as u32))];
            holders.of_device.iter().for_each(|labels| push(&labels.with(error), code));
        }
        (_, _, Some(value)) => holders.of_device.iter().for_each(|labels| push(labels, value)),
        (_, _, None) => {}
    }
}
