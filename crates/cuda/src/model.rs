//! What a runtime implements to run on a GPU.

use std::sync::Arc;

use nereid_backend::{BatchInputParts, BatchStopSignal, ShapePreference};
use nereid_status::Result;
use nereid_tensor::{Bytes, DataType, Shape, Tensor};

use crate::stream::Event;
use crate::{InstanceGpuResources, UnifiedAddress};

/// One instance of a model on a GPU, as a runtime implements it. A [`crate::PipelinedInstance`] does its copies.
pub trait GpuModel: Send + 'static {
    /// Queues the model's work on the instance's compute stream, and returns at least the wanted outputs. It need not
    /// wait for the GPU. An output must not be overwritten by a later launch.
    fn launch(&mut self, launch: &BatchLaunchArguments) -> Result<Vec<Option<HostOrDeviceTensor>>>;

    /// How the runtime itself caches work for each shape, apart from Nereid's CUDA graphs.
    fn shape_cache(&self) -> ShapePreference {
        ShapePreference::None
    }
}

/// One batch to launch. It is used on the launching thread, where the instance's GPU is current.
#[derive(Clone, Copy)]
pub struct BatchLaunchArguments<'a> {
    pub resources: &'a InstanceGpuResources,
    /// The model's inputs, which stay valid until the launch's work has run.
    pub inputs: &'a [Option<HostOrDeviceTensor>],
    pub wanted: &'a [bool],
    pub stop: &'a BatchStopSignal,
    /// The inputs as the requests supplied them, before the copy to the GPU.
    pub(crate) sources: &'a [Option<BatchInputParts>],
    pub(crate) copied_in: &'a Event,
    pub(crate) is_warmup: bool,
}

impl BatchLaunchArguments<'_> {
    /// Copies an input's original bytes to the host, even if the model has since written to it. It may wait for a GPU.
    pub fn on_host(&self, input: usize) -> Result<Bytes> {
        let Some(source) = self.sources[input].clone() else { return Ok(Bytes::new()) };
        Ok(self.fetch(|| source.into_tensor())?.data().clone())
    }

    /// Runs `download`, and then makes this instance's GPU current again, since the tensor may be on another GPU.
    pub(crate) fn fetch(&self, download: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
        let tensor = download();
        self.resources.gpu.device.make_current()?;
        tensor
    }

    /// Waits for the inputs' copy to the GPU. Call it before reading them anywhere but on the compute stream.
    pub fn wait_for_inputs(&self) -> Result<()> {
        self.copied_in.synchronize()
    }
}

/// A model's input or output, on the host or on a GPU.
#[derive(Clone)]
pub enum HostOrDeviceTensor {
    /// A tensor in host memory. BYTES tensors are always here.
    Host(Tensor),
    Device(DeviceTensor),
}

/// A tensor in GPU memory.
#[derive(Clone)]
pub struct DeviceTensor {
    pub datatype: DataType,
    pub shape: Shape,
    pub address: UnifiedAddress,
    pub byte_size: usize,
    /// Keeps `byte_size` bytes at `address` alive.
    pub owner: Arc<dyn Send + Sync>,
}

impl HostOrDeviceTensor {
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Host(tensor) => tensor.shape(),
            Self::Device(tensor) => &tensor.shape,
        }
    }
}

/// Calls `run`, which works on [`HostOrDeviceTensor`]s, with host tensors. It lets a backend's CPU instances share its
/// GPU code.
pub fn on_host(
    inputs: &[Option<Tensor>],
    run: impl FnOnce(&[Option<HostOrDeviceTensor>]) -> Result<Vec<Option<HostOrDeviceTensor>>>,
) -> Result<Vec<Option<Tensor>>> {
    let inputs: Vec<_> = inputs.iter().map(|input| input.clone().map(HostOrDeviceTensor::Host)).collect();
    let to_host = |output| match output {
        HostOrDeviceTensor::Host(tensor) => Ok(tensor),
        HostOrDeviceTensor::Device(_) => {
            Err(nereid_status::Error::internal("an instance with no GPU left an output on one"))
        }
    };
    run(&inputs)?.into_iter().map(|output| output.map(to_host).transpose()).collect()
}
