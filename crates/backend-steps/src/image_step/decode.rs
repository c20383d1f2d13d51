//! Decodes an image file to RGB pixels, applying its EXIF orientation.

use std::borrow::Cow;
use std::io::Cursor;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, RgbImage};
use nereid_status::{Error, Result};

use super::Size;

/// The longest side of an image, which is JPEG's own limit. It bounds the intermediate image of a two-pass resize.
const MAX_EDGE: u32 = 65_535;

/// An image file of which only the header has been read.
pub(super) struct EncodedImage<'a> {
    file: Cow<'a, [u8]>,
    format: ImageFormat,
    orientation: Orientation,
    /// The image's size after its EXIF orientation is applied.
    pub(super) size: Size,
}

impl<'a> EncodedImage<'a> {
    pub(super) fn read(sent: &'a [u8], max_pixels: u64) -> Result<Self> {
        let (file, format) = identify(sent)?;
        if format == ImageFormat::Jpeg && is_truncated(&file) {
            return Err(Error::invalid("the JPEG file is cut off; send all of it"));
        }
        let mut decoder = open(&file, format)?;
        let (width, height) = decoder.dimensions();
        let size = Size { width, height };
        if size.pixels() > max_pixels {
            return Err(Error::invalid(format!(
                "the image is {size}, and the limit is {max_pixels} pixels; shrink it, or raise the parameter max_pixels"
            )));
        }
        if size.pixels() == 0 || width.max(height) > MAX_EDGE {
            return Err(Error::invalid(format!("the image is {size}, and each side must be from 1 to {MAX_EDGE}")));
        }
        let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
        drop(decoder);
        let is_sideways = matches!(
            orientation,
            Orientation::Rotate90 | Orientation::Rotate270 | Orientation::Rotate90FlipH | Orientation::Rotate270FlipH
        );
        let size = if is_sideways { Size { width: height, height: width } } else { size };
        Ok(Self { file, format, orientation, size })
    }

    /// Decodes the pixels. Transparency is dropped and not blended, as in Pillow's `convert("RGB")`.
    pub(super) fn decode(&self) -> Result<RgbImage> {
        let decoder = open(&self.file, self.format)?;
        let mut image = DynamicImage::from_decoder(decoder).map_err(|error| damaged(self.format, &error))?;
        image.apply_orientation(self.orientation);
        Ok(image.into_rgb8())
    }
}

fn open(file: &[u8], format: ImageFormat) -> Result<impl ImageDecoder> {
    ImageReader::with_format(Cursor::new(file), format).into_decoder().map_err(|error| damaged(format, &error))
}

fn damaged(format: ImageFormat, error: &ImageError) -> Error {
    let name = format!("{format:?}").to_uppercase();
    Error::invalid(format!("the {name} file cannot be decoded: {error}"))
}

/// Finds an image's file bytes and format. JSON cannot carry raw bytes, so base64 is accepted too, bare or in a `data:`
/// URL.
fn identify(sent: &[u8]) -> Result<(Cow<'_, [u8]>, ImageFormat)> {
    let format_of = |file: &[u8]| image::guess_format(file).ok().filter(ImageFormat::reading_enabled);
    if let Some(format) = format_of(sent) {
        return Ok((sent.into(), format));
    }
    if sent.starts_with(b"http://") || sent.starts_with(b"https://") {
        return Err(Error::invalid("the image is a URL, and the server fetches none; send the file, or its base64"));
    }
    let start = if sent.starts_with(b"data:") { sent.iter().position(|&byte| byte == b',') } else { None };
    let digits = sent[start.map_or(0, |comma| comma + 1)..].iter().filter_map(|&byte| match byte {
        b'-' => Some(b'+'),
        b'_' => Some(b'/'),
        b'=' | b' ' | b'\r' | b'\n' => None,
        _ => Some(byte),
    });
    let file = STANDARD_NO_PAD.decode(digits.collect::<Vec<_>>()).ok();
    file.and_then(|file| format_of(&file).map(|format| (file.into(), format)))
        .ok_or_else(|| Error::invalid("the image is not a JPEG, PNG or WebP file, nor the base64 of one"))
}

/// Whether a JPEG file is truncated. The decoder would paint the missing part grey, and the model would label that.
fn is_truncated(jpeg: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
    // The headers are skipped, since a thumbnail among them has an end marker of its own.
    let mut rest = &jpeg[2..];
    while let &[0xff, marker, high, low, ..] = rest {
        let step = match marker {
            START_OF_SCAN => break,
            0xff => 1,
            _ => 2 + usize::from(u16::from_be_bytes([high, low])),
        };
        rest = rest.get(step..).unwrap_or_default();
    }
    !rest.windows(2).rev().any(|pair| pair == END_OF_IMAGE)
}
