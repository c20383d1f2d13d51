//! Records and replays one CUDA graph. Its addresses are fixed, so each batch is copied into its inputs and out of its
//! outputs.

use std::any::Any;
use std::sync::Arc;

use nereid_status::{Error, Result, contain_panic};
use nereid_tensor::Tensor;

use super::CapturableModel;
use crate::device::RawGraphExecHandle;
use crate::{
    BatchLaunchArguments, DeviceAllocation, DeviceBufferLease, DeviceContext, DeviceTensor, HostOrDeviceTensor,
    InstanceGpuResources,
};

/// The relative difference allowed between a replay and an eager run. Kernels that add with atomics vary a little.
const TOLERANCE: f64 = 5e-3;

/// An executable CUDA graph, which is destroyed on drop.
struct OwnedGraphExec {
    device: Arc<DeviceContext>,
    id: RawGraphExecHandle,
}

impl Drop for OwnedGraphExec {
    fn drop(&mut self) {
        // SAFETY: this is the handle's one owner.
        unsafe { self.device.destroy_graph(self.id) }
    }
}

/// A captured CUDA graph, with its output buffers and whatever else must live as long as it does.
pub struct GraphWithOutputBuffers {
    graph: OwnedGraphExec,
    outputs: Vec<Option<DeviceTensor>>,
    _kept: Option<Box<dyn Any + Send>>,
    kept_bytes: usize,
}

impl GraphWithOutputBuffers {
    /// Records what `launch` queues on the compute stream, without running it.
    pub fn capture(
        resources: &InstanceGpuResources,
        launch: impl FnOnce() -> Result<Vec<Option<HostOrDeviceTensor>>>,
    ) -> Result<Self> {
        let device = &resources.gpu.device;
        let stream = resources.compute.id();
        let capturing = resources.capturing.lock();
        // SAFETY: the instance owns the stream, and the capture is ended below, whatever happens.
        unsafe { device.begin_capture(stream) }?;
        let outputs = contain_panic(launch);
        // SAFETY: as above.
        let graph = unsafe { device.end_capture(stream) }.map(|id| OwnedGraphExec { device: Arc::clone(device), id });
        drop(capturing);
        let outputs = outputs?
            .iter()
            .map(|output| output.as_ref().map(|output| on_device(output).cloned()).transpose())
            .collect::<Result<_>>()?;
        Ok(Self { graph: graph?, outputs, _kept: None, kept_bytes: 0 })
    }

    /// Keeps `value`, which the graph depends on, alive with the graph. `bytes` is the device memory that it and the
    /// outputs take, apart from [`CapturableModel::shared_bytes`].
    pub fn keeping(self, value: impl Any + Send, bytes: usize) -> Self {
        Self { _kept: Some(Box::new(value)), kept_bytes: bytes, ..self }
    }
}

/// A captured graph with its fixed input buffers, ready to replay.
pub(super) struct ReplayableGraph {
    recording: GraphWithOutputBuffers,
    inputs: Vec<Option<HostOrDeviceTensor>>,
}

impl ReplayableGraph {
    pub(super) fn record(model: &mut impl CapturableModel, launch: &BatchLaunchArguments) -> Result<Self> {
        let inputs = allocate_like(launch)?;
        // The inputs are filled in first, since a runtime may run once on them before it records.
        let recording = copy_inputs(launch, &inputs)
            .and_then(|()| model.record(&BatchLaunchArguments { inputs: &inputs, ..*launch }));
        Ok(Self { recording: recording.inspect_err(|_| launch.resources.synchronize_all())?, inputs })
    }

    /// The device memory that the runtime keeps for this graph alone.
    pub(super) fn kept_bytes(&self) -> usize {
        self.recording.kept_bytes
    }

