use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use nereid_backend::{Log, OpenModel};
use nereid_cuda::{Gpus, PoolSizes};
use nereid_sched::Need;
use nereid_status::Result;
use parking_lot::Mutex;

use crate::offload::Offload;
use crate::{Catalog, Commons, Model, Plan, Trace, Tracer, Warmup};

/// Gets the owner's reply, as JSON.
pub type Answer = Box<dyn FnOnce(Result<String>) + Send>;

/// Whoever decides what is loaded. Its methods may be called on any thread, and must not wait.
pub trait Owner: Send + Sync {
    /// Passes on a call that the engine does not answer itself. `arguments` is JSON.
    fn ask(&self, method: &str, arguments: String, answer: Answer);
    /// Answers once the model is loaded, or cannot be.
    fn demand(&self, model: &str, answer: Answer);
    fn record(&self, trace: Trace);
}

pub struct Settings {
    pub pools: PoolSizes,
    pub cache_bytes: usize,
    pub resource_supplies: Vec<Need>,
    /// If set, a request for a model that is not loaded waits for it, with others up to this many bytes in all.
    pub max_bytes_awaiting_loads: Option<usize>,
}

/// What all the front ends of one server share.
pub struct Engine {
    pub catalog: Catalog,
    pub commons: Arc<Commons>,
    pub gpus: Gpus,
    pub tracer: Tracer,
    pub owner: Arc<dyn Owner>,
    pub(crate) offload: Offload,
    pub(crate) max_bytes_awaiting_loads: Option<usize>,
    pub(crate) bytes_awaiting_loads: AtomicUsize,
    refusals: Mutex<BTreeMap<String, u64>>,
}

impl Engine {
    pub fn new(settings: Settings, owner: Arc<dyn Owner>, log: Log) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            catalog: Catalog::default(),
            gpus: Gpus::new(settings.pools, Arc::clone(&log)),
            commons: Commons::new(settings.cache_bytes, settings.resource_supplies, log)?,
            tracer: Tracer::default(),
            owner,
            offload: Offload::start()?,
            max_bytes_awaiting_loads: settings.max_bytes_awaiting_loads,
            bytes_awaiting_loads: AtomicUsize::new(0),
            refusals: Mutex::default(),
        }))
    }

    /// As [`Model::start`]. A version that replaces itself goes on with its counts, so a reload loses none.
    pub fn start_model(&self, plan: Plan, open: Box<dyn OpenModel>, warmups: Vec<Warmup>) -> Result<Model> {
        let predecessor = self.catalog.find(&plan.name, Some(&plan.version.to_string())).ok();
        let stats = predecessor.filter(|old| old.plan().metrics == plan.metrics).map(|old| old.shared_stats());
        Model::start_with_stats(plan, open, warmups, &self.commons, stats)
    }

    /// For a request that reached no model. `reason` must come from a small, fixed set.
    pub fn count_refusal(&self, reason: &str) {
        *self.refusals.lock().entry(reason.into()).or_default() += 1;
    }

    pub fn refusals(&self) -> BTreeMap<String, u64> {
        self.refusals.lock().clone()
    }

    /// Refuses new requests, and waits until the rest are answered and the instances gone.
    pub fn drain(&self) {
        let models = self.catalog.all();
        models.iter().for_each(|model| model.stop_admitting());
        models.iter().for_each(|model| model.close());
    }

    /// Lets go of the models and their memory.
    pub fn clear(&self) {
        self.catalog.clear();
        self.commons.regions.clear();
        self.gpus.close();
    }
}
