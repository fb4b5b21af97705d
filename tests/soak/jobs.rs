//! Real processes in real cgroups, which the stand-in NVML lists while they live.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use fastrand::Rng;
use nvml_standin::{ProcessSpec, Scenario};
use testkit::{AgentProcess, Cgroup, Process, Rig};

use crate::{GPUS, INSTANCES};

/// Dropping it ends it.
pub struct Job<'a> {
    rig: &'a Rig,
    gpu: usize,
    process: Process,
    has_agent: bool,
    /// What its scheduler has written.
    file: Option<PathBuf>,
    _cgroup: Cgroup,
}

impl<'a> Job<'a> {
    /// Number 0 is a Slurm job with an agent, on GPU 0.
    pub fn start(rig: &'a Rig, number: u32, random: &mut Rng) -> Self {
        let mut choose = |among: usize| if number == 0 { 0 } else { random.usize(..among) };
        let gpu = choose(GPUS);
        let instance = (gpu == GPUS - 1).then(|| choose(INSTANCES as usize) as u32);
        let device = instance.map_or(Scenario::uuid(gpu), |id| Scenario::mig_uuid(gpu, id));
        let (cgroup, file) = match choose(3) {
            0 => {
                let file = rig.path(format!("run/jobs/{number}"));
                rig.write(&file, format!("uid=0\ngpu={device}\n"));
                (format!("slurmstepd.scope/job_{number}/step_0"), Some(file))
            }
            1 => {
                let (uid, id) =
                    (format!("00000000-0000-4000-8000-{number:012}"), format!("{number:064}"));
                let link = rig.path(format!("containers/job{number}_ml_main-{id}.log"));
                rig.link(&link, &format!("/var/log/pods/ml_job{number}_{uid}/main/0.log"));
                (format!("kubepods/pod{uid}/{id}"), Some(link))
            }
            _ => (format!("job{number}.service"), None),
        };
        let cgroup = Cgroup::v2(&cgroup).unwrap();
        let has_agent = choose(2) == 0;
        let process = if has_agent {
            let agent = AgentProcess::spawn(&device, 20 + choose(2000), Duration::from_millis(200));
            cgroup.adopt(agent.0.pid());
            agent.connect(&rig.path("run"));
            agent.0
        } else {
            let process = Process::spawn(Command::new("sleep").arg("3600"));
            cgroup.adopt(process.pid());
            process
        };
        let (memory_mib, busy_percent) = (1 + choose(500) as i64, 10 + choose(30) as u32);
        let listed = ProcessSpec {
            pid: process.pid(),
            memory_mib,
            busy_percent,
            instance,
            lists: Vec::new(),
        };
        rig.change(|s| s.gpus[gpu].processes.push(listed));
        Self { rig, gpu, process, has_agent, file, _cgroup: cgroup }
    }

    pub fn has_agent(&self) -> bool {
        self.has_agent
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        // As with a real driver, it is still listed for a moment after it has died.
        let _ = self.process.0.kill();
        let pid = self.process.pid();
        self.rig.change(|s| s.gpus[self.gpu].processes.retain(|listed| listed.pid != pid));
        self.file.iter().for_each(|file| fs::remove_file(file).unwrap());
    }
}
