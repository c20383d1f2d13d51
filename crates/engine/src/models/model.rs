//! A loaded model version: starting its instances, submitting requests to it, and shutting it down.

use std::mem;
use std::sync::{Arc, Weak, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use nereid_backend::{
    FixedBatchAdapter, GenerationStats, Instance, ModelInstances, ModelThreadRecord, OpenedModel, RequestHandler,
    SharedGenerationStats, spawn_thread,
};
use nereid_status::{Error, Result, contain_panic};
use nereid_tensor::Bytes;
use nereid_wire::generate::GenerateOutputs;
use nereid_wire::{ExpectedInput, ModelInputLookup, Request, SequenceId};
use parking_lot::Mutex;

use crate::activity::{ActivityCounter, ActivityGuard};
use crate::ensemble::LoadedEnsemble;
use crate::execution::batch_runner::BatchRunner;
use crate::execution::instance::{BatchRunnerOrHandler, ServingInstance};
use crate::execution::watchdog::BatchHangWatchdog;
use crate::request::cache::CacheNamespace;
use crate::request::job::ValidRequest;
use crate::request::validate;
use crate::scheduling::queue::{InstanceSlot, ModelQueue};
use crate::scheduling::rate_limiter::RateLimitHandle;
use crate::{
    CallerContext, ControlPlane, Engine, EngineShared, FailureReason, ModelPlan, ModelVersionStats, PeriodStats,
    StepStats, WarmupSample,
};

/// What executes a model's requests.
pub enum BackendOrEnsemble {
    /// A backend's model, which is instantiated when it starts.
    Backend(Box<dyn OpenedModel>),
    /// The steps of an ensemble. Each step's model is looked up by name in this engine when the step runs.
    Ensemble(Weak<Engine>),
}

/// One loaded version of a model. Dropping it lets its requests finish, without waiting for them.
pub struct LoadedModelVersion {
    plan: Arc<ModelPlan>,
    stats: Arc<Mutex<ModelVersionStats>>,
    pub(crate) shared: Arc<EngineShared>,
    /// Whether the model's inputs and outputs may stay in GPU memory between the steps of an ensemble.
    pub(crate) accepts_device_tensors: bool,
    pub(crate) cache_namespace: CacheNamespace,
    executor: QueueOrEnsemble,
    /// The hang watchdog. Only models whose instances run stacked tensors have one.
    watchdog: Option<Arc<BatchHangWatchdog>>,
    drain_handles: Mutex<DrainHandles>,
    /// The counts of each instance that generates text.
    generation_stats: Vec<SharedGenerationStats>,
}

/// Where a model sends its validated requests.
enum QueueOrEnsemble {
    Queue(Arc<ModelQueue>),
    /// An ensemble. The guard keeps a drain waiting for as long as the ensemble accepts requests.
    Ensemble(Arc<LoadedEnsemble>, Mutex<Option<ActivityGuard>>),
}

/// What to wait for when a [`LoadedModelVersion`] is unloaded. It outlives the model until its last request has been
/// replied to.
#[derive(Default)]
struct DrainHandles {
    /// The thread of each instance, unless they share the pool's.
    threads: Vec<JoinHandle<()>>,
    watchdog: Option<Arc<BatchHangWatchdog>>,
    /// Counts an ensemble's runs, or the instances that the watchdog does not see.
    activity: ActivityCounter,
}

impl DrainHandles {
    fn wait(self) {
        let has_ended = self.watchdog.map(|watchdog| watchdog.wait_for_ends());
        for (index, thread) in self.threads.into_iter().enumerate() {
            if has_ended.as_ref().is_none_or(|has_ended| has_ended[index]) {
                drop(thread.join());
            }
        }
        self.activity.wait_until_idle();
    }
}

/// One instance of either kind, as its backend made it.
enum AnyInstance {
    Tensors(Box<dyn Instance>),
    Requests(Box<dyn RequestHandler>),
}

impl LoadedModelVersion {
    /// Starts the instances, and returns when all have warmed up. `stats` are the statistics of an earlier
    /// load, to be continued.
    pub fn start(
        plan: ModelPlan,
        source: BackendOrEnsemble,
        warmups: Vec<WarmupSample>,
        shared: &Arc<EngineShared>,
        stats: Option<Arc<Mutex<ModelVersionStats>>>,
    ) -> Result<Self> {
        let stats = stats.unwrap_or_else(|| Arc::new(Mutex::new(ModelVersionStats::new(&plan.metrics))));
        let plan = Arc::new(plan);
        let drain_handles = DrainHandles::default();
        let ensemble_runs = drain_handles.activity.clone();
        let cache_namespace = CacheNamespace::unique();
        let build = |executor, accepts_device_tensors, watchdog: Option<Arc<BatchHangWatchdog>>| Self {
            accepts_device_tensors,
            plan: Arc::clone(&plan),
            stats: Arc::clone(&stats),
            shared: Arc::clone(shared),
            cache_namespace,
            executor,
            drain_handles: Mutex::new(DrainHandles { watchdog: watchdog.clone(), ..drain_handles }),
            watchdog,
            generation_stats: Vec::new(),
        };
        let instances: Vec<AnyInstance> = match source {
            BackendOrEnsemble::Ensemble(engine) => {
                let admitting = Mutex::new(Some(ensemble_runs.begin()));
                let ensemble =
                    LoadedEnsemble::new(Arc::clone(&plan), Arc::clone(&stats), cache_namespace, engine, ensemble_runs);
                return Ok(build(QueueOrEnsemble::Ensemble(ensemble, admitting), false, None));
            }
            BackendOrEnsemble::Backend(open) => {
                let fit = |instance| match plan.fixed_batch {
                    Some(size) => Box::new(FixedBatchAdapter::new(instance, size)),
                    None => instance,
                };
                match ModelThreadRecord::during(&plan.name, || open.instantiate(&plan.io()))? {
                    ModelInstances::Batches(instances) => {
                        instances.into_iter().map(fit).map(AnyInstance::Tensors).collect()
                    }
                    ModelInstances::Requests(handlers) => handlers.into_iter().map(AnyInstance::Requests).collect(),
                }
            }
        };
        if instances.is_empty() {
            return Err(Error::invalid("the model has no instance to run on"));
        }
        let rate_limits = plan.claims.iter().map(|claim| shared.rate_limiter.register(claim.clone()));
        let rate_limits = rate_limits.collect::<Result<_>>()?;
        let queue = ModelQueue::new(Arc::clone(&plan), instances.len(), cache_namespace, Arc::clone(&stats), shared);
        let is_on_gpu = |any_instance: &AnyInstance| matches!(any_instance, AnyInstance::Tensors(instance) if instance.takes_device_tensors());
        let watchdog =
            matches!(instances[0], AnyInstance::Tensors(_)).then(|| BatchHangWatchdog::new(&queue, instances.len()));
        let mut model = build(
            QueueOrEnsemble::Queue(Arc::clone(&queue)),
            instances.iter().all(is_on_gpu) && !plan.reads_values(),
            watchdog,
        );
        model.generation_stats.extend(instances.iter().filter_map(|instance| match instance {
            AnyInstance::Requests(handler) => handler.generation_stats(),
            AnyInstance::Tensors(_) => None,
        }));
        model.start_instances(&queue, instances, rate_limits, warmups.into()).inspect_err(|_| model.close())?;
        Ok(model)
    }

    fn start_instances(
        &self,
        queue: &Arc<ModelQueue>,
        instances: Vec<AnyInstance>,
        rate_limits: Vec<RateLimitHandle>,
        warmups: Arc<[WarmupSample]>,
    ) -> Result<()> {
        let mut rate_limits = rate_limits.into_iter();
        let serving = |(index, any_instance)| {
            let (kind, depth) = match any_instance {
                AnyInstance::Tensors(instance) => {
                    let watchdog = self.watchdog.as_ref().expect("a model whose instances take tensors has a watchdog");
                    let depth = instance.depth();
                    (BatchRunnerOrHandler::Tensors(BatchRunner::new(watchdog.watch(index, instance))), depth)
                }
                AnyInstance::Requests(handler) => {
                    (BatchRunnerOrHandler::Requests { handler, _alive: self.drain_handles.lock().activity.begin() }, 1)
                }
            };
            ServingInstance { kind, slot: Arc::new(InstanceSlot::new(index, depth, rate_limits.next())) }
        };
        let instances: Vec<ServingInstance> = instances.into_iter().enumerate().map(serving).collect();
        let (report, warmed) = mpsc::channel();
        for (index, mut instance) in instances.into_iter().enumerate() {
            let needs_warm_up = !warmups.is_empty() && self.plan.instances_to_warm.is_none_or(|count| index < count);
            if self.plan.shares_threads && !needs_warm_up {
                queue.add_idle_instance(instance);
                continue;
            }
            let queue = Arc::clone(queue);
            let warmups = Arc::clone(&warmups);
            let report = report.clone();
            // Warm-up runs on the thread that goes on to serve, because runtimes set up handles and thread pools per
            // thread.
            let start = move || {
                let _ = report.send(instance.warm_up(&queue, &warmups));
                drop((report, warmups));
                if queue.plan.shares_threads {
                    queue.add_idle_instance(instance)
                } else {
                    instance.serve_on_own_thread(&queue)
                }
            };
            if self.plan.shares_threads {
                self.shared.instance_threads.spawn(Duration::MAX, start);
            } else {
                self.drain_handles.lock().threads.push(spawn_thread("nereid-instance", start)?);
            }
        }
        drop(report);
        let results: Vec<Result<()>> = warmed.iter().collect();
        results.into_iter().collect()
    }

    pub fn plan(&self) -> &ModelPlan {
        &self.plan
    }

    pub fn stats(&self) -> ModelVersionStats {
        let mut stats = self.stats.lock();
        // The history is left out of the copy, since it is many times the size of the rest.
        let history = mem::take(&mut stats.history);
        let copy = stats.clone();
        stats.history = history;
        copy
    }

    /// Calls `visit` for each interval that had traffic, from the one numbered `first`.
    pub fn visit_history(&self, first: u64, mut visit: impl FnMut(u64, &PeriodStats)) {
        self.stats.lock().history.since(first).for_each(|(number, stats)| visit(*number, stats));
    }

    /// The time spent in each step of an ensemble, during the last minute in which it had requests. Empty for other
    /// models.
    pub fn step_stats(&self) -> Vec<StepStats> {
        match &self.executor {
            QueueOrEnsemble::Queue(_) => Vec::new(),
            QueueOrEnsemble::Ensemble(ensemble, _) => ensemble.step_stats(),
        }
    }

    /// The counts of all instances together, if the model generates text.
    pub fn generation_stats(&self) -> Option<GenerationStats> {
        (!self.generation_stats.is_empty()).then(|| self.generation_stats.iter().map(|stats| *stats.lock()).sum())
    }

    pub(crate) fn shared_stats(&self) -> Arc<Mutex<ModelVersionStats>> {
        Arc::clone(&self.stats)
    }

    /// How many requests have been accepted and not started. It is 0 for an ensemble, whose requests wait in its steps'
    /// queues.
    pub fn pending(&self) -> usize {
        match &self.executor {
            QueueOrEnsemble::Queue(queue) => queue.pending(),
            QueueOrEnsemble::Ensemble(..) => 0,
        }
    }

    /// Whether any request is queued or running. It is false for an ensemble, whose requests make its steps busy
    /// instead.
    pub fn is_busy(&self) -> bool {
        matches!(&self.executor, QueueOrEnsemble::Queue(queue) if queue.is_busy())
    }

    /// Why the model is not ready, if every instance is stuck in its runtime.
    pub fn why_not_ready(&self) -> Option<String> {
        self.watchdog.as_ref()?.why_not_ready()
    }

    pub(crate) fn report_hangs_to(&self, control_plane: &Arc<dyn ControlPlane>) {
        if let Some(watchdog) = &self.watchdog {
            watchdog.report_to(control_plane);
        }
    }

    /// Ends the sequence `id`, or all sequences if it is `None`, as when the state that the model kept for them is
    /// lost.
    pub fn end_sequences(&self, id: Option<&SequenceId>) {
        match &self.executor {
            QueueOrEnsemble::Queue(queue) => queue.end_sequences(|other, _| id.is_none_or(|id| id == other)),
            QueueOrEnsemble::Ensemble(ensemble, _) => ensemble.end_sequences(id),
        }
    }

    /// Validates a request and schedules it. The caller is replied to exactly once, perhaps before this returns.
    pub fn submit(&self, request: Request, caller: CallerContext) {
        let validated = contain_panic(|| {
            let mut request = validate::validate_request(self.plan(), &self.shared, request)?;
            if !self.accepts_device_tensors {
                request.keep_on_host()?;
            }
            Ok(request)
        });
        match validated {
            Ok(request) => self.schedule(request, caller),
            Err(error) => self.reject(FailureReason::Invalid, error, caller),
        }
    }

    fn schedule(&self, request: ValidRequest, mut caller: CallerContext) {
        let bytes = request.byte_size();
        if let Some(Err(error)) = caller.reservation.as_mut().map(|reservation| reservation.resize(bytes, bytes)) {
            return self.reject(FailureReason::QueueFull, error, caller);
        }
        match &self.executor {
            // A cancelled request of a sequence is still queued, so that the cancellation ends its sequence.
            _ if caller.cancel_token.is_cancelled() && !self.plan.is_stateful => {
                self.reject(FailureReason::Cancelled, Error::cancelled(), caller)
            }
            QueueOrEnsemble::Queue(queue) => queue.push(request, caller),
            QueueOrEnsemble::Ensemble(ensemble, _) => ensemble.run(request, caller),
        }
    }

    pub(crate) fn reject(&self, fault: FailureReason, error: Error, caller: CallerContext) {
        self.stats.lock().record_fault(fault, Duration::ZERO);
        caller.reply(Err(error));
    }

    /// Rejects new requests, and lets those already queued run.
    pub(crate) fn stop_admitting(&self) {
        match &self.executor {
            QueueOrEnsemble::Queue(queue) => queue.close(),
            QueueOrEnsemble::Ensemble(_, admitting) => drop(admitting.lock().take()),
        }
    }

    /// Drops models that were removed from the catalog, and waits until their instances are gone. Each keeps accepting
    /// until the last request that had already looked it up is queued.
    pub fn retire(models: Vec<Arc<Self>>) {
        let drain_handles: Vec<_> =
            models.into_iter().map(|model| mem::take(&mut *model.drain_handles.lock())).collect();
        drain_handles.into_iter().for_each(DrainHandles::wait);
    }

    /// Rejects new requests, and waits until every accepted one has been replied to and the instances are gone.
    pub fn close(&self) {
        self.stop_admitting();
        let drain_handles = mem::take(&mut *self.drain_handles.lock());
        drain_handles.wait();
    }
}

impl ModelInputLookup for LoadedModelVersion {
    fn expected_inputs(&self) -> Vec<ExpectedInput<'_>> {
        self.plan().expected_inputs()
    }

    fn generate_outputs(&self) -> &GenerateOutputs {
        &self.plan().generate_outputs
    }

    fn raw_request(&self, body: Bytes) -> Result<Request> {
        validate::raw_request(self.plan(), body)
    }
}

impl Drop for LoadedModelVersion {
    fn drop(&mut self) {
        self.stop_admitting();
    }
}
