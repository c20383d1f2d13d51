//! Says what a model file really is, and what is wrong with it, with no runtime and no GPU.
//!
//! [`inspect`] reads only a file's headers, and never runs or unpickles anything. [`OnnxGraph`], [`IrSummary`],
//! [`SavedModelProto`] and [`GraphDefWithBytes`] read a whole graph. Whether a sound file loads is left to its runtime.

mod batch_axis;
mod division_traps;
mod gguf;
mod graph;
mod graphdef;
mod graphdef_rows;
mod lowering;
mod onnx;
mod onnx_summary;
mod openvino;
mod openvino_rows;
mod plan;
mod rows;
mod saved_model;
mod source;
mod tensorflow;
mod torch;
mod trees;

use std::io::{self, Read, Seek};

use serde::{Deserialize, Serialize};

pub use gguf::GgufHeader;
pub use graph::OnnxGraph;
pub use graphdef::GraphDefWithBytes;
pub use onnx_summary::OnnxSummary;
pub use openvino::IrSummary;
pub use plan::{EnginePlanHeader, EnginePlanLayout};
pub use saved_model::{MetaGraphDef, SavedModelProto, SignatureDef};
pub use tensorflow::TENSORFLOW_TYPES;

use crate::source::FileRangeReader;

/// The format of a model file, as told by its contents. Its serialized name is the `kind` that `nereid inspect` shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FileFormat {
    #[serde(rename = "tensorrt_plan")]
    TensorRtPlan,
    Onnx,
    #[serde(rename = "torchscript")]
    TorchScript,
    AotiPackage,
    TorchExport,
    TorchCheckpoint,
    #[serde(rename = "openvino_ir")]
    OpenVinoIr,
    SavedModel,
    #[serde(rename = "graphdef")]
    GraphDef,
    #[serde(rename = "tflite")]
    TfLite,
    Gguf,
    #[serde(rename = "xgboost_binary")]
    XgBoostBinary,
    #[serde(rename = "xgboost_json")]
    XgBoostJson,
    #[serde(rename = "xgboost_ubj")]
    XgBoostUbj,
    #[serde(rename = "lightgbm")]
    LightGbm,
    TreeliteCheckpoint,
    Pickle,
    Keras,
    Safetensors,
    GitLfsPointer,
    Html,
    Archive,
    Empty,
    Unknown,
}

/// What a file's headers say about it.
#[derive(Clone, Debug)]
pub struct FileHeaderInspection {
    pub kind: FileFormat,
    pub plan: Option<EnginePlanHeader>,
    pub gguf: Option<GgufHeader>,
    /// Whether this is a TorchScript archive that Torch-TensorRT wrote.
    pub embeds_tensorrt: bool,
    /// What is wrong with the file, if it is a damaged file of its kind.
    pub damage: Option<String>,
}

impl From<FileFormat> for FileHeaderInspection {
    fn from(kind: FileFormat) -> Self {
        Self { kind, plan: None, gguf: None, embeds_tensorrt: false, damage: None }
    }
}

impl FileHeaderInspection {
    fn damaged(kind: FileFormat, damage: impl Into<String>) -> Self {
        Self { damage: Some(damage.into()), ..kind.into() }
    }
}

/// The magic numbers of gzip, bzip2, xz, zstd, 7z and RAR.
const ARCHIVES: [&[u8]; 6] = [b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"Rar!"];

pub fn inspect(file: impl Read + Seek) -> io::Result<FileHeaderInspection> {
    let mut source = FileRangeReader::new(file)?;
    let head = source.read(0, 512)?;
    if let Some(plan) = plan::inspect(&mut source)? {
        return Ok(plan);
    }
    if let Some(found) = trees::inspect(&head, &mut source)? {
        return Ok(found);
    }
    let text = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&head).trim_ascii_start().to_ascii_lowercase();
    let is_page = [&b"<!doctype html"[..], b"<html", b"<head", b"<?xml"].iter().any(|start| text.starts_with(start));
    Ok(match &head[..] {
        [] => FileFormat::Empty.into(),
        [b'G', b'G', b'U', b'F', ..] => inspect_gguf(source)?,
        [b'P', b'K', 3, 4, ..] => torch::inspect_zip(source.into_inner()),
        // Safetensors starts with a 64-bit length below 4 GiB, and then JSON.
        [_, _, _, _, 0, 0, 0, 0, b'{', b'"', ..] => FileFormat::Safetensors.into(),
        // A pickle starts with its protocol version. PyTorch's old format then has a number of ten bytes.
        [0x80, 2, 0x8a, 10, ..] => FileFormat::TorchCheckpoint.into(),
        // joblib compresses its pickles as bare zlib.
        [0x80, 2..=5, ..] | [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => FileFormat::Pickle.into(),
        _ if text.starts_with(b"version https://git-lfs") => FileFormat::GitLfsPointer.into(),
        [0x89, b'H', b'D', b'F', ..] => FileFormat::Keras.into(),
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => FileFormat::TfLite.into(),
        _ if text.starts_with(b"<") && text.windows(5).any(|tag| tag == b"<net ") => openvino::inspect(&mut source)?,
        _ if is_page => FileFormat::Html.into(),
        _ if ARCHIVES.iter().any(|magic| head.starts_with(magic)) || head.get(257..262) == Some(b"ustar") => {
            FileFormat::Archive.into()
        }
        _ => match tensorflow::inspect(&head, &mut source)? {
            Some(found) => found,
            None => onnx::inspect(&mut source)?.unwrap_or_else(|| FileFormat::Unknown.into()),
        },
    })
}

fn inspect_gguf(source: FileRangeReader<impl Read + Seek>) -> io::Result<FileHeaderInspection> {
    let size = source.size;
    match GgufHeader::read(source.into_inner(), size) {
        Ok(header) => Ok(FileHeaderInspection { gguf: Some(header), ..FileFormat::Gguf.into() }),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            Ok(FileHeaderInspection::damaged(FileFormat::Gguf, error.to_string()))
        }
        Err(error) => Err(error),
    }
}
