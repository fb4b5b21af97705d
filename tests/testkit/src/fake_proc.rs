//! A procfs made of plain files, for what real processes cannot be made to do on cue.

use std::fs;

use nvml_standin::ProcessSpec;

use crate::{Daemon, Rig, Scrape, eventually};

/// Once this exists, the rig's commands use it as their procfs.
pub struct FakeProc<'a>(&'a Rig);

impl<'a> FakeProc<'a> {
    /// Above the kernel's highest PID, so that no real process has one of these.
    pub const FIRST_PID: u32 = 5_000_000;

    pub fn new(rig: &'a Rig) -> Self {
        rig.link("proc/self/ns/pid", "pid:[4026531836]");
        Self(rig)
    }

    /// Starts a process of root's, in place of any other with this PID.
    pub fn spawn(&self, pid: u32, cgroup: &str) {
        self.spawn_as(pid, cgroup, b"python", 0, 1);
    }

    pub fn spawn_as(&self, pid: u32, cgroup: &str, name: &[u8], uid: u32, parent: u32) {
        let draft = self.0.path("draft-process");
        fs::create_dir(&draft).unwrap();
        let started =
            fs::read_to_string("/proc/uptime").unwrap().split(' ').next().unwrap().replace('.', "");
        let rest = format!(") S {parent} {}{started}{}\n", "0 ".repeat(17), " 0".repeat(30));
        let ids = format!("\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\n");
        for (file, contents) in [
            ("stat", [format!("{pid} (").as_bytes(), name, rest.as_bytes()].concat()),
            ("status", [b"Name:\t", name, ids.as_bytes()].concat()),
            ("comm", [name, b"\n"].concat()),
            ("cgroup", format!("0::{cgroup}\n").into()),
        ] {
            fs::write(draft.join(file), contents).unwrap();
        }
        self.exit(pid);
        fs::rename(draft, self.0.path(format!("proc/{pid}"))).unwrap();
    }

    /// Ends the last batch of Slurm jobs and starts the next, spread over the GPUs. Gives the first
    /// scrape that has them all. Each batch holds another amount of memory, to tell them apart.
    pub fn replace_jobs(&self, daemon: &Daemon, batch: u32, size: u32) -> Scrape {
        let pids = |batch| (0..size).map(move |job| Self::FIRST_PID + batch * size + job);
        pids(batch).for_each(|pid| self.spawn(pid, &format!("/slurmstepd.scope/job_{pid}/step_0")));
        let memory_mib = i64::from(1 + batch % 2);
        self.0.change(|scenario| {
            let gpus = scenario.gpus.len();
            for (index, gpu) in scenario.gpus.iter_mut().enumerate() {
                let job =
                    |pid| ProcessSpec { pid, memory_mib, busy_percent: 1, ..Default::default() };
                gpu.processes = pids(batch).skip(index).step_by(gpus).map(job).collect();
            }
        });
        batch.checked_sub(1).into_iter().flat_map(pids).for_each(|pid| self.exit(pid));
        eventually(|| {
            let scrape = daemon.scrape();
            let held = scrape.sum("gpu_workload_memory_bytes")
                - scrape.sum(r#"gpu_workload_memory_bytes{kind="unattributed"}"#);
            let is_all = held == (f64::from(size) * (memory_mib << 20) as f64)
                && scrape.sum("gpu_workload_processes") == f64::from(size);
            is_all.then_some(scrape).ok_or(format!("{held} bytes are held"))
        })
    }

    pub fn exit(&self, pid: u32) {
        let _ = fs::remove_dir_all(self.0.path(format!("proc/{pid}")));
    }
}
