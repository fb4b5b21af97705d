//! The daemon at its shortest interval, while jobs, agents, faults and scrapers come and go.
//!
//! It runs in rounds, after each of which the node is put back as it was. The daemon's threads,
//! descriptors and series must then be as they were too. `SOAK_LENGTH` and `SOAK_SEED` set the run.

mod faults;
mod jobs;
#[path = "../e2e/kubelet.rs"]
mod kubelet;
mod scrapers;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use faults::Fault;
use jobs::Job;
use nix::sys::signal::Signal;
use nvml_standin::{InstanceSpec, Scenario};
use scrapers::Witness;
use testkit::{AgentProcess, Cgroup, Daemon, Rig, eventually};
use warpgauge::text;

const GPUS: usize = 4;
/// The last GPU is in this many MIG instances.
const INSTANCES: u32 = 3;
const MOST_JOBS: usize = 24;
const STEP: Duration = Duration::from_millis(50);
const LINGER: Duration = Duration::from_secs(2);
/// The allocator's high-water mark may rise by this much after the first third of the rounds.
const SLACK_MIB: f64 = 3.0;

#[test]
fn nothing_grows_and_no_counter_falls() {
    AgentProcess::play_if_asked();
    if Cgroup::v2("").is_none() {
        return eprintln!("skipped: this needs root, and cgroup v2");
    }
    let setting = |name, default: &str| std::env::var(name).unwrap_or(default.to_owned());
    let length = humantime::parse_duration(&setting("SOAK_LENGTH", "9s")).unwrap();
    soak(length, Rng::with_seed(setting("SOAK_SEED", "1").parse().unwrap()));
}

fn soak(length: Duration, mut random: Rng) {
    let mut scenario = Scenario::h100s(GPUS);
    let instance = |id| InstanceSpec { id, slices: 2, memory_mib: 19968, busy_percent: 50 };
    scenario.gpus[GPUS - 1].instances = (0..INSTANCES).map(instance).collect();
    scenario.gpus[0].nvlinks = 4;
    let rig = Rig::new(testkit::binary_beside_or(env!("CARGO_BIN_EXE_warpgauge")), scenario);
    let _kubelet = kubelet::kubelet(&rig, &[("idle", &[Scenario::uuid(1)])]);
    let flags = format!(
        "--interval=10ms --slow-interval=100ms --nvml.timeout=1s --workloads.linger={LINGER:?} \
         --workloads.max-per-gpu=16 --collector.processes --metrics.names=both --kubernetes \
         --web.max-connections=32"
    );
    let mut command = rig.command(&flags.split(' ').collect::<Vec<_>>());
    let mut daemon = Daemon::start(command.env_remove("NVML_STANDIN_CALLS"));
    let _lasting = Job::start(&rig, 0, &mut random);

    let rounds = (length.as_secs() / 60).max(3) as u32;
    let (mut witness, mut totals) = (Witness::default(), Totals::default());
    let mut states: Vec<AtRest> = Vec::new();
    for _ in 0..rounds {
        let is_over = AtomicBool::new(false);
        let (is_on, address) = (|| !is_over.load(Ordering::Relaxed), &daemon.address);
        let mut for_clients = random.fork();
        scope(|scope| {
            scope.spawn(|| witness.watch(address, is_on));
            let rude = scope.spawn(|| scrapers::misbehave(address, &mut for_clients, is_on));
            let _ending = SetOnDrop(&is_over);
            churn(&rig, &daemon, length / rounds, &mut random, &mut totals);
            is_over.store(true, Ordering::Relaxed);
            totals.rude_clients += rude.join().unwrap();
        });
        states.push(AtRest::of(&daemon, states.first()));
    }

    let row = |(round, state): (u32, &AtRest)| {
        let counts = [round as usize, state.threads, state.descriptors, state.workload_series];
        let memory = [state.resident_mib, state.anonymous_mib].map(|mib| format!("{mib:.1}"));
        counts.iter().map(usize::to_string).chain(memory).collect()
    };
    let header = ["ROUND", "THREADS", "DESCRIPTORS", "WORKLOAD SERIES", "RSS MIB", "ANONYMOUS"];
    println!("\n{}\n{totals:?}", text::table(&header, (1..).zip(&states).map(row)));
    println!("{} scrapes, {} comparisons of a counter", witness.scrapes, witness.comparisons);
    let grown = states[states.len() - 1].anonymous_mib - states[states.len() / 3].anonymous_mib;
    assert!(grown < SLACK_MIB, "memory has grown by {grown:.1} MiB");
    // Opening and closing the driver take a thread each.
    assert!(totals.most_threads <= states[0].threads + 2, "threads have piled up");
    assert!(witness.comparisons > 0);
    daemon.signal(Signal::SIGTERM);
    assert!(daemon.wait().success());
}

