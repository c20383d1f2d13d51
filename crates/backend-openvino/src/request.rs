use std::ptr;
use std::sync::Arc;

use nereid_backend::{BatchStopSignal, BlockingModel, ConfiguredTensors, Signature};
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Shape, Tensor};

use crate::compiled::RecompilableModel;
use crate::ffi::{self, Api};
use crate::runtime::copied;

/// Precautions without which OpenVINO could return a wrong result.
#[derive(Clone, Copy)]
pub(crate) struct CorrectnessFlags {
    /// Whether each run gets a new infer request. The C API cannot reset the variables that hold the last caller's
    /// values.
    pub(crate) resets: bool,
    /// Whether the device computes integers in 32 bits, and would silently clamp larger ones.
    pub(crate) has_32_bit_integers: bool,
}

/// One instance of a model, which runs batches on its own OpenVINO infer request.
pub(crate) struct OpenVinoInstance {
    api: &'static Api,
    compiled: Arc<RecompilableModel>,
    /// Which of the model's instances this is.
    instance: usize,
    guards: CorrectnessFlags,
    /// The model's index for each of the config's tensors.
    inputs: Vec<usize>,
    outputs: Vec<(usize, DataType)>,
}

impl OpenVinoInstance {
    pub(crate) fn new(
        api: &'static Api,
        compiled: &Arc<RecompilableModel>,
        instance: usize,
        signature: &Signature,
        io: &ConfiguredTensors,
        guards: CorrectnessFlags,
    ) -> Result<Self> {
        let [inputs, outputs] = io.positions(signature)?;
        if inputs.len() != signature.inputs.len() {
            return Err(Error::invalid("OpenVINO needs every input of the model"));
        }
        let outputs = outputs.into_iter().zip(io.outputs.iter().map(|output| output.datatype)).collect();
        Ok(Self { api, compiled: Arc::clone(compiled), instance, guards, inputs, outputs })
    }

    fn set_inputs(
        &self,
        raw: *mut ffi::OpaqueInferRequest,
        inputs: &[Option<Tensor>],
        stop: &BatchStopSignal,
    ) -> Result<()> {
        // The model may have been compiled again since the batch began.
        stop.check()?;
        for (&index, input) in self.inputs.iter().zip(inputs) {
            // An input that is not set would be read from the freed memory of an earlier batch.
            self.set_input(
                raw,
                index,
                input.as_ref().ok_or_else(|| Error::invalid("OpenVINO has no optional inputs"))?,
            )?;
        }
        Ok(())
    }

    /// Call it straight after `set_inputs`, while those inputs are alive.
    fn infer(
        &self,
        raw: *mut ffi::OpaqueInferRequest,
        wanted: &[bool],
        stop: &BatchStopSignal,
    ) -> Result<Vec<Option<Tensor>>> {
        let canceller = InferCanceller(self.api, raw);
        // SAFETY: every input has just been set, and outlives the call. A cancel comes only during it.
        let status =
            unsafe { stop.interruptible(move || canceller.cancel(), || (self.api.ov_infer_request_infer)(raw)) };
        self.api.check(status)?;
        let output = |(&(index, datatype), &wanted): (&(usize, DataType), &bool)| {
            wanted.then(|| self.output(raw, index, datatype))
        };
        self.outputs.iter().zip(wanted).map(output).map(Option::transpose).collect()
    }

    /// Sets an input without copying it. The request points into the tensor's memory until the input is set again.
    fn set_input(&self, raw: *mut ffi::OpaqueInferRequest, index: usize, input: &Tensor) -> Result<()> {
        let api = self.api;
        let element = ffi::element(input.datatype()).ok_or_else(|| Error::unsupported("OpenVINO takes no strings"))?;
        if self.guards.has_32_bit_integers && !fits_32_bits(input) {
            let problem = "an input has an integer beyond the 32 signed bits in which OpenVINO computes on the CPU";
            return Err(Error::invalid(format!(
                "{problem}; serve the model with ONNX Runtime, or send smaller values"
            )));
        }
        let mut dims: Vec<i64> = input.shape().iter().map(|&size| size as i64).collect();
        let shape = ffi::Shape { rank: dims.len() as i64, dims: dims.as_mut_ptr() };
        let data = input.data().as_ptr().cast_mut().cast();
        // SAFETY: the data matches the shape and type, and inputs are only read.
        unsafe {
            let tensor = api
                .create(api.ov_tensor_free, |made| (api.ov_tensor_create_from_host_ptr)(element, shape, data, made))?;
            api.check((api.ov_infer_request_set_input_tensor_by_index)(raw, index, tensor.raw()))
        }
    }

    /// Copies an output, since the request writes the next batch's output to the same buffer.
    fn output(&self, raw: *mut ffi::OpaqueInferRequest, index: usize, datatype: DataType) -> Result<Tensor> {
        let api = self.api;
        let mut shape = ffi::Shape::default();
        let mut length = 0;
        let mut start = ptr::null_mut();
        // SAFETY: the tensor is alive throughout, and gives its own rank and length.
        unsafe {
            let get = |tensor| (api.ov_infer_request_get_output_tensor_by_index)(raw, index, tensor);
            let tensor = api.create(api.ov_tensor_free, get)?;
            api.check((api.ov_tensor_get_shape)(tensor.raw(), &mut shape))?;
            let dims: Shape = copied(shape.dims, shape.rank as usize).into_iter().map(|size| size as usize).collect();
            (api.ov_shape_free)(&mut shape);
            api.check((api.ov_tensor_get_byte_size)(tensor.raw(), &mut length))?;
            if length > 0 {
                api.check((api.ov_tensor_data)(tensor.raw(), &mut start))?;
            }
            Tensor::new(datatype, dims, copied(start.cast::<u8>(), length))
        }
    }
}

fn fits_32_bits(input: &Tensor) -> bool {
    let data = input.data();
    match input.datatype() {
        DataType::Int64 => data.as_chunks().0.iter().all(|&it| i32::try_from(i64::from_le_bytes(it)).is_ok()),
        DataType::Uint64 => data.as_chunks().0.iter().all(|&it| i32::try_from(u64::from_le_bytes(it)).is_ok()),
        DataType::Uint32 => data.as_chunks().0.iter().all(|&it| i32::try_from(u32::from_le_bytes(it)).is_ok()),
        _ => true,
    }
}

/// Ends a request's run before its next operator, from any thread.
struct InferCanceller(&'static Api, *mut ffi::OpaqueInferRequest);

// SAFETY: OpenVINO's `cancel` is meant to be called from another thread than the one that runs the request.
unsafe impl Send for InferCanceller {}

impl InferCanceller {
    /// # Safety
    /// The request must be alive.
    unsafe fn cancel(self) {
        // SAFETY: as the caller promises.
        unsafe { (self.0.ov_infer_request_cancel)(self.1) };
    }
}

impl BlockingModel for OpenVinoInstance {
    fn execute(&mut self, inputs: &[Option<Tensor>], wanted: &[bool]) -> Result<Vec<Option<Tensor>>> {
        self.execute_until(inputs, wanted, &BatchStopSignal::default())
    }

    fn execute_until(
        &mut self,
        inputs: &[Option<Tensor>],
        wanted: &[bool],
        stop: &BatchStopSignal,
    ) -> Result<Vec<Option<Tensor>>> {
        let set_inputs = |raw| self.set_inputs(raw, inputs, stop);
        self.compiled.run(self.instance, self.guards.resets, set_inputs, |raw| self.infer(raw, wanted, stop))
    }
}
