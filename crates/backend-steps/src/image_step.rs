//! Image preprocessing: decodes, resizes, crops and normalizes image files into a model's input.

mod decode;
mod geometry;
mod placement;
mod resample;

use image::RgbImage;
use nereid_status::{Error, Result};
use nereid_tensor::StringElementIter;
use serde::Deserialize;
use ts_rs::TS;

use self::decode::EncodedImage;
pub use self::geometry::{ResizeAndCrop, ResizeMode, Size};
pub(crate) use self::placement::ImagePlacement;
pub use self::resample::Filter;
use crate::elements::{FLOATS, INTEGERS, STRINGS, write_floats, write_integers};
use crate::{OutputCollector, ProcessingStep, StepRequest, StepTensorSpec};

/// The step that preprocesses image files into a `pixel_values` tensor.
#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct ImagePreprocessStep {
    pub geometry: ResizeAndCrop,
    /// A channel's byte becomes `(byte × scale − mean) ÷ deviation`. Both lists are in the order red, green, blue.
    pub scale: f64,
    #[ts(as = "Vec<f64>")]
    pub mean: [f64; 3],
    #[ts(as = "Vec<f64>")]
    pub deviation: [f64; 3],
    pub channels_last: bool,
    pub blue_first: bool,
    /// The most pixels in one decoded image, and in all of a request's images together once they are resized.
    pub max_pixels: u64,
    /// The most pixels in all of a request's images before resizing, which bounds the cost of decoding them.
    pub max_request_pixels: u64,
}

impl ImagePreprocessStep {
    fn row_shape<T>(&self, channels: T, height: T, width: T) -> [T; 3] {
        if self.channels_last { [height, width, channels] } else { [channels, height, width] }
    }

    /// Checks every limit from the images' headers alone. Returns the images, and their common size after resizing.
    fn admit<'a>(
        &self,
        inputs: &StepRequest,
        files: StringElementIter<'a>,
        rows: usize,
    ) -> Result<(Vec<EncodedImage<'a>>, Size)> {
        let mut images = Vec::new();
        let mut size = self.geometry.fixed_result();
        let mut pixels = 0;
        for (row, file) in files.enumerate() {
            let in_row = |error: Error| inputs.about_row(row, error);
            let image = EncodedImage::read(file, self.max_pixels).map_err(in_row)?;
            size = Some(self.check_result(image.size, rows, size).map_err(in_row)?);
            pixels += image.size.pixels();
            if pixels > self.max_request_pixels {
                return Err(Error::invalid(format!(
                    "the first {} images have {pixels} pixels, and a request may have {}; \
                     send fewer, shrink them, or raise the parameter max_request_pixels",
                    row + 1,
                    self.max_request_pixels
                )));
            }
            images.push(image);
        }
        Ok((images, size.unwrap_or_default()))
    }

    /// Returns the final size of an image of size `source`. It must equal `size`, that of the earlier rows.
    fn check_result(&self, source: Size, rows: usize, size: Option<Size>) -> Result<Size> {
        let result = self.geometry.result_of(source)?;
        if let Some(size) = size.filter(|&size| size != result) {
            let problem = format!("the image becomes {result}, and those before it {size}; send each by itself");
            return Err(Error::invalid(problem));
        }
        if result.pixels().saturating_mul(rows as u64) > self.max_pixels {
            return Err(Error::invalid(format!(
                "{rows} images of {result} exceed the limit of {} pixels; send fewer, or raise the parameter max_pixels",
                self.max_pixels
            )));
        }
        Ok(result)
    }

    fn normalize(&self, image: &RgbImage, values: &mut Vec<f32>) {
        let channels = if self.blue_first { [2, 1, 0] } else { [0, 1, 2] };
        let tables: [[f32; 256]; 3] = std::array::from_fn(|channel| {
            std::array::from_fn(|byte| {
                ((byte as f64 * self.scale - self.mean[channel]) / self.deviation[channel]) as f32
            })
        });
        let pixels: &[[u8; 3]] = image.as_raw().as_chunks().0;
        let value = |pixel: &[u8; 3], channel: usize| tables[channel][usize::from(pixel[channel])];
        if self.channels_last {
            values.extend(pixels.iter().flat_map(|pixel| channels.map(|channel| value(pixel, channel))));
        } else {
            channels.into_iter().for_each(|channel| values.extend(pixels.iter().map(|pixel| value(pixel, channel))));
        }
    }
}

impl ProcessingStep for ImagePreprocessStep {
    fn inputs(&self) -> Vec<StepTensorSpec> {
        vec![StepTensorSpec::new("image", STRINGS, &[])]
    }

    fn outputs(&self) -> Vec<StepTensorSpec> {
        let size = self.geometry.fixed_result();
        let (height, width) = size.map(|size| (size.height as usize, size.width as usize)).unzip();
        vec![
            StepTensorSpec::new("pixel_values", FLOATS, &self.row_shape(Some(3), height, width)),
            StepTensorSpec::new("placement", INTEGERS, &[Some(ImagePlacement::VALUES)]).optional(),
        ]
    }

    fn run(&self, inputs: &StepRequest, outputs: &mut OutputCollector) -> Result<()> {
        let files = inputs.get("image")?;
        let rows = files.shape()[0];
        let (images, Size { width, height }) = self.admit(inputs, StringElementIter::new(files.data()), rows)?;
        let placements = images.iter().flat_map(|image| self.geometry.place(image.size).to_values());
        outputs.put("placement", |datatype| write_integers(datatype, &[rows, ImagePlacement::VALUES], placements))?;
        let mut values = Vec::new();
        for (row, image) in images.into_iter().enumerate() {
            inputs.check_cancelled()?;
            let resized = self.geometry.apply(&image).map_err(|error| inputs.about_row(row, error))?;
            self.normalize(&resized, &mut values);
        }
        let shape = [&[rows][..], &self.row_shape(3, height as usize, width as usize)].concat();
        outputs.put("pixel_values", |datatype| write_floats(datatype, &shape, &values))
    }
}
