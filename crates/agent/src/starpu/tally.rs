//! The figures of all workers that have not been sent yet.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use warpgauge_wire::daemon::{MAX_SHORT_NAME_BYTES, OTHER};
use warpgauge_wire::{Codelet, Message, Notice, Worker};

pub const MAX_CODELETS: usize = 1024;

#[derive(Clone, Copy, Default)]
pub struct Tasks {
    pub count: u64,
    pub delay: Duration,
    pub length: Duration,
}

impl Tasks {
    pub fn add(&mut self, more: Self) {
        self.count += more.count;
        self.delay += more.delay;
        self.length += more.length;
    }
}

pub struct Tally {
    pub notice: Option<Notice>,
    /// Every name that has ever been sent.
    names: BTreeSet<String>,
    codelets: BTreeMap<String, Tasks>,
    workers: BTreeMap<String, Worker>,
}

impl Tally {
    pub const fn new() -> Self {
        Self {
            notice: None,
            names: BTreeSet::new(),
            codelets: BTreeMap::new(),
            workers: BTreeMap::new(),
        }
    }

    pub fn add_tasks(&mut self, codelet: &[u8], tasks: Tasks) {
        let mut name = short_name(codelet);
        if self.names.len() < MAX_CODELETS {
            self.names.insert(name.clone());
        } else if !self.names.contains(&name) {
            name = OTHER.into();
        }
        self.codelets.entry(name).or_default().add(tasks);
    }

    pub fn add_time(&mut self, worker: &str, executing: Duration, overhead: Duration) {
        let total = self.workers.entry(worker.to_owned()).or_default();
        total.executing += executing;
        total.overhead += overhead;
    }

    pub fn take(&mut self) -> Vec<Message> {
        let codelets = mem::take(&mut self.codelets).into_iter().map(|(name, tasks)| {
            let Tasks { count, delay, length } = tasks;
            Message::Codelet(Codelet { name, tasks: count, delay, length })
        });
        let workers = mem::take(&mut self.workers).into_iter();
        let workers = workers.map(|(name, times)| Message::Worker(Worker { name, ..times }));
        codelets.chain(workers).chain(self.notice.take().map(Message::Notice)).collect()
    }
}

pub fn short_name(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name);
    name[..name.floor_char_boundary(MAX_SHORT_NAME_BYTES)].to_owned()
}
