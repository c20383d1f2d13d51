//! Models that return their inputs, for measuring and testing the server alone. On a GPU, the data is copied there and
//! back.

mod repeat;

pub use repeat::open_repeat;

use std::thread;
use std::time::Duration;

use nereid_backend::{
    BlockingInstance, BlockingModel, ConfiguredTensor, ConfiguredTensors, Instance, LogCallback, ModelInstances,
    OpenedModel,
};
use nereid_cuda::{
    BatchLaunchArguments, GpuModel, HostOrDeviceTensor, InstancePlacement, InstanceSpec, PipelinedInstance,
};
use nereid_status::{Error, Result};
use nereid_tensor::Tensor;
use serde::Deserialize;
use ts_rs::TS;

/// How an identity model runs.
#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    /// The least time that each batch takes.
    pub delay_milliseconds: u32,
}

/// Opens an identity model.
pub fn open(instances: &[InstanceSpec], options: Options, _: &LogCallback) -> Result<Box<dyn OpenedModel>> {
    let delay = Duration::from_millis(options.delay_milliseconds.into());
    let placements = instances.iter().map(|instance| instance.placement.clone()).collect();
    Ok(Box::new(OpenedIdentityModel { delay, placements }))
}

struct OpenedIdentityModel {
    delay: Duration,
    placements: Vec<InstancePlacement>,
}

impl OpenedModel for OpenedIdentityModel {
    fn instantiate(self: Box<Self>, io: &ConfiguredTensors) -> Result<ModelInstances> {
        let sources = io.outputs.iter().enumerate().map(|(index, output)| source(io, index, output));
        let identity = IdentityInstance { delay: self.delay, sources: sources.collect::<Result<_>>()? };
        let place = |placement| -> Result<Box<dyn Instance>> {
            Ok(match placement {
                InstancePlacement::Gpu(resources) => Box::new(PipelinedInstance::new(resources, identity.clone())?),
                InstancePlacement::Cpu | InstancePlacement::Model => Box::new(BlockingInstance(identity.clone())),
            })
        };
        self.placements.into_iter().map(place).collect()
    }
}

/// Finds the input that an output returns: `INPUTn` for `OUTPUTn`, and otherwise the one in the same position.
fn source(io: &ConfiguredTensors, index: usize, output: &ConfiguredTensor) -> Result<usize> {
    let namesake = output.name.strip_prefix("OUTPUT").map(|suffix| format!("INPUT{suffix}"));
    let source = io.inputs.iter().position(|input| Some(&input.name) == namesake.as_ref()).unwrap_or(index);
    match io.inputs.get(source) {
        Some(input) if input.datatype == output.datatype => Ok(source),
        Some(input) => Err(Error::invalid(format!(
            "identity output '{}' is {}, but it repeats input '{}', which is {}",
            output.name, output.datatype, input.name, input.datatype
        ))),
        None => Err(Error::invalid(format!("identity output '{}' has no input to repeat", output.name))),
    }
}

/// An instance that returns its inputs. `sources` has the index of each output's input.
#[derive(Clone)]
struct IdentityInstance {
    delay: Duration,
    sources: Vec<usize>,
}

impl IdentityInstance {
    fn repeat<T: Clone>(&self, inputs: &[Option<T>]) -> Vec<Option<T>> {
        thread::sleep(self.delay);
        self.sources.iter().map(|&source| inputs[source].clone()).collect()
    }
}

impl BlockingModel for IdentityInstance {
    fn execute(&mut self, inputs: &[Option<Tensor>], _: &[bool]) -> Result<Vec<Option<Tensor>>> {
        Ok(self.repeat(inputs))
    }
}

impl GpuModel for IdentityInstance {
    fn launch(&mut self, launch: &BatchLaunchArguments) -> Result<Vec<Option<HostOrDeviceTensor>>> {
        Ok(self.repeat(launch.inputs))
    }
}
