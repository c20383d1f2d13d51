//! The instances' side of a queue: waiting for a batch, and reporting that it has ended.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use nereid_sched::BatchPoll;
use nereid_status::Error;
use parking_lot::MutexGuard;

use super::Queue;
use crate::request::job::Job;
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

impl Queue {
    /// Waits for a batch, which the instance must later report with [`Queue::finish_batch`]. Returns `None` once the
    /// queue is closed and drained.
    pub(crate) fn next_batch(
        &self,
        InstanceSlot { index, in_flight, depth, rate_limit }: &InstanceSlot,
    ) -> Option<Vec<Job>> {
        let response_bytes = self.last_response_bytes.load(Relaxed);
        if response_bytes >= MIN_COUNTED_RESPONSE_BYTES {
            self.shared.responses.wait_for_readers(response_bytes, || self.pending() > 0);
        }
        let mut state = self.state.lock();
        loop {
            let now = Instant::now();
            let expired = state.scheduler.expire(now);
            if !expired.is_empty() {
                MutexGuard::unlocked(&mut state, || self.reject(expired, &self.timeout_rejection()));
                continue;
            }
            let batches_in_flight = in_flight.load(Relaxed);
            if batches_in_flight == *depth {
                self.full_instances.wait(&mut state);
                continue;
            }
            // Rate-limited resources are acquired before the batch is formed, so that during the wait the batch can
            // grow and its requests can be cancelled.
            match rate_limit {
                Some(rate_limit) if !state.has_work(now, *index) => rate_limit.release(false),
                Some(rate_limit) if !rate_limit.request() => {
                    self.wake_one();
                    MutexGuard::unlocked(&mut state, || rate_limit.wait());
                    continue;
                }
                _ => {}
            }
            let (poll, condvar) = match state.reruns.pop_front() {
                // A sequence's request is exempt: it occupies its slot, which only running and replying frees.
                Some(job) if job.caller.cancel_token.is_cancelled() && job.slot.is_none() => {
                    MutexGuard::unlocked(&mut state, || {
                        self.reject([job], &(FailureReason::Cancelled, Error::cancelled()))
                    });
                    continue;
                }
                Some(job) => (BatchPoll::Run(vec![job]), &self.idle_instances),
                None if batches_in_flight == 0 => (state.scheduler.poll(now, *index, false), &self.idle_instances),
                None => (state.scheduler.poll(now, *index, true), &self.busy_instances),
            };
            match poll {
                BatchPoll::Run(mut jobs) => {
                    state.running += 1;
                    in_flight.fetch_add(1, Relaxed);
                    if state.scheduler.len() + state.reruns.len() > 0 {
                        self.wake_one();
                    }
                    let closing = state.scheduler.last_close_reason().filter(|_| !jobs[0].is_rerun);
                    drop(state);
                    jobs.iter_mut().for_each(|job| job.caller.reservation = None);
                    if let Some(closing) = closing {
                        self.stats.lock().closings[closing as usize] += 1;
                    }
                    return Some(jobs);
                }
                // Instances stay until no batch is running, since one that fails puts its requests back as reruns.
                BatchPoll::Wait(None) if state.closed && state.running + state.scheduler.len() == 0 => {
                    self.wake_all();
                    return None;
                }
                BatchPoll::Wait(None) => condvar.wait(&mut state),
                BatchPoll::Wait(Some(until)) => drop(condvar.wait_until(&mut state, until)),
            }
        }
    }

    /// Records that a batch has ended. Its jobs have been replied to, except for `reruns`, which are queued to run
    /// alone.
    pub(crate) fn finish_batch(&self, instance_slot: &InstanceSlot, reruns: Vec<Job>) {
        let mut state = self.state.lock();
        state.running -= 1;
        instance_slot.in_flight.fetch_sub(1, Relaxed);
        if state.closed || !reruns.is_empty() {
            state
                .reruns
                .extend(reruns.into_iter().filter(|job| !job.is_filler).map(|job| Job { is_rerun: true, ..job }));
            self.idle_instances.notify_all();
        }
        if let Some(rate_limit) = &instance_slot.rate_limit {
            rate_limit.release(state.has_work(Instant::now(), instance_slot.index));
        }
        self.busy_instances.notify_all();
        self.full_instances.notify_all();
    }

    /// Queues a task's request to run again alone. A task may fail after its batch has ended.
    pub(crate) fn rerun(&self, job: Job) {
        self.state.lock().reruns.push_back(Job { is_rerun: true, ..job });
        self.wake_all();
    }

    /// Keeps the instances alive until each of `count` tasks has called [`Queue::close_task`].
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
