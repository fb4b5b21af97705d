//! The process that talks to CUPTI. `cuInit` cannot be undone and CUPTI can crash; ending this
//! process frees the GPUs either way.
//!
//! Its standard input is a socket. The daemon sends a [`Request`], then a [`Question`] for each
//! [`Reply`] that it wants, all as lines of JSON. When the socket closes, the process ends.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::{AsFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use warpgauge_wire::daemon::GpuUuid;

use super::failure::{Failure, Fault};
use super::ffi::{Chip, Cupti, Device, Sampler};
use super::plan::{Plan, Reach, Refusal};
use super::window::Window;

/// Between attempts on a GPU that is busy or has failed.
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub library: Option<PathBuf>,
    pub metrics: Vec<String>,
    pub gpus: Vec<Wanted>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wanted {
    pub uuid: String,
    pub with_activity: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Question {
    /// Positions of GPUs whose counters have stopped working.
    pub restart: Vec<usize>,
}

/// One answer for each GPU in the request, or one failure for all.
pub type Reply = Result<Vec<Result<Sampled, Failure>>, Failure>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sampled {
    /// Since the last reply.
    pub window: Window,
    pub refused: Vec<Refusal>,
}

pub fn main() -> anyhow::Result<ExitCode> {
    // A hung CUPTI call would keep the end of the socket from being seen.
    nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?;
    close_inherited_descriptors()?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut requests = BufReader::new(&socket);
    let mut line = String::new();
    requests.read_line(&mut line)?;
    let request: Request = serde_json::from_str(&line)?;
    socket.set_read_timeout(Some(Sampler::DRAIN_INTERVAL))?;

    let mut gpus = open(&request);
    loop {
        line.clear();
        let question: Question = loop {
            match requests.read_line(&mut line) {
                Ok(0) => return Ok(ExitCode::SUCCESS),
                Ok(_) => break serde_json::from_str(&line)?,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    gpus.iter_mut().flatten().for_each(Gpu::advance);
                }
                Err(error) => return Err(error.into()),
            }
        };
        let answer = |(position, gpu): (usize, &mut Gpu)| {
            if question.restart.contains(&position) {
                gpu.state = State::untried();
            }
            gpu.advance();
            gpu.take()
        };
        let reply: Reply = match &mut gpus {
            Ok(gpus) => Ok(gpus.iter_mut().enumerate().map(answer).collect()),
            Err(failure) => Err(failure.clone()),
        };
        send(&socket, &reply)?;
    }
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    socket.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

/// PAPI's counters survive `exec`. Kept open here, they would go on counting, and costing, after
/// the daemon has closed them.
fn close_inherited_descriptors() -> io::Result<()> {
    let names = std::fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<RawFd> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // The listing's own descriptor is closed already.
        let _ = nix::unistd::close(descriptor);
    }
    Ok(())
}

fn open(request: &Request) -> Result<Vec<Gpu<'_>>, Failure> {
    let cupti = Cupti::load(request.library.as_deref())?;
    if request.gpus.is_empty() {
        // The daemon only wants to know whether the library is there.
        return Ok(Vec::new());
    }
    let devices = cupti.devices()?;
    cupti.initialise()?;
    let gpu = |wanted| {
        let Wanted { uuid, .. }: &Wanted = wanted;
        let uuid = GpuUuid::parse(uuid).map(|uuid| uuid.0);
        let device =
            devices.iter().find(|(_, known)| Some(*known) == uuid).map(|(device, _)| *device);
        Gpu {
            cupti,
            device,
            wanted,
            metrics: &request.metrics,
            reach: Reach::Everything,
            state: State::untried(),
        }
    };
    Ok(request.gpus.iter().map(gpu).collect())
}

struct Gpu<'a> {
    cupti: Cupti,
    device: Option<Device>,
    wanted: &'a Wanted,
    metrics: &'a [String],
    reach: Reach,
    state: State,
}

enum State {
    Waiting { failure: Failure, until: Instant },
    Sampling(Box<Sampling>),
}

impl State {
    fn untried() -> Self {
        Self::Waiting { failure: Fault::Error.with("not tried yet"), until: Instant::now() }
    }
}

struct Sampling {
    sampler: Sampler,
    plan: Plan,
    window: Window,
    drained_at: Instant,
}

impl Gpu<'_> {
    fn advance(&mut self) {
        let now = Instant::now();
        let outcome = match &mut self.state {
            State::Sampling(sampling) => {
                let Sampling { sampler, plan, window, drained_at } = &mut **sampling;
                // After a stall of ours, an overflow says nothing about the metrics.
                let is_on_time =
                    now - std::mem::replace(drained_at, now) < 2 * Sampler::DRAIN_INTERVAL;
                let drained = sampler.drain(|sample| window.add(plan, &sample));
                if let Err(Failure { fault: Fault::Overflow, .. }) = drained
                    && is_on_time
                    && !plan.custom.is_empty()
                    && let Some(less) = self.reach.less()
                {
                    (self.reach, self.state) = (less, State::untried());
                    return self.advance();
                }
                drained
            }
            State::Waiting { until, .. } if now < *until => Ok(()),
            State::Waiting { .. } => {
                self.start().map(|sampling| self.state = State::Sampling(sampling.into()))
            }
        };
        if let Err(failure) = outcome {
            self.state = State::Waiting { failure, until: Instant::now() + RETRY };
        }
    }

    fn start(&self) -> Result<Sampling, Failure> {
        let device =
            self.device.ok_or_else(|| Fault::NoDriver.with("CUDA does not list the GPU"))?;
        let chip = Chip::of(self.cupti, device)?;
        let plan = Plan::new(&chip, self.wanted.with_activity, self.metrics, self.reach)?;
        if plan.metrics.is_empty() {
            return Err(
                Fault::Unsupported.with(format!("CUPTI has nothing to sample on {}", chip.name))
            );
        }
        let sampler = Sampler::start(&chip, device, &plan.metrics)?;
        Ok(Sampling { sampler, plan, window: Window::default(), drained_at: Instant::now() })
    }

    fn take(&mut self) -> Result<Sampled, Failure> {
        match &mut self.state {
            State::Waiting { failure, .. } => Err(failure.clone()),
            State::Sampling(sampling) => Ok(Sampled {
                window: std::mem::take(&mut sampling.window),
                refused: sampling.plan.refused.clone(),
            }),
        }
    }
}
