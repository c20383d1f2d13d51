//! Reads the boxes that score above a threshold from each [`DetectionFormat`](super::DetectionFormat).

use nereid_status::{Error, Result};

use crate::classifier::{Activation, check_scores};

/// A box in the pixels of the model's input.
#[derive(Clone, Copy, Debug)]
pub(super) struct CandidateBox {
    /// Left, top, right and bottom.
    pub(super) corners: [f32; 4],
    pub(super) score: f32,
    pub(super) class: usize,
}

/// Reads the candidates of one image.
pub(super) struct CandidateReader {
    pub(super) classes: usize,
    pub(super) threshold: f32,
}

impl CandidateReader {
    /// With one logit more than there are classes, the last means "no object", and a query has one class. Otherwise
    /// each class is scored by itself, as in RT-DETR and Deformable DETR.
    pub(super) fn read_detr(&self, mut logits: Vec<f32>, boxes: &[f32], size: [i64; 2]) -> Result<Vec<CandidateBox>> {
        let boxes: &[[f32; 4]] = boxes.as_chunks().0;
        let Some(width) = logits.len().checked_div(boxes.len()) else { return Ok(Vec::new()) };
        if ![self.classes, self.classes + 1].contains(&width) {
            let problem = format!("each query has {width} logits, and there are {} labels", self.classes);
            return Err(Error::invalid(format!("{problem}; write one label for each class")));
        }
        let mut candidates = Vec::new();
        for (scores, fractions) in logits.chunks_mut(width).zip(boxes) {
            let corners = to_corners(std::array::from_fn(|index| fractions[index] * size[index % 2] as f32));
            if width > self.classes {
                Activation::Softmax.apply(scores);
                check_scores(scores)?;
                candidates.extend(self.keep(corners, best_class(&scores[..self.classes])));
            } else {
                Activation::Sigmoid.apply(scores);
                candidates.extend(scores.iter().copied().enumerate().filter_map(|scored| self.keep(corners, scored)));
            }
        }
        Ok(candidates)
    }

    pub(super) fn read_yolov5(&self, predictions: &[f32]) -> Vec<CandidateBox> {
        let read = |anchor: &[f32]| {
            let (&[x, y, width, height, objectness], scores) = anchor.split_first_chunk()?;
            let (class, score) = best_class(scores);
            self.keep(to_corners([x, y, width, height]), (class, objectness * score))
        };
        predictions.chunks(5 + self.classes).filter_map(read).collect()
    }

    pub(super) fn read_yolov8(&self, predictions: &[f32]) -> Vec<CandidateBox> {
        let anchors = predictions.len() / (4 + self.classes);
        let (boxes, scores) = predictions.split_at(4 * anchors);
        // One class at a time, which reads the memory in order.
        let mut best = vec![(0, f32::NEG_INFINITY); anchors];
        for (class, scores) in scores.chunks(anchors.max(1)).enumerate() {
            for (best, &score) in best.iter_mut().zip(scores).filter(|(best, score)| **score > best.1) {
                *best = (class, score);
            }
        }
        let corners = |anchor: usize| to_corners(std::array::from_fn(|index| boxes[index * anchors + anchor]));
        best.into_iter().enumerate().filter_map(|(anchor, scored)| self.keep(corners(anchor), scored)).collect()
    }

    pub(super) fn read_end_to_end(&self, predictions: &[f32]) -> Result<Vec<CandidateBox>> {
        let read = |&[left, top, right, bottom, score, class]: &[f32; 6]| {
            let candidate = self.keep([left, top, right, bottom], (class as usize, score))?;
            let is_known = candidate.class as f32 == class && candidate.class < self.classes;
            Some(if is_known {
                Ok(candidate)
            } else {
                let problem = format!("a box has the class {class}, and there are {} labels", self.classes);
                Err(Error::invalid(format!("{problem}; check the labels, and the parameter format")))
            })
        };
        predictions.as_chunks().0.iter().filter_map(read).collect()
    }

    fn keep(&self, corners: [f32; 4], (class, score): (usize, f32)) -> Option<CandidateBox> {
        (score > self.threshold).then_some(CandidateBox { corners, score, class })
    }
}

/// The index and value of the highest score. A tie goes to the lower index.
fn best_class(scores: &[f32]) -> (usize, f32) {
    let higher = |best: (usize, f32), next: (usize, f32)| if next.1 > best.1 { next } else { best };
    scores.iter().copied().enumerate().fold((0, f32::NEG_INFINITY), higher)
}

fn to_corners([x, y, width, height]: [f32; 4]) -> [f32; 4] {
    [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0]
}
