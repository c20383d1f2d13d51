//! The steps that start a Python model's workers.

use std::collections::HashMap;
use std::sync::Arc;

use nereid_backend::Handler;
use nereid_status::Result;
use serde_json::Value;

use crate::message::ToWorker;
use crate::pool::{Instance, Pool};
use crate::recipe::{Prepare, Recipe, Setback, Wording, greet, step};
use crate::worker::Worker;
use crate::{Host, Options};

const WORDING: Wording = Wording {
    process: "Python process",
    finalizing: "`finalize`",
    finalize_fix: "; for more time, pass --backend-config=python,stub-timeout-seconds=N",
};

pub struct Model {
    /// The version's folder, as an absolute path.
    pub folder: String,
    /// Within the folder.
    pub file: String,
    /// For each instance's `initialize`.
    pub args: Vec<HashMap<String, String>>,
    /// JSON for the model's `auto_complete_config`, if that is to be called.
    pub incomplete_config: Option<String>,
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

/// Waits for as long as the model takes to import and initialize.
pub fn open(host: &Arc<Host>, options: Options, model: Model) -> Result<Opening> {
    let steps = Arc::new(Steps { name: options.name.clone(), model });
    Ok(match start_all(Recipe::new(host, options, &WORDING)?, &steps) {
        Ok(Started::Instances(instances)) => {
            let serve = |instance: Instance| Ok(Box::new(instance.supervised()?) as _);
            Opening::Open(instances.into_iter().map(serve).collect::<Result<_>>()?)
        }
        Ok(Started::Completed(config)) => Opening::Completed(config),
        Err(Setback::Unusable(why)) => Opening::Unusable(why),
        Err(Setback::Failed(problem)) => Opening::Failed(problem.to_string()),
    })
}

struct Steps {
    name: String,
    model: Model,
}

impl Steps {
    /// Gives which of the optional methods the model has.
    fn import(&self, worker: &Worker) -> Result<Value, Setback> {
        greet(worker)?;
        let [name, folder, file] = [&self.name, &self.model.folder, &self.model.file].map(String::clone);
        step(worker, "the import", ToWorker::Import { name, folder, file })
    }

    fn initialize(&self, worker: &Worker, instance: usize) -> Result<(), Setback> {
        step(worker, "`initialize`", ToWorker::Initialize { args: self.model.args[instance].clone() }).map(drop)
    }
}

enum Started {
    Instances(Vec<Instance>),
    Completed(String),
}

fn start_all(recipe: Recipe, steps: &Arc<Steps>) -> Result<Started, Setback> {
    // One imports alone, since a model may download its files as it does. Unless it has a config to complete it
    // goes on to serve, which saves an import.
    let first = recipe.launch(0)?;
    let methods = steps.import(&first)?;
    if let Some(config) = steps.model.incomplete_config.clone().filter(|_| methods["auto_complete_config"] == true) {
        let completed = step(&first, "`auto_complete_config`", ToWorker::AutoCompleteConfig { config })?;
        first.stop(recipe.options.finalize_limit);
        return Ok(Started::Completed(completed.as_str().unwrap_or_default().into()));
    }
    let kept = Arc::clone(steps);
    let prepare: Prepare =
        Box::new(move |worker, index| kept.import(worker).and_then(|_| kept.initialize(worker, index)));
    let workers = recipe.start_rest(first, |first| steps.initialize(first, 0), &prepare)?;
    Ok(Started::Instances(Pool::instances(recipe, prepare, workers, methods["is_ready"] == true)))
}
