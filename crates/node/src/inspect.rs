//! Inspects model files, for the checks before a load and for `nereid inspect`.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use napi_derive::napi;
use nereid_inspect::{FileFormat, GraphDef, IrSummary, OnnxGraph, PlanHeader, PlanLayout, SavedModel, inspect};
use nereid_status::Error;

use crate::handle::EngineHandle;
use crate::loading::Signature;
use crate::ticket::Ticket;

/// As `nereid_inspect::Inspection`.
#[napi(object, object_from_js = false)]
pub struct Inspection {
    #[napi(
        ts_type = "'tensorrt_plan' | 'onnx' | 'torchscript' | 'aoti_package' | 'torch_export' | 'torch_checkpoint' | 'openvino_ir' | 'saved_model' | 'graphdef' | 'tflite' | 'keras' | 'safetensors' | 'git_lfs_pointer' | 'html' | 'archive' | 'empty' | 'unknown'"
    )]
    pub kind: &'static str,
    pub plan: Option<TensorRtPlanHeader>,
    pub embeds_tensor_rt: bool,
    pub damage: Option<String>,
}

#[napi(object, object_from_js = false)]
pub struct TensorRtPlanHeader {
    #[napi(ts_type = "'legacy' | 'archive' | 'container' | 'rtx' | 'unknown'")]
    pub generation: &'static str,
    pub offset: f64,
    pub builder_version: Option<String>,
    pub serialization_version: Option<u32>,
    pub compute_capability: Option<String>,
    pub stated_size: Option<f64>,
}

#[napi(object, object_from_js = false)]
pub struct OnnxInspection {
    pub signature: Signature,
    /// The files that hold external weights, relative to the model's folder, each with its minimum size.
    pub external_files: HashMap<String, f64>,
    /// As `OnnxGraph::find_trap`.
    pub trap: Option<String>,
}

#[napi(object, object_from_js = false)]
pub struct GraphInspection {
    pub signature: Option<Signature>,
    pub notes: Vec<String>,
}

#[napi]
impl EngineHandle {
    /// For OpenVINO's and TensorFlow's files. The ticket's value is `GraphInspection`, and it fails if weights are
    /// missing.
    #[napi(catch_unwind)]
    pub fn read_graph(
        &mut self,
        file: String,
        #[napi(ts_arg_type = "'openvino_ir' | 'saved_model' | 'graphdef'")] kind: String,
    ) -> Ticket<GraphInspection> {
        self.spawn(move |_| {
            let file = Path::new(&file);
            let (signature, notes) = match &*kind {
                "openvino_ir" => (Some(IrSummary::read(file)?.signature()), Vec::new()),
                "saved_model" => SavedModel::read(file)?.describe(),
                _ => GraphDef::read(file)?.describe(),
            };
            Ok(GraphInspection { signature: signature.as_ref().map(Signature::from), notes })
        })
    }

    #[napi(catch_unwind)]
    pub fn inspect(&mut self, file: String) -> Ticket<Inspection> {
        self.spawn(move |_| {
            // Opening a pipe would wait for ever.
            if Path::new(&file).exists() && !Path::new(&file).is_file() {
                return Err(Error::invalid(format!("{file} is not a regular file")));
            }
            let found = File::open(&file)
                .and_then(inspect)
                .map_err(|error| Error::invalid(format!("cannot read {file}: {error}")))?;
            Ok(Inspection {
                kind: kind(found.kind),
                plan: found.plan.map(plan),
                embeds_tensor_rt: found.embeds_tensorrt,
                damage: found.damage,
            })
        })
    }

    #[napi(catch_unwind)]
    pub fn read_onnx(&mut self, file: String) -> Ticket<OnnxInspection> {
        self.spawn(move |_| {
            let graph = OnnxGraph::read(Path::new(&file)).ok_or_else(|| {
                Error::invalid("its graph is damaged, and cannot be read").with_reason("graph-damaged")
            })?;
            let mut signature = graph.signature();
            graph.mark_dependent_outputs(&mut signature);
            Ok(OnnxInspection {
                signature: Signature::from(&signature),
                trap: graph.find_trap().map(Into::into),
                external_files: graph.external_files().into_iter().map(|(name, size)| (name, size as f64)).collect(),
            })
        })
    }
}

fn kind(kind: FileFormat) -> &'static str {
    match kind {
        FileFormat::TensorRtPlan => "tensorrt_plan",
        FileFormat::Onnx => "onnx",
        FileFormat::TorchScript => "torchscript",
        FileFormat::AotiPackage => "aoti_package",
        FileFormat::TorchExport => "torch_export",
        FileFormat::TorchCheckpoint => "torch_checkpoint",
        FileFormat::OpenVinoIr => "openvino_ir",
        FileFormat::SavedModel => "saved_model",
        FileFormat::GraphDef => "graphdef",
        FileFormat::TfLite => "tflite",
        FileFormat::Keras => "keras",
        FileFormat::Safetensors => "safetensors",
        FileFormat::GitLfsPointer => "git_lfs_pointer",
        FileFormat::Html => "html",
        FileFormat::Archive => "archive",
        FileFormat::Empty => "empty",
        FileFormat::Unknown => "unknown",
    }
}

fn plan(header: PlanHeader) -> TensorRtPlanHeader {
    TensorRtPlanHeader {
        generation: match header.generation {
            PlanLayout::Legacy => "legacy",
            PlanLayout::Archive => "archive",
            PlanLayout::Container => "container",
            PlanLayout::RtxContainer => "rtx",
            PlanLayout::Unknown => "unknown",
        },
        offset: header.offset as f64,
        builder_version: header.builder_version.map(|parts| parts.map(|part| part.to_string()).join(".")),
        serialization_version: header.serialization_version,
        compute_capability: header.compute_capability.map(|(major, minor)| format!("{major}.{minor}")),
        stated_size: header.stated_size.map(|size| size as f64),
    }
}
