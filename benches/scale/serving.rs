//! The daemon: its start, its cost at rest, its scrapes and its end.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use testkit::{Daemon, Scrape};
use warpgauge::cli::RuntimeDir;
use warpgauge::commands::block_on;
use warpgauge::control::{self, Request};

use crate::client::{self, Client};
use crate::node::Node;
use crate::{Figures, Options, milliseconds, quantile};

pub fn measure(node: &Node, options: &Options, figures: &mut Figures) {
    let started = Instant::now();
    let mut daemon = Daemon::spawn(&mut node.command(&[]));
    let mut client = Client::plain(&daemon.address);
    await_ready(&mut client);
    figures.put("start to ready", "ms", milliseconds(started.elapsed()));
    at_rest(&daemon, options, figures);
    scrapes("native", node, &mut client, options, figures);
    let peak = daemon.proc().status().unwrap().vmhwm.unwrap();
    figures.put("peak resident memory", "MiB", peak as f64 / 1024.0);
    let stopping = Instant::now();
    daemon.signal(Signal::SIGTERM);
    assert!(daemon.0.wait().unwrap().success());
    figures.put("shutdown", "ms", milliseconds(stopping.elapsed()));

    for names in ["dcgm", "both"] {
        let daemon = Daemon::start(&mut node.command(&["--metrics.names", names, "--kubernetes"]));
        scrapes(names, node, &mut Client::plain(&daemon.address), options, figures);
    }
    let daemon = Daemon::spawn(&mut node.command(&[&client::secure(&node.rig)]));
    let mut client = Client::secured(&daemon.address, &node.rig);
    await_ready(&mut client);
    scrapes("native with TLS and password", node, &mut client, options, figures);
}

fn await_ready(client: &mut Client) {
    while client.get("/-/ready", false).is_none() {
        sleep(Duration::from_millis(2));
    }
}

/// With the gzipped scrape every ten seconds that Prometheus would make.
fn at_rest(daemon: &Daemon, options: &Options, figures: &mut Figures) {
    let mut client = Client::plain(&daemon.address);
    client.get("/metrics", true).unwrap();
    sleep(Duration::from_millis(500));
    let before = cpu_by_job(daemon);
    let mut latencies = Vec::new();
    for _ in 0..options.rounds {
        sleep(Duration::from_secs(10));
        let asked = Instant::now();
        client.get("/metrics", true).unwrap();
        latencies.push(asked.elapsed());
    }
    let rate = |time: Duration| milliseconds(time) / f64::from(10 * options.rounds);
    let spent = cpu_by_job(daemon).into_iter().map(|(job, time)| (job, rate(time - before[job])));
    let spent: Vec<_> = spent.collect();
    figures.put("CPU", "ms/s", spent.iter().map(|(_, rate)| rate).sum());
    spent.into_iter().for_each(|(job, rate)| figures.put(&format!("CPU: {job}"), "ms/s", rate));
    figures.put("resident memory", "MiB", daemon.resident_mib());
    figures.put("gzipped scrape after 10 s of rest", "ms", quantile(&mut latencies, 0.5));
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
    let page = str::from_utf8(client.get("/metrics", false).unwrap()).unwrap();
    figures.put(&format!("{of}: series"), "", Scrape::parse(page).series.len() as f64);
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
