//! Runs batches on one instance: binds the tensors to an execution context, and collects the outputs.

use std::sync::Arc;

use nereid_backend::ConfiguredTensors;
use nereid_cuda::{
    BatchLaunchArguments, CapturableModel, DeviceAllocation, DeviceBufferLease, DeviceTensor, GpuModel,
    GraphWithOutputBuffers, HostOrDeviceTensor, InstanceGpuResources,
};
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Shape, Tensor, element_count};

use crate::context::ExecutionContext;
use crate::engine::{DeserializedEngine, EngineTensorInfo};
use crate::profile;

/// An engine with a context for each of the instance's profiles.
pub(crate) struct UnconfiguredInstance {
    /// One context for each profile. Declared first, so that they are dropped before what they use.
    pub(crate) contexts: Vec<ExecutionContext>,
    pub(crate) engine: Arc<DeserializedEngine>,
    pub(crate) resources: Arc<InstanceGpuResources>,
    pub(crate) scratch: Arc<DeviceAllocation>,
}

/// An instance that is ready to run, with the engine's tensors matched to the config's.
pub(crate) struct TensorRtInstance {
    opened: UnconfiguredInstance,
    mapping: TensorIndexMapping,
    obstacle: Option<String>,
}

/// How the engine's inputs and outputs correspond to the config's.
struct TensorIndexMapping {
    /// For each of the engine's inputs, its position in the config.
    inputs: Vec<usize>,
    /// For each of the config's outputs, its position in the engine.
    outputs: Vec<usize>,
    batches: bool,
}

/// An input's shape and host data, in the form that the engine takes.
struct PreparedInput {
    sizes: Vec<i64>,
    /// The data of an input that the engine reads on the host, held as `u64`s for alignment.
    words: Vec<u64>,
    /// The values of a shape tensor. `None` for other inputs.
    values: Option<Vec<i64>>,
}

/// Where the engine writes an output.
enum OutputDestination {
    Device(Shape, DeviceBufferLease),
    Host(Shape, Vec<u64>),
    SizedByData,
}

impl TensorRtInstance {
    pub(crate) fn new(opened: UnconfiguredInstance, io: &ConfiguredTensors, obstacle: Option<String>) -> Result<Self> {
        let engine = &opened.engine;
        let missing = |name: &str| Error::invalid(format!("tensor '{name}' is not in both the config and the engine"));
        let inputs = engine.inputs.iter().map(|input| {
            io.inputs.iter().position(|known| known.name == input.name).ok_or_else(|| missing(&input.name))
        });
        let outputs = io.outputs.iter().map(|output| {
            engine.outputs.iter().position(|known| known.name == output.name).ok_or_else(|| missing(&output.name))
        });
        let mapping = TensorIndexMapping {
            inputs: inputs.collect::<Result<_>>()?,
            outputs: outputs.collect::<Result<_>>()?,
            batches: io.batches,
        };
        Ok(Self { opened, mapping, obstacle })
    }

    /// Prepares the inputs, and returns them with the index of the context whose profile suits them best.
    fn prepare(&self, launch: &BatchLaunchArguments) -> Result<(Vec<PreparedInput>, usize)> {
        let UnconfiguredInstance { engine, contexts, .. } = &self.opened;
        let prepared_inputs = self.mapping.prepared_inputs(engine, launch)?;
        let ranges: Vec<_> = contexts.iter().map(|context| &engine.profiles[context.profile][..]).collect();
        let sizes = engine
            .inputs
            .iter()
            .zip(&prepared_inputs)
            .map(|(input, prepared)| (&*input.name, prepared.values.as_ref().unwrap_or(&prepared.sizes).clone()));
        let position = profile::choose(&ranges, &sizes.collect::<Vec<_>>())?;
        Ok((prepared_inputs, position))
    }
}

