use std::sync::{Arc, Weak};

use nereid_backend::Log;
use nereid_engine::Engine;
use parking_lot::Mutex;

use crate::FamilyReading;
use crate::metrics::Registry;
use crate::pool::Pool;
use crate::worker::Worker;

/// What the workers of one engine share.
pub struct Host {
    pub(crate) engine: Weak<Engine>,
    pub(crate) log: Log,
    pub(crate) metrics: Registry,
    pub(crate) pools: Roster<Pool>,
    pub(crate) workers: Roster<Worker>,
}

impl Host {
    pub fn new(engine: &Arc<Engine>) -> Arc<Self> {
        Arc::new(Self {
            engine: Arc::downgrade(engine),
            log: Arc::clone(&engine.shared.log),
            metrics: Registry::default(),
            pools: Roster::new(),
            workers: Roster::new(),
        })
    }

    pub fn metrics(&self) -> Vec<FamilyReading> {
        self.metrics.read()
    }

    /// Whether the model has workers, without which it is never unready.
    pub fn serves(&self, name: &str, version: &str) -> bool {
        self.pools.living().iter().any(|pool| pool.serves(name, version))
    }

    /// Asks a Python model's `is_ready`, so it may take seconds. While a version is being replaced, either copy will do.
    pub fn why_not_ready(&self, name: &str, version: &str) -> Option<String> {
        let pools = self.pools.living().into_iter().filter(|pool| pool.serves(name, version));
        pools.map(|pool| pool.why_not_ready()).collect::<Option<Vec<_>>>()?.pop()
    }

    /// For a shutdown that has run out of time: kills the workers that are still starting or still have requests.
    pub fn abort(&self) {
        self.pools.living().iter().for_each(|pool| pool.stop_restarting());
        let busy = self.workers.living().into_iter().filter(|worker| worker.is_busy());
        busy.for_each(|worker| worker.kill("was killed as the server shut down"));
    }
}

/// A list that keeps none of its members alive.
pub(crate) struct Roster<T>(Mutex<Vec<Weak<T>>>);

impl<T> Roster<T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    pub(crate) fn add(&self, member: &Arc<T>) {
        let mut members = self.0.lock();
        members.retain(|member| member.strong_count() > 0);
        members.push(Arc::downgrade(member));
    }

    fn living(&self) -> Vec<Arc<T>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
