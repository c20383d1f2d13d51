//! A model's queue: the scheduler, with the lock, the clock and the wake-ups that the scheduler leaves to its user.
//!
//! There is no scheduler thread. An instance with spare capacity forms its own batch, which saves a hand-off.

mod batches;
mod idle;
mod replies;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use nereid_backend::LogSeverity;
use nereid_sched::{ReorderBuffer, RequestId};
use nereid_status::{Error, ErrorCode, Result, contain_panic};
use nereid_wire::{Response, SequenceId};
use parking_lot::{Condvar, Mutex, MutexGuard};

pub(crate) use self::batches::{BatchWorkAndTime, DequeuedJobs, InstanceSlot};
use self::idle::IdleInstances;
use crate::execution::batch::respond;
use crate::execution::independence::BatchIndependenceState;
use crate::request::cache::CacheNamespace;
use crate::request::job::{InferenceJob, ValidRequest};
use crate::scheduling::scheduler::{BatchScheduler, Rejection};
use crate::scheduling::wakeups;
use crate::timer::AlarmId;
use crate::{CallerContext, EngineShared, FailureReason, ModelPlan, ModelVersionStats, RequestDurations};

/// The request queue of one model version, shared by its instances.
pub(crate) struct ModelQueue {
    pub(crate) plan: Arc<ModelPlan>,
    pub(crate) stats: Arc<Mutex<ModelVersionStats>>,
    pub(crate) independence: BatchIndependenceState,
    pub(crate) shared: Arc<EngineShared>,
    /// Why the queue was closed, if not for an unload. It follows the model's name in the error for rejected requests.
    pub(crate) closing_reason: OnceLock<&'static str>,
    /// The model's namespace in the response cache. `None` if the model does not cache.
    cache_namespace: Option<CacheNamespace>,
    /// The size of the latest response, which decides whether backpressure applies before the next batch.
    last_response_bytes: AtomicUsize,
    /// A copy of the scheduler's budget for a batch, which instances read without the lock.
    max_work: AtomicUsize,
    this: Weak<Self>,
    state: Mutex<QueueState>,
    /// Instances that share the pool's threads wait here, and the others on the three condition variables.
    pub(crate) idle_pool_instances: IdleInstances,
    /// Instances with no batch wait on this. They are woken first for new requests.
    idle_threads: Condvar,
    /// Instances that are running a batch and can take another wait on this.
    busy_threads: Condvar,
    /// Instances that can take no more batches wait on this.
    full_threads: Condvar,
}

struct QueueState {
    scheduler: BatchScheduler,
    /// Requests whose batch failed or could not be used. Each runs again alone, ahead of the queue.
    reruns: VecDeque<InferenceJob>,
    /// The number of unfinished batches, plus that of unfinished tasks, which may outlive their batch.
    running: usize,
    closed: bool,
    alarm: Option<AlarmId>,
    /// Replies that wait for earlier ones, on a model that preserves ordering.
    replies: ReorderBuffer<(CallerContext, Result<Response>)>,
    /// Whether a thread is already sending the contents of `replies`.
    is_replying: bool,
}

impl QueueState {
    /// The number of queued requests and parts.
    fn len(&self) -> usize {
        self.scheduler.len() + self.reruns.len()
    }

    fn has_work(&self, now: Instant, instance: usize) -> bool {
        !self.reruns.is_empty() || self.scheduler.is_due(now, instance)
    }
}

