use std::sync::Arc;

use nereid_backend::{
    ConfiguredTensors, DeclaredTensor, Instance, LogCallback, ModelInstances, OpenedModel, Signature,
};
use nereid_cuda::{DeviceAllocation, InstanceGpuResources, InstancePlacement, InstanceSpec, PipelinedInstance};
use nereid_status::{Error, Result};
use serde::Deserialize;
use ts_rs::TS;

use crate::context::ExecutionContext;
use crate::engine::{DeserializedEngine, EngineTensorInfo};
use crate::instance::{TensorRtInstance, UnconfiguredInstance};

/// How a plan is opened.
#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    /// Whether a version-compatible plan may run the code that it carries.
    pub allow_host_code: bool,
}

/// Deserializes the plan once on each GPU.
pub fn open(instances: &[InstanceSpec], options: Options, _: &LogCallback) -> Result<Box<dyn OpenedModel>> {
    let mut opened: Vec<UnconfiguredInstance> = Vec::new();
    for InstanceSpec { file, placement, profiles } in instances {
        let InstancePlacement::Gpu(resources) = placement else {
            return Err(Error::invalid("TensorRT runs only on a GPU"));
        };
        let engine = match opened.iter().find(|other| other.resources.gpu.ordinal == resources.gpu.ordinal) {
            Some(other) => Arc::clone(&other.engine),
            None => Arc::new(DeserializedEngine::load(file, &resources.gpu, options.allow_host_code)?),
        };
        opened.push(open_instance(engine, Arc::clone(resources), profiles.clone())?);
    }
    let first = opened.first_mut().ok_or_else(|| Error::invalid("the model has no instance to run on"))?;
    let sized_by_data = find_sized_by_data(first)?;
    let limits = opened.iter().map(max_batch_size);
    let declare = |tensor: &EngineTensorInfo| DeclaredTensor {
        name: tensor.name.clone(),
        datatype: Some(tensor.datatype),
        dims: Some(tensor.dims.iter().map(|&size| size.try_into().ok()).collect()),
        is_shape: tensor.is_shape,
        // An output of data-dependent size still has a row for each input row, unless its first axis is dynamic.
        mixes_rows: (sized_by_data.contains(&tensor.name) && tensor.dims.first() == Some(&-1))
            .then(|| "has a size that depends on the data".into()),
        ..DeclaredTensor::default()
    };
    let engine = &opened[0].engine;
    let signature = Signature {
        inputs: engine.inputs.iter().map(declare).collect(),
        outputs: engine.outputs.iter().map(declare).collect(),
        max_batch_size: limits.min().flatten(),
    };
    let on_host = engine.inputs.iter().chain(&engine.outputs).find(|tensor| tensor.on_host);
    let obstacle = on_host
        .map(|tensor| format!("tensor '{}' is on the host", tensor.name))
        .or_else(|| Some(format!("the size of output '{}' depends on the data", sized_by_data.first()?)));
    Ok(Box::new(OpenedTensorRtModel { opened, signature, obstacle }))
}

fn open_instance(
    engine: Arc<DeserializedEngine>,
    resources: Arc<InstanceGpuResources>,
    mut profiles: Vec<usize>,
) -> Result<UnconfiguredInstance> {
    let count = engine.profiles.len();
    if let Some(unknown) = profiles.iter().find(|&&profile| profile >= count) {
        return Err(Error::invalid(format!(
            "the config names profile {unknown}, but the engine has {count}, counting from 0"
        )));
    }
    if profiles.is_empty() {
        profiles.extend(0..count);
    }
    let bytes = profiles.iter().map(|&profile| engine.scratch_bytes(profile)).max().unwrap_or(0);
    let scratch = Arc::new(DeviceAllocation::new(&resources.gpu.device, bytes)?);
    let contexts = profiles
        .iter()
        .map(|&profile| ExecutionContext::new(&engine, &resources, &scratch, profile, false))
        .collect::<Result<_>>()?;
    Ok(UnconfiguredInstance { contexts, engine, resources, scratch })
}

/// Finds the outputs whose shapes depend on the data. It finds none if an input is on the host, as a shape tensor is:
/// that would need real values, and such a model is neither batched nor captured anyway.
fn find_sized_by_data(
    UnconfiguredInstance { engine, contexts, scratch, .. }: &mut UnconfiguredInstance,
) -> Result<Vec<String>> {
    let Some(context) = contexts.first_mut().filter(|_| !engine.inputs.iter().any(|input| input.on_host)) else {
        return Ok(Vec::new());
    };
    for (input, range) in engine.inputs.iter().zip(&engine.profiles[context.profile]) {
        // SAFETY: nothing runs before the inputs are set again.
        unsafe { context.set_input(input, &range.opt, scratch.address()) }?;
    }
    let open = engine
        .outputs
        .iter()
        .map(|output| Ok(context.output_shape(output, false)?.is_none().then(|| output.name.clone())));
    open.filter_map(Result::transpose).collect()
}

/// The most rows that any of the instance's profiles takes in all of its inputs.
fn max_batch_size(UnconfiguredInstance { engine, contexts, .. }: &UnconfiguredInstance) -> Option<usize> {
    let rows = |context: &ExecutionContext| {
        let firsts = engine.profiles[context.profile].iter().map(|range| range.max.first().map(|&size| size as usize));
        firsts.min().flatten()
    };
    contexts.iter().filter_map(rows).max()
}

/// A TensorRT model whose engines are loaded, before its tensors are matched to the config's.
struct OpenedTensorRtModel {
    opened: Vec<UnconfiguredInstance>,
    signature: Signature,
    obstacle: Option<String>,
}

impl OpenedModel for OpenedTensorRtModel {
    fn signature(&self) -> Option<Signature> {
        Some(self.signature.clone())
    }

    fn instantiate(self: Box<Self>, io: &ConfiguredTensors) -> Result<ModelInstances> {
        let start = |opened: UnconfiguredInstance| -> Result<Box<dyn Instance>> {
            let resources = Arc::clone(&opened.resources);
            Ok(Box::new(PipelinedInstance::with_graphs(
                resources,
                TensorRtInstance::new(opened, io, self.obstacle.clone())?,
            )?))
        };
        self.opened.into_iter().map(start).collect()
    }
}
