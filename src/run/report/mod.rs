//! The report. Its fields are the JSON; `tables` shows the same to a person.

mod activity;
mod events;
mod notes;
mod running;
mod stalls;
mod starpu;
mod tables;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;

use serde::Serialize;
use warpgauge_wire::{GpuEvent, Loss, Sampling, Usage};

use super::cpu_events::Count;
use super::launch::Ended;
use super::profile::Profile;
use crate::cost::Cost;
pub use tables::{short_gpu, transfer_name};

/// What the user asked for.
pub struct Request {
    pub program: String,
    pub sampling: Option<Sampling>,
    pub has_unused_device: bool,
    pub cpu_events: Vec<String>,
    pub gpu_events: Vec<GpuEvent>,
}

#[derive(Serialize)]
pub struct Report {
    /// Raised when a field changes its meaning or goes away.
    format: u32,
    exit_code: Option<i32>,
    signal: Option<i32>,
    /// From `warpgauge profile`, after which the program goes on.
    #[serde(skip_serializing_if = "Option::is_none")]
    profiled_seconds: Option<f64>,
    kernels: Vec<activity::Kernel>,
    transfers: Vec<activity::Transfers>,
    gpus: Vec<activity::Gpu>,
    stalls: Vec<stalls::KernelStalls>,
    instructions: Vec<stalls::HotInstruction>,
    codelets: Vec<starpu::Codelet>,
    workers: Vec<starpu::Worker>,
    events: Vec<events::Event>,
    program: Resources,
    processes: Vec<Resources>,
    losses: BTreeMap<Loss, u64>,
    notes: Vec<notes::Note>,
}

#[derive(Serialize)]
struct Resources {
    pid: i32,
    name: String,
    cpu_seconds: Option<f64>,
    #[serde(flatten)]
    cost: Cost,
}

impl Resources {
    fn new(pid: i32, name: &str, cost: Cost) -> Self {
        let times = cost.user_seconds.zip(cost.system_seconds);
        Self { pid, name: name.to_owned(), cpu_seconds: times.map(|(a, b)| a + b), cost }
    }
}

fn cost(usage: Usage) -> Cost {
    let faults = usage.minor_faults.zip(usage.major_faults);
    Cost {
        wall_seconds: Some(usage.wall.as_secs_f64()),
        user_seconds: usage.user.map(|time| time.as_secs_f64()),
        system_seconds: usage.system.map(|time| time.as_secs_f64()),
        page_faults: faults.map(|(minor, major)| minor as f64 + major as f64),
        resident_change_bytes: usage.resident_change_bytes.map(|bytes| bytes as f64),
    }
}

impl Report {
    /// `other_tool` is the library that was injected in the agent's place.
    pub fn new(
        request: &Request,
        ended: &Ended,
        other_tool: Option<OsString>,
        cpu_counts: Vec<Count>,
        processes: &[Profile],
    ) -> Self {
        let mut losses = BTreeMap::new();
        for (&what, &count) in processes.iter().flat_map(|process| &process.losses) {
            let total: &mut u64 = losses.entry(what).or_default();
            *total = total.saturating_add(count);
        }
        let users = processes.iter().filter(|process| process.has_used_a_gpu_or_starpu());
        let resources = users.map(|process| {
            Resources::new(process.pid, &process.name, process.usage.map(cost).unwrap_or_default())
        });
        Self {
            format: 1,
            exit_code: ended.status.code(),
            signal: ended.status.signal(),
            profiled_seconds: None,
            kernels: activity::kernels(processes),
            transfers: activity::transfers(processes),
            gpus: activity::gpus(processes),
            stalls: stalls::by_kernel(processes),
            instructions: stalls::hottest(processes),
            codelets: starpu::codelets(processes),
            workers: starpu::workers(processes),
            events: events::all(cpu_counts, &request.gpu_events, processes),
            program: Resources::new(ended.pid, &request.program, ended.cost),
            processes: resources.collect(),
            losses,
            notes: notes::all(request, other_tool, processes),
        }
    }

    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut *out, self)?;
        writeln!(out)
    }
}
