use crate::tensor::byte_length;
use crate::{Shape, Tensor};

impl Tensor {
    /// Truncates `axis` to `length`, or pads it with `element`, which is one element's bytes.
    ///
    /// # Panics
    /// If there is no such axis, or if it must be filled and `element` is not one element.
    pub fn resized(&self, axis: usize, length: usize, element: &[u8]) -> Self {
        let datatype = self.datatype();
        let old = self.shape()[axis];
        if old == length {
            return self.clone();
        }
        let runs: usize = self.shape()[..axis].iter().product();
        let inner: usize = self.shape()[axis + 1..].iter().product();
        let filling = element.repeat(length.saturating_sub(old) * inner);
        let mut rest = &self.data()[..];
        let mut data = Vec::with_capacity(runs * length * inner * datatype.size().unwrap_or(4));
        for _ in 0..runs {
            data.extend_from_slice(&rest[..byte_length(datatype, rest, old.min(length) * inner)]);
            data.extend_from_slice(&filling);
            rest = &rest[byte_length(datatype, rest, old * inner)..];
        }
        let mut shape = Shape::from(self.shape());
        shape[axis] = length;
        Self::new(datatype, shape, data).expect("the padding is one element")
    }

    /// Pads `axis` to `length` with zeros, or with empty strings.
    pub fn zero_padded(&self, axis: usize, length: usize) -> Self {
        self.resized(axis, length, &[0; 8][..self.datatype().size().unwrap_or(size_of::<u32>())])
    }
}

#[cfg(test)]
mod tests {
    use crate::{DataType, Tensor};

    #[test]
    fn a_middle_axis_grows_and_shrinks() {
        let tensor = Tensor::new(DataType::Uint8, &[2, 1, 2][..], vec![1, 2, 3, 4]).unwrap();
        let padded = tensor.resized(1, 2, &[9]);
        assert_eq!((padded.shape(), &padded.data()[..]), (&[2, 2, 2][..], &[1, 2, 9, 9, 3, 4, 9, 9][..]));
        assert_eq!(padded.resized(1, 1, &[]), tensor);
    }

    #[test]
    fn strings_do_too() {
        let tensor = Tensor::new(DataType::Bytes, &[2, 1][..], &b"\x01\0\0\0a\x02\0\0\0bc"[..]).unwrap();
        let padded = tensor.resized(1, 2, &[0; 4]);
        assert_eq!(padded.data(), &b"\x01\0\0\0a\0\0\0\0\x02\0\0\0bc\0\0\0\0"[..]);
        assert_eq!(padded.resized(1, 1, &[]), tensor);
    }
}
