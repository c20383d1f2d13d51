use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use nereid_backend::LogCallback;
use nereid_status::{Error, Result};
use parking_lot::Mutex;

use crate::driver::{GpuInfo, list_gpus};
use crate::{ArenaMemoryPool, DeviceContext, ImportedIpcMemory, InstanceGpuResources, PinnedOrDevice, PoolUsage};

/// Where one instance of a model runs.
#[derive(Clone)]
pub enum InstancePlacement {
    Cpu,
    /// The model file decides its own devices. Its inputs arrive in host memory.
    Model,
    Gpu(Arc<InstanceGpuResources>),
}

/// One instance that a backend is to open.
pub struct InstanceSpec {
    /// The model file. It is empty for a backend that has no runtime.
    pub file: PathBuf,
    pub placement: InstancePlacement,
    /// The optimization profiles that the config's instance group names. Empty means all of the model's.
    pub profiles: Vec<usize>,
}

/// An opened GPU, with its memory pools.
#[derive(Clone)]
pub struct OpenedGpu {
    pub ordinal: u32,
    pub device: Arc<DeviceContext>,
    pub memory: Arc<ArenaMemoryPool>,
    /// The pool of pinned host memory, which all GPUs share.
    pub pinned: Arc<ArenaMemoryPool>,
}

/// The sizes, in bytes, of the pinned pool and of each GPU's memory pool.
#[derive(Clone, Debug, Default)]
pub struct PoolSizes {
    pub pinned: usize,
    pub default_device: usize,
    pub per_device: BTreeMap<u32, usize>,
}

/// The machine's GPUs. One is opened when a model first needs it, since a context alone takes hundreds of MB.
pub struct GpuRegistry {
    sizes: PoolSizes,
    log: LogCallback,
    listed: OnceLock<Result<Vec<GpuInfo>>>,
    /// Held while a GPU opens. It is separate from `open`, so that reading the pools' usage never waits for that.
    opening: Mutex<()>,
    open: Mutex<BTreeMap<u32, OpenedGpu>>,
}

impl GpuRegistry {
    pub fn new(sizes: PoolSizes, log: LogCallback) -> Self {
        Self { sizes, log, listed: OnceLock::new(), opening: Mutex::default(), open: Mutex::default() }
    }

    /// Lists the visible GPUs. The first call starts the driver, which can take seconds.
    pub fn list(&self) -> Result<&[GpuInfo]> {
        self.listed.get_or_init(list_gpus).as_deref().map_err(Error::clone)
    }

    pub fn open(&self, ordinal: u32) -> Result<OpenedGpu> {
        let _opening = self.opening.lock();
        if let Some(gpu) = self.open.lock().get(&ordinal) {
            return Ok(gpu.clone());
        }
        let device = self.device(ordinal)?;
        let pool = |memory, size| ArenaMemoryPool::new(Arc::clone(&device), memory, size, Arc::clone(&self.log));
        let shared = self.open.lock().values().next().map(|gpu| Arc::clone(&gpu.pinned));
        let pinned = shared.unwrap_or_else(|| pool(PinnedOrDevice::Pinned, self.sizes.pinned));
        let memory =
            pool(PinnedOrDevice::Device, *self.sizes.per_device.get(&ordinal).unwrap_or(&self.sizes.default_device));
        let gpu = OpenedGpu { ordinal, device, memory, pinned };
        self.open.lock().insert(ordinal, gpu.clone());
        Ok(gpu)
    }

    pub fn open_ipc_memory(&self, ordinal: u32, ipc_handle: &[u8]) -> Result<ImportedIpcMemory> {
        ImportedIpcMemory::open(self.device(ordinal)?, ipc_handle)
    }

    fn device(&self, ordinal: u32) -> Result<Arc<DeviceContext>> {
        if ordinal as usize >= self.list()?.len() {
            return Err(Error::invalid(format!("there is no GPU {ordinal}")));
        }
        DeviceContext::open(ordinal)
    }

    /// The usage of each pool: first the pinned one, with no ordinal, and then each opened GPU's.
    pub fn pools(&self) -> Vec<(Option<u32>, PoolUsage)> {
        let open = self.open.lock();
        let pinned = open.values().next().map(|gpu| (None, gpu.pinned.usage()));
        pinned.into_iter().chain(open.values().map(|gpu| (Some(gpu.ordinal), gpu.memory.usage()))).collect()
    }

    /// Releases the pools. Each is freed once no model uses it any more.
    pub fn close(&self) {
        self.open.lock().clear();
    }
}
