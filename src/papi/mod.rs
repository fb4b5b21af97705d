//! CPU events of each workload, and events of the node, through libpapi.

mod accounts;
mod attachment;
mod events;
pub mod list;
mod session;
mod tasks;

pub use accounts::EVENTS as WORKLOAD_EVENTS;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use accounts::Accounts;
use session::Session;

use crate::cli::values::counter_name;
use crate::clock::{Backoff, Ticker};
use crate::engine::{NodeCollector, Shared};
use crate::metrics::Output;
use crate::reading::Cause;
use crate::registry::{Cadence, Runs, Spec, Switch};
use crate::snapshot::Report;
use crate::workloads;

pub static SPEC: Spec = Spec {
    name: "papi",
    about: "CPU events of each workload, and events of the node, through PAPI",
    switch: Switch::Off,
    metrics: &[accounts::METRICS, session::METRICS],
    // PAPI's nvml component opens the driver.
    runs: Runs::Alone { make: Collector::boxed, cadence: Cadence::Fast, holds_driver: true },
};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Hardware counters")]
pub struct PapiOptions {
    /// The PAPI library to load [default: the newest libpapi.so.7.* or .6.0]
    #[arg(long = "papi.library", id = "papi_library", value_name = "PATH")]
    library: Option<PathBuf>,
    /// An event to count, from `warpgauge list papi` (repeatable) [default: cycles, instructions,
    /// cache misses, task clock, context switches and page faults]
    #[arg(long = "papi.event", id = "papi_events", value_name = "NAME", value_delimiter = ',', value_parser = counter_name)]
    events: Vec<String>,
}

const NO_WORKLOADS: Cause = Cause::fault(
    "no_workloads",
    "CPU events are counted per workload: turn the workloads collector on.",
);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

struct Collector {
    session: Option<Session>,
    backoff: Backoff,
    accounts: Accounts,
    /// Workloads are looked for on every call, but their counters are read only on this beat.
    reads: Ticker,
    /// Of the last attempt to start a session, and of the last read.
    outputs: [Arc<Output>; 2],
}

impl Collector {
    fn boxed(shared: &Shared) -> Box<dyn NodeCollector> {
        Box::new(Self {
            session: None,
            backoff: Backoff::up_to(LONGEST_BACKOFF),
            accounts: Accounts::default(),
            reads: Ticker::starting(Instant::now(), shared.options.slow_interval),
            outputs: Default::default(),
        })
    }

    fn start(&mut self, shared: &Shared, now: Instant) {
        let mut out = Output::default();
        let is_first_try = self.outputs[0].cause().is_none();
        let descriptors = shared.descriptors.for_counters();
        self.session = Session::start(&shared.options.papi, descriptors, &mut out, is_first_try);
        match &self.session {
            Some(session)
                if !session.workload_events().is_empty()
                    && !shared.options.is_on(workloads::SPEC.name) =>
            {
                out.note(NO_WORKLOADS);
            }
            Some(_) => {}
            None => drop(self.backoff.fail(now)),
        }
        self.outputs = [Arc::new(out), Arc::default()];
    }
}

impl NodeCollector for Collector {
    fn collect(&mut self, shared: &Shared) -> Vec<Report> {
        let now = Instant::now();
        if self.session.as_ref().is_some_and(Session::is_worn) {
            self.release();
        }
        let is_new = self.session.is_none();
        if is_new && self.backoff.allows(now) {
            self.start(shared, now);
        }
        if let Some(session) = &mut self.session {
            let has_changed = self.accounts.follow(session, shared, now);
            // We are called on the fast beat, so look half of one ahead.
            if self.reads.take(now + shared.options.interval / 2) || has_changed || is_new {
                let mut out = Output::default();
                self.accounts.emit(&mut out);
                session.emit(&mut out);
                self.outputs[1] = Arc::new(out);
            }
        }
        vec![Report::new(SPEC.name, None, self.outputs.to_vec())]
    }

    fn release(&mut self) {
        // Before the session, since PAPI shuts down when its last event set is gone.
        self.accounts.close_all();
        self.session = None;
        self.backoff.reset();
    }
}
