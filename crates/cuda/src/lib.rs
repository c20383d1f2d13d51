//! GPUs, with the driver loaded at run time.
//!
//! [`GpuRegistry`] finds devices and gives each a [`Gpu`] with its memory [`MemoryPool`]s. An instance's streams
//! and buffers are its [`InstanceGpuResources`]. A [`PipelinedInstance`] turns a runtime's [`GpuModel`] into an
//! instance whose copies and compute overlap, and replays CUDA graphs if it also implements [`CapturableModel`]. Loads
//! and unloads keep out of captures with [`pause_captures`]. [`IpcMemory`] is a client's allocation, and [`read_gpu`]
//! reads metrics from NVML.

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

pub use buffers::{BufferCache, BufferLease, DeviceAllocation};
pub use capture_gate::{CapturePauseGuard, open_between_captures, pause_captures};
pub use device::{Address, DeviceContext, MemoryKind, StreamId};
pub use driver::{GpuInfo, cuda_version, fatal_error};
pub use gpus::{Gpu, GpuRegistry, InstanceSpec, Placement, PoolSizes};
pub use graphs::{CapturableModel, GraphRecording};
pub use ipc::IpcMemory;
pub use model::{DeviceTensor, GpuModel, HostOrDeviceTensor, LaunchArguments, on_host};
pub use monitor::{GpuMetrics, read_gpu};
pub use pipeline::PipelinedInstance;
pub use pool::{MemoryBlock, MemoryPool, PoolUsage};
pub use resources::{GpuOptions, InstanceGpuResources};
pub use stream::Stream;
