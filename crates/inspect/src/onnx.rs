//! Recognizes ONNX files. The format has no magic number, so this walks the top-level protobuf fields and skips their
//! contents.

use std::io::{self, Read, Seek};

use prost::encoding::{WireType, decode_key, decode_varint};

use crate::source::FileRangeReader;
use crate::{FileFormat, FileHeaderInspection};

const IR_VERSION: u32 = 1;
const MODEL_VERSION: u32 = 5;
const GRAPH: u32 = 7;
const OPSET: u32 = 8;
/// The most top-level fields to walk: far more than a model has, and few enough to be quick on any file.
const MAX_FIELDS: usize = 10_000;

pub(crate) fn inspect(source: &mut FileRangeReader<impl Read + Seek>) -> io::Result<Option<FileHeaderInspection>> {
    let mut at = 0u64;
    let mut has_graph = false;
    let mut has_opset = false;
    for _ in 0..MAX_FIELDS {
        if at >= source.size {
            break;
        }
        let Some((field, length)) = field(&source.read(at, 20)?).filter(|&(field, _)| at > 0 || field == IR_VERSION)
        else {
            return Ok(has_graph.then(|| {
                FileHeaderInspection::damaged(FileFormat::Onnx, format!("it is not ONNX from byte {at} on"))
            }));
        };
        has_graph |= field == GRAPH;
        has_opset |= field == OPSET;
        at = at.saturating_add(length);
    }
    Ok(has_graph.then(|| match source.size {
        size if at > size => FileHeaderInspection::damaged(
            FileFormat::Onnx,
            format!("it is cut off: it needs {at} bytes or more, and has {size}"),
        ),
        _ if !has_opset => FileHeaderInspection::damaged(FileFormat::Onnx, "it is cut off, or names no operator set"),
        _ => FileFormat::Onnx.into(),
    }))
}

/// The number and total length of the protobuf field at the start of `bytes`.
fn field(bytes: &[u8]) -> Option<(u32, u64)> {
    let mut rest = bytes;
    let (number, wire) = decode_key(&mut rest).ok()?;
    let value = decode_varint(&mut rest).ok()?;
    let header = (bytes.len() - rest.len()) as u64;
    match (number, wire) {
        (IR_VERSION | MODEL_VERSION, WireType::Varint) => Some((number, header)),
        (2..=4 | 6..64, WireType::LengthDelimited) => Some((number, header.saturating_add(value))),
        _ => None,
    }
}
