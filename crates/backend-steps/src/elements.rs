//! Converts between tensors and the Rust values that steps compute with.

use half::f16;
use nereid_status::Result;
use nereid_tensor::{DataType, Tensor, push_string};
use serde::Serialize;

pub(crate) const FLOATS: &[DataType] = &[DataType::Fp32, DataType::Fp16];
pub(crate) const INTEGERS: &[DataType] = &[DataType::Int64, DataType::Int32];
pub(crate) const STRINGS: &[DataType] = &[DataType::Bytes];

/// Reads a tensor as `f32`s. Its type must be one of [`FLOATS`].
pub(crate) fn read_floats(tensor: &Tensor) -> Vec<f32> {
    decode_floats(tensor.datatype(), tensor.data())
}

/// Like [`read_floats`], for some of a tensor's bytes.
pub(crate) fn decode_floats(datatype: DataType, data: &[u8]) -> Vec<f32> {
    match datatype {
        DataType::Fp16 => read(data, |bytes| f16::from_le_bytes(bytes).into()),
        _ => read(data, f32::from_le_bytes),
    }
}

/// Reads a tensor as `i64`s. Its type must be one of [`INTEGERS`].
pub(crate) fn read_integers(tensor: &Tensor) -> Vec<i64> {
    match tensor.datatype() {
        DataType::Int32 => read(tensor.data(), |bytes| i32::from_le_bytes(bytes).into()),
        _ => read(tensor.data(), i64::from_le_bytes),
    }
}

fn read<const N: usize, T>(data: &[u8], convert: impl Fn([u8; N]) -> T) -> Vec<T> {
    data.as_chunks().0.iter().map(|&bytes| convert(bytes)).collect()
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

/// Writes each of `rows` as JSON, in a tensor of one string for each.
pub(crate) fn write_json(rows: &[impl Serialize]) -> Result<Tensor> {
    let print = |row| serde_json::to_string(row).expect("a step's results have only strings and numbers");
    write_texts(&[rows.len()], rows.iter().map(print))
}

/// One row of a flat array. Unlike `chunks`, it allows a `width` of 0.
pub(crate) fn row_of<T>(values: &[T], row: usize, width: usize) -> &[T] {
    &values[row * width..][..width]
}
