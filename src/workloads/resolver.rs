//! Finds out whose a PID is, and never takes one process for another.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use nix::errno::Errno;
use nix::unistd::{Pid, getpgid};
use procfs::process::Process as ProcDir;

use super::Member;
use super::allocation::{self, Device, Holder};
use super::cgroup::{self, Job, Owner};
use super::name::{self, PodContainer, Users};
use super::peer::numbers;
use super::pods::Pods;
use crate::cli::CollectOptions;
use crate::metrics::Labels;
use crate::reading::{Cause, Reading};

pub const GONE: Cause = Cause::NO_DATA;
pub const PRIVATE_PIDS: Cause = Cause::fault(
    "no_host_pids",
    "Run in the host's PID namespace (hostPID: true, or --pid=host), so that processes can be named.",
);
const HIDDEN: Cause = Cause::fault(
    "processes_hidden",
    "Other users' processes are hidden (hidepid or ProtectProc). Join the group that may see them.",
);
const PODS_UNNAMED: Cause =
    Cause::fault("pods_unnamed", "Mount /var/log/containers read-only, so that pods can be named.");

/// The kernel gives its first PID namespace this fixed number.
const HOST_PID_NAMESPACE: &str = "pid:[4026531836]";
/// `nvidia-cuda-mps-server`, as the kernel cuts it.
const MPS_SERVER: &str = "nvidia-cuda-mps";
const MOST_ANCESTORS: usize = 32;

pub struct Process {
    /// With the PID, this tells one process from every other.
    pub start_ticks: u64,
    pub name: String,
    /// Real, as of when its workload was named.
    pub uid: u32,
    pub workload: Labels,
    /// False for a pod known only by its UID, or a job only by its SLUID.
    pub is_named: bool,
    owner: Owner,
}

impl Process {
    pub fn is_mps_server(&self) -> bool {
        self.name == MPS_SERVER
    }
}

struct Cached {
    process: Arc<Process>,
    /// Of its directory in procfs. A new process gets a new one, and `stat` is cheaper than a read.
    inode: (u64, i64),
    /// Taken before the process was read.
    fingerprint: Option<u64>,
    read_at: Instant,
    listed_at: Instant,
}

pub struct Resolver {
    procfs: PathBuf,
    sysfs: PathBuf,
    has_host_pids: bool,
    /// A process can be moved to another cgroup, so each is read again this often.
    reread: Duration,
    forget: Duration,
    next_sweep: Instant,
    changed: bool,
    known: HashMap<u32, Cached>,
    pods: Pods,
    users: Users,
    /// What `holders` was made from, unless the pods have changed since.
    lists: Option<Vec<allocation::List>>,
    holders: Vec<(Device, Labels)>,
}

impl Resolver {
    pub fn new(options: &CollectOptions) -> Self {
        let namespace = fs::read_link(options.procfs.join("self/ns/pid"));
        Self {
            procfs: options.procfs.clone(),
            sysfs: options.sysfs.clone(),
            has_host_pids: options.workloads.trust_pids
                || namespace.is_ok_and(|ns| ns == Path::new(HOST_PID_NAMESPACE)),
            reread: options.slow_interval,
            forget: options.interval * 5 / 2,
            next_sweep: Instant::now(),
            changed: false,
            known: HashMap::default(),
            pods: Pods::new(options.workloads.kubelet_log_dir.clone()),
            users: Users::default(),
            lists: None,
            holders: Vec::new(),
        }
    }

    pub fn refresh(&mut self) {
        if self.pods.refresh() {
            self.lists = None;
        }
    }

    pub fn set_allocations(&mut self, lists: Vec<allocation::List>) {
        let are_same =
            |known: &Vec<_>| known.iter().map(Arc::as_ptr).eq(lists.iter().map(Arc::as_ptr));
        if !self.lists.as_ref().is_some_and(are_same) {
            let all = lists.iter().flat_map(|list| list.iter());
            self.holders =
                all.map(|one| (one.device.clone(), self.name_holder(&one.holder))).collect();
            self.lists = Some(lists);
        }
    }

    /// Each allocated device or replica, and the workload that holds it.
    pub fn holders(&self) -> &[(Device, Labels)] {
        &self.holders
    }

