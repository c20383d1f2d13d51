//! GPUs, with the driver loaded at run time.
//!
//! [`Gpus`] finds devices and gives each a [`Gpu`] with its memory [`Pool`]s. An instance's streams
//! and buffers are its [`GpuResources`]. A [`Pipeline`] turns a runtime's [`GpuModel`] into an instance whose
//! copies and compute overlap, and replays CUDA graphs if it also implements [`GraphCapture`]. Loads and
//! unloads keep out of captures with [`pause_captures`]. [`IpcMemory`] is a client's
//! allocation, and [`read_gpu`] reads metrics from NVML.

mod buffers;
mod capture_gate;
mod device;
mod driver;
mod gpus;
mod graphs;
mod ipc;
mod model;
mod monitor;
mod pipeline;
mod pool;
mod resident;
mod resources;
mod stream;

pub use buffers::{Allocation, BufferCache, BufferLease};
pub use capture_gate::{CapturePause, open_between_captures, pause_captures};
pub use device::{Address, Device, Memory, StreamId};
pub use driver::{GpuInfo, cuda_version, fatal_error};
pub use gpus::{Gpu, Gpus, InstanceSpec, Placement, PoolSizes};
pub use graphs::{GraphCapture, GraphRecording};
pub use ipc::IpcMemory;
pub use model::{DeviceTensor, GpuModel, Launch, Operand, on_host};
pub use monitor::{GpuReading, read_gpu};
pub use pipeline::Pipeline;
pub use pool::{Block, Pool, PoolUsage};
pub use resources::{GpuOptions, GpuResources};
pub use stream::Stream;
