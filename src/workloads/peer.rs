//! Whose the process at the other end of a Unix socket is. Only the kernel is believed.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;
use std::{fs, io};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt};
use warpgauge_wire::daemon::ProcessId;

use super::name::UNATTRIBUTED;
pub use super::resolver::GONE;
use super::resolver::{PRIVATE_PIDS, Resolver};
use crate::cli::CollectOptions;
use crate::clock;
use crate::metrics::Labels;
use crate::reading::{Cause, Reading};

const OTHER_USER: Cause = Cause::absence("other_user", "");

/// Someone who can start any number of workloads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tenant {
    User(u32),
    Namespace(Arc<str>),
    /// A container that root has started, or a pod that has no name.
    Alone(Arc<str>),
}

pub struct Peer {
    pub workload: Labels,
    pub tenant: Tenant,
    /// Effective, when it connected.
    pub uid: u32,
    pub process: Reading<PeerProcess>,
}

pub struct PeerProcess {
    pid: u32,
    start_ticks: u64,
    workload: Labels,
    /// The user by whom `workload` was named.
    named_for: u32,
    /// Real, effective, saved and for the file system.
    uids: Vec<u32>,
    /// In each PID namespace, from that of procfs inwards.
    pids: Vec<u32>,
    cgroup: String,
    /// The user in whose slice it is. It may run under any of that user's subordinate IDs.
    login: Option<u32>,
}

impl PeerProcess {
    /// In a PID namespace below that of procfs.
    fn is_nested(&self) -> bool {
        self.pids.len() > 1
    }

    /// Whoever connects could pass the socket on, and then become root by starting `sudo`.
    fn unless_other_than(self, uid: u32) -> Reading<Self> {
        if uid == self.named_for || uid == 0 { Ok(self) } else { Err(OTHER_USER) }
    }

    fn container(&self) -> Option<&str> {
        self.workload.get("container_id").or(self.workload.get("pod_uid"))
    }
}

impl Peer {
    fn new(uid: u32, process: Reading<PeerProcess>) -> Self {
        let mut peer =
            Self { workload: Labels::default(), tenant: Tenant::User(uid), uid, process };
        let known = peer.process.as_ref().ok();
        peer.tenant = Tenant::User(known.and_then(|process| process.login).unwrap_or(uid));
        peer.rename(known.map_or(&*UNATTRIBUTED, |process| &process.workload).clone());
        peer
    }

    fn rename(&mut self, workload: Labels) {
        let container = workload.get("container_id").filter(|_| workload.get("user").is_none());
        if let Some(namespace) = workload.get("namespace") {
            self.tenant = Tenant::Namespace(namespace.into());
        } else if let Some(id) = workload.get("pod_uid").or(container) {
            self.tenant = Tenant::Alone(id.into());
        }
        self.workload = workload;
    }

    #[cfg(test)]
    pub fn example(uid: u32, unit: &str) -> Self {
        Self { workload: super::name::unit(unit, &uid.to_string()), ..Self::new(uid, Err(GONE)) }
    }
}

pub struct Peers {
    resolver: Resolver,
    procfs: PathBuf,
    has_host_pids: bool,
}

impl Peers {
    pub fn new(options: &CollectOptions) -> Self {
        let has_host_pids = Resolver::new(options).can_see().is_ok();
        // A peer's PID is one of our own namespace, so any procfs that knows us by ours will do.
        let own_entry = fs::read_link(options.procfs.join("self"));
        let mut options = options.clone();
        options.workloads.trust_pids |=
            own_entry.is_ok_and(|entry| entry.as_os_str() == &*std::process::id().to_string());
        Self { resolver: Resolver::new(&options), procfs: options.procfs, has_host_pids }
    }

    pub fn refresh(&mut self) {
        self.resolver.refresh();
        self.resolver.sweep();
    }

    pub fn of_stream(&mut self, stream: &UnixStream, now: Instant) -> io::Result<Peer> {
        let credentials = getsockopt(stream, sockopt::PeerCredentials)?;
        let uid = credentials.uid();
        // The one who connected may have ended since, and left its PID to another.
        let is_the_one = || match getsockopt(stream, sockopt::PeerPidfd) {
            Ok(pidfd) => is_running(&pidfd),
            // Before Linux 6.5, only its start and its user can be checked.
            Err(error) => error == Errno::ENOPROTOOPT,
        };
        let process = self.read(credentials.pid().cast_unsigned(), now);
        let process = process.and_then(|it| is_the_one().then_some(it).ok_or(GONE));
        Ok(Peer::new(uid, process.and_then(|it| it.unless_other_than(uid))))
    }

