//! The scenario file.
//!
//! A *key* names one answer: an NVML function without `nvmlDeviceGet` or `nvml`, and after a slash
//! the argument that selects the answer. `Temperature`, `ClockInfo/2`, `Field/82` (a field value)
//! and `Gpm/5` (a GPM metric) are keys. One without a slash stands for all its arguments, and `*`
//! for every key.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    pub driver_version: String,
    pub cuda_version: i32,
    /// Whether each call spins for as long as it does on the real card.
    pub call_costs: bool,
    /// Functions that this driver lacks, by the start of their full name.
    pub missing_symbols: Vec<String>,
    /// Keys that fail on every GPU and in the driver as a whole.
    pub errors: BTreeMap<String, Status>,
    #[serde(rename = "gpu")]
    pub gpus: Vec<GpuSpec>,
}

/// Whatever is left out is as on an H100 under load.
#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GpuSpec {
    /// How many GPUs are like this.
    pub count: usize,
    pub name: String,
    /// Adds bytes that are not UTF-8 to the name.
    pub garbled_name: bool,
    /// The driver does not count it.
    pub hidden: bool,
    pub memory_mib: u64,
    /// Memory in use that belongs to no process.
    pub unowned_mib: u64,
    /// The load rises and falls with this period.
    pub wave_seconds: Option<f64>,
    /// Raw answers, by key. -1 is all ones.
    pub values: BTreeMap<String, i64>,
    pub errors: BTreeMap<String, Status>,
    pub nvlinks: u32,
    pub nvlinks_down: Vec<u32>,
    /// Codes added to this list arrive as events.
    pub xids: Vec<u32>,
    /// Raising it sets the driver's counters back, as a reset does.
    pub resets: u32,
    /// The process list grows by this many entries between being measured and being read.
    pub process_list_growth: u32,
    #[serde(rename = "process")]
    pub processes: Vec<ProcessSpec>,
    /// With any, MIG is on.
    #[serde(rename = "instance")]
    pub instances: Vec<InstanceSpec>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProcessSpec {
    pub pid: u32,
    /// -1 is "not available".
    pub memory_mib: i64,
    pub busy_percent: u32,
    /// `Compute` if empty, else `Graphics` or `MPSCompute`, or several of them.
    pub lists: Vec<String>,
    pub instance: Option<u32>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InstanceSpec {
    pub id: u32,
    pub slices: u32,
    pub memory_mib: u64,
    pub busy_percent: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[repr(u32)]
pub enum Status {
    Uninitialized = 1,
    InvalidArgument = 2,
    NotSupported = 3,
    NoPermission = 4,
    NotFound = 6,
    InsufficientSize = 7,
    DriverNotLoaded = 9,
    Timeout = 10,
    FunctionNotFound = 13,
    GpuIsLost = 15,
    ResetRequired = 16,
    VersionMismatch = 18,
    ArgumentVersionMismatch = 25,
    Deprecated = 26,
    Unknown = 999,
    /// The call does not return until this entry is removed.
    Hang,
    /// A code that no header has.
    Novel = 77,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            driver_version: "580.178.04".to_owned(),
            cuda_version: 13000,
            call_costs: false,
            missing_symbols: Vec::new(),
            errors: BTreeMap::new(),
            gpus: Vec::new(),
        }
    }
}

impl Default for GpuSpec {
    fn default() -> Self {
        Self {
            count: 1,
            name: crate::h100::NAME.to_owned(),
            garbled_name: false,
            hidden: false,
            memory_mib: crate::h100::MEMORY_MIB,
            unowned_mib: 0,
            wave_seconds: None,
            values: BTreeMap::new(),
            errors: BTreeMap::new(),
            nvlinks: 0,
            nvlinks_down: Vec::new(),
            xids: Vec::new(),
            resets: 0,
            process_list_growth: 0,
            processes: Vec::new(),
            instances: Vec::new(),
        }
    }
}

impl Scenario {
    pub fn h100s(count: usize) -> Self {
        Self { gpus: vec![GpuSpec::default(); count], ..Self::default() }
    }

    /// With one entry per GPU.
    pub fn read(path: &Path) -> Result<Self, Box<dyn std::error::Error>> {
        let mut scenario: Self = toml::from_str(&std::fs::read_to_string(path)?)?;
        let each = |gpu: GpuSpec| vec![GpuSpec { count: 1, ..gpu.clone() }; gpu.count];
        scenario.gpus = scenario.gpus.into_iter().flat_map(each).collect();
        Ok(scenario)
    }

    /// One of those in `scenarios/`.
    pub fn named(name: &str) -> Self {
        Self::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("scenarios/{name}.toml")))
            .expect(name)
    }

    /// Replaces the file in one step, so that it is never read half-written.
    pub fn write(&self, path: &Path) -> std::io::Result<()> {
        let draft = path.with_extension("draft");
        std::fs::write(&draft, toml::to_string(self).map_err(std::io::Error::other)?)?;
        std::fs::rename(draft, path)
    }

    pub fn fail(&mut self, key: &str, status: Status) {
        self.errors.insert(key.to_owned(), status);
    }

    pub fn uuid(gpu: usize) -> String {
        format!("GPU-5a1e0000-0000-4000-8000-{gpu:012x}")
    }

    pub fn mig_uuid(gpu: usize, instance: u32) -> String {
        format!("MIG-5a1e0000-0000-4000-8000-{gpu:08x}{instance:04x}")
    }

    pub fn pci_bus(gpu: usize) -> u32 {
        0x18 + 0x11 * gpu as u32
    }
}

impl GpuSpec {
    pub fn set(&mut self, key: &str, value: i64) {
        self.values.insert(key.to_owned(), value);
    }

    pub fn fail(&mut self, key: &str, status: Status) {
        self.errors.insert(key.to_owned(), status);
    }
}

/// The entry for `key`, for all its arguments, or for everything.
pub(crate) fn lookup<T: Copy>(entries: &BTreeMap<String, T>, key: &str) -> Option<T> {
    let function = key.split('/').next().unwrap_or(key);
    [key, function, "*"].into_iter().find_map(|key| entries.get(key).copied())
}
