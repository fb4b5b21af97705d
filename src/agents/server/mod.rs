//! The thread's loop: waits for the sockets, and keeps its own appointments.

mod door;
mod prod;
mod reading;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Instant;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use warpgauge_wire::Mode;
use warpgauge_wire::daemon::Obstacle;

use super::SPEC;
use super::book::{Book, Rules};
use super::connection::Connection;
use super::limits::{Rates, Refusal};
use super::places::Places;
use super::socket::Socket;
use crate::engine::Shared;
use crate::metrics::Output;
use crate::snapshot::Report;
use crate::workloads::peer::{GONE, Peers};

crate::metrics! {
    /// The workload's processes whose agent is connected. The label obstacle, if there is one,
    /// says why they do not trace: bad_settings, no_cupti, other_profiler or failed.
    PROCESSES: Gauge "gpu_agent_processes" per "workload without GPU" by "mode", "obstacle";
    /// Connections on the agents' socket.
    CONNECTIONS: Gauge "warpgauge_agent_connections" per "node";
    /// Series that count towards --agents.max-named-series.
    NAMED_SERIES: Gauge "warpgauge_agent_named_series" per "node";
    /// Connections and messages on the agents' socket that were refused or, for their rate, put off.
    REFUSALS: Counter "warpgauge_agent_refusals_total" per "node" by "reason";
}

/// The listener's number among the connections.
const LISTENER: u64 = 0;

pub struct Server {
    shared: Arc<Shared>,
    socket: Socket,
    epoll: OwnedFd,
    /// By a number that rises with each.
    connections: BTreeMap<u64, Connection>,
    last_number: u64,
    /// Made for the first connection.
    buffer: Vec<u8>,
    unfinished_bytes: usize,
    peers: Peers,
    places: Places,
    rates: Rates,
    book: Book,
    refusals: [u64; Refusal::NAMES.len()],
    /// Series on the connections, until those change.
    census: Option<Arc<Output>>,
    /// When a parked connection or a profile next needs a look.
    next_look: Appointment,
    next_report: Appointment,
    next_sweep: Appointment,
}

#[derive(Default)]
struct Appointment(Option<Instant>);

impl Appointment {
    fn no_later_than(&mut self, time: Instant) {
        self.0 = Some(self.0.map_or(time, |earlier| earlier.min(time)));
    }

    fn take_if_due(&mut self, now: Instant) -> bool {
        self.0.take_if(|time| *time <= now).is_some()
    }
}

impl Server {
    pub fn new(socket: Socket, shared: &Arc<Shared>) -> io::Result<Self> {
        let mut server = Self {
            shared: shared.clone(),
            socket,
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
            connections: BTreeMap::new(),
            last_number: LISTENER,
            buffer: Vec::new(),
            unfinished_bytes: 0,
            peers: Peers::new(&shared.options),
            places: Places::default(),
            rates: Rates::default(),
            book: Book::new(Rules::of(&shared.options)),
            refusals: Default::default(),
            census: None,
            next_look: Appointment::default(),
            next_report: Appointment::default(),
            next_sweep: Appointment::default(),
        };
        server.watch(&server.socket.0, LISTENER)?;
        server.report(Instant::now());
        Ok(server)
    }

