//! The backends that [`EngineHandle::open`](crate::handle::EngineHandle::open) can open a model with.

use std::path::Path;

use nereid_backend::{Log, OpenModel, RuntimeInfo};
use nereid_backend_steps as steps;
use nereid_cuda::InstanceSpec;
use nereid_status::{Error, Result};
use serde::de::DeserializeOwned;
use ts_rs::TS;

use super::option_types::declare;

pub(super) fn all() -> Vec<Backend> {
    vec![
        Backend::new("onnxruntime", nereid_backend_onnx::open).with_runtime(nereid_backend_onnx::load_runtime),
        Backend::new("pytorch", nereid_backend_torch::open).with_runtime(nereid_backend_torch::load_runtime),
        Backend::new("openvino", nereid_backend_openvino::open).with_runtime(nereid_backend_openvino::load_runtime),
        Backend::new("tensorflow", nereid_backend_tensorflow::open)
            .with_runtime(nereid_backend_tensorflow::load_runtime),
        // Loading TensorRT takes more than a path, so `crate::tensorrt` does it.
        Backend::new("tensorrt", nereid_backend_tensorrt::open),
        Backend::new("identity", nereid_backend_identity::open),
        Backend::new("repeat", nereid_backend_identity::open_repeat),
        Backend::new("tokenizer", steps::open_tokenizer),
        Backend::new("image", steps::open::<steps::Pixels>),
        Backend::new("pooling", steps::open::<steps::Pooling>),
        Backend::new("classifier", steps::open::<steps::Classifier>),
        Backend::new("entities", steps::open::<steps::Entities>),
    ]
}

pub(super) fn find(name: &str) -> Result<Backend> {
    let found = all().into_iter().find(|backend| backend.name == name);
    found.ok_or_else(|| Error::internal(format!("the addon has no backend '{name}'")))
}

/// A backend crate's `open` function.
type Open<Options> = fn(&[InstanceSpec], Options, &Log) -> Result<Box<dyn OpenModel>>;

/// An [`Open`] that takes its options as JSON.
type OpenWithJson = Box<dyn Fn(&[InstanceSpec], &str, &Log) -> Result<Box<dyn OpenModel>>>;

/// A backend crate's `load_runtime` function.
type LoadRuntime = fn(&Path) -> Result<RuntimeInfo>;

/// A backend crate's entry points, with the type of its options erased.
pub(super) struct Backend {
    pub(super) name: &'static str,
    pub(super) open: OpenWithJson,
    pub(super) load_runtime: Option<LoadRuntime>,
    /// Returns the TypeScript declarations of its options, given a namespace for them.
    pub(super) declare_options: fn(&str) -> String,
}

impl Backend {
    fn new<Options: DeserializeOwned + TS + 'static>(name: &'static str, open: Open<Options>) -> Self {
        Self {
            name,
            open: Box::new(move |instances, json, log| open(instances, parse_options(json)?, log)),
            load_runtime: None,
            declare_options: declare::<Options>,
        }
    }

    fn with_runtime(self, load_runtime: LoadRuntime) -> Self {
        Self { load_runtime: Some(load_runtime), ..self }
    }
}

pub(crate) fn parse_options<Options: DeserializeOwned>(json: &str) -> Result<Options> {
    serde_json::from_str(json).map_err(|error| Error::internal(format!("the backend's options are invalid: {error}")))
}
