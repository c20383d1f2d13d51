use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use nereid_backend::LogCallback;
use nereid_status::Result;
use parking_lot::Mutex;

use crate::stream::Stream;
use crate::{DeviceBufferCache, OpenedGpu};

/// A model's options for its GPU instances.
#[derive(Clone)]
pub struct GpuInstanceOptions {
    /// Whether to spin on a core while waiting for the GPU, which lowers latency.
    pub busy_wait: bool,
    /// The most device memory that one instance's CUDA graphs may take. 0 turns graphs off.
    pub graph_bytes: usize,
    /// Called with the reason why the model runs without graphs. It should log each reason once, however many instances
    /// report it.
    pub no_graphs: Arc<dyn Fn(&str) + Send + Sync>,
    pub log: LogCallback,
}

/// One instance's streams and buffers on a GPU. They are made before the model is opened, since some runtimes bind to a
/// stream then.
pub struct InstanceGpuResources {
    pub gpu: OpenedGpu,
    pub compute: Stream,
    /// Buffers for outputs that the runtime does not allocate itself. A few large ones would exhaust the GPU's pool.
    pub buffers: DeviceBufferCache,
    /// Buffers for inputs that do not fit in the GPU's pool.
    pub(crate) overflow: DeviceBufferCache,
    pub(crate) copy_in: Stream,
    pub(crate) copy_out: Stream,
    pub(crate) options: GpuInstanceOptions,
    /// Held while `compute` is being captured, since synchronizing it then would fail and invalidate the capture.
    pub(crate) capturing: Mutex<()>,
    /// The bytes of this instance's outputs that are kept on the GPU for an ensemble's next step.
    pub(crate) resident_bytes: Arc<AtomicUsize>,
}

impl InstanceGpuResources {
    pub fn new(gpu: OpenedGpu, options: GpuInstanceOptions) -> Result<Arc<Self>> {
        let stream = || Stream::new(&gpu.device);
        let copy_in = stream()?;
        let compute = stream()?;
        let copy_out = stream()?;
        Ok(Arc::new(Self {
            buffers: DeviceBufferCache::new(&gpu.device),
            overflow: DeviceBufferCache::new(&gpu.device),
            gpu,
            compute,
            copy_in,
            copy_out,
            options,
            capturing: Mutex::default(),
            resident_bytes: Arc::default(),
        }))
    }

    /// Waits for all the work on the instance's three streams, ignoring errors.
    pub(crate) fn synchronize_all(&self) {
        let _not_capturing = self.capturing.lock();
        for stream in [&self.copy_in, &self.compute, &self.copy_out] {
            let _ = stream.synchronize();
        }
    }
}
