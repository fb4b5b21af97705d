//! Has the child process sample the GPUs that are up, and turns its replies into reports.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::SPEC;
use super::child::{Question, Request, Sampled, Wanted};
use super::failure::{Failure, Fault};
use super::keeper::{Keeper, must_let_go};
use super::monitor::Monitor;
use super::survey::{Candidate, survey};
use super::tally::{Tally, emit_refusal};
use crate::collect::activity;
use crate::engine::{NodeCollector, Shared};
use crate::metrics::Output;
use crate::reading::Cause;
use crate::snapshot::Report;

/// The first figures need not wait for a whole slow interval.
const FIRST_WINDOW: Duration = Duration::from_secs(1);

const STEPPED_ASIDE: Cause = Cause::absence(
    "stepped_aside",
    "`warpgauge profile -s` has the performance monitor. Sampling resumes when it ends.",
);

#[derive(Default)]
pub struct Collector {
    monitor: Arc<Monitor>,
    keeper: Keeper,
    /// What `outputs` answer.
    request: Option<Request>,
    question: Question,
    next_question: Option<Instant>,
    tallies: BTreeMap<Arc<str>, Tally>,
    /// By UUID, and `None` for the node.
    outputs: BTreeMap<Option<Arc<str>>, Arc<Output>>,
    /// Details that have been logged and still hold.
    complaints: BTreeSet<String>,
}

impl NodeCollector for Collector {
    fn collect(&mut self, shared: &Shared) -> Vec<Report> {
        if !self.monitor.take() {
            self.withdraw(shared);
            self.release();
            return vec![Report::empty(SPEC.name, None, STEPPED_ASIDE)];
        }
        let gpus = survey(shared, self.request.is_none());
        let whole: Vec<_> = gpus.iter().filter(|gpu| !gpu.is_divided).collect();
        let wanted = |gpu: &&Candidate| Wanted {
            uuid: gpu.identity.uuid.to_string(),
            with_activity: gpu.with_activity,
        };
        let request = Request {
            library: shared.options.cupti.library.clone(),
            metrics: shared.options.cupti.metrics.clone(),
            gpus: whole.iter().map(wanted).collect(),
        };
        if self.request.as_ref() != Some(&request) {
            self.withdraw(shared);
            self.keeper.stop();
        }
        for gpu in &whole {
            let tally = self.tallies.entry(gpu.identity.uuid.clone()).or_default();
            tally.unconfirmed_busy_seconds +=
                gpu.utilization * shared.options.interval.as_secs_f64();
        }
        let now = Instant::now();
        if self.keeper.needs_attention(now) || self.next_question.is_some_and(|next| now >= next) {
            self.refresh(shared, &request, &whole);
        }
        self.request = Some(request);

        let latest = |identity: Option<&Arc<crate::identity::Identity>>| {
            let output = self.outputs.get(&identity.map(|gpu| gpu.uuid.clone()))?;
            Some(Report::new(SPEC.name, identity.cloned(), vec![output.clone()]))
        };
        let of_gpu = gpus.iter().filter_map(|gpu| match gpu.is_divided {
            true => Some(Report::empty(
                SPEC.name,
                Some(gpu.identity.clone()),
                Fault::Unsupported.cause(),
            )),
            false => latest(Some(&gpu.identity)),
        });
        of_gpu.chain(latest(None)).collect()
    }

    /// Does not return while the process holds the GPUs, so that a pause cannot succeed falsely.
    fn release(&mut self) {
        self.request = None;
        while !self.keeper.stop() {
            sleep(Duration::from_millis(100));
        }
        self.monitor.let_go();
    }
}

impl Collector {
    pub fn boxed(shared: &Shared) -> Box<dyn NodeCollector> {
        Box::new(Self { monitor: shared.monitor.clone(), ..Self::default() })
    }

    /// Takes back all that the current process has said.
    fn withdraw(&mut self, shared: &Shared) {
        (self.question, self.next_question) = Default::default();
        self.outputs.clear();
        self.tallies.values_mut().for_each(Tally::interrupt);
        shared.store.withdraw(|report| report.collector == SPEC.name && report.gpu.is_some());
    }

    fn refresh(&mut self, shared: &Shared, request: &Request, gpus: &[&Candidate]) {
        let options = &shared.options;
        let window = match self.keeper.is_running() {
            true => options.slow_interval,
            false => options.slow_interval.min(FIRST_WINDOW),
        };
        let reply = self.keeper.ask(shared, request, &std::mem::take(&mut self.question));
        if must_let_go(shared) {
            // The question may have been left unanswered.
            self.keeper.stop();
            return self.withdraw(shared);
        }
        // We are called on the fast beat, so aim between two of those.
        self.next_question = Some(Instant::now() + window.saturating_sub(options.interval / 2));
        let (mut node, mut complaints) = (Output::default(), BTreeSet::new());
        let mut is_of_use = false;
        match reply {
            Ok(answers) => {
                for (position, (gpu, answer)) in gpus.iter().zip(answers).enumerate() {
                    is_of_use |=
                        answer.as_ref().err().is_none_or(|failure| failure.fault == Fault::Busy);
                    complaints.extend(
                        details(&answer)
                            .map(|detail| format!("GPU {}: {detail}", gpu.identity.index)),
                    );
                    let output = self.take(shared, position, gpu, answer);
                    self.outputs.insert(Some(gpu.identity.uuid.clone()), Arc::new(output));
                }
                node.check(Ok(()));
            }
            Err(failure) => {
                self.withdraw(shared);
                node.note(failure.fault.cause());
                complaints.insert(failure.detail);
            }
        }
        if !is_of_use {
            self.next_question = None;
            self.keeper.give_up();
        }
        self.keeper.emit(&mut node);
        self.outputs.insert(None, Arc::new(node));
        for detail in complaints.difference(&self.complaints) {
            tracing::warn!(collector = SPEC.name, "{}", detail.escape_debug());
        }
        self.complaints = complaints;
    }

    fn take(
        &mut self,
        shared: &Shared,
        position: usize,
        gpu: &Candidate,
        answer: Result<Sampled, Failure>,
    ) -> Output {
        let labels = &gpu.identity.labels;
        let tally = self.tallies.entry(gpu.identity.uuid.clone()).or_default();
        let mut out = Output::new(labels);
        let Some(sampled) = out.check(answer.map_err(|failure| failure.fault.cause())) else {
            tally.interrupt();
            return out;
        };
        if let Err(cause) = tally.add(sampled.window, Instant::now()) {
            self.question.restart.push(position);
            let mut out = Output::new(labels);
            out.absent(&super::tally::OBSERVED, cause);
            return out;
        }
        tally.emit(&mut out, labels, gpu.with_activity);
        sampled.refused.iter().for_each(|refusal| emit_refusal(&mut out, labels, refusal));
        if !shared.options.is_on(activity::SPEC.name) {
            out.put(&activity::SOURCE, "cupti", Ok(1.0));
        }
        out
    }
}

fn details(answer: &Result<Sampled, Failure>) -> impl Iterator<Item = String> {
    let refusals = answer.iter().flat_map(|sampled| &sampled.refused);
    let failure = answer.as_ref().err().map(|failure| failure.detail.clone());
    refusals.map(ToString::to_string).chain(failure)
}
