//! A graph of other models. Each step is an ordinary request, found by name as it runs, so it batches with other
//! traffic and follows reloads.

mod flow;
mod gate;
mod run;

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use self::gate::Gate;
use crate::call::Activity;
use crate::job::Work;
use crate::{Caller, Engine, Plan, Stats};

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
}

pub(crate) struct Ensemble {
    plan: Arc<Plan>,
    stats: Arc<Mutex<Stats>>,
    engine: Weak<Engine>,
    runs: Activity,
    /// One for each step, if they are limited.
    gates: Vec<Arc<Gate>>,
}

impl Ensemble {
    pub(crate) fn new(plan: Arc<Plan>, stats: Arc<Mutex<Stats>>, engine: Weak<Engine>, runs: Activity) -> Arc<Self> {
        let EnsemblePlan { steps, max_in_flight, .. } = &plan.ensemble;
        let gates = steps.iter().filter_map(|_| max_in_flight.map(Gate::new)).collect();
        Arc::new(Self { plan, stats, engine, runs, gates })
    }

    pub(crate) fn run(self: &Arc<Self>, work: Work, caller: Caller) {
        run::start(Arc::clone(self), work, caller);
    }
}
