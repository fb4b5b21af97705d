//! Who is using each GPU.
//!
//! Each GPU's thread sends what the driver says. This thread finds out whose each process is,
//! joins that with the schedulers' allocations, and keeps one ledger per GPU.

pub mod allocation;
mod cgroup;
pub mod kubelet;
pub mod ledger;
mod name;
pub mod peer;
pub mod pods;
pub mod processes;
mod resolver;
mod shares;
pub mod slurm;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allocation::Allocations;
use ledger::Ledger;
use parking_lot::Mutex;
use resolver::Resolver;

use crate::cli::values::duration;
use crate::collect::{self, Part, Pass, Span};
use crate::engine::{NodeCollector, Shared};
use crate::identity::{Identity, MigInstance};
use crate::metrics::Labels;
use crate::nvml::GpuProcess;
use crate::reading::Reading;
use crate::registry::{Cadence, Runs, Spec, Switch};
use crate::snapshot::Report;

pub static SPEC: Spec = Spec {
    name: "workloads",
    about: "Each GPU's use by pod, Slurm job, container, service and user",
    switch: Switch::On,
    metrics: &[ledger::METRICS],
    runs: Runs::Alone { make: Workloads::boxed, cadence: Cadence::Rung, holds_driver: false },
};

/// The collectors that only work for this one.
pub static HELPERS: &[&str] =
    &[collect::usage::SPEC.name, processes::SPEC.name, kubelet::SPEC.name, slurm::SPEC.name];

/// While this thread is held up, newer messages are dropped. Their time then goes unobserved.
const MOST_QUEUED: usize = 256;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Workloads")]
pub struct WorkloadOptions {
    /// The kubelet's pod-resources socket
    #[arg(
        long = "kubelet.socket",
        value_name = "PATH",
        default_value = "/var/lib/kubelet/pod-resources/kubelet.sock"
    )]
    pub kubelet_socket: PathBuf,
    /// The kubelet's container log links, whose names identify pods. No log is opened
    #[arg(long = "kubelet.log-dir", value_name = "DIR", default_value = "/var/log/containers")]
    kubelet_log_dir: PathBuf,
    /// Where Slurm's prolog lists each job's GPUs [default: jobs in the runtime directory]
    #[arg(long = "slurm.job-dir", value_name = "DIR")]
    slurm_job_dir: Option<PathBuf>,
    /// Most workloads with series of their own on one GPU; the same goes for processes
    #[arg(long = "workloads.max-per-gpu", value_name = "N", default_value_t = 256)]
    max_per_gpu: usize,
    /// How long a finished workload's counters stay
    #[arg(long = "workloads.linger", value_name = "DURATION", default_value = "5m", value_parser = duration)]
    pub linger: Duration,
    /// Take the driver's PIDs as valid here, although this is not the host's PID namespace
    #[arg(long = "workloads.trust-pids")]
    trust_pids: bool,
}

/// What a GPU's thread sends.
pub enum Usage {
    Listing(Listing),
    Window(Window),
}

/// The processes on a GPU at one moment.
pub struct Listing {
    pub at: Instant,
    /// A process that started later than this is not the one that was listed.
    pub since_boot: Duration,
    /// The seconds that this listing stands for.
    pub step_seconds: f64,
    pub parts: Vec<PartListing>,
}

pub struct PartListing {
    pub instance: Option<MigInstance>,
    pub memory_used_bytes: Option<f64>,
    pub processes: Reading<Vec<GpuProcess>>,
}

/// What a GPU did since the last window.
pub struct Window {
    pub spans: BTreeMap<Part, Span>,
    pub activity: Reading<Activity>,
    pub energy_joules: Option<f64>,
}

#[derive(Default)]
pub struct Activity {
    /// Each PID's mean busy ratio over the part of the window that was measured.
    pub ratios: BTreeMap<u32, f64>,
    /// That part. The time just before a process exits is lost.
    pub measured_share: f64,
}

impl Usage {
    pub fn send(self, pass: &Pass) {
        let mut queue = pass.shared.workloads.queue.lock();
        if queue.len() < MOST_QUEUED {
            queue.push((pass.identity.clone(), self));
        }
        drop(queue);
        pass.shared.ring(SPEC.name);
    }
}

impl PartListing {
    fn part(&self) -> Part {
        self.instance.as_ref().map(|instance| instance.id)
    }
}

/// A GPU process and whose it is.
#[derive(Clone)]
pub struct Member {
    pub pid: u32,
    pub start_ticks: u64,
    /// `kind`, `workload` and the labels that name it, without those of the GPU.
    pub workload: Labels,
}

/// What passes between this thread and others.
#[derive(Default)]
pub struct Exchange {
    queue: Mutex<Vec<(Arc<Identity>, Usage)>>,
    pub allocations: Allocations,
    members: Mutex<Vec<Member>>,
}

impl Exchange {
    /// Each process that is on a GPU and belongs to a known workload, once.
    pub fn members(&self) -> Vec<Member> {
        self.members.lock().clone()
    }
}

struct Workloads {
    resolver: Resolver,
    ledgers: BTreeMap<Arc<str>, Ledger>,
}

impl Workloads {
    fn boxed(shared: &Shared) -> Box<dyn NodeCollector> {
        Box::new(Self { resolver: Resolver::new(&shared.options), ledgers: BTreeMap::new() })
    }
}

impl NodeCollector for Workloads {
    fn collect(&mut self, shared: &Shared) -> Vec<Report> {
        let messages = std::mem::take(&mut *shared.workloads.queue.lock());
        self.resolver.refresh();
        self.resolver.set_allocations(shared.workloads.allocations.current());
        let mut touched = BTreeMap::new();
        let mut comings_or_goings = false;
        for (gpu, usage) in messages {
            let options = &shared.options;
            let ledger =
                self.ledgers.entry(gpu.uuid.clone()).or_insert_with(|| Ledger::new(options));
            match usage {
                Usage::Listing(listing) => {
                    comings_or_goings |= ledger.take_listing(&gpu, &listing, &mut self.resolver);
                }
                Usage::Window(window) => ledger.take_window(&gpu, &window),
            }
            touched.insert(gpu.uuid.clone(), gpu);
        }
        if let Some(members) = self.resolver.sweep() {
            *shared.workloads.members.lock() = members;
        }
        if comings_or_goings {
            // Allocations change when processes do, so do not wait for the slow interval.
            [kubelet::SPEC.name, slurm::SPEC.name]
                .into_iter()
                .for_each(|source| shared.ring(source));
        }
        touched.into_values().flat_map(|gpu| self.ledgers[&gpu.uuid].reports(&gpu)).collect()
    }
}
