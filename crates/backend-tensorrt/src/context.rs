//! TensorRT execution contexts.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use nereid_cuda::{DeviceAllocation, DeviceBufferLease, InstanceGpuResources, UnifiedAddress};
use nereid_status::{Error, ErrorCode, Result};
use nereid_tensor::Shape;

use crate::engine::{DeserializedEngine, EngineTensorInfo};
use crate::ffi::{self, Dims, check};

/// A TensorRT execution context, bound to one optimization profile and to one instance's compute stream.
pub(crate) struct ExecutionContext {
    raw: *mut ffi::OpaqueExecutionContext,
    pub(crate) profile: usize,
    engine: Arc<DeserializedEngine>,
    resources: Arc<InstanceGpuResources>,
    _scratch: Arc<DeviceAllocation>,
}

// SAFETY: a context is not tied to a thread, and this is its one owner.
unsafe impl Send for ExecutionContext {}

/// The buffers that a run allocated for outputs whose size depends on the data, by tensor index. TensorRT may ask more
/// than once for a tensor.
struct DataDependentOutputBuffers<'a> {
    resources: &'a InstanceGpuResources,
    leases: Vec<(i32, Result<DeviceBufferLease>)>,
}

impl ExecutionContext {
    /// Creates a context. `scratch` must be large enough for the profile. One instance's contexts never run at once, so
    /// they may share it.
    pub(crate) fn new(
        engine: &Arc<DeserializedEngine>,
        resources: &Arc<InstanceGpuResources>,
        scratch: &Arc<DeviceAllocation>,
        profile: usize,
        for_graph: bool,
    ) -> Result<Self> {
        let mut raw = ptr::null_mut();
        let stream = resources.compute.id().0;
        resources.gpu.device.make_current()?;
        // SAFETY: the context holds the engine, the stream and the memory.
        unsafe {
            check((engine.api.create_context)(
                engine.raw,
                profile as i32,
                for_graph,
                scratch.address(),
                stream,
                &mut raw,
            ))
        }?;
        Ok(Self {
            raw,
            profile,
            engine: Arc::clone(engine),
            resources: Arc::clone(resources),
            _scratch: Arc::clone(scratch),
        })
    }

    /// # Safety
    /// The tensor is at `address`, where TensorRT expects it, until the next run has finished.
    pub(crate) unsafe fn set_input(
        &mut self,
        input: &EngineTensorInfo,
        sizes: &[i64],
        address: UnifiedAddress,
    ) -> Result<()> {
        // SAFETY: the caller keeps the tensor's memory valid until the next run has finished.
        unsafe { check((self.engine.api.set_input)(self.raw, input.index, &Dims::new(sizes)?, address)) }
            .map_err(as_invalid_argument)
    }

    /// An output's shape, once all inputs are set. If it depends on the data, it is `None` unless `after_run`.
    pub(crate) fn output_shape(&mut self, output: &EngineTensorInfo, after_run: bool) -> Result<Option<Shape>> {
        let mut dims = Dims::default();
        // SAFETY: the context is alive.
        unsafe { check((self.engine.api.output_shape)(self.raw, output.index, after_run, &mut dims)) }
            .map_err(as_invalid_argument)?;
        Ok(dims.sizes().iter().map(|&size| size.try_into().ok()).collect())
    }

    /// Binds an output to `address`. With `None`, [`ExecutionContext::enqueue`] allocates its memory.
    ///
    /// # Safety
    /// There is room for the output at `address`, where TensorRT expects it, until the next run has finished.
    pub(crate) unsafe fn set_output(
        &mut self,
        output: &EngineTensorInfo,
        address: Option<UnifiedAddress>,
    ) -> Result<()> {
        // SAFETY: the caller keeps the tensor's memory valid until the next run has finished.
        unsafe { check((self.engine.api.set_output)(self.raw, output.index, address.unwrap_or(0))) }
    }

    /// Queues a run on the bound tensors. Returns the buffers that it allocated, with their tensor indices, in order.
    pub(crate) fn enqueue(&mut self) -> Result<Vec<(i32, DeviceBufferLease)>> {
        let mut allocated = DataDependentOutputBuffers { resources: &self.resources, leases: Vec::new() };
        let allocator = ffi::OutputAllocator { allocate, context: ptr::from_mut(&mut allocated).cast() };
        // SAFETY: the setters' callers keep the memory valid, and the allocator is used only during the call.
        let queued = unsafe { check((self.engine.api.enqueue)(self.raw, self.resources.compute.id().0, allocator)) };
        let leases = allocated.leases.into_iter().map(|(tensor, lease)| Ok((tensor, lease?))).collect::<Result<_>>()?;
        queued.map(|()| leases)
    }

    pub(crate) fn can_capture(&self) -> bool {
        // SAFETY: the context and the stream are alive.
        unsafe { (self.engine.api.can_capture)(self.raw, self.resources.compute.id().0) }
    }
}

impl Drop for ExecutionContext {
    fn drop(&mut self) {
        let _ = self.resources.gpu.device.make_current();
        // SAFETY: this is the handle's one owner, and a pipeline waits for its queued work before dropping it.
        unsafe { (self.engine.api.free_context)(self.raw) }
    }
}

/// Marks an error as the request's. Within a profile's ranges, TensorRT refuses only shapes that do not go together.
fn as_invalid_argument(error: Error) -> Error {
    Error { code: ErrorCode::InvalidArgument, ..error }
}

unsafe extern "C" fn allocate(context: *mut c_void, tensor: i32, bytes: u64) -> UnifiedAddress {
    // SAFETY: the bridge passes back what `enqueue` gave it, on the same thread.
    let allocated = unsafe { &mut *context.cast::<DataDependentOutputBuffers>() };
    let lease = allocated.resources.buffers.take(bytes as usize);
    let address = lease.as_ref().map_or(0, DeviceBufferLease::address);
    allocated.leases.push((tensor, lease));
    address
}
