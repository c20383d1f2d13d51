//! How to bring a worker from nothing to serving, for a load and for each restart.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use nereid_backend::Log;
use nereid_status::{Error, Result};
use serde_json::{Value, json};

use crate::message::ToWorker;
use crate::worker::Worker;
use crate::{Host, Program};

pub struct Options {
    pub program: Arc<Program>,
    pub name: String,
    pub version: String,
    pub instances: usize,
    pub has_sequences: bool,
    pub is_decoupled: bool,
    /// How long a worker may owe an answer before it is killed.
    pub hang_limit: Option<Duration>,
    pub finalize_limit: Duration,
}

/// What one kind of worker is called in messages.
pub(crate) struct Wording {
    /// Follows "the".
    pub(crate) process: &'static str,
    /// What may take too long at an unload, and how to give it longer.
    pub(crate) finalizing: &'static str,
    pub(crate) finalize_fix: &'static str,
}

pub(crate) enum Setback {
    /// Why the program cannot run any model.
    Unusable(String),
    /// It has a `message`, and whatever else the worker said.
    Failed(Value),
}

impl Setback {
    pub(crate) fn saying(message: String) -> Self {
        Self::Failed(json!({ "message": message }))
    }

    pub(crate) fn message(&self) -> String {
        match self {
            Self::Unusable(why) => format!("its program cannot be used: {why}"),
            Self::Failed(problem) => problem["message"].as_str().unwrap_or_default().into(),
        }
    }
}

/// Takes a worker that has just been launched as far as serving. If it fails, the worker is gone.
pub(crate) type Prepare = Box<dyn Fn(&Worker, usize) -> Result<(), Setback> + Send + Sync>;

pub(crate) struct Recipe {
    pub(crate) options: Options,
    pub(crate) wording: &'static Wording,
    pub(crate) host: Arc<Host>,
    /// When its load began.
    pub(crate) began: Instant,
}

impl Recipe {
    pub(crate) fn new(host: &Arc<Host>, options: Options, wording: &'static Wording) -> Result<Self> {
        if options.instances == 0 {
            return Err(Error::invalid("every instance group is passive, so nothing would serve; remove `passive`"));
        }
        Ok(Self { options, wording, host: Arc::clone(host), began: Instant::now() })
    }

    pub(crate) fn log(&self, instance: usize) -> Log {
        let (Options { name, version, instances, .. }, log) = (&self.options, Arc::clone(&self.host.log));
        let label = if *instances > 1 { format!("{name}:{version} #{instance}") } else { format!("{name}:{version}") };
        Arc::new(move |level, text| log(level, &format!("{label}: {text}")))
    }

    pub(crate) fn launch(&self, instance: usize) -> Result<Arc<Worker>, Setback> {
        Worker::launch(self, self.log(instance)).map_err(|error| Setback::Unusable(error.message))
    }

    /// Starts the other instances' workers while `finish` is done with the first's. If any fails, all are stopped.
    pub(crate) fn start_rest(
        &self,
        first: Arc<Worker>,
        finish: impl FnOnce(&Worker) -> Result<(), Setback>,
        prepare: &Prepare,
    ) -> Result<Vec<Arc<Worker>>, Setback> {
        let start = |instance| self.launch(instance).and_then(|worker| prepare(&worker, instance).map(|()| worker));
        let started: Vec<_> = thread::scope(|scope| {
            let others: Vec<_> = (1..self.options.instances).map(|index| scope.spawn(move || start(index))).collect();
            let first = finish(&first).map(|()| first);
            let others = others.into_iter().map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic)));
            [first].into_iter().chain(others).collect()
        });
        started.iter().flatten().for_each(|worker| worker.is_initialized.store(true, Relaxed));
        if started.iter().any(Result::is_err) {
            started.iter().flatten().for_each(|worker| worker.stop(self.options.finalize_limit));
        }
        started.into_iter().collect()
    }
}

/// Tells a program that cannot start from a model that cannot.
pub(crate) fn greet(worker: &Worker) -> Result<(), Setback> {
    if worker.command(ToWorker::Greet, Duration::MAX).is_some() {
        return Ok(());
    }
    let exit = worker.wait();
    let said = Some(exit.last_error_line.clone()).filter(|line| !line.is_empty());
    Err(Setback::Unusable(said.unwrap_or_else(|| format!("it {} at once", exit.how))))
}

/// A worker that fails a step is gone when this returns.
pub(crate) fn step(worker: &Worker, title: &str, command: ToWorker) -> Result<Value, Setback> {
    let setback = match worker.command(command, Duration::MAX) {
        Some(Ok(value)) => return Ok(value),
        Some(Err(problem)) => Setback::Failed(problem),
        None => Setback::saying(format!("the {} {} during {title}", worker.wording.process, worker.wait().how)),
    };
    Err(give_up(worker, setback))
}

pub(crate) fn give_up(worker: &Worker, setback: Setback) -> Setback {
    worker.kill("failed to start");
    worker.wait();
    setback
}
