//! Recognizes TensorFlow's files. They have no magic number, so they are told by their first fields.

use std::fs;
use std::io::{self, Read, Seek};
use std::path::Path;

use nereid_backend::DeclaredTensor;
use nereid_status::{Error, Result};
use nereid_tensor::{Bytes, DataType};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};

use crate::source::FileRangeReader;
use crate::{FileFormat, FileHeaderInspection};

/// The data types, by their TensorFlow numbers.
pub const TENSORFLOW_TYPES: [(i32, DataType); 14] = {
    use DataType::*;
    [
        (1, Fp32),
        (2, Fp64),
        (3, Int32),
        (4, Uint8),
        (5, Int16),
        (6, Int8),
        (7, Bytes),
        (9, Int64),
        (10, Bool),
        (14, Bf16),
        (17, Uint16),
        (19, Fp16),
        (22, Uint32),
        (23, Uint64),
    ]
};

/// The most fields to walk, which keeps this quick on any file. A file that is cut off later fails when its graph is
/// read.
const MAX_FIELDS: usize = 10_000;

pub(crate) fn inspect(
    head: &[u8],
    source: &mut FileRangeReader<impl Read + Seek>,
) -> io::Result<Option<FileHeaderInspection>> {
    let (kind, mut at) = match head {
        // Schema version 1, and a meta graph. ONNX would begin so only with an IR version that was never released.
        [0x08, 1, 0x12, ..] => (FileFormat::SavedModel, 2),
        _ if begins_with_node(head) => (FileFormat::GraphDef, 0),
        _ => return Ok(None),
    };
    for _ in 0..MAX_FIELDS {
        if at >= source.size {
            break;
        }
        let bytes = source.read(at, 20)?;
        let mut rest = &bytes[..];
        let length = match (decode_key(&mut rest), decode_varint(&mut rest)) {
            (Ok((1..=5, WireType::LengthDelimited)), Ok(length)) => length,
            (Ok((3, WireType::Varint)), Ok(_)) => 0,
            _ => return Ok(Some(FileHeaderInspection::damaged(kind, format!("it makes no sense from byte {at} on")))),
        };
        at = at.saturating_add((bytes.len() - rest.len()) as u64).saturating_add(length);
    }
    Ok(Some(match source.size {
        size if at > size => {
            FileHeaderInspection::damaged(kind, format!("it is cut off: it needs {at} bytes or more, and has {size}"))
        }
        _ => kind.into(),
    }))
}

/// Whether `head` starts like a GraphDef: with a node that has a name and then an operator.
fn begins_with_node(mut head: &[u8]) -> bool {
    fn length_of(field: u32, rest: &mut &[u8]) -> Option<usize> {
        decode_key(rest).ok().filter(|&key| key == (field, WireType::LengthDelimited))?;
        decode_varint(rest).ok()?.try_into().ok()
    }
    let mut operator = || {
        length_of(1, &mut head)?;
        let name = length_of(1, &mut head)?;
        head = head.get(name..)?;
        let length = length_of(2, &mut head)?;
        head.get(..length)
    };
    operator().is_some_and(|name| name.first().is_some_and(u8::is_ascii_uppercase) && name.is_ascii())
}

pub(crate) fn read_file(file: &Path) -> Result<Bytes> {
    fs::read(file).map(Bytes::from).map_err(|error| Error::invalid(format!("cannot read {}: {error}", file.display())))
}

pub(crate) fn decode<M: Message + Default>(bytes: Bytes) -> Result<M> {
    M::decode(bytes)
        .map_err(|error| Error::invalid(format!("its graph is damaged: {error}")).with_reason("graph-damaged"))
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TensorShape {
    #[prost(message, repeated, tag = "2")]
    axes: Vec<Axis>,
    #[prost(bool, tag = "3")]
    unknown_rank: bool,
}

#[derive(Clone, PartialEq, Message)]
struct Axis {
    #[prost(int64, tag = "1")]
    size: i64,
}

impl TensorShape {
    /// The size of each axis, or `None` if not even the rank is known.
    pub(crate) fn sizes(&self) -> Option<Vec<i64>> {
        (!self.unknown_rank).then(|| self.axes.iter().map(|axis| axis.size).collect())
    }
}

pub(crate) fn declare(name: &str, number: i32, shape: Option<&TensorShape>) -> DeclaredTensor {
    DeclaredTensor {
        name: name.into(),
        datatype: TENSORFLOW_TYPES.iter().find(|known| known.0 == number).map(|known| known.1),
        dims: shape
            .and_then(TensorShape::sizes)
            .map(|sizes| sizes.into_iter().map(|size| size.try_into().ok()).collect()),
        ..DeclaredTensor::default()
    }
}
