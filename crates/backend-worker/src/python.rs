//! The steps that start a Python model's workers.

use std::collections::HashMap;
use std::sync::Arc;

use nereid_backend::{ConfiguredTensors, ModelInstances, OpenedModel, RequestHandler};
use nereid_status::Result;
use serde_json::Value;

use crate::launcher::{PrepareWorkerFn, StartError, WorkerErrorPhrases, WorkerLauncher, greet, step};
use crate::message::ToWorker;
use crate::pool::{ModelWorkerPool, WorkerBackedInstance};
use crate::worker::WorkerHandle;
use crate::{EngineWideWorkerState, LaunchOptions};

const TERMS: WorkerErrorPhrases = WorkerErrorPhrases {
    process: "Python process",
    finalizing: "`finalize`",
    finalize_fix: "; for more time, pass --backend-config=python,stub-timeout-seconds=N",
};

pub struct PythonModelLoadSpec {
    /// The version's folder, as an absolute path.
    pub folder: String,
    /// The model's Python file, relative to `folder`, or the absolute path of its backend's.
    pub file: String,
    /// The `args` that each instance's `initialize` gets.
    pub args: Vec<HashMap<String, String>>,
    /// JSON for the model's `auto_complete_config`, if that is to be called.
    pub incomplete_config: Option<String>,
}

pub enum OpenOutcome {
    Open(Box<dyn OpenedModel>),
    /// The model's `auto_complete_config` returned this JSON config. Open the model again, with `args` that match it.
    Completed(String),
    /// This Python interpreter cannot run any model, for the given reason.
    Unusable(String),
    /// The model failed to start. The string is JSON with a `message`, and perhaps a `place` and a `fix`.
    Failed(String),
}

/// Starts a model's workers, and waits without a timeout for them to import and initialize it.
pub fn open(
    host: &Arc<EngineWideWorkerState>,
    options: LaunchOptions,
    model: PythonModelLoadSpec,
) -> Result<OpenOutcome> {
    let steps = Arc::new(PythonModelStarter { name: options.name.clone(), model });
    Ok(match start_all(WorkerLauncher::new(host, options, &TERMS)?, &steps) {
        Ok(StartOutcome::Instances(instances)) => OpenOutcome::Open(Box::new(InitializedWorkers(instances))),
        Ok(StartOutcome::Completed(config)) => OpenOutcome::Completed(config),
        Err(StartError::Unusable(why)) => OpenOutcome::Unusable(why),
        Err(StartError::Failed(problem)) => OpenOutcome::Failed(problem.to_string()),
    })
}

/// Workers whose `initialize` has returned. They got the config's tensors in its `args`.
struct InitializedWorkers(Vec<WorkerBackedInstance>);

impl OpenedModel for InitializedWorkers {
    fn instantiate(self: Box<Self>, _: &ConfiguredTensors) -> Result<ModelInstances> {
        self.0.into_iter().map(|instance| Ok(Box::new(instance.supervised()?) as Box<dyn RequestHandler>)).collect()
    }
}

struct PythonModelStarter {
    name: String,
    model: PythonModelLoadSpec,
}

impl PythonModelStarter {
    /// Imports the model in `worker`, and returns which of the optional methods it defines.
    fn import(&self, worker: &WorkerHandle) -> Result<Value, StartError> {
        greet(worker)?;
        let [name, folder, file] = [&self.name, &self.model.folder, &self.model.file].map(String::clone);
        step(worker, "the import", ToWorker::Import { name, folder, file })
    }

    fn initialize(&self, worker: &WorkerHandle, instance: usize) -> Result<(), StartError> {
        step(worker, "`initialize`", ToWorker::Initialize { args: self.model.args[instance].clone() }).map(drop)
    }
}

enum StartOutcome {
    Instances(Vec<WorkerBackedInstance>),
    Completed(String),
}

fn start_all(launcher: WorkerLauncher, steps: &Arc<PythonModelStarter>) -> Result<StartOutcome, StartError> {
    // The first worker imports alone, since a model may download its files on import. Unless it has a config to
    // complete, that worker goes on to serve, which saves an import.
    let first = launcher.launch(0)?;
    let methods = steps.import(&first)?;
    if let Some(config) = steps.model.incomplete_config.clone().filter(|_| methods["auto_complete_config"] == true) {
        let completed = step(&first, "`auto_complete_config`", ToWorker::AutoCompleteConfig { config })?;
        first.stop(launcher.options.finalize_limit);
        return Ok(StartOutcome::Completed(completed.as_str().unwrap_or_default().into()));
    }
    let kept = Arc::clone(steps);
    let prepare: PrepareWorkerFn =
        Box::new(move |worker, index| kept.import(worker).and_then(|_| kept.initialize(worker, index)));
    let workers = launcher.start_rest(first, |first| steps.initialize(first, 0), &prepare)?;
    Ok(StartOutcome::Instances(ModelWorkerPool::instances(launcher, prepare, workers, methods["is_ready"] == true)))
}