    fn watch(&self, source: &impl AsFd, number: u64) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, source, EventData::new_u64(number), EventFlags::IN)?)
    }

    /// Sleeps until there is something to do.
    pub fn wait(&self, ready: &mut Vec<Event>) {
        let next = [&self.next_look, &self.next_report, &self.next_sweep].map(|next| next.0);
        let left = next.into_iter().flatten().min().map(|at| at.duration_since(Instant::now()));
        let timeout = left.and_then(|left| left.try_into().ok());
        ready.clear();
        // It fails only for a signal, and then nothing is ready.
        let _ = epoll::wait(&self.epoll, spare_capacity(ready), timeout.as_ref());
    }

    pub fn turn(&mut self, ready: &[Event]) {
        for event in ready {
            match event.data.u64() {
                LISTENER => self.accept(),
                number => self.read(number, Instant::now()),
            }
        }
        let now = Instant::now();
        if !ready.is_empty() {
            self.next_report.no_later_than(now + self.shared.options.interval);
            self.next_sweep.no_later_than(now + self.shared.options.slow_interval);
        }
        if self.next_look.take_if_due(now) {
            self.look(now);
        }
        let must_sweep = self.next_sweep.take_if_due(now);
        if must_sweep {
            self.sweep(now);
        }
        if self.next_report.take_if_due(now) || must_sweep {
            self.report(now);
        }
    }

    fn refuse(&mut self, refusal: Refusal) {
        self.refusals[refusal as usize] += 1;
        self.census = None;
    }

    fn close(&mut self, number: u64, refusal: Option<Refusal>) {
        if let Some(connection) = self.connections.remove(&number) {
            // A child process that is being started may hold a copy, which would keep it in the set.
            let _ = epoll::delete(&self.epoll, &connection.stream);
            self.unfinished_bytes -= connection.decoder.unfinished.len();
            self.census = None;
            refusal.into_iter().for_each(|refusal| self.refuse(refusal));
            prod::during(|| drop(connection));
        }
    }

    /// Attends to parked connections and to profiles.
    fn look(&mut self, now: Instant) {
        let needs_one = |it: &Connection| it.parked_until.is_some() || it.errand.is_some();
        let numbers = self.connections.iter().filter(|(_, it)| needs_one(it));
        for number in numbers.map(|(number, _)| *number).collect::<Vec<_>>() {
            self.unpark_if_due(number, now);
            self.advance_errand(number, now);
        }
    }

    /// Follows processes that have ended, moved or been named, and drops what is over.
    fn sweep(&mut self, now: Instant) {
        let mut silent = Vec::new();
        self.peers.refresh();
        for (number, connection) in &mut self.connections {
            if self.peers.follow(&mut connection.peer, now) {
                self.census = None;
            }
            // A child may have kept the socket of an agent that has ended.
            if connection.peer.process.as_ref().is_err_and(|cause| *cause == GONE) {
                let _ = connection.stream.shutdown(Shutdown::Read);
            }
            let has_spoken = connection.status.is_some() || connection.errand.is_some();
            if !has_spoken && connection.parked_until.is_none() && door::is_overdue(connection, now)
            {
                silent.push(*number);
            }
        }
        silent.into_iter().for_each(|number| self.close(number, Some(Refusal::Silent)));
        self.rates.forget_settled(now);

        let traces = |it: &&Connection| it.status.is_some_and(|(mode, _)| mode != Mode::Dormant);
        let tracing = self.connections.values().filter(traces).map(|it| &it.peer.workload);
        let tracing: BTreeSet<_> = tracing.collect();
        let named_series = self.book.named_series();
        self.book.tidy(|workload| tracing.contains(workload), now);
        self.census.take_if(|_| self.book.named_series() != named_series);
        if !(self.connections.is_empty() && self.book.is_empty()) {
            self.next_sweep.no_later_than(now + self.shared.options.slow_interval);
        }
    }

    fn report(&mut self, now: Instant) {
        let census = self.census.take().unwrap_or_else(|| Arc::new(self.take_census()));
        let parts = self.book.outputs(now).chain([self.census.insert(census).clone()]);
        let mut report = Report::new(SPEC.name, None, parts.collect());
        let options = &self.shared.options;
        // Looking up a user's name can block.
        report.expires = self.next_sweep.0.map(|next| next + 2 * options.call_timeout);
        self.shared.store.publish([report]);
        if self.book.has_news() {
            self.next_report.no_later_than(now + options.interval);
        }
    }

    fn take_census(&self) -> Output {
        let mut out = Output::default();
        let mut agents = BTreeMap::<_, u32>::new();
        for connection in self.connections.values() {
            let Some(status) = connection.status else { continue };
            *agents.entry((&connection.peer.workload, status)).or_default() += 1;
            connection.peer.process.as_ref().map_err(|cause| out.note(*cause)).ok();
        }
        for ((workload, (mode, obstacle)), count) in agents {
            let tags = (mode.name(), obstacle.map_or("", obstacle_name));
            out.put_for(workload, &PROCESSES, tags, Ok(count.into()));
        }
        out.put(&CONNECTIONS, (), Ok(self.connections.len() as f64));
        out.put(&NAMED_SERIES, (), Ok(self.book.named_series() as f64));
        for (reason, count) in Refusal::NAMES.into_iter().zip(self.refusals) {
            out.put(&REFUSALS, reason, Ok(count as f64));
        }
        out
    }
}

fn obstacle_name(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::BadSettings => "bad_settings",
        Obstacle::NoCupti => "no_cupti",
        Obstacle::OtherProfiler => "other_profiler",
        Obstacle::Failed => "failed",
    }
}
