//! Watches the batches that a model's instances are running. It stops those whose callers have all cancelled, and
//! reports and ends those that hang. Worker processes and JavaScript threads detect their own hangs.

use std::mem;
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use nereid_backend::exit::ProcessExitBlocker;
use nereid_backend::{
    Batch, BatchOutput, BatchResultSender, BatchStopSignal, HangDetector, HangSeverity, Instance, LogSeverity,
    ModelThreadRecord, ShapePreference,
};
use nereid_status::{Error, Result};
use parking_lot::{Condvar, Mutex};

use crate::request::job::InferenceJob;
use crate::scheduling::queue::ModelQueue;
use crate::{ControlPlane, EngineShared, ModelPlan};

/// How often running batches are checked. Polling means that a quick batch pays nothing for each caller's cancellation.
const CHECK_PERIOD: Duration = Duration::from_millis(100);

/// How long a runtime has to stop a hung batch before its instance is abandoned.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

const BEING_REPLACED: &str = "is being loaded again, since its instances hung";

/// Detects hung and cancelled batches on the instances of one model.
pub(crate) struct BatchHangWatchdog {
    plan: Arc<ModelPlan>,
    shared: Arc<EngineShared>,
    queue: Weak<ModelQueue>,
    /// The control plane, which is asked once to reload the model when an instance is abandoned.
    control_plane: Mutex<Option<Arc<dyn ControlPlane>>>,
    instances: Vec<Mutex<InstanceWatchState>>,
    /// For each instance, signalled when its phase changes.
    phase_changed: Vec<Condvar>,
}

/// An instance goes from `Serving` to `Ended` when it is dropped, or to `Abandoned` when a hung batch cannot be
/// stopped.
#[derive(Clone, Copy, PartialEq)]
enum InstancePhase {
    Serving,
    Ended,
    Abandoned,
}

struct InstanceWatchState {
    phase: InstancePhase,
    /// The instance's unfinished batches, oldest first.
    runs: Vec<WatchedBatch>,
    parked: Option<JobsAwaitingCheck>,
    last_id: u64,
    is_alarm_set: bool,
    detector: Option<HangDetector>,
    runtime_use: Option<Arc<ModelThreadRecord>>,
}

/// A batch that has been submitted to an instance and has not finished.
struct WatchedBatch {
    id: u64,
    /// When the batch was submitted. `None` for a warm-up, which has no time limit.
    started: Option<Instant>,
    stop: BatchStopSignal,
    completion: BatchResultSender,
    /// When the batch was asked to stop for having reached the hang limit.
    hung_at: Option<Instant>,
}

/// The jobs of a batch that wait while their instance runs a probe or a safety check.
pub(crate) struct JobsAwaitingCheck {
    pub(crate) jobs: Vec<InferenceJob>,
    /// Fails the jobs' batch. The watchdog calls it if it abandons the instance.
    pub(crate) fail: Box<dyn FnOnce(Vec<InferenceJob>, Error) + Send>,
}

impl InstanceWatchState {
    fn oldest_start(&self) -> Option<Instant> {
        self.runs.first()?.started
    }

    fn mark_running(&self) {
        if let Some(runtime_use) = &self.runtime_use {
            runtime_use.set_running(!self.runs.is_empty());
        }
    }
}

impl BatchHangWatchdog {
    pub(crate) fn new(queue: &Arc<ModelQueue>, instances: usize) -> Arc<Self> {
        let plan = &queue.plan;
        let state = |_| InstanceWatchState {
            phase: InstancePhase::Serving,
            runs: Vec::new(),
            parked: None,
            last_id: 0,
            is_alarm_set: false,
            detector: plan.hang_limit.filter(|_| plan.is_native).map(HangDetector::new),
            runtime_use: plan.is_native.then(|| ModelThreadRecord::new(&plan.name)),
        };
        Arc::new(Self {
            plan: Arc::clone(plan),
            shared: Arc::clone(&queue.shared),
            queue: Arc::downgrade(queue),
            control_plane: Mutex::default(),
            instances: (0..instances).map(state).map(Mutex::new).collect(),
            phase_changed: (0..instances).map(|_| Condvar::new()).collect(),
        })
    }

