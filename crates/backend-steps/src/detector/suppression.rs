//! Non-maximum suppression, which leaves one box of those that a model gives for one object.

use super::candidates::CandidateBox;

/// The most candidates that are considered, as in Ultralytics. It bounds the time that a threshold of 0 takes.
const MAX_CANDIDATES: usize = 30_000;

/// Keeps up to `most` of `candidates`, which are in order from the best. One is dropped if it overlaps a kept box of
/// its class by more than `iou_threshold`.
pub(super) fn suppress(candidates: Vec<CandidateBox>, iou_threshold: f32, most: usize) -> Vec<CandidateBox> {
    let mut kept: Vec<CandidateBox> = Vec::new();
    for candidate in candidates.into_iter().take(MAX_CANDIDATES) {
        let hides_it = |better: &CandidateBox| {
            better.class == candidate.class
                && intersection_over_union(better.corners, candidate.corners) > iou_threshold
        };
        if kept.len() == most {
            break;
        }
        if !kept.iter().any(hides_it) {
            kept.push(candidate);
        }
    }
    kept
}

fn intersection_over_union(a: [f32; 4], b: [f32; 4]) -> f32 {
    let area = |[left, top, right, bottom]: [f32; 4]| (right - left).max(0.0) * (bottom - top).max(0.0);
    let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    shared / (area(a) + area(b) - shared)
}
