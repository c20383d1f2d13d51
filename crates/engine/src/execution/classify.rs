//! The classification extension: an output's largest values as `value:index` or `value:index:label`.

use std::cmp::Ordering;

use half::{bf16, f16};
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Shape, Tensor, push_string};

/// The most classes in all the rows of one output, as in Triton. Each becomes a string many times the size of its
/// number.
const MAX_CLASSES: usize = 1_000_000;

/// A row is ranked in parts of at least this many values, so that a long one takes little memory.
const MIN_PART: usize = 4096;

pub(crate) fn top_classes(tensor: &Tensor, batch_axes: usize, count: usize, labels: &[String]) -> Result<Tensor> {
    let (batch, item) = tensor.shape().split_at(batch_axes.min(tensor.shape().len()));
    let classes: usize = item.iter().product();
    let ranking = TopClassRanker { data: tensor.data(), classes, count: count.min(classes), labels };
    let total = batch.iter().product::<usize>().saturating_mul(ranking.count);
    if total > MAX_CLASSES {
        let problem = format!("classification would give {total} classes, and the limit is {MAX_CLASSES}");
        return Err(Error::invalid(format!("{problem}; ask for fewer, or for the output itself")));
    }
    macro_rules! integers {
        ($type:ty) => {
            ranking.run(<$type>::from_le_bytes, |value| value.to_string())
        };
    }
    macro_rules! floats {
        ($type:ty) => {
            ranking.run(|bytes| f64::from(<$type>::from_le_bytes(bytes)), |value| format!("{value:.6}"))
        };
    }
    let data = match tensor.datatype() {
        DataType::Uint8 => integers!(u8),
        DataType::Uint16 => integers!(u16),
        DataType::Uint32 => integers!(u32),
        DataType::Uint64 => integers!(u64),
        DataType::Int8 => integers!(i8),
        DataType::Int16 => integers!(i16),
        DataType::Int32 => integers!(i32),
        DataType::Int64 => integers!(i64),
        DataType::Fp16 => floats!(f16),
        DataType::Bf16 => floats!(bf16),
        DataType::Fp32 => floats!(f32),
        DataType::Fp64 => floats!(f64),
        DataType::Bool | DataType::Bytes => Err(Error::internal("only numbers are admitted for classification")),
    }?;
    Tensor::new(DataType::Bytes, batch.iter().copied().chain([ranking.count]).collect::<Shape>(), data)
}

struct TopClassRanker<'a> {
    data: &'a [u8],
    classes: usize,
    count: usize,
    labels: &'a [String],
}

impl TopClassRanker<'_> {
    fn run<const N: usize, T: PartialOrd + Copy>(
        &self,
        read: impl Fn([u8; N]) -> T,
        show: impl Fn(T) -> String,
    ) -> Result<Vec<u8>> {
        let mut strings = Vec::new();
        for row in self.data.as_chunks().0.chunks(self.classes.max(1)) {
            let mut scores = Vec::new();
            let mut indices = 0..;
            for part in row.chunks(self.count.max(MIN_PART)) {
                scores.extend(part.iter().map(|&bytes| read(bytes)).zip(&mut indices));
                scores.select_nth_unstable_by(self.count - 1, best_first);
                scores.truncate(self.count);
            }
            scores.sort_unstable_by(best_first);
            for (value, index) in scores {
                let class = match self.labels.get(index).filter(|label| !label.is_empty()) {
                    Some(label) => format!("{}:{index}:{label}", show(value)),
                    None => format!("{}:{index}", show(value)),
                };
                push_string(&mut strings, class.as_bytes())?;
            }
        }
        Ok(strings)
    }
}

/// Orders scores from highest to lowest, with NaN last and ties broken by the lower index.
fn best_first<T: PartialOrd>((a, a_index): &(T, usize), (b, b_index): &(T, usize)) -> Ordering {
    let is_nan = |value: &T| value.partial_cmp(value).is_none();
    b.partial_cmp(a).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b))).then(a_index.cmp(b_index))
}

#[cfg(test)]
mod tests {
    use nereid_tensor::StringElementIter;

    use super::*;

    #[test]
    fn nan_ranks_last_and_labels_may_run_out() {
        let data: Vec<u8> = [f32::NAN, 0.5, -1.0, 0.5].iter().flat_map(|value| value.to_le_bytes()).collect();
        let tensor = Tensor::new(DataType::Fp32, &[2, 2][..], data).unwrap();
        let classes = top_classes(&tensor, 0, 9, &[String::new(), "cat".into()]).unwrap();
        let expected = ["0.500000:1:cat", "0.500000:3", "-1.000000:2", "NaN:0"];
        assert!(StringElementIter::new(classes.data()).eq(expected.map(str::as_bytes)));
        assert_eq!(classes.shape(), [4]);
    }
}
