//! When each task was submitted.
//!
//! Nothing tells the agent that a task has been freed, so entries stay. The allocator reuses
//! addresses, which keeps their number near that of the tasks that exist at once.

use std::mem;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

/// No task is smaller, so no two begin within the same stretch of this size.
const MIN_TASK_BYTES: usize = 256;
const SHARDS: usize = 64;
/// What a table of 65,536 buckets holds.
const MAX_PER_GENERATION: usize = 57_344;

pub struct Queue([Shard; SHARDS]);

#[repr(align(128))]
struct Shard(Mutex<Option<Generations>>);

/// Times are nanoseconds after `origin`, which is half the size of an `Instant`.
struct Generations {
    origin: Instant,
    new: HashMap<usize, u64>,
    old: HashMap<usize, u64>,
    /// The time of the last entry of `old`, and of the generation before it.
    last_old: Option<u64>,
    last_forgotten: Option<u64>,
}

impl Queue {
    pub const fn new() -> Self {
        Self([const { Shard(Mutex::new(None)) }; SHARDS])
    }

    pub fn enter(&self, address: usize, now: Instant) {
        let key = address / MIN_TASK_BYTES;
        let mut shard = self.0[key % SHARDS].0.lock();
        let shard = shard.get_or_insert_with(|| Generations {
            origin: now,
            new: HashMap::default(),
            old: HashMap::default(),
            last_old: None,
            last_forgotten: None,
        });
        let time = now.duration_since(shard.origin).as_nanos() as u64;
        shard.new.insert(key, time);
        if shard.new.len() == MAX_PER_GENERATION {
            shard.old = mem::take(&mut shard.new);
            shard.last_forgotten = shard.last_old.replace(time);
        }
    }

    /// For a task that has been forgotten, the latest time that it can have had.
    pub fn entry(&self, address: usize) -> Option<Instant> {
        let key = address / MIN_TASK_BYTES;
        let shard = self.0[key % SHARDS].0.lock();
        let shard = shard.as_ref()?;
        let known = shard.new.get(&key).or_else(|| shard.old.get(&key)).copied();
        Some(shard.origin + Duration::from_nanos(known.or(shard.last_forgotten)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_entries_are_forgotten_and_then_err_towards_a_short_delay() {
        let (queue, start) = (Queue::new(), Instant::now());
        let address = |task| task * SHARDS * MIN_TASK_BYTES;
        let time = |task| start + Duration::from_micros(task as u64);
        (0..2 * MAX_PER_GENERATION + 5).for_each(|task| queue.enter(address(task), time(task)));
        for task in [MAX_PER_GENERATION, 2 * MAX_PER_GENERATION + 4] {
            assert_eq!(queue.entry(address(task)), Some(time(task)));
        }
        assert_eq!(queue.entry(address(3)), Some(time(MAX_PER_GENERATION - 1)));
        assert_eq!(queue.entry(MIN_TASK_BYTES), None);
    }
}
