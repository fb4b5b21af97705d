//! A node of some size: the stand-in NVML, and real processes in pods.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::{Command, Stdio};

use nvml_standin::{InstanceSpec, ProcessSpec, Scenario};
use testkit::{AgentProcess, Cgroup, Process, Rig};
use tokio::runtime::Runtime;
use warpgauge_wire::daemon::REPORT_PERIOD;

use crate::kubelet::kubelet;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Size {
    /// One GPU, process and agent, with 20 kernel names
    Small,
    /// 8 GPUs in 56 MIG instances, 500 processes, and 64 agents with 2,000 kernel names each
    Large,
    /// Ten times the processes and agents, and so ten times the names
    Tenfold,
    /// Large, with 20,000 kernel names for each agent
    Wordy,
}

impl Size {
    /// Processes, agents, and the kernel names of each agent.
    pub fn counts(self) -> [usize; 3] {
        match self {
            Self::Small => [1, 1, 20],
            Self::Large => [500, 64, 2000],
            Self::Tenfold => [5000, 640, 2000],
            Self::Wordy => [500, 64, 20_000],
        }
    }
}

pub struct Node {
    pub size: Size,
    pub rig: Rig,
    pods: Vec<Pod>,
    _kubelet: Runtime,
}

struct Pod {
    name: String,
    devices: [String; 1],
    /// In the pod's first process.
    agent: Option<AgentProcess>,
    others: Vec<Process>,
    cgroup: Cgroup,
}

impl Node {
    pub fn new(size: Size, pod_size: usize) -> Self {
        let (gpus, instances) = if size == Size::Small { (1, 0) } else { (8, 7) };
        let mut scenario = Scenario::h100s(gpus);
        for gpu in &mut scenario.gpus {
            let instance = |id| InstanceSpec { id, slices: 1, memory_mib: 9984, busy_percent: 50 };
            gpu.instances = (0..instances).map(instance).collect();
        }
        let rig = Rig::new(testkit::binary_beside_or(crate::BINARY), scenario.clone());
        let [processes, agents, kernels] = size.counts();
        let start_pod = |number: usize| {
            let gpu = number % gpus;
            let instance = (instances > 0).then(|| (number / gpus) as u32 % instances);
            let device = instance.map_or(Scenario::uuid(gpu), |id| Scenario::mig_uuid(gpu, id));
            let mut pod = Pod::new(&rig, number, format!("{device}::{number}"));
            pod.agent =
                (number < agents).then(|| AgentProcess::spawn(&device, kernels, REPORT_PERIOD));
            let others = pod_size.min(processes - number * pod_size) - pod.agent.iter().len();
            let sleep = |_| Process::spawn(Command::new("sleep").arg("900").stdin(Stdio::null()));
            pod.others = (0..others).map(sleep).collect();
            for process in pod.agent.iter().map(|agent| &agent.0).chain(&pod.others) {
                pod.cgroup.adopt(process.pid());
                scenario.gpus[gpu].processes.push(ProcessSpec {
                    pid: process.pid(),
                    memory_mib: 64,
                    busy_percent: 1,
                    instance,
                    ..Default::default()
                });
            }
            pod
        };
        let pods: Vec<_> = (0..processes.div_ceil(pod_size)).map(start_pod).collect();
        rig.change(|empty| *empty = scenario);
        let allocations: Vec<_> = pods.iter().map(|pod| (&*pod.name, &pod.devices[..])).collect();
        Self { size, _kubelet: kubelet(&rig, &allocations), rig, pods }
    }

    /// Has them report to the daemon that has just started.
    pub fn connect_agents(&self) {
        let agents = self.pods.iter().filter_map(|pod| pod.agent.as_ref());
        agents.for_each(|agent| agent.connect(&self.rig.path("run")));
    }

    /// The binary at its default intervals.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.rig.command(arguments);
        for variable in ["WARPGAUGE_INTERVAL", "WARPGAUGE_SLOW_INTERVAL", "NVML_STANDIN_CALLS"] {
            command.env_remove(variable);
        }
        command
    }
}

impl Pod {
    /// Pods have the longest labels of any workload, and their IDs do not compress.
    fn new(rig: &Rig, number: usize, device: String) -> Self {
        let digits = |part: usize| {
            let mut hasher = DefaultHasher::new();
            (number, part).hash(&mut hasher);
            format!("{:016x}", hasher.finish())
        };
        let digits: String = (0..7).map(digits).collect();
        let (id, uid) = (&digits[..64], [64..72, 72..76, 76..80, 80..84, 84..96]);
        let uid = uid.map(|part| &digits[part]).join("-");
        let name = format!("train-{}-{}", &digits[96..106], &digits[106..111]);
        rig.link(
            format!("containers/{name}_ml_main-{id}.log"),
            &format!("/var/log/pods/ml_{name}_{uid}/main/0.log"),
        );
        let cgroup = Cgroup::v2(&format!("kubepods/pod{uid}/{id}")).expect("cgroups take root");
        Self { name, devices: [device], agent: None, others: Vec::new(), cgroup }
    }
}
