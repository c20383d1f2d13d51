//! The detector step: turns an object detection model's output into labelled boxes in the image's own pixels.

mod candidates;
mod suppression;

use nereid_status::{Error, Result};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use self::candidates::{CandidateBox, CandidateReader};
use crate::elements::{FLOATS, INTEGERS, STRINGS, decode_floats, read_integers, row_of, write_json};
use crate::image_step::ImagePlacement;
use crate::{OutputCollector, ProcessingStep, StepRequest, StepTensorSpec};

/// The most boxes that a request may ask for. Suppression compares each candidate with each box that it has kept.
const MAX_TOP_K: usize = 3000;

/// How a model's output holds its boxes.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, TS)]
#[serde(rename_all = "snake_case")]
pub enum DetectionFormat {
    /// Logits for each query, and its box as fractions of the input's size.
    Detr,
    /// A row for each anchor: a centre and a size, an objectness, and a score for each class.
    Yolov5,
    /// A column for each anchor: a centre and a size, and a score for each class.
    Yolov8,
    /// A row for each box that the model has kept: two corners, a score and a class.
    EndToEnd,
}

/// The step for object detection.
#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct ObjectDetectionStep {
    /// The label of each class. There must be at least one.
    pub labels: Vec<String>,
    pub format: DetectionFormat,
    /// The score that a box must exceed, unless a request says.
    pub threshold: f32,
    /// The overlap above which the worse of two boxes of one class is dropped, unless a request says.
    pub iou_threshold: f32,
    /// The most boxes for an image, unless a request says.
    pub top_k: usize,
}

#[derive(Serialize)]
struct DetectedObject<'a> {
    label: &'a str,
    score: f32,
    #[serde(rename = "box")]
    corners: BoxCorners,
}

#[derive(Serialize)]
struct BoxCorners {
    xmin: f64,
    ymin: f64,
    xmax: f64,
    ymax: f64,
}

impl ObjectDetectionStep {
    fn describe(&self, candidate: &CandidateBox, placement: ImagePlacement) -> DetectedObject<'_> {
        let to_hundredths = |value: f64| (value * 100.0).round() / 100.0;
        let [xmin, ymin, xmax, ymax] =
            std::array::from_fn(|index| to_hundredths(placement.to_original(index % 2, candidate.corners[index])));
        let corners = BoxCorners { xmin, ymin, xmax, ymax };
        DetectedObject { label: &self.labels[candidate.class], score: candidate.score, corners }
    }
}

impl ProcessingStep for ObjectDetectionStep {
    fn inputs(&self) -> Vec<StepTensorSpec> {
        let classes = self.labels.len();
        let predictions = |dims: &[_]| vec![StepTensorSpec::new("predictions", FLOATS, dims)];
        let mut inputs = match self.format {
            DetectionFormat::Detr => vec![
                StepTensorSpec::new("logits", FLOATS, &[None, None]),
                StepTensorSpec::new("pred_boxes", FLOATS, &[None, Some(4)]),
            ],
            DetectionFormat::Yolov5 => predictions(&[None, Some(5 + classes)]),
            DetectionFormat::Yolov8 => predictions(&[Some(4 + classes), None]),
            DetectionFormat::EndToEnd => predictions(&[None, Some(6)]),
        };
        inputs.push(StepTensorSpec::new("placement", INTEGERS, &[Some(ImagePlacement::VALUES)]));
        inputs
    }

    fn outputs(&self) -> Vec<StepTensorSpec> {
        vec![StepTensorSpec::new("detections", STRINGS, &[])]
    }

    fn run(&self, inputs: &StepRequest, outputs: &mut OutputCollector) -> Result<()> {
        let threshold = inputs.fraction_parameter("threshold")?.unwrap_or(self.threshold);
        let iou_threshold = inputs.fraction_parameter("iou_threshold")?.unwrap_or(self.iou_threshold);
        let top_k = inputs.count_parameter("top_k", MAX_TOP_K)?.unwrap_or(self.top_k);
        let reader = CandidateReader { classes: self.labels.len(), threshold };
        let placements = read_integers(inputs.get("placement")?);
        let rows = placements.len() / ImagePlacement::VALUES;

        let detect = |row: usize| {
            let placement = ImagePlacement::from_values(row_of(&placements, row, ImagePlacement::VALUES))
                .ok_or_else(|| Error::invalid("its 'placement' has an empty size; pass that of the image step"))?;
            let read = |name: &str| {
                let tensor = inputs.get(name)?;
                let values = decode_floats(tensor.datatype(), row_of(tensor.data(), row, tensor.byte_size() / rows));
                if values.iter().any(|value| value.is_nan()) {
                    return Err(Error::internal(format!("the model before this step gave NaN in '{name}'")));
                }
                Ok(values)
            };
            let mut candidates = match self.format {
                DetectionFormat::Detr => {
                    inputs.check_alike("logits", "pred_boxes", 2)?;
                    reader.read_detr(read("logits")?, &read("pred_boxes")?, placement.result)?
                }
                DetectionFormat::Yolov5 => reader.read_yolov5(&read("predictions")?),
                DetectionFormat::Yolov8 => reader.read_yolov8(&read("predictions")?),
                DetectionFormat::EndToEnd => reader.read_end_to_end(&read("predictions")?)?,
            };
            candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
            if iou_threshold < 1.0 {
                candidates = suppression::suppress(candidates, iou_threshold, top_k);
            }
            Ok(candidates.iter().take(top_k).map(|kept| self.describe(kept, placement)).collect::<Vec<_>>())
        };
        let mut detections = Vec::new();
        for row in 0..rows {
            inputs.check_cancelled()?;
            detections.push(detect(row).map_err(|error| inputs.about_row(row, error))?);
        }
        outputs.put("detections", |_| write_json(&detections))
    }
}
