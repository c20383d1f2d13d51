use bytes::Bytes;
use nereid_status::{Error, Result};

use crate::{DataType, DeviceBufferSlice, Shape, StringElementIter, element_count, show_shape};

/// Immutable row-major data that matches its type and shape and is aligned for its type. Clones share the data.
///
/// Between two steps of an ensemble the data may be on a GPU. Only models that accept such tensors are given any.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    datatype: DataType,
    shape: Shape,
    /// The data in host memory. Empty if the tensor is on a GPU.
    data: Bytes,
    on_device: Option<Box<DeviceBufferSlice>>,
}

impl Tensor {
    /// Makes a tensor, checking `data` against the type and shape. The data is copied only if it is misaligned, or has
    /// booleans other than 0 and 1.
    pub fn new(datatype: DataType, shape: impl Into<Shape>, data: impl Into<Bytes>) -> Result<Self> {
        let shape = shape.into();
        let data = data.into();
        let count = element_count(&shape)?;
        let Some(size) = datatype.size() else {
            check_strings(&data, count)?;
            return Ok(Self { datatype, shape, data, on_device: None });
        };
        let expected = count as u128 * size as u128;
        if expected != data.len() as u128 {
            return Err(Error::invalid(format!(
                "byte size mismatch for {datatype} of shape {}. Expected {expected}, got {}",
                show_shape(&shape),
                data.len()
            )));
        }
        // In a C++ runtime, a boolean other than 0 or 1 is undefined behaviour.
        if datatype == DataType::Bool && data.iter().any(|&byte| byte > 1) {
            let data = data.iter().map(|&byte| u8::from(byte != 0)).collect();
            return Ok(Self { datatype, shape, data, on_device: None });
        }
        Ok(Self { datatype, shape, data: aligned(data, size), on_device: None })
    }

    /// Like [`Tensor::new`], but ignores any bytes after the last element.
    pub fn from_prefix(datatype: DataType, shape: Shape, mut data: Bytes) -> Result<Self> {
        data.truncate(byte_length(datatype, &data, element_count(&shape)?));
        Self::new(datatype, shape, data)
    }

    /// Makes a tensor whose data is on a GPU. `span` must hold exactly its elements, and the type must not be BYTES.
    pub fn from_device(datatype: DataType, shape: Shape, span: DeviceBufferSlice) -> Self {
        Self { datatype, shape, data: Bytes::new(), on_device: Some(Box::new(span)) }
    }

    pub fn on_device(&self) -> Option<&DeviceBufferSlice> {
        self.on_device.as_deref()
    }

    /// Returns the tensor with its data on the host. If it is on a GPU, this waits for a copy.
    pub fn into_host(self) -> Result<Self> {
        match self.on_device {
            Some(span) => Self::new(self.datatype, self.shape, span.store.download(span.addresses)?),
            None => Ok(self),
        }
    }

    pub fn byte_size(&self) -> usize {
        self.on_device().map_or(self.data.len(), |span| span.addresses.len())
    }

