//! The few fields of ONNX's protobuf that serving needs.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use nereid_backend::{DeclaredTensor, Signature};
use nereid_tensor::{Bytes, DataType};
use prost::Message;

/// The data types, by their ONNX numbers.
const DATATYPES: [(i32, DataType); 14] = {
    use DataType::*;
    [
        (1, Fp32),
        (2, Uint8),
        (3, Int8),
        (4, Uint16),
        (5, Int16),
        (6, Int32),
        (7, Int64),
        (8, Bytes),
        (9, Bool),
        (10, Fp16),
        (11, Fp64),
        (12, Uint32),
        (13, Uint64),
        (16, Bf16),
    ]
};

const INT64: i32 = 7;
/// The most values that a shape or a list of axes may have.
pub(crate) const MAX_RANK: usize = 32;

#[derive(Message)]
struct OnnxModelProto {
    #[prost(message, tag = "7")]
    graph: Option<OnnxGraph>,
    #[prost(message, repeated, tag = "14")]
    metadata: Vec<OnnxMetadataEntry>,
    #[prost(message, repeated, tag = "25")]
    functions: Vec<OnnxFunction>,
}

/// A key and a value that the exporter stored. They are bytes, so that a bad one does not make the graph unreadable.
#[derive(Clone, Message)]
pub(crate) struct OnnxMetadataEntry {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

#[derive(Clone, Message)]
pub(crate) struct OnnxFunction {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(string, repeated, tag = "4")]
    pub(crate) inputs: Vec<String>,
    #[prost(string, repeated, tag = "5")]
    pub(crate) outputs: Vec<String>,
    #[prost(message, repeated, tag = "7")]
    pub(crate) nodes: Vec<OnnxNode>,
    #[prost(string, tag = "10")]
    pub(crate) domain: String,
}

#[derive(Clone, Message)]
pub struct OnnxGraph {
    /// The graph's nodes, in topological order.
    #[prost(message, repeated, tag = "1")]
    pub(crate) nodes: Vec<OnnxNode>,
    #[prost(message, repeated, tag = "5")]
    pub(crate) initializers: Vec<OnnxTensorProto>,
    #[prost(message, repeated, tag = "11")]
    pub(crate) inputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    pub(crate) outputs: Vec<ValueInfo>,
    /// The model's functions, which [`OnnxGraph::read`] moves here. ONNX has no field with this number.
    #[prost(message, repeated, tag = "1000")]
    pub(crate) functions: Vec<OnnxFunction>,
    /// The model's metadata, which is moved here as its functions are.
    #[prost(message, repeated, tag = "1001")]
    pub(crate) metadata: Vec<OnnxMetadataEntry>,
}

#[derive(Clone, Message)]
pub(crate) struct OnnxNode {
    #[prost(string, repeated, tag = "1")]
    pub(crate) inputs: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub(crate) outputs: Vec<String>,
    #[prost(string, tag = "4")]
    pub(crate) operator: String,
    #[prost(message, repeated, tag = "5")]
    pub(crate) attributes: Vec<OnnxAttribute>,
    #[prost(string, tag = "7")]
    pub(crate) domain: String,
}

#[derive(Clone, Message)]
pub(crate) struct OnnxAttribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int64, tag = "3")]
    integer: i64,
    #[prost(int64, repeated, tag = "8")]
    integers: Vec<i64>,
    #[prost(message, tag = "5")]
    constant: Option<OnnxTensorProto>,
    #[prost(message, tag = "6")]
    pub(crate) body: Option<OnnxGraph>,
}

#[derive(Clone, Message)]
pub(crate) struct OnnxTensorProto {
    #[prost(int64, repeated, tag = "1")]
    pub(crate) dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub(crate) element: i32,
    #[prost(int32, repeated, tag = "5")]
    int32_data: Vec<i32>,
    #[prost(int64, repeated, tag = "7")]
    int64_data: Vec<i64>,
    #[prost(string, tag = "8")]
    pub(crate) name: String,
    /// The tensor's bytes, as a slice of the file's buffer rather than a copy.
    #[prost(bytes = "bytes", tag = "9")]
    raw_data: Bytes,
    #[prost(message, repeated, tag = "13")]
    external: Vec<KeyValue>,
}

#[derive(Clone, Message)]
struct KeyValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Clone, Message)]
pub(crate) struct ValueInfo {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(message, tag = "2")]
    kind: Option<ValueType>,
}

#[derive(Clone, Message)]
struct ValueType {
    #[prost(message, tag = "1")]
    tensor: Option<TensorType>,
}

#[derive(Clone, Message)]
struct TensorType {
    #[prost(int32, tag = "1")]
    element: i32,
    #[prost(message, tag = "2")]
    shape: Option<OnnxShape>,
}

#[derive(Clone, Message)]
struct OnnxShape {
    #[prost(message, repeated, tag = "1")]
    axes: Vec<OnnxDimension>,
}

#[derive(Clone, Message)]
struct OnnxDimension {
    #[prost(int64, optional, tag = "1")]
    size: Option<i64>,
    #[prost(string, tag = "2")]
    name: String,
}

impl OnnxGraph {
    /// Reads a model's graph. `None` unless the file is complete ONNX, so also for ONNX Runtime's own format.
    pub fn read(file: &Path) -> Option<Self> {
        let OnnxModelProto { graph, metadata, functions } =
            OnnxModelProto::decode(Bytes::from(fs::read(file).ok()?)).ok()?;
        Some(Self { functions, metadata, ..graph? })
    }

