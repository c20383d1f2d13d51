use std::collections::HashMap;
use std::ops::Deref;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};

use napi_derive::napi;
use nereid_cuda::PoolSizes;
use nereid_engine::{AdmissionLimits, Engine, EngineSettings};
use nereid_status::{Result, set_option_names};
use nereid_wire::{HeaderPattern, RequestSizeLimits};
use parking_lot::Mutex;

use crate::memory::IdleTrimmer;
use crate::outbox::JsResultQueue;
use crate::owner::{self, ControlPlaneForwarder};
use crate::plan::ResourceCount;

/// Every engine of this process, indexed by id, so that a thread can attach with nothing but a number.
static ENGINES: Mutex<Vec<Weak<EngineWithSharedState>>> = Mutex::new(Vec::new());

#[napi(object)]
pub struct EngineOptions {
    /// The settings that other threads read when they attach, as JSON that Rust never parses.
    pub description: String,
    pub limits: EngineLimits,
    pub pinned_pool_bytes: f64,
    pub default_device_pool_bytes: f64,
    pub device_pools: Vec<DevicePoolSize>,
    pub cache_bytes: f64,
    pub resource_supplies: Vec<ResourceCount>,
    pub loads_on_demand: bool,
    pub keeps_recent_requests: bool,
    pub http_header_pattern: Option<String>,
    pub grpc_header_pattern: Option<String>,
    /// The option that each command-line flag sets, for the advice in errors.
    pub options_by_flag: HashMap<String, String>,
}

/// The limits on request sizes and on queues. Each is named after the server option that sets it.
#[napi(object)]
pub struct EngineLimits {
    pub http_max_input_size: f64,
    pub max_nesting_depth: f64,
    pub max_tensor_elements: f64,
    pub max_string_byte_size: f64,
    pub max_request_fields: f64,
    pub max_queue_byte_size: f64,
    pub max_total_queue_byte_size: f64,
    pub max_total_response_byte_size: f64,
    pub max_sequences: f64,
}

#[napi(object)]
pub struct DevicePoolSize {
    pub gpu: u32,
    pub bytes: f64,
}

/// An engine, with the state that all its handles share.
pub(crate) struct EngineWithSharedState {
    pub(crate) id: u32,
    pub(crate) description: String,
    pub(crate) ready: AtomicBool,
    pub(crate) closing: AtomicBool,
    pub(crate) closed: AtomicBool,
    pub(crate) workers: Arc<nereid_backend_worker::EngineWideWorkerState>,
    /// The connection to the server, if this engine is in an isolated model's worker process.
    pub(crate) server: OnceLock<Arc<nereid_backend_worker::guest::ServerConnection>>,
    engine: Arc<Engine>,
    _trimmer: IdleTrimmer,
}

impl EngineWithSharedState {
    /// Makes an engine. `outbox` is that of the creating thread, which gets the log, traces and control calls.
    pub(crate) fn create(options: EngineOptions, outbox: &Arc<JsResultQueue>) -> Result<Arc<Self>> {
        set_option_names(options.options_by_flag);
        let limits = options.limits;
        let settings = EngineSettings {
            limits: RequestSizeLimits {
                max_bytes: limits.http_max_input_size as usize,
                max_depth: limits.max_nesting_depth as usize,
                max_elements: limits.max_tensor_elements as usize,
                max_string_bytes: limits.max_string_byte_size as usize,
                max_fields: limits.max_request_fields as usize,
            },
            bounds: AdmissionLimits {
                model_bytes: limits.max_queue_byte_size as usize,
                total_bytes: limits.max_total_queue_byte_size as usize,
                response_bytes: limits.max_total_response_byte_size as usize,
                sequences: limits.max_sequences as usize,
            },
            pools: PoolSizes {
                pinned: options.pinned_pool_bytes as usize,
                default_device: options.default_device_pool_bytes as usize,
                per_device: options.device_pools.iter().map(|pool| (pool.gpu, pool.bytes as usize)).collect(),
            },
            cache_bytes: options.cache_bytes as usize,
            resource_supplies: options.resource_supplies.into_iter().map(Into::into).collect(),
            loads_on_demand: options.loads_on_demand,
            keeps_recent_requests: options.keeps_recent_requests,
            http_header_pattern: HeaderPattern::new(options.http_header_pattern.as_deref())?,
            grpc_header_pattern: HeaderPattern::new(options.grpc_header_pattern.as_deref())?,
        };
        let engine =
            Engine::new(settings, Arc::new(ControlPlaneForwarder(Arc::clone(outbox))), owner::log(Arc::clone(outbox)))?;
        let mut engines = ENGINES.lock();
        let shared = Arc::new(Self {
            id: engines.len() as u32,
            description: options.description,
            ready: false.into(),
            closing: false.into(),
            closed: false.into(),
            server: OnceLock::new(),
            workers: nereid_backend_worker::EngineWideWorkerState::new(&engine),
            engine,
            _trimmer: IdleTrimmer::start()?,
        });
        engines.push(Arc::downgrade(&shared));
        Ok(shared)
    }

    pub(crate) fn find(id: u32) -> Option<Arc<Self>> {
        ENGINES.lock().get(id as usize).and_then(Weak::upgrade)
    }
}

impl Deref for EngineWithSharedState {
    type Target = Arc<Engine>;

    fn deref(&self) -> &Arc<Engine> {
        &self.engine
    }
}
