//! Starts workers, for a load and for each restart.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use nereid_backend::LogCallback;
use nereid_status::{Error, Result};
use serde_json::{Value, json};

use crate::message::ToWorker;
use crate::worker::WorkerHandle;
use crate::{EngineWideWorkerState, WorkerCommandLine};

pub struct LaunchOptions {
    pub program: Arc<WorkerCommandLine>,
    pub name: String,
    pub version: String,
    pub instances: usize,
    pub has_sequences: bool,
    pub is_decoupled: bool,
    /// How long a worker may leave a request unanswered before it is killed.
    pub hang_limit: Option<Duration>,
    pub finalize_limit: Duration,
}

/// The words that messages use for one kind of worker.
pub(crate) struct WorkerErrorPhrases {
    /// What the process is called, such as "Python process".
    pub(crate) process: &'static str,
    /// The step that may take too long at an unload. `finalize_fix` says how to give it more time.
    pub(crate) finalizing: &'static str,
    pub(crate) finalize_fix: &'static str,
}

/// Why a worker did not start.
pub(crate) enum StartError {
    /// The program cannot run any model, for the given reason.
    Unusable(String),
    /// This model failed to start. The value is the worker's error, with at least a `message`.
    Failed(Value),
}

impl StartError {
    pub(crate) fn with_message(message: String) -> Self {
        Self::Failed(json!({ "message": message }))
    }

    pub(crate) fn message(&self) -> String {
        match self {
            Self::Unusable(why) => format!("its program cannot be used: {why}"),
            Self::Failed(problem) => problem["message"].as_str().unwrap_or_default().into(),
        }
    }
}

/// Takes a newly launched worker through the steps that make it ready to serve. On failure, the worker has been killed.
pub(crate) type PrepareWorkerFn = Box<dyn Fn(&WorkerHandle, usize) -> Result<(), StartError> + Send + Sync>;

/// What is needed to start a worker process for one model.
pub(crate) struct WorkerLauncher {
    pub(crate) options: LaunchOptions,
    pub(crate) terms: &'static WorkerErrorPhrases,
    pub(crate) host: Arc<EngineWideWorkerState>,
    /// When the model's load began.
    pub(crate) began: Instant,
}

impl WorkerLauncher {
    pub(crate) fn new(
        host: &Arc<EngineWideWorkerState>,
        options: LaunchOptions,
        terms: &'static WorkerErrorPhrases,
    ) -> Result<Self> {
        if options.instances == 0 {
            return Err(Error::invalid("every instance group is passive, so nothing would serve; remove `passive`"));
        }
        Ok(Self { options, terms, host: Arc::clone(host), began: Instant::now() })
    }

    pub(crate) fn log(&self, instance: usize) -> LogCallback {
        let LaunchOptions { name, version, instances, .. } = &self.options;
        let log = Arc::clone(&self.host.log);
        let label = if *instances > 1 { format!("{name}:{version} #{instance}") } else { format!("{name}:{version}") };
        Arc::new(move |level, text| log(level, &format!("{label}: {text}")))
    }

    pub(crate) fn launch(&self, instance: usize) -> Result<Arc<WorkerHandle>, StartError> {
        WorkerHandle::launch(self, self.log(instance)).map_err(|error| StartError::Unusable(error.message))
    }

    /// Starts the other instances' workers, while `finish` completes the first's start. If any fails, all are stopped.
    pub(crate) fn start_rest(
        &self,
        first: Arc<WorkerHandle>,
        finish: impl FnOnce(&WorkerHandle) -> Result<(), StartError>,
        prepare: &PrepareWorkerFn,
    ) -> Result<Vec<Arc<WorkerHandle>>, StartError> {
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

/// Checks that a worker responds at all, which tells a broken program from a model that fails to load.
pub(crate) fn greet(worker: &WorkerHandle) -> Result<(), StartError> {
    if worker.command(ToWorker::Greet, Duration::MAX).is_some() {
        return Ok(());
    }
    let exit = worker.wait();
    let last_line = Some(exit.last_error_line.clone()).filter(|line| !line.is_empty());
    Err(StartError::Unusable(last_line.unwrap_or_else(|| format!("it {} at once", exit.how))))
}

/// Sends one startup command and waits for its result. If it fails, the worker has exited when this returns.
pub(crate) fn step(worker: &WorkerHandle, title: &str, command: ToWorker) -> Result<Value, StartError> {
    let error = match worker.command(command, Duration::MAX) {
        Some(Ok(value)) => return Ok(value),
        Some(Err(problem)) => StartError::Failed(problem),
        None => StartError::with_message(format!("the {} {} during {title}", worker.terms.process, worker.wait().how)),
    };
    Err(abort_start(worker, error))
}

pub(crate) fn abort_start(worker: &WorkerHandle, error: StartError) -> StartError {
    worker.kill("failed to start");
    worker.wait();
    error
}
