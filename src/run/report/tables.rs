//! The report as tables for a terminal.

use std::fmt::{self, Display, Formatter};

use nix::sys::signal::Signal;
use warpgauge_wire::{Loss, Transfer};

use super::Report;
use super::activity::Time;
use super::stalls::Samples;
use crate::cost::Cost;
use crate::text::{self, clean, or_dash, printable};

/// The JSON has every row, and whole names.
const MAX_ROWS: usize = 25;
const MAX_STREAMS: usize = 8;
const MAX_WORKERS: usize = 256;
const MAX_KERNEL_CHARS: usize = 110;

type Row = Vec<String>;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let ending = match (self.exit_code, self.signal) {
            (_, Some(signal)) => match Signal::try_from(signal) {
                Ok(name) => format!("was killed by {name}"),
                Err(_) => format!("was killed by signal {signal}"),
            },
            (Some(code), _) => format!("exited with status {code}"),
            (None, _) => format!("was profiled for {}", or_dash(self.profiled_seconds, time)),
        };
        writeln!(f, "\nwarpgauge: {} {ending}", clean(&self.program.name))?;
        self.write_activity(f)?;
        self.write_samples(f)?;
        self.write_tasks(f)?;
        self.write_counts(f)?;
        self.write_notes(f)
    }
}

impl Report {
    fn write_activity(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let header = ["GPU", "LAUNCHES", "TOTAL", "MEAN", "MEAN DELAY", "KERNEL"];
        let kernels = self.kernels.iter().map(|kernel| {
            vec![
                short_gpu(&kernel.gpu),
                kernel.launches.to_string(),
                time(kernel.total_seconds),
                time(kernel.mean_seconds),
                or_dash(kernel.mean_delay_seconds, time),
                short_kernel(&kernel.name),
            ]
        });
        section(f, "Kernels", &header, MAX_ROWS, kernels)?;

        let transfers = self.transfers.iter().map(|it| {
            let size = if it.bytes < 1024 {
                format!("{} B", it.bytes)
            } else {
                text::bytes(it.bytes as f64)
            };
            let kind = transfer_name(it.kind).to_owned();
            vec![short_gpu(&it.gpu), it.count.to_string(), time(it.total_seconds), size, kind]
        });
        let header = ["GPU", "COUNT", "TOTAL", "BYTES", "KIND"];
        section(f, "Copies and memsets", &header, usize::MAX, transfers)?;

        let mut lanes = Vec::new();
        for gpu in &self.gpus {
            let row = |stream: String, it: &Time| {
                let (total, executing) = (time(it.total_seconds), time(it.executing_seconds));
                let overhead = format!("{:.1}%", it.overhead_percent);
                vec![short_gpu(&gpu.gpu), gpu.pid.to_string(), stream, total, executing, overhead]
            };
            lanes.push(row("all".into(), &gpu.time));
            let (shown, rest) = gpu.streams.split_at(gpu.streams.len().min(MAX_STREAMS));
            lanes.extend(shown.iter().map(|it| row(it.stream.to_string(), &it.time)));
            if !rest.is_empty() {
                lanes.push(vec![String::new(), String::new(), format!("{} more", rest.len())]);
            }
        }
        let header = ["GPU", "PID", "STREAM", "TOTAL", "EXECUTING", "OVERHEAD"];
        section(f, "GPUs and streams", &header, usize::MAX, lanes.into_iter())
    }

    fn write_samples(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let kernels = self.stalls.iter().map(|it| {
            vec![it.samples.total.to_string(), reasons(&it.samples, 3), short_kernel(&it.kernel)]
        });
        section(f, "Stall reasons", &["SAMPLES", "REASONS", "KERNEL"], MAX_ROWS, kernels)?;

        let instructions = self.instructions.iter().take(MAX_ROWS).map(|it| {
            let file = it.file.as_deref().and_then(|path| path.rsplit('/').next());
            vec![
                it.samples.total.to_string(),
                reasons(&it.samples, 1),
                or_dash(file.zip(it.line), |(file, line)| format!("{}:{line}", clean(file))),
                format!("{:#06x}", it.offset),
                short_kernel(&it.kernel),
            ]
        });
        let header = ["SAMPLES", "REASON", "SOURCE", "OFFSET", "KERNEL"];
        section(f, "Hottest instructions", &header, MAX_ROWS, instructions)
    }

    fn write_tasks(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let codelets = self.codelets.iter().map(|it| {
            let [total, mean, delay] =
                [it.total_seconds, it.mean_seconds, it.mean_delay_seconds].map(time);
            vec![it.tasks.to_string(), total, mean, delay, clean(&it.name)]
        });
        let header = ["TASKS", "TOTAL", "MEAN", "MEAN DELAY", "CODELET"];
        section(f, "StarPU codelets", &header, MAX_ROWS, codelets)?;

        let workers = self.workers.iter().map(|it| {
            let (total, executing) = (time(it.time.total_seconds), time(it.time.executing_seconds));
            let overhead = format!("{:.1}%", it.time.overhead_percent);
            vec![it.pid.to_string(), total, executing, overhead, clean(&it.name)]
        });
        let header = ["PID", "TOTAL", "EXECUTING", "OVERHEAD", "WORKER"];
        section(f, "StarPU workers", &header, MAX_WORKERS, workers)
    }

