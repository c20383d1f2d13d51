//! A model's queue: the scheduler, with the lock, the clock and the wake-ups that it leaves to its caller.
//!
//! There is no scheduler thread. An instance with room forms its own batch, which saves a hand-off.

mod batches;
mod replies;

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use nereid_backend::Level;
use nereid_sched::{RequestId, Sequencer};
use nereid_status::{Code, Error, Result, contain_panic};
use nereid_wire::{Response, SequenceId};
use parking_lot::{Condvar, Mutex, MutexGuard};

pub(crate) use self::batches::Desk;
use crate::execution::batch::respond;
use crate::execution::independence::Independence;
use crate::request::cache::Tenant;
use crate::request::job::{Job, Work};
use crate::scheduling::scheduler::{Rebuff, Scheduler};
use crate::scheduling::wakeups;
use crate::timer::AlarmId;
use crate::{Caller, Commons, Fault, Plan, Stats, Times};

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
