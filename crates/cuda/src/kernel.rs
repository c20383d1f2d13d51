//! What a runtime implements to run on a GPU.

use std::sync::Arc;

use nereid_backend::{BatchInput, ShapeCache, Stop};
use nereid_status::Result;
use nereid_tensor::{Bytes, DataType, Shape, Tensor};

use crate::stream::Event;
use crate::{Address, Lane};

/// A model on a GPU.
pub trait Kernel: Send + 'static {
    /// Queues the model's work on the lane's compute stream, and gives at least the wanted outputs. It need not wait
    /// for the GPU. An output must not be overwritten by a later launch.
    fn launch(&mut self, launch: &Launch) -> Result<Vec<Option<Operand>>>;

    /// What the runtime itself keeps for a shape, apart from Nereid's graphs.
    fn shape_cache(&self) -> ShapeCache {
        ShapeCache::None
    }
}

/// One batch, on the thread that launches it, where the lane's GPU is current.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub lane: &'a Lane,
    /// Valid until the launch's work has run.
    pub inputs: &'a [Option<Operand>],
    pub wanted: &'a [bool],
    pub stop: &'a Stop,
    /// The inputs as they came.
    pub(crate) sources: &'a [Option<BatchInput>],
    pub(crate) copied_in: &'a Event,
    pub(crate) is_warmup: bool,
}

impl Launch<'_> {
    /// An input's bytes as they came, whatever the model has done to them. It is a copy, and may wait for a GPU.
    pub fn on_host(&self, input: usize) -> Result<Bytes> {
        let Some(source) = self.sources[input].clone() else { return Ok(Bytes::new()) };
        Ok(self.fetch(|| source.into_tensor())?.data().clone())
    }

    /// Runs a download. The tensor may be on another GPU, which that makes the current one.
    pub(crate) fn fetch(&self, download: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
        let tensor = download();
        self.lane.gpu.device.make_current()?;
        tensor
    }

    /// Only the compute stream waits for the inputs by itself. Call this before reading them in any other way.
    pub fn wait_for_inputs(&self) -> Result<()> {
        self.copied_in.synchronize()
    }
}

#[derive(Clone)]
pub enum Operand {
    /// Strings never go to the device.
    Host(Tensor),
    Device(DeviceTensor),
}

#[derive(Clone)]
pub struct DeviceTensor {
    pub datatype: DataType,
    pub shape: Shape,
    pub address: Address,
    pub byte_size: usize,
    /// Keeps `byte_size` bytes at `address` alive.
    pub owner: Arc<dyn Send + Sync>,
}

impl Operand {
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Host(tensor) => tensor.shape(),
            Self::Device(tensor) => &tensor.shape,
        }
    }
}

/// For a backend's instances on the CPU, which take and give only these.
pub fn on_host(
    inputs: &[Option<Tensor>],
    run: impl FnOnce(&[Option<Operand>]) -> Result<Vec<Option<Operand>>>,
) -> Result<Vec<Option<Tensor>>> {
    let inputs: Vec<_> = inputs.iter().map(|input| input.clone().map(Operand::Host)).collect();
    let to_host = |output| match output {
        Operand::Host(tensor) => Ok(tensor),
        Operand::Device(_) => Err(nereid_status::Error::internal("an instance with no GPU left an output on one")),
    };
    run(&inputs)?.into_iter().map(|output| output.map(to_host).transpose()).collect()
}
