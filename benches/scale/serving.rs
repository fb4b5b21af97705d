//! The daemon: its start, its cost at rest, its scrapes and its end.

use std::collections::BTreeMap;
use std::io::read_to_string;
use std::thread::sleep;
use std::time::{Duration, Instant};

use flate2::read::GzDecoder;
use nix::sys::signal::Signal;
use testkit::{Daemon, Scrape, eventually};
use warpgauge::cli::RuntimeDir;
use warpgauge::commands::block_on;
use warpgauge::control::{self, Request};
use warpgauge_wire::daemon::REPORT_PERIOD;

use crate::client::{self, Client};
use crate::node::Node;
use crate::{Figures, Options, milliseconds, quantile};

/// An agent's series are zero for the first slow interval.
const SOONER: &str = "--slow-interval=1s";

pub fn measure(node: &Node, options: &Options, figures: &mut Figures) {
    let started = Instant::now();
    let mut daemon = Daemon::spawn(&mut node.command(&[]));
    let mut client = Client::plain(&daemon.address);
    await_ready(&mut client);
    figures.put("start to ready", "ms", milliseconds(started.elapsed()));
    node.connect_agents();
    at_rest(node, &daemon, options, figures);
    scrapes("native", node, &mut client, options, figures);
    let peak = daemon.proc().status().unwrap().vmhwm.unwrap();
    figures.put("peak resident memory", "MiB", peak as f64 / 1024.0);
    let stopping = Instant::now();
    daemon.signal(Signal::SIGTERM);
    assert!(daemon.0.wait().unwrap().success());
    figures.put("shutdown", "ms", milliseconds(stopping.elapsed()));

    for names in ["dcgm", "both"] {
        let flags = ["--metrics.names", names, "--kubernetes", SOONER];
        let daemon = Daemon::start(&mut node.command(&flags));
        node.connect_agents();
        scrapes(names, node, &mut Client::plain(&daemon.address), options, figures);
    }
    let daemon = Daemon::spawn(&mut node.command(&[&client::secure(&node.rig), SOONER]));
    let mut client = Client::secured(&daemon.address, &node.rig);
    await_ready(&mut client);
    node.connect_agents();
    scrapes("TLS with a password", node, &mut client, options, figures);
}

fn await_ready(client: &mut Client) {
    while client.get("/-/ready", false).is_none() {
        sleep(Duration::from_millis(2));
    }
}

/// With the gzipped scrape every ten seconds that Prometheus would make.
fn at_rest(node: &Node, daemon: &Daemon, options: &Options, figures: &mut Figures) {
    let mut client = Client::plain(&daemon.address);
    sleep(Duration::from_secs(2));
    let mut page = client.get("/metrics", true).unwrap().to_vec();
    let (nvml_before, before) = (inside_nvml(&page), cpu_by_job(daemon));
    let mut latencies = Vec::new();
    for _ in 0..options.rounds {
        sleep(Duration::from_secs(10));
        let asked = Instant::now();
        let body = client.get("/metrics", true).unwrap();
        latencies.push(asked.elapsed());
        page = body.to_vec();
    }
    let rate = |time: Duration| milliseconds(time) / f64::from(10 * options.rounds);
    let spent = cpu_by_job(daemon).into_iter().map(|(job, time)| (job, rate(time - before[job])));
    let spent: BTreeMap<_, _> = spent.collect();
    figures.put("CPU", "ms/s", spent.values().sum());
    spent.iter().for_each(|(job, rate)| figures.put(&format!("CPU: {job}"), "ms/s", *rate));
    figures.put(
        "inside the stand-in, by the clock",
        "ms/s",
        rate(inside_nvml(&page) - nvml_before),
    );
    let [_, agents, kernels] = node.size.counts();
    let names_per_second = (agents * kernels) as f64 / REPORT_PERIOD.as_secs_f64();
    figures.put("CPU for each kernel in a report", "ns", spent["agents"] * 1e6 / names_per_second);
    figures.put("resident memory", "MiB", daemon.resident_mib());
    figures.put("gzipped scrape after 10 s of rest", "ms", quantile(&mut latencies, 0.5));
}

fn inside_nvml(gzipped: &[u8]) -> Duration {
    let page = read_to_string(GzDecoder::new(gzipped)).unwrap();
    let seconds = page.lines().find_map(|line| line.strip_prefix("warpgauge_nvml_seconds_total "));
    Duration::from_secs_f64(seconds.unwrap().parse().unwrap())
}

fn cpu_by_job(daemon: &Daemon) -> BTreeMap<&'static str, Duration> {
    let mut times = BTreeMap::new();
    for thread in daemon.proc().tasks().unwrap().flatten() {
        let job = match &*thread.stat().unwrap().comm {
            "warpgauge" => "HTTP",
            "workloads" => "workloads",
            "agents" => "agents",
            name if name.starts_with("gpu") => "GPUs, with the stand-in",
            _ => "the rest",
        };
        let time = Duration::from_nanos(thread.schedstat().unwrap().sum_exec_runtime);
        *times.entry(job).or_default() += time;
    }
    times
}

fn scrapes(of: &str, node: &Node, client: &mut Client, options: &Options, figures: &mut Figures) {
    let series = eventually(|| {
        let scrape = Scrape::parse(str::from_utf8(client.get("/metrics", false).unwrap()).unwrap());
        let counted = scrape.all("gpu_agent_seconds_total").into_iter().filter(|it| it.value > 0.0);
        let has_all = of == "dcgm" || counted.count() == node.size.counts()[1];
        has_all.then_some(scrape.series.len()).ok_or("some agents are not counted".to_owned())
    });
    figures.put(&format!("{of}: series"), "", series as f64);
    for (gzip, encoding) in [(false, "plain"), (true, "gzip")] {
        let (mut latencies, mut bytes) = (Vec::new(), 0);
        for _ in 0..options.scrapes {
            outdate_page(node);
            let asked = Instant::now();
            bytes = client.get("/metrics", gzip).unwrap().len();
            latencies.push(asked.elapsed());
        }
        figures.put(&format!("{of}, {encoding}: size"), "KiB", bytes as f64 / 1024.0);
        figures.put(&format!("{of}, {encoding}: median"), "ms", quantile(&mut latencies, 0.5));
        figures.put(&format!("{of}, {encoding}: p99"), "ms", quantile(&mut latencies, 0.99));
    }
}

/// A resume makes a new snapshot, so that the next scrape is not answered from the last.
fn outdate_page(node: &Node) {
    let runtime = RuntimeDir { path: node.rig.path("run") };
    block_on(control::ask(&runtime, Request::Resume, Duration::from_secs(60))).unwrap();
    sleep(Duration::from_millis(1));
}
