//! A connection to the daemon, or to whoever collects a report.

use std::io::{self, ErrorKind, IoSliceMut};
use std::mem::{self, MaybeUninit};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, SocketAddrUnix,
    SocketFlags, SocketType,
};
use serde::Serialize;
use warpgauge_wire::{Protocol, encode};

/// How long a patient sender lets the receiver take no bytes.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Link {
    socket: Option<OwnedFd>,
    /// The program may close the descriptor, and give its number to a file of its own.
    identity: (u64, u64),
    unsent: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waiting {
    Never,
    WhileBytesMove,
}

fn identity(file: &OwnedFd) -> io::Result<(u64, u64)> {
    let status = rustix::fs::fstat(file)?;
    Ok((status.st_dev, status.st_ino))
}

impl Link {
    pub fn connect(path: &Path, protocol: Protocol, waiting: Waiting) -> io::Result<Self> {
        // A listener that has stopped accepting would block the call.
        let mut flags = SocketFlags::CLOEXEC;
        flags.set(SocketFlags::NONBLOCK, waiting == Waiting::Never);
        let socket =
            rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        rustix::net::connect(&socket, &SocketAddrUnix::new(path)?)?;
        Self::over(&socket, protocol)
    }

    pub fn over(socket: &OwnedFd, protocol: Protocol) -> io::Result<Self> {
        // A program that has closed its standard streams may still write to them.
        let socket = rustix::io::fcntl_dupfd_cloexec(socket, 3)?;
        rustix::io::ioctl_fionbio(&socket, false)?;
        set_socket_timeout(&socket, Timeout::Send, Some(PATIENCE))?;
        Ok(Self { identity: identity(&socket)?, socket: Some(socket), unsent: protocol.greeting() })
    }

    fn socket(&self) -> io::Result<&OwnedFd> {
        let is_ours = |socket: &&OwnedFd| identity(socket).is_ok_and(|it| it == self.identity);
        self.socket.as_ref().filter(is_ours).ok_or(ErrorKind::NotConnected.into())
    }

    /// Whether everything queued has been sent.
    pub fn is_clear(&self) -> bool {
        self.unsent.is_empty()
    }

    pub fn queue(&mut self, message: &impl Serialize) {
        // Only a text of absurd length fails to fit, and the others must still go out.
        encode(message, &mut self.unsent).ok();
    }

    /// Sends as much as the receiver takes. An error means that it is gone.
    pub fn send(&mut self, waiting: Waiting) -> io::Result<()> {
        let mut flags = SendFlags::NOSIGNAL;
        flags.set(SendFlags::DONTWAIT, waiting == Waiting::Never);
        let mut rest = &self.unsent[..];
        while !rest.is_empty() {
            match rustix::net::send(self.socket()?, rest, flags) {
                Ok(written) => rest = &rest[written..],
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => break,
                Err(error) => return Err(error.into()),
            }
        }
        self.unsent = rest.to_vec();
        Ok(())
    }

    /// Fills the start of `bytes` with what has come, if anything, and gives the descriptor that
    /// came with it. An error means that the peer is gone.
    pub fn receive(&self, bytes: &mut [u8]) -> io::Result<Option<(usize, OwnedFd)>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let parts = &mut [IoSliceMut::new(bytes)];
        let length = match rustix::net::recvmsg(self.socket()?, parts, &mut attached, flags) {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
            Ok(received) if received.bytes == 0 => return Err(ErrorKind::UnexpectedEof.into()),
            received => received?.bytes,
        };
        Ok(attached.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => Some((length, descriptors.next()?)),
            _ => None,
        }))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        match self.socket() {
            // Forked children hold copies, which would keep the peer from seeing the end.
            Ok(socket) => _ = rustix::net::shutdown(socket, rustix::net::Shutdown::Write),
            Err(_) => mem::forget(self.socket.take()),
        }
    }
}
