//! The agent's settings, and the environment variables that carry them to every child process.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Device;

const MODE: &str = "WARPGAUGE_AGENT_MODE";
const SOCKET: &str = "WARPGAUGE_AGENT_SOCKET";
const TIMELINE: &str = "WARPGAUGE_AGENT_TIMELINE";
const SAMPLING_RATE: &str = "WARPGAUGE_AGENT_SAMPLING_RATE";
const SAMPLING_GPU: &str = "WARPGAUGE_AGENT_SAMPLING_GPU";
const EVENTS: &str = "WARPGAUGE_AGENT_EVENTS";
const CUPTI_LIBRARY: &str = "WARPGAUGE_AGENT_CUPTI_LIBRARY";
const PAPI_LIBRARY: &str = "WARPGAUGE_AGENT_PAPI_LIBRARY";
const FULL: &str = "full";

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
    pub socket: PathBuf,
    /// Whether to send every span besides the totals.
    pub timeline: bool,
    pub sampling: Option<Sampling>,
    pub events: Vec<GpuEvent>,
    pub cupti_library: Option<PathBuf>,
    pub papi_library: Option<PathBuf>,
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

    /// `None` unless tracing is asked for.
    pub fn from_variables(get: impl Fn(&str) -> Option<OsString>) -> Option<Self> {
        let text = |name| get(name)?.into_string().ok();
        get(MODE).filter(|mode| mode == FULL)?;
        let rate = text(SAMPLING_RATE).and_then(|rate| rate.parse().ok());
        let gpu = text(SAMPLING_GPU);
        let events = text(EVENTS).unwrap_or_default();
        Some(Self {
            socket: get(SOCKET)?.into(),
            timeline: get(TIMELINE).is_some(),
            sampling: rate.map(|rate| Sampling { rate, gpu }),
            events: events.lines().filter_map(GpuEvent::new).collect(),
            cupti_library: get(CUPTI_LIBRARY).map(PathBuf::from),
            papi_library: get(PAPI_LIBRARY).map(PathBuf::from),
        })
    }

    /// Every variable, with `None` for those that must be unset.
    pub fn to_variables(&self) -> [(&'static str, Option<OsString>); 8] {
        let sampling = self.sampling.as_ref();
        let rate = sampling.map(|sampling| sampling.rate.to_string());
        let gpu = sampling.and_then(|sampling| sampling.gpu.clone());
        let events: Vec<_> = self.events.iter().map(GpuEvent::name).collect();
        let events = (!events.is_empty()).then(|| events.join("\n"));
        [
            (MODE, Some(FULL.into())),
            (SOCKET, Some(self.socket.clone().into())),
            (TIMELINE, self.timeline.then(|| "1".into())),
            (SAMPLING_RATE, rate.map(Into::into)),
            (SAMPLING_GPU, gpu.map(Into::into)),
            (EVENTS, events.map(Into::into)),
            (CUPTI_LIBRARY, self.cupti_library.clone().map(Into::into)),
            (PAPI_LIBRARY, self.papi_library.clone().map(Into::into)),
        ]
    }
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
            socket: "/tmp/a socket".into(),
            timeline: true,
            sampling: Some(Sampling { rate: "5".parse().unwrap(), gpu: Some("GPU-1".into()) }),
            events: events.into(),
            cupti_library: Some("cupti".into()),
            papi_library: Some("papi".into()),
        };
        for settings in [everything, Settings::default()] {
            let variables = settings.to_variables();
            let get = |name: &str| variables.iter().find(|(key, _)| *key == name)?.1.clone();
            assert_eq!(Settings::from_variables(get), Some(settings));
        }
    }

    #[test]
    fn an_agent_that_is_told_nothing_has_nothing_to_do() {
        assert_eq!(Settings::from_variables(|_| None), None);
    }
}
