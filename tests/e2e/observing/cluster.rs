//! A few healthy nodes that can be made to fail in every way that has an alert.

use nvml_standin::{GpuSpec, ProcessSpec, Scenario, Status};
use testkit::{Daemon, Rig, cupti, slurm};
use warpgauge_papi::testing as papi;

use super::agents::Job;
use crate::{h100s, rig};

pub struct Node {
    pub name: &'static str,
    pub rig: Rig,
    pub daemon: Daemon,
}

impl Node {
    pub fn start(name: &'static str, rig: Rig) -> Self {
        // The rig's procfs does not have the exporter's own process.
        let flags = ["--interval=250ms", "--slow-interval=500ms", "--no-collector.exporter"];
        Self { name, daemon: rig.start(&flags), rig }
    }

    /// A card without GPM, with both optional collectors on. PAPI needs a real process.
    pub fn with_counters(pid: u32) -> Self {
        let mut scenario = Scenario::named("consumer");
        scenario.gpus.truncate(1);
        scenario.gpus[0].processes = vec![ProcessSpec { pid, ..Default::default() }];
        let rig = rig(scenario);
        let flags = ["--interval=250ms", "--slow-interval=500ms", "--collector.papi"];
        let mut command = cupti::command(&rig, "13.0", "GH100", &flags);
        command.env("WARPGAUGE_PAPI_LIBRARY", papi::library());
        command.env("LD_PRELOAD", papi::with_pmu_probe_passing());
        Self { name: "counters", daemon: Daemon::start(&mut command), rig }
    }
}

/// Job 77 on two linked GPUs, and job 78 on three slices of a third.
fn good() -> Rig {
    let mut linked = GpuSpec { nvlinks: 2, ..GpuSpec::default() };
    linked.set("GpuFabricInfo", 3);
    let divided = Scenario::named("mig").gpus.remove(0);
    let rig = rig(Scenario { gpus: vec![linked.clone(), linked, divided], ..Scenario::default() });
    slurm::run_job(&rig, 77, &[0, 1], None);
    slurm::run_job(&rig, 78, &[2], Some(2));
    rig
}

/// Job 88 on the first three of eight GPUs, and job 89 on the fifth.
fn worn() -> Rig {
    let rig = h100s(8);
    // Without the driver's own count, time throttled by heat follows the reasons' mask.
    rig.change(|scenario| scenario.fail("Field/269", Status::NotSupported));
    slurm::run_job(&rig, 88, &[0, 1, 2], None);
    slurm::run_job(&rig, 89, &[4], None);
    rig
}

pub struct Cluster {
    nodes: Vec<Node>,
    job_77: Job,
    job_89: Job,
}

impl Cluster {
    pub fn start() -> Self {
        let small = ["shrunk", "no-driver", "deaf", "paused", "dead"].map(|name| (name, h100s(2)));
        let rigs = [("good", good()), ("worn", worn()), ("no-gpus", without_driver(0))];
        let nodes = rigs.into_iter().chain(small).map(|(name, rig)| Node::start(name, rig));
        let nodes: Vec<_> = nodes.collect();
        let job_77 = Job::start(&nodes[0].rig, 77, vec![(0, Some(0.2)), (1, Some(0.2))]);
        let job_89 = Job::start(&nodes[1].rig, 89, vec![(4, Some(0.2))]);
        Self { nodes, job_77, job_89 }
    }

    pub fn targets(&self) -> Vec<(&str, &str)> {
        self.nodes.iter().map(|node| (node.name, &*node.daemon.address)).collect()
    }

    pub fn add(&mut self, node: Node) {
        self.nodes.push(node);
    }

    fn node(&mut self, name: &str) -> &mut Node {
        self.nodes.iter_mut().find(|node| node.name == name).unwrap()
    }

    fn reboot(&mut self, name: &'static str, rig: Rig) {
        *self.node(name) = Node::start(name, rig);
    }

