use std::sync::{Arc, Weak};

use nereid_backend::LogCallback;
use nereid_status::Result;
use nereid_wire::{HeaderPattern, RequestSizeLimits};
use parking_lot::Mutex;

use crate::execution::thread_pool::InstanceThreadPool;
use crate::request::cache::ResponseCache;
use crate::request::offload::CodecThreadPool;
use crate::request::queue_budget::QueueBudget;
use crate::scheduling::queue::ModelQueue;
use crate::scheduling::rate_limiter::RateLimiter;
use crate::timer::CallbackTimer;
use crate::{
    EngineSettings, HTTP_PROTOCOL, RecentRequests, RequestLog, RequestTrace, SharedMemoryRegions, UnreadResponseBudget,
};

/// The state that all the models of one engine share: log, cache, budgets, threads and rate limiter.
pub struct EngineShared {
    pub log: LogCallback,
    pub request_log: RequestLog,
    /// `None` if the server keeps no recent requests.
    pub recent_requests: Option<RecentRequests>,
    pub regions: SharedMemoryRegions,
    pub cache: ResponseCache,
    pub limits: RequestSizeLimits,
    /// The headers that reach models, from each protocol.
    pub http_header_pattern: HeaderPattern,
    pub grpc_header_pattern: HeaderPattern,
    pub responses: Arc<UnreadResponseBudget>,
    /// The threads that decode large requests and encode large responses.
    pub(crate) offload: CodecThreadPool,
    pub(crate) queue_budget: Arc<QueueBudget>,
    pub(crate) timer: Arc<CallbackTimer>,
    pub(crate) instance_threads: InstanceThreadPool,
    pub(crate) rate_limiter: Arc<RateLimiter>,
    /// Every model's queue, including those of replaced or unloaded models that are still draining.
    queues: Mutex<Vec<Weak<ModelQueue>>>,
}

impl EngineShared {
    pub fn new(settings: &EngineSettings, log: LogCallback) -> Result<Arc<Self>> {
        let timer = Arc::new(CallbackTimer::start()?);
        Ok(Arc::new(Self {
            request_log: RequestLog::new(Arc::clone(&log)),
            recent_requests: settings.keeps_recent_requests.then(RecentRequests::default),
            log,
            regions: SharedMemoryRegions::default(),
            cache: ResponseCache::new(settings.cache_bytes),
            limits: settings.limits,
            http_header_pattern: settings.http_header_pattern.clone(),
            grpc_header_pattern: settings.grpc_header_pattern.clone(),
            responses: UnreadResponseBudget::new(settings.bounds.response_bytes),
            offload: CodecThreadPool::start("nereid-codec")?,
            queue_budget: QueueBudget::new(settings.bounds),
            instance_threads: InstanceThreadPool::new(Arc::clone(&timer)),
            timer,
            rate_limiter: RateLimiter::new(settings.resource_supplies.clone()),
            queues: Mutex::default(),
        }))
    }

    /// Logs a client's request that has ended, and keeps it if it was slow or failed.
    pub(crate) fn report(&self, trace: &RequestTrace) {
        // The HTTP front end logs for itself, since one of its calls may make many requests.
        if self.request_log.is_on() && trace.protocol != HTTP_PROTOCOL {
            self.request_log.write_trace(trace);
        }
        self.recent_requests.iter().for_each(|recent| recent.offer(trace));
    }

    pub(crate) fn register_queue(&self, queue: &Arc<ModelQueue>) {
        let mut queues = self.queues.lock();
        // Dropped queues are cleared out only when the list is full, so that a load does not visit every model.
        if queues.len() == queues.capacity() {
            queues.retain(|queue| queue.strong_count() > 0);
            let live = queues.len();
            queues.reserve(live);
        }
        queues.push(Arc::downgrade(queue));
    }

    /// Makes every model run its queued requests without waiting for a fuller batch.
    pub fn stop_delaying(&self) {
        self.queues().iter().for_each(|queue| queue.stop_delaying());
    }

    /// Ends the sequences that belong to the connection `session`.
    pub fn end_session(&self, session: u64) {
        self.queues()
            .iter()
            .filter(|queue| queue.plan.is_stateful)
            .for_each(|queue| queue.end_sequences(|_, other| other == Some(session)));
    }

    /// Makes every model reject new requests, and fail those that have not started.
    pub fn abort(&self) {
        self.queues().iter().for_each(|queue| queue.abort());
    }

    fn queues(&self) -> Vec<Arc<ModelQueue>> {
        self.queues.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
