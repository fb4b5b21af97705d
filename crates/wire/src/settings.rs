//! The agent's settings, and the environment variables that carry them to every child process.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Device, daemon};

const MODE: &str = "WARPGAUGE_AGENT_MODE";
const WINDOW: &str = "WARPGAUGE_AGENT_WINDOW_MS";
const PERIOD: &str = "WARPGAUGE_AGENT_PERIOD_MS";
const LAUNCHER: &str = "WARPGAUGE_AGENT_LAUNCHER";
const TIMELINE: &str = "WARPGAUGE_AGENT_TIMELINE";
const SAMPLING_RATE: &str = "WARPGAUGE_AGENT_SAMPLING_RATE";
const SAMPLING_GPU: &str = "WARPGAUGE_AGENT_SAMPLING_GPU";
const EVENTS: &str = "WARPGAUGE_AGENT_EVENTS";
const CUPTI_LIBRARY: &str = "WARPGAUGE_AGENT_CUPTI_LIBRARY";
const PAPI_LIBRARY: &str = "WARPGAUGE_AGENT_PAPI_LIBRARY";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Mode {
    /// Calls no CUPTI function until a profile is asked for.
    #[default]
    Dormant,
    /// Traces short windows at random moments.
    Sampled,
    Full,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Dormant => "dormant",
            Self::Sampled => "sampled",
            Self::Full => "full",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub mode: Mode,
    pub windows: Windows,
    pub daemon: PathBuf,
    /// The socket of the `run` that started the process.
    pub launcher: Option<PathBuf>,
    /// A variable holds a value that means nothing, so the mode is dormant.
    pub is_garbled: bool,
    /// Whether to send every span besides the totals.
    pub timeline: bool,
    pub sampling: Option<Sampling>,
    pub events: Vec<GpuEvent>,
    pub cupti_library: Option<PathBuf>,
    pub papi_library: Option<PathBuf>,
}

/// When [`Mode::Sampled`] traces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Windows {
    pub length: Duration,
    /// The mean time from one's start to the next one's.
    pub period: Duration,
}

