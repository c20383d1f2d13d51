//! A model's workers while it serves: which one takes a batch, and restarting those that die.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nereid_backend::{Handler, Level, Task, spawn_thread};
use nereid_status::{Error, Result};
use parking_lot::{Condvar, Mutex};

use crate::message::ToWorker;
use crate::open::{Recipe, Setback};
use crate::worker::Worker;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(30);

/// A worker that lasted this long, or came through a batch, was sound, and its restart begins from the first delay.
const SOUND_AGE: Duration = Duration::from_secs(60);

/// How long a batch waits for a restart.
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
}

impl Slot {
    fn serving(&self) -> Option<Arc<Worker>> {
        (self.phase == Phase::Serving && !self.worker.has_ended()).then(|| Arc::clone(&self.worker))
    }

    fn why_not_serving(&self) -> String {
        match &self.phase {
            Phase::Serving | Phase::Restarting => "the model's Python process is restarting".into(),
            Phase::Failing(why) => format!("the model's Python process died, and has failed to restart: {why}"),
            Phase::Stopped => "the server is shutting down".into(),
        }
    }
}

pub(crate) struct Pool {
    recipe: Recipe,
    has_is_ready: bool,
    slots: Mutex<Vec<Slot>>,
    changed: Condvar,
}

impl Pool {
    pub(crate) fn supervise(
        recipe: Recipe,
        workers: Vec<Arc<Worker>>,
        has_is_ready: bool,
    ) -> Result<Vec<Box<dyn Handler>>> {
        let slots: Vec<_> = workers.into_iter().map(|worker| Slot { phase: Phase::Serving, worker }).collect();
        let count = slots.len();
        let pool = Arc::new(Self { recipe, has_is_ready, slots: slots.into(), changed: Condvar::new() });
        pool.recipe.host.pools.add(&pool);
        // All exist before anything can fail, so that dropping them stops every worker.
        let mut instances: Vec<_> =
            (0..count).map(|index| Instance { pool: Arc::clone(&pool), index, supervisor: None }).collect();
        for instance in &mut instances {
            let (pool, index) = (Arc::clone(&pool), instance.index);
            instance.supervisor = Some(spawn_thread("nereid-py-watch", move || pool.keep_alive(index))?);
        }
        Ok(instances.into_iter().map(|instance| Box::new(instance) as _).collect())
    }

    pub(crate) fn is_model(&self, name: &str, version: &str) -> bool {
        self.recipe.options.name == name && self.recipe.options.version == version
    }

    pub(crate) fn why_not_ready(&self) -> Option<String> {
        let slots = self.slots.lock();
        let workers: Vec<_> = slots.iter().filter_map(Slot::serving).collect();
        if workers.is_empty() {
            return slots.first().map(Slot::why_not_serving);
        }
        drop(slots);
        let ask = |worker: &Arc<Worker>| match worker.command(ToWorker::IsReady, READY_PATIENCE) {
            Some(Ok(is_ready)) => (is_ready != true).then(|| "its `is_ready` returned False".into()),
            Some(Err(problem)) => Some(Setback::Failed(problem).message()),
            None => Some(format!("its `is_ready` gave no answer within {READY_PATIENCE:?}")),
        };
        workers.iter().filter(|_| self.has_is_ready).find_map(ask)
    }

    pub(crate) fn stop_restarting(&self) {
        self.slots.lock().iter_mut().for_each(|slot| slot.phase = Phase::Stopped);
        self.changed.notify_all();
    }

    /// While an instance is down another stands in, or its quick failures would draw all the traffic. A sequence's
    /// state is in its own instance, so there none can, and no successor can go on with it.
    fn choose(&self, index: usize, tasks: &[Task]) -> Result<Arc<Worker>> {
        let sequences = || tasks.iter().filter(|task| task.context.sequence.is_some());
        let (is_stateful, needs_state) =
            (sequences().count() > 0, sequences().any(|task| !task.context.starts_sequence));
        let (deadline, mut slots) = (Instant::now() + RESTART_PATIENCE, self.slots.lock());
        loop {
            let stand_in = || slots.iter().filter(|_| !is_stateful).find_map(Slot::serving);
            if let Some(worker) = slots[index].serving().or_else(stand_in) {
                return Ok(worker);
            }
            let is_hopeful = !needs_state && matches!(slots[index].phase, Phase::Serving | Phase::Restarting);
            if !is_hopeful || self.changed.wait_until(&mut slots, deadline).timed_out() {
                return Err(Error::unavailable(slots[index].why_not_serving()));
            }
        }
    }

    fn keep_alive(&self, index: usize) {
        let (log, mut delay) = (&self.recipe.options.instances[index].log, FIRST_DELAY);
        loop {
            let (worker, born) = (Arc::clone(&self.slots.lock()[index].worker), Instant::now());
            let (mut phase, mut news) = (Phase::Restarting, format!("the Python process {}", worker.wait().how));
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
            log(Level::Info, "the Python process has restarted");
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
        self.recipe.import(&worker)?;
        self.recipe.initialize(&worker, index)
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

impl Drop for Pool {
    fn drop(&mut self) {
        drop(self.recipe.options.owned_folder.as_ref().map(fs::remove_dir_all));
    }
}

struct Instance {
    pool: Arc<Pool>,
    index: usize,
    supervisor: Option<JoinHandle<()>>,
}

impl Handler for Instance {
    fn handle(&mut self, tasks: Vec<Task>) {
        match self.pool.choose(self.index, &tasks) {
            Ok(worker) => worker.execute(tasks),
            Err(error) => tasks.into_iter().for_each(|task| task.sender.finish(Err(error.clone()))),
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.pool.enter(self.index, Phase::Stopped);
        let worker = Arc::clone(&self.pool.slots.lock()[self.index].worker);
        if worker.is_initialized.load(Relaxed) {
            worker.stop(self.pool.recipe.options.finalize_limit);
        } else {
            worker.kill("was stopped");
        }
        drop(self.supervisor.take().map(JoinHandle::join));
    }
}
