//! Watches the batches that a model's instances are running: it stops those whose callers have all left, and reports
//! and ends those that hang. Worker processes and JavaScript threads detect their own hangs.

use std::mem;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use nereid_backend::{Alert, Batch, Completion, Executed, HangDetector, Instance, Level, RuntimeUse, ShapeCache, Stop};
use nereid_status::{Error, Result};
use parking_lot::{Condvar, Mutex};

use crate::exit::Busy;
use crate::scheduling::queue::Queue;
use crate::{Commons, Owner, Plan};

/// How often running batches are looked at. Polling spares a quick batch any work for each of its callers.
const PERIOD: Duration = Duration::from_millis(100);

/// How long a runtime has to stop a hung batch before its instance is abandoned.
const STOP_PATIENCE: Duration = Duration::from_secs(2);

const BEING_REPLACED: &str = "is being loaded again, since its instances hung";

pub(crate) struct Watchdog {
    plan: Arc<Plan>,
    commons: Arc<Commons>,
    queue: Weak<Queue>,
    /// Asked once to load the model again, when an instance is abandoned.
    owner: Mutex<Option<Arc<dyn Owner>>>,
    instances: Vec<Mutex<InstanceState>>,
    /// For each instance.
    phase_changed: Vec<Condvar>,
}

/// `Serving` to `Ended` when the instance has been dropped, or to `Abandoned` when a hung batch could not be stopped.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Serving,
    Ended,
    Abandoned,
}

struct InstanceState {
    phase: Phase,
    /// Oldest first.
    runs: Vec<Run>,
    last_id: u64,
    is_alarm_set: bool,
    detector: Option<HangDetector>,
    runtime_use: Option<Arc<RuntimeUse>>,
}

struct Run {
    id: u64,
    /// `None` for a warm-up, which has no time limit.
    started: Option<Instant>,
    stop: Stop,
    completion: Completion,
    /// When it was asked to stop because it had reached the limit.
    hung_at: Option<Instant>,
}

impl InstanceState {
    fn since(&self) -> Option<Instant> {
        self.runs.first()?.started
    }

    fn mark_running(&self) {
        self.runtime_use.iter().for_each(|it| it.set_running(!self.runs.is_empty()));
    }
}

impl Watchdog {
    pub(crate) fn new(queue: &Arc<Queue>, instances: usize) -> Arc<Self> {
        let plan = &queue.plan;
        let state = |_| InstanceState {
            phase: Phase::Serving,
            runs: Vec::new(),
            last_id: 0,
            is_alarm_set: false,
            detector: plan.hang_limit.filter(|_| plan.is_native).map(HangDetector::new),
            runtime_use: plan.is_native.then(|| RuntimeUse::new(&plan.name)),
        };
        Arc::new(Self {
            plan: Arc::clone(plan),
            commons: Arc::clone(&queue.commons),
            queue: Arc::downgrade(queue),
            owner: Mutex::default(),
            instances: (0..instances).map(state).map(Mutex::new).collect(),
            phase_changed: (0..instances).map(|_| Condvar::new()).collect(),
        })
    }

    pub(crate) fn report_to(&self, owner: &Arc<dyn Owner>) {
        *self.owner.lock() = Some(Arc::clone(owner));
    }

    /// Call it on the instance's own thread.
    pub(crate) fn watch(self: &Arc<Self>, index: usize, instance: Box<dyn Instance>) -> Watched {
        self.instances[index].lock().runtime_use.iter().for_each(|it| it.claim_thread());
        Watched { instance, slot: Slot { watchdog: Arc::clone(self), index } }
    }

    pub(crate) fn why_not_ready(&self) -> Option<String> {
        let now = Instant::now();
        let why = |state: &Mutex<InstanceState>| {
            let state = state.lock();
            let is_stuck = |it: &HangDetector| state.phase == Phase::Abandoned || it.is_overdue(state.since(), now);
            state.detector.filter(is_stuck).map(|detector| detector.why_not_ready())
        };
        self.instances.iter().map(why).collect::<Option<Vec<_>>>()?.pop()
    }

    /// Gives true once a watched instance has been dropped, and false if it is abandoned, whose thread may never end.
    pub(crate) fn wait_for_end(&self, index: usize) -> bool {
        let mut state = self.instances[index].lock();
        self.phase_changed[index].wait_while(&mut state, |state| state.phase == Phase::Serving);
        state.phase == Phase::Ended
    }

    fn set_alarm(self: &Arc<Self>, index: usize, now: Instant) {
        let watchdog = Arc::downgrade(self);
        self.commons.timer.set(now + PERIOD, move || watchdog.upgrade().iter().for_each(|it| it.check(index)));
    }

