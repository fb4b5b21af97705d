//! A loaded libpapi, with the events that it can count.

use warpgauge_papi::{Event, LoadError, Papi};

use super::events::{BAD_EVENT, IN_PROCESS_COMPONENTS, NodeEvents, Selection};
use super::{PapiOptions, SPEC};
use crate::metrics::{Labels, Output};
use crate::reading::Cause;

crate::metrics! {
    /// A node-wide PAPI event as PAPI reads it. PAPI does not say which are levels, such as a
    /// temperature, and which count up from when the collector started; use rate() on the latter.
    NODE_EVENT: Gauge "gpu_node_papi_event" per "node, `event` and `unit`";
    /// 1 for each event that is not counted, with PAPI's reason as the explanation.
    REFUSED: Gauge "warpgauge_papi_event_refused" per "node, `event` and `explanation`" by "reason";
    /// 1, with the version of libpapi.
    INFO: Gauge "warpgauge_papi_info" per "node and `version`";
}

pub const NO_LIBRARY: Cause = Cause::fault(
    "no_library",
    "Install PAPI 6 or 7 (libpapi-dev on Debian and Ubuntu, papi-libs on RHEL), and give its path \
     with --papi.library if the loader does not find it.",
);
const NO_START: Cause =
    Cause::fault("papi_error", "PAPI did not initialise. `warpgauge list papi` says why.");

/// Over all workloads. Each takes a descriptor per event, and memory in libpapi.
pub const MOST_THREADS: usize = 4096;
/// libpapi keeps a record of every thread that it has attached to, until it is shut down.
const MOST_ATTACHES: usize = 5 * MOST_THREADS;

pub struct Session {
    pub papi: Papi,
    workload_events: Vec<Event>,
    node: Vec<NodeEvents>,
    pub most_threads: usize,
    pub attaches: usize,
}

impl Session {
    /// `None` if nothing can be counted. Says in `out` what is refused, and why.
    pub fn start(
        options: &PapiOptions,
        descriptors: usize,
        out: &mut Output,
        log: bool,
    ) -> Option<Self> {
        let warn = |detail: String| {
            if log {
                tracing::warn!(collector = SPEC.name, "{detail}");
            }
        };
        let papi =
            Papi::load(options.library.as_deref(), &IN_PROCESS_COMPONENTS).map_err(|error| {
                warn(error.to_string());
                out.note(if matches!(error, LoadError::Missing(_) | LoadError::Unsupported(_)) {
                    NO_LIBRARY
                } else {
                    NO_START
                });
            });
        let papi = papi.ok()?;
        let Selection { per_workload, node, refused } = Selection::new(&papi, &options.events);
        for refusal in refused {
            if refusal.cause.is_fault {
                warn(format!("{} is not counted: {}", refusal.event, refusal.explanation));
            }
            let labels =
                Labels::new([("event", refusal.event), ("explanation", refusal.explanation)]);
            out.explain(&labels, &REFUSED, refusal.cause.reason);
            out.note(refusal.cause);
        }
        out.explain(&Labels::new([("version", papi.version().to_string())]), &INFO, ());
        if per_workload.is_empty() && node.is_empty() {
            return None;
        }
        out.check(Ok(()));
        let most_threads =
            descriptors.checked_div(per_workload.len()).unwrap_or(0).min(MOST_THREADS);
        Some(Self { papi, workload_events: per_workload, node, most_threads, attaches: 0 })
    }

    pub fn workload_events(&self) -> &[Event] {
        &self.workload_events
    }

    /// True when it is time for a fresh session.
    pub fn is_worn(&self) -> bool {
        self.attaches > MOST_ATTACHES
    }

    pub fn emit(&self, out: &mut Output) {
        for NodeEvents { set, events } in &self.node {
            let values = set.read();
            for (position, event) in events.iter().enumerate() {
                let labels = Labels::new([("event", &event.name), ("unit", &event.unit)]);
                let value = values.as_ref().map(|values| values[position]).map_err(|_| BAD_EVENT);
                out.put_for(&labels, &NODE_EVENT, (), value);
            }
        }
    }
}
