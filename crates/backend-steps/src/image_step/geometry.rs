//! Resizing and cropping, with the sizes of transformers and the arithmetic of Pillow.

use std::fmt;
use std::iter::successors;

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use image::RgbImage;
use nereid_status::{Error, Result};
use serde::Deserialize;
use ts_rs::TS;

/// An image's size in pixels.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, TS)]
#[serde(rename_all = "camelCase")]
pub struct Size {
    pub width: u32,
    pub height: u32,
}

impl Size {
    pub(super) fn of(image: &RgbImage) -> Self {
        Self { width: image.width(), height: image.height() }
    }

    pub(super) fn pixels(self) -> u64 {
        u64::from(self.width) * u64::from(self.height)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

/// How an image is resized before it is cropped.
#[derive(Clone, Copy, Debug, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub enum ResizeMode {
    None,
    Exact(Size),
    /// Scales the shorter side to this length, and keeps the aspect ratio.
    ShortestEdge(u32),
}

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
}

/// How images are resized and cropped.
#[derive(Clone, Copy, Debug, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct ResizeAndCrop {
    pub resize: ResizeMode,
    pub filter: Filter,
    /// The size to crop to, around the centre of the resized image.
    pub crop: Option<Size>,
}

impl ResizeAndCrop {
    /// The final size of every image, or `None` if it depends on the image.
    pub(super) fn fixed_result(&self) -> Option<Size> {
        self.crop.or(if let ResizeMode::Exact(size) = self.resize { Some(size) } else { None })
    }

    pub(super) fn result_of(&self, source: Size) -> Result<Size> {
        let resized = self.resized(source);
        match self.crop {
            Some(crop) if crop.width > resized.width || crop.height > resized.height => {
                Err(Error::invalid(format!("the image is {resized}, which is too small to crop to {crop}")))
            }
            crop => Ok(crop.unwrap_or(resized)),
        }
    }

    fn resized(&self, source: Size) -> Size {
        match self.resize {
            ResizeMode::None => source,
            ResizeMode::Exact(size) => size,
            ResizeMode::ShortestEdge(edge) => {
                let shortest = u64::from(source.width.min(source.height));
                let scale = |side| u32::try_from(u64::from(side) * u64::from(edge) / shortest).unwrap_or(u32::MAX);
                Size { width: scale(source.width), height: scale(source.height) }
            }
        }
    }

    /// Resizes and crops an image. Only the part that the crop keeps is computed, since a thin strip grows enormous
    /// when its short side is enlarged.
    pub(super) fn apply(&self, image: &RgbImage) -> Result<RgbImage> {
        let source = Size::of(image);
        let resized = self.resized(source);
        let result = self.result_of(source)?;
        let filter = match self.filter {
            Filter::Nearest => {
                let columns = nearest(source.width, resized.width, result.width);
                let rows = nearest(source.height, resized.height, result.height);
                let pixel = |x: u32, y: u32| *image.get_pixel(columns[x as usize], rows[y as usize]);
                return Ok(RgbImage::from_fn(result.width, result.height, pixel));
            }
            Filter::Box => FilterType::Box,
            Filter::Bilinear => FilterType::Bilinear,
            Filter::Hamming => FilterType::Hamming,
            Filter::Bicubic => FilterType::CatmullRom,
            Filter::Lanczos => FilterType::Lanczos3,
        };
        let (left, width) = kept_part(source.width, resized.width, result.width);
        let (top, height) = kept_part(source.height, resized.height, result.height);
        // Horizontally and then vertically, as Pillow mostly does. Each pass rounds and clips, so the order shows at
        // sharp edges.
        let across = Size { width: result.width, height: source.height };
        let narrowed = resample(image, filter, [left, 0.0, width, source.height.into()], across)?;
        resample(&narrowed, filter, [0.0, top, result.width.into(), height], result)
    }
}

fn resample(
    image: &RgbImage,
    filter: FilterType,
    [left, top, width, height]: [f64; 4],
    size: Size,
) -> Result<RgbImage> {
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter)).crop(left, top, width, height);
    let mut result = RgbImage::new(size.width, size.height);
    let source = TypedImageRef::<U8x3>::from_buffer(image.width(), image.height(), image).map_err(failed)?;
    let mut target = TypedImage::<U8x3>::from_buffer(size.width, size.height, &mut result).map_err(failed)?;
    Resizer::new().resize_typed(&source, &mut target, &options).map_err(failed)?;
    Ok(result)
}

/// The source index of each kept pixel along one axis, for nearest-neighbour resizing. The step is summed repeatedly,
/// as in Pillow, since that sum's rounding decides ties.
fn nearest(source: u32, resized: u32, kept: u32) -> Vec<u32> {
    let step = f64::from(source) / f64::from(resized);
    let centres = successors(Some(step / 2.0), |centre| Some(centre + step));
    centres.skip(((resized - kept) / 2) as usize).take(kept as usize).map(|at| (at as u32).min(source - 1)).collect()
}

/// The start and length, in source pixels along one axis, of the part that the crop keeps.
fn kept_part(source: u32, resized: u32, kept: u32) -> (f64, f64) {
    let in_source = |length: u32| f64::from(length) * f64::from(source) / f64::from(resized);
    let start = in_source((resized - kept) / 2);
    (start, in_source(kept).min(f64::from(source) - start))
}

fn failed(error: impl fmt::Display) -> Error {
    Error::internal(format!("resizing failed: {error}"))
}
