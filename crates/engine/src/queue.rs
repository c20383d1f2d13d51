//! A model's queue: the batcher, with the lock, the clock and the wake-ups that it leaves to its caller.
//!
//! There is no scheduler thread. An instance with room forms its own batch, which saves a hand-off.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nereid_sched::{Batcher, Offer, Poll, Refusal, RequestId, Sequencer};
use nereid_status::{Error, Result};
use nereid_wire::Response;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::job::{Job, Responder, ShapeKey, Work};
use crate::timer::AlarmId;
use crate::trial::Trials;
use crate::{Plan, Stats, Timer};

pub(crate) struct Queue {
    pub(crate) plan: Plan,
    pub(crate) stats: Mutex<Stats>,
    pub(crate) trials: Trials,
    state: Mutex<State>,
    /// Where idle instances wait. They get the first chance at new work.
    idle: Condvar,
    /// Where instances wait that hold a batch and have room for another.
    ahead: Condvar,
    /// Where instances wait that have no room.
    full: Condvar,
    timer: Arc<Timer>,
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

impl Queue {
    pub(crate) fn new(plan: Plan, timer: Arc<Timer>) -> Arc<Self> {
        let state = State {
            batcher: Batcher::new(plan.policy.clone()),
            reruns: VecDeque::new(),
            batches_running: 0,
            closed: false,
            alarm: None,
            answers: Sequencer::default(),
            answering: false,
        };
        Arc::new(Self {
            plan,
            stats: Mutex::default(),
            trials: Trials::default(),
            state: Mutex::new(state),
            idle: Condvar::new(),
            ahead: Condvar::new(),
            full: Condvar::new(),
            timer,
        })
    }

    /// Gives no id if the request was refused, in which case it has been answered.
    pub(crate) fn push(
        self: &Arc<Self>,
        work: Work,
        priority: u64,
        timeout: Option<Duration>,
        responder: Responder,
    ) -> Option<RequestId> {
        let offer =
            Offer { key: work.shape_key(&self.plan), rows: work.rows, bytes: work.byte_size(), priority, timeout };
        let now = Instant::now();
        let mut state = self.state.lock();
        let job = Job {
            work,
            responder,
            arrived: now,
            is_rerun: false,
            turn: self.plan.preserve_ordering.then(|| state.answers.take_turn()),
        };
        let pushed = if state.closed {
            Err((self.closing(), job))
        } else {
            state.batcher.push(now, offer, job).map_err(|(refusal, job)| (self.overloaded(refusal), job))
        };
        self.arm(&mut state);
        drop(state);
        self.wake_one();
        pushed.map_err(|(error, job)| self.turn_away([job], &error)).ok()
    }

    pub(crate) fn cancel(&self, id: RequestId) {
        let job = self.state.lock().batcher.cancel(id);
        self.wake_one();
        self.turn_away(job, &Error::cancelled());
    }

    /// Waits for a batch, which the caller must [`Queue::settle`]. Gives `None` once the queue is closed and drained.
    ///
    /// `held` counts the instance's unsettled batches, up to `depth`. It changes only under the queue's lock.
    pub(crate) fn next_batch(&self, held: &AtomicUsize, depth: usize) -> Option<Vec<Job>> {
        let mut state = self.state.lock();
        loop {
            let now = Instant::now();
            let expired = state.batcher.expire(now);
            if !expired.is_empty() {
                MutexGuard::unlocked(&mut state, || self.turn_away(expired, &self.timed_out()));
                continue;
            }
            let holding = held.load(Relaxed);
            if holding == depth {
                self.full.wait(&mut state);
                continue;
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
    pub(crate) fn settle(&self, held: &AtomicUsize, reruns: Vec<Job>) {
        let mut state = self.state.lock();
        state.batches_running -= 1;
        held.fetch_sub(1, Relaxed);
        if state.closed || !reruns.is_empty() {
            state.reruns.extend(reruns.into_iter().map(|job| Job { is_rerun: true, ..job }));
            self.idle.notify_all();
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

    /// Refuses new requests. Those already queued still run.
    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        state.batcher.stop_delaying();
        self.wake_all();
    }

    /// Closes, and fails the requests that have not started.
    pub(crate) fn abort(&self) {
        self.close();
        let mut state = self.state.lock();
        let mut waiting = state.batcher.cancel_all();
        waiting.extend(state.reruns.drain(..));
        drop(state);
        self.turn_away(waiting, &self.closing());
    }

    /// Fails requests that never ran. They do not wait their turn: a refusal is useful only at once.
    fn turn_away(&self, jobs: impl IntoIterator<Item = Job>, error: &Error) {
        for job in jobs {
            self.stats.lock().fail.add(job.arrived.elapsed());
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
        let alarm = self.timer.set(at, move || queue.upgrade().iter().for_each(Self::expire));
        if let Some(later) = state.alarm.replace(alarm) {
            self.timer.clear(later);
        }
    }

    fn expire(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if let Some(alarm) = state.alarm.take() {
            self.timer.clear(alarm);
        }
        let expired = state.batcher.expire(Instant::now());
        self.arm(&mut state);
        drop(state);
        self.wake_one();
        self.turn_away(expired, &self.timed_out());
    }

    fn timed_out(&self) -> Error {
        Error::unavailable(format!("Request timeout expired in the queue of model '{}'", self.plan.name))
    }

    fn closing(&self) -> Error {
        Error::unavailable(format!("model '{}' is shutting down", self.plan.name))
    }

    fn overloaded(&self, refusal: Refusal) -> Error {
        let limit = match refusal {
            Refusal::TooManyRequests { limit } => format!("{limit} requests; retry later, or raise max_queue_size"),
            Refusal::TooManyBytes { limit } => format!("{limit} bytes; retry later, or raise --max-queue-byte-size"),
        };
        Error::unavailable(format!("Exceeds maximum queue size: model '{}' queues at most {limit}", self.plan.name))
    }
}
