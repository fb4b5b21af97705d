//! Bytes with a descriptor attached.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use warpgauge_wire::encode;

/// Appends a short message to `bytes` and sends them without blocking. They arrive whole or not at all.
pub fn send(
    to: &UnixStream,
    mut bytes: Vec<u8>,
    message: &impl Serialize,
    attachment: Option<&OwnedFd>,
) -> io::Result<()> {
    encode(message, &mut bytes).map_err(io::Error::other)?;
    let attachment = attachment.map(AsFd::as_fd);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if attachment.is_some() {
        control.push(SendAncillaryMessage::ScmRights(attachment.as_slice()));
    }
    sendmsg(to, &[IoSlice::new(&bytes)], &mut control, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Only for a peer that is trusted, since closing a descriptor can take for ever.
pub fn receive(from: &UnixStream, into: &mut [u8]) -> io::Result<(usize, Option<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC;
    let received = recvmsg(from, &mut [IoSliceMut::new(into)], &mut control, flags)?;
    let attachment = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok((received.bytes, attachment))
}
