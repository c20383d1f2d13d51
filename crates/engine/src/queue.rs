//! A model's queue: the scheduler, with the lock, the clock and the wake-ups that it leaves to its caller.
//!
//! There is no scheduler thread. An instance with room forms its own batch, which saves a hand-off.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use nereid_backend::Level;
use nereid_sched::{Poll, RequestId, Sequencer};
use nereid_status::{Code, Error, Result, contain_panic};
use nereid_wire::{Response, SequenceId};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::batch::respond;
use crate::cache::Tenant;
use crate::independence::Independence;
use crate::job::{Job, Work};
use crate::limiter::Seat;
use crate::scheduler::{Rebuff, Scheduler};
use crate::timer::AlarmId;
use crate::{Caller, Commons, Fault, MIN_COUNTED_RESPONSE_BYTES, Plan, Stats, Times, wakeups};

pub(crate) struct Queue {
    pub(crate) plan: Arc<Plan>,
    pub(crate) stats: Arc<Mutex<Stats>>,
    pub(crate) independence: Independence,
    pub(crate) commons: Arc<Commons>,
    /// Follows the model's name in refusals once it is closed, if that is not for an unload.
    pub(crate) closing_reason: OnceLock<&'static str>,
    /// Set if the model caches.
    tenant: Option<Tenant>,
    /// Whether its last response was large enough to count as unread.
    last_response_bytes: AtomicUsize,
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

struct State {
    scheduler: Scheduler,
    /// From batches that failed or could not be divided. Each runs alone, ahead of the queue.
    reruns: VecDeque<Job>,
    /// Batches, and tasks that may outlive theirs.
    running: usize,
    closed: bool,
    alarm: Option<AlarmId>,
    answers: Sequencer<(Caller, Result<Response>)>,
    /// Whether a thread is already handing out `answers`.
    answering: bool,
}

impl State {
    fn has_work(&self, now: Instant, instance: usize) -> bool {
        !self.reruns.is_empty() || self.scheduler.is_due(now, instance)
    }
}

impl Queue {
    pub(crate) fn new(
        plan: Arc<Plan>,
        instances: usize,
        stats: Arc<Mutex<Stats>>,
        commons: &Arc<Commons>,
    ) -> Arc<Self> {
        let state = State {
            scheduler: Scheduler::new(Arc::clone(&plan), instances, commons.intake.bounds.sequences),
            reruns: VecDeque::new(),
            running: 0,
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
            independence: Independence::default(),
            closing_reason: OnceLock::new(),
            last_response_bytes: 0.into(),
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
        state.scheduler.len() + state.reruns.len()
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.pending() > 0 || self.state.lock().running > 0
    }

    pub(crate) fn push(self: &Arc<Self>, work: Work, caller: Caller) {
        let arrived = Instant::now();
        let key = self.tenant.map(|tenant| tenant.key(&work));
        let cached = key.and_then(|key| self.commons.cache.get(&key));
        let now = if key.is_some() { Instant::now() } else { arrived };
        let mut state = self.state.lock();
        let call = caller.call.clone();
        let job = Job {
            cache_miss: key.map(|key| (key, now - arrived)),
            turn: self.plan.preserve_ordering.then(|| state.answers.take_turn()),
            ..Job::new(work, caller, arrived)
        };
        if let Some(outputs) = cached {
            drop(state);
            let outcome = contain_panic(|| respond(&self.plan, &job.work, outputs));
            let times = Times { total: arrived.elapsed(), first: None, run: None, cache: Some(now - arrived) };
            self.stats.lock().record(job.work.rows, times, &outcome);
            return self.answer(job, outcome);
        }
        let restarted = state.scheduler.restarted_by(&job.work);
        let pushed = if state.closed { Err((self.closing(), job)) } else { state.scheduler.push(now, job) };
        self.after_change(state);
        if let Some(id) = restarted {
            let id = id.to_string().replace('\n', "\\n");
            let problem = format!("sequence {id} of model '{}' was started again before its END", self.plan.name);
            (self.commons.log)(
                Level::Warning,
                &format!("{problem}, so its state is lost; give each sequence its own id"),
            );
        }
        match pushed {
            Err((rebuff, job)) => self.turn_away([job], &rebuff),
            Ok(id) => {
                let queue = Arc::downgrade(self);
                call.on_cancel(Box::new(move || queue.upgrade().iter().for_each(|queue| queue.cancel(id, arrived))));
            }
        }
    }

    fn cancel(self: &Arc<Self>, id: RequestId, arrived: Instant) {
        let leave = |scheduler: &mut Scheduler| {
            let jobs = scheduler.cancel(id);
            // Whoever ends a stream that has begun may simply have had enough of it.
            if !jobs.is_empty() || !self.plan.is_decoupled {
                scheduler.note_departure(arrived);
            }
            jobs
        };
        self.withdraw(leave, &(Fault::Cancelled, Error::cancelled()));
    }

    /// Those that are chosen by their ids and sessions.
    pub(crate) fn end_sequences(self: &Arc<Self>, is_meant: impl Fn(&SequenceId, Option<u64>) -> bool) {
        let ended = Error::new(Code::Cancelled, "its sequence ended before it ran");
        self.withdraw(|scheduler| scheduler.abandon(is_meant), &(Fault::Cancelled, ended));
    }

    fn withdraw(self: &Arc<Self>, choose: impl FnOnce(&mut Scheduler) -> Vec<Job>, rebuff: &Rebuff) {
        let mut state = self.state.lock();
        let jobs = choose(&mut state.scheduler);
        self.after_change(state);
        self.turn_away(jobs, rebuff);
    }

    fn after_change(self: &Arc<Self>, mut state: MutexGuard<State>) {
        self.arm(&mut state);
        drop(state);
        wakeups::wake(self);
    }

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

    pub(crate) fn wake_one(&self) {
        // A sequence's request can run on only one of them.
        if self.plan.is_stateful {
            self.wake_all();
        } else if !self.idle.notify_one() {
            self.ahead.notify_one();
        }
    }

    fn wake_all(&self) {
        self.idle.notify_all();
        self.ahead.notify_all();
    }

    pub(crate) fn merges(&self) -> bool {
        self.state.lock().scheduler.merges()
    }

    /// Gives whether this changed anything.
    pub(crate) fn stop_merging(&self) -> bool {
        let was_merging = self.state.lock().scheduler.stop_merging();
        self.wake_all();
        was_merging
    }

    pub(crate) fn answer(self: &Arc<Self>, job: Job, outcome: Result<Response>) {
        if let Ok(response) = &outcome {
            self.last_response_bytes.store(response.byte_size(), Relaxed);
        }
        let Job { caller, turn, slot, next_state, .. } = job;
        if let Some(turn) = turn {
            let mut state = self.state.lock();
            state.answers.finish(turn, (caller, outcome));
            return self.release_answers(state);
        }
        // First, so that the sequence's next answer cannot overtake it.
        caller.reply(outcome);
        if let Some(slot) = slot {
            let mut state = self.state.lock();
            state.scheduler.finish_turn(slot, next_state);
            self.after_change(state);
        }
    }

    /// For a request that the model could not run.
    pub(crate) fn fail(self: &Arc<Self>, job: Job, error: Error) {
        let is_cancelled = error.code == Code::Cancelled;
        self.stats
            .lock()
            .record_fault(if is_cancelled { Fault::Cancelled } else { Fault::Model }, job.arrived.elapsed());
        self.answer(job, Err(error.about(format!("model '{}'", self.plan.name))));
    }

    pub(crate) fn stop_delaying(&self) {
        self.state.lock().scheduler.stop_delaying();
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
        let mut waiting = state.scheduler.cancel_all();
        waiting.extend(state.reruns.drain(..));
        drop(state);
        self.wake_all();
        self.turn_away(waiting, &self.closing());
    }

    /// Fails requests that never ran. They do not wait their turn: a refusal is useful only at once.
    fn turn_away(&self, jobs: impl IntoIterator<Item = Job>, (fault, error): &Rebuff) {
        for job in jobs {
            self.stats.lock().record_fault(*fault, job.arrived.elapsed());
            job.caller.reply(Err(error.clone()));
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
        while let Some((caller, outcome)) = state.answers.pop() {
            MutexGuard::unlocked(&mut state, || caller.reply(outcome));
        }
        state.answering = false;
    }

    fn arm(self: &Arc<Self>, state: &mut State) {
        let is_sooner = |&at: &Instant| state.alarm.is_none_or(|alarm| at < alarm.at);
        let Some(at) = state.scheduler.next_expiry().filter(is_sooner) else { return };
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
        let expired = state.scheduler.expire(Instant::now());
        self.after_change(state);
        self.turn_away(expired, &self.timed_out());
    }

    fn timed_out(&self) -> Rebuff {
        let problem = match &self.plan.name {
            name if self.plan.is_stateful => {
                format!(
                    "timeout of the corresponding sequence has been expired while it waited for a slot of model '{name}'"
                )
            }
            name => format!("Request timeout expired in the queue of model '{name}'"),
        };
        (Fault::QueueTimeout, Error::unavailable(problem))
    }

    fn closing(&self) -> Rebuff {
        let reason = self.closing_reason.get().unwrap_or(&"is shutting down");
        (Fault::Closing, Error::unavailable(format!("model '{}' {reason}", self.plan.name)))
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.tenant.inspect(|&tenant| self.commons.cache.forget(tenant));
    }
}
