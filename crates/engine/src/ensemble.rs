//! Ensembles: models that are a graph of other models. Each step is an ordinary request whose model is looked up by
//! name when it runs, so it batches with other traffic and follows reloads.

mod cache;
mod dataflow;
mod parts;
mod run;
mod semaphore;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use nereid_status::Error;
use nereid_wire::{QueueAndCompute, SequenceId};
use parking_lot::Mutex;

use self::cache::CacheLookup;
use self::semaphore::Semaphore;
use crate::activity::ActivityCounter;
use crate::models::traffic::TrafficDraws;
use crate::request::cache::CacheNamespace;
use crate::request::job::ValidRequest;
use crate::telemetry::history::History;
use crate::{CallerContext, Engine, FailureReason, ModelPlan, ModelVersionStats, StepStats};

/// The deepest that ensembles may be nested. A load rejects ensembles that contain each other, but two concurrent loads
/// could each miss the other.
const MAX_NESTING: u8 = 16;

/// The graph of an ensemble. Its tensors are identified by number, starting with the ensemble's inputs.
#[derive(Clone, Debug, Default)]
pub struct EnsemblePlan {
    /// The steps, each after those whose outputs it reads.
    pub steps: Vec<StepPlan>,
    /// The tensor number of each of the ensemble's outputs.
    pub outputs: Vec<usize>,
    /// The most requests that each step may have in flight.
    pub max_in_flight: Option<usize>,
}

/// One step of an ensemble: the model to call, and the tensors that it reads and writes.
#[derive(Clone, Debug)]
pub struct StepPlan {
    pub model: String,
    pub version: Option<String>,
    /// Each input name of the step's model, with the number of the ensemble tensor that feeds it.
    pub inputs: Vec<(String, usize)>,
    pub outputs: Vec<(String, usize)>,
    /// The inputs without whose tensors the step is skipped.
    pub needed_inputs: Vec<String>,
    /// The ensemble tensors among `outputs` whose readers all skip the tokens that this step's mask leaves out.
    pub masked_outputs: Vec<usize>,
    pub is_decoupled: bool,
    pub is_stateful: bool,
}

/// A loaded ensemble, with the state that its requests share.
pub(crate) struct LoadedEnsemble {
    plan: Arc<ModelPlan>,
    stats: Arc<Mutex<ModelVersionStats>>,
    cache_namespace: CacheNamespace,
    engine: Weak<Engine>,
    runs: ActivityCounter,
    /// For each step, the semaphore that enforces `max_in_flight`, if the step is limited.
    semaphores: Vec<Option<Arc<Semaphore>>>,
    /// A one-permit semaphore for each sequence. Its requests run one at a time, or one could overtake another on the
    /// way to a stateful step.
    sequences: Mutex<HashMap<SequenceId, Weak<Semaphore>>>,
    /// The time spent in each step. The steps' own statistics would mix in their other callers.
    step_history: Mutex<History<Vec<StepStats>>>,
    traffic_draws: TrafficDraws,
}

impl LoadedEnsemble {
    pub(crate) fn new(
        plan: Arc<ModelPlan>,
        stats: Arc<Mutex<ModelVersionStats>>,
        cache_namespace: CacheNamespace,
        engine: Weak<Engine>,
        runs: ActivityCounter,
    ) -> Arc<Self> {
        let EnsemblePlan { steps, max_in_flight, .. } = &plan.ensemble;
        // Stateful steps are not limited: a sequence that waits for a slot would hold the permit that another needs in
        // order to free one.
        let semaphores =
            steps.iter().map(|step| max_in_flight.filter(|_| !step.is_stateful).map(Semaphore::new)).collect();
        let (sequences, step_history, traffic_draws) = Default::default();
        Arc::new(Self {
            plan,
            stats,
            cache_namespace,
            engine,
            runs,
            semaphores,
            sequences,
            step_history,
            traffic_draws,
        })
    }

    /// The time spent in each step during the last minute in which the ensemble had requests.
    pub(crate) fn step_stats(&self) -> Vec<StepStats> {
        let mut sums = vec![StepStats::default(); self.plan.ensemble.steps.len()];
        for steps in self.step_history.lock().latest_minute() {
            sums.iter_mut().zip(steps).for_each(|(sum, step)| sum.add(step));
        }
        sums
    }

    /// Counts one call of a step. `stages` is `None` if it did not succeed.
    fn count_step(&self, step: usize, called: Instant, stages: Option<QueueAndCompute>) {
        let now = Instant::now();
        let QueueAndCompute { queue, compute } = stages.unwrap_or_default();
        let mut history = self.step_history.lock();
        let steps = history.at(now);
        steps.resize(self.plan.ensemble.steps.len(), StepStats::default());
        steps[step].add(&StepStats {
            calls: 1,
            total: now - called,
            successes: stages.is_some().into(),
            queue,
            compute,
        });
    }

    /// Starts one request. It keeps its queue reservation until it ends, since it may wait at a semaphore, where no
    /// queue counts it.
    pub(crate) fn run(self: &Arc<Self>, mut request: ValidRequest, mut caller: CallerContext) {
        caller.traffic_draw.get_or_insert_with(|| self.traffic_draws.next());
        if self.plan.splits && request.rows > self.plan.max_batch_size {
            return parts::run(self, request, caller);
        }
        request.context.nesting += 1;
        if request.context.nesting > MAX_NESTING {
            request.count_failure(&mut self.stats.lock(), FailureReason::Invalid, Duration::ZERO);
            let problem = format!("ensembles are nested over {MAX_NESTING} deep; one holds itself");
            return caller.reply(Err(Error::invalid(problem)));
        }
        let cache_miss = match cache::look_up(self, &request, &caller) {
            CacheLookup::Hit(outcome) => return caller.reply(outcome),
            CacheLookup::Miss(key, time) => Some((key, time)),
            CacheLookup::Uncached => None,
        };
        let sequence_permit =
            request.context.sequence.as_ref().filter(|_| self.plan.is_stateful).map(|id| self.sequence_semaphore(id));
        run::start(Arc::clone(self), request, caller, sequence_permit, cache_miss);
    }

    /// Calls [`crate::LoadedModelVersion::end_sequences`] on each stateful step.
    pub(crate) fn end_sequences(&self, id: Option<&SequenceId>) {
        let Some(engine) = self.engine.upgrade() else { return };
        let stateful = self.plan.ensemble.steps.iter().filter(|step| step.is_stateful);
        let models = stateful.flat_map(|step| engine.catalog.versions(&step.model, step.version.as_deref()));
        models.flatten().for_each(|model| model.end_sequences(id));
    }

    fn sequence_semaphore(&self, id: &SequenceId) -> Arc<Semaphore> {
        let mut semaphores = self.sequences.lock();
        if semaphores.len() == semaphores.capacity() {
            semaphores.retain(|_, semaphore| semaphore.strong_count() > 0);
        }
        semaphores.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let semaphore = Semaphore::new(1);
            semaphores.insert(id.clone(), Arc::downgrade(&semaphore));
            semaphore
        })
    }
}

impl Drop for LoadedEnsemble {
    fn drop(&mut self) {
        if let Some(engine) = self.engine.upgrade().filter(|_| self.plan.caches) {
            engine.shared.cache.forget(self.cache_namespace);
        }
    }
}