/// Lets the scrapers end, also after a panic.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[derive(Debug, Default)]
struct Totals {
    jobs: u32,
    agents: u32,
    faults: u32,
    rude_clients: u32,
    most_threads: usize,
    most_descriptors: usize,
}

/// The number of steps is fixed, so that a seed gives the same events on any machine.
fn churn(rig: &Rig, daemon: &Daemon, length: Duration, random: &mut Rng, totals: &mut Totals) {
    let (start, steps) = (Instant::now(), length.div_duration_f64(STEP) as u32);
    let (mut jobs, mut faults) = (Vec::new(), Vec::new());
    for step in 0..steps {
        sleep((STEP * step).saturating_sub(start.elapsed()));
        if random.usize(..MOST_JOBS) >= jobs.len() {
            totals.jobs += 1;
            let job = Job::start(rig, totals.jobs, random);
            totals.agents += u32::from(job.has_agent());
            jobs.push(job);
        } else {
            jobs.swap_remove(random.usize(..jobs.len()));
        }
        // Many last long enough to be taken for a hang.
        faults.retain(|(_, last_step)| step < *last_step);
        if faults.len() < 2 && random.u32(..8) == 0 {
            faults.push((Fault::inject(rig, random), step + random.u32(1..50)));
            totals.faults += 1;
        }
        totals.most_threads = totals.most_threads.max(daemon.threads() as usize);
        totals.most_descriptors = totals.most_descriptors.max(daemon.open_files().len());
    }
}

struct AtRest {
    threads: usize,
    descriptors: usize,
    workload_series: usize,
    resident_mib: f64,
    anonymous_mib: f64,
}

impl AtRest {
    /// Waits until only the lasting job is left, and the daemon holds no more than it `first` did.
    fn of(daemon: &Daemon, first: Option<&Self>) -> Self {
        eventually(|| {
            let scrape = daemon.scrape();
            scrape.check(&[
                "gpu_up 1",
                "gpu_healthy 1",
                "warpgauge_agent_connections 1",
                r#"gpu_kernel_launches_total{slurm_job="0"} >0"#,
                r#"gpu_workload_busy_seconds_total{slurm_job="0"} >0"#,
                r#"gpu_workload_energy_joules_total{pod="idle"} >-1"#,
                r#"warpgauge_collector_state{state="failed"} absent"#,
                r#"warpgauge_collector_state{state="degraded"} absent"#,
                "warpgauge_collector_panics_total 0",
            ])?;
            let workloads = || scrape.series.iter().map(|series| series.label("workload"));
            let stays = |name: &&str| ["", "0", "ml/idle", "unattributed"].contains(name);
            workloads()
                .find(|name| !stays(name))
                .map_or(Ok(()), |name| Err(format!("{name} stays")))?;
            // Any one look may catch a file that is open for a moment.
            let look = |_| {
                sleep(Duration::from_millis(7));
                daemon.open_files()
            };
            let files = (0..20).map(look).min_by_key(Vec::len).unwrap();
            let now = Self {
                threads: daemon.threads() as usize,
                descriptors: files.len(),
                workload_series: workloads().filter(|name| !name.is_empty()).count(),
                resident_mib: daemon.resident_mib(),
                anonymous_mib: daemon.proc().status().unwrap().rssanon.unwrap() as f64 / 1024.0,
            };
            match first {
                Some(first) if now.threads > first.threads => {
                    Err(format!("{} threads", now.threads))
                }
                Some(first) if now.descriptors > first.descriptors => Err(format!("{files:#?}")),
                _ => Ok(now),
            }
        })
    }
}
