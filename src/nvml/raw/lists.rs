//! Lists, which may grow or shrink between being measured and being read.

use std::time::Duration;

use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper_sys::bindings as sys;

use super::fields::number;
use super::{Gpu, Plain, Status, Symbol};
use crate::reading::{Cause, Raw, Reading, or_older, within};
use crate::symbol;

const FIRST_CAPACITY: u32 = 128;
/// Far above the number of processes that a GPU can run.
const MOST_ENTRIES: u32 = 1 << 16;

/// A process that is on several lists counts as the first of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProcessKind {
    /// A client of the Multi-Process Service.
    Mps,
    Compute,
    Graphics,
}

#[derive(Clone, Copy, Debug)]
pub struct GpuProcess {
    pub pid: u32,
    pub kind: ProcessKind,
    pub memory_bytes: Option<f64>,
}

impl Gpu {
    /// Calls `get` with a count and a zeroed buffer of at least that size, growing it as needed.
    /// Gives the entries that are `real`.
    fn list<F: Copy, T: Plain + Clone>(
        &self,
        symbol: Symbol<F>,
        real: impl Fn(&T) -> bool,
        get: impl Fn(F, *mut u32, *mut T) -> Status,
    ) -> Reading<Vec<T>> {
        let entries = self.read(symbol.name, |device| {
            let function = (symbol.find)(device.nvml().lib())?;
            let mut capacity = FIRST_CAPACITY;
            while capacity <= MOST_ENTRIES {
                // Twice what the driver is told, since some have written oversized entries.
                let mut entries = vec![T::zero(); 2 * capacity as usize];
                let mut count = capacity;
                match nvml_try(get(function, &raw mut count, entries.as_mut_ptr())) {
                    Err(NvmlError::InsufficientSize(_)) => {
                        capacity = count.max(capacity).saturating_mul(2)
                    }
                    result => {
                        entries.truncate(count.min(capacity) as usize);
                        entries.retain(&real);
                        result?;
                        if entries.len() < capacity as usize {
                            return Ok(entries);
                        }
                        // The calls for samples fill what room there is, and say nothing of the rest.
                        capacity *= 2;
                    }
                }
            }
            Err(NvmlError::InsufficientSize(None))
        });
        entries.or_else(|cause| if cause == Cause::NO_DATA { Ok(Vec::new()) } else { Err(cause) })
    }

    pub fn processes(&self, kind: ProcessKind) -> Reading<Vec<GpuProcess>> {
        let (v3, v2) = match kind {
            ProcessKind::Compute => (
                symbol!(nvmlDeviceGetComputeRunningProcesses_v3),
                symbol!(nvmlDeviceGetComputeRunningProcesses_v2),
            ),
            ProcessKind::Graphics => (
                symbol!(nvmlDeviceGetGraphicsRunningProcesses_v3),
                symbol!(nvmlDeviceGetGraphicsRunningProcesses_v2),
            ),
            ProcessKind::Mps => (
                symbol!(nvmlDeviceGetMPSComputeRunningProcesses_v3),
                symbol!(nvmlDeviceGetMPSComputeRunningProcesses_v2),
            ),
        };
        type Get =
            unsafe extern "C" fn(super::Handle, *mut u32, *mut sys::nvmlProcessInfo_t) -> Status;
        let list = |symbol| {
            let real = |entry: &sys::nvmlProcessInfo_t| entry.pid != 0;
            // SAFETY: `list` passes a buffer that holds the count.
            self.list(symbol, real, |get: Get, count, to| unsafe { get(self.handle, count, to) })
        };
        // These drivers write longer entries than their header says for the newest lists.
        let newer = if matches!(self.session.driver_version, Some((535, ..104))) {
            Err(Cause::OLD_DRIVER)
        } else {
            list(v3)
        };
        let entries = or_older(newer, || list(v2))?;
        let process = |entry: &sys::nvmlProcessInfo_t| GpuProcess {
            pid: entry.pid,
            kind,
            memory_bytes: entry.usedGpuMemory.known().ok(),
        };
        Ok(entries.iter().map(process).collect())
    }

    /// The PID and mean busy ratio of each process that has run a kernel after `since` (Unix time).
    pub fn process_activity(&self, since: Duration) -> Reading<Vec<(u32, f64)>> {
        let since = since.as_micros() as u64;
        // Some drivers report the buffer's size as the count, leaving empty and old entries in it.
        let real = |sample: &sys::nvmlProcessUtilizationSample_t| {
            sample.pid != 0 && sample.timeStamp > since
        };
        let samples =
            self.list(symbol!(nvmlDeviceGetProcessUtilization), real, |get, count, to| {
                // SAFETY: `list` passes a buffer that holds the count.
                unsafe { get(self.handle, to, count, since) }
            })?;
        Ok(samples
            .iter()
            .filter_map(|sample| Some((sample.pid, sample.smUtil.ratio().ok()?)))
            .collect())
    }

    /// The driver's utilisation samples after `since`: the Unix time at which each ended, and its ratio.
    pub fn utilization_samples(&self, since: Duration) -> Reading<Vec<(Duration, Reading<f64>)>> {
        let kind = std::cell::Cell::new(0);
        let since = since.as_micros() as u64;
        let real = |sample: &sys::nvmlSample_t| sample.timeStamp > since;
        let samples = self.list(symbol!(nvmlDeviceGetSamples), real, |get, count, to| {
            let what = sys::nvmlSamplingType_enum_NVML_GPU_UTILIZATION_SAMPLES;
            // SAFETY: `list` passes a buffer that holds the count, and `kind` is one integer.
            unsafe { get(self.handle, what, since, kind.as_ptr(), count, to) }
        })?;
        let read = |sample: &sys::nvmlSample_t| {
            let percent =
                number(kind.get(), sample.sampleValue).and_then(|p| within(p, 0.0, 100.0));
            (Duration::from_micros(sample.timeStamp), percent.map(|percent| percent / 100.0))
        };
        let mut samples: Vec<_> = samples.iter().map(read).collect();
        samples.sort_by_key(|(end, _)| *end);
        Ok(samples)
    }
}
