use half::{bf16, f16};

use crate::{DataType, Tensor};

impl Tensor {
    /// Other values that a model should still accept, if these are floats. Each moves halfway to 0.5, so what was
    /// positive, a probability or an index still is one. Integers have no such change, since their range is unknown.
    pub fn perturbed(&self) -> Option<Self> {
        let data = match self.datatype() {
            DataType::Fp16 => {
                perturb(self.data(), |it| f16::from_le_bytes(it).into(), |it| f16::from_f64(it).to_le_bytes())
            }
            DataType::Bf16 => {
                perturb(self.data(), |it| bf16::from_le_bytes(it).into(), |it| bf16::from_f64(it).to_le_bytes())
            }
            DataType::Fp32 => perturb(self.data(), |it| f32::from_le_bytes(it).into(), |it| (it as f32).to_le_bytes()),
            DataType::Fp64 => perturb(self.data(), f64::from_le_bytes, f64::to_le_bytes),
            _ => return None,
        };
        Self::new(self.datatype(), self.shape(), data).ok().filter(|perturbed| perturbed != self)
    }
}

fn perturb<const N: usize>(data: &[u8], read: impl Fn([u8; N]) -> f64, write: impl Fn(f64) -> [u8; N]) -> Vec<u8> {
    data.as_chunks().0.iter().flat_map(|&element| write(read(element).midpoint(0.5))).collect()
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
}
