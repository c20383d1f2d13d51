use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use nereid_backend::Log;
use nereid_cuda::{Gpus, PoolSizes};
use nereid_engine::{Catalog, Timer};
use nereid_status::Result;
use parking_lot::Mutex;

use crate::offload::Offload;
use crate::port::EngineOptions;

/// Indexed by id, so that a thread can attach with nothing but a number.
static ENGINES: Mutex<Vec<Weak<Engine>>> = Mutex::new(Vec::new());

/// What all the ports of one server share.
pub(crate) struct Engine {
    pub(crate) id: u32,
    pub(crate) description: String,
    pub(crate) max_input_size: usize,
    pub(crate) catalog: Catalog,
    pub(crate) gpus: Gpus,
    pub(crate) timer: Arc<Timer>,
    pub(crate) offload: Offload,
    pub(crate) log: Log,
    pub(crate) ready: AtomicBool,
    pub(crate) closing: AtomicBool,
    pub(crate) closed: AtomicBool,
}

impl Engine {
    pub(crate) fn create(options: EngineOptions, log: Log) -> Result<Arc<Self>> {
        let sizes = PoolSizes {
            pinned: options.pinned_pool_bytes as usize,
            default_device: options.default_device_pool_bytes as usize,
            per_device: options.device_pools.iter().map(|pool| (pool.gpu, pool.bytes as usize)).collect(),
        };
        let mut engines = ENGINES.lock();
        let engine = Arc::new(Self {
            id: engines.len() as u32,
            description: options.description,
            max_input_size: options.max_input_size as usize,
            catalog: Catalog::default(),
            gpus: Gpus::new(sizes, Arc::clone(&log)),
            timer: Timer::start()?,
            offload: Offload::start()?,
            log,
            ready: false.into(),
            closing: false.into(),
            closed: false.into(),
        });
        engines.push(Arc::downgrade(&engine));
        Ok(engine)
    }

    pub(crate) fn find(id: u32) -> Option<Arc<Self>> {
        ENGINES.lock().get(id as usize).and_then(Weak::upgrade)
    }
}
