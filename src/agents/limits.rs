//! How much a workload, a tenant and the node may take, and who gives way when the node is full.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use crate::metrics::Labels;
use crate::workloads::peer::{Peer, Tenant};

pub const CONNECTIONS_PER_WORKLOAD: usize = 256;
/// Of messages that have arrived in part, over all connections.
pub const UNFINISHED_BYTES_PER_NODE: usize = 4 << 20;

const WORKLOAD_BYTES_PER_SECOND: f64 = (16 << 20) as f64;
const TENANT_BYTES_PER_SECOND: f64 = (32 << 20) as f64;
/// So much of the rate may be spent at once.
const BURST: Duration = Duration::from_secs(2);

/// What things cost to handle, in bytes of kernel names that would cost as much.
pub mod price {
    pub const READ: usize = 8 << 10;
    pub const MESSAGE: usize = 256;
    pub const REFUSAL: usize = 32 << 10;
    pub const CONNECTION: usize = 64 << 10;
    pub const PROFILE: usize = 1 << 20;
    /// For what one read brings.
    pub const MOST_AT_ONCE: usize = 16 << 20;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Version,
    Malformed,
    TooLong,
    Silent,
    Connections,
    Rate,
    Memory,
    Series,
    UnknownGpu,
    NotPermitted,
}

impl Refusal {
    /// In the order of the variants.
    pub const NAMES: [&str; 10] = [
        "version",
        "malformed",
        "too_long",
        "silent",
        "connections",
        "rate",
        "memory",
        "series",
        "unknown_gpu",
        "not_permitted",
    ];
}

/// The tenant who holds most, and how much.
pub fn greediest<'a>(
    holdings: impl IntoIterator<Item = (&'a Tenant, usize)>,
) -> Option<(&'a Tenant, usize)> {
    let mut sums = HashMap::<_, usize>::new();
    holdings.into_iter().for_each(|(tenant, held)| *sums.entry(tenant).or_default() += held);
    sums.into_iter().max_by_key(|&(tenant, held)| (held, tenant))
}

/// For each workload and tenant, when what it has sent will be paid off.
#[derive(Default)]
pub struct Rates {
    workloads: HashMap<Labels, Instant>,
    tenants: HashMap<Tenant, Instant>,
}

impl Rates {
    /// Gives the time until which the peer must wait, if it is over a rate.
    pub fn spend(&mut self, peer: &Peer, bytes: usize, now: Instant) -> Option<Instant> {
        let bytes = bytes as f64;
        let own = owe(&mut self.workloads, &peer.workload, bytes / WORKLOAD_BYTES_PER_SECOND, now);
        let shared = owe(&mut self.tenants, &peer.tenant, bytes / TENANT_BYTES_PER_SECOND, now);
        let debt = own.max(shared) - now;
        // Waiting for half of it makes for few, long rests.
        (debt > BURST).then(|| now + debt - BURST / 2)
    }

    pub fn forget_settled(&mut self, now: Instant) {
        self.workloads.retain(|_, paid| *paid > now);
        self.tenants.retain(|_, paid| *paid > now);
    }
}

fn owe<K: Clone + Eq + Hash>(
    debts: &mut HashMap<K, Instant>,
    debtor: &K,
    seconds: f64,
    now: Instant,
) -> Instant {
    let paid = debts.entry(debtor.clone()).or_insert(now);
    *paid = now.max(*paid) + Duration::from_secs_f64(seconds);
    *paid
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_waits_alone_however_many_workloads_it_makes() {
        let (mut rates, now) = (Rates::default(), Instant::now());
        let of = |tenant, unit: u32| Peer::example(tenant, &unit.to_string());
        assert_eq!(rates.spend(&of(1, 0), 30 << 20, now), None);
        assert!(rates.spend(&of(1, 0), 4 << 20, now).is_some());
        assert_eq!(rates.spend(&of(1, 1), 16 << 20, now), None);
        let until = rates.spend(&of(1, 2), 16 << 20, now).unwrap();
        assert_eq!(rates.spend(&of(2, 3), 16 << 20, now), None);
        assert_eq!(rates.spend(&of(1, 2), 1 << 20, until), None);
    }
}