    /// The keys and values that the exporter stored, such as a YOLO model's class names.
    pub fn metadata(&self) -> impl Iterator<Item = (String, String)> {
        let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
        self.metadata.iter().map(move |entry| (text(&entry.key), text(&entry.value)))
    }

    /// The inputs and outputs as the file states them, without the shapes that a runtime would infer.
    pub fn signature(&self) -> Signature {
        let declare = |value: &ValueInfo| {
            let tensor = value.kind.as_ref().and_then(|kind| kind.tensor.as_ref());
            let axes = tensor.and_then(|tensor| tensor.shape.as_ref()).map(|shape| &shape.axes);
            DeclaredTensor {
                name: value.name.clone(),
                datatype: tensor.and_then(|tensor| Some(DATATYPES.iter().find(|known| known.0 == tensor.element)?.1)),
                dims: axes.map(|axes| axes.iter().map(|axis| axis.size?.try_into().ok()).collect()),
                axis_names: axes.into_iter().flatten().map(|axis| axis.name.clone()).collect(),
                optional: self.initializers.iter().any(|weights| weights.name == value.name),
                ..DeclaredTensor::default()
            }
        };
        let inputs = self.inputs.iter().map(declare).collect();
        let outputs = self.outputs.iter().map(declare).collect();
        Signature { inputs, outputs, max_batch_size: None }
    }

    /// Whether a node has one of these operators, in a branch or a loop too.
    pub(crate) fn uses_any(&self, operators: &[&str]) -> bool {
        self.nodes.iter().any(|node| {
            let mut bodies = node.attributes.iter().filter_map(|attribute| attribute.body.as_ref());
            operators.contains(&&*node.operator) || bodies.any(|body| body.uses_any(operators))
        })
    }

    /// The files that hold external weights, relative to the model's folder, each with its minimum size.
    pub fn external_files(&self) -> BTreeMap<String, u64> {
        let attributes = || self.nodes.iter().flat_map(|node| &node.attributes);
        let weights = self.initializers.iter().chain(attributes().filter_map(|attribute| attribute.constant.as_ref()));
        let nested = attributes().filter_map(|attribute| attribute.body.as_ref()).flat_map(Self::external_files);
        let mut files = BTreeMap::new();
        for (file, end) in weights.filter_map(OnnxTensorProto::external_extent).chain(nested) {
            let size = files.entry(file).or_default();
            *size = end.max(*size);
        }
        files
    }
}

impl OnnxNode {
    pub(crate) fn integer(&self, attribute: &str) -> Option<i64> {
        Some(self.attributes.iter().find(|it| it.name == attribute)?.integer)
    }

    pub(crate) fn integers(&self, attribute: &str) -> Option<&[i64]> {
        Some(&self.attributes.iter().find(|it| it.name == attribute)?.integers)
    }

    pub(crate) fn tensor(&self, attribute: &str) -> Option<&OnnxTensorProto> {
        self.attributes.iter().find(|it| it.name == attribute)?.constant.as_ref()
    }

    /// The tensor that a `Constant` gives.
    pub(crate) fn constant(&self) -> Option<&OnnxTensorProto> {
        self.attributes.first().filter(|_| self.operator == "Constant")?.constant.as_ref()
    }
}

impl OnnxAttribute {
    /// An attribute that reads both as the list and as its first value.
    pub(crate) fn integers(name: &str, integers: Vec<i64>) -> Self {
        Self { name: name.into(), integer: integers.first().copied().unwrap_or_default(), integers, ..Self::default() }
    }
}

impl ValueInfo {
    pub(crate) fn named(name: &str) -> Self {
        Self { name: name.into(), kind: None }
    }

    /// The ONNX number of the element type, if this is a tensor with a stated type.
    pub(crate) fn element_type(&self) -> Option<i32> {
        Some(self.kind.as_ref()?.tensor.as_ref()?.element).filter(|&number| number != 0)
    }
}

impl OnnxTensorProto {
    /// A constant of another format, with its values if they are a few integers.
    pub(crate) fn described(name: String, dims: Vec<i64>, integers: Option<Vec<i64>>) -> Self {
        let element = if integers.is_some() { INT64 } else { 0 };
        Self { name, dims, element, int64_data: integers.unwrap_or_default(), ..Self::default() }
    }

    /// Whether this integer tensor may contain 0 or -1. One that is stored in another file is assumed to.
    pub(crate) fn may_hold_zero_or_minus_one(&self) -> bool {
        let width = match self.element {
            2 | 3 => 1,
            4 | 5 => 2,
            6 | 12 => 4,
            _ => 8,
        };
        let is_all = |element: &[u8], byte: u8| element.iter().all(|&other| other == byte);
        !self.external.is_empty()
            || self.raw_data.chunks(width).any(|element| is_all(element, 0) || is_all(element, 0xff))
            || self.int32_data.iter().any(|value| matches!(value, 0 | -1))
            || self.int64_data.iter().any(|value| matches!(value, 0 | -1))
    }

    /// The values of an INT64 tensor that is small enough to be a shape or a list of axes.
    pub(crate) fn integers(&self) -> Option<Vec<i64>> {
        let raw = self.raw_data.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes));
        let values: Vec<i64> = raw.chain(self.int64_data.iter().copied()).take(MAX_RANK + 1).collect();
        (self.element == INT64 && self.external.is_empty() && values.len() <= MAX_RANK).then_some(values)
    }

    /// The external file that holds this tensor, and the offset at which its data ends.
    fn external_extent(&self) -> Option<(String, u64)> {
        let value = |key: &str| self.external.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
        let number = |key| value(key).and_then(|text| text.parse().ok()).unwrap_or(0u64);
        Some((value("location")?.clone(), number("offset").saturating_add(number("length"))))
    }
}
