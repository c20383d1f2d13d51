//! Runs a session through an I/O binding, so that on a GPU tensors stay there.
//!
//! A run on a GPU waits for its own work. With `disable_synchronize_execution_providers` it would not, but the runtime
//! would never free the pinned memory that its kernels' arguments pass through.

use std::ffi::CString;
use std::sync::Arc;
use std::{ptr, slice};

use nereid_backend::{
    BatchStopSignal, BlockingModel, ConfiguredTensor, ConfiguredTensors, ShapePreference, ThreadMemoryAccount,
};
use nereid_cuda::{BatchLaunchArguments, GpuModel, HostOrDeviceTensor, InstancePlacement, on_host};
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Tensor};
use ort::memory::{AllocationDevice, Allocator, AllocatorType, MemoryInfo, MemoryType};
use ort::session::{RunOptions, Session};
use ort::sys::OrtIoBinding;
use ort::{AsPointer, api};

use crate::value::{HOST, OwnedOrtValue, check};
use crate::{Options, pool_pause, runtime, runtime_error, signature};

/// One instance of a model: a session, which it may share, and its own I/O binding for the config's tensors.
pub(crate) struct OnnxInstance {
    binding: *mut OrtIoBinding,
    session: Arc<Session>,
    run_options: Arc<RunOptions>,
    /// The GPU memory that tensors are bound to. `None` for a session on the CPU.
    device: Option<MemoryInfo<'static>>,
    inputs: Vec<(CString, DataType)>,
    outputs: Vec<(CString, DataType)>,
    has_convolutions: bool,
    max_run_bytes: usize,
}

// SAFETY: a binding is not tied to a thread, and this is its one owner.
unsafe impl Send for OnnxInstance {}

impl OnnxInstance {
    pub(crate) fn new(
        session: Arc<Session>,
        placement: &InstancePlacement,
        options: &Options,
        has_convolutions: bool,
        io: &ConfiguredTensors,
    ) -> Result<Self> {
        let mut run_options = RunOptions::new().map_err(runtime_error)?;
        for (key, value) in &options.run_config {
            run_options.set(key, value).map_err(runtime_error)?;
        }
        let mut device = None;
        if let InstancePlacement::Gpu(resources) = placement {
            let memory = MemoryInfo::new(
                AllocationDevice::CUDA,
                resources.gpu.ordinal as i32,
                AllocatorType::Device,
                MemoryType::Default,
            );
            device = Some(memory.map_err(runtime_error)?);
        }
        let inputs = names(&io.inputs)?;
        let outputs = names(&io.outputs)?;
        let mut binding = ptr::null_mut();
        // SAFETY: the session is alive, and outlives the binding.
        unsafe { check((api().CreateIoBinding)(session.ptr().cast_mut(), &mut binding)) }?;
        Ok(Self {
            binding,
            session,
            run_options: Arc::new(run_options),
            device,
            inputs,
            outputs,
            has_convolutions,
            max_run_bytes: options.max_run_bytes,
        })
    }

    fn run(
        &mut self,
        inputs: &[Option<HostOrDeviceTensor>],
        wanted: &[bool],
        stop: &BatchStopSignal,
    ) -> Result<Vec<Option<HostOrDeviceTensor>>> {
        // ONNX Runtime checks the terminate flag between operators, also in a loop's body.
        self.run_options.unterminate().map_err(runtime_error)?;
        let options = Arc::clone(&self.run_options);
        let run = || ThreadMemoryAccount::bounded(self.max_run_bytes, || self.bind_and_run(inputs, wanted));
        let produced = stop.interruptible(move || drop(options.terminate()), run);
        // SAFETY: the binding is alive. Left bound, this batch's outputs would be overwritten by the next.
        unsafe {
            (api().ClearBoundInputs)(self.binding);
            (api().ClearBoundOutputs)(self.binding);
        }
        let shapes =
            self.inputs.iter().zip(inputs).filter_map(|((name, _), input)| Some((name, input.as_ref()?.shape())));
        let mut produced = produced
            .map_err(|error| signature::find_axis_mismatch(&self.session, shapes).unwrap_or(error))?
            .into_iter();
        let next = |&wanted: &bool| wanted.then(|| produced.next()).flatten().map(|value| value.into_operand(inputs));
        wanted.iter().map(next).map(Option::transpose).collect()
    }

