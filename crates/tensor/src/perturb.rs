//! Derives tensors with other values but the same type and shape, as synthetic inputs for testing a model.

use half::{bf16, f16};

use crate::{DataType, StringElementIter, Tensor, push_string};

impl Tensor {
    /// A copy with each float moved halfway to 0.5, so that what was positive, a probability or an index still is one.
    /// `None` if nothing changes, and for other types, whose valid range is unknown.
    pub fn perturbed(&self) -> Option<Self> {
        self.map_floats(|value| value.midpoint(0.5)).filter(|perturbed| perturbed != self)
    }

    /// Applies `map` to each element. `None` unless the elements are floats.
    pub fn map_floats(&self, mut map: impl FnMut(f64) -> f64) -> Option<Self> {
        let data = match self.datatype() {
            DataType::Fp16 => self.map_elements(|it| f16::from_f64(map(f16::from_le_bytes(it).into())).to_le_bytes()),
            DataType::Bf16 => self.map_elements(|it| bf16::from_f64(map(bf16::from_le_bytes(it).into())).to_le_bytes()),
            DataType::Fp32 => self.map_elements(|it| (map(f32::from_le_bytes(it).into()) as f32).to_le_bytes()),
            DataType::Fp64 => self.map_elements(|it| map(f64::from_le_bytes(it)).to_le_bytes()),
            _ => return None,
        };
        Self::new(self.datatype(), self.shape(), data).ok()
    }

    /// Applies `map` to each element that is not negative. `map` must stay within the type's range. `None` unless the
    /// elements are integers or booleans.
    pub fn map_naturals(&self, map: impl Fn(u64) -> u64) -> Option<Self> {
        use DataType::*;
        let is_signed = match self.datatype() {
            Int8 | Int16 | Int32 | Int64 => true,
            Bool | Uint8 | Uint16 | Uint32 | Uint64 => false,
            _ => return None,
        };
        let size = self.datatype().size()?;
        let mut data = self.data().to_vec();
        for element in data.chunks_mut(size).filter(|element| !is_signed || element[size - 1] < 0x80) {
            let mut bytes = [0; 8];
            bytes[..size].copy_from_slice(element);
            element.copy_from_slice(&map(u64::from_le_bytes(bytes)).to_le_bytes()[..size]);
        }
        Self::new(self.datatype(), self.shape(), data).ok()
    }

    /// Applies `map` to each element. `None` unless the tensor is BYTES.
    pub fn map_strings(&self, map: impl Fn(&[u8]) -> Vec<u8>) -> Option<Self> {
        let mut data = Vec::new();
        for string in StringElementIter::new(Some(self).filter(|it| it.datatype() == DataType::Bytes)?.data()) {
            push_string(&mut data, &map(string)).ok()?;
        }
        Self::new(DataType::Bytes, self.shape(), data).ok()
    }

    fn map_elements<const N: usize>(&self, map: impl FnMut([u8; N]) -> [u8; N]) -> Vec<u8> {
        self.data().as_chunks().0.iter().copied().flat_map(map).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_move_halfway_to_a_half_and_integers_stay() {
        let floats =
            |values: [f32; 3]| Tensor::new(DataType::Fp32, &[3][..], values.map(f32::to_le_bytes).concat()).unwrap();
        assert_eq!(floats([0.0, 1.0, -3.5]).perturbed(), Some(floats([0.25, 0.75, -1.5])));
        assert_eq!(floats([0.5; 3]).perturbed(), None);
        assert_eq!(Tensor::new(DataType::Uint8, &[1][..], vec![9]).unwrap().perturbed(), None);
    }

    #[test]
    fn negative_integers_are_not_mapped() {
        let integers =
            |values: [i16; 3]| Tensor::new(DataType::Int16, &[3][..], values.map(i16::to_le_bytes).concat()).unwrap();
        assert_eq!(integers([-100, 0, 600]).map_naturals(|value| value / 2), Some(integers([-100, 0, 300])));
    }
}
