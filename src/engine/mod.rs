//! Runs the collectors, watches them, and opens and closes the driver.

mod crew;
mod doze;
mod driver;
mod guard;
mod inventory;
mod kernel_xids;
mod node;
mod probe;
mod roster;
mod standing;
mod supervisor;
mod task;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

pub use guard::Guard;
pub use node::NodeCollector;
pub use standing::METRICS;
use supervisor::{Command, Supervisor};
use task::Bell;
use tokio::sync::oneshot;

use crate::cli::CollectOptions;
use crate::health::HealthBook;
use crate::open_files::{Budget, Users};
use crate::reading::Cause;
use crate::registry::Runs;
use crate::snapshot::Store;
use crate::{agents, papi, workloads};

pub const HUNG: Cause = Cause::fault(
    "hung",
    "A driver call has not returned. Readings resume when it does; if it does not, drain the \
     node and reboot it.",
);

/// What all collectors and readers share.
pub struct Shared {
    pub options: CollectOptions,
    pub descriptors: Budget,
    pub store: Store,
    pub health: HealthBook,
    pub workloads: workloads::Exchange,
    pub monitor: Arc<crate::cupti::Monitor>,
    bells: BTreeMap<&'static str, Arc<Bell>>,
    commands: Sender<Command>,
}

impl Shared {
    /// Has a collector that runs alone make a pass now.
    pub fn ring(&self, collector: &str) {
        if let Some(bell) = self.bells.get(collector) {
            bell.ring();
        }
    }

    /// Whether a collector that runs alone should cut its pass short, for a pause or the exit.
    pub fn is_stopping(&self, collector: &str) -> bool {
        self.bells.get(collector).is_some_and(|bell| bell.is_stopping())
    }

    fn send(&self, command: Command) {
        // The supervisor ends only when told to, and then has nothing more to hear.
        let _ = self.commands.send(command);
    }

    fn wake_supervisor(&self) {
        self.send(Command::Look);
    }
}

/// A call, or a collector, that would not let go of the driver in time.
#[derive(Clone, Copy, Debug)]
pub struct Stuck(pub &'static str);

#[derive(Clone)]
pub struct Engine(pub Arc<Shared>);

impl Engine {
    /// Returns at once. The driver is first touched on another thread.
    pub fn start(options: CollectOptions, http_connections: u16) -> Self {
        let [agents, counters] = [&agents::SPEC, &papi::SPEC].map(|spec| options.is_on(spec.name));
        let (commands, inbox) = channel();
        let alone = options.enabled().filter(|spec| matches!(spec.runs, Runs::Alone { .. }));
        let shared = Arc::new(Shared {
            bells: alone.map(|spec| (spec.name, Arc::default())).collect(),
            options,
            descriptors: Budget::claim(Users { agents, counters }, http_connections),
            store: Store::default(),
            health: HealthBook::default(),
            workloads: workloads::Exchange::default(),
            monitor: Arc::default(),
            commands,
        });
        Supervisor::spawn(shared.clone(), inbox);
        Self(shared)
    }

    pub fn store(&self) -> &Store {
        &self.0.store
    }

    /// Resolves once every handle on the driver is closed.
    pub async fn pause(&self, length: Duration) -> Result<(), Stuck> {
        self.release(|done| Command::Pause { length, done }).await
    }

    pub fn resume(&self) {
        self.0.send(Command::Resume);
    }

    /// Stops the collectors and shuts NVML down.
    pub async fn stop(&self) -> Result<(), Stuck> {
        self.release(|done| Command::Stop { done }).await
    }

    async fn release(
        &self,
        command: impl FnOnce(supervisor::Done) -> Command,
    ) -> Result<(), Stuck> {
        let (done, answer) = oneshot::channel();
        self.0.send(command(done));
        answer.await.unwrap_or(Err(Stuck("a later request")))
    }
}
