//! Resizing and cropping, with the sizes of transformers.

use std::fmt;

use image::RgbImage;
use nereid_status::{Error, Result};
use serde::Deserialize;
use ts_rs::TS;

use super::decode::EncodedImage;
use super::resample::{AxisResize, Filter};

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

    /// Decodes, resizes and crops an image. Only the part that the crop keeps is computed, since a thin strip grows
    /// enormous when its short side is enlarged.
    ///
    /// It resizes horizontally and then vertically, as Pillow mostly does. Each pass rounds and clips, so the order
    /// shows at sharp edges.
    pub(super) fn apply(&self, image: &EncodedImage) -> Result<RgbImage> {
        let source = image.size;
        let resized = self.resized(source);
        let result = self.result_of(source)?;
        let filter = self.filter;
        let horizontal = AxisResize { filter, source: source.width, resized: resized.width, kept: result.width };
        let vertical = AxisResize { filter, source: source.height, resized: resized.height, kept: result.height };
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
