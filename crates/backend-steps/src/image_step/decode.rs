//! Decodes an image file to RGB pixels, applying its EXIF orientation.

use std::borrow::Cow;
use std::io::Cursor;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, RgbImage};
use nereid_status::{Error, Result};
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, ScanlineReadStatus, ScanlineStatus};

use super::Size;

/// The longest side of an image, which is JPEG's own limit. It bounds the intermediate image of a two-pass resize.
const MAX_EDGE: u32 = 65_535;

/// The size of the strips that a JPEG is decoded in. A strip stays in the CPU's cache, and yet has enough rows to repay
/// the filter weights that are computed for each.
const STRIP_BYTES: usize = 1 << 20;

/// An image file of which only the header has been read.
pub(super) struct EncodedImage<'a> {
    file: Cow<'a, [u8]>,
    format: ImageFormat,
    /// The EXIF orientation, as a flip that may be followed by a transposition.
    flip: Orientation,
    is_transposed: bool,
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
        let (flip, is_transposed) = match orientation {
            Orientation::Rotate90 => (Orientation::FlipVertical, true),
            Orientation::Rotate270 => (Orientation::FlipHorizontal, true),
            Orientation::Rotate90FlipH => (Orientation::NoTransforms, true),
            Orientation::Rotate270FlipH => (Orientation::Rotate180, true),
            flip => (flip, false),
        };
        let size = if is_transposed { Size { width: height, height: width } } else { size };
        Ok(Self { file, format, flip, is_transposed, size })
    }

    /// Whether the decoded pixels have yet to be transposed, to be upright.
    pub(super) fn is_transposed(&self) -> bool {
        self.is_transposed
    }

    /// Decodes the pixels. Transparency is dropped and not blended, as in Pillow's `convert("RGB")`.
    pub(super) fn decode(&self) -> Result<RgbImage> {
        let decoder = open(&self.file, self.format)?;
        let mut image = DynamicImage::from_decoder(decoder).map_err(|error| damaged(self.format, &error))?.into_rgb8();
        flip(&mut image, self.flip);
        Ok(image)
    }

    /// Passes the pixels of `decode` to `consume` in strips of whole rows, each with the index of its first row. If a
    /// row comes twice, the later one counts.
    pub(super) fn decode_in_strips(&self, mut consume: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        let may_stream = self.format == ImageFormat::Jpeg && self.flip == Orientation::NoTransforms;
        if may_stream && stream_jpeg(&self.file, &mut consume).is_some() {
            return Ok(());
        }
        consume(0, &self.decode()?)
    }
}

/// Decodes a sequential colour JPEG without ever holding all its pixels. Returns `None` for any other kind, which this
/// would not speed up, and on any failure, which decoding the whole image then recovers from or reports.
fn stream_jpeg(file: &[u8], mut consume: impl FnMut(usize, &[u8]) -> Result<()>) -> Option<()> {
    let edge = MAX_EDGE as usize;
    let options = DecoderOptions::default().set_strict_mode(true).set_max_width(edge).set_max_height(edge);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options);
    decoder.decode_headers().ok()?;
    if decoder.input_colorspace()? != ColorSpace::YCbCr || decoder.buffers_all_coefficients()? {
        return None;
    }
    let mut scanlines = decoder.scanline_output();
    scanlines.start().ok()?;
    let row_bytes = scanlines.output_row_bytes()?;
    let height = scanlines.output_height()?;
    let strip_rows = (STRIP_BYTES / row_bytes).min(height);
    let mut buffer = vec![0; strip_rows * row_bytes];
    for top in (0..height).step_by(strip_rows) {
        let strip = &mut buffer[..strip_rows.min(height - top) * row_bytes];
        let mut filled = 0;
        while filled < strip.len() {
            match scanlines.read_scanlines(&mut strip[filled..], row_bytes).ok()? {
                ScanlineReadStatus::RowsProcessed { rows: rows @ 1.. } => filled += rows * row_bytes,
                _ => return None,
            }
        }
        consume(top, strip).ok()?;
    }
    (scanlines.finish().ok()? == ScanlineStatus::Complete).then_some(())
}

/// Flips an image by whole rows, which is several times faster than `DynamicImage::apply_orientation`.
fn flip(image: &mut RgbImage, flip: Orientation) {
    let width = image.width() as usize;
    let pixels = image.as_chunks_mut::<3>().0;
    match flip {
        Orientation::Rotate180 => pixels.reverse(),
        Orientation::FlipHorizontal => pixels.chunks_mut(width).for_each(<[_]>::reverse),
        Orientation::FlipVertical => {
            let mut rows = pixels.chunks_mut(width);
            while let (Some(upper), Some(lower)) = (rows.next(), rows.next_back()) {
                upper.as_flattened_mut().swap_with_slice(lower.as_flattened_mut());
            }
        }
        _ => {}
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
    let file = decode_base64(&sent[start.map_or(0, |comma| comma + 1)..]);
    file.and_then(|file| format_of(&file).map(|format| (file.into(), format)))
        .ok_or_else(|| Error::invalid("the image is not a JPEG, PNG or WebP file, nor the base64 of one"))
}

/// Decodes base64 in either alphabet, with any padding and line breaks.
fn decode_base64(text: &[u8]) -> Option<Vec<u8>> {
    let padding = text.iter().rev().take_while(|&&byte| byte == b'=').count();
    // Most text needs no cleaning, which takes far longer than decoding.
    STANDARD_NO_PAD.decode(&text[..text.len() - padding]).ok().or_else(|| {
        let digits = text.iter().filter_map(|&byte| match byte {
            b'-' => Some(b'+'),
            b'_' => Some(b'/'),
            b'=' | b' ' | b'\r' | b'\n' => None,
            _ => Some(byte),
        });
        STANDARD_NO_PAD.decode(digits.collect::<Vec<_>>()).ok()
    })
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
