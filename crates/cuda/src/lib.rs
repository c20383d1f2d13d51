//! GPUs, with the driver loaded at run time.
//!
//! [`Gpus`] finds devices and gives each a [`Gpu`] with its memory [`Pool`]s. An instance has a [`Lane`] on one. A
//! [`Pipeline`] turns a runtime's [`Kernel`] into an instance whose copies and compute overlap, and replays CUDA graphs
//! if the kernel is also [`Capture`]. Loads and unloads keep out of captures with [`pause_captures`].
//! [`ForeignMemory`] is a client's allocation, and [`read_gpu`] asks NVML.

mod buffers;
mod capture_gate;
mod device;
mod driver;
mod foreign;
mod gpus;
mod graphs;
mod kernel;
mod lane;
mod monitor;
mod pipeline;
mod pool;
mod resident;
mod stream;

pub use buffers::{Allocation, Buffers, Lease};
pub use capture_gate::{CapturePause, open_between_captures, pause_captures};
pub use device::{Address, Device, Memory, StreamId};
pub use driver::{GpuInfo, cuda_version, fatal_error};
pub use foreign::ForeignMemory;
pub use gpus::{Gpu, Gpus, Placement, PoolSizes};
pub use graphs::{Capture, Recording};
pub use kernel::{DeviceTensor, Kernel, Launch, Operand, on_host};
pub use lane::{Lane, Tuning};
pub use monitor::{GpuReading, read_gpu};
pub use pipeline::Pipeline;
pub use pool::{Block, Pool, PoolUsage};
pub use stream::Stream;
