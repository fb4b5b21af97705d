//! One GPU's thread. Every call on that GPU is made here, so a hang stays here.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::crew::{Crew, Site, Stage};
use super::task::{Bell, Task};
use super::{HUNG, Shared, probe};
use crate::clock::{Backoff, Ticker};
use crate::collect::Notes;
use crate::cost::Meter;
use crate::health::Health;
use crate::identity::Identity;
use crate::nvml::{Calls, Gpu, Session, Watch};
use crate::reading::Cause;
use crate::snapshot::{Outage, Presence};

/// Rates need two samples, so the second full pass follows the first this soon.
const WARM_UP: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(8);

/// Collectors, by their GPU's UUID, while no thread runs them.
pub type Bench = Arc<Mutex<HashMap<Arc<str>, Crew>>>;

#[derive(Clone, Default)]
pub struct Status {
    pub identity: Option<Arc<Identity>>,
    pub presence: Presence,
    /// Every reading, rates included, has been tried.
    pub warmed_up: bool,
    pub in_use: bool,
}

/// The supervisor's end.
pub struct Worker {
    pub task: Task<()>,
    pub bell: Arc<Bell>,
    status: Arc<Mutex<Status>>,
}

impl Worker {
    pub fn spawn(index: u32, session: &Arc<Session>, shared: &Arc<Shared>, bench: &Bench) -> Self {
        let (bell, status) = (Arc::<Bell>::default(), Arc::<Mutex<Status>>::default());
        let own = (session.clone(), bench.clone(), bell.clone(), status.clone());
        let task = Task::spawn(&format!("gpu{index}"), shared, move |shared, watch| {
            let (session, bench, bell, status) = own;
            Thread { shared, watch, bell: &bell, status: &status }.run(index, &session, &bench);
        });
        Self { task, bell, status }
    }

    /// Marks the GPU down if its thread is stuck. Only a whole new pass marks it up again.
    pub fn status(&self, call_timeout: Duration) -> Status {
        let mut status = self.status.lock();
        if let Some(call) = self.task.stuck(call_timeout) {
            status.presence = Presence::Down(Outage { cause: HUNG, call: Some(call) });
        }
        status.clone()
    }
}

struct Thread<'a> {
    shared: &'a Shared,
    watch: &'a Arc<Watch>,
    bell: &'a Bell,
    status: &'a Mutex<Status>,
}