    pub(crate) fn report_to(&self, control_plane: &Arc<dyn ControlPlane>) {
        *self.control_plane.lock() = Some(Arc::clone(control_plane));
    }

    pub(crate) fn watch(self: &Arc<Self>, index: usize, instance: Box<dyn Instance>) -> WatchedInstance {
        WatchedInstance { instance, end_guard: InstanceEndGuard { watchdog: Arc::clone(self), index } }
    }

    pub(crate) fn why_not_ready(&self) -> Option<String> {
        let now = Instant::now();
        let why = |state: &Mutex<InstanceWatchState>| {
            let state = state.lock();
            let is_stuck =
                |it: &HangDetector| state.phase == InstancePhase::Abandoned || it.is_overdue(state.oldest_start(), now);
            state.detector.filter(is_stuck).map(|detector| detector.why_not_ready())
        };
        self.instances.iter().map(why).collect::<Option<Vec<_>>>()?.pop()
    }

    /// Waits until every instance is dropped or abandoned. Returns false for each that was abandoned, since its thread
    /// may never end.
    pub(crate) fn wait_for_ends(&self) -> Vec<bool> {
        let wait = |(state, phase_changed): (&Mutex<InstanceWatchState>, &Condvar)| {
            let mut state = state.lock();
            phase_changed.wait_while(&mut state, |state| state.phase == InstancePhase::Serving);
            state.phase == InstancePhase::Ended
        };
        self.instances.iter().zip(&self.phase_changed).map(wait).collect()
    }

    fn set_alarm(self: &Arc<Self>, index: usize, now: Instant) {
        let watchdog = Arc::downgrade(self);
        self.shared.timer.set_with_slack(now + CHECK_PERIOD, move || {
            if let Some(watchdog) = watchdog.upgrade() {
                watchdog.check(index);
            }
        });
    }

    fn check(self: &Arc<Self>, index: usize) {
        let mut state = self.instances[index].lock();
        let now = Instant::now();
        state.is_alarm_set = !state.runs.is_empty();
        let oldest_start = state.oldest_start();
        let alert = state.detector.as_mut().and_then(|detector| detector.check(oldest_start, now));
        let Some(oldest) = state.runs.first_mut() else { return };
        self.set_alarm(index, now);
        match (alert, oldest.hung_at) {
            (Some(HangSeverity::Overdue(line)), _) => self.log(LogSeverity::Warning, &line),
            (Some(HangSeverity::Hung), None) => {
                oldest.hung_at = Some(now);
                oldest.stop.request();
            }
            (Some(HangSeverity::Hung), Some(at)) if now - at >= STOP_TIMEOUT => {
                state.phase = InstancePhase::Abandoned;
                let runs = mem::take(&mut state.runs);
                let parked = state.parked.take();
                drop(state);
                return self.abandon(index, runs, parked);
            }
            _ => {}
        }
        let is_slow = |run: &&WatchedBatch| run.started.is_some_and(|started| now - started >= CHECK_PERIOD);
        state.runs.iter().filter(is_slow).for_each(|run| run.stop.poll());
    }

    fn finish(&self, index: usize, id: u64, result: Result<BatchOutput>) {
        let mut state = self.instances[index].lock();
        let Some(at) = state.runs.iter().position(|run| run.id == id) else { return };
        let run = state.runs.remove(at);
        state.mark_running();
        drop(state);
        run.completion.finish(result.map_err(|error| match run.hung_at {
            Some(_) => {
                let problem = format!("a run was stopped {}", self.as_hung());
                self.log(LogSeverity::Error, &problem);
                Error::internal(problem)
            }
            None => run.stop.check().err().unwrap_or(error),
        }));
    }