    /// Gives each alert that must now fire, with the labels that it must have.
    pub fn fail(&mut self) -> Vec<(&'static str, &'static str)> {
        self.reboot("shrunk", h100s(1));
        self.reboot("no-driver", without_driver(2));
        let deaf = h100s(2);
        deaf.change(|scenario| scenario.fail("DeviceRegisterEvents", Status::NotSupported));
        std::fs::remove_file(deaf.path("dev/kmsg")).unwrap();
        self.reboot("deaf", deaf);
        self.node("paused").rig.run(&["pause"]).ok();
        self.node("dead").daemon.0.kill().unwrap();
        self.job_77.change(vec![(0, Some(0.8)), (1, Some(0.1))]);
        self.job_89.change(vec![(4, None)]);

        let worn = &self.node("worn").rig;
        slurm::allocate(worn, 90, &[Scenario::uuid(5)]);
        slurm::run_job(worn, 91, &[6], None);
        slurm::run_job(worn, 92, &[6], None);
        worn.write("run/jobs/93", "not a job");
        worn.change(|scenario| {
            let gpus = &mut scenario.gpus;
            gpus[0].set("ClockInfo/1", 1200);
            gpus[0].set("CurrentClocksEventReasons", 0x20);
            gpus[1].set("CurrentClocksEventReasons", 0x8);
            gpus[1].set("CurrPcieLinkWidth", 8);
            gpus[2].set("Field/142", 1);
            gpus[2].set("Field/144", 1);
            gpus[2].set("EnforcedPowerLimit", 600_000);
            gpus[2].xids.push(92);
            gpus[3].fail("*", Status::GpuIsLost);
            for (key, value) in
                [("UtilizationRates/second", 0), ("Gpm/5", 0), ("PowerUsage", 120_000)]
            {
                gpus[4].set(key, value);
            }
            gpus[4].processes[0].busy_percent = 100;
            gpus[6].processes.iter_mut().for_each(|one: &mut ProcessSpec| one.memory_mib = 40_000);
            gpus[7].fail("*", Status::NoPermission);
        });
        vec![
            ("GpuCountDropped", r#"instance="shrunk""#),
            ("GpuDriverDown", r#"instance="no-driver", reason="driver_not_loaded""#),
            ("GpuXidsNotWatched", r#"instance="deaf""#),
            ("WarpgaugePausedLong", r#"instance="paused""#),
            ("WarpgaugeDown", r#"instance="dead""#),
            ("GpuStraggler", r#"instance="worn", gpu="0", workload="88""#),
            ("GpuThermalThrottling", r#"instance="worn", gpu="0""#),
            ("GpuHardwareSlowdown", r#"instance="worn""#),
            ("GpuPcieLinkDegraded", r#"instance="worn", gpu="1""#),
            ("GpuLinkErrors", r#"instance="worn", gpu="1", bus="pcie""#),
            ("GpuCorrectedMemoryErrors", r#"instance="worn", gpu="2""#),
            ("GpuMemoryRepairPending", r#"instance="worn", gpu="2""#),
            ("GpuXidWarning", r#"instance="worn", gpu="2", xid="92""#),
            ("GpuNeedsAction", r#"instance="worn""#),
            ("GpuWorkloadLooksHung", r#"workload="89""#),
            ("GpuWorkloadHung", r#"workload="89""#),
            ("GpuRankHoldsUpPeers", r#"instance="good", gpu="1", workload="77""#),
            ("GpuHeldIdle", r#"workload="90""#),
            ("GpuSharedMemoryNearlyFull", r#"instance="worn", gpu="6""#),
            ("GpuNotMonitored", r#"instance="worn", gpu="7", reason="no_permission""#),
            ("WarpgaugeCollectorFailing", r#"instance="worn", collector="slurm""#),
        ]
    }

    /// The stand-in's error counts stand still unless they are raised.
    pub fn add_errors(&mut self) {
        self.node("worn").rig.change(|scenario| {
            for (gpu, key) in [(1, "PcieReplayCounter"), (2, "Field/3")] {
                *scenario.gpus[gpu].values.entry(key.to_owned()).or_default() += 1000;
            }
        });
    }
}

fn without_driver(gpus: usize) -> Rig {
    let rig = h100s(gpus);
    rig.change(|scenario| scenario.fail("Init_v2", Status::DriverNotLoaded));
    rig
}
