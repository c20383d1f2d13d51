//! The steps that start an isolated model's workers, whose other side is [`crate::guest`].

use std::sync::{Arc, OnceLock};

use nereid_backend::{self as backend, Io, OpenModel, Stacked};
use nereid_engine::ModelImplementation;
use nereid_status::{Error, Result};
use serde::de::DeserializeOwned;

use crate::message::{Bound, Opened, PackedIo, ToWorker};
use crate::pool::{Instance, Pool};
use crate::recipe::{Prepare, Recipe, Setback, Wording, give_up, greet, step};
use crate::worker::Worker;
use crate::{Host, Options};

const WORDING: Wording = Wording { process: "worker process", finalizing: "its unload", finalize_fix: "" };

pub enum Opening {
    /// With what the first worker reported.
    Open(ModelImplementation, String),
    /// JSON with a `message`, and whatever else the worker said.
    Failed(String),
}

/// `order` tells each worker what to open. It waits for as long as that takes.
pub fn open(host: &Arc<Host>, options: Options, order: String) -> Result<Opening> {
    let io = Arc::new(OnceLock::new());
    Ok(match start_all(Recipe::new(host, options, &WORDING)?, order, Arc::clone(&io)) {
        Ok((instances, Opened { takes_requests: true, report, .. })) => {
            let serve = |instance: Instance| Ok(Box::new(instance.supervised()?) as _);
            Opening::Open(
                ModelImplementation::Requests(instances.into_iter().map(serve).collect::<Result<_>>()?),
                report,
            )
        }
        Ok((instances, opened)) => {
            Opening::Open(ModelImplementation::Tensors(Box::new(Unbound { instances, io })), opened.report)
        }
        Err(Setback::Failed(problem)) => Opening::Failed(problem.to_string()),
        Err(Setback::Unusable(why)) => return Err(Error::internal(format!("its worker process cannot run: {why}"))),
    })
}

/// Restarts bind to `io`, which is set before there can be any.
fn start_all(
    mut recipe: Recipe,
    order: String,
    io: Arc<OnceLock<PackedIo>>,
) -> Result<(Vec<Instance>, Opened), Setback> {
    // One opens alone, since it may build a bridge or an engine for all, and may be what says how many there are.
    let first = recipe.launch(0)?;
    let opened = open_in(&first, &order, 0)?;
    (recipe.options.instances, recipe.options.is_decoupled) = (opened.instances, opened.is_decoupled);
    let tensors = opened.tensors.clone();
    let prepare: Prepare = Box::new(move |worker, instance| {
        if open_in(worker, &order, instance)?.tensors != tensors {
            let problem = "its files now declare other tensors than when it loaded; put them back, or load it again";
            return Err(give_up(worker, Setback::saying(problem.into())));
        }
        io.get().map_or(Ok(()), |io| bind(worker, io).map(drop))
    });
    let workers = recipe.start_rest(first, |_| Ok(()), &prepare)?;
    Ok((Pool::instances(recipe, prepare, workers, false), opened))
}

fn open_in(worker: &Worker, order: &str, instance: usize) -> Result<Opened, Setback> {
    greet(worker)?;
    ask(worker, ToWorker::Open { order: order.into(), instance })
}

fn bind(worker: &Worker, io: &PackedIo) -> Result<Bound, Setback> {
    ask(worker, ToWorker::Bind { io: io.clone() })
}

fn ask<Reply: DeserializeOwned>(worker: &Worker, command: ToWorker) -> Result<Reply, Setback> {
    serde_json::from_value(step(worker, "the load", command)?)
        .map_err(|error| give_up(worker, Setback::saying(format!("the worker's reply cannot be read: {error}"))))
}

/// Workers that have opened their file, and wait for the config's tensors.
struct Unbound {
    instances: Vec<Instance>,
    io: Arc<OnceLock<PackedIo>>,
}

impl OpenModel for Unbound {
    fn instantiate(self: Box<Self>, io: &Io) -> Result<Vec<Box<dyn backend::Instance>>> {
        let packed = self.io.get_or_init(|| PackedIo::from(io));
        let stack = |instance: Instance| {
            let bound = bind(&instance.worker(), packed).map_err(|setback| Error::invalid(setback.message()))?;
            Ok(Box::new(Stacked::new(instance.supervised()?, io, bound.depth, bound.shape_cache)) as _)
        };
        self.instances.into_iter().map(stack).collect()
    }
}