    pub fn datatype(&self) -> DataType {
        self.datatype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// # Panics
    /// If it is on a device.
    pub fn data(&self) -> &Bytes {
        assert!(self.on_device.is_none(), "the tensor is on a device");
        &self.data
    }

    pub fn element_count(&self) -> usize {
        self.shape.iter().product()
    }

    /// Copies the tensor, so that it no longer shares a buffer with others.
    pub fn deep_copy(&self) -> Self {
        let data = aligned(Bytes::copy_from_slice(self.data()), self.datatype.size().unwrap_or(1));
        Self { data, ..self.clone() }
    }

    /// The same elements under another shape.
    pub fn reshaped(self, shape: Shape) -> Result<Self> {
        if element_count(&shape)? != self.element_count() {
            let from = show_shape(&self.shape);
            let to = show_shape(&shape);
            return Err(Error::invalid(format!("shape {from} cannot be reshaped to {to}")));
        }
        Ok(Self { shape, ..self })
    }

    /// Splits the first axis into parts of `rows` rows each, without copying. `None` unless `rows` add up to that axis.
    pub fn split_rows(&self, rows: &[usize]) -> Option<Vec<Self>> {
        let (&total, row_shape) = self.shape.split_first()?;
        if rows.iter().sum::<usize>() != total {
            return None;
        }
        let per_row: usize = row_shape.iter().product();
        let mut at = 0;
        let cut = |&count: &usize| {
            let start = at;
            at += byte_length(self.datatype, self.data.get(at..).unwrap_or_default(), count * per_row);
            let mut shape = self.shape.clone();
            shape[0] = count;
            let Some(DeviceBufferSlice { addresses, store }) = self.on_device() else {
                return Self { datatype: self.datatype, shape, data: self.data.slice(start..at), on_device: None };
            };
            let addresses = addresses.start + start..addresses.start + at;
            Self::from_device(self.datatype, shape, DeviceBufferSlice { addresses, store: store.clone() })
        };
        Some(rows.iter().map(cut).collect())
    }
}

/// How many bytes the first `count` elements of `data` take.
pub(crate) fn byte_length(datatype: DataType, data: &[u8], count: usize) -> usize {
    match datatype.size() {
        Some(size) => count.saturating_mul(size),
        None => StringElementIter::new(data).take(count).map(|element| size_of::<u32>() + element.len()).sum(),
    }
}

fn check_strings(data: &[u8], expected: usize) -> Result<()> {
    let mut strings = StringElementIter::new(data);
    let found = strings.by_ref().count();
    match strings.rest().len() {
        0 if found == expected => Ok(()),
        0 => Err(Error::invalid(format!("expected {expected} string elements, got {found}"))),
        stray => Err(Error::invalid(format!(
            "expected {expected} string elements, got {found} and {stray} more bytes; \
             in binary form each element follows its length as 4 little-endian bytes"
        ))),
    }
}

fn aligned(data: Bytes, alignment: usize) -> Bytes {
    if data.is_empty() || data.as_ptr().addr().is_multiple_of(alignment) {
        return data;
    }
    let mut copy = Vec::<u8>::with_capacity(data.len() + alignment);
    let offset = copy.as_ptr().addr().wrapping_neg() % alignment;
    copy.resize(offset, 0);
    copy.extend_from_slice(&data);
    Bytes::from(copy).slice(offset..)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn misaligned_data_is_moved_and_kept() {
        let body = Bytes::from((0..16).collect::<Vec<u8>>());
        for start in 0..8 {
            let tensor = Tensor::new(DataType::Int64, &[1][..], body.slice(start..start + 8)).unwrap();
            assert_eq!(tensor.data().as_ptr().addr() % 8, 0);
            assert_eq!(tensor.data(), &body[start..start + 8]);
        }
    }

    #[test]
    fn strings_split_at_element_boundaries() {
        let tensor = Tensor::new(DataType::Bytes, &[3][..], &b"\x01\0\0\0a\0\0\0\0\x02\0\0\0bc"[..]).unwrap();
        let parts = tensor.split_rows(&[2, 1]).unwrap();
        assert_eq!(parts[0].data(), &b"\x01\0\0\0a\0\0\0\0"[..]);
        assert_eq!(parts[1].data(), &b"\x02\0\0\0bc"[..]);
        assert_eq!(tensor.split_rows(&[1, 1]), None);
    }

    #[test]
    fn sizes_that_overflow_are_refused() {
        assert!(Tensor::new(DataType::Fp32, &[1 << 62][..], Bytes::new()).is_err());
        assert!(Tensor::new(DataType::Uint8, &[0, 1 << 40, 1 << 40][..], Bytes::new()).is_err());
    }

    #[test]
    fn booleans_become_zero_or_one() {
        let tensor = Tensor::new(DataType::Bool, &[3][..], vec![0, 1, 255]).unwrap();
        assert_eq!(tensor.data(), &[0, 1, 1][..]);
    }
}
