use std::sync::{Arc, Weak};

use nereid_backend::Log;
use nereid_status::Result;
use nereid_wire::Limits;
use parking_lot::Mutex;

use crate::request::cache::Cache;
use crate::request::queue_budget::Intake;
use crate::scheduling::queue::Queue;
use crate::scheduling::rate_limiter::Limiter;
use crate::timer::Timer;
use crate::{Regions, ResponseBudget, Settings};

/// What the models of one engine have in common.
pub struct Commons {
    pub log: Log,
    pub regions: Regions,
    pub cache: Cache,
    pub limits: Limits,
    pub responses: Arc<ResponseBudget>,
    pub(crate) intake: Arc<Intake>,
    pub(crate) timer: Timer,
    pub(crate) limiter: Arc<Limiter>,
    /// With those of models that were replaced or unloaded, and still drain.
    queues: Mutex<Vec<Weak<Queue>>>,
}

impl Commons {
    pub fn new(settings: &Settings, log: Log) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            log,
            regions: Regions::default(),
            cache: Cache::new(settings.cache_bytes),
            limits: settings.limits,
            responses: ResponseBudget::new(settings.bounds.response_bytes),
            intake: Intake::new(settings.bounds),
            timer: Timer::start()?,
            limiter: Limiter::new(settings.resource_supplies.clone()),
            queues: Mutex::default(),
        }))
    }

    pub(crate) fn enrol(&self, queue: &Arc<Queue>) {
        let mut queues = self.queues.lock();
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(Arc::downgrade(queue));
    }

    /// Makes every model run what it has, without waiting for a better batch.
    pub fn stop_delaying(&self) {
        self.queues().iter().for_each(|queue| queue.stop_delaying());
    }

    /// Ends the sequences that belong to a connection.
    pub fn end_session(&self, session: u64) {
        self.queues()
            .iter()
            .filter(|queue| queue.plan.is_stateful)
            .for_each(|queue| queue.end_sequences(|_, owner| owner == Some(session)));
    }

    /// Makes every model refuse new requests, and fail those that have not started.
    pub fn abort(&self) {
        self.queues().iter().for_each(|queue| queue.abort());
    }

    fn queues(&self) -> Vec<Arc<Queue>> {
        self.queues.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
