//! Checked CUDA driver calls on one GPU.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::result::{self as cu, DriverError};
use cudarc::driver::sys::{self, CUevent_flags};
use nereid_status::Result;
use parking_lot::Mutex;

use crate::driver::failed;

/// An address in CUDA's unified address space, which covers both host and device memory.
pub type UnifiedAddress = usize;

/// A raw `CUstream` handle, for passing to runtimes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawStreamHandle(pub usize);

/// A raw `CUevent` handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RawEventHandle(usize);

/// A raw `CUgraphExec` handle: a CUDA graph that is ready to launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RawGraphExecHandle(usize);

/// The kind of memory to allocate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PinnedOrDevice {
    /// Page-locked host memory, which any GPU copies at full speed.
    Pinned,
    Device,
}

/// A GPU's primary CUDA context, which the runtimes use too. Like them, Nereid keeps it for the life of the process.
/// Any thread may call it, and work on one stream runs in order.
///
/// Every unsafe method needs its handles and addresses to be this device's, and not destroyed or freed.
pub struct DeviceContext {
    raw: sys::CUcontext,
    /// Released streams, for reuse. None is destroyed, since torch caches memory by stream handle and would leak it.
    spare_streams: Mutex<Vec<RawStreamHandle>>,
}

// SAFETY: a context may be current on any number of threads, and the driver locks internally.
unsafe impl Send for DeviceContext {}
// SAFETY: as for `Send` above.
unsafe impl Sync for DeviceContext {}

impl DeviceContext {
    /// Opens a GPU, once per process. `ordinal` must come from [`crate::driver::list_gpus`], which starts the driver.
    pub(crate) fn open(ordinal: u32) -> Result<Arc<Self>> {
        static OPEN: Mutex<BTreeMap<u32, Arc<DeviceContext>>> = Mutex::new(BTreeMap::new());
        let mut open = OPEN.lock();
        if let Some(context) = open.get(&ordinal) {
            return Ok(Arc::clone(context));
        }
        // SAFETY: the driver has just returned `device`.
        let retain = |device| unsafe { cu::primary_ctx::retain(device) };
        let raw = cu::device::get(ordinal as i32).and_then(retain).map_err(failed("open the device"))?;
        Ok(Arc::clone(open.entry(ordinal).or_insert(Arc::new(Self { raw, spare_streams: Mutex::default() }))))
    }

    /// Runs a driver call with this context current. `action` describes the call in its error.
    pub(crate) fn call<T>(&self, action: &'static str, call: impl FnOnce() -> Result<T, DriverError>) -> Result<T> {
        // SAFETY: the context is never released.
        unsafe { cu::ctx::set_current(self.raw) }.and_then(|()| call()).map_err(failed(action))
    }

    /// Makes this the GPU that runtimes use on the calling thread.
    pub fn make_current(&self) -> Result<()> {
        self.call("select the device", || Ok(()))
    }

    /// The bytes of this GPU's memory that no process has allocated.
    pub fn free_memory(&self) -> Result<usize> {
        self.call("measure memory", cu::mem_get_info).map(|(free, _)| free)
    }

    pub(crate) fn allocate(&self, memory: PinnedOrDevice, bytes: usize) -> Result<UnifiedAddress> {
        // SAFETY: the memory is uninitialised, and only its address is handed out.
        self.call("allocate memory", || unsafe {
            match memory {
                // Not write-combined, which the CPU reads slowly.
                PinnedOrDevice::Pinned => {
                    cu::malloc_host(bytes, sys::CU_MEMHOSTALLOC_PORTABLE).map(|host| host as UnifiedAddress)
                }
                PinnedOrDevice::Device => cu::malloc_sync(bytes).map(|device| device as UnifiedAddress),
            }
        })
    }

    /// Frees memory that no queued work still uses. Errors are ignored, since they come only once the context is
    /// broken.
    pub(crate) unsafe fn free(&self, memory: PinnedOrDevice, address: UnifiedAddress) {
        // SAFETY: the caller passes this device's memory, which nothing uses any more.
        let _ = self.call("free memory", || unsafe {
            match memory {
                PinnedOrDevice::Pinned => cu::free_host(address as *mut c_void),
                PinnedOrDevice::Device => cu::free_sync(address as u64),
            }
        });
    }

    pub(crate) fn create_stream(&self) -> Result<RawStreamHandle> {
        if let Some(stream) = self.spare_streams.lock().pop() {
            return Ok(stream);
        }
        let stream = self.call("create a stream", || cu::stream::create(cu::stream::StreamKind::NonBlocking))?;
        Ok(RawStreamHandle(stream as usize))
    }

