//! What the agent is told ([`Settings`], through the environment) and what it reports
//! ([`Message`]s, in frames on a Unix stream socket).

pub mod daemon;
mod frame;
mod message;
mod notice;
mod settings;
pub mod symbol;

pub use frame::{FrameError, MAX_FRAME_BYTES, Protocol, Reader, decode, encode};
pub use message::*;
pub use notice::{CuptiError, Feature, Notice};
pub use settings::{GpuEvent, Mode, Sampling, SamplingRate, Settings, Windows};

/// Every file name of the agent begins like this.
pub const AGENT_FILE_STEM: &str = "libwarpgauge_agent";

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}
