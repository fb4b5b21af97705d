//! The one thread that decides. It never calls the driver, so it cannot hang with it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use super::doze::Doze;
use super::driver::{self, Driver};
use super::inventory::Inventory;
use super::kernel_xids::KernelXids;
use super::node::NodeThread;
use super::roster::Roster;
use super::worker::Status;
use super::{Shared, Stuck, standing};
use crate::clock::{self, Ticker};
use crate::heap;
use crate::metrics::{Labels, Output, Sample};
use crate::snapshot::{Fleet, Presence, Report};

const TICK: Duration = Duration::from_secs(1);
/// While someone waits for an answer.
const EAGER_TICK: Duration = Duration::from_millis(10);
/// How long shutdown waits for a driver call.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

pub type Done = tokio::sync::oneshot::Sender<Result<(), Stuck>>;

pub enum Command {
    /// Something has changed.
    Look,
    Pause {
        length: Duration,
        done: Done,
    },
    Resume,
    Stop {
        done: Done,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Run,
    Pause { until: Instant, until_unix: Duration },
    Stop,
}

pub struct Supervisor {
    shared: Arc<Shared>,
    goal: Goal,
    /// Who is waiting for the driver to be closed, and for how long.
    waiting: Option<(Done, Instant)>,
    driver: Driver,
    nodes: Vec<NodeThread>,
    inventory: Inventory,
    kernel_xids: KernelXids,
    roster: Roster,
    doze: Doze,
    reported: Presence,
    ready: bool,
}

impl Supervisor {
    pub fn spawn(shared: Arc<Shared>, inbox: Receiver<Command>) {
        let run = move || {
            // Without this thread the series would stand still, which is worse than a restart.
            if catch_unwind(AssertUnwindSafe(|| Self::new(shared).run(&inbox))).is_err() {
                std::process::abort();
            }
        };
        let thread = std::thread::Builder::new().name("supervisor".to_owned());
        thread.spawn(run).expect("the system can start a thread");
    }

    fn new(shared: Arc<Shared>) -> Self {
        let now = Instant::now();
        let mut driver = Driver::new(shared.clone());
        // Opening takes longest, so the rest is set up meanwhile.
        driver.step(shared.options.release_after.is_none(), now);
        Self {
            goal: Goal::Run,
            waiting: None,
            driver,
            nodes: shared
                .options
                .enabled()
                .filter_map(|spec| NodeThread::of(spec, &shared))
                .collect(),
            inventory: Inventory::new(shared.clone(), now),
            kernel_xids: KernelXids::open(&shared),
            roster: Roster::default(),
            doze: Doze::new(now),
            reported: Presence::Starting,
            ready: false,
            shared,
        }
    }

    fn run(mut self, inbox: &Receiver<Command>) {
        let mut trims = Ticker::starting(Instant::now() + heap::TRIM_INTERVAL, heap::TRIM_INTERVAL);
        loop {
            self.step(Instant::now());
            if trims.take(Instant::now()) {
                heap::trim();
            }
            if self.goal == Goal::Stop && self.waiting.is_none() {
                return;
            }
            let tick = if self.ready && self.waiting.is_none() { TICK } else { EAGER_TICK };
            for command in inbox.recv_timeout(tick).into_iter().chain(inbox.try_iter()) {
                self.obey(command, Instant::now());
            }
        }
    }

    fn obey(&mut self, command: Command, now: Instant) {
        match command {
            Command::Look => {}
            _ if self.goal == Goal::Stop => {}
            Command::Pause { length, done } => {
                self.goal =
                    Goal::Pause { until: now + length, until_unix: clock::unix_now() + length };
                self.waiting = Some((done, now + self.shared.options.call_timeout));
            }
            Command::Resume => (self.goal, self.waiting) = (Goal::Run, None),
            Command::Stop { done } => {
                (self.goal, self.waiting) = (Goal::Stop, Some((done, now + STOP_TIMEOUT)))
            }
        }
    }

