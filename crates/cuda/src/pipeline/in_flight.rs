//! One batch's stages in the pipeline: [`InFlightBatch::stage`], [`InFlightBatch::launch`], [`InFlightBatch::finish`].

use std::sync::{Arc, Once};
use std::time::{Duration, Instant};
use std::{mem, ptr, slice};

use nereid_backend::{Batch, BatchInputParts, BatchOutput, BatchResultSender, BatchTimings, LogSeverity};
use nereid_status::{Result, contain_panic};
use nereid_tensor::{Bytes, DataType, Tensor};

use crate::resident::GpuResidentOutput;
use crate::stream::Event;
use crate::{
    BatchLaunchArguments, DeviceTensor, GpuModel, HostOrDeviceTensor, InstanceGpuResources, OpenedGpu, PoolOrHeapBlock,
    UnifiedAddress, fatal_error,
};

/// The CUDA events that order and time one batch's stages.
pub(super) struct BatchStageEvents {
    copying_in: Event,
    copied_in: Event,
    computing: Event,
    computed: Event,
    copied_out: Event,
}

impl BatchStageEvents {
    pub(super) fn new(resources: &InstanceGpuResources) -> Result<Self> {
        let event = || Event::new(&resources.gpu.device, resources.options.busy_wait);
        Ok(Self {
            copying_in: event()?,
            copied_in: event()?,
            computing: event()?,
            computed: event()?,
            copied_out: event()?,
        })
    }
}

/// A batch in the pipeline. If a stage fails, it skips the rest but still reaches `finish`, which frees its memory.
pub(super) struct InFlightBatch {
    status: Result<()>,
    state: BatchResources,
    completion: BatchResultSender,
}

/// The memory and events that a batch holds until its GPU work has run.
struct BatchResources {
    resources: Arc<InstanceGpuResources>,
    events: BatchStageEvents,
    gathering: Duration,
    /// The batch. It is kept because its inputs that were already on a GPU are the sources of queued copies.
    batch: Batch,
    inputs: Vec<Option<HostOrDeviceTensor>>,
    /// The pinned blocks that the inputs are copied to the GPU from.
    staged: Vec<PoolOrHeapBlock>,
    outputs: Vec<Option<HostOrDeviceTensor>>,
    /// Where each device output is being copied to, in the order of those outputs.
    destinations: Vec<OutputDestination>,
}

/// Where an output is copied to: host memory, or GPU memory that is kept for an ensemble's next step.
enum OutputDestination {
    Host(PoolOrHeapBlock),
    Device(GpuResidentOutput),
}

/// One copy into an input on the GPU: its source, its offset in the input, and its length.
struct InputCopyRange {
    from: UnifiedAddress,
    offset: usize,
    bytes: usize,
}

impl InFlightBatch {
    /// Gathers the batch in pinned memory and queues its copy to the device. If the device is out of memory, it calls
    /// `wait_for_memory`, which waits for the other batches to finish.
    pub(super) fn stage(
        resources: Arc<InstanceGpuResources>,
        events: BatchStageEvents,
        batch: Batch,
        completion: BatchResultSender,
        wait_for_memory: impl FnMut(),
    ) -> Self {
        let mut state = BatchResources {
            resources,
            events,
            gathering: Duration::ZERO,
            batch,
            inputs: Vec::new(),
            staged: Vec::new(),
            outputs: Vec::new(),
            destinations: Vec::new(),
        };
        Self { status: contain_panic(|| state.copy_in(wait_for_memory)), state, completion }
    }

    /// Queues the model's work and the copy of its outputs.
    pub(super) fn launch(&mut self, model: &mut impl GpuModel) {
        if self.status.is_ok() {
            self.status = contain_panic(|| self.state.compute(model).and_then(|()| self.state.copy_out()));
        }
    }

