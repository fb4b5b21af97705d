//! Numbers for kernel names, so that each name is sent once.

use std::sync::Arc;

use foldhash::HashMap;
use warpgauge_wire::{KernelId, MAX_NAME_BYTES};

const MAX_NAMES: usize = 16_384;
const MAX_TOTAL_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Names {
    ids: HashMap<Arc<[u8]>, KernelId>,
    /// The first is that of kernel 1.
    in_order: Vec<Arc<[u8]>>,
    total_bytes: usize,
}

impl Names {
    pub fn id(&mut self, name: &[u8]) -> KernelId {
        let name = &name[..name.len().min(MAX_NAME_BYTES)];
        if let Some(&kernel) = self.ids.get(name) {
            return kernel;
        }
        let is_full = self.ids.len() == MAX_NAMES || self.total_bytes >= MAX_TOTAL_BYTES;
        if is_full || name.is_empty() {
            return KernelId::OTHER;
        }
        let kernel = KernelId(self.ids.len() as u32 + 1);
        let name = Arc::<[u8]>::from(name);
        self.total_bytes += name.len();
        self.in_order.push(name.clone());
        self.ids.insert(name, kernel);
        kernel
    }

    /// The names that follow the first `known`, each with its number.
    pub fn after(&self, known: usize) -> Vec<(KernelId, String)> {
        let new = self.in_order.iter().zip(1..).skip(known);
        new.map(|(name, id)| (KernelId(id), String::from_utf8_lossy(name).into_owned())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_past_the_limit_are_other_and_earlier_ones_keep_their_number() {
        let mut names = Names::default();
        let ids: Vec<_> =
            (0..MAX_NAMES + 5).map(|number| names.id(format!("k{number}").as_bytes())).collect();
        assert_eq!(ids.iter().filter(|&&id| id == KernelId::OTHER).count(), 5);
        assert_eq!(names.id(b"k3"), ids[3]);
        let last = (ids[MAX_NAMES - 1], format!("k{}", MAX_NAMES - 1));
        assert_eq!(names.after(MAX_NAMES - 1), [last]);
    }
}
