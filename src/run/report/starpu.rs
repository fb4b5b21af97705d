//! StarPU's codelets over all processes, and how busy each process kept its workers.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::activity::Time;
use crate::run::profile::{Profile, add_codelet};

#[derive(Serialize)]
pub struct Codelet {
    pub name: String,
    pub tasks: u64,
    pub total_seconds: f64,
    pub mean_seconds: f64,
    pub mean_delay_seconds: f64,
}

#[derive(Serialize)]
pub struct Worker {
    pub name: String,
    pub pid: i32,
    #[serde(flatten)]
    pub time: Time,
}

/// The longest first.
pub fn codelets(processes: &[Profile]) -> Vec<Codelet> {
    let mut totals = BTreeMap::new();
    let all = processes.iter().flat_map(|process| process.codelets.values());
    all.for_each(|codelet| add_codelet(&mut totals, codelet));
    let mut totals: Vec<_> = totals.into_values().collect();
    totals.sort_by_key(|total| Reverse(total.length));
    let rows = totals.into_iter().map(|total| Codelet {
        tasks: total.tasks,
        total_seconds: total.length.as_secs_f64(),
        mean_seconds: total.length.as_secs_f64() / total.tasks as f64,
        mean_delay_seconds: total.delay.as_secs_f64() / total.tasks as f64,
        name: total.name,
    });
    rows.collect()
}

pub fn workers(processes: &[Profile]) -> Vec<Worker> {
    let mut rows = Vec::new();
    for process in processes {
        rows.extend(process.workers.iter().map(|(name, it)| {
            let time = Time::new(it.executing.saturating_add(it.overhead), it.executing);
            Worker { name: name.clone(), pid: process.pid, time }
        }));
    }
    // The length puts CPU 2 before CPU 10.
    rows.sort_by_key(|row| (row.pid, row.name.len()));
    rows
}
