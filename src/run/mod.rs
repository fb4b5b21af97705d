//! `warpgauge run`: starts a program with the agent in it, and reports when it ends.

mod agent;
pub mod attach;
mod collect;
mod cpu_events;
mod device;
mod launch;
#[allow(unsafe_code)]
mod os;
mod output;
mod profile;
mod report;
mod signals;
mod starpu;
mod timeline;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Result, bail, ensure};
use warpgauge_wire::{GpuEvent, Mode, Sampling, SamplingRate, Settings, daemon};

use crate::cli::RuntimeDir;
use crate::text;
use collect::Collector;
use cpu_events::CpuEvents;
use launch::{CannotStart, Launcher};
use output::Output;
use report::{Report, Request};

const MAX_EVENTS: usize = 64;
/// The status of `env` and `timeout` when they themselves fail.
const OWN_FAILURE: u8 = 125;

#[derive(clap::Args)]
pub struct Options {
    /// The GPU to sample, by index as nvidia-smi shows it or by UUID [default: all in use]
    #[arg(short, long)]
    device: Option<device::Choice>,

    /// Sample program counters for stall reasons: 0 (densest) to 5 (sparsest)
    #[arg(short, long, value_name = "RATE")]
    sampling_rate: Option<SamplingRate>,

    /// A PAPI event to count, on the CPU or (cuda:::...) on the GPU; repeatable
    #[arg(long = "event", value_name = "EVENT", value_parser = event_name)]
    events: Vec<String>,

    /// Also write the whole report as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Write a timeline that opens in Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    /// Preload the agent to count StarPU's tasks [default: if CMD shows signs of StarPU]
    #[arg(long)]
    starpu: bool,

    /// The CUPTI to use if the program has loaded none [default: that of its CUDA runtime]
    #[arg(long = "cupti.library", value_name = "PATH")]
    cupti_library: Option<PathBuf>,

    /// The PAPI to use [default: the newest that the loader finds]
    #[arg(long = "papi.library", value_name = "PATH")]
    papi_library: Option<PathBuf>,

    /// The NVML library to load for -d
    #[arg(long = "nvml.library", value_name = "PATH", default_value = "libnvidia-ml.so.1")]
    nvml_library: PathBuf,

    #[command(flatten)]
    runtime_dir: RuntimeDir,

    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn event_name(name: &str) -> Result<String, &'static str> {
    let is_plain = (1..=255).contains(&name.len()) && !name.contains(char::is_control);
    is_plain.then(|| name.to_owned()).ok_or("an event's name is one line of 1 to 255 bytes")
}

/// Ends as the program did, by its signal if need be. Call it before any thread is started.
pub fn main(options: &Options) -> ExitCode {
    run(options).unwrap_or_else(|error| {
        complain(&error);
        ExitCode::from(error.downcast_ref().map_or(OWN_FAILURE, CannotStart::status))
    })
}

/// `warpgauge install-agent`. Prints the file's path.
pub fn install_agent(folder: &Path) -> Result<ExitCode> {
    writeln!(io::stdout(), "{}", agent::install(folder)?.display())?;
    Ok(ExitCode::SUCCESS)
}

fn complain(error: &anyhow::Error) {
    // A closed stderr must not change the exit status.
    writeln!(io::stderr(), "error: {}", text::printable(&format!("{error:#}"))).ok();
}

fn run(options: &Options) -> Result<ExitCode> {
    // Taken before any vendor library has had a chance to change it.
    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]).env_clear().envs(std::env::vars_os());

    let request = options.check()?;
    let json = options.json.as_deref().map(Output::open).transpose()?;
    let trace = options.trace.as_deref().map(Output::open).transpose()?;
    if let Some((json, trace)) = json.as_ref().zip(trace.as_ref()) {
        ensure!(!json.is_same_file(trace), "--json and --trace name the same file");
    }
    let folder = agent::private_folder()?;
    let agent = agent::unpack(&folder)?;

    let launcher = Launcher::new()?;
    let collector = Collector::listen(&folder)?;
    let settings = Settings {
        mode: Mode::Full,
        daemon: options.daemon()?,
        launcher: Some(collector.socket().to_owned()),
        timeline: trace.is_some(),
        sampling: request.sampling.clone(),
        events: request.gpu_events.clone(),
        cupti_library: options.cupti_library.as_deref().map(anchored),
        papi_library: options.papi_library.as_deref().map(anchored),
        ..Settings::default()
    };
    let other_tool = agent::inject(&mut command, &agent, &settings);
    if other_tool.is_none() && (options.starpu || starpu::is_in_command(&options.command)) {
        starpu::preload(&mut command, &agent)?;
    }

    // Last, since every thread and process started from here on is counted.
    let cpu_events = CpuEvents::start(&request.cpu_events, options.papi_library.as_deref());
    let ended = launcher.run(command)?;
    let cpu_counts = cpu_events.read();
    let mut processes = collector.finish();

    let report = Report::new(&request, &ended, other_tool, cpu_counts, &processes);
    io::stderr().write_all(report.to_string().as_bytes()).ok();
    let written = [
        json.map(|json| json.write(|out| report.write_json(out))),
        trace.map(|trace| trace.write(|out| timeline::write(&mut processes, out))),
    ];
    let failures = written.into_iter().flatten().filter_map(Result::err);
    if failures.inspect(complain).count() > 0 && ended.status.success() {
        return Ok(OWN_FAILURE.into());
    }
    Ok(ended.imitate())
}

/// The program may change its folder before the agent loads a library. A bare name is for the
/// loader to search.
fn anchored(library: &Path) -> PathBuf {
    let is_bare = library.components().count() == 1;
    let absolute = std::path::absolute(library).ok().filter(|_| !is_bare);
    absolute.unwrap_or_else(|| library.to_owned())
}

impl Options {
    /// A job that was given the daemon's socket may have it in a place of its own.
    fn daemon(&self) -> io::Result<PathBuf> {
        let given = std::env::var_os(Settings::DAEMON).filter(|path| !path.is_empty());
        let usual = || self.runtime_dir.path.join(daemon::SOCKET);
        std::path::absolute(given.map_or_else(usual, PathBuf::from))
    }

    fn check(&self) -> Result<Request> {
        ensure!(self.events.len() <= MAX_EVENTS, "at most {MAX_EVENTS} events can be counted");
        let (mut cpu_events, mut gpu_events) = (Vec::new(), Vec::new());
        for (index, name) in self.events.iter().enumerate() {
            match GpuEvent::new(name) {
                _ if self.events[..index].contains(name) => {}
                Some(event) => gpu_events.push(event),
                None => cpu_events.push(name.clone()),
            }
        }
        if let (Some(event), Some(_)) = (gpu_events.first(), self.sampling_rate) {
            bail!(
                "-s and --event {} both need the GPU's performance monitor, which has one user at \
                 a time; run the program once for each",
                event.name()
            );
        }
        let gpu = self.device.as_ref().map(|choice| choice.uuid(&self.nvml_library)).transpose()?;
        Ok(Request {
            program: self.command[0].to_string_lossy().into_owned(),
            has_unused_device: gpu.is_some() && self.sampling_rate.is_none(),
            sampling: self.sampling_rate.map(|rate| Sampling { rate, gpu }),
            cpu_events,
            gpu_events,
        })
    }
}
