//! The instances' side of a queue: waiting for a batch, and reporting that it has ended.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nereid_sched::{BatchCloseReason, BatchPoll};
use nereid_status::Error;
use parking_lot::{Condvar, MutexGuard};

use super::{ModelQueue, QueueState};
use crate::request::job::InferenceJob;
use crate::scheduling::rate_limiter::RateLimitHandle;
use crate::{FailureReason, MIN_COUNTED_RESPONSE_BYTES};

/// What a queue tracks for one instance: its batches in flight, their limit, and its rate limiter handle.
pub(crate) struct InstanceSlot {
    index: usize,
    /// The number of the instance's unfinished batches. It changes only under the queue's lock.
    in_flight: AtomicUsize,
    /// The most batches that the instance may have in flight.
    depth: usize,
    rate_limit: Option<RateLimitHandle>,
}

impl InstanceSlot {
    pub(crate) fn new(index: usize, depth: usize, rate_limit: Option<RateLimitHandle>) -> Self {
        // The rate limiter grants resources for one batch at a time.
        Self { index, in_flight: AtomicUsize::new(0), depth: if rate_limit.is_some() { 1 } else { depth }, rate_limit }
    }
}

/// The jobs that an instance has taken from its queue.
pub(crate) struct DequeuedJobs {
    pub(crate) jobs: Vec<InferenceJob>,
    /// Why the batch has no more jobs. `None` for sequences and reruns, which the statistics leave out.
    pub(crate) close_reason: Option<BatchCloseReason>,
}

/// The size of a batch that ran, as its rows times their size, and how long it took.
#[derive(Clone, Copy)]
pub(crate) struct BatchWorkAndTime {
    pub(crate) work: usize,
    pub(crate) time: Duration,
}

/// What an instance that asks for a batch should do.
pub(super) enum BatchOrWait<'a> {
    Run(DequeuedJobs),
    /// Wait to be woken, but no longer than until the given time.
    Wait(&'a Condvar, Option<Instant>),
    /// End, since the queue is closed and nothing is queued or running.
    Drained,
}

impl ModelQueue {
    /// Waits for a batch, which the instance must later report with [`ModelQueue::finish_batch`]. Returns `None` once
    /// the queue is closed and drained.
    pub(crate) fn next_batch(&self, instance_slot: &InstanceSlot) -> Option<DequeuedJobs> {
        let mut state = self.lock_for_batch();
        loop {
            match self.poll_batch(&mut state, instance_slot) {
                BatchOrWait::Run(batch) => return Some(batch),
                BatchOrWait::Drained => return None,
                BatchOrWait::Wait(condvar, None) => condvar.wait(&mut state),
                BatchOrWait::Wait(condvar, Some(until)) => drop(condvar.wait_until(&mut state, until)),
            }
        }
    }

    /// Locks the queue, once callers have read enough of their responses to make room for more.
    pub(super) fn lock_for_batch(&self) -> MutexGuard<'_, QueueState> {
        let response_bytes = self.last_response_bytes.load(Relaxed);
        if response_bytes >= MIN_COUNTED_RESPONSE_BYTES {
            self.shared.responses.wait_for_readers(response_bytes, || self.state.lock().len() > 0);
        }
        self.state.lock()
    }

    pub(super) fn poll_batch(
        &self,
        state: &mut MutexGuard<QueueState>,
        InstanceSlot { index, in_flight, depth, rate_limit }: &InstanceSlot,
    ) -> BatchOrWait<'_> {
        loop {
            let now = Instant::now();
            let expired = state.scheduler.expire(now);
            if !expired.is_empty() {
                MutexGuard::unlocked(state, || self.reject(expired, &self.timeout_rejection()));
                continue;
            }
            let batches_in_flight = in_flight.load(Relaxed);
            if batches_in_flight == *depth {
                return BatchOrWait::Wait(&self.full_threads, None);
            }
            // Rate-limited resources are acquired before the batch is formed, so that during the wait the batch can
            // grow and its requests can be cancelled.
            match rate_limit {
                Some(rate_limit) if !state.has_work(now, *index) => rate_limit.release(false),
                Some(rate_limit) if !rate_limit.request() => {
                    self.wake_one();
                    MutexGuard::unlocked(state, || rate_limit.wait());
                    continue;
                }
                _ => {}
            }
            let (poll, condvar) = match state.reruns.pop_front() {
                // A sequence's request is exempt: it occupies its slot, which only running and replying frees.
                Some(job) if job.caller.cancel_token.is_cancelled() && job.slot.is_none() => {
                    MutexGuard::unlocked(state, || self.reject([job], &(FailureReason::Cancelled, Error::cancelled())));
                    continue;
                }
                Some(job) => (BatchPoll::Run(vec![job]), &self.idle_threads),
                None if batches_in_flight == 0 => (state.scheduler.poll(now, *index, false), &self.idle_threads),
                None => (state.scheduler.poll(now, *index, true), &self.busy_threads),
            };
            return match poll {
                BatchPoll::Run(jobs) => {
                    state.running += 1;
                    in_flight.fetch_add(1, Relaxed);
                    if state.len() > 0 {
                        self.wake_one();
                    }
                    let close_reason = state.scheduler.last_close_reason().filter(|_| !jobs[0].is_rerun);
                    BatchOrWait::Run(DequeuedJobs { jobs, close_reason })
                }
                // Instances stay until no batch is running, since one that fails puts its requests back as reruns.
                BatchPoll::Wait(None) if state.closed && state.running + state.scheduler.len() == 0 => {
                    self.wake_all();
                    BatchOrWait::Drained
                }
                BatchPoll::Wait(until) => BatchOrWait::Wait(condvar, until),
            };
        }
    }

    /// Records that a batch has ended. Its jobs have been replied to, except for `reruns`, which are queued to run
    /// alone.
    pub(crate) fn finish_batch(
        &self,
        instance_slot: &InstanceSlot,
        reruns: Vec<InferenceJob>,
        cost: Option<BatchWorkAndTime>,
    ) {
        let mut state = self.state.lock();
        state.running -= 1;
        instance_slot.in_flight.fetch_sub(1, Relaxed);
        if let Some(BatchWorkAndTime { work, time }) = cost {
            state.scheduler.record_run(work, time);
            self.max_work.store(state.scheduler.max_work(), Relaxed);
        }
        if state.closed || !reruns.is_empty() {
            state.reruns.extend(
                reruns.into_iter().filter(|job| !job.is_filler).map(|job| InferenceJob { is_rerun: true, ..job }),
            );
            self.wake_all();
        }
        if let Some(rate_limit) = &instance_slot.rate_limit {
            rate_limit.release(state.has_work(Instant::now(), instance_slot.index));
        }
        self.busy_threads.notify_all();
        self.full_threads.notify_all();
    }

    /// Queues a request to run again alone and whole, apart from the end of a batch.
    pub(crate) fn rerun(&self, job: InferenceJob) {
        self.state.lock().reruns.push_back(InferenceJob { is_rerun: true, ..job });
        self.wake_all();
    }

    /// Keeps the instances alive until each of `count` tasks has called [`ModelQueue::close_task`].
    pub(crate) fn open_tasks(&self, count: usize) {
        self.state.lock().running += count;
    }

    pub(crate) fn close_task(&self) {
        let mut state = self.state.lock();
        state.running -= 1;
        if state.closed {
            self.wake_all();
        }
    }
}
