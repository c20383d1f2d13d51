//! Resamples RGB pixels along one axis, with the arithmetic of Pillow.

use std::fmt;
use std::iter::successors;
use std::ops::Range;

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use image::RgbImage;
use nereid_status::{Error, Result};
use serde::Deserialize;
use ts_rs::TS;

use super::Size;

/// How far the widest filter, Lanczos, reaches to each side, in pixels of the coarser of the two images.
const MAX_FILTER_RADIUS: f64 = 3.0;

/// A resampling filter, as Pillow names them.
#[derive(Clone, Copy, Debug, Deserialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum Filter {
    Nearest,
    Box,
    Bilinear,
    Hamming,
    Bicubic,
    Lanczos,
    /// OpenCV's default. Unlike `Bilinear`, it reads only the two nearest pixels, however much the image shrinks.
    Linear,
}

impl Filter {
    fn convolution(self) -> Option<ResizeAlg> {
        match self {
            Self::Nearest => None,
            Self::Box => Some(ResizeAlg::Convolution(FilterType::Box)),
            Self::Bilinear => Some(ResizeAlg::Convolution(FilterType::Bilinear)),
            Self::Hamming => Some(ResizeAlg::Convolution(FilterType::Hamming)),
            Self::Bicubic => Some(ResizeAlg::Convolution(FilterType::CatmullRom)),
            Self::Lanczos => Some(ResizeAlg::Convolution(FilterType::Lanczos3)),
            Self::Linear => Some(ResizeAlg::Interpolation(FilterType::Bilinear)),
        }
    }
}

/// Resizes one axis from `source` pixels to `resized`, and keeps `kept` of those after the first `skipped`.
pub(super) struct AxisResize {
    pub(super) filter: Filter,
    pub(super) source: u32,
    pub(super) resized: u32,
    pub(super) skipped: u32,
    pub(super) kept: u32,
}

impl AxisResize {
    /// A range of source pixels, outside which none affects the result.
    pub(super) fn needed_source(&self) -> Range<usize> {
        let (start, length) = self.kept_part();
        let margin = MAX_FILTER_RADIUS * self.step().max(1.0) + 1.0;
        (start - margin).max(0.0) as usize..(start + length + margin).ceil() as usize
    }

    pub(super) fn resize_width(&self, image: &RgbImage) -> Result<RgbImage> {
        let mut result = RgbImage::new(self.kept, image.height());
        self.resize_rows(image, &mut result).map(|()| result)
    }

    /// Resizes each of some whole `rows` into a row of `result`.
    pub(super) fn resize_rows(&self, rows: &[u8], result: &mut [u8]) -> Result<()> {
        let Some(filter) = self.filter.convolution() else {
            let columns = self.nearest();
            let source_rows = rows.as_chunks::<3>().0.chunks(self.source as usize);
            let picked = source_rows.flat_map(|row| columns.iter().map(|&column| row[column]));
            result.as_chunks_mut().0.iter_mut().zip(picked).for_each(|(target, pixel)| *target = pixel);
            return Ok(());
        };
        let height = (rows.len() / 3 / self.source as usize) as u32;
        let (left, width) = self.kept_part();
        let [from, to] = [self.source, self.kept].map(|width| Size { width, height });
        convolve(filter, [left, 0.0, width, height.into()], (rows, from), (result, to))
    }

    pub(super) fn resize_height(&self, image: &RgbImage) -> Result<RgbImage> {
        let width = image.width();
        let Some(filter) = self.filter.convolution() else {
            let rows = self.nearest();
            return Ok(RgbImage::from_fn(width, self.kept, |x, y| *image.get_pixel(x, rows[y as usize] as u32)));
        };
        let mut result = RgbImage::new(width, self.kept);
        let (top, height) = self.kept_part();
        let [from, to] = [self.source, self.kept].map(|height| Size { width, height });
        convolve(filter, [0.0, top, width.into(), height], (image, from), (&mut result, to)).map(|()| result)
    }

    /// The length of a resized pixel, in source pixels.
    fn step(&self) -> f64 {
        f64::from(self.source) / f64::from(self.resized)
    }

    /// The source index of each kept pixel, for nearest-neighbour resizing. The step is summed repeatedly, as in
    /// Pillow, since that sum's rounding decides ties.
    fn nearest(&self) -> Vec<usize> {
        let step = self.step();
        let centres = successors(Some(step / 2.0), |centre| Some(centre + step));
        let kept = centres.skip(self.skipped as usize).take(self.kept as usize);
        kept.map(|at| (at as usize).min(self.source as usize - 1)).collect()
    }

    /// The start and length, in source pixels, of the part that is kept.
    fn kept_part(&self) -> (f64, f64) {
        let in_source = |length: u32| f64::from(length) * f64::from(self.source) / f64::from(self.resized);
        let start = in_source(self.skipped);
        (start, in_source(self.kept).min(f64::from(self.source) - start))
    }
}

/// Resamples a box of the source's pixels to fill the target.
fn convolve(
    filter: ResizeAlg,
    [left, top, width, height]: [f64; 4],
    (source, source_size): (&[u8], Size),
    (target, target_size): (&mut [u8], Size),
) -> Result<()> {
    let options = ResizeOptions::new().resize_alg(filter).crop(left, top, width, height);
    let source = TypedImageRef::<U8x3>::from_buffer(source_size.width, source_size.height, source).map_err(failed)?;
    let mut target = TypedImage::<U8x3>::from_buffer(target_size.width, target_size.height, target).map_err(failed)?;
    Resizer::new().resize_typed(&source, &mut target, &options).map_err(failed)
}

fn failed(error: impl fmt::Display) -> Error {
    Error::internal(format!("resizing failed: {error}"))
}
