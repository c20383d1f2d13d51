use std::sync::{Arc, Weak};

use nereid_backend::LogCallback;
use nereid_engine::Engine;
use parking_lot::Mutex;

use crate::FamilySnapshot;
use crate::metrics::CustomMetricRegistry;
use crate::pool::ModelWorkerPool;
use crate::worker::WorkerHandle;

/// What the worker processes of all the models in one engine share.
pub struct EngineWideWorkerState {
    pub(crate) engine: Weak<Engine>,
    pub(crate) log: LogCallback,
    pub(crate) metrics: CustomMetricRegistry,
    pub(crate) pools: WeakList<ModelWorkerPool>,
    pub(crate) workers: WeakList<WorkerHandle>,
}

impl EngineWideWorkerState {
    pub fn new(engine: &Arc<Engine>) -> Arc<Self> {
        Arc::new(Self {
            engine: Arc::downgrade(engine),
            log: Arc::clone(&engine.shared.log),
            metrics: CustomMetricRegistry::default(),
            pools: WeakList::new(),
            workers: WeakList::new(),
        })
    }

    pub fn metrics(&self) -> Vec<FamilySnapshot> {
        self.metrics.read()
    }

    /// Whether this version of the model runs in worker processes.
    pub fn serves(&self, name: &str, version: &str) -> bool {
        self.pools.alive().iter().any(|pool| pool.serves(name, version))
    }

    /// Why a model's workers cannot serve, if they cannot. It calls a Python model's `is_ready`, so it may take
    /// seconds. While a version is being replaced, it is ready if either copy is.
    pub fn why_not_ready(&self, name: &str, version: &str) -> Option<String> {
        let pools = self.pools.alive().into_iter().filter(|pool| pool.serves(name, version));
        pools.map(|pool| pool.why_not_ready()).collect::<Option<Vec<_>>>()?.pop()
    }

    /// For a shutdown that has run out of time: kills the workers that are still starting or still have requests.
    pub fn abort(&self) {
        self.pools.alive().iter().for_each(|pool| pool.stop_restarting());
        let busy = self.workers.alive().into_iter().filter(|worker| worker.is_busy());
        busy.for_each(|worker| worker.kill("was killed as the server shut down"));
    }
}

/// A list of weak references.
pub(crate) struct WeakList<T>(Mutex<Vec<Weak<T>>>);

impl<T> WeakList<T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    pub(crate) fn add(&self, member: &Arc<T>) {
        let mut members = self.0.lock();
        members.retain(|member| member.strong_count() > 0);
        members.push(Arc::downgrade(member));
    }

    fn alive(&self) -> Vec<Arc<T>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