impl TensorIndexMapping {
    fn operand<'a>(&self, launch: &BatchLaunchArguments<'a>, input: usize) -> Result<&'a DeviceTensor> {
        match &launch.inputs[self.inputs[input]] {
            Some(HostOrDeviceTensor::Device(tensor)) => Ok(tensor),
            _ => Err(Error::invalid("a TensorRT engine needs all of its inputs")),
        }
    }

    fn prepared_inputs(
        &self,
        engine: &DeserializedEngine,
        launch: &BatchLaunchArguments,
    ) -> Result<Vec<PreparedInput>> {
        let batched = engine.inputs.iter().position(|input| !input.is_shape).filter(|_| self.batches);
        let rows = batched.map(|input| self.operand(launch, input).map(|tensor| tensor.shape[0])).transpose()?;
        let prepared = |(position, input): (usize, &EngineTensorInfo)| {
            let mut sizes: Vec<i64> = self.operand(launch, position)?.shape.iter().map(|&size| size as i64).collect();
            let mut bytes = if input.on_host { launch.on_host(self.inputs[position])?.to_vec() } else { Vec::new() };
            let width = input.datatype.size().unwrap_or(1);
            // As in Triton, callers leave the batch size out of a shape tensor.
            if input.is_shape
                && let Some(rows) = rows
                && let [count] = &mut sizes[..]
            {
                bytes.splice(..0, (rows as u64).to_le_bytes()[..width].iter().copied());
                *count += 1;
            }
            let values = input.is_shape.then(|| integers(&bytes, input.datatype));
            Ok(PreparedInput { sizes, words: to_words(&bytes), values })
        };
        engine.inputs.iter().enumerate().map(prepared).collect()
    }

    fn bind(
        &self,
        engine: &DeserializedEngine,
        context: &mut ExecutionContext,
        prepared_inputs: &[PreparedInput],
        launch: &BatchLaunchArguments,
        allocate: impl Fn(usize) -> Result<DeviceBufferLease>,
    ) -> Result<Vec<OutputDestination>> {
        for (position, (input, prepared)) in engine.inputs.iter().zip(prepared_inputs).enumerate() {
            let address =
                if input.on_host { prepared.words.as_ptr() as usize } else { self.operand(launch, position)?.address };
            // SAFETY: the launch keeps device inputs, and a run with host tensors is waited for while their data lives.
            unsafe { context.set_input(input, &prepared.sizes, address) }?;
        }
        // TensorRT writes every output, whether or not anyone wants it.
        let bind = |output: &EngineTensorInfo| {
            let (destination, address) = match context.output_shape(output, false)? {
                None => (OutputDestination::SizedByData, None),
                Some(shape) if output.on_host => {
                    let mut words = vec![0u64; byte_size(output, &shape)?.div_ceil(8).max(1)];
                    let address = words.as_mut_ptr() as usize;
                    (OutputDestination::Host(shape, words), Some(address))
                }
                Some(shape) => {
                    let lease = allocate(byte_size(output, &shape)?)?;
                    let address = lease.address();
                    (OutputDestination::Device(shape, lease), Some(address))
                }
            };
            // SAFETY: the memory has the output's size, and is kept until the run has finished.
            unsafe { context.set_output(output, address) }.map(|()| destination)
        };
        engine.outputs.iter().map(bind).collect()
    }

    /// Runs the bound context. Each output keeps all of the run's memory alive, so that none is reused too soon.
    fn run(
        &self,
        engine: &DeserializedEngine,
        context: &mut ExecutionContext,
        bound: Vec<OutputDestination>,
        launch: &BatchLaunchArguments,
    ) -> Result<Vec<Option<HostOrDeviceTensor>>> {
        let allocated = context.enqueue();
        if allocated.is_err() || engine.inputs.iter().chain(&engine.outputs).any(|tensor| tensor.on_host) {
            let waited = launch.resources.compute.synchronize();
            allocated.as_ref().map_err(Error::clone).and(waited)?;
        }
        let memory = Arc::new((bound, allocated?));
        let take = |(&position, &wanted): (&usize, &bool)| {
            let output = &engine.outputs[position];
            let (shape, address) = match &memory.0[position] {
                _ if !wanted => return Ok(None),
                OutputDestination::Host(shape, words) => return self.host_output(output, shape, words).map(Some),
                OutputDestination::Device(shape, lease) => (shape.clone(), lease.address()),
                OutputDestination::SizedByData => {
                    let unsized_output =
                        || Error::internal(format!("TensorRT gave no shape for output '{}'", output.name));
                    let lease = memory.1.iter().rfind(|(tensor, _)| *tensor == output.index);
                    (
                        context.output_shape(output, true)?.ok_or_else(unsized_output)?,
                        lease.map_or(0, |(_, lease)| lease.address()),
                    )
                }
            };
            let datatype = output.datatype;
            let byte_size = byte_size(output, &shape)?;
            let owner = Arc::clone(&memory);
            Ok(Some(HostOrDeviceTensor::Device(DeviceTensor { datatype, shape, address, byte_size, owner })))
        };
        self.outputs.iter().zip(launch.wanted).map(take).collect()
    }

    fn host_output(&self, output: &EngineTensorInfo, shape: &Shape, words: &[u64]) -> Result<HostOrDeviceTensor> {
        let mut bytes: Vec<u8> =
            words.iter().flat_map(|word| word.to_le_bytes()).take(byte_size(output, shape)?).collect();
        let mut shape = shape.clone();
        if self.batches
            && output.is_shape
            && !bytes.is_empty()
            && let [count] = &mut shape[..]
        {
            bytes.drain(..output.datatype.size().unwrap_or(1));
            *count -= 1;
        }
        Tensor::new(output.datatype, shape, bytes).map(HostOrDeviceTensor::Host)
    }
}

