//! Prometheus exporter for NVIDIA GPUs. `docs/architecture.md` is the map.

pub mod agents;
pub mod cli;
pub mod clock;
pub mod collect;
pub mod commands;
pub mod control;
pub mod cost;
pub mod cupti;
pub mod dcgm;
pub mod engine;
pub mod health;
mod heap;
pub mod identity;
pub mod metrics;
pub mod nvml;
mod open_files;
pub mod papi;
pub mod pci;
pub mod peak;
pub mod reading;
pub mod registry;
pub mod run;
pub mod signals;
pub mod snapshot;
pub mod systemd;
pub mod text;
pub mod web;
pub mod workloads;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(9400), failure_persistence: None, ..Config::default() }
}
