//! GPUs, with the driver loaded at run time.
//!
//! [`GpuRegistry`] finds devices and gives each an [`OpenedGpu`] with its [`ArenaMemoryPool`]s. An instance's streams
//! and buffers are its [`InstanceGpuResources`]. A [`PipelinedInstance`] turns a runtime's [`GpuModel`] into an
//! instance whose copies and compute overlap, and replays CUDA graphs if it also implements [`CapturableModel`]. Loads
//! and unloads keep out of captures with [`pause_captures`]. [`ImportedIpcMemory`] is a client's allocation, and
//! [`read_gpu`] reads metrics from NVML.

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

pub use buffers::{DeviceAllocation, DeviceBufferCache, DeviceBufferLease};
pub use capture_gate::{CapturePauseGuard, open_between_captures, pause_captures};
pub use device::{DeviceContext, PinnedOrDevice, RawStreamHandle, UnifiedAddress};
pub use driver::{GpuInfo, cuda_version, fatal_error};
pub use gpus::{GpuRegistry, InstancePlacement, InstanceSpec, OpenedGpu, PoolSizes};
pub use graphs::{CapturableModel, GraphWithOutputBuffers};
pub use ipc::ImportedIpcMemory;
pub use model::{BatchLaunchArguments, DeviceTensor, GpuModel, HostOrDeviceTensor, on_host};
pub use monitor::{GpuMetrics, read_gpu};
pub use pipeline::PipelinedInstance;
pub use pool::{ArenaMemoryPool, PoolOrHeapBlock, PoolUsage};
pub use resources::{GpuInstanceOptions, InstanceGpuResources};
pub use stream::Stream;