    /// Gives up on a hung instance: fails its batches, and has the model reloaded. Its thread is left inside the
    /// runtime.
    fn abandon(&self, index: usize, runs: Vec<WatchedBatch>, parked: Option<JobsAwaitingCheck>) {
        // The guard is never released, since an exit must not run the runtime's destructors under the stuck thread.
        mem::forget(ProcessExitBlocker::begin());
        let problem = format!("an instance was abandoned {}", self.as_hung());
        let remedy = "its runtime cannot stop the run, so the model is loaded again, in worker processes";
        self.log(LogSeverity::Error, &format!("{problem}; {remedy}"));
        let is_last = self.instances.iter().all(|state| state.lock().phase != InstancePhase::Serving);
        // The queue is aborted if no instance is left, or if it has sequences, which cannot move to another instance.
        let unserved = self.queue.upgrade().filter(|_| is_last || self.plan.is_stateful);
        runs.into_iter().for_each(|run| run.completion.finish(Err(Error::internal(problem.clone()))));
        if let Some(JobsAwaitingCheck { jobs, fail }) = parked {
            fail(jobs, Error::internal(problem));
        }
        if let Some(queue) = unserved {
            queue.closing_reason.get_or_init(|| BEING_REPLACED);
            queue.abort();
        }
        self.phase_changed[index].notify_all();
        if let Some(control_plane) = self.control_plane.lock().take() {
            control_plane.replace_hung(&self.plan.name);
        }
    }

    fn as_hung(&self) -> String {
        HangDetector::new(self.plan.hang_limit.unwrap_or_default()).as_hung()
    }

    fn log(&self, level: LogSeverity, line: &str) {
        (self.shared.log)(level, &format!("{}:{}: {line}", self.plan.name, self.plan.version));
    }
}

/// An instance whose batches the watchdog sees.
pub(crate) struct WatchedInstance {
    instance: Box<dyn Instance>,
    /// Declared after `instance`, so that it is dropped after it.
    end_guard: InstanceEndGuard,
}

/// Tells the watchdog, when dropped, that its instance has ended.
struct InstanceEndGuard {
    watchdog: Arc<BatchHangWatchdog>,
    index: usize,
}

impl Drop for InstanceEndGuard {
    fn drop(&mut self) {
        let mut state = self.watchdog.instances[self.index].lock();
        state.phase = InstancePhase::Ended;
        state.runtime_use = None;
        self.watchdog.phase_changed[self.index].notify_all();
    }
}

impl WatchedInstance {
    pub(crate) fn shape_cache(&self) -> ShapePreference {
        self.instance.shape_cache()
    }

    /// Records whether the calling thread works only for this instance.
    pub(crate) fn claim_thread(&self, is_claimed: bool) {
        match &self.state().lock().runtime_use {
            Some(runtime_use) if is_claimed => runtime_use.claim_thread(),
            Some(runtime_use) => runtime_use.release_thread(),
            None => {}
        }
    }

    /// Leaves jobs with the watchdog until [`Self::unpark`].
    pub(crate) fn park(&self, parked: JobsAwaitingCheck) {
        self.state().lock().parked = Some(parked);
    }

    /// Takes the parked jobs back. Returns `None` if the watchdog has failed them.
    pub(crate) fn unpark(&self) -> Option<Vec<InferenceJob>> {
        let parked = self.state().lock().parked.take();
        parked.map(|parked| parked.jobs)
    }

    fn state(&self) -> &Mutex<InstanceWatchState> {
        &self.end_guard.watchdog.instances[self.end_guard.index]
    }

    /// Runs a batch and waits for its result.
    pub(crate) fn run(&mut self, batch: Batch) -> Result<BatchOutput> {
        let (report, result) = mpsc::channel();
        self.submit(batch, BatchResultSender::new(move |executed| drop(report.send(executed))));
        result.recv().map_err(|_| Error::internal("the batch had no result"))?
    }

    /// Starts a batch under watch, with the contract of [`Instance::submit`].
    pub(crate) fn submit(&mut self, batch: Batch, completion: BatchResultSender) {
        let watchdog = Arc::clone(&self.end_guard.watchdog);
        let index = self.end_guard.index;
        let now = Instant::now();
        let mut state = watchdog.instances[index].lock();
        if state.phase == InstancePhase::Abandoned {
            drop(state);
            return completion.finish(Err(Error::unavailable(format!("it {BEING_REPLACED}"))));
        }
        state.last_id += 1;
        let id = state.last_id;
        let started = (!batch.is_warmup).then_some(now);
        state.runs.push(WatchedBatch { id, started, stop: batch.stop.clone(), completion, hung_at: None });
        state.mark_running();
        if !mem::replace(&mut state.is_alarm_set, true) {
            watchdog.set_alarm(index, now);
        }
        drop(state);
        self.instance.submit(batch, BatchResultSender::new(move |result| watchdog.finish(index, id, result)));
    }
}
