//! A graph of other models. Each step is an ordinary request, found by name as it runs, so it batches with other
//! traffic and follows reloads.

mod dataflow;
mod run;
mod semaphore;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use nereid_status::Error;
use nereid_wire::SequenceId;
use parking_lot::Mutex;

use self::semaphore::Gate;
use crate::activity::Activity;
use crate::request::job::Work;
use crate::{Caller, Engine, Fault, Plan, Stats};

/// Loads refuse ensembles that hold each other, but two at once could each miss the other.
const MAX_NESTING: u8 = 16;

/// Its tensors are numbered, starting with the plan's inputs.
#[derive(Clone, Debug, Default)]
pub struct EnsemblePlan {
    /// Each comes after those that it reads from.
    pub steps: Vec<StepPlan>,
    /// The tensor of each of the plan's outputs.
    pub outputs: Vec<usize>,
    /// The most requests that each step may have under way.
    pub max_in_flight: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct StepPlan {
    pub model: String,
    pub version: Option<String>,
    /// The model's own names, each with the ensemble's tensor.
    pub inputs: Vec<(String, usize)>,
    pub outputs: Vec<(String, usize)>,
    pub is_decoupled: bool,
    pub is_stateful: bool,
}

pub(crate) struct Ensemble {
    plan: Arc<Plan>,
    stats: Arc<Mutex<Stats>>,
    engine: Weak<Engine>,
    runs: Activity,
    /// For each step, if it is limited.
    gates: Vec<Option<Arc<Gate>>>,
    /// A sequence's requests go through one at a time, or one could overtake another on its way to a stateful step.
    sequences: Mutex<HashMap<SequenceId, Weak<Gate>>>,
}

impl Ensemble {
    pub(crate) fn new(plan: Arc<Plan>, stats: Arc<Mutex<Stats>>, engine: Weak<Engine>, runs: Activity) -> Arc<Self> {
        let EnsemblePlan { steps, max_in_flight, .. } = &plan.ensemble;
        // A sequence that waits for a slot would hold the pass that another needs to give one up.
        let gates = steps.iter().map(|step| max_in_flight.filter(|_| !step.is_stateful).map(Gate::new)).collect();
        Arc::new(Self { plan, stats, engine, runs, gates, sequences: Mutex::default() })
    }

    /// The caller keeps its hold to the end, since it may wait at a gate and so in no queue.
    pub(crate) fn run(self: &Arc<Self>, mut work: Work, caller: Caller) {
        work.context.nesting += 1;
        if work.context.nesting > MAX_NESTING {
            self.stats.lock().record_fault(Fault::Invalid, Duration::ZERO);
            let problem = format!("ensembles are nested over {MAX_NESTING} deep; one holds itself");
            return caller.reply(Err(Error::invalid(problem)));
        }
        let turn = work.context.sequence.as_ref().filter(|_| self.plan.is_stateful).map(|id| self.gate_of(id));
        run::start(Arc::clone(self), work, caller, turn);
    }

    /// As [`crate::Model::end_sequences`], on each stateful step.
    pub(crate) fn end_sequences(&self, id: Option<&SequenceId>) {
        let Some(engine) = self.engine.upgrade() else { return };
        let stateful = self.plan.ensemble.steps.iter().filter(|step| step.is_stateful);
        let models = stateful.flat_map(|step| engine.catalog.find(&step.model, step.version.as_deref()));
        models.for_each(|model| model.end_sequences(id));
    }

    fn gate_of(&self, id: &SequenceId) -> Arc<Gate> {
        let mut gates = self.sequences.lock();
        if gates.len() == gates.capacity() {
            gates.retain(|_, gate| gate.strong_count() > 0);
        }
        gates.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let gate = Gate::new(1);
            gates.insert(id.clone(), Arc::downgrade(&gate));
            gate
        })
    }
}
