use std::ops::Deref;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use napi_derive::napi;
use nereid_cuda::PoolSizes;
use nereid_engine::{Engine, Settings};
use nereid_status::Result;
use parking_lot::Mutex;

use crate::outbox::Outbox;
use crate::owner::{self, OwnerThread};
use crate::plan::ResourceCount;

/// Indexed by id, so that a thread can attach with nothing but a number.
static ENGINES: Mutex<Vec<Weak<SharedEngine>>> = Mutex::new(Vec::new());

#[napi(object)]
pub struct EngineOptions {
    /// Opaque here: what a thread that attaches needs to know of the server.
    pub description: String,
    pub max_input_size: f64,
    pub pinned_pool_bytes: f64,
    pub default_device_pool_bytes: f64,
    pub device_pools: Vec<DevicePoolSize>,
    pub cache_bytes: f64,
    pub resource_supplies: Vec<ResourceCount>,
    /// Set to have models loaded on demand.
    pub max_bytes_awaiting_loads: Option<f64>,
}

#[napi(object)]
pub struct DevicePoolSize {
    pub gpu: u32,
    pub bytes: f64,
}

/// An engine, with what its ports tell each other.
pub(crate) struct SharedEngine {
    pub(crate) id: u32,
    pub(crate) description: String,
    pub(crate) max_input_size: usize,
    pub(crate) ready: AtomicBool,
    pub(crate) closing: AtomicBool,
    pub(crate) closed: AtomicBool,
    pub(crate) python: Arc<nereid_backend_python::Host>,
    engine: Arc<Engine>,
}

impl SharedEngine {
    /// `outbox` is the owner's.
    pub(crate) fn create(options: EngineOptions, outbox: &Arc<Outbox>) -> Result<Arc<Self>> {
        let settings = Settings {
            pools: PoolSizes {
                pinned: options.pinned_pool_bytes as usize,
                default_device: options.default_device_pool_bytes as usize,
                per_device: options.device_pools.iter().map(|pool| (pool.gpu, pool.bytes as usize)).collect(),
            },
            cache_bytes: options.cache_bytes as usize,
            resource_supplies: options.resource_supplies.into_iter().map(Into::into).collect(),
            max_bytes_awaiting_loads: options.max_bytes_awaiting_loads.map(|bytes| bytes as usize),
        };
        let engine = Engine::new(settings, Arc::new(OwnerThread(Arc::clone(outbox))), owner::log(Arc::clone(outbox)))?;
        let mut engines = ENGINES.lock();
        let shared = Arc::new(Self {
            id: engines.len() as u32,
            description: options.description,
            max_input_size: options.max_input_size as usize,
            ready: false.into(),
            closing: false.into(),
            closed: false.into(),
            python: nereid_backend_python::Host::new(&engine),
            engine,
        });
        engines.push(Arc::downgrade(&shared));
        Ok(shared)
    }

    pub(crate) fn find(id: u32) -> Option<Arc<Self>> {
        ENGINES.lock().get(id as usize).and_then(Weak::upgrade)
    }
}

impl Deref for SharedEngine {
    type Target = Arc<Engine>;

    fn deref(&self) -> &Arc<Engine> {
        &self.engine
    }
}
