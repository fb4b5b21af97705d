//! The socket on which agents report, and through which `warpgauge profile` reaches them.
//!
//! Every local user can write to it. One thread does all the reading, so that nothing that is sent
//! can hold up a scrape. It sleeps while no agent is connected.

mod book;
pub mod client;
mod connection;
mod limits;
pub mod passing;
mod places;
mod profiles;
mod server;
mod socket;

use std::sync::Arc;
use std::time::{Duration, Instant};

use server::Server;
use socket::Socket;

use crate::clock::Backoff;
use crate::cost::Meter;
use crate::engine::{Guard, Shared};
use crate::reading::Cause;
use crate::registry::{Runs, Spec, Switch};
use crate::snapshot::Report;

pub static SPEC: Spec = Spec {
    name: "agents",
    about: "Kernels, copies and StarPU tasks, from jobs that have the agent",
    switch: Switch::On,
    metrics: &[book::METRICS, server::METRICS],
    runs: Runs::InDaemon,
};

const LONGEST_RETRY: Duration = Duration::from_secs(30);

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Agents")]
pub struct AgentOptions {
    /// Kernels of one workload on one GPU that are counted under their own names
    #[arg(long = "agents.max-kernels", value_name = "N", default_value_t = 32)]
    max_kernels: u16,
    /// Most series on the node that bear the name of a kernel, event, codelet or worker
    #[arg(long = "agents.max-named-series", value_name = "N", default_value_t = 12_000)]
    max_named_series: u32,
}

/// Returns once the socket listens, or the collector's state says why it does not.
pub fn start(shared: &Arc<Shared>) {
    let shared = shared.clone();
    let mut server = open(&shared);
    let run = move || {
        let mut backoff = Backoff::up_to(LONGEST_RETRY);
        loop {
            if let Some(server) = server {
                serve_until_panic(server, &shared);
                shared.store.publish([Report::empty(SPEC.name, None, Cause::PANICKED)]);
            }
            std::thread::sleep(backoff.fail(Instant::now()).duration_since(Instant::now()));
            server = open(&shared);
        }
    };
    let thread = std::thread::Builder::new().name(SPEC.name.to_owned());
    thread.spawn(run).expect("the system can start a thread");
}

fn open(shared: &Arc<Shared>) -> Option<Server> {
    let server = Socket::bind(&shared.options.runtime_dir.path)
        .and_then(|socket| Server::new(socket, shared));
    let fail = |error| shared.store.publish([Report::empty(SPEC.name, None, socket::cause(error))]);
    server.map_err(fail).ok()
}

fn serve_until_panic(mut server: Server, shared: &Shared) {
    let (mut guard, mut meter) = (Guard::new(SPEC.name), Meter::new(&shared.options.procfs));
    let mut ready = Vec::with_capacity(64);
    while guard.run(shared, &mut meter, || server.turn(&ready)).is_some() {
        server.wait(&mut ready);
        meter.lap();
    }
}
