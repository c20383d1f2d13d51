use std::time::Duration;

use nereid_status::Result;

/// Host and device memory share one address space.
pub type Address = usize;

/// A `CUstream`, as runtimes take it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventId(pub usize);

/// A graph that is ready to launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GraphId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// Page-locked host memory, which any GPU copies at full speed.
    Pinned,
    Device,
}

/// All that pools and pipelines ask of a GPU, from any thread. Work on one stream runs in order.
///
/// # Safety
/// For every unsafe method: handles and addresses came from this device and have not been destroyed or freed.
#[expect(clippy::missing_safety_doc, reason = "stated once, above")]
pub trait Device: Send + Sync {
    /// Makes this the GPU that runtimes use on the calling thread.
    fn make_current(&self) -> Result<()>;

    fn free_memory(&self) -> Result<usize>;
    fn allocate(&self, memory: Memory, bytes: usize) -> Result<Address>;
    /// No queued work may still use the memory.
    unsafe fn free(&self, memory: Memory, address: Address);

    fn create_stream(&self) -> Result<StreamId>;
    unsafe fn destroy_stream(&self, stream: StreamId);
    unsafe fn synchronize_stream(&self, stream: StreamId) -> Result<()>;

    /// A thread that waits for it spins if `busy_wait`, and otherwise sleeps.
    fn create_event(&self, busy_wait: bool) -> Result<EventId>;
    unsafe fn destroy_event(&self, event: EventId);
    unsafe fn record(&self, stream: StreamId, event: EventId) -> Result<()>;
    /// Holds back the stream's later work until the event, as last recorded, has happened.
    unsafe fn wait(&self, stream: StreamId, event: EventId) -> Result<()>;
    unsafe fn synchronize_event(&self, event: EventId) -> Result<()>;
    unsafe fn elapsed(&self, from: EventId, to: EventId) -> Result<Duration>;

    /// Queues a copy in any direction. Both ranges must stay valid until it has run.
    unsafe fn copy(&self, stream: StreamId, to: Address, from: Address, bytes: usize) -> Result<()>;

    /// From now on, the calling thread's work on the stream is recorded and not run.
    unsafe fn begin_capture(&self, stream: StreamId) -> Result<()>;
    /// Ends the capture, even if it fails.
    unsafe fn end_capture(&self, stream: StreamId) -> Result<GraphId>;
    /// All memory that the graph uses must stay valid until it has run.
    unsafe fn launch_graph(&self, graph: GraphId, stream: StreamId) -> Result<()>;
    unsafe fn destroy_graph(&self, graph: GraphId);
}
