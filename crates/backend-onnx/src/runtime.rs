use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nereid_backend::{RuntimeInfo, ShapePreference, core_count};
use nereid_status::{Error, Result};
use ort::environment::{Environment, GlobalThreadPoolOptions};
use ort::ep::{CUDA, ExecutionProvider};
use parking_lot::Mutex;

use crate::{allocator, runtime_error};

struct LoadedRuntime {
    library: PathBuf,
    environment: Environment,
    info: RuntimeInfo,
}

/// The environment variable that turns off ONNX Runtime's usage reports. It must be set before the library loads.
const NO_TELEMETRY: &str = "ORT_DISABLE_TELEMETRY";

static LOADED: Mutex<Option<LoadedRuntime>> = Mutex::new(None);

/// Opens the library. A process can hold only one, so later calls must name the same file.
pub fn load_runtime(library: &Path) -> Result<RuntimeInfo> {
    let mut loaded = LOADED.lock();
    match &*loaded {
        Some(loaded) if loaded.library == library => Ok(loaded.info.clone()),
        Some(loaded) => Err(Error::unavailable(format!(
            "this process already uses the ONNX Runtime at {}, and can hold only one",
            loaded.library.display()
        ))),
        None => Ok(loaded.insert(load(library)?).info.clone()),
    }
}

fn load(library: &Path) -> Result<LoadedRuntime> {
    if env::var_os(NO_TELEMETRY).is_none() {
        // SAFETY: this races only with a `getenv` in C on another thread, as any write to `process.env` does. It
        // happens once, and `process.env` itself would not do, since a worker thread has only a copy.
        unsafe { env::set_var(NO_TELEMETRY, "1") };
    }
    let builder = ort::init_from(library).map_err(|error| {
        let cause = match &error {
            ort::LoadDynamicError::Dlopen { error, .. } => std::error::Error::source(error),
            _ => None,
        };
        Error::unavailable(cause.map_or_else(|| error.to_string(), ToString::to_string))
    })?;
    // One pool for all sessions, within the container's CPU quota. Its threads sleep when idle, since spinning ones
    // starve other instances and the event loop.
    let threads = GlobalThreadPoolOptions::default()
        .with_intra_threads(core_count())
        .and_then(|threads| threads.with_inter_threads(1))
        .and_then(|threads| threads.with_spin_control(false))
        .map_err(runtime_error)?;
    let environment = builder
        .with_name("nereid")
        .with_telemetry(false)
        .with_global_thread_pool(threads)
        // Each session has a logger of its own.
        .with_logger(Arc::new(|_, _, _, _, _| {}))
        .build()
        .map_err(runtime_error)?;
    allocator::register(&environment, library)?;
    environment.set_log_level(ort::logging::LogLevel::Warning);
    let info = RuntimeInfo { version: version(library), has_cuda: CUDA::is_available().unwrap_or(false) };
    Ok(LoadedRuntime { library: library.into(), environment, info })
}

fn version(library: &Path) -> String {
    // SAFETY: `ort` has opened this library and called the same two functions, whose results are static.
    let version = unsafe {
        libloading::Library::new(library).ok().and_then(|library| {
            let base =
                library.get::<unsafe extern "system" fn() -> *const ort::sys::OrtApiBase>("OrtGetApiBase").ok()?;
            Some(std::ffi::CStr::from_ptr(((*base()).GetVersionString)()).to_string_lossy().into_owned())
        })
    };
    version.unwrap_or_else(|| "unknown".into())
}

pub(crate) fn environment() -> Result<Environment> {
    let environment = LOADED.lock().as_ref().map(|loaded| loaded.environment.clone());
    environment.ok_or_else(|| Error::internal("ONNX Runtime has not been loaded"))
}

/// How many input shapes a GPU convolution keeps a cuDNN plan for, which depends on ONNX Runtime's version. Any other
/// shape is planned again on each run.
pub(crate) fn convolution_plans() -> ShapePreference {
    match LOADED.lock().as_ref().and_then(|loaded| loaded.info.version.split('.').nth(1)?.parse::<u32>().ok()) {
        Some(..20) => ShapePreference::None,
        Some(32..) => ShapePreference::Last(8),
        _ => ShapePreference::Last(1),
    }
}

/// Lowers the calling thread's priority, once. A run spins until the pool has finished its part of an operator, so
/// with more busy instances than spare cores, it is an instance that should wait for a core, and not the pool. The
/// step is small, about half the weight, since a run also competes with other processes.
pub(crate) fn lower_thread_priority() {
    // On other systems the priority applies to the whole process.
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{getpid, getpriority_process, setpriority_process};
        // It is relative to the main thread's, since this thread may have inherited a lowered one.
        let lower = || getpriority_process(Some(getpid())).and_then(|nice| setpriority_process(None, nice + 3));
        thread_local! {
            static IS_LOWERED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
        }
        if !IS_LOWERED.replace(true) {
            let _ = lower();
        }
    }
}
