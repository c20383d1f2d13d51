//! [`Device`] on the real driver.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cudarc::driver::result::{self as cu, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute, CUevent_flags};
use nereid_status::{Error, Result};
use parking_lot::Mutex;

use crate::{Address, Device, EventId, GraphId, Memory, StreamId};

#[derive(Clone, Debug)]
pub struct GpuInfo {
    pub ordinal: u32,
    pub name: String,
    /// As `nvidia-smi -L` prints it.
    pub uuid: String,
    pub compute_capability: (u32, u32),
    pub memory_bytes: usize,
}

/// The visible GPUs. A machine with no driver or no device has none; a driver that fails is an error.
pub(crate) fn list_gpus() -> Result<Vec<GpuInfo>> {
    // SAFETY: this only opens the driver's library, which has no requirements.
    if !unsafe { sys::is_culib_present() } {
        return Ok(Vec::new());
    }
    match cu::init() {
        Err(DriverError(sys::CUresult::CUDA_ERROR_NO_DEVICE)) => return Ok(Vec::new()),
        started => started.map_err(failed("start the driver"))?,
    }
    let count = cu::device::get_count().map_err(failed("count devices"))?;
    (0..count).map(|ordinal| describe(ordinal).map_err(failed("describe a device"))).collect()
}

/// The newest CUDA that the driver runs, if there is a driver.
pub fn cuda_version() -> Option<(u32, u32)> {
    let mut version = 0;
    // SAFETY: the library is there before it is called, and this call needs no started driver.
    unsafe { sys::is_culib_present() && sys::cuDriverGetVersion(&raw mut version).result().is_ok() }
        .then_some((version as u32 / 1000, version as u32 % 1000 / 10))
}

fn describe(ordinal: i32) -> Result<GpuInfo, DriverError> {
    let device = cu::device::get(ordinal)?;
    // SAFETY: the driver has just returned `device`.
    let (major, minor, memory_bytes) = unsafe {
        (
            cu::device::get_attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            cu::device::get_attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            cu::device::total_mem(device)?,
        )
    };
    let (name, compute_capability) = (cu::device::get_name(device)?, (major as u32, minor as u32));
    let hex: String = cu::device::get_uuid(device)?.bytes.iter().map(|&byte| format!("{:02x}", byte as u8)).collect();
    let uuid = format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]);
    Ok(GpuInfo { ordinal: ordinal as u32, name, uuid, compute_capability, memory_bytes })
}

/// After one of these, the context fails every call until the process ends: an uncorrectable ECC error, an illegal
/// address, a timeout, a device-side assert, and the faults of a kernel.
const FATAL_CODES: [u32; 10] = [214, 700, 702, 710, 714, 715, 716, 717, 718, 719];

static FATAL: OnceLock<Error> = OnceLock::new();

/// The error that left a GPU unusable to this process, if there has been one.
pub fn fatal_error() -> Option<&'static Error> {
    FATAL.get()
}

fn failed(action: &'static str) -> impl Fn(DriverError) -> Error {
    move |error| {
        let words = error.error_string().map(|text| text.to_string_lossy().into_owned()).unwrap_or_default();
        let failure = Error::internal(format!("CUDA could not {action}: {words} ({:?})", error.0));
        if FATAL_CODES.contains(&(error.0 as u32)) {
            FATAL.get_or_init(|| failure.clone());
        }
        failure
    }
}

/// A GPU's primary context, which is the one that the runtimes use too. It is kept for the life of the process,
/// as theirs is.
pub(crate) struct Context {
    raw: sys::CUcontext,
    /// Streams are never destroyed, since torch caches memory under their handles and would strand it.
    spare_streams: Mutex<Vec<StreamId>>,
}

// SAFETY: a context may be current on any number of threads, and the driver locks internally.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// `ordinal` must come from [`list_gpus`], which starts the driver.
    pub(crate) fn open(ordinal: u32) -> Result<Arc<Self>> {
        static OPEN: Mutex<BTreeMap<u32, Arc<Context>>> = Mutex::new(BTreeMap::new());
        let mut open = OPEN.lock();
        if let Some(context) = open.get(&ordinal) {
            return Ok(Arc::clone(context));
        }
        // SAFETY: the driver has just returned `device`.
        let retain = |device| unsafe { cu::primary_ctx::retain(device) };
        let raw = cu::device::get(ordinal as i32).and_then(retain).map_err(failed("open the device"))?;
        Ok(Arc::clone(open.entry(ordinal).or_insert(Arc::new(Self { raw, spare_streams: Mutex::default() }))))
    }

    pub(crate) fn call<T>(&self, action: &'static str, call: impl FnOnce() -> Result<T, DriverError>) -> Result<T> {
        // SAFETY: the context is never released.
        unsafe { cu::ctx::set_current(self.raw) }.and_then(|()| call()).map_err(failed(action))
    }
}

