//! The report on a program that goes on running.

use std::process::ExitStatus;
use std::time::Duration;

use warpgauge_wire::{Sampling, SamplingRate};

use super::{Report, Request, cost};
use crate::run::launch::Ended;
use crate::run::profile::Profile;

/// The kinds of note after which there are no figures.
const NOT_TRACED: [&str; 5] =
    ["busy", "cupti_missing", "cupti_unsupported", "cupti_taken", "tracing_failed"];

impl Report {
    pub fn of_running(process: Profile, rate: Option<SamplingRate>, length: Duration) -> Self {
        let request = Request {
            program: process.name.clone(),
            sampling: rate.map(|rate| Sampling { rate, gpu: None }),
            has_unused_device: false,
            cpu_events: Vec::new(),
            gpu_events: Vec::new(),
        };
        let cost = process.usage.map(cost).unwrap_or_default();
        let so_far = Ended { pid: process.pid, status: ExitStatus::default(), cost };
        let mut report = Self::new(&request, &so_far, None, Vec::new(), &[process]);
        (report.exit_code, report.profiled_seconds) = (None, Some(length.as_secs_f64()));
        for note in &mut report.notes {
            note.text = match note.kind {
                "no_gpu_work" => "The process did no GPU work in this time.".into(),
                "cut_short" => {
                    "The process was killed or stopped. The figures end at its last flush.".into()
                }
                _ => {
                    note.text.replace("--cupti.library", "WARPGAUGE_AGENT_CUPTI_LIBRARY in the job")
                }
            };
        }
        report
    }

    pub fn has_traced(&self) -> bool {
        !self.notes.iter().any(|note| NOT_TRACED.contains(&note.kind))
    }
}
