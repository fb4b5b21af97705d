//! One peer's stream, from bytes to messages.

use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::io::Errno;
use rustix::net::RecvFlags;
use warpgauge_wire::daemon::{Bulletin, Obstacle, ProfileRequest};
use warpgauge_wire::{FrameError, MAX_FRAME_BYTES, Mode, Protocol, decode};

use super::limits::Refusal;
use super::profiles::Errand;
use crate::workloads::peer::Peer;

/// Room for the start of a message that has been kept, and for a good read after it.
pub const BUFFER_BYTES: usize = 3 * MAX_FRAME_BYTES;

pub struct Connection {
    pub stream: UnixStream,
    pub peer: Peer,
    pub since: Instant,
    pub decoder: Decoder,
    /// An agent's last word on itself.
    pub status: Option<(Mode, Option<Obstacle>)>,
    pub errand: Option<Errand>,
    /// It is not read until then. What it sends meanwhile waits in the kernel, and then in the agent.
    pub parked_until: Option<Instant>,
}

pub enum Received {
    /// So many bytes at the start of the buffer.
    Bytes(usize),
    Nothing,
    End,
}

impl Connection {
    pub fn new(stream: UnixStream, peer: Peer, since: Instant) -> Self {
        let decoder = Decoder::default();
        Self { stream, peer, since, decoder, status: None, errand: None, parked_until: None }
    }

    /// It does not wait for bytes, and lets the kernel throw away any descriptor that comes along.
    pub fn receive(&self, buffer: &mut [u8]) -> Received {
        let kept = self.decoder.unfinished.len();
        match rustix::net::recv(&self.stream, &mut buffer[kept..], RecvFlags::DONTWAIT) {
            Ok((bytes @ 1.., _)) => {
                buffer[..kept].copy_from_slice(&self.decoder.unfinished);
                Received::Bytes(kept + bytes)
            }
            Err(Errno::AGAIN | Errno::INTR) => Received::Nothing,
            Ok(_) | Err(_) => Received::End,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Message<'a> {
    Bulletin(Bulletin<'a>),
    Request(ProfileRequest),
}

#[derive(Default)]
pub struct Decoder {
    expects: Expected,
    /// The start of a message. It has no memory while it is empty, which it nearly always is.
    pub unfinished: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
enum Expected {
    #[default]
    Greeting,
    Status,
    Bulletin,
    Request,
    Nothing,
}

impl Decoder {
    /// Takes the next message off `bytes`. If that is not whole, keeps what there is of it.
    pub fn next<'a>(&mut self, bytes: &mut &'a [u8]) -> Result<Option<Message<'a>>, Refusal> {
        let message = self.take(bytes).map_err(|error| match error {
            FrameError::Version { .. } => Refusal::Version,
            FrameError::TooLong(_) => Refusal::TooLong,
            _ => Refusal::Malformed,
        })?;
        if message.is_none() {
            self.unfinished = bytes.to_vec();
        }
        Ok(message)
    }

    fn take<'a>(&mut self, bytes: &mut &'a [u8]) -> Result<Option<Message<'a>>, FrameError> {
        match self.expects {
            Expected::Greeting => {
                let &[magic, version, ..] = bytes.as_chunks().0 else { return Ok(None) };
                self.expects = match Protocol::PROFILE.check([magic, version]) {
                    Err(FrameError::NotAnAgent) => {
                        Protocol::DAEMON.check([magic, version]).map(|()| Expected::Status)
                    }
                    checked => checked.map(|()| Expected::Request),
                }?;
                *bytes = &bytes[magic.len() + version.len()..];
                self.take(bytes)
            }
            Expected::Status => match decode(bytes)? {
                Some(status @ Bulletin::Status { .. }) => {
                    self.expects = Expected::Bulletin;
                    Ok(Some(Message::Bulletin(status)))
                }
                Some(_) => Err(FrameError::NotAnAgent),
                None => Ok(None),
            },
            Expected::Bulletin => Ok(decode(bytes)?.map(Message::Bulletin)),
            Expected::Request => {
                let request = decode(bytes)?.inspect(|_| self.expects = Expected::Nothing);
                Ok(request.map(Message::Request))
            }
            Expected::Nothing if bytes.is_empty() => Ok(None),
            Expected::Nothing => Err(FrameError::NotAnAgent),
        }
    }
}
