//! CUPTI's activity records, read as bytes.
//!
//! From 12.0 to 13.5 the structures have only grown at their ends, so the offsets hold for all.

use warpgauge_wire::{Device, Interval, Loss, Transfer};

const MEMCPY: u32 = 1;
const MEMSET: u32 = 2;
const CONCURRENT_KERNEL: u32 = 10;
const PEER_MEMCPY: u32 = 22;
/// The values of `CUpti_ActivityKind` that are traced.
pub const KINDS: [u32; 4] = [CONCURRENT_KERNEL, MEMCPY, MEMSET, PEER_MEMCPY];

/// A release of CUPTI, as `cuptiGetVersion` gives it, that the agent knows how to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version(u32);

impl Version {
    /// CUPTI 12 counts its releases from 18; from 13 on the number is `MMmmpp`.
    pub fn new(number: u32) -> Option<Self> {
        matches!(number, 18..100 | 130_000..140_000).then_some(Self(number))
    }

    /// From 12.4 on, a sampled instruction has one more field.
    pub fn has_sample_correlation(self) -> bool {
        self.0 >= 22
    }

    /// From 12.8 on, one record may stand for a batch of copies.
    fn has_copy_count(self) -> bool {
        self.0 >= 26
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Kernel {
        /// Of a C string that CUPTI owns.
        name_address: usize,
    },
    Transfer(Transfer),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub subject: Subject,
    pub device: Device,
    pub stream: u32,
    pub during: Interval,
    pub count: u64,
    pub bytes: u64,
    pub in_graph: bool,
    /// The number of the call that launched it, or its graph.
    pub launch: u32,
}

struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn at<const N: usize>(&self, offset: usize) -> Result<[u8; N], Loss> {
        let field = self.0.get(offset..).and_then(<[u8]>::first_chunk);
        field.copied().ok_or(Loss::InvalidRecords)
    }

    fn u32(&self, offset: usize) -> Result<u32, Loss> {
        self.at(offset).map(u32::from_ne_bytes)
    }

    fn u64(&self, offset: usize) -> Result<u64, Loss> {
        self.at(offset).map(u64::from_ne_bytes)
    }
}

/// Reads the record at the start of `bytes`; `None` for a kind that is not traced. Its times must
/// lie within `possible`: CUPTI gives zeroes or stale stamps when it is short of memory.
pub fn read(bytes: &[u8], version: Version, possible: Interval) -> Result<Option<Record>, Loss> {
    let fields = Fields(bytes);
    let kind = fields.u32(0)?;
    let (device_at, launch_at, graph_at) = match kind {
        CONCURRENT_KERNEL => (40, 92, 156),
        MEMCPY | MEMSET => (32, 44, 72),
        PEER_MEMCPY => (32, 60, 80),
        _ => return Ok(None),
    };
    let (start, end) = (fields.u64(16)?, fields.u64(24)?);
    if end == 0 {
        return Err(Loss::UnfinishedRecords);
    }
    if ![possible.start, start, end, possible.end].is_sorted() {
        return Err(Loss::InvalidRecords);
    }
    let mut record = Record {
        subject: Subject::Transfer(Transfer::Memset),
        device: Device(fields.u32(device_at)?),
        stream: fields.u32(device_at + 8)?,
        during: Interval { start, end },
        count: 1,
        bytes: 0,
        in_graph: fields.u32(graph_at)? != 0,
        launch: fields.u32(launch_at)?,
    };
    if kind == CONCURRENT_KERNEL {
        let name_address = fields.u64(104)? as usize;
        record.subject = Subject::Kernel { name_address };
        return Ok(Some(record));
    }
    record.bytes = fields.u64(8)?;
    if kind != MEMSET {
        record.subject = Subject::Transfer(direction(fields.at::<1>(4)?[0]));
    }
    if kind == MEMCPY && version.has_copy_count() {
        record.count = fields.u64(88)?.max(1);
    }
    Ok(Some(record))
}

/// From a `CUpti_ActivityMemcpyKind`. CUDA arrays live on the device.
fn direction(copy_kind: u8) -> Transfer {
    match copy_kind {
        1 | 3 => Transfer::HostToDevice,
        2 | 4 => Transfer::DeviceToHost,
        5..=8 => Transfer::DeviceToDevice,
        9 => Transfer::HostToHost,
        10 => Transfer::PeerToPeer,
        _ => Transfer::OtherCopy,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const POSSIBLE: Interval = Interval { start: 1000, end: 9000 };

    fn bytes(kind: u32, words: &[(usize, u64)]) -> Vec<u8> {
        let mut bytes = vec![0; 216];
        for (offset, word) in [(0, kind.into())].iter().chain(words) {
            bytes[*offset..][..8].copy_from_slice(&word.to_ne_bytes());
        }
        bytes
    }

    #[test]
    fn impossible_times_are_told_from_unfinished_work() {
        let loss = |start, end| {
            let kernel = bytes(CONCURRENT_KERNEL, &[(16, start), (24, end)]);
            read(&kernel, Version(130_001), POSSIBLE).err()
        };
        assert_eq!(loss(2000, 3000), None);
        assert_eq!(loss(0, 0), Some(Loss::UnfinishedRecords));
        for (start, end) in [(0, 3000), (3000, 2000), (999, 3000), (2000, 9001)] {
            assert_eq!(loss(start, end), Some(Loss::InvalidRecords));
        }
    }

    #[test]
    fn a_batch_of_copies_is_counted_only_where_the_field_exists() {
        let copy = bytes(MEMCPY, &[(16, 2000), (24, 3000), (88, 5)]);
        let count = |version| read(&copy, Version(version), POSSIBLE).unwrap().unwrap().count;
        assert_eq!([24, 26, 130_501].map(count), [1, 5, 5]);
    }

    #[test]
    fn other_major_versions_are_not_guessed_at() {
        let known = [17, 18, 28, 130_000, 140_000].map(|n| Version::new(n).is_some());
        assert_eq!(known, [false, true, true, true, false]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn whatever_is_accepted_lies_within_the_possible(
            kind in prop::sample::select(&KINDS[..]),
            words in prop::collection::vec(0..10_000u64, 26),
            length in 0..400usize,
        ) {
            let words: Vec<_> = (8..).step_by(8).zip(words).collect();
            let bytes = bytes(kind, &words);
            if let Ok(Some(record)) = read(&bytes[..length.min(216)], Version(28), POSSIBLE) {
                prop_assert_eq!(record.during.hull(POSSIBLE), POSSIBLE);
            }
        }
    }
}