    pub fn pods(&self) -> &Pods {
        &self.pods
    }

    /// Fails where the driver's PIDs would name the wrong processes, or none.
    pub fn can_see(&self) -> Reading<()> {
        if self.has_host_pids { Ok(()) } else { Err(PRIVATE_PIDS) }
    }

    /// Why this process has no name, if that is something to mend.
    pub fn naming_fault(&self, process: &Process) -> Option<Cause> {
        (matches!(process.owner, Owner::Pod { .. }) && !self.pods.is_readable)
            .then_some(PODS_UNNAMED)
    }

    /// The process that had this PID at `listed` after boot.
    pub fn resolve(&mut self, pid: u32, listed: Duration, now: Instant) -> Reading<Arc<Process>> {
        self.can_see()?;
        let path = self.procfs.join(pid.to_string());
        let inode = fs::metadata(&path)
            .map(|found| (found.ino(), found.ctime_nsec()))
            .map_err(|_| why_unseen(pid))?;
        let cached = self.known.get_mut(&pid).filter(|cached| cached.inode == inode);
        let is_fresh = |cached: &Cached| {
            now - cached.read_at
                < if cached.process.is_named { self.reread } else { self.reread.min(self.forget) }
        };
        let fingerprint = match cached {
            Some(cached) if is_fresh(cached) => {
                cached.listed_at = now;
                return Ok(cached.process.clone());
            }
            _ => fingerprint(&path),
        };
        if let Some(cached) = cached.filter(|cached| cached.process.is_named)
            && fingerprint.is_some()
            && fingerprint == cached.fingerprint
        {
            (cached.read_at, cached.listed_at) = (now, now);
            return Ok(cached.process.clone());
        }
        let before = self.known.remove(&pid).map(|cached| cached.process);
        let process = self.read(path, listed, before.as_ref());
        self.changed |=
            !process.as_ref().ok().zip(before.as_ref()).is_some_and(|(a, b)| Arc::ptr_eq(a, b));
        let process =
            process.map_err(|cause| if cause == HIDDEN { why_unseen(pid) } else { cause })?;
        self.known.insert(
            pid,
            Cached { process: process.clone(), inode, fingerprint, read_at: now, listed_at: now },
        );
        Ok(process)
    }

    /// Every file is opened through one handle on the directory, so all are of one process.
    fn read(
        &mut self,
        path: PathBuf,
        listed: Duration,
        before: Option<&Arc<Process>>,
    ) -> Reading<Arc<Process>> {
        let directory = ProcDir::new_with_root(path).map_err(|_| HIDDEN)?;
        let stat = directory.stat().map_err(|_| HIDDEN)?;
        if stat.starttime as f64 > listed.as_secs_f64() * procfs::ticks_per_second() as f64 {
            return Err(GONE);
        }
        let owner = cgroup::parse(&text_of(&directory, "cgroup").ok_or(HIDDEN)?, &self.sysfs);
        let uid = real_uid(&directory).ok_or(HIDDEN)?;
        let before = before.filter(|before| before.start_ticks == stat.starttime);
        // A process that is exiting has left its cgroups, though the driver may list it for a while.
        if directory.stat().map_err(|_| HIDDEN)?.flags
            & procfs::process::StatFlags::PF_EXITING.bits()
            != 0
        {
            return before.cloned().ok_or(GONE);
        }
        if let Some(same) =
            before.filter(|known| known.is_named && known.owner == owner && known.name == stat.comm)
        {
            return Ok(same.clone());
        }
        let (workload, is_named) = self.name(&owner, uid, stat.ppid);
        Ok(Arc::new(Process {
            start_ticks: stat.starttime,
            name: stat.comm,
            uid,
            workload,
            is_named,
            owner,
        }))
    }

