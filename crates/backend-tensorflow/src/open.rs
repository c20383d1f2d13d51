use std::path::{Path, PathBuf};
use std::sync::Arc;

use nereid_backend::{
    BlockingInstance, BlockingModel, ConfiguredTensors, Instance, LogCallback, ModelInstances, OpenedModel,
    RunMemoryLimit, Signature,
};
use nereid_cuda::{InstancePlacement, InstanceSpec, pause_captures};
use nereid_status::{Error, Result};
use nereid_tensor::Tensor;
use serde::Deserialize;
use ts_rs::TS;

use crate::SessionOptions;
use crate::ffi::OperationOutput;
use crate::runs_per_shape::RunCountsByShape;
use crate::runtime::RUNTIME;
use crate::session::{DevicePlacement, Session};
use crate::source::{GraphWithInitOps, ServingSignature};

#[derive(Clone, Debug, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct Options {
    /// Whether the files are `saved_model.pb`s, and not GraphDefs.
    pub is_saved_model: bool,
    /// The tags that select a SavedModel's graph. Empty means `serve`.
    pub tags: Vec<String>,
    pub signature: Option<String>,
    /// The config's input names. They and `outputs` select the tensors of a GraphDef, which can feed or fetch any.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// Nodes to run once in each session.
    pub init_ops: Vec<String>,
    /// How many instances on one device share a session, and with it their weights. 0 acts as 1.
    pub share_count: usize,
    pub op_libraries: Vec<PathBuf>,
    /// The most host memory that all runs may take together.
    pub max_run_bytes: usize,
    pub session: SessionOptions,
}

pub fn open(instances: &[InstanceSpec], options: Options, _: &LogCallback) -> Result<Box<dyn OpenedModel>> {
    let (api, _) = RUNTIME.get()?;
    options.op_libraries.iter().try_for_each(|library| api.load_operators(library))?;
    let no_instance = || Error::invalid("the model has no instance to run on");
    let run_limit = RunMemoryLimit::new(options.max_run_bytes, &instances.first().ok_or_else(no_instance)?.file);
    let mut served = None;
    let mut sessions = Vec::<((&Path, DevicePlacement), Arc<Session>)>::new();
    for InstanceSpec { file, placement, .. } in instances {
        let device = match placement {
            InstancePlacement::Cpu => DevicePlacement::Cpu,
            InstancePlacement::Gpu(resources) => DevicePlacement::Gpu(resources.gpu.ordinal),
            InstancePlacement::Model => DevicePlacement::Any,
        };
        let place = (file.as_path(), device);
        let shared = sessions
            .iter()
            .find(|(other, session)| *other == place && Arc::strong_count(session) < options.share_count);
        let session = match shared {
            Some((_, session)) => Arc::clone(session),
            None => run_limit.load(1, || {
                let source = GraphWithInitOps::read(file, &options)?;
                let session = Session::new(api, &source.graph.bytes, device, &options.session)?;
                source.set_up(&session)?;
                served.get_or_insert_with(|| source.served(&session, &options));
                Ok::<_, Error>(Arc::new(session))
            })?,
        };
        sessions.push((place, session));
    }
    let served = served.ok_or_else(no_instance)?;
    let sessions = sessions.into_iter().map(|((_, device), session)| (device, session)).collect();
    Ok(Box::new(OpenedTensorFlowModel { sessions, served, run_limit }))
}

struct OpenedTensorFlowModel {
    /// Each instance's device and session. Instances may share a session.
    sessions: Vec<(DevicePlacement, Arc<Session>)>,
    served: ServingSignature,
    run_limit: RunMemoryLimit,
}

impl OpenedModel for OpenedTensorFlowModel {
    fn signature(&self) -> Option<Signature> {
        Some(self.served.signature.clone())
    }

    fn instantiate(self: Box<Self>, io: &ConfiguredTensors) -> Result<ModelInstances> {
        let Self { sessions, served, run_limit } = *self;
        let positions = io.positions(&served.signature)?;
        let bind = |(device, session): (DevicePlacement, Arc<Session>)| -> Result<Box<dyn Instance>> {
            let tensors = |side: usize| {
                positions[side].iter().map(|&index| session.tensor(&served.tensors[side][index])).collect::<Result<_>>()
            };
            let shape_counts = (device != DevicePlacement::Cpu).then(RunCountsByShape::default);
            let inputs = tensors(0)?;
            let outputs = tensors(1)?;
            Ok(Box::new(BlockingInstance(TensorFlowInstance {
                inputs,
                outputs,
                session,
                shape_counts,
                run_limit: run_limit.clone(),
            })))
        };
        sessions.into_iter().map(bind).collect()
    }
}

/// One instance: a session, with the graph's tensors for the config's. Even on a GPU it takes and returns host memory,
/// which TensorFlow copies on its own streams.
struct TensorFlowInstance {
    session: Arc<Session>,
    inputs: Vec<OperationOutput>,
    outputs: Vec<OperationOutput>,
    /// Tracks when XLA may compile. `None` on the CPU.
    shape_counts: Option<RunCountsByShape>,
    run_limit: RunMemoryLimit,
}

impl BlockingModel for TensorFlowInstance {
    fn execute(&mut self, inputs: &[Option<Tensor>], wanted: &[bool]) -> Result<Vec<Option<Tensor>>> {
        let feeds: Vec<_> =
            self.inputs.iter().zip(inputs).filter_map(|(&tensor, input)| Some((tensor, input.as_ref()?))).collect();
        let fetches: Vec<_> =
            self.outputs.iter().zip(wanted).filter(|(_, wanted)| **wanted).map(|(&it, _)| it).collect();
        let _pause = self.shape_counts.as_mut().is_some_and(|shapes| shapes.may_compile(inputs)).then(pause_captures);
        let mut produced = self.run_limit.run(|| self.session.run(&feeds, &fetches, None))?.into_iter();
        Ok(wanted.iter().map(|&wanted| wanted.then(|| produced.next()).flatten()).collect())
    }
}
