use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use nereid_backend::Log;
use nereid_status::Result;
use parking_lot::Mutex;

use crate::stream::Stream;
use crate::{Buffers, Gpu};

/// How a model wants its GPU instances run.
#[derive(Clone)]
pub struct Tuning {
    /// Spin on a core while waiting for the GPU, which wakes sooner.
    pub busy_wait: bool,
    /// The device memory that one instance's CUDA graphs may take. At 0 it has none.
    pub graph_bytes: usize,
    /// Told why the model runs without graphs. It should pass each cause on once, however many instances say it.
    pub no_graphs: Arc<dyn Fn(&str) + Send + Sync>,
    pub log: Log,
}

/// One instance's share of a GPU. It exists before the model is opened, since some runtimes bind to a stream then.
pub struct Lane {
    pub gpu: Gpu,
    pub compute: Stream,
    /// For outputs that the runtime does not allocate itself. A few large ones would exhaust the GPU's pool.
    pub buffers: Buffers,
    /// For inputs that the GPU's pool has no room for.
    pub(crate) overflow: Buffers,
    pub(crate) copy_in: Stream,
    pub(crate) copy_out: Stream,
    pub(crate) tuning: Tuning,
    /// Held while `compute` is being captured, when waiting for it would fail at once and spoil the capture.
    pub(crate) capturing: Mutex<()>,
    /// Of its outputs that wait on the GPU for a next step.
    pub(crate) resident_bytes: Arc<AtomicUsize>,
}

impl Lane {
    pub fn new(gpu: Gpu, tuning: Tuning) -> Result<Arc<Self>> {
        let stream = || Stream::new(&gpu.device);
        let (copy_in, compute, copy_out) = (stream()?, stream()?, stream()?);
        Ok(Arc::new(Self {
            buffers: Buffers::new(&gpu.device),
            overflow: Buffers::new(&gpu.device),
            gpu,
            compute,
            copy_in,
            copy_out,
            tuning,
            capturing: Mutex::default(),
            resident_bytes: Arc::default(),
        }))
    }

    /// Waits for all that is queued, even after a failure.
    pub(crate) fn settle(&self) {
        let _not_capturing = self.capturing.lock();
        for stream in [&self.copy_in, &self.compute, &self.copy_out] {
            let _ = stream.synchronize();
        }
    }
}
