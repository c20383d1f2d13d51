//! A model's workers while it serves: which one takes a batch, and restarting those that die or hang.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nereid_backend::{HangDetector, LogSeverity, RequestHandler, RequestTask, spawn_thread};
use nereid_status::{Error, Result, contain_panic};
use parking_lot::{Condvar, Mutex};

use crate::launcher::{PrepareWorkerFn, StartError, WorkerLauncher};
use crate::message::ToWorker;
use crate::worker::WorkerHandle;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(30);

/// A worker that lived this long, or was given a batch, counts as having started well, which resets the restart
/// back-off. Otherwise one caller's crashing requests could make all others wait for the longest delay.
const STABLE_AGE: Duration = Duration::from_secs(60);

/// How long a batch waits for a restart, beyond the time that the first start took.
const RESTART_TIMEOUT: Duration = Duration::from_secs(30);
const READY_TIMEOUT: Duration = Duration::from_secs(5);

/// An instance's state. It goes from `Serving` to `Restarting` when its worker dies, and back when a new one has
/// initialized. It is `Failing` from a failed attempt until one succeeds. `Stopped` is final.
#[derive(Clone, PartialEq)]
enum WorkerPhase {
    Serving,
    Restarting,
    Failing(String),
    Stopped,
}

struct InstanceWorkerState {
    phase: WorkerPhase,
    /// The instance's latest worker, which may have died or still be starting.
    worker: Arc<WorkerHandle>,
    /// Whether the worker is running a batch. It gets no second one, which would be lost if the first crashed it.
    has_batch: bool,
}

impl InstanceWorkerState {
    fn serving(&self) -> Option<Arc<WorkerHandle>> {
        (self.phase == WorkerPhase::Serving && !self.worker.has_ended()).then(|| Arc::clone(&self.worker))
    }

    fn why_not_serving(&self) -> String {
        let process = self.worker.terms.process;
        match &self.phase {
            WorkerPhase::Serving | WorkerPhase::Restarting => format!("the model's {process} is restarting"),
            WorkerPhase::Failing(why) => format!("the model's {process} died, and has failed to restart: {why}"),
            WorkerPhase::Stopped => "the server is shutting down".into(),
        }
    }
}

/// The worker processes of one model version, one for each instance.
pub(crate) struct ModelWorkerPool {
    launcher: WorkerLauncher,
    prepare: PrepareWorkerFn,
    has_is_ready: bool,
    restart_timeout: Duration,
    slots: Mutex<Vec<InstanceWorkerState>>,
    changed: Condvar,
}

impl ModelWorkerPool {
    /// Makes a pool of started workers, and returns an instance for each. Dropping an instance stops its worker.
    pub(crate) fn instances(
        launcher: WorkerLauncher,
        prepare: PrepareWorkerFn,
        workers: Vec<Arc<WorkerHandle>>,
        has_is_ready: bool,
    ) -> Vec<WorkerBackedInstance> {
        let slot = |worker| InstanceWorkerState { phase: WorkerPhase::Serving, worker, has_batch: false };
        let count = workers.len();
        let slots = Mutex::new(workers.into_iter().map(slot).collect());
        let restart_timeout = RESTART_TIMEOUT + launcher.began.elapsed();
        let pool = Arc::new(Self { launcher, prepare, has_is_ready, restart_timeout, slots, changed: Condvar::new() });
        pool.launcher.host.pools.add(&pool);
        (0..count).map(|index| WorkerBackedInstance { pool: Arc::clone(&pool), index, supervisor: None }).collect()
    }

    /// Whether this pool serves that version. A pool that is being unloaded does not, so it cannot affect the readiness
    /// of its replacement.
    pub(crate) fn serves(&self, name: &str, version: &str) -> bool {
        let is_model = self.launcher.options.name == name && self.launcher.options.version == version;
        is_model && self.slots.lock().iter().all(|slot| slot.phase != WorkerPhase::Stopped)
    }

    pub(crate) fn why_not_ready(&self) -> Option<String> {
        let slots = self.slots.lock();
        let mut workers: Vec<_> = slots.iter().filter_map(InstanceWorkerState::serving).collect();
        if workers.is_empty() {
            return slots.first().map(InstanceWorkerState::why_not_serving);
        }
        drop(slots);
        if let Some(detector) = self.detector() {
            workers.retain(|worker| !detector.is_overdue(worker.pending.lock().silent_since(), Instant::now()));
            if workers.is_empty() {
                return Some(detector.why_not_ready());
            }
        }
        let ask = |worker: &Arc<WorkerHandle>| match worker.command(ToWorker::IsReady, READY_TIMEOUT) {
            Some(Ok(is_ready)) => (is_ready != true).then(|| "its `is_ready` returned False".into()),
            Some(Err(problem)) => Some(StartError::Failed(problem).message()),
            None => Some(format!("its `is_ready` gave no answer within {READY_TIMEOUT:?}")),
        };
        workers.iter().filter(|_| self.has_is_ready).find_map(ask)
    }

    fn detector(&self) -> Option<HangDetector> {
        self.launcher.options.hang_limit.map(HangDetector::new)
    }

    pub(crate) fn stop_restarting(&self) {
        self.slots.lock().iter_mut().for_each(|slot| slot.phase = WorkerPhase::Stopped);
        self.changed.notify_all();
    }

