//! The options that Python models and isolated models share, and the readiness of any model's instances.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use napi_derive::napi;
use nereid_backend_worker::{LaunchOptions, WorkerCommandLine};

use crate::handle::EngineHandle;
use crate::scripts::slot::{JsThreadSlot, ModelKey};
use crate::ticket::AsyncCallTicket;

/// As `nereid_backend_worker::LaunchOptions`, with its `WorkerCommandLine`.
#[napi(object)]
pub struct WorkerOptions {
    pub program: String,
    pub script: String,
    pub environment: HashMap<String, String>,
    pub name: String,
    pub version: String,
    pub instances: u32,
    pub has_sequences: bool,
    pub is_decoupled: bool,
    /// Converts a hang timeout in seconds, where 0 means no limit.
    pub hang_seconds: u32,
    pub finalize_seconds: u32,
}

impl From<WorkerOptions> for LaunchOptions {
    fn from(options: WorkerOptions) -> Self {
        let WorkerOptions { program, script, environment, name, version, has_sequences, is_decoupled, .. } = options;
        Self {
            program: Arc::new(WorkerCommandLine { interpreter: program.into(), script: script.into(), environment }),
            name,
            version,
            instances: options.instances as usize,
            has_sequences,
            is_decoupled,
            hang_limit: hang_limit(options.hang_seconds),
            finalize_limit: Duration::from_secs(options.finalize_seconds.into()),
        }
    }
}

/// Converts a hang timeout in seconds, where 0 means no limit.
pub(crate) fn hang_limit(seconds: u32) -> Option<Duration> {
    (seconds > 0).then(|| Duration::from_secs(seconds.into()))
}

#[napi]
impl EngineHandle {
    /// Why no instance of a model that runs in this process is working, or null if one is.
    #[napi(catch_unwind)]
    pub fn why_instances_not_ready(&self, name: String, version: String) -> Option<String> {
        let engine = self.engine().ok()?;
        let of_runtime = engine.catalog.find(&name, Some(&version)).ok()?.why_not_ready();
        of_runtime.or_else(|| JsThreadSlot::why_not_ready(&ModelKey { engine: engine.id, name, version }))
    }

    #[napi(catch_unwind)]
    pub fn has_workers(&self, name: String, version: String) -> bool {
        self.engine().is_ok_and(|engine| engine.workers.serves(&name, &version))
    }

    /// The ticket's value is the reason, or null if the model is ready.
    #[napi(catch_unwind)]
    pub fn why_workers_not_ready(&mut self, name: String, version: String) -> AsyncCallTicket<Option<String>> {
        self.spawn(move |engine| Ok(engine.workers.why_not_ready(&name, &version)))
    }
}
