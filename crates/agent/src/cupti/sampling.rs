//! The PC sampling API, in its continuous mode, which does not serialise kernels.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{mem, ptr, slice};

use foldhash::HashMap;
use parking_lot::Mutex;
use warpgauge_wire::{CuptiError, SamplingRate};

use super::abi::{self, ForContext};
use super::{Cupti, c_text, call};
use crate::driver::Context;

const PERIOD: u32 = 1;
const REASONS: u32 = 2;
const DATA_BUFFER: u32 = 8;

const STALL_PREFIX: &str = "smsp__pcsamp_warps_issue_stalled_";
/// Each reason has a twin with this ending that counts a part of the same samples again.
const TWIN_SUFFIX: &str = "_not_issued";
/// What CUPTI has not delivered when sampling ends must fit in one table.
const TABLE_ROWS: usize = 1 << 15;
const MAX_TABLES_PER_DRAIN: usize = 64;

pub struct Batch<'a> {
    pub total: u64,
    pub dropped: u64,
    /// In code that CUPTI does not know, for which it gives no instruction.
    pub unnamed: u64,
    pub instructions: Vec<Sample<'a>>,
}

pub struct Sample<'a> {
    pub function: &'a CStr,
    pub module: u64,
    pub offset: u64,
    pub stalls: Vec<(&'static str, u64)>,
}

pub struct SampledContext {
    pub context: Context,
    cupti: &'static Cupti,
    reasons: HashMap<u32, &'static str>,
    /// CUPTI's threads write here until sampling is disabled, so only then may it be freed.
    staging: mem::ManuallyDrop<Table>,
    delivery: Table,
}

/// A `CUpti_PCSamplingData` and the arrays that it points to.
struct Table {
    data: Vec<abi::SamplingData>,
    rows: Vec<u64>,
    row_words: usize,
    _stalls: Vec<abi::Stall>,
}

impl Table {
    fn new(cupti: &Cupti, reasons: usize) -> Self {
        let extra_words = usize::from(cupti.version.has_sample_correlation());
        let row_words = size_of::<abi::SampledInstruction>() / size_of::<u64>() + extra_words;
        let mut rows = vec![0u64; TABLE_ROWS * row_words];
        let mut stalls = vec![abi::Stall::default(); TABLE_ROWS * reasons.max(1)];
        for (row, stalls) in rows.chunks_mut(row_words).zip(stalls.chunks_mut(reasons.max(1))) {
            // SAFETY: a row is large enough and aligned, and zeroes are valid in every field.
            let row = unsafe { &mut *row.as_mut_ptr().cast::<abi::SampledInstruction>() };
            row.size = row_words * size_of::<u64>();
            row.stalls = stalls.as_mut_ptr();
        }
        let data = vec![abi::SamplingData {
            size: size_of::<abi::SamplingData>(),
            capacity: TABLE_ROWS,
            instructions: rows.as_mut_ptr() as usize,
            ..Default::default()
        }];
        Self { data, rows, row_words, _stalls: stalls }
    }

    fn batch(&self, reasons: &HashMap<u32, &'static str>) -> Batch<'_> {
        let rows = self.rows.chunks(self.row_words).take(self.data[0].filled);
        let instructions = rows.map(|row| {
            // The header says to free the name, but CUPTI hands out the same one in later profiles.
            // SAFETY: CUPTI has filled this row and that many of its stalls, and keeps the name.
            let (row, stalls, function) = unsafe {
                let row = &*row.as_ptr().cast::<abi::SampledInstruction>();
                let stalls = slice::from_raw_parts(row.stalls, row.stall_count.min(reasons.len()));
                (row, stalls, c_text(row.function))
            };
            let named = |it: &abi::Stall| Some((*reasons.get(&it.reason)?, it.samples.into()));
            let stalls = stalls.iter().filter_map(named).collect();
            Sample { function, module: row.module, offset: row.offset, stalls }
        });
        let data = &self.data[0];
        Batch {
            total: data.total_samples,
            dropped: data.dropped_samples,
            unnamed: data.samples_outside_kernels,
            instructions: instructions.collect(),
        }
    }
}

impl Cupti {
    /// Samples every kernel of a context in which nothing runs now.
    pub fn sample(
        &'static self,
        context: Context,
        rate: SamplingRate,
    ) -> Result<SampledContext, CuptiError> {
        // SAFETY: valid parameters.
        unsafe { call!(self, cuptiPCSamplingEnable(&mut ForContext::new(context, ()))) }?;
        self.configure(context, rate).inspect_err(|_| _ = self.disable_sampling(context))
    }

    fn disable_sampling(&self, context: Context) -> Result<(), CuptiError> {
        // SAFETY: valid parameters.
        unsafe { call!(self, cuptiPCSamplingDisable(&mut ForContext::new(context, ()))) }
    }

