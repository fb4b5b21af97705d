//! The agent's end of the daemon's socket. Nothing here waits, whatever has become of the daemon.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use warpgauge_wire::daemon::{Bulletin, Obstacle, ProfileOrder, REPORT_PERIOD};
use warpgauge_wire::{Mode, Protocol, decode};

use crate::digest::{Digest, ShortNames};
use crate::driver;
use crate::link::{Link, Waiting};
use crate::session::Session;

const RETRY: Duration = Duration::from_secs(1);
/// So that a new job shows soon.
const FIRST_REPORT: Duration = Duration::from_secs(1);

pub type Status = (Mode, Option<Obstacle>);

pub struct Uplink {
    session: &'static Session,
    link: Option<Link>,
    /// Of the next attempt to connect, or of the next report.
    due: Instant,
    told: Option<Status>,
    pub digest: Digest,
    names: ShortNames,
}

impl Uplink {
    pub fn new(session: &'static Session) -> Self {
        let mut uplink = Self {
            session,
            link: None,
            due: Instant::now(),
            told: None,
            digest: Digest::default(),
            names: ShortNames::default(),
        };
        uplink.connect();
        uplink
    }

    fn connect(&mut self) {
        let path = &self.session.settings.daemon;
        self.link = Link::connect(path, Protocol::DAEMON, Waiting::Never).ok();
        self.due = Instant::now() + if self.link.is_some() { FIRST_REPORT } else { RETRY };
        self.told = None;
    }

    /// A daemon that has left a report unread for a whole period is not listening.
    pub fn is_heard(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.is_clear() || Instant::now() < self.due)
    }

    /// Reconnects, and gives an order that has come.
    pub fn listen(&mut self) -> Option<(ProfileOrder, OwnedFd)> {
        if self.link.is_none() && Instant::now() >= self.due {
            self.connect();
        }
        let mut bytes = [0; 256];
        let received = self.link.as_ref()?.receive(&mut bytes);
        let (length, socket) = received.inspect_err(|_| self.hang_up()).ok()??;
        Some((decode(&mut &bytes[..length]).ok()??, socket))
    }

    fn hang_up(&mut self) {
        (self.link, self.due) = (None, Instant::now() + RETRY);
    }

    /// Sends what is due, or with `is_last` all that there is.
    pub fn tell(&mut self, status: Status, is_last: bool) {
        let Some(link) = &mut self.link else {
            // A new daemon would take what happened in its absence for a burst.
            return self.digest.take(&self.names, |_| None, |_| {});
        };
        if self.told.replace(status) != Some(status) {
            link.queue(&Bulletin::Status { mode: status.0, obstacle: status.1 });
        }
        if is_last || (link.is_clear() && Instant::now() >= self.due) {
            self.due = Instant::now() + REPORT_PERIOD;
            let new = self.session.ledger.lock().names.after(self.names.count());
            new.iter().for_each(|(_, mangled)| self.names.push(mangled));
            self.digest.take(&self.names, driver::uuid, |bulletin| link.queue(&bulletin));
        }
        if link.send(Waiting::Never).is_err() {
            self.hang_up();
        }
    }
}
