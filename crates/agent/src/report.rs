//! The stream of messages from which `run` or `profile` makes its report.

use std::io;

use warpgauge_wire::{Device, Message, Notice, Usage};

use crate::link::{Link, Waiting};
use crate::session::Session;
use crate::usage::Reading;
use crate::{driver, host};

pub struct Report {
    link: Link,
    start: Reading,
    /// Once it no longer changes.
    final_usage: Option<Usage>,
    names_sent: usize,
    has_gpus: bool,
}

impl Report {
    pub fn new(mut link: Link, start: Reading) -> Self {
        // The greeting, which would hold the first figures back.
        link.send(Waiting::Never).ok();
        Self { link, start, final_usage: None, names_sent: 0, has_gpus: false }
    }

    pub fn restart_clock(&mut self) {
        self.start = Reading::now();
    }

    pub fn stop_clock(&mut self) {
        self.final_usage = Some(Reading::now().since(&self.start));
    }

    pub fn is_clear(&self) -> bool {
        self.link.is_clear()
    }

    /// Whether the receiver has gone, or has shut its sending side to ask for an early end.
    pub fn is_unwanted(&self) -> bool {
        self.link.receive(&mut [0]).is_err()
    }

    /// Queues what the receiver must know to understand all that the ledger has held so far.
    pub fn introduce(&mut self, session: &Session) {
        if session.has_cuda() && !std::mem::replace(&mut self.has_gpus, true) {
            driver::devices().filter_map(describe).for_each(|gpu| self.queue(&gpu));
        }
        let names = session.ledger.lock().names.after(self.names_sent);
        self.names_sent += names.len();
        for (kernel, mangled) in names {
            self.queue(&Message::KernelName { kernel, mangled });
        }
        let usage = self.final_usage.unwrap_or_else(|| Reading::now().since(&self.start));
        let panic = host::first_panic().map(|text| Message::Notice(Notice::Panicked(text)));
        for message in [process_name(), Some(Message::Usage(usage)), panic].iter().flatten() {
            self.queue(message);
        }
    }

    pub fn queue(&mut self, message: &Message) {
        self.link.queue(message);
    }

    /// An error means that the receiver is gone.
    pub fn send(&mut self, waiting: Waiting) -> io::Result<()> {
        self.link.send(waiting)
    }

    pub fn refuse(&mut self, why: Notice) {
        self.queue(&Message::Notice(why));
        self.finish();
    }

    pub fn finish(&mut self) {
        self.queue(&Message::Finished);
        self.send(Waiting::WhileBytesMove).ok();
    }
}

fn describe(device: Device) -> Option<Message> {
    Some(Message::Gpu { device, uuid: driver::uuid_text(device)?, model: driver::model(device)? })
}

fn process_name() -> Option<Message> {
    let name = std::fs::read("/proc/self/comm").ok()?;
    let name = String::from_utf8_lossy(name.trim_ascii_end());
    Some(Message::ProcessName(name.into_owned()))
}
