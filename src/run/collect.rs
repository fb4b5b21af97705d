//! The socket on which the agents of a program report.

use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt};
use socket2::SockRef;
use tempfile::NamedTempFile;

use super::profile::{Profile, STACK_BYTES};
use super::timeline;

pub struct Collector {
    listener: NamedTempFile<UnixListener>,
    acceptor: JoinHandle<Vec<Weak<UnixStream>>>,
    profiles: mpsc::Receiver<Profile>,
}

impl Collector {
    pub fn listen(folder: &Path) -> Result<Self> {
        let listener = tempfile::Builder::new()
            .prefix("run-")
            .make_in(folder, |path| UnixListener::bind(path));
        let listener = listener.with_context(|| {
            format!("cannot listen in {} (TMPDIR names another place)", folder.display())
        })?;
        let (finished, profiles) = mpsc::channel();
        let acceptor = {
            let listener = listener.as_file().try_clone()?;
            thread::Builder::new().spawn(move || accept(&listener, &finished))?
        };
        Ok(Self { listener, acceptor, profiles })
    }

    pub fn socket(&self) -> &Path {
        self.listener.path()
    }

    /// Reads what has been sent so far. A process that lives on is not waited for: its agent finds
    /// the socket closed, and stops tracing.
    pub fn finish(self) -> Vec<Profile> {
        SockRef::from(self.listener.as_file()).shutdown(Shutdown::Read).ok();
        let connections = self.acceptor.join().unwrap_or_default();
        for connection in connections.iter().filter_map(Weak::upgrade) {
            connection.shutdown(Shutdown::Read).ok();
        }
        let mut profiles: Vec<_> = self.profiles.into_iter().collect();
        profiles.sort_by_key(|profile| profile.pid);
        profiles
    }
}

/// Ends when the listener is shut down and its queue is empty.
fn accept(listener: &UnixListener, finished: &mpsc::Sender<Profile>) -> Vec<Weak<UnixStream>> {
    let room_for_spans = Arc::new(AtomicUsize::new(timeline::MAX_SPANS));
    let mut connections = Vec::new();
    loop {
        match listener.accept() {
            Ok((connection, _)) => {
                let connection = Arc::new(connection);
                connections.push(Arc::downgrade(&connection));
                let (finished, room) = (finished.clone(), room_for_spans.clone());
                thread::Builder::new()
                    .stack_size(STACK_BYTES)
                    .spawn(move || finished.send(read(&connection, &room)).ok())
                    .ok();
            }
            // Out of descriptors, until an agent ends.
            Err(error)
                if error.raw_os_error() == Some(Errno::EMFILE as i32) && is_open(listener) =>
            {
                thread::sleep(Duration::from_millis(100));
            }
            Err(_) => return connections,
        }
    }
}

fn is_open(listener: &UnixListener) -> bool {
    let shut = PollFlags::from_bits_retain(nix::libc::POLLRDHUP);
    poll(&mut [PollFd::new(listener.as_fd(), shut)], PollTimeout::ZERO) == Ok(0)
}

fn read(connection: &UnixStream, room_for_spans: &AtomicUsize) -> Profile {
    let peer = getsockopt(connection, sockopt::PeerCredentials);
    let mut profile = Profile::new(peer.map_or(0, |peer| peer.pid()));
    profile.read(connection, room_for_spans);
    profile
}
