//! The instances' side of a queue: waiting for a batch, and reporting that it has ended.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use nereid_sched::Poll;
use nereid_status::Error;
use parking_lot::MutexGuard;

use super::Queue;
use crate::request::job::Job;
use crate::scheduling::rate_limiter::Seat;
use crate::{Fault, MIN_COUNTED_RESPONSE_BYTES};

/// One instance, as its queue sees it.
pub(crate) struct Desk {
    index: usize,
    /// Its unsettled batches. This changes only under the queue's lock.
    held: AtomicUsize,
    depth: usize,
    seat: Option<Seat>,
}

impl Desk {
    pub(crate) fn new(index: usize, depth: usize, seat: Option<Seat>) -> Self {
        // A turn at the rate limiter is one batch.
        Self { index, held: AtomicUsize::new(0), depth: if seat.is_some() { 1 } else { depth }, seat }
    }
}

impl Queue {
    /// Waits for a batch, which the caller must [`Queue::settle`]. Gives `None` once the queue is closed and drained.
    pub(crate) fn next_batch(&self, Desk { index, held, depth, seat }: &Desk) -> Option<Vec<Job>> {
        let response_bytes = self.last_response_bytes.load(Relaxed);
        if response_bytes >= MIN_COUNTED_RESPONSE_BYTES {
            self.commons.responses.wait_for_readers(response_bytes, || self.pending() > 0);
        }
        let mut state = self.state.lock();
        loop {
            let now = Instant::now();
            let expired = state.scheduler.expire(now);
            if !expired.is_empty() {
                MutexGuard::unlocked(&mut state, || self.turn_away(expired, &self.timed_out()));
                continue;
            }
            let holding = held.load(Relaxed);
            if holding == *depth {
                self.full.wait(&mut state);
                continue;
            }
            // The turn comes before the batch, which meanwhile grows and whose requests stay cancellable.
            match seat {
                Some(seat) if !state.has_work(now, *index) => seat.release(false),
                Some(seat) if !seat.request() => {
                    self.wake_one();
                    MutexGuard::unlocked(&mut state, || seat.wait());
                    continue;
                }
                _ => {}
            }
            let (poll, waiting_room) = match state.reruns.pop_front() {
                // A sequence's request has begun its turn, which only its answer ends.
                Some(job) if job.caller.call.is_cancelled() && job.slot.is_none() => {
                    MutexGuard::unlocked(&mut state, || self.turn_away([job], &(Fault::Cancelled, Error::cancelled())));
                    continue;
                }
                Some(job) => (Poll::Run(vec![job]), &self.idle),
                None if holding == 0 => (state.scheduler.poll(now, *index, false), &self.idle),
                None => (state.scheduler.poll(now, *index, true), &self.ahead),
            };
            match poll {
                Poll::Run(mut jobs) => {
                    state.running += 1;
                    held.fetch_add(1, Relaxed);
                    if state.scheduler.len() + state.reruns.len() > 0 {
                        self.wake_one();
                    }
                    let closing = state.scheduler.last_closing().filter(|_| !jobs[0].is_rerun);
                    drop(state);
                    jobs.iter_mut().for_each(|job| job.caller.hold = None);
                    closing.inspect(|&closing| self.stats.lock().closings[closing as usize] += 1);
                    return Some(jobs);
                }
                // A running batch may yet come back as reruns.
                Poll::Wait(None) if state.closed && state.running + state.scheduler.len() == 0 => {
                    self.wake_all();
                    return None;
                }
                Poll::Wait(None) => waiting_room.wait(&mut state),
                Poll::Wait(Some(until)) => drop(waiting_room.wait_until(&mut state, until)),
            }
        }
    }

    /// Ends a batch. Its jobs have been answered, except for `reruns`.
    pub(crate) fn settle(&self, desk: &Desk, reruns: Vec<Job>) {
        let mut state = self.state.lock();
        state.running -= 1;
        desk.held.fetch_sub(1, Relaxed);
        if state.closed || !reruns.is_empty() {
            state
                .reruns
                .extend(reruns.into_iter().filter(|job| !job.is_filler).map(|job| Job { is_rerun: true, ..job }));
            self.idle.notify_all();
        }
        if let Some(seat) = &desk.seat {
            seat.release(state.has_work(Instant::now(), desk.index));
        }
        self.ahead.notify_all();
        self.full.notify_all();
    }

    /// For a task, which may fail after its batch has been settled.
    pub(crate) fn rerun(&self, job: Job) {
        self.state.lock().reruns.push_back(Job { is_rerun: true, ..job });
        self.wake_all();
    }

    /// Keeps the instances until each of `count` tasks has called [`Queue::close_task`].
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
