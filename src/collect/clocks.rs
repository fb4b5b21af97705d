//! Clocks, the performance state, and what holds the clocks down.

use nvml_wrapper::enum_wrappers::device::Clock;

use super::{GpuCollector, Pass};
use crate::nvml::field_id::*;
use crate::nvml::{Field, Gpu};
use crate::reading::{Cause, Raw, Reading, or_older};
use crate::registry::Spec;
use crate::symbol;

pub static SPEC: Spec =
    Spec::per_gpu::<Clocks>("clocks", "Clocks, the performance state, and throttling", &[METRICS]);

crate::metrics! {
    /// Speed of a clock: graphics, sm, memory or video.
    CLOCK: Gauge "gpu_clock_hertz" per "GPU" by "clock";
    /// Highest speed of a clock.
    MAX_CLOCK: Gauge "gpu_clock_max_hertz" per "GPU" by "clock";
    /// Performance state, from 0 (fastest) to 15.
    PERFORMANCE_STATE: Gauge "gpu_performance_state" per "GPU";
    /// 1 if the clocks are lowered because there is no work.
    IDLE: Gauge "gpu_clocks_idle" per "GPU";
    /// 1 if this reason holds the clocks down now. Reasons newer than this exporter count as other.
    THROTTLED: Gauge "gpu_throttle_active" per "GPU" by "reason";
    /// Time for which this reason has held the clocks down. It is the driver's own count where
    /// there is one, and otherwise sampled every interval.
    THROTTLED_TOTAL: Counter "gpu_throttle_seconds_total" per "GPU" by "reason";
}

const CLOCKS: [(&str, Clock); 4] = [
    ("graphics", Clock::Graphics),
    ("sm", Clock::SM),
    ("memory", Clock::Memory),
    ("video", Clock::Video),
];

const IDLE_BIT: u64 = 0x1;

/// Each reason's name, its bits in the driver's mask, and the field that counts its nanoseconds.
pub const REASONS: [(&str, u64, Option<u32>); 11] = [
    ("power_cap", 0x4, Some(NVML_FI_DEV_PERF_POLICY_POWER)),
    ("sync_boost", 0x10, Some(NVML_FI_DEV_PERF_POLICY_SYNC_BOOST)),
    ("sw_thermal", 0x20, Some(NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN)),
    ("hw_thermal", 0x40, Some(NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN)),
    ("hw_power_brake", 0x80, Some(NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN)),
    ("hw_slowdown", 0x8, None),
    ("clocks_setting", 0x2, None),
    ("display_clocks", 0x100, None),
    ("board_limit", 0x200, None),
    ("reliability", 0x400, None),
    ("other", !0x7ff, None),
];

/// Where one reason's seconds come from. Once the driver has counted, sampling never takes over,
/// so that the counter cannot jump back.
#[derive(Clone, Copy, Default)]
enum Seconds {
    #[default]
    Unknown,
    Sampled(f64),
    Counted,
}

#[derive(Default)]
struct Clocks {
    supported_reasons: Option<u64>,
    seconds: [Seconds; REASONS.len()],
    /// Why the mask could not be read, the last time.
    mask_absent: Option<Cause>,
}

impl GpuCollector for Clocks {
    fn fast(&mut self, pass: &mut Pass) {
        for (name, clock) in CLOCKS {
            let speed =
                pass.gpu.read_of("nvmlDeviceGetClockInfo", clock.as_c(), |d| d.clock_info(clock));
            pass.out.put(&CLOCK, name, hertz(speed));
        }
        // 32 is the driver's "unknown".
        let state = pass.gpu.number(symbol!(nvmlDeviceGetPerformanceState));
        let state = state.and_then(|state| state.at_most(15.0).map_err(|_| Cause::NO_DATA));
        pass.out.put(&PERFORMANCE_STATE, (), state);

        let mask = active_reasons(pass.gpu);
        self.mask_absent = mask.err();
        let supported = *self.supported_reasons.get_or_insert_with(|| supported_reasons(pass.gpu));
        let is_set = |bits: u64| match mask? {
            mask if mask & bits != 0 => Ok(1.0),
            _ if supported & bits != 0 => Ok(0.0),
            _ => Err(Cause::UNSUPPORTED),
        };
        pass.out.put(&IDLE, (), is_set(IDLE_BIT));
        for ((name, bits, _), seconds) in REASONS.into_iter().zip(&mut self.seconds) {
            let active = is_set(bits);
            if active != Err(Cause::UNSUPPORTED) || mask.is_err() {
                pass.out.put(&THROTTLED, name, active);
            }
            let step = active.map(|active| active * pass.notes.fast.step_seconds);
            *seconds = match (*seconds, step) {
                (Seconds::Unknown, Ok(step)) => Seconds::Sampled(step),
                (Seconds::Sampled(before), Ok(step)) => Seconds::Sampled(before + step),
                (unchanged, _) => unchanged,
            };
        }
    }

    fn slow(&mut self, pass: &mut Pass) {
        let ids = REASONS.iter().filter_map(|(.., id)| *id);
        let fields: Vec<_> = ids.map(|id| Field { id, scope: 0 }).collect();
        let mut counts = pass.gpu.scoped_fields(&fields).into_iter();
        for ((name, _, field), seconds) in REASONS.into_iter().zip(&mut self.seconds) {
            let count = field.and_then(|_| counts.next()).unwrap_or(Err(Cause::UNSUPPORTED));
            if count.is_ok() {
                *seconds = Seconds::Counted;
            }
            let reading = match (*seconds, count) {
                (Seconds::Sampled(sampled), Err(cause)) if !cause.is_fault => {
                    self.mask_absent.map_or(Ok(sampled), Err)
                }
                (Seconds::Unknown, Err(cause)) if !cause.is_fault && self.mask_absent.is_none() => {
                    continue;
                }
                _ => count.map(|nanoseconds| nanoseconds / 1e9),
            };
            pass.out.put(&THROTTLED_TOTAL, name, reading);
        }
    }

    fn fixed(&mut self, pass: &mut Pass) {
        for (name, clock) in CLOCKS {
            let call = "nvmlDeviceGetMaxClockInfo";
            let speed = pass.gpu.read_of(call, clock.as_c(), |device| device.max_clock_info(clock));
            pass.out.put(&MAX_CLOCK, name, hertz(speed));
        }
    }

    fn release(&mut self) {
        self.supported_reasons = None;
    }
}

fn hertz(megahertz: Reading<u32>) -> Reading<f64> {
    Ok(megahertz?.at_most(100_000.0)? * 1e6)
}

fn active_reasons(gpu: &Gpu) -> Reading<u64> {
    let newer = gpu.number(symbol!(nvmlDeviceGetCurrentClocksEventReasons));
    let mask = or_older(newer, || gpu.number(symbol!(nvmlDeviceGetCurrentClocksThrottleReasons)))?;
    mask.known().map(|_| mask)
}

/// Where the driver does not say, the reasons that every GPU since Pascal reports.
fn supported_reasons(gpu: &Gpu) -> u64 {
    let newer = gpu.number(symbol!(nvmlDeviceGetSupportedClocksEventReasons));
    or_older(newer, || gpu.number(symbol!(nvmlDeviceGetSupportedClocksThrottleReasons)))
        .unwrap_or(0xff)
}
