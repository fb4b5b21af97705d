//! The activity API: a record for each kernel, copy and memset.

use std::ffi::CStr;
use std::sync::atomic::Ordering;
use std::time::Instant;
use std::{iter, ptr, slice};

use warpgauge_wire::{CuptiError, Interval, Loss, Notice, Work};

use super::{Cupti, c_text, call};
use crate::driver::Context;
use crate::host;
use crate::ledger::Ledger;
use crate::record::{self, KINDS, Record, Subject};
use crate::session::Session;
use crate::submissions::SUBMISSIONS;
use crate::tail::TAIL;

const FLUSH_FINISHED: u32 = 0;
const FLUSH_FORCED: u32 = 1;
const BATCH: usize = 256;
/// The GPU's stamps are mapped onto the CPU's clock by interpolation.
const CLOCK_SLACK_NS: u64 = 1_000_000_000;
/// CUPTI launches this when PAPI reads the counters.
const COUNTERS_OWN_KERNEL: &CStr = c"WaitNs";

impl Cupti {
    /// Whether somebody traces kernels already. CUPTI has no such query, and a tracer need not
    /// subscribe; but it refuses to trace kernels serially and concurrently at once.
    pub fn has_tracer(&self) -> bool {
        const SERIAL_KERNEL: u32 = 3;
        // SAFETY: CUPTI checks the kind.
        unsafe {
            let answer = (self.functions.cuptiActivityEnable)(SERIAL_KERNEL);
            if answer == 0 {
                (self.functions.cuptiActivityDisable)(SERIAL_KERNEL);
            }
            answer == CuptiError::NOT_COMPATIBLE
        }
    }

    pub fn offer_buffers(&self) -> Result<(), CuptiError> {
        self.tracing_since.store(self.now(), Ordering::Relaxed);
        // SAFETY: the callbacks have the declared types.
        unsafe { call!(self, cuptiActivityRegisterCallbacks(lend_buffer, take_buffer)) }
    }

    pub fn start_tracing(&self) -> Result<(), CuptiError> {
        // SAFETY: CUPTI checks the kinds.
        KINDS.iter().try_for_each(|&kind| unsafe { call!(self, cuptiActivityEnable(kind)) })
    }

    /// Work that has been launched still gets its record.
    pub fn stop_tracing(&self) {
        for kind in KINDS {
            // SAFETY: CUPTI checks the kind.
            unsafe { (self.functions.cuptiActivityDisable)(kind) };
        }
    }

    /// It does not wait for the GPU: a kernel may never end.
    pub fn recall_buffers(&self) {
        self.flush(FLUSH_FORCED);
    }

    pub fn flush_finished_records(&self) {
        self.flush(FLUSH_FINISHED);
    }

    fn flush(&self, how: u32) {
        // SAFETY: takes a flag.
        unsafe { (self.functions.cuptiActivityFlushAll)(how) };
    }

    pub fn take_dropped_count(&self) -> u64 {
        let mut dropped = 0;
        // SAFETY: no context means the global queue, and this is a valid place for the count.
        unsafe { (self.functions.cuptiActivityGetNumDroppedRecords)(Context(0), 0, &mut dropped) };
        dropped as u64
    }

    /// # Safety
    /// CUPTI has filled `buffer` with `filled` bytes of records.
    unsafe fn read_records(&self, session: &Session, buffer: *mut u8, filled: usize) {
        let since = self.tracing_since.load(Ordering::Relaxed);
        let possible = Interval {
            start: since.saturating_sub(CLOCK_SLACK_NS),
            end: self.now().saturating_add(CLOCK_SLACK_NS),
        };
        let mut at = ptr::null_mut();
        let mut has_ended = false;
        let mut records = iter::from_fn(|| {
            if has_ended {
                return None;
            }
            // SAFETY: `at` is null or the record before.
            let status =
                unsafe { (self.functions.cuptiActivityGetNextRecord)(buffer, filled, &mut at) };
            has_ended = status != 0;
            match status {
                0 => {
                    // SAFETY: the record lies within the filled part of the buffer.
                    let bytes = unsafe {
                        slice::from_raw_parts(at, filled - at.offset_from_unsigned(buffer))
                    };
                    Some(record::read(bytes, self.version, possible))
                }
                CuptiError::MAX_LIMIT_REACHED => None,
                _ => Some(Err(Loss::InvalidRecords)),
            }
        });
        // In batches, so that CUPTI is never called with the ledger locked.
        let mut batch = Vec::new();
        loop {
            batch.extend(records.by_ref().take(BATCH));
            if batch.is_empty() {
                return session.ledger.lock().compact();
            }
            TAIL.sift(&mut batch);
            let mut ledger = session.ledger.lock();
            for record in batch.drain(..) {
                match record {
                    // SAFETY: the record is CUPTI's, and its buffer has not been given back.
                    Ok(Some(record)) => unsafe { enter(session, &mut ledger, &record) },
                    Ok(None) => {}
                    Err(loss) => ledger.lose(loss, 1),
                }
            }
        }
    }
}

/// # Safety
/// A kernel's name must still be there.
unsafe fn enter(session: &Session, ledger: &mut Ledger, record: &Record) {
    let mut delay = None;
    let work = match record.subject {
        Subject::Transfer(transfer) => Work::Transfer(transfer),
        Subject::Kernel { name_address } => {
            // SAFETY: as the caller promises.
            let name = unsafe { c_text(name_address as *const _) };
            if name == COUNTERS_OWN_KERNEL && !session.settings.events.is_empty() {
                return;
            }
            // A kernel may start before its launch call has returned.
            let submitted = SUBMISSIONS.time_of(record.launch).filter(|_| !record.in_graph);
            delay = submitted.map(|start| Interval { start, end: record.during.start }.length());
            Work::Kernel(ledger.names.id(name.to_bytes()))
        }
    };
    ledger.add(work, record, delay);
}

unsafe extern "C" fn lend_buffer(buffer: *mut *mut u8, size: *mut usize, max_records: *mut usize) {
    let loan = host::in_session(|session| {
        let is_recording = session.tracer.wants_records();
        is_recording.then(|| session.buffers.lock().lend(Instant::now()))?
    });
    // SAFETY: CUPTI passes three valid places.
    unsafe {
        (*buffer, *size) = loan.flatten().unwrap_or((ptr::null_mut(), 0));
        *max_records = 0;
    }
}

unsafe extern "C" fn take_buffer(_: Context, _: u32, buffer: *mut u8, _: usize, filled: usize) {
    host::in_session(|session| {
        let is_ours = session.buffers.lock().has_lent(buffer);
        if !is_ours && !buffer.is_null() {
            session.notice(Notice::Conflict);
        } else if let Some(cupti) = session.tracer.cupti().filter(|_| is_ours) {
            // SAFETY: that is what this callback announces.
            unsafe { cupti.read_records(session, buffer, filled) };
            session.buffers.lock().take_back(buffer);
        }
    });
}