    fn step(&mut self, now: Instant) {
        if matches!(self.goal, Goal::Pause { until, .. } if now >= until) && self.waiting.is_none()
        {
            self.goal = Goal::Run;
        }
        // Before any other GPU's readings are given up for nothing.
        if self.goal != Goal::Stop
            && let Some(stuck) = self.driver.stuck(self.shared.options.call_timeout)
        {
            self.answer(Err(stuck));
        }
        if self.inventory.refresh(now, &self.roster.unseen) {
            self.driver.outdate();
        }
        let asleep = self.shared.options.release_after.map(|after| {
            self.doze.step(after, &self.driver.statuses().unwrap_or_default(), &self.inventory, now)
        });

        let wanted = self.goal == Goal::Run && asleep != Some(true);
        self.driver.step(wanted, now);
        let mut holder = self.driver.holder();
        for node in &mut self.nodes {
            let running = self.goal != Goal::Stop && (wanted || !node.holds_driver);
            node.keep(running, &self.shared);
            holder = holder.or(node.still_running().filter(|_| !running));
        }

        let presence = match (holder, self.goal) {
            (None, Goal::Pause { .. }) => Presence::Paused,
            (None, Goal::Run) if !wanted => Presence::Asleep,
            _ => self.driver.presence(),
        };
        self.kernel_xids.poll(&self.shared, now);
        self.publish(presence, asleep);
        match holder {
            None => self.answer(Ok(())),
            Some(stuck) if self.waiting.as_ref().is_some_and(|(_, deadline)| now >= *deadline) => {
                self.answer(Err(stuck));
            }
            Some(_) => {}
        }
    }

    fn answer(&mut self, result: Result<(), Stuck>) {
        let Some((done, _)) = self.waiting.take() else { return };
        if result.is_err() && self.goal != Goal::Stop {
            self.goal = Goal::Run;
            self.shared.wake_supervisor();
        }
        // Whoever asked may have gone.
        let _ = done.send(result);
    }

    fn publish(&mut self, driver: Presence, asleep: Option<bool>) {
        let shared = &*self.shared;
        let workers = self.driver.statuses();
        self.roster.update(driver, workers.as_deref(), &self.inventory, shared);
        if std::mem::replace(&mut self.reported, driver) != driver {
            report(driver, shared);
        }

        let (node, mut samples) = (Labels::default(), Vec::new());
        let gpus = self.roster.describe(shared, self.kernel_xids.is_live(), &mut samples);
        standing::emit_presence(
            driver,
            &node,
            [&standing::DRIVER_UP, &standing::DRIVER_DOWN],
            &mut samples,
        );
        samples.push(Sample::new(
            &standing::PAUSED,
            &node,
            (),
            (driver == Presence::Paused).into(),
        ));
        if let (Presence::Paused, Goal::Pause { until_unix, .. }) = (driver, self.goal) {
            samples.push(Sample::new(&standing::PAUSE_END, &node, (), until_unix.as_secs() as f64));
        }
        samples.extend(asleep.map(|_| {
            Sample::new(&standing::ASLEEP, &node, (), (driver == Presence::Asleep).into())
        }));

        let has_settled = |gpu: &Status| gpu.warmed_up || gpu.presence.outage().is_some();
        self.ready = self.ready
            || driver != Presence::Starting
                && self.roster.is_decided()
                && workers.iter().flatten().all(has_settled)
                && self.nodes.iter_mut().all(|node| node.has_settled(shared.options.call_timeout));
        shared.store.publish_fleet(Fleet { driver, gpus, ready: self.ready, samples });
    }
}

/// Gives the driver a row among the collectors. Its failures are logged where their detail is known.
fn report(driver: Presence, shared: &Shared) {
    let mut out = Output::default();
    match driver {
        Presence::Up => drop(out.check(Ok(()))),
        Presence::Down(outage) => {
            if outage.call.is_some() {
                tracing::warn!("the driver is down: {outage}. {}", outage.cause.remedy);
            }
            out.note(outage.cause);
        }
        _ => return shared.store.withdraw(|report| report.collector == driver::NAME),
    }
    shared.store.publish_quietly([Report::new(driver::NAME, None, vec![Arc::new(out)])]);
}
