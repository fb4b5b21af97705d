//! The PCIe link. Its traffic comes from GPM: the driver's byte counters wrap within a second.

use super::{GpuCollector, Pass};
use crate::reading::{Cause, Raw, Reading};
use crate::registry::Spec;
use crate::symbol;

pub static SPEC: Spec = Spec::per_gpu::<Pcie>("pcie", "The PCIe link and its replays", &[METRICS]);

crate::metrics! {
    /// PCIe generation in use. An idle GPU lowers it to save power.
    GENERATION: Gauge "gpu_pcie_link_generation" per "GPU";
    /// Highest PCIe generation that both the GPU and its slot have.
    MAX_GENERATION: Gauge "gpu_pcie_link_max_generation" per "GPU";
    /// PCIe lanes in use.
    WIDTH: Gauge "gpu_pcie_link_width_lanes" per "GPU";
    /// Most PCIe lanes that both the GPU and its slot have.
    MAX_WIDTH: Gauge "gpu_pcie_link_max_width_lanes" per "GPU";
    /// Packets sent again over PCIe since the last reset.
    REPLAYS: Counter "gpu_pcie_replays_total" per "GPU";
}

#[derive(Default)]
struct Pcie;

impl GpuCollector for Pcie {
    fn slow(&mut self, pass: &mut Pass) {
        let gpu = pass.gpu;
        pass.out.put(
            &GENERATION,
            (),
            size(gpu.number(symbol!(nvmlDeviceGetCurrPcieLinkGeneration))),
        );
        pass.out.put(&WIDTH, (), size(gpu.number(symbol!(nvmlDeviceGetCurrPcieLinkWidth))));
        pass.out.put(
            &REPLAYS,
            (),
            gpu.number(symbol!(nvmlDeviceGetPcieReplayCounter)).and_then(Raw::known),
        );
    }

    fn fixed(&mut self, pass: &mut Pass) {
        let gpu = pass.gpu;
        pass.out.put(
            &MAX_GENERATION,
            (),
            size(gpu.number(symbol!(nvmlDeviceGetMaxPcieLinkGeneration))),
        );
        pass.out.put(&MAX_WIDTH, (), size(gpu.number(symbol!(nvmlDeviceGetMaxPcieLinkWidth))));
    }
}

/// A link that answers has a generation and lanes, so 0 means that the driver does not know.
fn size(value: Reading<u32>) -> Reading<f64> {
    match value? {
        0 => Err(Cause::NO_DATA),
        value => value.at_most(32.0),
    }
}