    fn name(&mut self, owner: &Owner, uid: u32, parent: i32) -> (Labels, bool) {
        let labels = match owner {
            Owner::Pod { uid, container_id } => {
                let (pod_uid, container_id) =
                    (uid.clone(), container_id.clone().unwrap_or_default());
                match self.pods.by_id(&container_id) {
                    Some(known) => name::pod(known),
                    None => {
                        return (
                            name::pod(&PodContainer {
                                pod_uid,
                                container_id,
                                ..Default::default()
                            }),
                            false,
                        );
                    }
                }
            }
            Owner::Container { id, rootless: true } => name::container(id, self.users.name(uid)),
            // A cgroup namespace can hide the pod's part of the path.
            Owner::Container { id, .. } => {
                self.pods.by_id(id).map_or_else(|| name::container(id, ""), name::pod)
            }
            Owner::Slurm(Job::Number(job)) => name::slurm_job(job, self.users.name(uid)),
            Owner::Slurm(Job::Sluid(sluid)) => {
                let job = self.job_number(owner, parent);
                return (
                    name::slurm_job(job.as_ref().unwrap_or(sluid), self.users.name(uid)),
                    job.is_some(),
                );
            }
            Owner::Unit(unit) => name::unit(unit, self.users.name(uid)),
            Owner::User => name::user(self.users.name(uid)),
        };
        (labels, true)
    }

    /// From the title of the job's own step daemon, `slurmstepd: [123.batch]`. Only root's is believed.
    fn job_number(&self, job: &Owner, parent: i32) -> Option<String> {
        let open = |pid: i32| ProcDir::new_with_root(self.procfs.join(pid.to_string())).ok();
        let ancestors = std::iter::successors(open(parent), |child| open(child.stat().ok()?.ppid));
        let is_step_daemon = |process: &ProcDir| {
            process.stat().is_ok_and(|stat| stat.comm == "slurmstepd")
                && real_uid(process) == Some(0)
        };
        let daemon = ancestors.take(MOST_ANCESTORS).find(is_step_daemon)?;
        (cgroup::parse(&text_of(&daemon, "cgroup")?, &self.sysfs) == *job).then_some(())?;
        let title = text_of(&daemon, "cmdline")?;
        let (number, _) = title.strip_prefix("slurmstepd: [")?.split_once('.')?;
        number.parse::<u64>().ok().map(|number| number.to_string())
    }

    fn name_holder(&mut self, holder: &Holder) -> Labels {
        match holder {
            Holder::Container(path) => name::pod(&self.pods.by_path(path)),
            Holder::Job { id, uid } => {
                name::slurm_job(id, uid.map_or("", |uid| self.users.name(uid)))
            }
        }
    }

    /// Forgets the processes that no GPU lists any more. Gives those that are left, if they have changed.
    pub fn sweep(&mut self) -> Option<Vec<Member>> {
        let now = Instant::now();
        if now >= self.next_sweep {
            self.next_sweep = now + self.forget / 3;
            self.changed |=
                self.known.extract_if(|_, cached| now - cached.listed_at > self.forget).count() > 0;
        }
        let member = |(pid, cached): (&u32, &Cached)| Member {
            pid: *pid,
            start_ticks: cached.process.start_ticks,
            workload: cached.process.workload.clone(),
        };
        std::mem::take(&mut self.changed).then(|| self.known.iter().map(member).collect())
    }
}

/// Changes when the process is moved or renamed, and costs a fraction of reading it.
fn fingerprint(directory: &Path) -> Option<u64> {
    let (mut hasher, mut buffer) = (DefaultHasher::new(), [0; 4096]);
    for file in ["cgroup", "comm"] {
        let length = File::open(directory.join(file)).ok()?.read(&mut buffer).ok()?;
        (length < buffer.len()).then(|| hasher.write(&buffer[..length]))?;
    }
    Some(hasher.finish())
}

/// Procfs gives the same answer for a process that has ended and one that it hides.
fn why_unseen(pid: u32) -> Cause {
    match i32::try_from(pid).map(|pid| getpgid(Some(Pid::from_raw(pid)))) {
        Ok(Err(Errno::ESRCH)) | Err(_) => GONE,
        _ => HIDDEN,
    }
}

fn text_of(directory: &ProcDir, file: &str) -> Option<String> {
    let mut bytes = Vec::with_capacity(2048);
    directory.open_relative(file).ok()?.read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The directory's owner would be root for any process that has made itself undumpable.
fn real_uid(directory: &ProcDir) -> Option<u32> {
    let status = text_of(directory, "status")?;
    numbers(&status, "\nUid:").next()
}
