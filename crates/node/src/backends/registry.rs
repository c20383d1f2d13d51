//! The backends that [`EngineHandle::open`](crate::handle::EngineHandle::open) can open a model with.

use std::path::Path;

use nereid_backend::{LogCallback, OpenedModel, RuntimeInfo};
use nereid_backend_steps as steps;
use nereid_cuda::InstanceSpec;
use nereid_status::{Error, Result};
use serde::de::DeserializeOwned;
use ts_rs::TS;

use super::option_types::declare;
use super::options::parse_options;

pub(super) fn all() -> Vec<BackendEntryPoints> {
    vec![
        BackendEntryPoints::new("onnxruntime", nereid_backend_onnx::open)
            .with_runtime(nereid_backend_onnx::load_runtime),
        BackendEntryPoints::new("pytorch", nereid_backend_torch::open).with_runtime(nereid_backend_torch::load_runtime),
        BackendEntryPoints::new("openvino", nereid_backend_openvino::open)
            .with_runtime(nereid_backend_openvino::load_runtime),
        BackendEntryPoints::new("tensorflow", nereid_backend_tensorflow::open)
            .with_runtime(nereid_backend_tensorflow::load_runtime),
        BackendEntryPoints::new("llama", nereid_backend_llama::open).with_runtime(nereid_backend_llama::load_runtime),
        BackendEntryPoints::new("fil", nereid_backend_trees::open).with_runtime(nereid_backend_trees::load_runtime),
        // Loading TensorRT takes more than a path, so `crate::tensorrt` does it.
        BackendEntryPoints::new("tensorrt", nereid_backend_tensorrt::open),
        BackendEntryPoints::new("identity", nereid_backend_identity::open),
        BackendEntryPoints::new("repeat", nereid_backend_identity::open_repeat),
        BackendEntryPoints::new("tokenizer", steps::open_tokenizer),
        BackendEntryPoints::new("image", steps::open::<steps::ImagePreprocessStep>),
        BackendEntryPoints::new("pooling", steps::open::<steps::PoolingStep>),
        BackendEntryPoints::new("classifier", steps::open::<steps::ClassifierStep>),
        BackendEntryPoints::new("entities", steps::open::<steps::EntityRecognitionStep>),
        BackendEntryPoints::new("answers", steps::open::<steps::QuestionAnsweringStep>),
        BackendEntryPoints::new("detector", steps::open::<steps::ObjectDetectionStep>),
    ]
}

pub(super) fn find(name: &str) -> Result<BackendEntryPoints> {
    let found = all().into_iter().find(|backend| backend.name == name);
    found.ok_or_else(|| Error::internal(format!("the addon has no backend '{name}'")))
}

/// A backend crate's `open` function.
type OpenModelFn<Options> = fn(&[InstanceSpec], Options, &LogCallback) -> Result<Box<dyn OpenedModel>>;

/// An [`OpenModelFn`] that takes its options as JSON.
type OpenWithJsonFn = Box<dyn Fn(&[InstanceSpec], &str, &LogCallback) -> Result<Box<dyn OpenedModel>>>;

/// A backend crate's `load_runtime` function.
type LoadRuntimeFn = fn(&Path) -> Result<RuntimeInfo>;

/// A backend crate's entry points, with the type of its options erased.
pub(super) struct BackendEntryPoints {
    pub(super) name: &'static str,
    pub(super) open: OpenWithJsonFn,
    pub(super) load_runtime: Option<LoadRuntimeFn>,
    /// Returns the TypeScript declarations of its options, given a namespace for them.
    pub(super) declare_options: fn(&str) -> String,
}

impl BackendEntryPoints {
    fn new<Options: DeserializeOwned + TS + 'static>(name: &'static str, open: OpenModelFn<Options>) -> Self {
        Self {
            name,
            open: Box::new(move |instances, json, log| open(instances, parse_options(json)?, log)),
            load_runtime: None,
            declare_options: declare::<Options>,
        }
    }

    fn with_runtime(self, load_runtime: LoadRuntimeFn) -> Self {
        Self { load_runtime: Some(load_runtime), ..self }
    }
}