impl Thread<'_> {
    fn run(&self, index: u32, session: &Arc<Session>, bench: &Bench) {
        let Some((gpu, identity)) = self.attach(index, session) else { return };
        let benched = bench.lock().remove(&identity.uuid);
        let mut crew = benched.unwrap_or_else(|| Crew::new(self.shared));
        let meter = Meter::new(&self.shared.options.procfs);
        let shared = self.shared;
        let mut site =
            Site { gpu: &gpu, identity: &identity, shared, notes: Notes::default(), meter };

        let mut backoff = Backoff::up_to(LONGEST_RETRY);
        while let Err(cause) = self.sample(&mut crew, &mut site, &mut backoff) {
            self.mark_down(cause);
            crew.discard_outputs();
            self.withdraw(&identity);
            if !self.bell.sleep_until(backoff.fail(Instant::now())) {
                break;
            }
        }
        self.withdraw(&identity);
        self.watch.begin("nvmlEventSetFree");
        crew.release();
        bench.lock().insert(identity.uuid.clone(), crew);
    }

    fn attach(&self, index: u32, session: &Arc<Session>) -> Option<(Gpu, Arc<Identity>)> {
        let calls = Rc::new(Calls::new(self.watch.clone()));
        let mut backoff = Backoff::up_to(LONGEST_RETRY);
        let locate = |uuid: &str| probe::address_of(&self.shared.options, uuid);
        loop {
            self.watch.begin("nvmlDeviceGetHandleByIndex_v2");
            let attached = Gpu::attach(session, index, &calls)
                .and_then(|gpu| Ok((Arc::new(Identity::read(&gpu, index, locate)?), gpu)));
            self.watch.end();
            // An identity with holes in it would be kept for the whole session.
            match (attached, calls.take_tally().outage()) {
                (Ok((identity, gpu)), None) => {
                    self.status.lock().identity = Some(identity.clone());
                    return Some((gpu, identity));
                }
                (_, Some(cause)) => self.mark_down(cause),
                (Err(_), None) => self.mark_down(Cause::DRIVER_ERROR),
            }
            self.bell.sleep_until(backoff.fail(Instant::now())).then_some(())?;
        }
    }

    /// Reads the GPU until told to stop, or until it fails.
    fn sample(&self, crew: &mut Crew, site: &mut Site, backoff: &mut Backoff) -> Result<(), Cause> {
        let options = &self.shared.options;
        self.shared
            .health
            .of(site.identity, |health: &mut Health| health.reconnect(Instant::now()));
        self.pass(crew, site, &[Stage::Fast], Duration::ZERO)?;
        // The cheap readings are served at once at the start. After an outage all must answer first.
        if self.status.lock().presence == Presence::Starting {
            self.update(|status| status.presence = Presence::Up);
        }
        self.pass(crew, site, &[Stage::Slow, Stage::Fixed, Stage::Fast], Duration::ZERO)?;
        self.update(|status| status.presence = Presence::Up);
        backoff.reset();

        let mut last_poll = Instant::now();
        let mut fast = Ticker::starting(last_poll + WARM_UP, options.interval);
        let mut slow = Ticker::starting(last_poll + WARM_UP, options.slow_interval);
        while self.bell.sleep_until(fast.next.min(slow.next)) {
            let now = Instant::now();
            let (mut stages, mut step) = (Vec::new(), Duration::ZERO);
            if fast.take(now) {
                stages.push(Stage::Fast);
                step = (now - std::mem::replace(&mut last_poll, now)).min(2 * options.interval);
            }
            if slow.take(now) {
                stages.extend([Stage::Slow, Stage::Fixed]);
            }
            self.pass(crew, site, &stages, step)?;
            let mut status = self.status.lock();
            status.in_use = site.notes.fast.in_use;
            if !std::mem::replace(&mut status.warmed_up, true) {
                self.shared.wake_supervisor();
            }
        }
        Ok(())
    }

    fn pass(
        &self,
        crew: &mut Crew,
        site: &mut Site,
        stages: &[Stage],
        step: Duration,
    ) -> Result<(), Cause> {
        self.watch.begin("");
        site.meter.lap();
        for &stage in stages {
            run_stage(crew, site, stage, step);
        }
        let hurried = std::mem::take(&mut site.notes.hurry) && stages.last() == Some(&Stage::Fast);
        if hurried {
            run_stage(crew, site, Stage::Slow, step);
        }
        let overran = self.watch.end() > self.shared.options.call_timeout;
        let outage = site.gpu.calls().take_tally().outage().or(overran.then_some(HUNG));
        outage.map_or(Ok(()), Err)?;
        self.shared.store.publish(crew.take_reports(site.identity));
        if hurried {
            self.shared.wake_supervisor();
        }
        Ok(())
    }

    fn mark_down(&self, cause: Cause) {
        self.update(|status| {
            // The supervisor may have seen which call it was.
            if status.presence.outage().is_none_or(|outage| outage.cause != cause) {
                status.presence = Presence::Down(cause.into());
            }
        });
    }

    fn update(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.status.lock());
        self.shared.wake_supervisor();
    }

    fn withdraw(&self, identity: &Identity) {
        self.shared
            .store
            .withdraw(|report| report.gpu.as_ref().is_some_and(|gpu| gpu.uuid == identity.uuid));
    }
}

fn run_stage(crew: &mut Crew, site: &mut Site, stage: Stage, step: Duration) {
    match stage {
        Stage::Fast => {
            site.notes.fast = Default::default();
            site.notes.fast.step_seconds = step.as_secs_f64();
        }
        Stage::Slow => site.notes.slow = Default::default(),
        Stage::Fixed => {}
    }
    crew.run(stage, site);
}
