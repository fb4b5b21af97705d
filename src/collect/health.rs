//! What the driver shows of a GPU's health. The verdict is drawn from it in [`crate::health`].

use super::nvlink::link_states;
use super::{GpuCollector, Layout, Pass};
use crate::health::{self, Action, Evidence, Finding};
use crate::nvml::Fabric;
use crate::nvml::field_id::*;
use crate::reading::Cause;
use crate::registry::Spec;

pub static SPEC: Spec = Spec::per_gpu::<DriverHealth>(
    "health",
    "One verdict per GPU, and the driver's states behind it",
    &[health::METRICS, METRICS],
);

crate::metrics! {
    /// 1, with what the driver says must be done: none, reset, reboot, drain_p2p, drain_and_reset,
    /// recover_imex, bus_reset, system_reboot or unknown.
    RECOVERY: Gauge "gpu_recovery_action_info" per "GPU" by "action";
    /// 1 if on-chip memory has had so many uncorrectable errors that the GPU should be replaced.
    SRAM: Gauge "gpu_sram_threshold_exceeded" per "GPU";
    /// 1, with the GPU's place in its NVSwitch fabric: ready, not_started, in_progress, failed or unknown.
    FABRIC: Gauge "gpu_fabric_state_info" per "GPU" by "state";
}

/// NVIDIA reserves the SRAM status for root, so being refused it is no fault of the installation.
const NEEDS_ROOT: Cause =
    Cause::absence("needs_root", "The driver gives this reading only to root.");

/// By the driver's number.
const RECOVERY_ACTIONS: [(&str, Option<Action>); 8] = [
    ("none", None),
    ("reset", Some(Action::Reset)),
    ("reboot", Some(Action::Reboot)),
    ("drain_p2p", Some(Action::Drain)),
    ("drain_and_reset", Some(Action::Reset)),
    ("recover_imex", Some(Action::Drain)),
    ("bus_reset", Some(Action::Reset)),
    ("system_reboot", Some(Action::Reboot)),
];

#[derive(Default)]
struct DriverHealth;

impl GpuCollector for DriverHealth {
    fn slow(&mut self, pass: &mut Pass) {
        let [recovery, uncorrectable, remap_failed] = pass.gpu.fields([
            NVML_FI_DEV_GET_GPU_RECOVERY_ACTION,
            NVML_FI_DEV_ECC_DBE_VOL_TOTAL,
            NVML_FI_DEV_REMAPPED_FAILURE,
        ]);
        let unknown = ("unknown", Some(Action::Drain));
        let recovery =
            recovery.map(|code| *RECOVERY_ACTIONS.get(code as usize).unwrap_or(&unknown));
        let sram = pass.gpu.sram_threshold_exceeded();
        let sram =
            sram.map_err(|cause| if cause == Cause::NO_PERMISSION { NEEDS_ROOT } else { cause });
        let fabric = pass.gpu.fabric();
        pass.out.put_state(&RECOVERY, recovery.map(|(name, _)| name));
        pass.out.put(&SRAM, (), sram.map(f64::from));
        pass.out.put_state(
            &FABRIC,
            fabric.and_then(|fabric| fabric.map(fabric_name).ok_or(Cause::UNSUPPORTED)),
        );

        let when = |holds: bool, action, reason| holds.then(|| Finding::new(action, reason));
        let evidence = Evidence {
            recovery: recovery.map(|(_, action)| Some(Finding::new(action?, "recovery_action"))),
            checks: [
                uncorrectable.map(|errors| when(errors > 0.0, Action::Reset, "uncorrectable_ecc")),
                remap_failed.map(|failed| when(failed > 0.0, Action::Replace, "row_remap_failed")),
                sram.map(|exceeded| when(exceeded, Action::Replace, "sram_threshold")),
                fabric.map(|fabric| fabric_finding(fabric?)),
            ],
            counters: [pass.notes.slow.energy_joules, uncorrectable.ok()],
        };
        // MIG switches the links off, which is no fault.
        let links = if pass.notes.layout == Layout::Whole { link_states(pass) } else { Ok(vec![]) };
        pass.shared.health.of(pass.identity, |health| {
            health.observe(evidence, pass.now);
            links.iter().for_each(|states| health.links.observe(states));
        });
        // A GPU with none of these states still gets its verdict from Xids and from answering.
        pass.out.check(Ok(()));
    }
}

fn fabric_name(fabric: Fabric) -> &'static str {
    match fabric {
        Fabric::Ready => "ready",
        Fabric::NotStarted => "not_started",
        Fabric::InProgress => "in_progress",
        Fabric::Failed => "failed",
        Fabric::Unknown => "unknown",
    }
}

fn fabric_finding(fabric: Fabric) -> Option<Finding> {
    match fabric {
        // CUDA will not start on this GPU until it has joined.
        Fabric::NotStarted | Fabric::InProgress => {
            Some(Finding::new(Action::Drain, "fabric_not_ready"))
        }
        Fabric::Failed => Some(Finding::new(Action::Reset, "fabric_failed")),
        Fabric::Ready | Fabric::Unknown => None,
    }
}