impl GpuModel for TensorRtInstance {
    fn launch(&mut self, launch: &BatchLaunchArguments) -> Result<Vec<Option<HostOrDeviceTensor>>> {
        let (prepared_inputs, position) = self.prepare(launch)?;
        let engine = &self.opened.engine;
        let context = &mut self.opened.contexts[position];
        let bound = self
            .mapping
            .bind(engine, context, &prepared_inputs, launch, |bytes| launch.resources.buffers.take(bytes))?;
        self.mapping.run(engine, context, bound, launch)
    }
}

impl CapturableModel for TensorRtInstance {
    fn obstacle(&self) -> Option<String> {
        self.obstacle.clone()
    }

    /// A graph fixes its context's shapes and addresses, so it gets a context of its own.
    fn record(&mut self, launch: &BatchLaunchArguments) -> Result<GraphWithOutputBuffers> {
        let (prepared_inputs, position) = self.prepare(launch)?;
        let UnconfiguredInstance { engine, resources, scratch, contexts } = &self.opened;
        let device = &resources.gpu.device;
        let make_context = || -> Result<_> {
            let free_before = device.free_memory()?;
            let mut context = ExecutionContext::new(engine, resources, scratch, contexts[position].profile, true)?;
            let allocate = |bytes| DeviceBufferLease::dedicated(device, bytes);
            let bound = self.mapping.bind(engine, &mut context, &prepared_inputs, launch, allocate)?;
            // The first run after a change of shapes does work that cannot be captured.
            let first = context.enqueue();
            resources.compute.synchronize().and(first)?;
            Ok((free_before.saturating_sub(device.free_memory()?), context, bound))
        };
        // TensorRT does not report a context's memory, so it is measured by the driver's free memory. That counts other
        // threads' allocations too, so the smaller of two measurements is used.
        let first_measure = make_context()?.0;
        let (measure, mut context, bound) = make_context()?;
        let output_bytes =
            bound.iter().map(|it| if let OutputDestination::Device(_, lease) = it { lease.capacity() } else { 0 });
        let bytes = measure.min(first_measure).max(output_bytes.sum());
        if !context.can_capture() {
            return Err(Error::unsupported("TensorRT says that this engine cannot be captured"));
        }
        let recording =
            GraphWithOutputBuffers::capture(resources, || self.mapping.run(engine, &mut context, bound, launch))?;
        Ok(recording.keeping(context, bytes))
    }
}

fn byte_size(tensor: &EngineTensorInfo, shape: &[usize]) -> Result<usize> {
    let bytes = element_count(shape)?.checked_mul(tensor.datatype.size().unwrap_or(1));
    bytes.ok_or_else(|| Error::invalid(format!("output '{}' would be too large", tensor.name)))
}

fn integers(bytes: &[u8], datatype: DataType) -> Vec<i64> {
    match datatype {
        DataType::Int64 => bytes.as_chunks().0.iter().map(|&value| i64::from_le_bytes(value)).collect(),
        DataType::Int32 => bytes.as_chunks().0.iter().map(|&value| i32::from_le_bytes(value).into()).collect(),
        _ => Vec::new(),
    }
}

fn to_words(bytes: &[u8]) -> Vec<u64> {
    bytes.chunks(8).map(|chunk| chunk.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))).collect()
}
