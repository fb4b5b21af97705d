//! The connection to whoever collects the agent's messages.

use std::io::{self, ErrorKind, Write};
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use warpgauge_wire::{Message, Protocol, encode};

use crate::host;

/// How long a receiver may take no bytes before the agent turns to other things.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Link {
    /// Never closed: the program may have done that, and given the number to a file of its own.
    socket: ManuallyDrop<UnixStream>,
    identity: Option<(u64, u64)>,
    unsent: Vec<u8>,
}

impl Link {
    pub fn connect(path: &Path) -> io::Result<Self> {
        let socket = UnixStream::connect(path)?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Self {
            identity: host::file_identity(socket.as_fd()),
            socket: ManuallyDrop::new(socket),
            unsent: Protocol::REPORT.greeting(),
        })
    }

    /// Whether everything queued has been sent.
    pub fn is_clear(&self) -> bool {
        self.unsent.is_empty()
    }

    pub fn queue(&mut self, messages: impl IntoIterator<Item = Message>) {
        for message in messages {
            // Only a text of absurd length fails to fit, and the others must still go out.
            encode(&message, &mut self.unsent).ok();
        }
    }

    /// Sends as much as the receiver takes. An error means that it is gone.
    pub fn send(&mut self) -> io::Result<()> {
        if host::file_identity(self.socket.as_fd()) != self.identity {
            return Err(ErrorKind::NotConnected.into());
        }
        let mut rest = &self.unsent[..];
        while !rest.is_empty() {
            match self.socket.write(rest) {
                Ok(written) => rest = &rest[written..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        self.unsent = rest.to_vec();
        Ok(())
    }
}