impl ModelQueue {
    pub(crate) fn new(
        plan: Arc<ModelPlan>,
        instances: usize,
        cache_namespace: CacheNamespace,
        stats: Arc<Mutex<ModelVersionStats>>,
        shared: &Arc<EngineShared>,
    ) -> Arc<Self> {
        let state = QueueState {
            scheduler: BatchScheduler::new(Arc::clone(&plan), instances, shared.queue_budget.bounds.sequences),
            reruns: VecDeque::new(),
            running: 0,
            closed: false,
            alarm: None,
            replies: ReorderBuffer::default(),
            is_replying: false,
        };
        let queue = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            max_work: state.scheduler.max_work().into(),
            idle_pool_instances: IdleInstances::default(),
            cache_namespace: plan.caches.then_some(cache_namespace),
            plan,
            stats,
            shared: Arc::clone(shared),
            independence: BatchIndependenceState::default(),
            closing_reason: OnceLock::new(),
            last_response_bytes: 0.into(),
            state: Mutex::new(state),
            idle_threads: Condvar::new(),
            busy_threads: Condvar::new(),
            full_threads: Condvar::new(),
        });
        shared.register_queue(&queue);
        queue
    }

    /// The number of requests that have not started.
    pub(crate) fn pending(&self) -> usize {
        let state = self.state.lock();
        state.scheduler.unstarted() + state.reruns.len()
    }

    pub(crate) fn is_busy(&self) -> bool {
        let state = self.state.lock();
        state.len() + state.running > 0
    }

    /// The most work that a batch may have: its rows times their size.
    pub(crate) fn max_work(&self) -> usize {
        self.max_work.load(Relaxed)
    }

    pub(crate) fn push(self: &Arc<Self>, request: ValidRequest, caller: CallerContext) {
        let arrived = Instant::now();
        let key = self.cache_namespace.map(|cache_namespace| cache_namespace.key(&request, &[]));
        let cached = key.and_then(|key| self.shared.cache.get(&key));
        let now = if key.is_some() { Instant::now() } else { arrived };
        let mut state = self.state.lock();
        let cancel_token = caller.cancel_token.clone();
        let job = InferenceJob {
            cache_miss: key.map(|key| (key, now - arrived)),
            reply_position: self.plan.preserve_ordering.then(|| state.replies.reserve_position()),
            ..InferenceJob::new(request, caller, arrived)
        };
        if let Some(outputs) = cached {
            drop(state);
            let outcome = contain_panic(|| respond(&self.plan, &job.request, outputs));
            let times = RequestDurations { cache: Some(now - arrived), ..RequestDurations::since(arrived) };
            job.request.count(&mut self.stats.lock(), times, &outcome);
            return self.reply(job, outcome);
        }
        let restarted = state.scheduler.restarted_by(&job.request);
        let pushed = if state.closed { Err((self.closed_rejection(), job)) } else { state.scheduler.push(now, job) };
        self.after_change(state);
        if let Some(id) = restarted {
            let id = id.to_string().replace('\n', "\\n");
            let problem = format!("sequence {id} of model '{}' was started again before its END", self.plan.name);
            (self.shared.log)(
                LogSeverity::Warning,
                &format!("{problem}, so its state is lost; give each sequence its own id"),
            );
        }
        match pushed {
            Err((rejection, job)) => self.reject([job], &rejection),
            Ok(id) => {
                let queue = Arc::downgrade(self);
                cancel_token.on_cancel(Box::new(move || {
                    if let Some(queue) = queue.upgrade() {
                        queue.cancel(id, arrived);
                    }
                }));
            }
        }
    }

    /// Queues the parts of a request that has started, even if the queue has closed since.
    pub(crate) fn push_parts(self: &Arc<Self>, parts: Vec<InferenceJob>) {
        let cancel_token = parts[0].caller.cancel_token.clone();
        let mut state = self.state.lock();
        let ids = state.scheduler.push_parts(parts);
        self.after_change(state);
        let queue = Arc::downgrade(self);
        cancel_token.on_cancel(Box::new(move || {
            let remove = |scheduler: &mut BatchScheduler| ids.into_iter().flat_map(|id| scheduler.cancel(id)).collect();
            if let Some(queue) = queue.upgrade() {
                queue.remove_and_reject(remove, &(FailureReason::Cancelled, Error::cancelled()));
            }
        }));
    }

    fn cancel(self: &Arc<Self>, id: RequestId, arrived: Instant) {
        let remove = |scheduler: &mut BatchScheduler| {
            let jobs = scheduler.cancel(id);
            // Cancelling a stream that has begun is no sign of overload: the caller may simply have had enough of it.
            if !jobs.is_empty() || !self.plan.is_decoupled {
                scheduler.record_abandoned(arrived);
            }
            jobs
        };
        self.remove_and_reject(remove, &(FailureReason::Cancelled, Error::cancelled()));
    }

    /// Ends the sequences for which `is_selected` returns true, given their id and session, and cancels their queued
    /// requests.
    pub(crate) fn end_sequences(self: &Arc<Self>, is_selected: impl Fn(&SequenceId, Option<u64>) -> bool) {
        let ended = Error::new(ErrorCode::Cancelled, "its sequence ended before it ran");
        self.remove_and_reject(|scheduler| scheduler.abandon(is_selected), &(FailureReason::Cancelled, ended));
    }

    fn remove_and_reject(
        self: &Arc<Self>,
        choose: impl FnOnce(&mut BatchScheduler) -> Vec<InferenceJob>,
        rejection: &Rejection,
    ) {
        let mut state = self.state.lock();
        let jobs = choose(&mut state.scheduler);
        self.after_change(state);
        self.reject(jobs, rejection);
    }

    fn after_change(self: &Arc<Self>, mut state: MutexGuard<QueueState>) {
        self.set_timeout_alarm(&mut state);
        drop(state);
        wakeups::wake(self);
    }

    /// Wakes one instance that can take a batch, preferring an idle one.
    pub(crate) fn wake_one(&self) {
        if self.plan.shares_threads {
            self.wake_idle_instance();
        } else if self.plan.is_stateful {
            // A sequence's request can run on only one particular instance.
            self.wake_all();
        } else if !self.idle_threads.notify_one() {
            self.busy_threads.notify_one();
        }
    }

    /// Wakes every instance that has room for a batch. On the pool it wakes one, which wakes the next if need be.
    fn wake_all(&self) {
        self.wake_idle_instance();
        self.idle_threads.notify_all();
        self.busy_threads.notify_all();
    }

    /// Whether requests may still be merged into batches.
    pub(crate) fn merges(&self) -> bool {
        self.state.lock().scheduler.merges()
    }

    /// Makes every request run alone from now on, except that sequences which cannot be rerun go on sharing batches.
    /// Returns whether this call turned merging off.
    pub(crate) fn stop_merging(&self) -> bool {
        let was_merging = self.state.lock().scheduler.stop_merging();
        self.wake_all();
        was_merging
    }

    pub(crate) fn stop_delaying(&self) {
        self.state.lock().scheduler.stop_delaying();
        self.wake_all();
    }

    /// Rejects new requests. Those already queued still run.
    pub(crate) fn close(&self) {
        self.state.lock().closed = true;
        self.stop_delaying();
    }

    /// Closes the queue, and fails the requests that have not started.
    pub(crate) fn abort(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        let mut waiting = state.scheduler.cancel_all();
        waiting.extend(state.reruns.drain(..));
        drop(state);
        self.wake_all();
        self.reject(waiting, &self.closed_rejection());
    }

    /// Sets the timer for the earliest queue timeout, unless it is already set for that time or sooner.
    fn set_timeout_alarm(self: &Arc<Self>, state: &mut QueueState) {
        let is_sooner = |&at: &Instant| state.alarm.is_none_or(|alarm| at < alarm.at);
        let Some(at) = state.scheduler.next_expiry().filter(is_sooner) else { return };
        let queue = Arc::downgrade(self);
        let alarm = self.shared.timer.set(at, move || {
            if let Some(queue) = queue.upgrade() {
                queue.expire();
            }
        });
        if let Some(later) = state.alarm.replace(alarm) {
            self.shared.timer.clear(later);
        }
    }

    fn expire(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if let Some(alarm) = state.alarm.take() {
            self.shared.timer.clear(alarm);
        }
        let expired = state.scheduler.expire(Instant::now());
        self.after_change(state);
        self.reject(expired, &self.timeout_rejection());
    }

    fn timeout_rejection(&self) -> Rejection {
        let problem = match &self.plan.name {
            name if self.plan.is_stateful => {
                format!(
                    "timeout of the corresponding sequence has been expired while it waited for a slot of model '{name}'"
                )
            }
            name => format!("Request timeout expired in the queue of model '{name}'"),
        };
        (FailureReason::QueueTimeout, Error::unavailable(problem))
    }

    fn closed_rejection(&self) -> Rejection {
        let reason = self.closing_reason.get().unwrap_or(&"is shutting down");
        (FailureReason::Closing, Error::unavailable(format!("model '{}' {reason}", self.plan.name)))
    }
}

impl Drop for ModelQueue {
    fn drop(&mut self) {
        if let Some(cache_namespace) = self.cache_namespace {
            self.shared.cache.forget(cache_namespace);
        }
    }
}