    pub(super) fn run(&self, launch: &BatchLaunchArguments) -> Result<Vec<Option<HostOrDeviceTensor>>> {
        let resources = launch.resources;
        let outputs = &self.recording.outputs;
        // The next replay may start before this batch has left the device, so its outputs are copied out.
        let lease =
            |output: &Option<DeviceTensor>| output.as_ref().map(|it| resources.buffers.take(it.byte_size)).transpose();
        let leases = outputs.iter().map(lease).collect::<Result<Vec<_>>>()?;
        copy_inputs(launch, &self.inputs)?;
        // SAFETY: both handles are owned, and the graph's memory outlives the pipeline's batches.
        unsafe { resources.gpu.device.launch_graph(self.recording.graph.id, resources.compute.id()) }?;
        let copy_out = |(output, lease): (&DeviceTensor, DeviceBufferLease)| {
            // SAFETY: both sides have this size, and the batch holds the lease until its work has run.
            unsafe { resources.compute.copy(lease.address(), output.address, output.byte_size) }?;
            Ok(HostOrDeviceTensor::Device(DeviceTensor {
                address: lease.address(),
                owner: Arc::new(lease),
                ..output.clone()
            }))
        };
        outputs.iter().zip(leases).map(|(output, lease)| output.as_ref().zip(lease).map(copy_out).transpose()).collect()
    }

    /// Replays the graph, and returns whether its outputs match `eager`. It waits for both runs to finish.
    pub(super) fn matches(&self, launch: &BatchLaunchArguments, eager: &[Option<HostOrDeviceTensor>]) -> Result<bool> {
        let replayed = self.run(launch)?;
        launch.resources.compute.synchronize()?;
        for (replayed, eager) in replayed.iter().zip(eager) {
            let Some((replayed, eager)) = replayed.as_ref().zip(eager.as_ref()) else { continue };
            let replayed = download(launch.resources, replayed)?;
            let eager = download(launch.resources, eager)?;
            if eager.shape() != replayed.shape() || eager.differs_from(&replayed, TOLERANCE) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Allocates uninitialised device memory for a copy of each of the launch's inputs.
pub(super) fn allocate_like(launch: &BatchLaunchArguments) -> Result<Vec<Option<HostOrDeviceTensor>>> {
    let allocate = |input: &HostOrDeviceTensor| {
        let input = on_device(input)?;
        let allocation = DeviceAllocation::new(&launch.resources.gpu.device, input.byte_size)?;
        let address = allocation.address();
        Ok(HostOrDeviceTensor::Device(DeviceTensor { address, owner: Arc::new(allocation), ..input.clone() }))
    };
    launch.inputs.iter().map(|input| input.as_ref().map(allocate).transpose()).collect()
}

pub(super) fn on_device(operand: &HostOrDeviceTensor) -> Result<&DeviceTensor> {
    match operand {
        HostOrDeviceTensor::Device(tensor) => Ok(tensor),
        HostOrDeviceTensor::Host(_) => Err(Error::unsupported("one of its tensors is on the host")),
    }
}

fn copy_inputs(launch: &BatchLaunchArguments, fixed: &[Option<HostOrDeviceTensor>]) -> Result<()> {
    for (to, from) in fixed.iter().flatten().zip(launch.inputs.iter().flatten()) {
        let to = on_device(to)?;
        let from = on_device(from)?;
        // SAFETY: a graph is keyed by its inputs' shapes, so both sides have this size. They outlive the batch's work.
        unsafe { launch.resources.compute.copy(to.address, from.address, from.byte_size) }?;
    }
    Ok(())
}

fn download(resources: &InstanceGpuResources, operand: &HostOrDeviceTensor) -> Result<Tensor> {
    let tensor = on_device(operand)?;
    let mut data = vec![0u8; tensor.byte_size];
    // SAFETY: both sides have this size, and the copy is waited for here.
    unsafe { resources.compute.copy(data.as_mut_ptr() as usize, tensor.address, tensor.byte_size) }?;
    resources.compute.synchronize()?;
    Tensor::new(tensor.datatype, tensor.shape.clone(), data)
}