// Releasing fails only once the context is broken, when there is nothing left to release.
impl Device for Context {
    fn make_current(&self) -> Result<()> {
        self.call("select the device", || Ok(()))
    }

    fn free_memory(&self) -> Result<usize> {
        self.call("measure memory", cu::mem_get_info).map(|(free, _)| free)
    }

    fn allocate(&self, memory: Memory, bytes: usize) -> Result<Address> {
        // SAFETY: the memory is uninitialised, and only its address is handed out.
        self.call("allocate memory", || unsafe {
            match memory {
                // Not write-combined, which the CPU reads slowly.
                Memory::Pinned => cu::malloc_host(bytes, sys::CU_MEMHOSTALLOC_PORTABLE).map(|host| host as Address),
                Memory::Device => cu::malloc_sync(bytes).map(|device| device as Address),
            }
        })
    }

    unsafe fn free(&self, memory: Memory, address: Address) {
        // SAFETY: the trait's contract.
        let _ = self.call("free memory", || unsafe {
            match memory {
                Memory::Pinned => cu::free_host(address as *mut c_void),
                Memory::Device => cu::free_sync(address as u64),
            }
        });
    }

    fn create_stream(&self) -> Result<StreamId> {
        if let Some(stream) = self.spare_streams.lock().pop() {
            return Ok(stream);
        }
        let stream = self.call("create a stream", || cu::stream::create(cu::stream::StreamKind::NonBlocking))?;
        Ok(StreamId(stream as usize))
    }

    unsafe fn destroy_stream(&self, stream: StreamId) {
        self.spare_streams.lock().push(stream);
    }

    unsafe fn synchronize_stream(&self, stream: StreamId) -> Result<()> {
        // SAFETY: the trait's contract.
        self.call("finish a stream's work", || unsafe { cu::stream::synchronize(stream.0 as _) })
    }

    fn create_event(&self, busy_wait: bool) -> Result<EventId> {
        let flags = if busy_wait { CUevent_flags::CU_EVENT_DEFAULT } else { CUevent_flags::CU_EVENT_BLOCKING_SYNC };
        let event = self.call("create an event", || cu::event::create(flags))?;
        Ok(EventId(event as usize))
    }

    unsafe fn destroy_event(&self, event: EventId) {
        // SAFETY: the trait's contract.
        let _ = self.call("destroy an event", || unsafe { cu::event::destroy(event.0 as _) });
    }

    unsafe fn record(&self, stream: StreamId, event: EventId) -> Result<()> {
        // SAFETY: the trait's contract.
        self.call("record an event", || unsafe { cu::event::record(event.0 as _, stream.0 as _) })
    }

    unsafe fn wait(&self, stream: StreamId, event: EventId) -> Result<()> {
        let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        // SAFETY: the trait's contract.
        self.call("order two streams", || unsafe { cu::stream::wait_event(stream.0 as _, event.0 as _, flags) })
    }

    unsafe fn synchronize_event(&self, event: EventId) -> Result<()> {
        // SAFETY: the trait's contract.
        self.call("finish the batch", || unsafe { cu::event::synchronize(event.0 as _) })
    }

    unsafe fn elapsed(&self, from: EventId, to: EventId) -> Result<Duration> {
        // SAFETY: the trait's contract.
        let milliseconds = self.call("time the batch", || unsafe { cu::event::elapsed(from.0 as _, to.0 as _) })?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1000.0).unwrap_or_default())
    }

    unsafe fn copy(&self, stream: StreamId, to: Address, from: Address, bytes: usize) -> Result<()> {
        // SAFETY: the trait's contract. Unified addressing tells the driver the direction.
        self.call("copy memory", || unsafe {
            sys::cuMemcpyAsync(to as u64, from as u64, bytes, stream.0 as _).result()
        })
    }

    unsafe fn begin_capture(&self, stream: StreamId) -> Result<()> {
        // So that other instances may go on allocating meanwhile.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the trait's contract.
        self.call("begin a graph", || unsafe { cu::stream::begin_capture(stream.0 as _, mode) })
    }

    unsafe fn end_capture(&self, stream: StreamId) -> Result<GraphId> {
        // SAFETY: the trait's contract. An executable graph does not need the one that it was made from.
        self.call("capture a graph", || unsafe {
            let graph = cu::stream::end_capture(stream.0 as _)?;
            let mut executable = ptr::null_mut();
            let made = sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0).result();
            let _ = cu::graph::destroy(graph);
            made.map(|()| GraphId(executable as usize))
        })
    }

    unsafe fn launch_graph(&self, graph: GraphId, stream: StreamId) -> Result<()> {
        // SAFETY: the trait's contract.
        self.call("launch a graph", || unsafe { cu::graph::launch(graph.0 as _, stream.0 as _) })
    }

    unsafe fn destroy_graph(&self, graph: GraphId) {
        // SAFETY: the trait's contract.
        let _ = self.call("destroy a graph", || unsafe { cu::graph::exec_destroy(graph.0 as _) });
    }
}
