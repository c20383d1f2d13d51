//! The `placement` tensor, with which a point of a model's input is found in the caller's image.

/// Where an image lies in the pixels that were made of it. Each field is a width and a height, or an x and a y.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ImagePlacement {
    /// The image's own size, upright.
    pub(crate) original: [i64; 2],
    pub(crate) resized: [i64; 2],
    /// The resized image's top left corner in the result. It is negative after a crop.
    pub(crate) corner: [i64; 2],
    /// The size of the model's input.
    pub(crate) result: [i64; 2],
}

impl ImagePlacement {
    /// The length of one row of the tensor.
    pub(crate) const VALUES: usize = 8;

    pub(crate) fn to_values(self) -> impl Iterator<Item = i64> {
        [self.original, self.resized, self.corner, self.result].into_iter().flatten()
    }

    /// Reads one row of the tensor. `None` if a size is not positive.
    pub(crate) fn from_values(values: &[i64]) -> Option<Self> {
        let &[original, resized, corner, result] = values.as_chunks().0 else { return None };
        let sizes = [original, resized, result];
        sizes.as_flattened().iter().all(|&side| side > 0).then_some(Self { original, resized, corner, result })
    }

    /// Converts a coordinate of the model's input to one within the image. `axis` is 0 for x and 1 for y.
    pub(crate) fn to_original(self, axis: usize, coordinate: f32) -> f64 {
        let fraction = (f64::from(coordinate) - self.corner[axis] as f64) / self.resized[axis] as f64;
        fraction.clamp(0.0, 1.0) * self.original[axis] as f64
    }
}
