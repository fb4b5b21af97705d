//! What the reader must know to trust the figures, and what to do about it.

use std::ffi::OsString;

use serde::Serialize;
use warpgauge_wire::{CuptiError, Feature, Notice};

use super::Request;
use crate::run::profile::Profile;

#[derive(Serialize)]
pub struct Note {
    /// Stable, for scripts.
    pub kind: &'static str,
    /// Empty if it concerns the whole run.
    pub pids: Vec<i32>,
    pub text: String,
}

type Wording = (&'static str, String);

pub fn all(request: &Request, other_tool: Option<OsString>, processes: &[Profile]) -> Vec<Note> {
    let general = general(request, other_tool, processes).into_iter();
    let mut notes: Vec<_> = general.map(|(kind, text)| Note { kind, pids: vec![], text }).collect();
    for process in processes {
        let notices = process.notices.iter().map(|notice| word(notice, process));
        for (kind, text) in notices.chain(missing_samples(process)).chain(ending(process)) {
            match notes.iter_mut().find(|note| note.text == text) {
                Some(same) if same.pids.contains(&process.pid) => {}
                Some(same) => same.pids.push(process.pid),
                None => notes.push(Note { kind, pids: vec![process.pid], text }),
            }
        }
    }
    notes
}

fn general(request: &Request, other_tool: Option<OsString>, processes: &[Profile]) -> Vec<Wording> {
    let mut notes = Vec::new();
    let notices = || processes.iter().flat_map(|process| &process.notices);
    if let Some(library) = other_tool {
        let text = format!(
            "Nothing was traced: CUDA_INJECTION64_PATH already names {}, and CUDA loads only one \
             such library. Unset it to profile with warpgauge.",
            library.display()
        );
        notes.push(("other_tool", text));
    } else if !processes.iter().any(Profile::has_used_a_gpu_or_starpu) {
        let text = "No GPU work was seen. Processes that lose the environment, change user or run \
                    in a container are not followed.";
        notes.push(("no_gpu_work", text.into()));
    } else if let Some(gpu) = request.sampling.as_ref().and_then(|sampling| sampling.gpu.as_ref())
        && notices().next().is_none()
    {
        notes
            .push(("gpu_not_used", format!("Nothing was sampled: the program did not use {gpu}.")));
    }
    if request.has_unused_device {
        let text = "-d picks the GPU for PC sampling, which -s switches on. All GPUs are traced.";
        notes.push(("device_without_sampling", text.into()));
    }
    notes
}

/// CUPTI reports no error for this.
fn missing_samples(process: &Profile) -> Option<Wording> {
    let notices = || process.notices.iter();
    let was_sampled = notices().any(|notice| matches!(notice, Notice::Sampling(_)));
    let is_explained = notices().any(|notice| matches!(notice, Notice::UnnamedSamples { .. }));
    let text = "PC sampling gave no samples. If the kernels are short, use a lower -s or a longer \
                profile.";
    (was_sampled && !is_explained && process.stalls.is_empty()).then(|| ("no_samples", text.into()))
}

fn ending(process: &Profile) -> Option<Wording> {
    if let Some(error) = &process.garbled {
        return Some(("garbled", format!("Its report breaks off: {error}.")));
    }
    let text = "The process was killed, replaced itself or is still running. The figures end at \
                its last flush.";
    (!process.has_finished).then(|| ("cut_short", text.into()))
}

fn word(notice: &Notice, process: &Profile) -> Wording {
    match notice {
        Notice::CuptiMissing(reason) => (
            "cupti_missing",
            format!(
                "Nothing was traced: CUPTI cannot be loaded ({reason}). It comes with the CUDA \
                 toolkit and in the nvidia-cuda-cupti wheel; name it with --cupti.library."
            ),
        ),
        Notice::CuptiUnsupported { version } => (
            "cupti_unsupported",
            format!(
                "Nothing was traced: the program's CUPTI has API version {version}, and only the \
                 records of CUPTI 12 and 13 can be read. Use one of those versions of CUDA."
            ),
        ),
        Notice::CuptiTaken => (
            "cupti_taken",
            "Nothing was traced: another profiler in the process had CUPTI first. Switch that one \
             off to profile with warpgauge."
                .into(),
        ),
        Notice::HandedOver { call, at } => {
            let first = process.lanes.values().map(|(extent, _)| extent.start).min();
            let when = first.map_or("before the first GPU work".into(), |first| {
                format!("{:.3} s after the first GPU work", at.saturating_sub(first) as f64 / 1e9)
            });
            let text = format!(
                "The figures stop {when}: the program started its own profiler ({call}), and CUPTI \
                 was handed over."
            );
            ("handed_over", text)
        }
        Notice::Conflict => (
            "conflict",
            "Another profiler used CUPTI in a way that left no chance to hand it over. Records are \
             missing here, and may be missing from its trace. Use one profiler at a time."
                .into(),
        ),
        Notice::Failed { feature, error } => {
            let (kind, what) = match feature {
                Feature::Tracing => ("tracing_failed", "Tracing failed"),
                Feature::LaunchDelay => ("delay_failed", "Launch delays are not known"),
                Feature::PcSampling => ("sampling_failed", "PC sampling failed"),
                Feature::GpuEvents => ("events_failed", "GPU events were not counted"),
            };
            (kind, format!("{what}: {error}. {}", remedy(*feature, error)))
        }
        Notice::Sampling(_) => {
            ("sampled", "PC sampling was on, which slows the program; take timings without -s.".into())
        }
        Notice::UnnamedSamples { percent } => (
            "unnamed_samples",
            format!(
                "{percent}% of the PC samples fell in code that CUPTI does not name, and are left out. \
                 In kernels of a few microseconds, that is tracing's own code. If whole kernels are \
                 missing, they are in a CUDA graph, or the process was traced earlier without -s. \
                 `warpgauge run -s` names them."
            ),
        ),
        Notice::Counting { pause } => (
            "counted",
            format!(
                "Starting the GPU's counters held up the first launch by {:.1} s; take timings \
                 without GPU events.",
                pause.as_secs_f64()
            ),
        ),
        Notice::CountedFirstContextOnly => (
            "first_context_only",
            "GPU events cover only the first context; the program went on to create another.".into(),
        ),
        Notice::Busy => (
            "busy",
            "Nothing was traced: another profile of the process is under way. Ask again when it has \
             ended."
                .into(),
        ),
        Notice::NoLull => (
            "no_lull",
            "PC sampling did not start: the program launched nothing, kept capturing graphs, or had \
             a kernel that did not end. Try a longer profile."
                .into(),
        ),
        Notice::StarpuUnsupported { library, reason } => (
            "starpu_unsupported",
            format!(
                "No task was counted: {library} is left alone, because {reason}. StarPU 1.3 and \
                 1.4 are supported, as their own build makes them with GCC."
            ),
        ),
        Notice::Panicked(message) => (
            "agent_bug",
            format!("The agent hit a bug, so figures may be missing. Please report it: {message}"),
        ),
    }
}

fn remedy(feature: Feature, error: &CuptiError) -> &'static str {
    match (feature, error.code) {
        (_, CuptiError::INSUFFICIENT_PRIVILEGES) => {
            "The driver keeps profiling for administrators. Run the program with CAP_SYS_ADMIN \
             (CAP_PERFMON from driver 565), or load the nvidia module with \
             NVreg_RestrictProfilingToAdminUsers=0."
        }
        (_, CuptiError::VIRTUAL_GPU_PRIVILEGES) => {
            "Profiling must be allowed for this virtual GPU on its host."
        }
        (Feature::PcSampling, CuptiError::HARDWARE_BUSY | CuptiError::UNKNOWN) => {
            "One process at a time can use a GPU's performance monitor. Stop Nsight or DCGM, or \
             `warpgauge pause` a daemon that has its cupti collector on."
        }
        (Feature::PcSampling, CuptiError::OUT_OF_MEMORY) => {
            "Samples came faster than they could be read. Use a sparser rate."
        }
        (_, CuptiError::NOT_INITIALIZED) => {
            "This CUPTI may not fit the driver. Name one that does with --cupti.library."
        }
        _ => "Check that this release of CUPTI supports the GPU and the driver.",
    }
}

#[cfg(test)]
mod tests {
    use warpgauge_wire::{Device, Instruction, KernelId};

    use super::*;

    #[test]
    fn sampling_that_gave_nothing_is_pointed_out() {
        let kind = |process: &Profile| missing_samples(process).map(|(kind, _)| kind);
        let mut process = Profile::default();
        assert_eq!(kind(&process), None);
        process.notices.push(Notice::Sampling(Device(0)));
        assert_eq!(kind(&process), Some("no_samples"));
        process.notices.push(Notice::UnnamedSamples { percent: 100 });
        assert_eq!(kind(&process), None);
        process.notices.pop();
        let at = Instruction { kernel: KernelId(1), module: 1, offset: Some(0) };
        process.stalls.entry((Device(0), at)).or_default().insert("wait".into(), 1);
        assert_eq!(kind(&process), None);
    }
}