impl Default for Windows {
    fn default() -> Self {
        Self { length: Duration::from_millis(100), period: Duration::from_secs(5) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sampling {
    pub rate: SamplingRate,
    /// A UUID. Without one, every GPU that the process uses is sampled.
    pub gpu: Option<String>,
}

impl Settings {
    /// The variable through which PAPI's `cuda` component is told which CUPTI to load.
    pub const PAPI_CUPTI: &str = "PAPI_CUDA_CUPTI";

    /// Names the daemon's socket.
    pub const DAEMON: &str = "WARPGAUGE_AGENT_SOCKET";

    /// An empty variable counts as unset.
    pub fn from_variables(get: impl Fn(&str) -> Option<OsString>) -> Self {
        let get = |name| get(name).filter(|value| !value.is_empty());
        let text = |name| Some(get(name)?.to_string_lossy().trim().to_owned());
        let rate = text(SAMPLING_RATE).and_then(|rate| rate.parse().ok());
        let gpu = text(SAMPLING_GPU);
        let events = text(EVENTS).unwrap_or_default();
        let schedule = schedule(text(MODE), text(WINDOW), text(PERIOD));
        let (mode, windows) = schedule.unwrap_or_default();
        let usual_daemon = || Path::new(daemon::RUNTIME_DIR).join(daemon::SOCKET);
        Self {
            mode,
            windows,
            daemon: get(Self::DAEMON).map_or_else(usual_daemon, PathBuf::from),
            launcher: get(LAUNCHER).map(PathBuf::from),
            is_garbled: schedule.is_none(),
            timeline: get(TIMELINE).is_some(),
            sampling: rate.map(|rate| Sampling { rate, gpu }),
            events: events.lines().filter_map(GpuEvent::new).collect(),
            cupti_library: get(CUPTI_LIBRARY).map(PathBuf::from),
            papi_library: get(PAPI_LIBRARY).map(PathBuf::from),
        }
    }

    /// Every variable, with `None` for those that must be unset.
    pub fn to_variables(&self) -> [(&'static str, Option<OsString>); 11] {
        let sampling = self.sampling.as_ref();
        let rate = sampling.map(|sampling| sampling.rate.to_string());
        let gpu = sampling.and_then(|sampling| sampling.gpu.clone());
        let events: Vec<_> = self.events.iter().map(GpuEvent::name).collect();
        let events = (!events.is_empty()).then(|| events.join("\n"));
        let milliseconds = |time: Duration| {
            (self.mode == Mode::Sampled).then(|| time.as_millis().to_string().into())
        };
        [
            (MODE, Some(self.mode.name().into())),
            (WINDOW, milliseconds(self.windows.length)),
            (PERIOD, milliseconds(self.windows.period)),
            (Self::DAEMON, Some(self.daemon.clone().into())),
            (LAUNCHER, self.launcher.clone().map(Into::into)),
            (TIMELINE, self.timeline.then(|| "1".into())),
            (SAMPLING_RATE, rate.map(Into::into)),
            (SAMPLING_GPU, gpu.map(Into::into)),
            (EVENTS, events.map(Into::into)),
            (CUPTI_LIBRARY, self.cupti_library.clone().map(Into::into)),
            (PAPI_LIBRARY, self.papi_library.clone().map(Into::into)),
        ]
    }
}

fn schedule(
    mode: Option<String>,
    window: Option<String>,
    period: Option<String>,
) -> Option<(Mode, Windows)> {
    let mut modes = [Mode::Dormant, Mode::Sampled, Mode::Full].into_iter();
    let mode =
        modes.find(|it| mode.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(it.name())));
    let time = |text: Option<String>, usual| match text.map(|text| text.parse()) {
        None => Some(usual),
        Some(Ok(milliseconds @ 1..=3_600_000)) => Some(Duration::from_millis(milliseconds)),
        Some(_) => None,
    };
    let usual = Windows::default();
    let (length, period) = (time(window, usual.length)?, time(period, usual.period)?);
    (length < period).then_some((mode?, Windows { length, period }))
}

/// 0, the densest, to 5.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u8")]
pub struct SamplingRate(u8);

impl TryFrom<u8> for SamplingRate {
    type Error = &'static str;

    fn try_from(rate: u8) -> Result<Self, Self::Error> {
        let rate = (rate <= 5).then_some(Self(rate));
        rate.ok_or("the rate is a whole number from 0 (densest) to 5 (sparsest)")
    }
}

impl SamplingRate {
    /// Each multiprocessor is sampled once in two to this power of its cycles.
    pub fn period_exponent(self) -> u32 {
        12 + 2 * u32::from(self.0)
    }
}

impl FromStr for SamplingRate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().unwrap_or(u8::MAX).try_into()
    }
}

impl fmt::Display for SamplingRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An event of PAPI's `cuda` component.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuEvent(String);

impl GpuEvent {
    /// `None` for an event of another component.
    pub fn new(name: &str) -> Option<Self> {
        let is_ours = name.starts_with("cuda:::") || name.starts_with("PAPI_CUDA_");
        is_ours.then(|| Self(name.to_owned()))
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    /// Like PAPI, takes an event without a `device` qualifier to mean the first.
    pub fn device(&self) -> Device {
        let mut qualifiers = self.0.split(':');
        let number = qualifiers.find_map(|part| part.strip_prefix("device=")?.parse().ok());
        Device(number.unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_survive_the_environment() {
        let events = ["cuda:::a:stat=sum:device=3", "cuda:::b"].map(|e| GpuEvent::new(e).unwrap());
        assert_eq!(events.each_ref().map(GpuEvent::device), [3, 0].map(Device));
        let everything = Settings {
            mode: Mode::Sampled,
            windows: Windows { length: Duration::from_millis(7), period: Duration::from_secs(1) },
            daemon: "/daemon".into(),
            launcher: Some("/tmp/a socket".into()),
            is_garbled: false,
            timeline: true,
            sampling: Some(Sampling { rate: "5".parse().unwrap(), gpu: Some("GPU-1".into()) }),
            events: events.into(),
            cupti_library: Some("cupti".into()),
            papi_library: Some("papi".into()),
        };
        for settings in [everything, Settings::from_variables(|_| None)] {
            let variables = settings.to_variables();
            let get = |name: &str| variables.iter().find(|(key, _)| *key == name)?.1.clone();
            assert_eq!(Settings::from_variables(get), settings);
        }
    }

    #[test]
    fn the_agent_is_dormant_unless_it_is_told_otherwise_in_a_way_that_makes_sense() {
        let read = |values: [&str; 3]| {
            let position = |name: &str| [MODE, WINDOW, PERIOD].iter().position(|it| *it == name);
            let settings = Settings::from_variables(|name| Some(values[position(name)?].into()));
            (settings.mode, settings.is_garbled)
        };
        assert_eq!(read(["", "", ""]), (Mode::Dormant, false));
        assert_eq!(read([" Sampled\r", "20 ", ""]), (Mode::Sampled, false));
        for values in [["on", "", ""], ["full", "0", ""], ["sampled", "", "5s"], ["", "9", "9"]] {
            assert_eq!(read(values), (Mode::Dormant, true));
        }
    }
}
