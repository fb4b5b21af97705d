//! Temperatures, their thresholds, and fans.

use nvml_wrapper::enum_wrappers::device::TemperatureThreshold;

use super::{GpuCollector, Pass};
use crate::nvml::field_id::NVML_FI_DEV_MEMORY_TEMP;
use crate::reading::{Cause, Raw, Reading, within};
use crate::registry::Spec;
use crate::symbol;

pub static SPEC: Spec =
    Spec::per_gpu::<Thermal>("thermal", "Temperatures, their thresholds, and fans", &[METRICS]);

crate::metrics! {
    /// Temperature of the GPU die.
    TEMPERATURE: Gauge "gpu_temperature_celsius" per "GPU";
    /// Temperature of device memory.
    MEMORY_TEMPERATURE: Gauge "gpu_memory_temperature_celsius" per "GPU";
    /// Where the GPU shuts down (shutdown), the hardware slows it (slowdown), or the driver slows
    /// it for the die (gpu_max) or for memory (memory_max).
    THRESHOLD: Gauge "gpu_temperature_threshold_celsius" per "GPU" by "threshold";
    /// The speed that a fan is set to, as a share of its rated speed. It can pass 1.
    FAN: Gauge "gpu_fan_speed_ratio" per "GPU" by "fan";
}

const MOST_FANS: f64 = 16.0;

#[derive(Default)]
struct Thermal;

impl GpuCollector for Thermal {
    fn fast(&mut self, pass: &mut Pass) {
        pass.out.put(&TEMPERATURE, (), celsius(pass.gpu.die_temperature()));
        let [memory] = pass.gpu.fields([NVML_FI_DEV_MEMORY_TEMP]);
        pass.out.put(&MEMORY_TEMPERATURE, (), celsius(memory));
    }

    fn slow(&mut self, pass: &mut Pass) {
        let speed = |percent: Reading<u32>| Ok(percent?.at_most(200.0)? / 100.0);
        match pass
            .gpu
            .number(symbol!(nvmlDeviceGetNumFans))
            .and_then(|fans| fans.at_most(MOST_FANS))
        {
            Ok(0.0) => pass.out.absent(&FAN, Cause::UNSUPPORTED),
            Ok(fans) => {
                for fan in 0..fans as u32 {
                    let percent =
                        pass.gpu.read_of("nvmlDeviceGetFanSpeed_v2", fan, |d| d.fan_speed(fan));
                    pass.out.put(&FAN, fan, speed(percent));
                }
            }
            Err(Cause::OLD_DRIVER) => {
                pass.out.put(&FAN, 0, speed(pass.gpu.number(symbol!(nvmlDeviceGetFanSpeed))));
            }
            Err(cause) => pass.out.absent(&FAN, cause),
        }
    }

    fn fixed(&mut self, pass: &mut Pass) {
        for (name, threshold) in [
            ("shutdown", TemperatureThreshold::Shutdown),
            ("slowdown", TemperatureThreshold::Slowdown),
            ("gpu_max", TemperatureThreshold::GpuMax),
            ("memory_max", TemperatureThreshold::MemoryMax),
        ] {
            let call = "nvmlDeviceGetTemperatureThreshold";
            let degrees =
                pass.gpu.read_of(call, threshold.as_c(), |d| d.temperature_threshold(threshold));
            pass.out.put(&THRESHOLD, name, celsius(degrees.and_then(Raw::known)));
        }
    }
}

fn celsius(degrees: Reading<f64>) -> Reading<f64> {
    match degrees? {
        // What drivers give for a sensor that is not fitted.
        0.0 => Err(Cause::UNSUPPORTED),
        degrees => within(degrees, -60.0, 200.0),
    }
}