    fn check(self: &Arc<Self>, index: usize) {
        let (mut state, now) = (self.instances[index].lock(), Instant::now());
        state.is_alarm_set = !state.runs.is_empty();
        let since = state.since();
        let alert = state.detector.as_mut().and_then(|detector| detector.check(since, now));
        let Some(oldest) = state.runs.first_mut() else { return };
        self.set_alarm(index, now);
        match (alert, oldest.hung_at) {
            (Some(Alert::Overdue(line)), _) => self.log(Level::Warning, &line),
            (Some(Alert::Hung), None) => {
                oldest.hung_at = Some(now);
                oldest.stop.request();
            }
            (Some(Alert::Hung), Some(at)) if now - at >= STOP_PATIENCE => {
                state.phase = Phase::Abandoned;
                let runs = mem::take(&mut state.runs);
                drop(state);
                return self.abandon(index, runs);
            }
            _ => {}
        }
        let is_slow = |run: &&Run| run.started.is_some_and(|started| now - started >= PERIOD);
        state.runs.iter().filter(is_slow).for_each(|run| run.stop.poll());
    }

    fn finish(&self, index: usize, id: u64, result: Result<Executed>) {
        let mut state = self.instances[index].lock();
        let Some(at) = state.runs.iter().position(|run| run.id == id) else { return };
        let run = state.runs.remove(at);
        state.mark_running();
        drop(state);
        run.completion.finish(result.map_err(|error| match run.hung_at {
            Some(_) => {
                let problem = format!("a run was stopped {}", self.as_hung());
                self.log(Level::Error, &problem);
                Error::internal(problem)
            }
            None => run.stop.check().err().unwrap_or(error),
        }));
    }

    /// Fails the instance's batches, and has the model loaded again. Its thread is left inside the runtime.
    fn abandon(&self, index: usize, runs: Vec<Run>) {
        // An exit must not run the runtime's destructors under that thread.
        mem::forget(Busy::begin());
        let problem = format!("an instance was abandoned {}", self.as_hung());
        let remedy = "its runtime cannot stop the run, so the model is loaded again, in worker processes";
        self.log(Level::Error, &format!("{problem}; {remedy}"));
        let is_last = self.instances.iter().all(|state| state.lock().phase != Phase::Serving);
        // A sequence's requests can run on no other instance.
        let unserved = self.queue.upgrade().filter(|_| is_last || self.plan.is_stateful);
        runs.into_iter().for_each(|run| run.completion.finish(Err(Error::internal(problem.clone()))));
        if let Some(queue) = unserved {
            queue.closing_reason.get_or_init(|| BEING_REPLACED);
            queue.abort();
        }
        self.phase_changed[index].notify_all();
        if let Some(owner) = self.owner.lock().take() {
            owner.replace_hung(&self.plan.name);
        }
    }

    fn as_hung(&self) -> String {
        HangDetector::new(self.plan.hang_limit.unwrap_or_default()).as_hung()
    }

    fn log(&self, level: Level, line: &str) {
        (self.commons.log)(level, &format!("{}:{}: {line}", self.plan.name, self.plan.version));
    }
}

/// An instance whose batches the watchdog sees.
pub(crate) struct Watched {
    instance: Box<dyn Instance>,
    /// Dropped after `instance`.
    slot: Slot,
}

struct Slot {
    watchdog: Arc<Watchdog>,
    index: usize,
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = self.watchdog.instances[self.index].lock();
        (state.phase, state.runtime_use) = (Phase::Ended, None);
        self.watchdog.phase_changed[self.index].notify_all();
    }
}

impl Instance for Watched {
    fn depth(&self) -> usize {
        self.instance.depth()
    }

    fn shape_cache(&self) -> ShapeCache {
        self.instance.shape_cache()
    }

    fn takes_device_tensors(&self) -> bool {
        self.instance.takes_device_tensors()
    }

    fn submit(&mut self, batch: Batch, completion: Completion) {
        let (watchdog, index, now) = (Arc::clone(&self.slot.watchdog), self.slot.index, Instant::now());
        let mut state = watchdog.instances[index].lock();
        if state.phase == Phase::Abandoned {
            drop(state);
            return completion.finish(Err(Error::unavailable(format!("it {BEING_REPLACED}"))));
        }
        state.last_id += 1;
        let (id, started) = (state.last_id, (!batch.is_warmup).then_some(now));
        state.runs.push(Run { id, started, stop: batch.stop.clone(), completion, hung_at: None });
        state.mark_running();
        if !mem::replace(&mut state.is_alarm_set, true) {
            watchdog.set_alarm(index, now);
        }
        drop(state);
        self.instance.submit(batch, Completion::new(move |result| watchdog.finish(index, id, result)));
    }
}
