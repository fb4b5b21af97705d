//! Asks the daemon for a stream from a process's agent.

use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use warpgauge_wire::daemon::{
    Denial, MAX_PROFILE_LENGTH, ProcessId, ProfileAnswer, ProfileOrder, ProfileRequest, SOCKET,
};
use warpgauge_wire::{Protocol, decode};

use super::passing::{receive, send};
use crate::workloads::peer::numbers;

/// The daemon may wait for a pod's name, and then for its cupti collector.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Granted {
    pub report: UnixStream,
    /// The profile counts as running until this is closed.
    pub daemon: UnixStream,
}

pub fn ask(runtime_dir: &Path, pid: Pid, order: ProfileOrder) -> Result<Granted> {
    if order.length > MAX_PROFILE_LENGTH {
        bail!(explain(Denial::TooLong, pid));
    }
    let request = ProfileRequest { process: identify(pid)?, order };
    let path = runtime_dir.join(SOCKET);
    let daemon = UnixStream::connect(&path).with_context(|| {
        format!(
            "cannot reach the daemon at {} (is it running with its agents collector, and in a \
             container, is that folder mounted?)",
            path.display()
        )
    })?;
    daemon.set_read_timeout(Some(PATIENCE))?;
    let mut bytes = [0; 64];
    let answered = send(&daemon, Protocol::PROFILE.greeting(), &request, None)
        .and_then(|()| receive(&daemon, &mut bytes));
    let (length, report) = match answered.map_err(|error: io::Error| error.kind()) {
        Err(ErrorKind::WouldBlock) => bail!("the daemon has not answered"),
        answered => answered.unwrap_or_default(),
    };
    match (decode::<ProfileAnswer>(&mut &bytes[..length]), report) {
        (Ok(Some(Ok(()))), Some(report)) => Ok(Granted { report: report.into(), daemon }),
        (Ok(Some(Err(denial))), _) => bail!(explain(denial, pid)),
        _ => bail!(
            "the daemon hung up: it is of another version, or has too many connections \
             (warpgauge_agent_refusals_total says which)"
        ),
    }
}

/// The pidfd says under which number `/proc` has the process, since that may be another namespace's.
fn identify(pid: Pid) -> Result<ProcessId> {
    let pidfd = pidfd_open(pid, PidfdFlags::empty()).map_err(|error| match error {
        Errno::SRCH => anyhow!("there is no process {pid}"),
        Errno::INVAL | Errno::NOENT => anyhow!("{pid} is a thread; give the PID of its process"),
        _ => anyhow!("cannot open process {pid} (pidfd_open came with Linux 5.3): {error}"),
    })?;
    let read = || {
        let about =
            std::fs::read_to_string(format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd())).ok()?;
        let number = numbers(&about, "\nPid:").next()?;
        let start_ticks =
            procfs::process::Process::new(number.cast_signed()).ok()?.stat().ok()?.starttime;
        let status = std::fs::read(format!("/proc/{number}/status")).ok()?;
        let pids = numbers(&String::from_utf8_lossy(&status), "\nNSpid:").collect();
        Some(ProcessId { pids, start_ticks })
    };
    read().with_context(|| format!("process {pid} has ended, or /proc does not show it"))
}

fn explain(denial: Denial, pid: Pid) -> String {
    match denial {
        Denial::TooLong => {
            format!("a profile lasts at most {}", humantime::format_duration(MAX_PROFILE_LENGTH))
        }
        Denial::Unseen => "the daemon cannot tell who is asking; it must run in the host's PID \
                           namespace and see other users' processes"
            .into(),
        Denial::NotPermitted => format!(
            "not permitted: only the owner of process {pid}, on the host or in its own container, \
             and the host's root may profile it"
        ),
        Denial::NoAgent => format!(
            "process {pid} has no agent that is connected to the daemon. Start the job with \
             CUDA_INJECTION64_PATH set to the file that `warpgauge install-agent DIR` writes. The \
             agent connects once the process uses CUDA; under a launcher, give a worker's PID"
        ),
        Denial::MonitorHeld => {
            "the daemon's cupti collector has not let go of the GPU; try again, or without -s"
                .into()
        }
        Denial::NotDelivered => {
            format!("the agent in process {pid} is not taking orders; is the process stopped?")
        }
    }
}
