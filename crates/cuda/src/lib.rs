//! GPUs, with the driver loaded at run time.
//!
//! [`Gpus`] finds devices and gives each a [`Gpu`] with its memory [`Pool`]s. A [`Pipeline`] turns a runtime's
//! [`Kernel`] into an instance whose copies and compute overlap. Both reach the hardware only through [`Device`], so
//! their logic is tested on a simulated one.

mod device;
mod driver;
mod gpus;
mod pipeline;
mod pool;
mod stream;

pub use device::{Address, Device, EventId, Memory, StreamId};
pub use driver::GpuInfo;
pub use gpus::{Gpu, Gpus, Placement, PoolSizes};
pub use pipeline::{DeviceTensor, Kernel, Operand, Pipeline};
pub use pool::{Block, Pool, PoolUsage};
