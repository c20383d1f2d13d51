//! A model's workers while it serves: which one takes a batch, and restarting those that die or hang.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nereid_backend::{Handler, HangDetector, Level, Task, spawn_thread};
use nereid_status::{Error, Result, contain_panic};
use parking_lot::{Condvar, Mutex};

use crate::message::ToWorker;
use crate::recipe::{Prepare, Recipe, Setback};
use crate::worker::Worker;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(30);

/// A worker that lasted this long, or was given a batch, had started soundly, and its restart begins from the first
/// delay. Otherwise one caller's crashing requests could make all the others wait for the longest.
const SOUND_AGE: Duration = Duration::from_secs(60);

/// How long a batch waits for a restart, beyond the time that the first start took.
const RESTART_PATIENCE: Duration = Duration::from_secs(30);
const READY_PATIENCE: Duration = Duration::from_secs(5);

/// `Serving` to `Restarting` when its worker dies, and back when a new one has initialized. It is `Failing` from an
/// attempt that fails until one succeeds. Any goes to `Stopped` for good.
#[derive(Clone, PartialEq)]
enum Phase {
    Serving,
    Restarting,
    Failing(String),
    Stopped,
}

struct Slot {
    phase: Phase,
    /// The latest, which may have died or still be starting.
    worker: Arc<Worker>,
    /// A second batch would wait inside the worker, and be lost if the first crashed it.
    has_batch: bool,
}

impl Slot {
    fn serving(&self) -> Option<Arc<Worker>> {
        (self.phase == Phase::Serving && !self.worker.has_ended()).then(|| Arc::clone(&self.worker))
    }

    fn why_not_serving(&self) -> String {
        let process = self.worker.wording.process;
        match &self.phase {
            Phase::Serving | Phase::Restarting => format!("the model's {process} is restarting"),
            Phase::Failing(why) => format!("the model's {process} died, and has failed to restart: {why}"),
            Phase::Stopped => "the server is shutting down".into(),
        }
    }
}

pub(crate) struct Pool {
    recipe: Recipe,
    prepare: Prepare,
    has_is_ready: bool,
    patience: Duration,
    slots: Mutex<Vec<Slot>>,
    changed: Condvar,
}

impl Pool {
    /// Dropping one stops its worker.
    pub(crate) fn instances(
        recipe: Recipe,
        prepare: Prepare,
        workers: Vec<Arc<Worker>>,
        has_is_ready: bool,
    ) -> Vec<Instance> {
        let slot = |worker| Slot { phase: Phase::Serving, worker, has_batch: false };
        let (count, slots) = (workers.len(), Mutex::new(workers.into_iter().map(slot).collect()));
        let patience = RESTART_PATIENCE + recipe.began.elapsed();
        let pool = Arc::new(Self { recipe, prepare, has_is_ready, patience, slots, changed: Condvar::new() });
        pool.recipe.host.pools.add(&pool);
        (0..count).map(|index| Instance { pool: Arc::clone(&pool), index, supervisor: None }).collect()
    }

    /// One that is being unloaded does not, and has no say in the readiness of what replaces it.
    pub(crate) fn serves(&self, name: &str, version: &str) -> bool {
        let is_model = self.recipe.options.name == name && self.recipe.options.version == version;
        is_model && self.slots.lock().iter().all(|slot| slot.phase != Phase::Stopped)
    }

    pub(crate) fn why_not_ready(&self) -> Option<String> {
        let slots = self.slots.lock();
        let mut workers: Vec<_> = slots.iter().filter_map(Slot::serving).collect();
        if workers.is_empty() {
            return slots.first().map(Slot::why_not_serving);
        }
        drop(slots);
        if let Some(detector) = self.detector() {
            workers.retain(|worker| !detector.is_overdue(worker.dues.lock().silent_since(), Instant::now()));
            if workers.is_empty() {
                return Some(detector.why_not_ready());
            }
        }
        let ask = |worker: &Arc<Worker>| match worker.command(ToWorker::IsReady, READY_PATIENCE) {
            Some(Ok(is_ready)) => (is_ready != true).then(|| "its `is_ready` returned False".into()),
            Some(Err(problem)) => Some(Setback::Failed(problem).message()),
            None => Some(format!("its `is_ready` gave no answer within {READY_PATIENCE:?}")),
        };
        workers.iter().filter(|_| self.has_is_ready).find_map(ask)
    }

    fn detector(&self) -> Option<HangDetector> {
        self.recipe.options.hang_limit.map(HangDetector::new)
    }

    pub(crate) fn stop_restarting(&self) {
        self.slots.lock().iter_mut().for_each(|slot| slot.phase = Phase::Stopped);
        self.changed.notify_all();
    }