    fn write_counts(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let events = self.events.iter().map(|it| {
            let failure = || format!("failed: {}", printable(it.error.as_deref().unwrap_or("")));
            let count = it.value.map_or_else(failure, |value| value.to_string());
            vec![clean(&it.event), it.pid.map_or("all".into(), |pid| pid.to_string()), count]
        });
        section(f, "PAPI events", &["EVENT", "PID", "COUNT"], usize::MAX, events)?;

        let processes = self.processes.iter().map(|it| (it.pid.to_string(), it));
        let rows = [("all".to_owned(), &self.program)].into_iter().chain(processes);
        let rows: Vec<Row> = rows
            .map(|(pid, it)| {
                let cpu = it.cpu_seconds.map_or(Cost::FAILED.into(), text::seconds);
                let cells = [pid, cpu].into_iter().chain(it.cost.cells());
                cells.chain([clean(&it.name)]).collect()
            })
            .collect();
        let header = [&["PID", "CPU"][..], &Cost::COLUMNS, &["PROCESS"]].concat();
        section(f, "Resources", &header, usize::MAX, rows.into_iter())
    }

    fn write_notes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !(self.losses.is_empty() && self.notes.is_empty()) {
            writeln!(f, "\nNotes")?;
        }
        for (what, count) in &self.losses {
            let (heading, meaning) = loss(*what);
            writeln!(f, "- {heading}: {count}. {meaning}")?;
        }
        for note in &self.notes {
            let whose = match &note.pids[..] {
                [] => String::new(),
                [pid] => format!("Process {pid}: "),
                [pid, more @ ..] => format!("Process {pid} and {} more: ", more.len()),
            };
            writeln!(f, "- {whose}{}", printable(&note.text))?;
        }
        Ok(())
    }
}

/// Writes nothing if there are no rows.
fn section(
    f: &mut Formatter<'_>,
    title: &str,
    header: &[&str],
    limit: usize,
    rows: impl ExactSizeIterator<Item = Row>,
) -> fmt::Result {
    let count = rows.len();
    if count > 0 {
        writeln!(f, "\n{title}\n{}", text::table(header, rows.take(limit)))?;
    }
    if count > limit {
        writeln!(f, "and {} more, which --json lists", count - limit)?;
    }
    Ok(())
}

fn time(seconds: f64) -> String {
    match seconds {
        ..1e-3 => format!("{:.2} us", seconds * 1e6),
        _ => text::seconds(seconds),
    }
}

fn reasons(samples: &Samples, limit: usize) -> String {
    let shares = samples.reasons.iter().take(limit).map(|it| {
        let share = text::percent(it.samples as f64 / samples.total as f64);
        format!("{} {share}", clean(&it.reason))
    });
    shares.collect::<Vec<_>>().join(", ")
}

/// The first group of a UUID, which tells the GPUs of a machine apart.
pub fn short_gpu(uuid: &str) -> String {
    clean(uuid).chars().take("GPU-01234567".len()).collect()
}

/// What tells PyTorch's kernels apart comes after several of these namespaces.
fn short_kernel(name: &str) -> String {
    if name.chars().count() <= MAX_KERNEL_CHARS {
        return clean(name);
    }
    let name = clean(&name.replace("(anonymous namespace)::", "").replace("at::native::", ""));
    match name.char_indices().nth(MAX_KERNEL_CHARS) {
        Some((end, _)) => format!("{}...", &name[..end]),
        None => name,
    }
}

pub fn transfer_name(transfer: Transfer) -> &'static str {
    match transfer {
        Transfer::HostToDevice => "host to device",
        Transfer::DeviceToHost => "device to host",
        Transfer::DeviceToDevice => "device to device",
        Transfer::HostToHost => "host to host",
        Transfer::PeerToPeer => "peer to peer",
        Transfer::OtherCopy => "other copy",
        Transfer::Memset => "memset",
    }
}

fn loss(what: Loss) -> (&'static str, &'static str) {
    match what {
        Loss::DroppedRecords => {
            ("Dropped records", "CUPTI had no room, so the totals are too low.")
        }
        Loss::InvalidRecords => {
            ("Invalid records", "Their times were impossible and are left out.")
        }
        Loss::UnfinishedRecords => {
            ("Unfinished records", "The work had not ended when tracing did, and is left out.")
        }
        Loss::LateRecords => ("Late records", "Their share of the executing time is an estimate."),
        Loss::RecordsWithoutStream => {
            ("Records past the limit of streams", "They count for their GPU but for no stream.")
        }
        Loss::TimelineSpans => {
            ("Records past the limit of the timeline", "They count everywhere but in the timeline.")
        }
        Loss::DroppedSamples => ("Dropped PC samples", "A sparser rate loses fewer."),
    }
}
