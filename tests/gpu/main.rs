//! Tests on a real GPU. Without one they report themselves ignored.
//!
//! `scripts/test-gpu` runs them, or packs them for a machine that has no cargo.

mod agent;
mod counters;
#[allow(unsafe_code)]
mod cuda;
mod load;
mod pause;
mod programs;
mod readings;
mod run;
mod workloads;

use std::path::PathBuf;
use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Trial};
use tempfile::TempDir;

const TESTS: &[(&str, fn())] = &[
    ("idle_readings_agree_with_nvidia_smi", readings::idle),
    ("loaded_readings_agree_with_nvidia_smi", readings::loaded),
    ("an_allocation_moves_used_memory_and_the_peak", readings::memory),
    ("busy_seconds_at_a_period_of_300_ms", || readings::half_load(0.3)),
    ("busy_seconds_at_a_period_of_1_s", || readings::half_load(1.0)),
    ("busy_seconds_at_a_period_of_10_s", || readings::half_load(10.0)),
    ("a_paused_daemon_holds_no_device_node", pause::lets_go),
    ("two_programs_get_their_own_shares", workloads::two_programs),
    ("run_counts_and_times_500_kernels", run::spin),
    ("run_sees_graphs_copies_and_overlap", run::mixed),
    ("run_finds_stall_reasons_and_their_lines", run::stalls),
    ("run_counts_instructions_as_ncu_does", run::instructions),
    ("run_leaves_an_earlier_tracer_alone", run::earlier_tracer),
    ("run_reports_a_killed_program", run::killed),
    ("run_lasts_through_600000_launches", run::many_launches),
    ("run_changes_no_pytorch_result_and_follows_children", run::pytorch),
    ("run_hands_over_to_the_pytorch_profiler", run::pytorch_profiler),
    ("agent_lasts_through_1000_windows_over_graphs", agent::windows),
    ("agent_subscribes_while_graphs_are_built", agent::late_subscription),
    ("agent_gives_an_estimate_of_all_launches", agent::estimate),
    ("agent_lasts_through_30_million_graph_records", agent::many_records),
    ("agent_samples_the_shares_that_it_traces", agent::shares),
    ("agent_leaves_the_pytorch_profiler_its_trace", agent::pytorch_profiler),
    ("agent_wakes_for_a_profile_with_stall_reasons", agent::profile_stalls),
    ("agent_says_when_cupti_cannot_name_its_samples", agent::profile_stalls_too_late),
    ("agent_wakes_in_programs_that_capture_graphs_and_train", agent::profile_others),
    ("cupti_agrees_with_gpm", counters::agree_with_gpm),
    ("cupti_follows_chosen_metrics", counters::follow_chosen_metrics),
    ("cupti_makes_way_for_nsight", counters::make_way_for_nsight),
];

fn main() -> ExitCode {
    if std::env::args().nth(1).as_deref() == Some(load::ARGUMENT) {
        load::serve();
        return ExitCode::SUCCESS;
    }
    let has_gpu = Command::new("nvidia-smi")
        .arg("-L")
        .output()
        .is_ok_and(|list| list.stdout.starts_with(b"GPU"));
    if !has_gpu {
        println!("nvidia-smi lists no GPU, so every test is skipped");
    }
    let trial = |&(name, test): &(&str, fn())| {
        let run = move || {
            test();
            Ok(())
        };
        Trial::test(name, run).with_ignored_flag(!has_gpu || run::lacks_papi(name))
    };
    // One at a time, since each has the GPU to itself.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, TESTS.iter().map(trial).collect()).exit_code()
}

fn binary() -> PathBuf {
    testkit::binary_beside_or(env!("CARGO_BIN_EXE_warpgauge"))
}

/// The binary with default settings, but for a runtime directory of its own.
fn warpgauge(runtime: &TempDir, arguments: &[&str]) -> Command {
    let mut command = Command::new(binary());
    command.args(arguments).env("WARPGAUGE_RUNTIME_DIR", runtime.path());
    command
}