    pub(crate) unsafe fn destroy_stream(&self, stream: RawStreamHandle) {
        self.spare_streams.lock().push(stream);
    }

    pub(crate) unsafe fn synchronize_stream(&self, stream: RawStreamHandle) -> Result<()> {
        // SAFETY: the caller passes only live handles of this device.
        self.call("finish a stream's work", || unsafe { cu::stream::synchronize(stream.0 as _) })
    }

    /// Creates an event. A thread that waits for it spins if `busy_wait` is set, and otherwise sleeps.
    pub(crate) fn create_event(&self, busy_wait: bool) -> Result<RawEventHandle> {
        let flags = if busy_wait { CUevent_flags::CU_EVENT_DEFAULT } else { CUevent_flags::CU_EVENT_BLOCKING_SYNC };
        let event = self.call("create an event", || cu::event::create(flags))?;
        Ok(RawEventHandle(event as usize))
    }

    pub(crate) unsafe fn destroy_event(&self, event: RawEventHandle) {
        // SAFETY: the caller passes only live handles of this device.
        let _ = self.call("destroy an event", || unsafe { cu::event::destroy(event.0 as _) });
    }

    pub(crate) unsafe fn record(&self, stream: RawStreamHandle, event: RawEventHandle) -> Result<()> {
        // SAFETY: the caller passes only live handles of this device.
        self.call("record an event", || unsafe { cu::event::record(event.0 as _, stream.0 as _) })
    }

    /// Makes the stream's later work wait until the event, as last recorded, has happened.
    pub(crate) unsafe fn wait(&self, stream: RawStreamHandle, event: RawEventHandle) -> Result<()> {
        let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        // SAFETY: the caller passes only live handles of this device.
        self.call("order two streams", || unsafe { cu::stream::wait_event(stream.0 as _, event.0 as _, flags) })
    }

    pub(crate) unsafe fn synchronize_event(&self, event: RawEventHandle) -> Result<()> {
        // SAFETY: the caller passes only live handles of this device.
        self.call("finish the batch", || unsafe { cu::event::synchronize(event.0 as _) })
    }

    pub(crate) unsafe fn elapsed(&self, from: RawEventHandle, to: RawEventHandle) -> Result<Duration> {
        // SAFETY: the caller passes only live handles of this device.
        let milliseconds = self.call("time the batch", || unsafe { cu::event::elapsed(from.0 as _, to.0 as _) })?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1000.0).unwrap_or_default())
    }

    /// Queues a copy in any direction. Both ranges must stay valid until it has run.
    pub(crate) unsafe fn copy(
        &self,
        stream: RawStreamHandle,
        to: UnifiedAddress,
        from: UnifiedAddress,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller keeps the stream and both ranges valid. Unified addressing tells the driver the direction.
        self.call("copy memory", || unsafe {
            sys::cuMemcpyAsync(to as u64, from as u64, bytes, stream.0 as _).result()
        })
    }

    /// Begins a graph capture: from now on, the calling thread's work on the stream is recorded and not run.
    pub(crate) unsafe fn begin_capture(&self, stream: RawStreamHandle) -> Result<()> {
        // Thread-local mode lets other instances go on allocating during the capture.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the caller passes only live handles of this device.
        self.call("begin a graph", || unsafe { cu::stream::begin_capture(stream.0 as _, mode) })
    }

    /// Ends the capture and instantiates its graph. The stream stops capturing even if this fails.
    pub(crate) unsafe fn end_capture(&self, stream: RawStreamHandle) -> Result<RawGraphExecHandle> {
        // SAFETY: the caller passes a live stream. An executable graph does not need the one that it was made from.
        self.call("capture a graph", || unsafe {
            let graph = cu::stream::end_capture(stream.0 as _)?;
            let mut executable = ptr::null_mut();
            let made = sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0).result();
            let _ = cu::graph::destroy(graph);
            made.map(|()| RawGraphExecHandle(executable as usize))
        })
    }

    /// Queues a graph on the stream. All memory that the graph uses must stay valid until it has run.
    pub(crate) unsafe fn launch_graph(&self, graph: RawGraphExecHandle, stream: RawStreamHandle) -> Result<()> {
        // SAFETY: the caller passes only live handles of this device.
        self.call("launch a graph", || unsafe { cu::graph::launch(graph.0 as _, stream.0 as _) })
    }

    pub(crate) unsafe fn destroy_graph(&self, graph: RawGraphExecHandle) {
        // SAFETY: the caller passes only live handles of this device.
        let _ = self.call("destroy a graph", || unsafe { cu::graph::exec_destroy(graph.0 as _) });
    }
}