    /// Picks the worker for instance `index`'s batch. While that instance is down another takes the batch, or its quick
    /// failures would draw all the traffic. A sequence's state is in its own process, so it can neither move to another
    /// instance nor continue after a restart.
    fn choose(&self, index: usize, tasks: &[RequestTask]) -> Result<(usize, Arc<WorkerHandle>)> {
        let is_stateful = self.launcher.options.has_sequences;
        // A stacked batch does not say whether its sequences are starting.
        let mut sequences = tasks.iter().filter(|task| task.context.sequence.is_some()).peekable();
        let are_starting = sequences.peek().is_some() && sequences.all(|task| task.context.starts_sequence);
        let deadline = Instant::now() + self.restart_timeout;
        let mut slots = self.slots.lock();
        loop {
            let fallbacks = 0..if is_stateful { 0 } else { slots.len() };
            let serving =
                || [index].into_iter().chain(fallbacks.clone()).filter_map(|at| Some((at, slots[at].serving()?)));
            let is_any_serving = serving().next().is_some();
            let free = serving().find(|&(at, _)| !slots[at].has_batch);
            if let Some((at, worker)) = free {
                slots[at].has_batch = true;
                return Ok((at, worker));
            }
            let may_recover = (!is_stateful || are_starting)
                && matches!(slots[index].phase, WorkerPhase::Serving | WorkerPhase::Restarting);
            if is_any_serving {
                self.changed.wait(&mut slots);
            } else if !may_recover || self.changed.wait_until(&mut slots, deadline).timed_out() {
                return Err(Error::unavailable(slots[index].why_not_serving()));
            }
        }
    }

    fn run(&self, index: usize, tasks: Vec<RequestTask>) {
        let (chosen, worker) = match self.choose(index, &tasks) {
            Ok(both) => both,
            Err(error) => return tasks.into_iter().for_each(|task| task.sender.finish(Err(error.clone()))),
        };
        // A panic drops the senders, and must not leave the worker marked as busy.
        drop(contain_panic(|| {
            worker.execute(tasks, self.launcher.options.is_decoupled);
            Ok(())
        }));
        self.slots.lock()[chosen].has_batch = false;
        self.changed.notify_all();
    }

    fn supervise(&self, index: usize) {
        let log = self.launcher.log(index);
        let process = self.launcher.terms.process;
        let mut delay = FIRST_DELAY;
        loop {
            let worker = Arc::clone(&self.slots.lock()[index].worker);
            let started = Instant::now();
            let exit = self.detector().map_or_else(|| worker.wait(), |detector| worker.watch(detector));
            let mut phase = WorkerPhase::Restarting;
            let mut reason = format!("the {process} {}", exit.how);
            if worker.has_served.load(Relaxed) || started.elapsed() > STABLE_AGE {
                delay = FIRST_DELAY;
            }
            while self.enter(index, phase) {
                self.end_sequences();
                log(LogSeverity::Error, &format!("{reason}; restarting it in {delay:?}"));
                let outcome = self.restart(index, delay);
                delay = LONGEST_DELAY.min(delay * 2);
                let Err(error) = outcome else { break };
                reason = error.message();
                phase = WorkerPhase::Failing(reason.clone());
            }
            if !self.enter(index, WorkerPhase::Serving) {
                return;
            }
            log(LogSeverity::Info, &format!("the {process} has restarted"));
        }
    }

    /// Ends the model's open sequences, so that their callers learn that the process's state is gone.
    fn end_sequences(&self) {
        let engine = self.launcher.host.engine.upgrade();
        let options = &self.launcher.options;
        let model = engine.and_then(|engine| engine.catalog.find(&options.name, Some(&options.version)).ok());
        if let Some(model) = model {
            model.end_sequences(None);
        }
    }

    /// Waits for `delay`, then starts a new worker. Returns early if the instance is stopped.
    fn restart(&self, index: usize, delay: Duration) -> Result<(), StartError> {
        let mut slots = self.slots.lock();
        self.changed.wait_while_for(&mut slots, |slots| slots[index].phase != WorkerPhase::Stopped, delay);
        if slots[index].phase == WorkerPhase::Stopped {
            return Ok(());
        }
        // Under the lock, so that whoever stops the instance finds the worker to kill.
        let worker = self.launcher.launch(index)?;
        slots[index].worker = Arc::clone(&worker);
        drop(slots);
        (self.prepare)(&worker, index).map(|()| worker.is_initialized.store(true, Relaxed))
    }

    /// Moves an instance to `phase`. Returns false, and changes nothing, if it has been stopped.
    fn enter(&self, index: usize, phase: WorkerPhase) -> bool {
        let slot = &mut self.slots.lock()[index];
        if slot.phase == WorkerPhase::Stopped {
            return false;
        }
        slot.phase = phase;
        self.changed.notify_all();
        true
    }
}

/// One instance of a model, whose batches run in a worker process.
pub(crate) struct WorkerBackedInstance {
    pool: Arc<ModelWorkerPool>,
    index: usize,
    supervisor: Option<JoinHandle<()>>,
}

impl WorkerBackedInstance {
    /// Starts the thread that restarts this instance's worker whenever it dies or hangs.
    pub(crate) fn supervised(mut self) -> Result<Self> {
        let pool = Arc::clone(&self.pool);
        let index = self.index;
        self.supervisor = Some(spawn_thread("nereid-wk-watch", move || pool.supervise(index))?);
        Ok(self)
    }

    pub(crate) fn worker(&self) -> Arc<WorkerHandle> {
        Arc::clone(&self.pool.slots.lock()[self.index].worker)
    }
}

impl RequestHandler for WorkerBackedInstance {
    fn handle(&mut self, tasks: Vec<RequestTask>) {
        self.pool.run(self.index, tasks);
    }
}

impl Drop for WorkerBackedInstance {
    fn drop(&mut self) {
        self.pool.enter(self.index, WorkerPhase::Stopped);
        let worker = self.worker();
        if worker.is_initialized.load(Relaxed) {
            worker.stop(self.pool.launcher.options.finalize_limit);
        } else {
            worker.kill("was stopped");
        }
        drop(self.supervisor.take().map(JoinHandle::join));
    }
}
