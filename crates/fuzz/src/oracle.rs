//! Test oracles that the targets share: reference readers of JSON and of elements, and the invariants of errors and
//! tensors.

use half::{bf16, f16};
use nereid_status::{ErrorCode, Result};
use nereid_tensor::{DataType, StringElementIter, Tensor};
use serde_json::Value;

/// Returns a parser's value, or `None` after asserting that its error is `InvalidArgument`.
pub(crate) fn accepted<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| assert_eq!(error.code, ErrorCode::InvalidArgument, "{error}")).ok()
}

/// Parses JSON with `serde_json`. `None` if it is invalid or repeats a key, since `serde_json` keeps only the last
/// value.
pub(crate) fn reference(json: &[u8]) -> Option<Value> {
    fn members(value: &Value) -> usize {
        match value {
            Value::Array(items) => items.iter().map(members).sum(),
            Value::Object(object) => object.len() + object.values().map(members).sum::<usize>(),
            _ => 0,
        }
    }
    let value = serde_json::from_slice(json).ok()?;
    let colons = outside_strings(json).filter(|&(byte, is_outside)| is_outside && byte == b':').count();
    (colons == members(&value)).then_some(value)
}

/// Asserts that accepted text is valid JSON, apart from the extra number spellings and byte order mark that Nereid
/// allows.
pub(crate) fn assert_json_structure(json: &[u8]) {
    let mut plain = Vec::new();
    let mut was_bare = false;
    for (byte, is_outside) in outside_strings(json.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(json)) {
        let is_bare = is_outside && (byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
        plain.extend(if is_bare { (!was_bare).then_some(b'0') } else { Some(byte) });
        was_bare = is_bare;
    }
    serde_json::from_slice::<Value>(&plain).expect("what was accepted is JSON");
}

fn outside_strings(json: &[u8]) -> impl Iterator<Item = (u8, bool)> {
    let mut is_inside = false;
    let mut is_escaped = false;
    json.iter().map(move |&byte| {
        is_inside ^= byte == b'"' && !is_escaped;
        is_escaped = is_inside && byte == b'\\' && !is_escaped;
        (byte, !is_inside)
    })
}

pub(crate) fn leaves(value: &Value) -> Vec<&Value> {
    value.as_array().map_or(vec![value], |items| items.iter().flat_map(leaves).collect())
}

/// A tensor element of any type, in a form that can be compared.
#[derive(Debug, PartialEq)]
pub(crate) enum ComparableElement<'a> {
    Integer(i128),
    Float(f64),
    /// A NaN, which unlike a float NaN compares equal to another.
    NaN,
    Bytes(&'a [u8]),
}

impl ComparableElement<'_> {
    pub(crate) fn float(value: impl Into<f64>) -> Self {
        Some(value.into()).filter(|value| !value.is_nan()).map_or(Self::NaN, Self::Float)
    }
}

/// Decodes a tensor's elements, asserting that they fill its shape and are aligned for their type.
pub(crate) fn elements(tensor: &Tensor) -> Vec<ComparableElement<'_>> {
    let data = &tensor.data()[..];
    macro_rules! each {
        ($type:ty, $element:expr) => {{
            let (chunks, rest) = data.as_chunks();
            assert!(rest.is_empty() && (data.is_empty() || data.as_ptr().cast::<$type>().is_aligned()));
            chunks.iter().map(|&bytes| $element(<$type>::from_le_bytes(bytes).into())).collect()
        }};
    }
    let elements: Vec<_> = match tensor.datatype() {
        DataType::Bool => data.iter().map(|&byte| ComparableElement::Integer([0, 1][usize::from(byte)])).collect(),
        DataType::Uint8 => each!(u8, ComparableElement::Integer),
        DataType::Uint16 => each!(u16, ComparableElement::Integer),
        DataType::Uint32 => each!(u32, ComparableElement::Integer),
        DataType::Uint64 => each!(u64, ComparableElement::Integer),
        DataType::Int8 => each!(i8, ComparableElement::Integer),
        DataType::Int16 => each!(i16, ComparableElement::Integer),
        DataType::Int32 => each!(i32, ComparableElement::Integer),
        DataType::Int64 => each!(i64, ComparableElement::Integer),
        DataType::Fp16 => each!(f16, |value: f64| ComparableElement::float(value)),
        DataType::Bf16 => each!(bf16, |value: f64| ComparableElement::float(value)),
        DataType::Fp32 => each!(f32, |value: f64| ComparableElement::float(value)),
        DataType::Fp64 => each!(f64, |value: f64| ComparableElement::float(value)),
        DataType::Bytes => StringElementIter::new(data).map(ComparableElement::Bytes).collect(),
    };
    assert_eq!(elements.len(), tensor.element_count());
    elements
}

/// Asserts that `tensor` holds the values that `serde_json` read, to its type's precision.
pub(crate) fn assert_holds(tensor: &Tensor, written: &[&Value]) {
    let (precision, least) = match tensor.datatype() {
        DataType::Fp16 => (f16::EPSILON.into(), f16::MIN_POSITIVE_SUBNORMAL.into()),
        DataType::Bf16 => (bf16::EPSILON.into(), bf16::MIN_POSITIVE_SUBNORMAL.into()),
        DataType::Fp32 => (f32::EPSILON.into(), f32::from_bits(1).into()),
        _ => (0.0, 0.0),
    };
    let elements = elements(tensor);
    assert_eq!(elements.len(), written.len());
    for (element, &written) in elements.iter().zip(written) {
        let agrees = match (element, written) {
            (&ComparableElement::Integer(ours), &Value::Bool(theirs)) => ours == i128::from(theirs),
            (&ComparableElement::Integer(ours), Value::Number(theirs)) => {
                theirs.as_i128().map_or(theirs.as_f64() == Some(ours as f64), |theirs| theirs == ours)
            }
            (&ComparableElement::Float(ours), Value::Number(theirs)) => {
                (ours - theirs.as_f64().unwrap()).abs() <= (ours.abs() * precision).max(least)
            }
            (&ComparableElement::Bytes(ours), Value::String(theirs)) => ours == theirs.as_bytes(),
            (&ComparableElement::Bytes(ours), Value::Object(theirs)) => {
                ours.len() == theirs["b64"].as_str().unwrap().trim_end_matches('=').len() * 3 / 4
            }
            _ => false,
        };
        assert!(agrees, "{written} was read as {element:?}");
    }
}

pub(crate) fn assert_same(read: &Tensor, written: &Tensor) {
    assert_eq!(
        (read.datatype(), read.shape(), elements(read)),
        (written.datatype(), written.shape(), elements(written))
    );
}