    fn configure(
        &'static self,
        context: Context,
        rate: SamplingRate,
    ) -> Result<SampledContext, CuptiError> {
        let reasons = self.stall_reasons(context)?;
        let mut indexes: Vec<u32> = reasons.keys().copied().collect();
        indexes.sort_unstable();
        let mut staging = mem::ManuallyDrop::new(Table::new(self, reasons.len()));
        let mut attributes = [
            (PERIOD, [rate.period_exponent() as usize, 0, 0]),
            (REASONS, [indexes.len(), indexes.as_mut_ptr() as usize, 0]),
            (DATA_BUFFER, [staging.data.as_mut_ptr() as usize, 0, 0]),
        ]
        .map(|(kind, value)| abi::Attribute { kind, status: 0, value });
        let (count, first) = (attributes.len(), attributes.as_mut_ptr());
        let mut parameters = ForContext::new(context, abi::Attributes { count, first });
        // SAFETY: CUPTI copies the indexes, and the table is freed only after sampling has ended.
        unsafe { call!(self, cuptiPCSamplingSetConfigurationAttribute(&mut parameters)) }?;
        let delivery = Table::new(self, reasons.len());
        Ok(SampledContext { context, cupti: self, reasons, staging, delivery })
    }

    fn stall_reasons(&self, context: Context) -> Result<HashMap<u32, &'static str>, CuptiError> {
        let mut count = 0;
        let mut parameters = ForContext::new(context, &raw mut count);
        // SAFETY: a valid place for the count.
        unsafe { call!(self, cuptiPCSamplingGetNumStallReasons(&mut parameters)) }?;
        let mut indexes = vec![0; count];
        let mut names = vec![[0u8; abi::STALL_REASON_NAME_BYTES]; count];
        let mut pointers: Vec<_> = names.iter_mut().map(|name| name.as_mut_ptr()).collect();
        let lists = abi::StallReasons {
            count,
            indexes: indexes.as_mut_ptr(),
            names: pointers.as_mut_ptr(),
        };
        let mut parameters = ForContext::new(context, lists);
        // SAFETY: there is room for `count` indexes and as many names of the documented size.
        unsafe { call!(self, cuptiPCSamplingGetStallReasons(&mut parameters)) }?;
        let reasons = indexes.into_iter().zip(&names).filter_map(|(index, name)| {
            let name = CStr::from_bytes_until_nul(name).ok()?.to_str().ok()?;
            let name = name.strip_prefix(STALL_PREFIX)?;
            (!name.ends_with(TWIN_SUFFIX)).then(|| (index, intern(name)))
        });
        Ok(reasons.collect())
    }

    /// The number by which samples name their module.
    pub fn checksum(&self, cubin: &[u8]) -> Result<u64, CuptiError> {
        let mut parameters = abi::CubinCrc {
            size: size_of::<abi::CubinCrc>(),
            cubin_size: cubin.len(),
            cubin: cubin.as_ptr(),
            crc: 0,
        };
        // SAFETY: the parameters describe a live slice.
        unsafe { call!(self, cuptiGetCubinCrc(&mut parameters)) }.map(|()| parameters.crc)
    }

    pub fn source_line(&self, cubin: &[u8], function: &CStr, offset: u64) -> Option<(String, u32)> {
        let mut found = abi::SourceCorrelation {
            size: size_of::<abi::SourceCorrelation>(),
            cubin: cubin.as_ptr(),
            function: function.as_ptr(),
            cubin_size: cubin.len(),
            line: 0,
            offset,
            file: ptr::null_mut(),
            folder: ptr::null_mut(),
        };
        // SAFETY: the inputs are live. The two strings that come back are null or ours to free.
        let [folder, file] = unsafe {
            call!(self, cuptiGetSassToSourceCorrelation(&mut found)).ok()?;
            [found.folder, found.file].map(|text| {
                let copy = OsStr::from_bytes(c_text(text).to_bytes()).to_owned();
                libc::free(text.cast());
                copy
            })
        };
        let path = Path::new(&folder).join(&file).display().to_string();
        (found.line != 0 && !file.is_empty()).then_some((path, found.line))
    }
}

/// The ledger holds reasons for longer than a profile lasts.
fn intern(reason: &str) -> &'static str {
    static KNOWN: Mutex<Vec<&str>> = Mutex::new(Vec::new());
    let mut known = KNOWN.lock();
    let found = known.iter().copied().find(|it| *it == reason);
    found.unwrap_or_else(|| known.push_mut(reason.to_owned().leak()))
}

impl SampledContext {
    /// Delivers what CUPTI has decoded so far.
    pub fn drain(&mut self, mut deliver: impl FnMut(Batch)) -> Result<(), CuptiError> {
        for _ in 0..MAX_TABLES_PER_DRAIN {
            let data = &mut self.delivery.data[0];
            (data.filled, data.remaining, data.dropped_samples) = (0, 0, 0);
            (data.total_samples, data.samples_outside_kernels) = (0, 0);
            let mut parameters = ForContext::new(self.context, &raw mut *data);
            // SAFETY: the table has the room that it states.
            unsafe { call!(self.cupti, cuptiPCSamplingGetData(&mut parameters)) }?;
            deliver(self.delivery.batch(&self.reasons));
            if self.delivery.data[0].filled == 0 {
                break;
            }
        }
        Ok(())
    }

    /// Delivers the rest and frees the GPU's sampler for others.
    pub fn end(mut self, mut deliver: impl FnMut(Batch)) -> Result<(), CuptiError> {
        let drained = self.drain(&mut deliver);
        self.cupti.disable_sampling(self.context)?;
        deliver(mem::ManuallyDrop::into_inner(self.staging).batch(&self.reasons));
        drained
    }
}
