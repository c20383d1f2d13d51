use half::{bf16, f16};

use crate::{DataType, Tensor};

/// A floor on the magnitude that a relative tolerance applies to, for outputs that are zero but for rounding.
const ROUNDED_ZERO: f64 = 0.01;

impl Tensor {
    /// Whether `other`, from a second run, differs by more than rounding explains. For floats, `tolerance` is relative
    /// to this tensor's norm. For other types it is the share of elements that may differ, as an argmax's can.
    pub fn differs_from(&self, other: &Self, tolerance: f64) -> bool {
        let a = self.data();
        let b = other.data();
        match self.datatype() {
            _ if self.datatype() != other.datatype() || a.len() != b.len() => true,
            DataType::Fp16 => floats_differ(a, b, tolerance, |bytes| f16::from_le_bytes(bytes).into()),
            DataType::Bf16 => floats_differ(a, b, tolerance, |bytes| bf16::from_le_bytes(bytes).into()),
            DataType::Fp32 => floats_differ(a, b, tolerance, |bytes| f32::from_le_bytes(bytes).into()),
            DataType::Fp64 => floats_differ(a, b, tolerance, f64::from_le_bytes),
            other => other.size().map_or(a != b, |size| {
                let unequal = a.chunks(size).zip(b.chunks(size)).filter(|(a, b)| a != b).count();
                unequal as f64 > tolerance * self.element_count() as f64
            }),
        }
    }

    /// Like [`Tensor::differs_from`], but the tolerance is relative to each float's own magnitude, or to the median if
    /// that is larger. A few huge elements, such as masked logits, would hide the others in a norm.
    pub fn differs_anywhere_from(&self, other: &Self, tolerance: f64) -> bool {
        let Some((own, others)) = self.floats().zip(other.floats()).filter(|(a, b)| a.len() == b.len()) else {
            return self.differs_from(other, tolerance);
        };
        let mut sizes: Vec<f64> = own.iter().map(|value| value.abs()).filter(|size| size.is_normal()).collect();
        sizes.sort_unstable_by(f64::total_cmp);
        let floor = sizes.get(sizes.len().saturating_sub(1) / 2).map_or(0.0, |median| *median) + ROUNDED_ZERO;
        own.iter().zip(others).any(|(&a, b)| {
            a.is_finite() != b.is_finite() || (a.is_finite() && (a - b).abs() > tolerance * a.abs().max(floor))
        })
    }

    fn floats(&self) -> Option<Vec<f64>> {
        let mut values = Vec::new();
        self.map_floats(|value| {
            values.push(value);
            value
        })?;
        Some(values)
    }
}

fn floats_differ<const N: usize>(a: &[u8], b: &[u8], tolerance: f64, read: impl Fn([u8; N]) -> f64) -> bool {
    let mut error = 0.0;
    let mut norm = 0.0;
    for (a, b) in a.as_chunks().0.iter().zip(b.as_chunks().0).map(|(&a, &b)| (read(a), read(b))) {
        match (a.is_finite(), b.is_finite()) {
            (true, true) => {
                error += (a - b).powi(2);
                norm += a * a;
            }
            (false, false) => {}
            _ => return true,
        }
    }
    f64::sqrt(error) > tolerance * (f64::sqrt(norm) + ROUNDED_ZERO)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_passes_and_nothing_else_does() {
        let floats =
            |values: [f32; 2]| Tensor::new(DataType::Fp32, &[2][..], values.map(f32::to_le_bytes).concat()).unwrap();
        let differs = |a, b| floats(a).differs_from(&floats(b), 0.01);
        assert!(!differs([3.0, 4.0], [3.0, 4.04]) && differs([3.0, 4.0], [3.0, 4.06]));
        assert!(!differs([0.0, f32::NAN], [1e-6, f32::NAN]) && differs([3.0, 4.0], [3.0, f32::NAN]));
    }
}
