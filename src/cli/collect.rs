//! Flags that say what is read, and how often. The daemon, `watch` and `check` share them.

use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches};

use super::RuntimeDir;
use super::values::duration;
use crate::agents::AgentOptions;
use crate::cupti::CuptiOptions;
use crate::health::xid::Classes;
use crate::papi::PapiOptions;
use crate::registry::{COLLECTORS, Spec, Switch};
use crate::workloads::WorkloadOptions;

#[derive(Args, Clone)]
#[command(next_help_heading = "Collection")]
pub struct CollectOptions {
    /// How often cheap readings are taken
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = duration)]
    pub interval: Duration,
    /// How often costly readings are taken
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    pub slow_interval: Duration,
    /// The NVML library to load
    #[arg(long = "nvml.library", value_name = "PATH", default_value = "libnvidia-ml.so.1")]
    pub nvml_library: PathBuf,
    /// A GPU counts as hung when one pass over it has taken this long
    #[arg(long = "nvml.timeout", value_name = "DURATION", default_value = "5s", value_parser = duration)]
    pub call_timeout: Duration,
    /// For laptops: let go of GPUs that have been idle this long, and wake none that sleeps
    #[arg(long = "nvml.release-after", value_name = "DURATION", value_parser = duration)]
    pub release_after: Option<Duration>,
    #[command(flatten)]
    pub xid_classes: Classes,
    /// Where procfs is mounted
    #[arg(long = "path.procfs", value_name = "DIR", default_value = "/proc")]
    pub procfs: PathBuf,
    /// Where sysfs is mounted
    #[arg(long = "path.sysfs", value_name = "DIR", default_value = "/sys")]
    pub sysfs: PathBuf,
    /// Where kmsg and the NVIDIA device nodes are
    #[arg(long = "path.devfs", value_name = "DIR", default_value = "/dev")]
    pub devfs: PathBuf,
    #[command(flatten)]
    pub runtime_dir: RuntimeDir,
    #[command(flatten)]
    pub workloads: WorkloadOptions,
    #[command(flatten)]
    pub cupti: CuptiOptions,
    #[command(flatten)]
    pub papi: PapiOptions,
    #[command(flatten)]
    pub agents: AgentOptions,
    #[command(flatten)]
    switches: Switches,
    #[arg(skip)]
    pub dcgm: Option<std::sync::Arc<crate::dcgm::Compat>>,
}

impl CollectOptions {
    pub fn enabled(&self) -> impl Iterator<Item = &'static Spec> {
        self.switches.0.iter().copied()
    }

    pub fn enable(&mut self, implied: impl IntoIterator<Item = &'static Spec>) {
        self.switches.0.extend(implied);
    }

    pub fn is_on(&self, collector: &str) -> bool {
        self.enabled().any(|spec| spec.name == collector)
    }
}

/// `--collector.NAME` and `--no-collector.NAME`, made from the registry.
#[derive(Clone)]
struct Switches(Vec<&'static Spec>);

fn has_flags(spec: &Spec) -> bool {
    matches!(spec.switch, Switch::On | Switch::Off)
}

fn flags(spec: &Spec) -> [String; 2] {
    [format!("collector.{}", spec.name), format!("no-collector.{}", spec.name)]
}

impl Args for Switches {
    fn augment_args(command: Command) -> Command {
        let switched = COLLECTORS.iter().filter(|spec| has_flags(spec));
        switched.fold(command, |command, spec| {
            let [on, off] = flags(spec).map(|flag| {
                Arg::new(&flag)
                    .long(flag)
                    .action(ArgAction::SetTrue)
                    .help_heading("Collectors")
                    .help(spec.about)
            });
            // Help shows the flag that changes the default.
            let is_on = spec.switch == Switch::On;
            command.arg(on.hide(is_on)).arg(off.hide(!is_on))
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Switches {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let conflict = |message: String| Err(Error::raw(ErrorKind::ArgumentConflict, message));
        let mut enabled = Vec::new();
        for &spec in COLLECTORS {
            // A flag outranks a variable, since its source sorts higher.
            let given =
                |flag: &String| matches.value_source(flag).filter(|_| matches.get_flag(flag));
            let [on, off] =
                if !has_flags(spec) { [None; 2] } else { flags(spec).each_ref().map(given) };
            if on.is_some() && on == off {
                return conflict(format!("--{} cannot both be given", flags(spec).join(" and --")));
            }
            // WARPGAUGE_COLLECTOR_NAME=false means what it says.
            let set_false = spec.switch == Switch::On
                && on.is_none()
                && matches.value_source(&flags(spec)[0])
                    == Some(clap::parser::ValueSource::EnvVariable);
            if on > off
                || (off.is_none()
                    && matches!(spec.switch, Switch::Always | Switch::On)
                    && !set_false)
            {
                enabled.push((spec, on.is_some()));
            }
        }
        let has = |name| enabled.iter().any(|(spec, _)| spec.name == name);
        let lacks = |spec: &Spec| spec.serves().filter(|served| !has(*served));
        if let Some((name, served)) =
            enabled.iter().find_map(|(s, asked)| Some((s.name, lacks(s).filter(|_| *asked)?)))
        {
            return conflict(format!(
                "--collector.{name} needs the {served} collector, which is off"
            ));
        }
        Ok(Self(
            enabled.iter().map(|(spec, _)| *spec).filter(|spec| lacks(spec).is_none()).collect(),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|switches| *self = switches)
    }
}