    /// While an instance is down another stands in, or its quick failures would draw all the traffic. A sequence's
    /// state is in its own instance, so there none can, and no successor can go on with it.
    fn choose(&self, index: usize, tasks: &[Task]) -> Result<(usize, Arc<Worker>)> {
        let is_stateful = self.recipe.options.has_sequences;
        // A stacked batch does not say whether its sequences are starting.
        let mut sequences = tasks.iter().filter(|task| task.context.sequence.is_some()).peekable();
        let are_starting = sequences.peek().is_some() && sequences.all(|task| task.context.starts_sequence);
        let (deadline, mut slots) = (Instant::now() + self.patience, self.slots.lock());
        loop {
            let stand_ins = 0..if is_stateful { 0 } else { slots.len() };
            let serving =
                || [index].into_iter().chain(stand_ins.clone()).filter_map(|at| Some((at, slots[at].serving()?)));
            let (is_any_serving, free) = (serving().next().is_some(), serving().find(|&(at, _)| !slots[at].has_batch));
            if let Some((at, worker)) = free {
                slots[at].has_batch = true;
                return Ok((at, worker));
            }
            let is_hopeful =
                (!is_stateful || are_starting) && matches!(slots[index].phase, Phase::Serving | Phase::Restarting);
            if is_any_serving {
                self.changed.wait(&mut slots);
            } else if !is_hopeful || self.changed.wait_until(&mut slots, deadline).timed_out() {
                return Err(Error::unavailable(slots[index].why_not_serving()));
            }
        }
    }

    fn run(&self, index: usize, tasks: Vec<Task>) {
        let (chosen, worker) = match self.choose(index, &tasks) {
            Ok(both) => both,
            Err(error) => return tasks.into_iter().for_each(|task| task.sender.finish(Err(error.clone()))),
        };
        // A panic drops the senders, and must not leave the worker taken.
        drop(contain_panic(|| {
            worker.execute(tasks, self.recipe.options.is_decoupled);
            Ok(())
        }));
        self.slots.lock()[chosen].has_batch = false;
        self.changed.notify_all();
    }

    fn keep_alive(&self, index: usize) {
        let (log, process, mut delay) = (self.recipe.log(index), self.recipe.wording.process, FIRST_DELAY);
        loop {
            let (worker, born) = (Arc::clone(&self.slots.lock()[index].worker), Instant::now());
            let exit = self.detector().map_or_else(|| worker.wait(), |detector| worker.watch(detector));
            let (mut phase, mut news) = (Phase::Restarting, format!("the {process} {}", exit.how));
            if worker.has_served.load(Relaxed) || born.elapsed() > SOUND_AGE {
                delay = FIRST_DELAY;
            }
            while self.enter(index, phase) {
                self.end_sequences();
                log(Level::Error, &format!("{news}; restarting it in {delay:?}"));
                let outcome = self.restart(index, delay);
                delay = LONGEST_DELAY.min(delay * 2);
                let Err(setback) = outcome else { break };
                news = setback.message();
                phase = Phase::Failing(news.clone());
            }
            if !self.enter(index, Phase::Serving) {
                return;
            }
            log(Level::Info, &format!("the {process} has restarted"));
        }
    }

    /// Their callers must learn that the state which the process kept is gone.
    fn end_sequences(&self) {
        let (engine, options) = (self.recipe.host.engine.upgrade(), &self.recipe.options);
        let model = engine.and_then(|engine| engine.catalog.find(&options.name, Some(&options.version)).ok());
        model.inspect(|model| model.end_sequences(None));
    }

    /// Does nothing more once the instance is stopped.
    fn restart(&self, index: usize, delay: Duration) -> Result<(), Setback> {
        let mut slots = self.slots.lock();
        self.changed.wait_while_for(&mut slots, |slots| slots[index].phase != Phase::Stopped, delay);
        if slots[index].phase == Phase::Stopped {
            return Ok(());
        }
        // Under the lock, so that whoever stops the instance finds the worker to kill.
        let worker = self.recipe.launch(index)?;
        slots[index].worker = Arc::clone(&worker);
        drop(slots);
        (self.prepare)(&worker, index).map(|()| worker.is_initialized.store(true, Relaxed))
    }

    /// Gives false if the instance has been stopped.
    fn enter(&self, index: usize, phase: Phase) -> bool {
        let slot = &mut self.slots.lock()[index];
        if slot.phase == Phase::Stopped {
            return false;
        }
        slot.phase = phase;
        self.changed.notify_all();
        true
    }
}

pub(crate) struct Instance {
    pool: Arc<Pool>,
    index: usize,
    supervisor: Option<JoinHandle<()>>,
}

impl Instance {
    /// From now on its worker is restarted.
    pub(crate) fn supervised(mut self) -> Result<Self> {
        let (pool, index) = (Arc::clone(&self.pool), self.index);
        self.supervisor = Some(spawn_thread("nereid-wk-watch", move || pool.keep_alive(index))?);
        Ok(self)
    }

    pub(crate) fn worker(&self) -> Arc<Worker> {
        Arc::clone(&self.pool.slots.lock()[self.index].worker)
    }
}

impl Handler for Instance {
    fn handle(&mut self, tasks: Vec<Task>) {
        self.pool.run(self.index, tasks);
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.pool.enter(self.index, Phase::Stopped);
        let worker = self.worker();
        if worker.is_initialized.load(Relaxed) {
            worker.stop(self.pool.recipe.options.finalize_limit);
        } else {
            worker.kill("was stopped");
        }
        drop(self.supervisor.take().map(JoinHandle::join));
    }
}
