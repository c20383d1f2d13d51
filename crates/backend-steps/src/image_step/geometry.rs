//! Resizing and cropping, with the sizes of transformers and of Ultralytics.

use std::fmt;

use image::{Rgb, RgbImage, imageops};
use nereid_status::{Error, Result};
use serde::Deserialize;
use ts_rs::TS;

use super::decode::EncodedImage;
use super::placement::ImagePlacement;
use super::resample::{AxisResize, Filter};

/// The colour around a letterboxed image, which is the one that YOLO models are trained with.
const LETTERBOX_GREY: Rgb<u8> = Rgb([114; 3]);

/// An image's size in pixels.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, TS)]
#[serde(rename_all = "camelCase")]
pub struct Size {
    pub width: u32,
    pub height: u32,
}

impl Size {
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
    /// As `ShortestEdge`, but less if the longer side would then exceed `longest`.
    BoundedEdges {
        shortest: u32,
        longest: u32,
    },
    /// Fits the image within this size, keeping the aspect ratio, and fills the rest with grey.
    Letterbox(Size),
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
    /// Whether half of an odd margin is rounded to even, as in torchvision, and not down, as in transformers.
    pub rounds_crop: bool,
}

impl ResizeAndCrop {
    /// The final size of every image, or `None` if it depends on the image.
    pub(super) fn fixed_result(&self) -> Option<Size> {
        self.crop.or(match self.resize {
            ResizeMode::Exact(size) | ResizeMode::Letterbox(size) => Some(size),
            _ => None,
        })
    }

    /// Where an image of size `source` lies in the result, which is around its centre.
    pub(super) fn place(&self, source: Size) -> ImagePlacement {
        let resized = self.resized(source);
        let result = self.fixed_result().unwrap_or(resized);
        let start = |result: u32, resized: u32| match result.checked_sub(resized) {
            Some(padding) => i64::from(padding / 2),
            None => -i64::from(self.crop_start(resized, result)),
        };
        ImagePlacement {
            original: [source.width, source.height].map(i64::from),
            resized: [resized.width, resized.height].map(i64::from),
            corner: [start(result.width, resized.width), start(result.height, resized.height)],
            result: [result.width, result.height].map(i64::from),
        }
    }

    /// Where a crop of `kept` pixels begins, on an axis of `resized`.
    fn crop_start(&self, resized: u32, kept: u32) -> u32 {
        let half = f64::from(resized.saturating_sub(kept)) / 2.0;
        (if self.rounds_crop { half.round_ties_even() } else { half }) as u32
    }

    pub(super) fn result_of(&self, source: Size) -> Result<Size> {
        let resized = self.resized(source);
        match self.crop {
            Some(crop) if crop.width > resized.width || crop.height > resized.height => {
                Err(Error::invalid(format!("the image is {resized}, which is too small to crop to {crop}")))
            }
            _ => Ok(self.fixed_result().unwrap_or(resized)),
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
            ResizeMode::BoundedEdges { shortest, longest } => bound_edges(source, shortest.into(), longest.into()),
            ResizeMode::Letterbox(frame) => {
                let ratio = |frame: u32, source: u32| f64::from(frame) / f64::from(source);
                let ratio = ratio(frame.width, source.width).min(ratio(frame.height, source.height));
                let scale = |side: u32| (f64::from(side) * ratio).round_ties_even().max(1.0) as u32;
                Size { width: scale(source.width), height: scale(source.height) }
            }
        }
    }

    pub(super) fn apply(&self, image: &EncodedImage) -> Result<RgbImage> {
        let resized = self.resize_and_crop(image)?;
        let result = self.result_of(image.size)?;
        if resized.dimensions() == (result.width, result.height) {
            return Ok(resized);
        }
        let mut framed = RgbImage::from_pixel(result.width, result.height, LETTERBOX_GREY);
        let [left, top] = self.place(image.size).corner;
        imageops::replace(&mut framed, &resized, left, top);
        Ok(framed)
    }

    /// Decodes, resizes and crops an image. Only the part that the crop keeps is computed, since a thin strip grows
    /// enormous when its short side is enlarged.
    ///
    /// It resizes horizontally and then vertically, as Pillow mostly does. Each pass rounds and clips, so the order
    /// shows at sharp edges.
    fn resize_and_crop(&self, image: &EncodedImage) -> Result<RgbImage> {
        let source = image.size;
        let resized = self.resized(source);
        let result = self.crop.unwrap_or(resized);
        let axis = |source, resized, kept| AxisResize {
            filter: self.filter,
            source,
            resized,
            skipped: self.crop_start(resized, kept),
            kept,
        };
        let horizontal = axis(source.width, resized.width, result.width);
        let vertical = axis(source.height, resized.height, result.height);
        if image.is_transposed() {
            // Transposing is slow, so it waits until the image is small.
            let small = vertical.resize_width(&horizontal.resize_height(&image.decode()?)?)?;
            return Ok(RgbImage::from_fn(result.width, result.height, |x, y| *small.get_pixel(y, x)));
        }
        let mut narrowed = RgbImage::new(result.width, source.height);
        let needed = vertical.needed_source();
        let [source_row, narrowed_row] = [source.width, result.width].map(|width| width as usize * 3);
        image.decode_in_strips(|top, strip| {
            let start = needed.start.max(top);
            let end = needed.end.min(top + strip.len() / source_row);
            if start >= end {
                return Ok(());
            }
            let rows = &strip[(start - top) * source_row..(end - top) * source_row];
            horizontal.resize_rows(rows, &mut (*narrowed)[start * narrowed_row..end * narrowed_row])
        })?;
        vertical.resize_height(&narrowed)
    }
}

/// The size that DETR's processor gives an image. The order of the arithmetic decides the last pixel.
fn bound_edges(source: Size, shortest: f64, longest: f64) -> Size {
    let short = f64::from(source.width.min(source.height));
    let long = f64::from(source.width.max(source.height));
    let exact = if long / short * shortest > longest { longest * short / long } else { shortest };
    let new_short = exact.round_ties_even();
    let new_long = if new_short == short { long } else { exact * long / short };
    let [new_short, new_long] = [new_short, new_long].map(|side| side.max(1.0) as u32);
    if source.width < source.height {
        Size { width: new_short, height: new_long }
    } else {
        Size { width: new_long, height: new_short }
    }
}
