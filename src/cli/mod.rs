//! The command line. Every flag also has a `WARPGAUGE_*` variable.

mod collect;
pub mod values;

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
pub use collect::CollectOptions;
use tracing::level_filters::LevelFilter;

use crate::commands::{check, list, watch};
use crate::dcgm::flags::DcgmFlags;
use crate::web::WebOptions;

/// Prometheus exporter for NVIDIA GPUs. With no command, it serves /metrics.
#[derive(Parser)]
#[command(name = "warpgauge", version, args_conflicts_with_subcommands = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    // First, since it notes which of our flags were given, and the others take theirs away.
    #[command(flatten)]
    pub dcgm: DcgmFlags,
    #[command(flatten)]
    pub web: WebOptions,
    #[command(flatten)]
    pub collect: CollectOptions,
    #[command(flatten)]
    pub log: LogOptions,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show the GPUs live in a terminal
    Watch(watch::Options),
    /// Read everything once; exit non-zero if a GPU needs action or none can be read
    Check(check::Options),
    /// Have the daemon let go of the GPUs, for a reset or a driver upgrade
    Pause {
        /// The daemon resumes by itself after this long (at most 24h)
        #[arg(long = "for", value_name = "DURATION", default_value = "10m", value_parser = values::duration)]
        length: Duration,
        #[command(flatten)]
        runtime: RuntimeDir,
    },
    /// End a pause now
    Resume(RuntimeDir),
    /// Profile a CUDA program, and report when it ends
    Run(crate::run::Options),
    /// Profile a running program that has the agent
    Profile(crate::run::attach::Options),
    /// Write the agent library into a folder, for containers
    InstallAgent {
        /// Created if need be
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// List the hardware counters that the cupti and papi collectors can read
    #[command(subcommand)]
    List(list::Source),
    #[command(name = crate::cupti::CHILD_COMMAND, hide = true)]
    CuptiChild,
}

#[derive(Args, Clone)]
pub struct RuntimeDir {
    /// Where the daemon keeps its sockets
    #[arg(
        long = "runtime-dir",
        id = "runtime_dir",
        value_name = "DIR",
        default_value = warpgauge_wire::daemon::RUNTIME_DIR
    )]
    pub path: PathBuf,
}

#[derive(Args)]
#[command(next_help_heading = "Logging")]
pub struct LogOptions {
    /// Least severe messages to log: error, warn, info or debug
    #[arg(long = "log.level", value_name = "LEVEL", default_value = "info")]
    level: LevelFilter,
    /// How log lines are written
    #[arg(long = "log.format", default_value = "text")]
    format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl LogOptions {
    pub fn take_over(&mut self, theirs: &DcgmFlags) -> anyhow::Result<()> {
        if theirs.in_place_of("level", "debug") == Some("true") {
            self.level = LevelFilter::DEBUG;
        }
        if let Some(format) = theirs.in_place_of("format", "log-format") {
            let wrong = |_| anyhow::anyhow!("--log-format must be text or json, not {format:?}");
            self.format = LogFormat::from_str(format, true).map_err(wrong)?;
        }
        Ok(())
    }

    pub fn install(&self) {
        let logger = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
        // Reporting a closed stderr on stderr would panic.
        let logger = logger.log_internal_errors(false).with_max_level(self.level);
        match self.format {
            LogFormat::Text => logger.init(),
            LogFormat::Json => logger.json().flatten_event(true).init(),
        }
    }
}

impl Cli {
    /// The whole command line, variables included.
    pub fn definition() -> clap::Command {
        with_variables(Self::command())
    }

    /// Exits with a message if the arguments are wrong.
    pub fn from_process() -> Self {
        let matches = Self::definition().get_matches();
        Self::from_arg_matches(&matches)
            .unwrap_or_else(|error| error.format(&mut Self::command()).exit())
    }
}

/// Gives `--web.listen-address` the variable `WARPGAUGE_WEB_LISTEN_ADDRESS`, and so on.
fn with_variables(command: clap::Command) -> clap::Command {
    command.mut_subcommands(with_variables).mut_args(|arg| {
        // dcgm-exporter's flags keep their own variables.
        let Some(long) = arg.get_long().filter(|_| arg.get_env().is_none()) else { return arg };
        let variable = format!("WARPGAUGE_{}", long.to_uppercase().replace(['.', '-'], "_"));
        let is_switch = matches!(arg.get_action(), ArgAction::SetTrue);
        let arg = arg.env(variable).hide_env_values(true);
        if is_switch { arg.value_parser(BoolishValueParser::new()) } else { arg }
    })
}
