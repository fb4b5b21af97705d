//! The memory that CUPTI writes records into.

use std::time::{Duration, Instant};

use foldhash::HashMap;

/// About 75 kernels.
const SMALLEST_BYTES: usize = 16 << 10;
/// A program that launches flat out runs 4% slower with buffers of 1 MiB.
const LARGEST_BYTES: usize = 8 << 20;
/// CUPTI holds a buffer until all its work has ended, and a program can queue a million kernels.
const MAX_LENT_BYTES: usize = 256 << 20;
const MAX_SPARE: usize = 8;
/// A busy GPU always has unfinished work in the current buffer, which therefore comes back only
/// when it is full. Buffers are sized to fill in about this time, so that slow kernels are
/// reported soon and fast ones do not pay for many buffers.
const TIME_TO_FILL: Duration = Duration::from_millis(400);

/// Only its capacity is used. Words, because records are aligned to 8 bytes.
type Buffer = Vec<u64>;

fn bytes(buffer: &Buffer) -> usize {
    buffer.capacity() * size_of::<u64>()
}

#[derive(Default)]
pub struct Buffers {
    /// Of the largest size, whose page faults would fall on the program's thread.
    spare: Vec<Buffer>,
    lent: HashMap<usize, Buffer>,
    lent_bytes: usize,
    last_loan: Option<(Instant, usize)>,
}

impl Buffers {
    /// An address and how many bytes may be written there. Without one CUPTI drops records, and
    /// counts them.
    pub fn lend(&mut self, now: Instant) -> Option<(*mut u8, usize)> {
        let size = match self.last_loan {
            Some((then, size)) if now - then < TIME_TO_FILL / 16 => size * 8,
            Some((then, size)) if now - then < TIME_TO_FILL / 2 => size * 2,
            Some((then, size)) if now - then < TIME_TO_FILL * 2 => size,
            Some((_, size)) => size / 2,
            None => 0,
        };
        let size = size.clamp(SMALLEST_BYTES, LARGEST_BYTES);
        if self.lent_bytes + size > MAX_LENT_BYTES {
            return None;
        }
        let mut buffer = self.spare.pop_if(|_| size == LARGEST_BYTES).unwrap_or_default();
        buffer.try_reserve_exact(size / size_of::<u64>()).ok()?;
        self.last_loan = Some((now, size));
        self.lent_bytes += bytes(&buffer);
        let address = buffer.as_mut_ptr().cast::<u8>();
        self.lent.insert(address as usize, buffer);
        Some((address, size))
    }

    pub fn has_lent(&self, address: *mut u8) -> bool {
        self.lent.contains_key(&(address as usize))
    }

    pub fn all_are_back(&self) -> bool {
        self.lent.is_empty()
    }

    pub fn free_spares(&mut self) {
        self.spare.clear();
    }

    pub fn take_back(&mut self, address: *mut u8) {
        if let Some(buffer) = self.lent.remove(&(address as usize)) {
            self.lent_bytes -= bytes(&buffer);
            if bytes(&buffer) == LARGEST_BYTES && self.spare.len() < MAX_SPARE {
                self.spare.push(buffer);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_follow_the_rate_of_work_and_stop_at_the_limit() {
        let (mut buffers, start) = (Buffers::default(), Instant::now());
        let burst: Vec<_> = std::iter::from_fn(|| buffers.lend(start)).collect();
        assert_eq!((burst[0].1, burst[9].1), (SMALLEST_BYTES, LARGEST_BYTES));
        let lent: usize = burst.iter().map(|loan| loan.1).sum();
        assert!((MAX_LENT_BYTES - LARGEST_BYTES..=MAX_LENT_BYTES).contains(&lent));

        burst.iter().for_each(|loan| buffers.take_back(loan.0));
        assert!(buffers.all_are_back());
        assert_eq!(buffers.spare.len(), MAX_SPARE);
        let slow = (1..12).map(|second| buffers.lend(start + Duration::from_secs(second)));
        assert_eq!(slow.flatten().map(|loan| loan.1).min(), Some(SMALLEST_BYTES));
    }
}
