//! One verdict per GPU. It outlives the GPU's thread and the driver session.

pub mod kernel_log;
mod links;
pub mod xid;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use links::{LinkState, Links};
use xid::{Classes, Source, XidLog};

use crate::identity::Identity;
use crate::pci::PciAddress;
use crate::reading::Reading;

crate::metrics! {
    /// 1 if the GPU answers and needs no action. Absent while that is not known, as in a pause.
    HEALTHY: Gauge "gpu_healthy" per "slot";
    /// 1 for each thing that must be done, with the labels action (drain, reset, reboot or replace)
    /// and reason.
    ACTION: Gauge "gpu_action_required" per "slot";
}

/// From the mildest to the most severe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Drain,
    Reset,
    Reboot,
    Replace,
}

impl Action {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Drain => "drain",
            Self::Reset => "reset",
            Self::Reboot => "reboot",
            Self::Replace => "replace",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Finding {
    pub action: Action,
    pub reason: Cow<'static, str>,
}

impl Finding {
    pub fn new(action: Action, reason: impl Into<Cow<'static, str>>) -> Self {
        Self { action, reason: reason.into() }
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} ({})", self.action.name(), self.reason)
    }
}

/// What the driver shows at one moment. A state that could not be read changes nothing.
pub struct Evidence {
    pub recovery: Reading<Option<Finding>>,
    pub checks: [Reading<Option<Finding>>; 4],
    /// Counters that only a reset or a driver reload sets back.
    pub counters: [Option<f64>; 2],
}

#[derive(Default)]
pub struct Health {
    pub xids: XidLog,
    pub links: Links,
    recovery: Option<Finding>,
    checks: [Option<Finding>; 4],
    counters: [Option<f64>; 2],
    /// Verdicts from Xids, with when each was last raised. Only evidence of repair clears them.
    latched: BTreeMap<Finding, Instant>,
    /// When the GPU came back, if it has not been examined since.
    back_at: Option<Instant>,
    examined: bool,
}

impl Health {
    /// Called before the first pass, and before each one that follows an outage.
    pub fn reconnect(&mut self, now: Instant) {
        self.back_at = Some(now);
        self.examined = false;
    }

    pub fn observe(&mut self, evidence: Evidence, now: Instant) {
        let fell = |(before, after): (&Option<f64>, &Option<f64>)| {
            before.zip(*after).is_some_and(|(b, a)| a < b)
        };
        let was_reset = self.counters.iter().zip(&evidence.counters).any(fell);
        let recovered = self.recovery.as_ref().is_some_and(|before| before.action >= Action::Reset)
            && evidence.recovery == Ok(None);
        // A repair happens while the GPU is away, so an Xid since its return is a new fault.
        let repaired_by = self.back_at.take().unwrap_or(now);
        if was_reset || recovered {
            self.repair(repaired_by);
        }
        for (kept, counter) in self.counters.iter_mut().zip(evidence.counters) {
            *kept = counter.or(*kept);
        }
        let states = [&mut self.recovery].into_iter().chain(&mut self.checks);
        for (kept, state) in states.zip([evidence.recovery].into_iter().chain(evidence.checks)) {
            if let Ok(finding) = state {
                *kept = finding;
            }
        }
        self.examined = true;
    }

    /// Forgets what a reset or driver reload before `moment` has mended. Bad hardware stays bad.
    pub fn repair(&mut self, moment: Instant) {
        let lasts = |finding: &Finding| finding.action == Action::Replace;
        self.latched.retain(|finding, raised| *raised > moment || lasts(finding));
        for state in [&mut self.recovery].into_iter().chain(&mut self.checks) {
            state.take_if(|finding| !lasts(finding));
        }
    }

    pub fn record_xid(&mut self, code: u32, source: Source, classes: &Classes) {
        let now = Instant::now();
        if self.xids.count(code, source, now)
            && let xid::Class::Needs(action) = classes.of(code)
        {
            self.latched.insert(Finding::new(action, format!("xid_{code}")), now);
        }
    }

    /// False until the driver's states have been read since the GPU last came up.
    pub fn is_examined(&self) -> bool {
        self.examined
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.recovery.iter().chain(self.checks.iter().flatten()).chain(self.latched.keys())
    }
}

/// How a GPU is known from one driver session to the next. The kernel log knows only its address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Slot {
    Pci(PciAddress),
    /// For a GPU that is not on a PCI bus.
    Uuid(Arc<str>),
}

impl From<&Identity> for Slot {
    fn from(identity: &Identity) -> Self {
        identity.pci.map_or_else(|| Self::Uuid(identity.uuid.clone()), Self::Pci)
    }
}

/// The health of every GPU. Nobody calls the driver while holding it.
#[derive(Default)]
pub struct HealthBook(Mutex<HashMap<Slot, Health>>);

impl HealthBook {
    pub fn at<T>(&self, slot: Slot, with: impl FnOnce(&mut Health) -> T) -> T {
        with(self.0.lock().entry(slot).or_default())
    }

    pub fn of<T>(&self, identity: &Identity, with: impl FnOnce(&mut Health) -> T) -> T {
        self.at(identity.into(), with)
    }

    pub fn each(&self, with: impl FnMut(&mut Health)) {
        self.0.lock().values_mut().for_each(with);
    }
}
