//! The steps that bring a worker from nothing to serving, for a load and for each restart.

use std::collections::HashMap;
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use nereid_backend::{Handler, Log};
use nereid_status::{Error, Result};
use serde_json::{Value, json};

use crate::message::ToWorker;
use crate::pool::Pool;
use crate::worker::Worker;
use crate::{Host, Interpreter};

pub struct Options {
    pub python: Arc<Interpreter>,
    pub name: String,
    pub version: String,
    /// The version's folder, as an absolute path.
    pub folder: String,
    /// Within the folder.
    pub file: String,
    pub instances: Vec<InstanceOptions>,
    /// JSON for the model's `auto_complete_config`, if that is to be called.
    pub incomplete_config: Option<String>,
    pub finalize_limit: Duration,
    /// A folder that the model takes over if it opens, and removes when it has gone.
    pub owned_folder: Option<PathBuf>,
}

pub struct InstanceOptions {
    /// For `initialize`.
    pub args: HashMap<String, String>,
    pub log: Log,
}

pub enum Opening {
    Open(Vec<Box<dyn Handler>>),
    /// The model has completed its config to this JSON. Open it again with `args` to match.
    Completed(String),
    /// Why this Python cannot run any model.
    Unusable(String),
    /// JSON with a `message`, and perhaps a `place` and a `fix`.
    Failed(String),
}

pub(crate) enum Setback {
    Unusable(String),
    Failed(Value),
}

impl Setback {
    pub(crate) fn message(&self) -> String {
        match self {
            Self::Unusable(why) => format!("Python cannot be used: {why}"),
            Self::Failed(problem) => problem["message"].as_str().unwrap_or_default().into(),
        }
    }
}

/// How to start a model's workers.
pub(crate) struct Recipe {
    pub(crate) options: Options,
    pub(crate) host: Arc<Host>,
}

impl Recipe {
    pub(crate) fn launch(&self, instance: usize) -> Result<Arc<Worker>, Setback> {
        let (python, log) = (Arc::clone(&self.options.python), Arc::clone(&self.options.instances[instance].log));
        Worker::launch(python, Arc::clone(&self.host), log).map_err(|error| Setback::Unusable(error.message))
    }

    /// Gives which of the optional methods the model has.
    pub(crate) fn import(&self, worker: &Worker) -> Result<Value, Setback> {
        if worker.command(ToWorker::Greet, Duration::MAX).is_none() {
            let exit = worker.wait();
            let said = Some(exit.last_error_line.clone()).filter(|line| !line.is_empty());
            return Err(Setback::Unusable(said.unwrap_or_else(|| format!("it {} at once", exit.how))));
        }
        let Options { name, folder, file, .. } = &self.options;
        let [name, folder, file] = [name, folder, file].map(String::clone);
        step(worker, "the import", ToWorker::Import { name, folder, file })
    }

    pub(crate) fn initialize(&self, worker: &Worker, instance: usize) -> Result<(), Setback> {
        let args = self.options.instances[instance].args.clone();
        step(worker, "`initialize`", ToWorker::Initialize { args }).map(|_| worker.is_initialized.store(true, Relaxed))
    }

    fn start(&self, instance: usize) -> Result<Arc<Worker>, Setback> {
        let worker = self.launch(instance)?;
        self.import(&worker)?;
        self.initialize(&worker, instance).map(|()| worker)
    }
}

/// A worker that fails a step is gone when this returns.
fn step(worker: &Worker, title: &str, command: ToWorker) -> Result<Value, Setback> {
    let problem = match worker.command(command, Duration::MAX) {
        Some(Ok(value)) => return Ok(value),
        Some(Err(problem)) => problem,
        None => json!({ "message": format!("the Python process {} during {title}", worker.wait().how) }),
    };
    worker.kill("failed to start");
    worker.wait();
    Err(Setback::Failed(problem))
}

/// Waits for as long as the model takes to import and initialize.
pub fn open(host: &Arc<Host>, options: Options) -> Result<Opening> {
    if options.instances.is_empty() {
        return Err(Error::invalid("every instance group is passive, so nothing would serve; remove `passive`"));
    }
    let recipe = Recipe { options, host: Arc::clone(host) };
    Ok(match start_all(&recipe) {
        Ok(Started::Workers { workers, has_is_ready }) => {
            Opening::Open(Pool::supervise(recipe, workers, has_is_ready)?)
        }
        Ok(Started::Completed(config)) => Opening::Completed(config),
        Err(Setback::Unusable(why)) => Opening::Unusable(why),
        Err(Setback::Failed(problem)) => Opening::Failed(problem.to_string()),
    })
}

enum Started {
    Workers { workers: Vec<Arc<Worker>>, has_is_ready: bool },
    Completed(String),
}

fn start_all(recipe: &Recipe) -> Result<Started, Setback> {
    let Options { incomplete_config, instances, finalize_limit, .. } = &recipe.options;
    // One imports alone, since a model may download its files as it does. Unless it has a config to complete it
    // goes on to serve, which saves an import.
    let first = recipe.launch(0)?;
    let methods = recipe.import(&first)?;
    if let Some(config) = incomplete_config.clone().filter(|_| methods["auto_complete_config"] == true) {
        let completed = step(&first, "`auto_complete_config`", ToWorker::AutoCompleteConfig { config })?;
        first.stop(*finalize_limit);
        return Ok(Started::Completed(completed.as_str().unwrap_or_default().into()));
    }
    let started: Vec<_> = thread::scope(|scope| {
        let others: Vec<_> = (1..instances.len()).map(|instance| scope.spawn(move || recipe.start(instance))).collect();
        let first = recipe.initialize(&first, 0).map(|()| first);
        let others = others.into_iter().map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic)));
        [first].into_iter().chain(others).collect()
    });
    if started.iter().any(Result::is_err) {
        started.iter().flatten().for_each(|worker| worker.stop(*finalize_limit));
    }
    let workers = started.into_iter().collect::<Result<_, _>>()?;
    Ok(Started::Workers { workers, has_is_ready: methods["is_ready"] == true })
}
