//! Converts between tensors and the Rust values that steps compute with.

use half::f16;
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, StringElementIter, Tensor, push_string};

pub(crate) const FLOATS: &[DataType] = &[DataType::Fp32, DataType::Fp16];
pub(crate) const INTEGERS: &[DataType] = &[DataType::Int64, DataType::Int32];
pub(crate) const STRINGS: &[DataType] = &[DataType::Bytes];

/// Reads a tensor as `f32`s. Its type must be one of [`FLOATS`].
pub(crate) fn read_floats(tensor: &Tensor) -> Vec<f32> {
    match tensor.datatype() {
        DataType::Fp16 => read(tensor, |bytes| f16::from_le_bytes(bytes).into()),
        _ => read(tensor, f32::from_le_bytes),
    }
}

/// Reads a tensor as `i64`s. Its type must be one of [`INTEGERS`].
pub(crate) fn read_integers(tensor: &Tensor) -> Vec<i64> {
    match tensor.datatype() {
        DataType::Int32 => read(tensor, |bytes| i32::from_le_bytes(bytes).into()),
        _ => read(tensor, i64::from_le_bytes),
    }
}

fn read<const N: usize, T>(tensor: &Tensor, convert: impl Fn([u8; N]) -> T) -> Vec<T> {
    tensor.data().as_chunks().0.iter().map(|&bytes| convert(bytes)).collect()
}

pub(crate) fn read_texts<'a>(name: &str, tensor: &'a Tensor) -> Result<Vec<&'a str>> {
    let decode = |(row, bytes)| {
        str::from_utf8(bytes).map_err(|error| Error::invalid(format!("row {row} of '{name}' is not text: {error}")))
    };
    StringElementIter::new(tensor.data()).enumerate().map(decode).collect()
}

pub(crate) fn write_floats(datatype: DataType, shape: &[usize], values: &[f32]) -> Result<Tensor> {
    let data = match datatype {
        DataType::Fp16 => write(values.iter(), |&value| f16::from_f32(value).to_le_bytes()),
        _ => write(values.iter(), |value| value.to_le_bytes()),
    };
    Tensor::new(datatype, shape, data)
}

pub(crate) fn write_integers(datatype: DataType, shape: &[usize], values: impl Iterator<Item = i64>) -> Result<Tensor> {
    let data = match datatype {
        DataType::Int32 => write(values, |value| (value as i32).to_le_bytes()),
        _ => write(values, i64::to_le_bytes),
    };
    Tensor::new(datatype, shape, data)
}

fn write<const N: usize, T>(values: impl Iterator<Item = T>, convert: impl Fn(T) -> [u8; N]) -> Vec<u8> {
    values.map(convert).collect::<Vec<_>>().into_flattened()
}

pub(crate) fn write_texts(shape: &[usize], mut texts: impl Iterator<Item = impl AsRef<str>>) -> Result<Tensor> {
    let mut data = Vec::new();
    texts.try_for_each(|text| push_string(&mut data, text.as_ref().as_bytes()))?;
    Tensor::new(DataType::Bytes, shape, data)
}

/// One row of a flat array. Unlike `chunks`, it allows a `width` of 0.
pub(crate) fn row_of<T>(values: &[T], row: usize, width: usize) -> &[T] {
    &values[row * width..][..width]
}
