//! The engine: the entry point for front ends, and the interface to the control plane.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use nereid_backend::LogCallback;
use nereid_cuda::{GpuRegistry, PoolSizes};
use nereid_sched::ResourceAmount;
use nereid_status::Result;
use nereid_tensor::Bytes;
use nereid_wire::{HeaderPattern, RequestSizeLimits};
use parking_lot::Mutex;

use crate::activity::ActivityCounter;
use crate::request::offload::CodecThreadPool;
use crate::{
    AdmissionLimits, BackendOrEnsemble, EngineShared, FailureReason, LatencyMetricSettings, LoadedModelVersion,
    ModelCatalog, ModelPlan, ModelVersionStats, QueueMemoryReservation, RequestTrace, TraceSampler, WarmupSample,
};

/// A callback that receives the control plane's reply, as JSON.
pub type ControlReplyCallback = Box<dyn FnOnce(Result<String>) + Send>;

/// The control plane: the layer above the engine, which decides what is loaded and serves every call other than
/// inference. Its methods may be called on any thread, and must not block.
pub trait ControlPlane: Send + Sync {
    /// Forwards a call that the engine does not serve itself. `arguments` is JSON.
    fn ask(&self, method: &str, arguments: String, answer: ControlReplyCallback) {
        self.ask_with(method, arguments, Vec::new(), answer);
    }
    /// Like [`Self::ask`], with named attachments that would be too large as JSON.
    fn ask_with(
        &self,
        method: &str,
        arguments: String,
        attachments: Vec<(String, Bytes)>,
        answer: ControlReplyCallback,
    );
    /// Asks for a model to be loaded on demand. `answer` is called once it is loaded, or has failed to load.
    fn load_on_demand(&self, model: &str, answer: ControlReplyCallback);
    /// Asks for a model to be reloaded, since one of its instances is stuck in a runtime that cannot be stopped.
    fn replace_hung(&self, model: &str);
    /// Receives the trace of a finished request, for export.
    fn record(&self, trace: RequestTrace);
}

/// The server-wide options that an [`Engine`] is created with.
#[derive(Default)]
pub struct EngineSettings {
    pub pools: PoolSizes,
    pub cache_bytes: usize,
    /// How much of each rate-limited resource exists.
    pub resource_supplies: Vec<ResourceAmount>,
    pub limits: RequestSizeLimits,
    pub bounds: AdmissionLimits,
    /// Whether a request for a model that is not loaded triggers its load and waits for it.
    pub loads_on_demand: bool,
    /// Whether the traces of recent slow and failed requests are kept.
    pub keeps_recent_requests: bool,
    pub http_header_pattern: HeaderPattern,
    pub grpc_header_pattern: HeaderPattern,
}

/// The inference engine of one server, shared by all its front ends.
pub struct Engine {
    pub catalog: ModelCatalog,
    pub shared: Arc<EngineShared>,
    pub gpus: GpuRegistry,
    pub tracer: TraceSampler,
    pub control_plane: Arc<dyn ControlPlane>,
    /// The thread pool that compresses replies. It is separate from the codec pool, since compressing a large reply takes
    /// many times as long as encoding it.
    pub compression: CodecThreadPool,
    pub(crate) loads_on_demand: bool,
    /// Counts the clients' requests in progress, but not the requests that models make to other models.
    pub(crate) client_requests: ActivityCounter,
    pub(crate) is_draining: AtomicBool,
    /// How many requests were rejected before they reached a model, by reason.
    refusals: Mutex<BTreeMap<String, u64>>,
    /// The statistics of evicted versions, by model name, kept for when they are loaded again.
    saved_stats: Mutex<BTreeMap<String, Vec<StatsKeptForReload>>>,
}

/// The statistics of one model version, which its next load continues.
struct StatsKeptForReload {
    version: i64,
    metrics: LatencyMetricSettings,
    stats: Arc<Mutex<ModelVersionStats>>,
}

impl StatsKeptForReload {
    fn of(model: &Arc<LoadedModelVersion>) -> Self {
        Self { version: model.plan().version, metrics: model.plan().metrics.clone(), stats: model.shared_stats() }
    }
}

