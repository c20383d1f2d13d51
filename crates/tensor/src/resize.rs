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

    /// Concatenates the rows of `pieces`, each padded on axis 1 to `length` with zeros or empty strings. `None` if they
    /// differ in type or on a later axis, or one is longer than that.
    pub fn concat_zero_padded(pieces: &[Self], length: usize) -> Option<Self> {
        let first = pieces.first()?;
        let datatype = first.datatype();
        let inner_shape = first.shape().get(2..)?;
        let inner: usize = inner_shape.iter().product();
        let zero_size = datatype.size().unwrap_or(size_of::<u32>());
        let rows: usize = pieces.iter().filter_map(|piece| piece.shape().first()).sum();
        let mut data = Vec::with_capacity(rows * length * inner * zero_size);
        for piece in pieces {
            let &[piece_rows, own_length, ref own_inner @ ..] = piece.shape() else { return None };
            let fits = piece.datatype() == datatype && own_inner == inner_shape;
            let missing = length.checked_sub(own_length).filter(|_| fits)?;
            let mut rest = &piece.data()[..];
            for _ in 0..piece_rows {
                let (row, after) = rest.split_at(byte_length(datatype, rest, own_length * inner));
                data.extend_from_slice(row);
                data.resize(data.len() + missing * inner * zero_size, 0);
                rest = after;
            }
        }
        Self::new(datatype, &[&[rows, length], inner_shape].concat()[..], data).ok()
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
    fn rows_of_different_lengths_are_concatenated_with_zeros() {
        let long = Tensor::new(DataType::Uint8, &[1, 2, 2][..], vec![1, 2, 3, 4]).unwrap();
        let short = Tensor::new(DataType::Uint8, &[2, 1, 2][..], vec![5, 6, 7, 8]).unwrap();
        let joined = Tensor::concat_zero_padded(&[long.clone(), short], 2).unwrap();
        assert_eq!((joined.shape(), &joined.data()[..]), (&[3, 2, 2][..], &[1, 2, 3, 4, 5, 6, 0, 0, 7, 8, 0, 0][..]));
        assert_eq!(Tensor::concat_zero_padded(&[long], 1), None);
    }

    #[test]
    fn strings_do_too() {
        let tensor = Tensor::new(DataType::Bytes, &[2, 1][..], &b"\x01\0\0\0a\x02\0\0\0bc"[..]).unwrap();
        let padded = tensor.resized(1, 2, &[0; 4]);
        assert_eq!(padded.data(), &b"\x01\0\0\0a\0\0\0\0\x02\0\0\0bc\0\0\0\0"[..]);
        assert_eq!(padded.resized(1, 1, &[]), tensor);
    }
}
