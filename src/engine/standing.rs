//! The series that say how the driver and each GPU stand.

use crate::health;
use crate::metrics::{Labels, Metric, Sample};
use crate::snapshot::{GpuStatus, Presence};

crate::metrics! {
    /// 1 if NVML is open, 0 if it cannot be opened. Absent in a pause.
    DRIVER_UP: Gauge "gpu_driver_up" per "node";
    /// 1, with why the driver is down, and in a hang the call that has not returned.
    DRIVER_DOWN: Gauge "gpu_driver_down_info" per "node" by "reason", "call";
    /// 1 if the GPU answers, 0 if it does not. Absent in a pause.
    UP: Gauge "gpu_up" per "slot";
    /// 1, with why the GPU is down, and in a hang the call that has not returned.
    DOWN: Gauge "gpu_down_info" per "slot" by "reason", "call";
    /// 1, with the labels pci_bus_id, minor_number, model, serial, architecture,
    /// compute_capability, driver_version, cuda_version and vbios_version. It stays while the GPU is down.
    INFO: Gauge "gpu_info" per "GPU";
    /// 1 while the exporter has let go of the driver on request.
    PAUSED: Gauge "warpgauge_paused" per "node";
    /// When the pause ends by itself.
    PAUSE_END: Gauge "warpgauge_pause_end_timestamp_seconds" per "node";
    /// 1 while the exporter has let go of the driver so that idle GPUs can power down. It is
    /// present only with --nvml.release-after.
    ASLEEP: Gauge "warpgauge_asleep" per "node";
}

pub fn emit(gpu: &GpuStatus, samples: &mut Vec<Sample>) {
    emit_presence(gpu.presence, &gpu.slot, [&UP, &DOWN], samples);
    samples
        .extend(gpu.identity.as_ref().map(|identity| Sample::new(&INFO, &identity.info, (), 1.0)));
    samples.extend(
        gpu.healthy.map(|healthy| Sample::new(&health::HEALTHY, &gpu.slot, (), healthy.into())),
    );
    for finding in &gpu.findings {
        let labels =
            gpu.slot.with([("action", finding.action.name()), ("reason", &finding.reason)]);
        samples.push(Sample::new(&health::ACTION, &labels, (), 1.0));
    }
}

pub fn emit_presence(
    presence: Presence,
    labels: &Labels,
    [up, down]: [&'static Metric; 2],
    samples: &mut Vec<Sample>,
) {
    samples.extend(presence.is_up().map(|is_up| Sample::new(up, labels, (), is_up.into())));
    if let Some(outage) = presence.outage() {
        samples.push(Sample::new(
            down,
            labels,
            (outage.cause.reason, outage.call.unwrap_or("")),
            1.0,
        ));
    }
}
