//! `warpgauge check`: one pass, for people and for health checks.

use std::fmt::Write;
use std::process::ExitCode;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::cli::CollectOptions;
use crate::control::{self, Request, Status};
use crate::cost::Cost;
use crate::engine::{Engine, HUNG};
use crate::snapshot::summary::{GpuSummary, Summary};
use crate::snapshot::{GpuStatus, Presence};
use crate::text::{self, or_dash};

const NEEDS_ACTION: u8 = 1;
/// 2 is for wrong arguments.
const NONE_READABLE: u8 = 3;

#[derive(clap::Args)]
#[group(id = "check")]
pub struct Options {
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    collect: CollectOptions,
}

pub async fn run(Options { json, mut collect }: Options) -> anyhow::Result<ExitCode> {
    // Without a daemon, or the right to ask it, there is only what the driver shows.
    let daemon = control::ask(&collect.runtime_dir, Request::Status, Duration::from_secs(2)).await;
    let daemon = daemon.unwrap_or_default();
    let (summary, stopped) = if daemon.paused {
        // Opening the driver now could block the reset that the pause is for.
        (Summary { driver: Presence::Paused, gpus: Vec::new(), collectors: Vec::new() }, Ok(()))
    } else {
        collect.release_after = None;
        let patience = 4 * collect.call_timeout;
        let engine = Engine::start(collect, 0);
        let _ = timeout(patience, settle(&engine)).await;
        (with_findings_of(daemon, engine.store().snapshot().summary()), engine.stop().await)
    };

    super::print(&if json {
        serde_json::to_string_pretty(&summary)? + "\n"
    } else {
        describe(&summary)
    })?;
    let status = if summary.gpus.iter().all(|gpu| gpu.presence != Presence::Up) {
        NONE_READABLE
    } else if summary.gpus.iter().any(|gpu| !gpu.actions.is_empty()) {
        NEEDS_ACTION
    } else {
        0
    };
    Ok(super::finish(stopped, status))
}

/// Without persistence mode, opening many GPUs can outlast the timeout with nothing wrong.
async fn settle(engine: &Engine) {
    super::first_pass(engine).await;
    let is_hung = |presence: Presence| presence.outage().is_some_and(|outage| outage.cause == HUNG);
    let is_judged = |gpu: &GpuStatus| !is_hung(gpu.presence) && gpu.healthy.is_some();
    let mut fleet = engine.store().fleet();
    let opened_late = is_hung(fleet.driver);
    while opened_late
        && (is_hung(fleet.driver) || fleet.gpus.is_empty() || !fleet.gpus.iter().all(is_judged))
    {
        sleep(Duration::from_millis(200)).await;
        fleet = engine.store().fleet();
    }
}

/// Adds what only a process that was there at the time can know: Xids, and links that were up.
fn with_findings_of(mut daemon: Status, mut summary: Summary) -> Summary {
    for gpu in &mut summary.gpus {
        gpu.actions.extend(daemon.findings.remove(gpu.label("uuid")).unwrap_or_default());
        gpu.actions.sort_by(|a, b| b.cmp(a));
        gpu.actions.dedup();
        if !gpu.actions.is_empty() {
            gpu.healthy = Some(false);
        }
    }
    summary
}

fn describe(summary: &Summary) -> String {
    let mut page = format!("Driver: {}\n", summary.driver);
    if !summary.gpus.is_empty() {
        let header =
            ["GPU", "MODEL", "UUID", "PCI ADDRESS", "MEMORY", "UTIL", "POWER", "TEMP", "HEALTH"];
        let table = text::table(&header, summary.gpus.iter().map(gpu_row));
        let mut lines = table.lines();
        let _ = writeln!(page, "\n{}", lines.next().unwrap_or_default());
        for (line, gpu) in lines.zip(&summary.gpus) {
            let _ = writeln!(page, "{line}");
            page.extend(details(gpu).map(|detail| format!("     {detail}\n")));
        }
    }
    if !summary.collectors.is_empty() {
        let header = [&["COLLECTOR", "STATE", "REASON"][..], &Cost::COLUMNS, &["REMEDY"]].concat();
        let rows = summary.collectors.iter().map(|collector| {
            let (reason, remedy) =
                collector.cause.map_or(("", ""), |cause| (cause.reason, cause.remedy));
            let cost =
                collector.cost.map_or_else(|| ["-"; 5].map(str::to_owned), |cost| cost.cells());
            let lead = [collector.name.to_owned(), collector.status(), reason.to_owned()];
            [&lead[..], &cost, &[remedy.to_owned()]].concat()
        });
        let _ = writeln!(page, "\n{}", text::table(&header, rows));
        page.push_str(
            "\nTimes and faults are each collector's own thread's. RSS change is process-wide.\n",
        );
    }
    page
}

fn gpu_row(gpu: &GpuSummary) -> Vec<String> {
    let labels = ["gpu", "model", "uuid", "pci_bus_id"].map(|label| gpu.label(label).to_owned());
    let utilization = or_dash(gpu.utilization_ratio, text::percent);
    let figures =
        [gpu.memory.used_of_total(), utilization, gpu.power(), gpu.temperature(), gpu.verdict()];
    [&labels[..], &figures].concat()
}

fn details(gpu: &GpuSummary) -> impl Iterator<Item = String> {
    let remedy = gpu.presence.outage().map(|outage| outage.cause.remedy.to_owned());
    // The most severe one is in the row itself, for a GPU that is up.
    let more = gpu.actions.iter().skip((gpu.presence == Presence::Up).into());
    let instances = gpu
        .mig_instances
        .iter()
        .map(|mig| format!("{}: {}", mig.title(), mig.memory.used_of_total()));
    let workloads = gpu.workloads.iter().map(ToString::to_string);
    remedy
        .into_iter()
        .chain(more.map(|finding| format!("needs {finding}")))
        .chain(instances)
        .chain(workloads)
}
