//! Device-wide hardware counters through CUPTI's PM sampling, with no CUDA context.

pub mod child;
mod collector;
mod failure;
#[allow(unsafe_code)]
mod ffi;
mod keeper;
pub mod list;
mod monitor;
mod plan;
mod process;
mod signals;
mod survey;
mod tally;
mod window;

use std::path::PathBuf;

pub use monitor::{Claim, Monitor};
pub use process::COMMAND as CHILD_COMMAND;

use crate::cli::values::counter_name;
use crate::registry::{Cadence, Runs, Spec, Switch};

pub static SPEC: Spec = Spec {
    name: "cupti",
    about: "GPU hardware counters through CUPTI; locks Nsight out while it runs",
    switch: Switch::Off,
    metrics: &[tally::METRICS, keeper::METRICS],
    runs: Runs::Alone {
        make: collector::Collector::boxed,
        cadence: Cadence::Fast,
        holds_driver: true,
    },
};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Hardware counters")]
pub struct CuptiOptions {
    /// The CUPTI library to load [default: libcupti.so.13 or .12]
    #[arg(long = "cupti.library", id = "cupti_library", value_name = "PATH")]
    library: Option<PathBuf>,
    /// One more metric to sample, from `warpgauge list cupti` (repeatable)
    #[arg(long = "cupti.metric", value_name = "NAME", value_delimiter = ',', value_parser = counter_name)]
    metrics: Vec<String>,
}
