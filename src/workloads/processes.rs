//! `--collector.processes`: one series per PID.

use std::collections::HashMap;
use std::sync::Arc;

use super::name::OVERFLOW;
use super::resolver::Process;
use crate::metrics::{Labels, Output};
use crate::reading::Cause;
use crate::registry::{Runs, Spec, Switch};

pub static SPEC: Spec = Spec {
    name: "processes",
    about: "Memory and activity of each process, by PID",
    switch: Switch::Off,
    metrics: &[METRICS],
    runs: Runs::Within,
};

crate::metrics! {
    /// Device memory that the process holds.
    MEMORY: Gauge "gpu_process_memory_bytes" per "process";
    /// The process's share of the last slow interval in which it ran a kernel.
    BUSY_RATIO: Gauge "gpu_process_busy_ratio" per "process";
    /// Processes past --workloads.max-per-gpu, whose memory is summed under the kind overflow.
    OVERFLOWED: Gauge "gpu_process_overflow_processes" per "GPU";
}

/// One process as it was last listed.
pub struct Row {
    pub pid: u32,
    pub process: Option<Arc<Process>>,
    /// Those of its workload's series.
    pub workload: Labels,
    pub memory_bytes: Option<f64>,
}

pub struct ProcessTable {
    most: usize,
    /// Each with its own labels. Those that have series keep them while they live.
    rows: Vec<(Row, Labels)>,
    overflow: Vec<Row>,
    /// By PID, from the last window.
    pub busy_ratios: HashMap<u32, f64>,
}

impl ProcessTable {
    pub fn new(most: usize) -> Self {
        Self { most, rows: Vec::new(), overflow: Vec::new(), busy_ratios: HashMap::new() }
    }

    pub fn replace(&mut self, rows: Vec<Row>) {
        let key =
            |row: &Row| (row.pid, row.workload.clone(), row.process.as_ref().map(Arc::as_ptr));
        // The old rows keep their processes alive, so no address can be used twice.
        let old = std::mem::take(&mut self.rows);
        let before: HashMap<_, _> = old.iter().map(|(row, labels)| (key(row), labels)).collect();
        let (kept, mut new): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|row| before.contains_key(&key(row)));
        self.overflow = new.split_off(new.len().min(self.most.saturating_sub(kept.len())));
        self.rows.extend(kept.into_iter().map(|row| {
            let labels = before[&key(&row)].clone();
            (row, labels)
        }));
        for row in new {
            self.busy_ratios.remove(&row.pid);
            let name = row.process.as_ref().map_or("", |process| &process.name);
            let labels = row.workload.with([("pid", &*row.pid.to_string()), ("process", name)]);
            self.rows.push((row, labels));
        }
    }

    pub fn emit(&self, gpu: &Labels) -> Output {
        let mut out = Output::new(gpu);
        for (row, labels) in &self.rows {
            out.put_for(labels, &MEMORY, (), row.memory_bytes.ok_or(Cause::NO_DATA));
            if let Some(busy) = self.busy_ratios.get(&row.pid) {
                out.put_for(labels, &BUSY_RATIO, (), Ok(*busy));
            }
        }
        if !self.overflow.is_empty() {
            let sum = self.overflow.iter().map(|row| row.memory_bytes.ok_or(Cause::NO_DATA)).sum();
            out.put_for(&gpu.join(&OVERFLOW), &MEMORY, (), sum);
        }
        out.put(&OVERFLOWED, (), Ok(self.overflow.len() as f64));
        out
    }
}