    /// Waits for the GPU, frees the batch's device memory, hands back the events and reports the result.
    pub(super) fn finish(self, recycle: impl FnOnce(BatchStageEvents)) {
        let Self { status, mut state, completion } = self;
        let result = status.and_then(|()| state.collect());
        if result.is_err() {
            // Some of the work may be queued, and its memory must outlive it.
            state.resources.synchronize_all();
            report_fatal_error(&state.resources);
        }
        drop((state.batch, state.inputs, state.staged, state.outputs, state.destinations));
        recycle(state.events);
        completion.finish(result);
    }
}

impl BatchResources {
    fn copy_in(&mut self, mut wait_for_memory: impl FnMut()) -> Result<()> {
        let started = Instant::now();
        let gpu = &self.resources.gpu;
        let mut pieces = Vec::new();
        for input in &self.batch.inputs {
            self.inputs.push(match input {
                None => None,
                Some(input) if input.datatype() == DataType::Bytes => {
                    Some(HostOrDeviceTensor::Host(input.clone().into_tensor()?))
                }
                Some(input) => {
                    let byte_size = input.byte_size();
                    let (address, owner) = reserve_input(&self.resources, byte_size, &mut wait_for_memory)?;
                    pieces.push(gather(input, gpu, &mut self.staged));
                    let datatype = input.datatype();
                    let shape = input.shape().into();
                    Some(HostOrDeviceTensor::Device(DeviceTensor { datatype, shape, address, byte_size, owner }))
                }
            });
        }
        self.gathering = started.elapsed();

        let stream = &self.resources.copy_in;
        stream.record(&self.events.copying_in)?;
        for (input, pieces) in on_device(&self.inputs).zip(pieces) {
            for InputCopyRange { from, offset, bytes } in pieces {
                // SAFETY: the pieces tile the input, and the batch holds both sides until `finish`.
                unsafe { stream.copy(input.address + offset, from, bytes) }?;
            }
        }
        stream.record(&self.events.copied_in)
    }

    fn compute(&mut self, model: &mut impl GpuModel) -> Result<()> {
        let stream = &self.resources.compute;
        stream.wait(&self.events.copied_in)?;
        stream.record(&self.events.computing)?;
        let resources = &*self.resources;
        let inputs = &self.inputs;
        let copied_in = &self.events.copied_in;
        let Batch { inputs: ref sources, ref wanted, ref stop, is_warmup, .. } = self.batch;
        self.outputs =
            model.launch(&BatchLaunchArguments { resources, inputs, wanted, stop, sources, copied_in, is_warmup })?;
        stream.record(&self.events.computed)
    }

    fn copy_out(&mut self) -> Result<()> {
        let stream = &self.resources.copy_out;
        stream.wait(&self.events.computed)?;
        for (index, output) in self.outputs.iter().enumerate() {
            let Some(HostOrDeviceTensor::Device(output)) = output else { continue };
            let kept =
                self.batch.may_stay.contains(&index).then(|| GpuResidentOutput::new(&self.resources, output.byte_size));
            let (address, destination) = match kept.flatten() {
                Some(kept) => (kept.address(), OutputDestination::Device(kept)),
                None => {
                    let block = self.resources.gpu.pinned.take_or_heap(output.byte_size);
                    (block.address(), OutputDestination::Host(block))
                }
            };
            self.destinations.push(destination);
            // SAFETY: both sides have this size, and the batch holds them until `finish`.
            unsafe { stream.copy(address, output.address, output.byte_size) }?;
        }
        stream.record(&self.events.copied_out)
    }

