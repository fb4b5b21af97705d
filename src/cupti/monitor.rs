//! A GPU's performance monitor has one user at a time, and a profile that samples goes first.

use std::sync::Arc;

use parking_lot::Mutex;

use super::SPEC;
use crate::engine::Shared;

#[derive(Default)]
pub struct Monitor(Mutex<Users>);

#[derive(Default)]
struct Users {
    claims: usize,
    collector_has_it: bool,
}

impl Monitor {
    /// For the collector. False while a profile wants it.
    pub(super) fn take(&self) -> bool {
        let mut users = self.0.lock();
        users.collector_has_it |= users.claims == 0;
        users.claims == 0
    }

    pub(super) fn let_go(&self) {
        self.0.lock().collector_has_it = false;
    }

    pub(super) fn is_claimed(&self) -> bool {
        self.0.lock().claims > 0
    }
}

/// Keeps the collector aside until it is dropped.
pub struct Claim(Arc<Shared>);

impl Claim {
    pub fn new(shared: &Arc<Shared>) -> Self {
        shared.monitor.0.lock().claims += 1;
        shared.ring(SPEC.name);
        Self(shared.clone())
    }

    pub fn is_granted(&self) -> bool {
        !self.0.monitor.0.lock().collector_has_it
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.monitor.0.lock().claims -= 1;
    }
}
