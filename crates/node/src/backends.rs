//! The calls that load a backend's runtime and open its models.

pub mod option_types;
pub(crate) mod options;
mod registry;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use napi_derive::napi;
use nereid_backend::{LogCallback, LogSeverity, ModelThreadRecord, open_library};
use nereid_cuda::{GpuInstanceOptions, InstanceGpuResources, InstancePlacement, InstanceSpec, open_between_captures};
use nereid_status::{Error, Result};
use parking_lot::Mutex;

use crate::handle::EngineHandle;
use crate::loading::StagedModel;
use crate::ticket::AsyncCallTicket;

#[napi(object)]
pub struct RuntimeInfo {
    pub version: String,
    pub has_cuda: bool,
}

impl From<nereid_backend::RuntimeInfo> for RuntimeInfo {
    fn from(info: nereid_backend::RuntimeInfo) -> Self {
        Self { version: info.version, has_cuda: info.has_cuda }
    }
}

/// The files and devices of one model version's instances.
#[napi(object)]
pub struct InstanceFilesAndDevices {
    /// `NAME:VERSION`, which prefixes the runtime's messages in the log.
    pub label: String,
    pub instances: Vec<InstanceToOpen>,
    /// This and `graphBytes` are the fields of `nereid_cuda::GpuInstanceOptions`.
    pub busy_wait: bool,
    pub graph_bytes: f64,
}

/// One instance to open. It runs on the CPU, unless it has a `gpu` or the model `placesItself`.
#[napi(object)]
pub struct InstanceToOpen {
    pub file: String,
    pub gpu: Option<u32>,
    pub places_itself: bool,
    /// The TensorRT optimization profiles to use. Empty means all.
    pub profiles: Vec<u32>,
}

#[napi]
impl EngineHandle {
    /// Opens libraries that a runtime will look for by name. A failure is left for the runtime to report.
    #[napi(catch_unwind)]
    pub fn preload(&mut self, libraries: Vec<String>) -> AsyncCallTicket<()> {
        self.spawn(move |_| {
            libraries.iter().for_each(|library| drop(open_library(Path::new(library))));
            Ok(())
        })
    }

    /// Loads a backend's runtime from `library`.
    #[napi(catch_unwind)]
    pub fn load_runtime(&mut self, backend: String, library: String) -> AsyncCallTicket<RuntimeInfo> {
        self.spawn(move |_| {
            let load = registry::find(&backend)?.load_runtime;
            let load = load.ok_or_else(|| Error::internal(format!("backend '{backend}' has no runtime to load")))?;
            load(Path::new(&library)).map(RuntimeInfo::from)
        })
    }

    /// Quantizes a GGUF file with llama.cpp, which must be loaded. `quantization` is a name such as `Q4_K_M`.
    #[napi(catch_unwind)]
    pub fn quantize_gguf(&mut self, from: String, to: String, quantization: String) -> AsyncCallTicket<()> {
        self.spawn(move |_| nereid_backend_llama::quantize(Path::new(&from), Path::new(&to), &quantization))
    }

    #[napi(catch_unwind)]
    pub fn open_ensemble(&self) -> StagedModel {
        StagedModel::ensemble(self.engine().map(|engine| Arc::downgrade(&***engine)).unwrap_or_default())
    }

    /// Opens a model with a backend. `options` is the JSON of that backend's entry in `BackendOptions`.
    #[napi(catch_unwind)]
    pub fn open(
        &mut self,
        backend: String,
        source: InstanceFilesAndDevices,
        options: String,
    ) -> AsyncCallTicket<StagedModel> {
        let InstanceFilesAndDevices { label, instances, busy_wait, graph_bytes } = source;
        self.spawn(move |engine| {
            let backend = registry::find(&backend)?;
            let name = label.rsplit_once(':').map_or(&*label, |(name, _)| name).to_owned();
            let log = labelled(&engine.shared.log, label);
            let notice = Arc::clone(&log);
            let reported = Mutex::new(HashSet::new());
            let no_graphs = Arc::new(move |text: &str| {
                if reported.lock().insert(text.to_owned()) {
                    notice(LogSeverity::Info, text);
                }
            });
            let tuning =
                GpuInstanceOptions { busy_wait, graph_bytes: graph_bytes as usize, no_graphs, log: Arc::clone(&log) };
            let place = |instance: InstanceToOpen| {
                let placement = match instance.gpu {
                    Some(ordinal) => {
                        InstancePlacement::Gpu(InstanceGpuResources::new(engine.gpus.open(ordinal)?, tuning.clone())?)
                    }
                    None if instance.places_itself => InstancePlacement::Model,
                    None => InstancePlacement::Cpu,
                };
                let profiles = instance.profiles.into_iter().map(|profile| profile as usize).collect();
                Ok(InstanceSpec { file: instance.file.into(), placement, profiles })
            };
            let instances = instances.into_iter().map(place).collect::<Result<Vec<_>>>()?;
            let is_on_cpu = instances.iter().all(|instance| matches!(instance.placement, InstancePlacement::Cpu));
            let open = || ModelThreadRecord::during(&name, || (backend.open)(&instances, &options, &log));
            let model = if is_on_cpu { open() } else { open_between_captures(open) }?;
            Ok(StagedModel::new(model))
        })
    }
}

pub(crate) fn labelled(log: &LogCallback, label: String) -> LogCallback {
    let log = Arc::clone(log);
    Arc::new(move |level, text| log(level, &format!("{label}: {text}")))
}
