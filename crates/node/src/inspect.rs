//! Inspects model files, for the checks before a load and for `nereid inspect`.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use napi_derive::napi;
use nereid_inspect::{
    EnginePlanHeader, EnginePlanLayout, FileFormat, GgufHeader, GraphDefWithBytes, IrSummary, OnnxGraph, OnnxSummary,
    SavedModelProto, inspect,
};
use nereid_status::Error;

use crate::handle::EngineHandle;
use crate::loading::Signature;
use crate::ticket::AsyncCallTicket;

/// As `nereid_inspect::FileHeaderInspection`, with an ONNX file's graph.
#[napi(object, object_from_js = false)]
pub struct Inspection {
    #[napi(
        ts_type = "'tensorrt_plan' | 'onnx' | 'torchscript' | 'aoti_package' | 'torch_export' | 'torch_checkpoint' | 'openvino_ir' | 'saved_model' | 'graphdef' | 'tflite' | 'gguf' | 'xgboost_binary' | 'xgboost_json' | 'xgboost_ubj' | 'lightgbm' | 'treelite_checkpoint' | 'pickle' | 'keras' | 'safetensors' | 'git_lfs_pointer' | 'html' | 'archive' | 'empty' | 'unknown'"
    )]
    pub kind: String,
    pub plan: Option<TensorRtPlanHeader>,
    pub gguf: Option<GgufInspection>,
    pub embeds_tensor_rt: bool,
    pub damage: Option<String>,
    /// What the graph of an undamaged ONNX file holds. Absent if the graph cannot be read.
    pub onnx: Option<OnnxInspection>,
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

/// As `nereid_inspect::GgufHeader`.
#[napi(object, object_from_js = false)]
pub struct GgufInspection {
    pub texts: HashMap<String, String>,
    pub numbers: HashMap<String, Vec<f64>>,
    pub special_tokens: HashMap<String, String>,
    pub parameters: f64,
}

#[napi(object, object_from_js = false)]
pub struct OnnxInspection {
    pub signature: Signature,
    /// The files that hold external weights, relative to the model's folder, each with its minimum size.
    pub external_files: HashMap<String, f64>,
    /// As `OnnxGraph::metadata`.
    pub metadata: HashMap<String, String>,
    /// As `OnnxGraph::find_trap`.
    pub trap: Option<String>,
    /// The JSON of an `OnnxSummary`, to pass to the backend that opens the file.
    pub summary: String,
}

#[napi(object, object_from_js = false)]
pub struct SignatureWithNotes {
    pub signature: Option<Signature>,
    pub notes: Vec<String>,
}

#[napi]
impl EngineHandle {
    /// For OpenVINO's and TensorFlow's files. The ticket's value is `SignatureWithNotes`, and it fails if weights are
    /// missing.
    #[napi(catch_unwind)]
    pub fn read_graph(
        &mut self,
        file: String,
        #[napi(ts_arg_type = "'openvino_ir' | 'saved_model' | 'graphdef'")] kind: String,
    ) -> AsyncCallTicket<SignatureWithNotes> {
        self.spawn(move |_| {
            let file = Path::new(&file);
            let (signature, notes) = match &*kind {
                "openvino_ir" => (Some(IrSummary::read(file)?.signature()), Vec::new()),
                "saved_model" => SavedModelProto::read(file)?.describe(),
                _ => GraphDefWithBytes::read(file)?.describe(),
            };
            Ok(SignatureWithNotes { signature: signature.as_ref().map(Signature::from), notes })
        })
    }

    #[napi(catch_unwind)]
    pub fn inspect(&mut self, file: String) -> AsyncCallTicket<Inspection> {
        self.spawn(move |_| {
            // Opening a pipe would wait for ever.
            if Path::new(&file).exists() && !Path::new(&file).is_file() {
                return Err(Error::invalid(format!("{file} is not a regular file")));
            }
            let found = File::open(&file)
                .and_then(inspect)
                .map_err(|error| Error::invalid(format!("cannot read {file}: {error}")))?;
            let is_whole_onnx = found.kind == FileFormat::Onnx && found.damage.is_none();
            Ok(Inspection {
                kind: format_name(found.kind),
                onnx: is_whole_onnx.then(|| read_onnx(Path::new(&file))).flatten(),
                plan: found.plan.map(plan),
                gguf: found.gguf.map(gguf),
                embeds_tensor_rt: found.embeds_tensorrt,
                damage: found.damage,
            })
        })
    }
}

fn read_onnx(file: &Path) -> Option<OnnxInspection> {
    let graph = OnnxGraph::read(file)?;
    let summary = OnnxSummary::of(&graph);
    let mut signature = graph.signature();
    summary.mark_dependent_outputs(&mut signature);
    Some(OnnxInspection {
        signature: Signature::from(&signature),
        metadata: graph.metadata().collect(),
        trap: graph.find_trap().map(Into::into),
        external_files: graph.external_files().into_iter().map(|(name, size)| (name, size as f64)).collect(),
        summary: summary.to_json(),
    })
}

fn format_name(format: FileFormat) -> String {
    serde_json::to_value(format).and_then(serde_json::from_value).expect("a format serializes as its name")
}

fn gguf(header: GgufHeader) -> GgufInspection {
    GgufInspection {
        texts: header.texts.into_iter().collect(),
        numbers: header.numbers.into_iter().collect(),
        special_tokens: header.special_tokens.into_iter().map(|(id, text)| (id.to_string(), text)).collect(),
        parameters: header.parameters as f64,
    }
}

fn plan(header: EnginePlanHeader) -> TensorRtPlanHeader {
    TensorRtPlanHeader {
        generation: match header.generation {
            EnginePlanLayout::Legacy => "legacy",
            EnginePlanLayout::Archive => "archive",
            EnginePlanLayout::Container => "container",
            EnginePlanLayout::RtxContainer => "rtx",
            EnginePlanLayout::Unknown => "unknown",
        },
        offset: header.offset as f64,
        builder_version: header.builder_version.map(|parts| parts.map(|part| part.to_string()).join(".")),
        serialization_version: header.serialization_version,
        compute_capability: header.compute_capability.map(|(major, minor)| format!("{major}.{minor}")),
        stated_size: header.stated_size.map(|size| size as f64),
    }
}