    fn bind_and_run(&mut self, inputs: &[Option<HostOrDeviceTensor>], wanted: &[bool]) -> Result<Vec<OwnedOrtValue>> {
        let device = self.device.as_ref().unwrap_or(&HOST);
        for ((name, _), input) in self.inputs.iter().zip(inputs) {
            let Some(input) = input else { continue };
            let value = OwnedOrtValue::borrowing(input, device)?;
            // SAFETY: the binding takes its own reference to the value, whose memory `inputs` keep alive.
            unsafe { check((api().BindInput)(self.binding, name.as_ptr(), value.as_ptr())) }?;
        }
        for ((name, datatype), _) in self.outputs.iter().zip(wanted).filter(|(_, wanted)| **wanted) {
            let memory = if *datatype == DataType::Bytes { &HOST } else { device };
            // SAFETY: the binding is ours, and it copies the name and the memory's description.
            unsafe { check((api().BindOutputToDevice)(self.binding, name.as_ptr(), memory.ptr())) }?;
        }
        let mut allocator = Allocator::default();
        let mut values = ptr::null_mut();
        let mut count = 0;
        // SAFETY: only sessions on the CPU are shared, and those may be run from several threads at once. A successful
        // run hands over an array from the allocator, with a value for each bound output.
        unsafe {
            check((api().RunWithBinding)(self.session.ptr().cast_mut(), self.run_options.ptr(), self.binding))?;
            check((api().GetBoundOutputValues)(self.binding, allocator.ptr_mut(), &mut values, &mut count))?;
            if count == 0 {
                return Ok(Vec::new());
            }
            let produced =
                slice::from_raw_parts(values, count).iter().map(|&value| OwnedOrtValue::from_raw(value)).collect();
            check((api().AllocatorFree)(allocator.ptr_mut(), values.cast())).map(|()| produced)
        }
    }
}

impl Drop for OnnxInstance {
    fn drop(&mut self) {
        // SAFETY: this is the binding's one owner.
        unsafe { (api().ReleaseIoBinding)(self.binding) }
    }
}

impl BlockingModel for OnnxInstance {
    fn execute(&mut self, inputs: &[Option<Tensor>], wanted: &[bool]) -> Result<Vec<Option<Tensor>>> {
        self.execute_until(inputs, wanted, &BatchStopSignal::default())
    }

    fn execute_until(
        &mut self,
        inputs: &[Option<Tensor>],
        wanted: &[bool],
        stop: &BatchStopSignal,
    ) -> Result<Vec<Option<Tensor>>> {
        runtime::lower_thread_priority();
        pool_pause::pause_if_cores_are_busy();
        on_host(inputs, |inputs| self.run(inputs, wanted, stop))
    }
}

impl GpuModel for OnnxInstance {
    fn launch(&mut self, launch: &BatchLaunchArguments) -> Result<Vec<Option<HostOrDeviceTensor>>> {
        // Binding copies an input back at once, on another stream, if a node on the CPU reads it.
        launch.wait_for_inputs()?;
        self.run(launch.inputs, launch.wanted, launch.stop)
    }

    fn shape_cache(&self) -> ShapePreference {
        if self.has_convolutions { runtime::convolution_plans() } else { ShapePreference::None }
    }
}

fn names(tensors: &[ConfiguredTensor]) -> Result<Vec<(CString, DataType)>> {
    let name =
        |tensor: &ConfiguredTensor| CString::new(&*tensor.name).map_err(|_| Error::invalid("a name has a NUL byte"));
    tensors.iter().map(|tensor| Ok((name(tensor)?, tensor.datatype))).collect()
}