    /// The peer's process as it is now, if that is the one that is `wanted`.
    pub fn reread_if(
        &mut self,
        peer: &Peer,
        wanted: &ProcessId,
        now: Instant,
    ) -> Option<PeerProcess> {
        let is_it = |process: &PeerProcess| {
            process.start_ticks == wanted.start_ticks && process.pids.ends_with(&wanted.pids)
        };
        let known = peer.process.as_ref().ok().filter(|it| is_it(it) && !wanted.pids.is_empty())?;
        self.read(known.pid, now).ok().filter(is_it)
    }

    fn read(&mut self, pid: u32, now: Instant) -> Reading<PeerProcess> {
        // The kernel gives 0 for a process outside our PID namespace.
        (pid != 0).then_some(()).ok_or(PRIVATE_PIDS)?;
        let asked = clock::since_boot();
        let files = ["status", "cgroup"].map(|file| {
            let bytes = fs::read(self.procfs.join(format!("{pid}/{file}")));
            bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        });
        // It refuses a process that has started since, so the files are this one's.
        let process = self.resolver.resolve(pid, asked, now)?;
        let [Ok(status), Ok(cgroup)] = files else { return Err(GONE) };
        let slice = cgroup.split_once("/user.slice/user-").and_then(|(_, it)| it.split_once('.'));
        Ok(PeerProcess {
            pid,
            start_ticks: process.start_ticks,
            workload: process.workload.clone(),
            named_for: process.uid,
            uids: numbers(&status, "\nUid:").collect(),
            pids: numbers(&status, "\nNSpid:").collect(),
            cgroup: cgroup.clone(),
            login: slice.and_then(|(uid, _)| uid.parse().ok()).filter(|_| {
                // A container may name the cgroups below its own as it likes.
                process.workload.get("user").is_some()
                    && process.workload.get("slurm_job").is_none()
            }),
        })
    }

    /// Notes that its process has ended or belongs to another workload now. True if so.
    pub fn follow(&mut self, peer: &mut Peer, now: Instant) -> bool {
        let Ok(known) = &peer.process else { return false };
        match self.resolver.resolve(known.pid, clock::since_boot(), now) {
            Ok(process) if process.start_ticks != known.start_ticks => peer.process = Err(GONE),
            Ok(process) if process.workload != peer.workload => {
                let moved = self.read(known.pid, now).and_then(|it| it.unless_other_than(peer.uid));
                let Ok(moved) = moved else { return false };
                *peer = Peer::new(peer.uid, Ok(moved));
                self.awaits_name(peer);
            }
            Err(GONE) => peer.process = Err(GONE),
            Ok(_) | Err(_) => return false,
        }
        true
    }

    /// Names its pod if that can be done by now, even if the process has ended. True if it may be later.
    pub fn awaits_name(&mut self, peer: &mut Peer) -> bool {
        let labels = &peer.workload;
        let is_nameless = labels.get("pod_uid").is_some() && labels.get("pod").is_none();
        let Some(id) = labels.get("container_id").filter(|_| is_nameless) else { return false };
        self.resolver.refresh();
        let pods = self.resolver.pods();
        let named = pods.by_id(id).map(super::name::pod);
        named.map(|named| peer.rename(named)).is_none() && pods.is_readable
    }

    /// For the job's owner, unless in another container, and for the host's root.
    pub fn may_inspect(&self, uid: u32, asker: &PeerProcess, job: &PeerProcess) -> bool {
        let is_on_host = self.has_host_pids && asker.container().is_none() && !asker.is_nested();
        let is_within_reach = match asker.container() {
            Some(own) => Some(own) == job.container(),
            // A container of a kind that has no known name.
            None if asker.is_nested() => job.is_nested() && asker.cgroup == job.cgroup,
            None => true,
        };
        let is_owner = !job.uids.is_empty() && job.uids.iter().all(|owner| *owner == uid);
        (is_owner && is_within_reach) || (uid == 0 && is_on_host)
    }
}

fn is_running(pidfd: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(pidfd.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(0)
}

/// Those on the line that begins with `key`.
pub fn numbers<'a>(text: &'a str, key: &str) -> impl Iterator<Item = u32> + use<'a> {
    let line = text.split_once(key).and_then(|(_, rest)| rest.lines().next());
    line.unwrap_or_default().split_whitespace().filter_map(|number| number.parse().ok())
}
