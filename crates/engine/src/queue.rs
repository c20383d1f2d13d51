//! A model's queue: the batcher, with the lock, the clock and the wake-ups that it leaves to its caller.
//!
//! There is no scheduler thread. An instance with room forms its own batch, which saves a hand-off.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nereid_sched::{Batcher, Offer, Poll, Refusal, RequestId, Sequencer};
use nereid_status::{Error, Result, contain_panic};
use nereid_wire::Response;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::batch::respond;
use crate::cache::Tenant;
use crate::job::{Job, Responder, ShapeKey, Work};
use crate::limiter::Seat;
use crate::timer::AlarmId;
use crate::trial::Trials;
use crate::{Commons, Fault, Plan, Stats, Times};

pub(crate) struct Queue {
    pub(crate) plan: Plan,
    pub(crate) stats: Arc<Mutex<Stats>>,
    pub(crate) trials: Trials,
    pub(crate) commons: Arc<Commons>,
    /// Set if the model caches.
    tenant: Option<Tenant>,
    state: Mutex<State>,
    /// Where idle instances wait. They get the first chance at new work.
    idle: Condvar,
    /// Where instances wait that hold a batch and have room for another.
    ahead: Condvar,
    /// Where instances wait that have no room.
    full: Condvar,
}

/// One instance, as its queue sees it.
pub(crate) struct Desk {
    /// Its unsettled batches. This changes only under the queue's lock.
    held: AtomicUsize,
    depth: usize,
    seat: Option<Seat>,
}

impl Desk {
    pub(crate) fn new(depth: usize, seat: Option<Seat>) -> Self {
        // A turn at the rate limiter is one batch.
        Self { held: AtomicUsize::new(0), depth: if seat.is_some() { 1 } else { depth }, seat }
    }
}

struct State {
    batcher: Batcher<ShapeKey, Job>,
    /// From batches that failed or could not be divided. Each runs alone, ahead of the queue.
    reruns: VecDeque<Job>,
    batches_running: usize,
    closed: bool,
    alarm: Option<AlarmId>,
    answers: Sequencer<(Responder, Result<Response>)>,
    /// Whether a thread is already handing out `answers`.
    answering: bool,
}

impl State {
    fn has_work(&self, now: Instant) -> bool {
        !self.reruns.is_empty() || self.batcher.is_due(now)
    }
}

/// Why requests that never ran are failed.
type Rebuff = (Fault, Error);

impl Queue {
    pub(crate) fn new(plan: Plan, stats: Arc<Mutex<Stats>>, commons: &Arc<Commons>) -> Arc<Self> {
        let state = State {
            batcher: Batcher::new(plan.policy.clone()),
            reruns: VecDeque::new(),
            batches_running: 0,
            closed: false,
            alarm: None,
            answers: Sequencer::default(),
            answering: false,
        };
        let queue = Arc::new(Self {
            tenant: plan.caches.then(Tenant::unique),
            plan,
            stats,
            commons: Arc::clone(commons),
            trials: Trials::default(),
            state: Mutex::new(state),
            idle: Condvar::new(),
            ahead: Condvar::new(),
            full: Condvar::new(),
        });
        commons.enrol(&queue);
        queue
    }

    pub(crate) fn pending(&self) -> usize {
        let state = self.state.lock();
        state.batcher.len() + state.reruns.len()
    }

    /// Gives no id if the request has been answered already: refused, or found in the cache.
    pub(crate) fn push(
        self: &Arc<Self>,
        work: Work,
        priority: u64,
        timeout: Option<Duration>,
        responder: Responder,
    ) -> Option<RequestId> {
        let offer =
            Offer { key: work.shape_key(&self.plan), rows: work.rows, bytes: work.byte_size(), priority, timeout };
        let arrived = Instant::now();
        let key = self.tenant.map(|tenant| tenant.key(&work));
        let cached = key.and_then(|key| self.commons.cache.get(&key));
        let now = if key.is_some() { Instant::now() } else { arrived };
        let mut state = self.state.lock();
        let job = Job {
            work,
            responder,
            arrived,
            cache_miss: key.map(|key| (key, now - arrived)),
            is_rerun: false,
            turn: self.plan.preserve_ordering.then(|| state.answers.take_turn()),
        };
        if let Some(outputs) = cached {
            drop(state);
            let outcome = contain_panic(|| respond(&self.plan, &job.work, outputs));
            let times = Times { total: arrived.elapsed(), run: None, cache: Some(now - arrived) };
            self.stats.lock().record(job.work.rows, times, &outcome);
            self.answer(job, outcome);
            return None;
        }
        let pushed = if state.closed {
            Err((self.closing(), job))
        } else {
            state.batcher.push(now, offer, job).map_err(|(refusal, job)| (self.overloaded(refusal), job))
        };
        self.arm(&mut state);
        drop(state);
        self.wake_one();
        pushed.map_err(|(rebuff, job)| self.turn_away([job], &rebuff)).ok()
    }

    pub(crate) fn cancel(&self, id: RequestId) {
        let job = self.state.lock().batcher.cancel(id);
        self.wake_one();
        self.turn_away(job, &(Fault::Cancelled, Error::cancelled()));
    }

