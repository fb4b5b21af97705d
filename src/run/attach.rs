//! `warpgauge profile`: `run`'s report on a stretch of a program that is running already.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use warpgauge_wire::SamplingRate;
use warpgauge_wire::daemon::ProfileOrder;

use super::output::Output;
use super::profile::{Profile, STACK_BYTES};
use super::report::Report;
use crate::agents::client::{self, Granted};
use crate::cli::{RuntimeDir, values};

/// For the agent to notice the order, begin to sample, and wait for the last kernels.
const OVERRUN: Duration = Duration::from_secs(10);
/// For the agent to finish once it has been asked to.
const GRACE: Duration = Duration::from_secs(5);
/// The agent is another user's code when root asks.
const MOST_BYTES: u64 = 1 << 30;

#[derive(clap::Args)]
#[group(id = "profile")]
pub struct Options {
    /// The process, as it is numbered where this command runs
    #[arg(long, value_parser = pid)]
    pid: Pid,
    /// How long to trace (at most 10m); Ctrl-C ends it sooner
    #[arg(long = "for", value_name = "DURATION", default_value = "10s", value_parser = values::duration)]
    length: Duration,
    /// Sample program counters for stall reasons: 0 (densest) to 5 (sparsest)
    #[arg(short, long, value_name = "RATE")]
    sampling_rate: Option<SamplingRate>,
    /// Also write the whole report as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    runtime: RuntimeDir,
}

fn pid(text: &str) -> Result<Pid, &'static str> {
    let number = text.trim().parse().ok().filter(|number| *number > 0);
    number.and_then(Pid::from_raw).ok_or("a PID is a whole number above 0")
}

pub async fn run(options: Options) -> Result<ExitCode> {
    let json = options.json.as_deref().map(Output::open).transpose()?;
    let stop = crate::signals::stop_token()?;
    let pid = options.pid;
    let order = ProfileOrder { length: options.length, sampling: options.sampling_rate };
    let asking = on_a_thread(move || client::ask(&options.runtime.path, pid, order))?;
    let Granted { report: stream, daemon } =
        stop.run_until_cancelled(asking).await.context("interrupted")???;

    let (began, source) = (Instant::now(), stream.try_clone()?);
    let mut reading = on_a_thread(move || read(pid, source))?;
    let mut read = tokio::select! {
        read = &mut reading => Some(read),
        () = stop.cancelled() => None,
        () = sleep(order.length + OVERRUN) => None,
    };
    let length = began.elapsed().min(order.length);
    // The first asks the agent to finish, and the second gives up on it.
    for half in [Shutdown::Write, Shutdown::Read] {
        if read.is_none() {
            stream.shutdown(half).ok();
            read = timeout(GRACE, &mut reading).await.ok();
        }
    }
    let (profile, has_answered) = read.context("the agent's report does not end")??;
    drop(daemon);
    ensure!(has_answered, "the agent in process {pid} has not answered; is the process stopped?");

    let report = Report::of_running(profile, order.sampling, length);
    let tables = report.to_string();
    // A reader that has gone must not cost the JSON.
    match options.json.as_deref() == Some(Path::new("/dev/stdout")) {
        true => io::stderr().write_all(tables.as_bytes()).ok(),
        false => io::stdout().write_all(tables.as_bytes()).ok(),
    };
    json.map(|json| json.write(|out| report.write_json(out))).transpose()?;
    Ok(if report.has_traced() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Unlike one of tokio's own, this thread does not hold up the exit.
fn on_a_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<oneshot::Receiver<T>> {
    let (done, result) = oneshot::channel();
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || done.send(work()).ok())?;
    Ok(result)
}

/// With it, whether the agent said anything.
fn read(pid: Pid, source: impl Read) -> (Profile, bool) {
    let mut profile = Profile::new(pid.as_raw_pid());
    let has_answered = profile.read(source.take(MOST_BYTES), &AtomicUsize::new(0));
    (profile, has_answered)
}