    fn collect(&mut self) -> Result<BatchOutput> {
        let events = &self.events;
        events.copied_out.synchronize()?;
        let timings = BatchTimings {
            input: self.gathering + events.copied_in.since(&events.copying_in)?,
            infer: events.computed.since(&events.computing)?,
            output: events.copied_out.since(&events.computed)?,
        };
        let mut destinations = mem::take(&mut self.destinations).into_iter();
        let mut to_host = |output| match output {
            HostOrDeviceTensor::Host(tensor) => Ok(tensor),
            HostOrDeviceTensor::Device(DeviceTensor { datatype, shape, byte_size, .. }) => {
                match destinations.next().expect("every device output was copied out") {
                    OutputDestination::Host(block) => {
                        Tensor::new(datatype, shape, Bytes::from_owner(HostOutputBytes { block, byte_size }))
                    }
                    OutputDestination::Device(kept) => Ok(Tensor::from_device(datatype, shape, kept.into_span())),
                }
            }
        };
        let outputs = self.outputs.drain(..).map(|output| output.map(&mut to_host).transpose());
        Ok(BatchOutput { outputs: outputs.collect::<Result<_>>()?, timings })
    }
}

fn report_fatal_error(resources: &InstanceGpuResources) {
    static REPORTED: Once = Once::new();
    if let Some(error) = fatal_error() {
        let message = format!(
            "GPU {} is unusable until the process restarts, so liveness is now false: {error}",
            resources.gpu.ordinal
        );
        REPORTED.call_once(|| (resources.options.log)(LogSeverity::Error, &message));
    }
}

fn on_device(operands: &[Option<HostOrDeviceTensor>]) -> impl Iterator<Item = &DeviceTensor> {
    operands.iter().filter_map(|operand| match operand {
        Some(HostOrDeviceTensor::Device(tensor)) => Some(tensor),
        _ => None,
    })
}

/// Takes device memory for an input from the pool or a reusable buffer, since freeing to the driver waits for the whole
/// GPU.
fn reserve_input(
    resources: &InstanceGpuResources,
    bytes: usize,
    mut wait_for_memory: impl FnMut(),
) -> Result<(UnifiedAddress, Arc<dyn Send + Sync>)> {
    if let Some(block) = resources.gpu.memory.take(bytes) {
        return Ok((block.address(), Arc::new(block)));
    }
    let lease = resources.overflow.take(bytes).or_else(|_| {
        wait_for_memory();
        resources.overflow.take(bytes)
    })?;
    Ok((lease.address(), Arc::new(lease)))
}

/// Gathers an input's host parts into one pinned block, which it adds to `staged`. Returns the copies to queue.
fn gather(input: &BatchInputParts, gpu: &OpenedGpu, staged: &mut Vec<PoolOrHeapBlock>) -> Vec<InputCopyRange> {
    let host_bytes = input.parts().iter().filter(|part| part.on_device().is_none()).map(Tensor::byte_size).sum();
    let block = (host_bytes > 0).then(|| gpu.pinned.take_or_heap(host_bytes));
    let mut pieces = Vec::<InputCopyRange>::new();
    let mut at = block.as_ref().map_or(0, PoolOrHeapBlock::address);
    let mut offset = 0;
    let mut follows_host = false;
    for part in input.parts().iter().filter(|part| part.byte_size() > 0) {
        let from = part.on_device().map_or(at, |span| span.addresses.start);
        let bytes = part.byte_size();
        match pieces.last_mut() {
            // Only host parts are joined: neighbouring addresses on a device may be of two allocations.
            Some(last) if follows_host && part.on_device().is_none() => last.bytes += bytes,
            _ => pieces.push(InputCopyRange { from, offset, bytes }),
        }
        follows_host = part.on_device().is_none();
        if follows_host {
            // SAFETY: the block is host memory that nobody else has, as large as these parts together.
            unsafe { ptr::copy_nonoverlapping(part.data().as_ptr(), at as *mut u8, bytes) };
            at += bytes;
        }
        offset += bytes;
    }
    staged.extend(block);
    pieces
}

/// An output in host memory, after its copy from the GPU. Responses are slices of it, and the last one frees it.
struct HostOutputBytes {
    block: PoolOrHeapBlock,
    byte_size: usize,
}

impl AsRef<[u8]> for HostOutputBytes {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the copy wrote this many bytes, and nothing writes to the block again.
        unsafe { slice::from_raw_parts(self.block.address() as *const u8, self.byte_size) }
    }
}