    /// Waits for a batch, which the caller must [`Queue::settle`]. Gives `None` once the queue is closed and drained.
    pub(crate) fn next_batch(&self, Desk { held, depth, seat }: &Desk) -> Option<Vec<Job>> {
        let mut state = self.state.lock();
        loop {
            let now = Instant::now();
            let expired = state.batcher.expire(now);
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
                Some(seat) if !state.has_work(now) => seat.release(false),
                Some(seat) if !seat.request() => {
                    self.wake_one();
                    MutexGuard::unlocked(&mut state, || seat.wait());
                    continue;
                }
                _ => {}
            }
            let (poll, waiting_room) = match state.reruns.pop_front() {
                Some(job) => (Poll::Run(vec![job]), &self.idle),
                None if holding == 0 => (state.batcher.poll(now), &self.idle),
                None => (state.batcher.poll_ahead(now), &self.ahead),
            };
            match poll {
                Poll::Run(jobs) => {
                    state.batches_running += 1;
                    held.fetch_add(1, Relaxed);
                    if !state.batcher.is_empty() || !state.reruns.is_empty() {
                        self.wake_one();
                    }
                    return Some(jobs);
                }
                // A running batch may yet come back as reruns.
                Poll::Wait(None) if state.closed && state.batches_running == 0 => {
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
        state.batches_running -= 1;
        desk.held.fetch_sub(1, Relaxed);
        if state.closed || !reruns.is_empty() {
            state.reruns.extend(reruns.into_iter().map(|job| Job { is_rerun: true, ..job }));
            self.idle.notify_all();
        }
        if let Some(seat) = &desk.seat {
            seat.release(state.has_work(Instant::now()));
        }
        self.ahead.notify_all();
        self.full.notify_all();
    }

    fn wake_one(&self) {
        if !self.idle.notify_one() {
            self.ahead.notify_one();
        }
    }

    fn wake_all(&self) {
        self.idle.notify_all();
        self.ahead.notify_all();
    }

    pub(crate) fn merges(&self) -> bool {
        self.state.lock().batcher.merges()
    }

    /// Gives whether this changed anything.
    pub(crate) fn stop_merging(&self) -> bool {
        let was_merging = self.state.lock().batcher.stop_merging();
        self.wake_all();
        was_merging
    }

    pub(crate) fn answer(&self, job: Job, outcome: Result<Response>) {
        let Some(turn) = job.turn else { return (job.responder)(outcome) };
        let mut state = self.state.lock();
        state.answers.finish(turn, (job.responder, outcome));
        self.release_answers(state);
    }

    pub(crate) fn stop_delaying(&self) {
        self.state.lock().batcher.stop_delaying();
        self.wake_all();
    }

    /// Refuses new requests. Those already queued still run.
    pub(crate) fn close(&self) {
        self.state.lock().closed = true;
        self.stop_delaying();
    }

    /// Closes, and fails the requests that have not started.
    pub(crate) fn abort(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        let mut waiting = state.batcher.cancel_all();
        waiting.extend(state.reruns.drain(..));
        drop(state);
        self.wake_all();
        self.turn_away(waiting, &self.closing());
    }

    /// Fails requests that never ran. They do not wait their turn: a refusal is useful only at once.
    fn turn_away(&self, jobs: impl IntoIterator<Item = Job>, (fault, error): &Rebuff) {
        for job in jobs {
            self.stats.lock().record_fault(*fault, job.arrived.elapsed());
            (job.responder)(Err(error.clone()));
            if let Some(turn) = job.turn {
                let mut state = self.state.lock();
                state.answers.forfeit(turn);
                self.release_answers(state);
            }
        }
    }

    fn release_answers(&self, mut state: MutexGuard<State>) {
        if state.answering {
            return;
        }
        state.answering = true;
        while let Some((responder, outcome)) = state.answers.pop() {
            MutexGuard::unlocked(&mut state, || responder(outcome));
        }
        state.answering = false;
    }

    fn arm(self: &Arc<Self>, state: &mut State) {
        let is_sooner = |&at: &Instant| state.alarm.is_none_or(|alarm| at < alarm.at);
        let Some(at) = state.batcher.next_expiry().filter(is_sooner) else { return };
        let queue = Arc::downgrade(self);
        let alarm = self.commons.timer.set(at, move || queue.upgrade().iter().for_each(Self::expire));
        if let Some(later) = state.alarm.replace(alarm) {
            self.commons.timer.clear(later);
        }
    }

    fn expire(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if let Some(alarm) = state.alarm.take() {
            self.commons.timer.clear(alarm);
        }
        let expired = state.batcher.expire(Instant::now());
        self.arm(&mut state);
        drop(state);
        self.wake_one();
        self.turn_away(expired, &self.timed_out());
    }

    fn timed_out(&self) -> Rebuff {
        let problem = format!("Request timeout expired in the queue of model '{}'", self.plan.name);
        (Fault::QueueTimeout, Error::unavailable(problem))
    }

    fn closing(&self) -> Rebuff {
        (Fault::Closing, Error::unavailable(format!("model '{}' is shutting down", self.plan.name)))
    }

    fn overloaded(&self, refusal: Refusal) -> Rebuff {
        let limit = match refusal {
            Refusal::TooManyRequests { limit } => format!("{limit} requests; retry later, or raise max_queue_size"),
            Refusal::TooManyBytes { limit } => format!("{limit} bytes; retry later, or raise --max-queue-byte-size"),
        };
        let problem = format!("Exceeds maximum queue size: model '{}' queues at most {limit}", self.plan.name);
        (Fault::QueueFull, Error::unavailable(problem))
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.tenant.inspect(|&tenant| self.commons.cache.forget(tenant));
    }
}
