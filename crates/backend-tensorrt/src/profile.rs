//! Which optimization profile runs a batch.

use nereid_status::{Error, Result};

/// An input's minimum, optimal and maximum shape in one profile. For a shape tensor they bound its values.
#[derive(Clone, Debug, Default)]
pub(crate) struct ShapeRange {
    pub(crate) min: Vec<i64>,
    pub(crate) opt: Vec<i64>,
    pub(crate) max: Vec<i64>,
}

impl ShapeRange {
    /// Whether `sizes` are in range. For a shape tensor of over 8 values the range is empty, and TensorRT checks it
    /// itself.
    fn admits(&self, sizes: &[i64]) -> bool {
        sizes.iter().zip(self.min.iter().zip(&self.max)).all(|(size, (min, max))| (min..=max).contains(&size))
    }
}

/// Returns the index of the profile that admits the inputs and whose optimal shapes are nearest, as Triton chooses.
/// Each profile has a range for each of `inputs`.
pub(crate) fn choose(profiles: &[&[ShapeRange]], inputs: &[(&str, Vec<i64>)]) -> Result<usize> {
    let admits = |ranges: &[ShapeRange]| ranges.iter().zip(inputs).all(|(range, (_, sizes))| range.admits(sizes));
    let distance = |ranges: &[ShapeRange]| -> u64 {
        let pairs = ranges.iter().zip(inputs).flat_map(|(range, (_, sizes))| range.opt.iter().zip(sizes));
        pairs.map(|(best, size)| best.abs_diff(*size)).sum()
    };
    let best =
        profiles.iter().enumerate().filter(|(_, ranges)| admits(ranges)).min_by_key(|(_, ranges)| distance(ranges));
    best.map(|(position, _)| position).ok_or_else(|| refusal(profiles, inputs))
}

fn refusal(profiles: &[&[ShapeRange]], inputs: &[(&str, Vec<i64>)]) -> Error {
    let show = |sizes: &[i64]| format!("{sizes:?}").replace(' ', "");
    let faults = profiles.iter().filter_map(|ranges| {
        let (range, (name, sizes)) = ranges.iter().zip(inputs).find(|(range, (_, sizes))| !range.admits(sizes))?;
        Some(format!("input '{name}' is {}, outside {} to {}", show(sizes), show(&range.min), show(&range.max)))
    });
    Error::invalid(format!(
        "the request fits no optimization profile of the engine, which would have to be built for more: {}",
        faults.collect::<Vec<_>>().join("; ")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_profile_that_fits_wins() {
        let range = |min, opt, max| [ShapeRange { min: vec![min, 3], opt: vec![opt, 3], max: vec![max, 3] }];
        let small = range(1, 2, 8);
        let large = range(4, 9, 16);
        let pick = |rows| choose(&[&small, &large], &[("x", vec![rows, 3])]);
        assert_eq!([1, 5, 6, 16].map(|rows| pick(rows).unwrap()), [0, 0, 1, 1]);
        assert!(
            pick(17)
                .unwrap_err()
                .message
                .ends_with("[17,3], outside [1,3] to [8,3]; input 'x' is [17,3], outside [4,3] to [16,3]")
        );
    }
}
