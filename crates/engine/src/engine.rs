use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use nereid_backend::Log;
use nereid_cuda::{Gpus, PoolSizes};
use nereid_sched::Need;
use nereid_status::Result;
use nereid_tensor::Bytes;
use nereid_wire::Limits;
use parking_lot::Mutex;

use crate::activity::Activity;
use crate::request::offload::Offload;
use crate::{Bounds, Catalog, Commons, Fault, Hold, MetricsPlan, Model, Plan, Source, Stats, Trace, Tracer, Warmup};

/// Gets the owner's reply, as JSON.
pub type Answer = Box<dyn FnOnce(Result<String>) + Send>;

/// Whoever decides what is loaded. Its methods may be called on any thread, and must not wait.
pub trait Owner: Send + Sync {
    /// Passes on a call that the engine does not answer itself. `arguments` is JSON.
    fn ask(&self, method: &str, arguments: String, answer: Answer) {
        self.ask_with(method, arguments, Vec::new(), answer);
    }
    /// The same, with named bytes that would be too large as JSON.
    fn ask_with(&self, method: &str, arguments: String, attachments: Vec<(String, Bytes)>, answer: Answer);
    /// Answers once the model is loaded, or cannot be.
    fn demand(&self, model: &str, answer: Answer);
    /// Has a model loaded again, since an instance of it is stuck in a runtime that cannot be stopped.
    fn replace_hung(&self, model: &str);
    fn record(&self, trace: Trace);
}

#[derive(Default)]
pub struct Settings {
    pub pools: PoolSizes,
    pub cache_bytes: usize,
    pub resource_supplies: Vec<Need>,
    pub limits: Limits,
    pub bounds: Bounds,
    /// Whether a request for a model that is not loaded waits for it.
    pub loads_on_demand: bool,
}

/// What all the front ends of one server share.
pub struct Engine {
    pub catalog: Catalog,
    pub commons: Arc<Commons>,
    pub gpus: Gpus,
    pub tracer: Tracer,
    pub owner: Arc<dyn Owner>,
    pub(crate) offload: Offload,
    /// Apart from `offload`, since compressing a large reply takes many times as long as encoding it.
    pub compression: Offload,
    pub(crate) loads_on_demand: bool,
    /// The requests from outside, as opposed to those that models make on their behalf.
    pub(crate) outer_calls: Activity,
    pub(crate) is_draining: AtomicBool,
    refusals: Mutex<BTreeMap<String, u64>>,
    /// By model, those of the versions that were evicted.
    kept_counts: Mutex<BTreeMap<String, Vec<Counts>>>,
}

struct Counts {
    version: i64,
    metrics: MetricsPlan,
    stats: Arc<Mutex<Stats>>,
}

impl Counts {
    fn of(model: &Arc<Model>) -> Self {
        Self { version: model.plan().version, metrics: model.plan().metrics.clone(), stats: model.shared_stats() }
    }
}

impl Engine {
    pub fn new(settings: Settings, owner: Arc<dyn Owner>, log: Log) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            catalog: Catalog::default(),
            commons: Commons::new(&settings, Arc::clone(&log))?,
            gpus: Gpus::new(settings.pools, log),
            tracer: Tracer::default(),
            owner,
            offload: Offload::start("nereid-codec")?,
            compression: Offload::start("nereid-zlib")?,
            loads_on_demand: settings.loads_on_demand,
            outer_calls: Activity::default(),
            is_draining: false.into(),
            refusals: Mutex::default(),
            kept_counts: Mutex::default(),
        }))
    }

    /// As [`Model::start`]. A version that replaces itself goes on with its counts, so a reload loses none.
    pub fn start_model(&self, plan: Plan, source: Source, warmups: Vec<Warmup>) -> Result<Model> {
        let serving: Vec<_> = self.catalog.versions(&plan.name, None).iter().flatten().map(Counts::of).collect();
        let kept = self.kept_counts.lock();
        let mut known = serving.iter().chain(kept.get(&*plan.name).into_iter().flatten());
        let same = known.find(|old| old.version == plan.version && old.metrics == plan.metrics);
        let stats = same.map(|old| Arc::clone(&old.stats));
        drop(kept);
        Model::start(plan, source, warmups, &self.commons, stats).inspect(|model| model.report_hangs_to(&self.owner))
    }

    /// As [`Catalog::withdraw`]. With `keeps_counts`, a later load goes on with them.
    pub fn withdraw(&self, name: String, reason: String, keeps_counts: bool) -> Vec<Arc<Model>> {
        let models = self.catalog.withdraw(name.clone(), reason);
        let mut kept = self.kept_counts.lock();
        if !keeps_counts {
            kept.remove(&name);
        } else if !models.is_empty() {
            kept.insert(name, models.iter().map(Counts::of).collect());
        }
        models
    }

    /// For a request that is still being read, and may not have named its model. It starts empty.
    pub fn hold(&self, model: Option<&str>) -> Hold {
        self.commons.intake.hold(model.map(Arc::from), false)
    }

    /// Makes it `bytes`, if there is room for the `expected` that it will come to. A refusal is counted.
    pub fn resize_hold(&self, hold: &mut Hold, bytes: usize, expected: usize) -> Result<()> {
        hold.resize(bytes, expected.max(bytes)).inspect_err(|_| {
            match hold.model().and_then(|name| self.catalog.find(name, None).ok()) {
                Some(model) => model.shared_stats().lock().record_fault(Fault::QueueFull, Duration::ZERO),
                None => self.count_refusal(Fault::QueueFull.name()),
            }
        })
    }

    /// How many requests wait for the model with this name, or for its steps. A model that is being unloaded counts as
    /// awaited by any number, since the unload waits for it.
    pub fn waiting_for(&self, name: &str) -> usize {
        let Ok(versions) = self.catalog.versions(name, None) else { return usize::MAX };
        let steps = versions.iter().flat_map(|model| &model.plan().ensemble.steps);
        let waiting = versions.iter().map(|model| model.pending());
        waiting.chain(steps.map(|step| self.waiting_for(&step.model))).fold(0, usize::saturating_add)
    }

    pub fn held_bytes(&self) -> usize {
        self.commons.intake.held_bytes()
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
        // Models stay open until then, since a request may yet reach any of them through another.
        self.is_draining.store(true, SeqCst);
        self.commons.stop_delaying();
        self.outer_calls.wait_until_idle();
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