impl Engine {
    pub fn new(settings: EngineSettings, control_plane: Arc<dyn ControlPlane>, log: LogCallback) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            catalog: ModelCatalog::default(),
            shared: EngineShared::new(&settings, Arc::clone(&log))?,
            gpus: GpuRegistry::new(settings.pools, log),
            tracer: TraceSampler::default(),
            control_plane,
            compression: CodecThreadPool::start("nereid-zlib")?,
            loads_on_demand: settings.loads_on_demand,
            client_requests: ActivityCounter::default(),
            is_draining: false.into(),
            refusals: Mutex::default(),
            saved_stats: Mutex::default(),
        }))
    }

    /// Starts a model with [`LoadedModelVersion::start`]. A reloaded version continues its statistics, so a reload
    /// loses no counts.
    pub fn start_model(
        &self,
        plan: ModelPlan,
        source: BackendOrEnsemble,
        warmups: Vec<WarmupSample>,
    ) -> Result<LoadedModelVersion> {
        let serving: Vec<_> =
            self.catalog.versions(&plan.name, None).iter().flatten().map(StatsKeptForReload::of).collect();
        let kept = self.saved_stats.lock();
        let mut known = serving.iter().chain(kept.get(&*plan.name).into_iter().flatten());
        let same = known.find(|old| old.version == plan.version && old.metrics == plan.metrics);
        let stats = same.map(|old| Arc::clone(&old.stats));
        drop(kept);
        LoadedModelVersion::start(plan, source, warmups, &self.shared, stats)
            .inspect(|model| model.report_hangs_to(&self.control_plane))
    }

    /// Stops serving a model name, and returns its versions. With `keeps_counts`, a later load continues their
    /// statistics.
    pub fn withdraw(&self, name: String, reason: String, keeps_counts: bool) -> Vec<Arc<LoadedModelVersion>> {
        let models = self.catalog.withdraw(name.clone(), reason);
        let mut kept = self.saved_stats.lock();
        if !keeps_counts {
            kept.remove(&name);
        } else if !models.is_empty() {
            kept.insert(name, models.iter().map(StatsKeptForReload::of).collect());
        }
        models
    }

    /// Creates an empty queue reservation for a request that is still being read. `model` is `None` if the request has
    /// not named its model yet.
    pub fn new_reservation(&self, model: Option<&str>) -> QueueMemoryReservation {
        self.shared.queue_budget.new_reservation(model.map(Arc::from), false)
    }

    /// Resizes a queue reservation to `bytes`, if the budget has room for `expected`, the request's final size. A
    /// rejection is counted in the statistics.
    pub fn resize_reservation(
        &self,
        reservation: &mut QueueMemoryReservation,
        bytes: usize,
        expected: usize,
    ) -> Result<()> {
        reservation.resize(bytes, expected.max(bytes)).inspect_err(|_| {
            match reservation.model().and_then(|name| self.catalog.find(name, None).ok()) {
                Some(model) => model.shared_stats().lock().record_fault(FailureReason::QueueFull, Duration::ZERO),
                None => self.count_refusal(FailureReason::QueueFull.name()),
            }
        })
    }

    /// How many requests are queued for the named model, or for its steps if it is an ensemble. It is `usize::MAX` for
    /// a model that is being unloaded, since the unload waits for that model.
    pub fn waiting_for(&self, name: &str) -> usize {
        let Ok(versions) = self.catalog.versions(name, None) else { return usize::MAX };
        let steps = versions.iter().flat_map(|model| &model.plan().ensemble.steps);
        let waiting = versions.iter().map(|model| model.pending());
        waiting.chain(steps.map(|step| self.waiting_for(&step.model))).fold(0, usize::saturating_add)
    }

    /// The total bytes reserved by requests that have not started to run.
    pub fn held_bytes(&self) -> usize {
        self.shared.queue_budget.held_bytes()
    }

    /// Counts a request that was rejected before it reached a model. `reason` must come from a small, fixed set.
    pub fn count_refusal(&self, reason: &str) {
        *self.refusals.lock().entry(reason.into()).or_default() += 1;
    }

    pub fn refusals(&self) -> BTreeMap<String, u64> {
        self.refusals.lock().clone()
    }

    /// Rejects new requests, and waits until the accepted ones have been replied to and all instances are dropped.
    pub fn drain(&self) {
        // Models keep accepting until the clients' requests have ended, since any model may still be called by another.
        self.is_draining.store(true, SeqCst);
        self.shared.stop_delaying();
        self.client_requests.wait_until_idle();
        let models = self.catalog.all();
        models.iter().for_each(|model| model.stop_admitting());
        models.iter().for_each(|model| model.close());
    }

    /// Drops all models, shared memory regions and GPU memory pools.
    pub fn clear(&self) {
        self.catalog.clear();
        self.shared.regions.clear();
        self.gpus.close();
    }
}
