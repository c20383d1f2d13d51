//! The steps that start an isolated model's workers, whose other side is [`crate::guest`].

use std::sync::{Arc, OnceLock};

use nereid_backend::{ConfiguredTensors, HandlerAsInstance, Instance, ModelInstances, OpenedModel, RequestHandler};
use nereid_status::{Error, Result};
use serde::de::DeserializeOwned;

use crate::launcher::{PrepareWorkerFn, StartError, WorkerErrorPhrases, WorkerLauncher, abort_start, greet, step};
use crate::message::{BindReply, OpenReply, PackedConfiguredTensors, ToWorker};
use crate::pool::{ModelWorkerPool, WorkerBackedInstance};
use crate::worker::WorkerHandle;
use crate::{EngineWideWorkerState, LaunchOptions};

const TERMS: WorkerErrorPhrases =
    WorkerErrorPhrases { process: "worker process", finalizing: "its unload", finalize_fix: "" };

pub enum OpenOutcome {
    /// The model opened. The string is the first worker's report.
    Open(Box<dyn OpenedModel>, String),
    /// The model failed to open. The string is the worker's error, as JSON with at least a `message`.
    Failed(String),
}

/// Starts a model's workers, and waits without a timeout until they have opened it. `spec` tells each what to open.
pub fn open(host: &Arc<EngineWideWorkerState>, options: LaunchOptions, spec: String) -> Result<OpenOutcome> {
    let io = Arc::new(OnceLock::new());
    Ok(match start_all(WorkerLauncher::new(host, options, &TERMS)?, spec, Arc::clone(&io)) {
        Ok((instances, opened)) => OpenOutcome::Open(Box::new(UnconfiguredWorkers { instances, io }), opened.report),
        Err(StartError::Failed(problem)) => OpenOutcome::Failed(problem.to_string()),
        Err(StartError::Unusable(why)) => {
            return Err(Error::internal(format!("its worker process cannot run: {why}")));
        }
    })
}

/// Starts every instance's worker. A restarted worker binds to `io`, which is set before supervision begins.
fn start_all(
    mut launcher: WorkerLauncher,
    spec: String,
    io: Arc<OnceLock<PackedConfiguredTensors>>,
) -> Result<(Vec<WorkerBackedInstance>, OpenReply), StartError> {
    // The first worker opens alone: it may build a bridge or an engine that all use, and it reports the instance count.
    let first = launcher.launch(0)?;
    let opened = open_in(&first, &spec, 0)?;
    launcher.options.instances = opened.instances;
    launcher.options.is_decoupled = opened.is_decoupled;
    let tensors = opened.tensors.clone();
    let prepare: PrepareWorkerFn = Box::new(move |worker, instance| {
        if open_in(worker, &spec, instance)?.tensors != tensors {
            let problem = "its files now declare other tensors than when it loaded; put them back, or load it again";
            return Err(abort_start(worker, StartError::with_message(problem.into())));
        }
        io.get().map_or(Ok(()), |io| bind(worker, io).map(drop))
    });
    let workers = launcher.start_rest(first, |_| Ok(()), &prepare)?;
    Ok((ModelWorkerPool::instances(launcher, prepare, workers, false), opened))
}

fn open_in(worker: &WorkerHandle, spec: &str, instance: usize) -> Result<OpenReply, StartError> {
    greet(worker)?;
    ask(worker, ToWorker::Open { spec: spec.into(), instance })
}

fn bind(worker: &WorkerHandle, io: &PackedConfiguredTensors) -> Result<BindReply, StartError> {
    ask(worker, ToWorker::Bind { io: io.clone() })
}

fn ask<Reply: DeserializeOwned>(worker: &WorkerHandle, command: ToWorker) -> Result<Reply, StartError> {
    serde_json::from_value(step(worker, "the load", command)?).map_err(|error| {
        abort_start(worker, StartError::with_message(format!("the worker's reply cannot be read: {error}")))
    })
}

/// Workers that have opened their file, and wait for the config's tensors.
struct UnconfiguredWorkers {
    instances: Vec<WorkerBackedInstance>,
    io: Arc<OnceLock<PackedConfiguredTensors>>,
}

impl OpenedModel for UnconfiguredWorkers {
    fn instantiate(self: Box<Self>, io: &ConfiguredTensors) -> Result<ModelInstances> {
        let packed = self.io.get_or_init(|| PackedConfiguredTensors::from(io));
        let mut batches: Vec<Box<dyn Instance>> = Vec::new();
        let mut requests: Vec<Box<dyn RequestHandler>> = Vec::new();
        for instance in self.instances {
            match bind(&instance.worker(), packed).map_err(|error| Error::invalid(error.message()))? {
                BindReply::Batches { depth, shape_cache } => {
                    batches.push(Box::new(HandlerAsInstance::new(instance.supervised()?, io, depth, shape_cache)))
                }
                BindReply::Requests => requests.push(Box::new(instance.supervised()?)),
            }
        }
        match (batches.is_empty(), requests.is_empty()) {
            (_, true) => Ok(ModelInstances::Batches(batches)),
            (true, _) => Ok(ModelInstances::Requests(requests)),
            _ => Err(Error::invalid("its worker processes opened different kinds of model; load it again")),
        }
    }
}
