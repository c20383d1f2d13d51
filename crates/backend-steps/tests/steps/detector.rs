//! The detector step.

use nereid_backend::TaskResponse;
use nereid_backend_steps::{DetectionFormat, ObjectDetectionStep};
use nereid_status::{ErrorCode, Result};
use serde_json::{Value, json};

use crate::harness::{assert_invalid, floats, integers, run, texts};

/// An image of 200×100, shrunk to 20×10 and centred in 20×20.
const LETTERBOXED: [i64; 8] = [200, 100, 20, 10, 0, 5, 20, 20];

fn step(format: DetectionFormat) -> ObjectDetectionStep {
    ObjectDetectionStep {
        labels: vec!["ant".into(), "bee".into()],
        format,
        threshold: 0.25,
        iou_threshold: 0.5,
        top_k: 9,
    }
}

fn detect<const N: usize>(format: DetectionFormat, rows: &[[f32; N]]) -> Result<TaskResponse> {
    let predictions = floats(&[1, rows.len(), N], rows.as_flattened());
    run(step(format), [("predictions", predictions), ("placement", integers(&[1, 8], &LETTERBOXED))])
}

fn detect_queries<const N: usize>(logits: [f32; N]) -> Result<TaskResponse> {
    let boxes = floats(&[1, 1, 4], &[0.5, 0.5, 0.5, 0.25]);
    let placement = integers(&[1, 8], &LETTERBOXED);
    run(
        step(DetectionFormat::Detr),
        [("logits", floats(&[1, 1, N], &logits)), ("pred_boxes", boxes), ("placement", placement)],
    )
}

fn found(answer: Result<TaskResponse>) -> Value {
    serde_json::from_str(&texts(&answer.expect("the step runs"), "detections")[0]).expect("the output is JSON")
}

fn object(label: &str, score: f64, [xmin, ymin, xmax, ymax]: [f64; 4]) -> Value {
    json!({ "label": label, "score": score, "box": { "xmin": xmin, "ymin": ymin, "xmax": xmax, "ymax": ymax } })
}

#[test]
fn a_suppressed_box_hides_no_other() {
    // Neighbours overlap by 6 ÷ 10, and the outer two by 4 ÷ 12.
    let anchor = |x, score| [x, 10.0, 8.0, 2.0, 0.5, score, 0.0];
    let answer = detect(DetectionFormat::Yolov5, &[anchor(8.0, 0.875), anchor(10.0, 0.75), anchor(6.0, 1.0)]);
    let expected = [object("ant", 0.5, [20.0, 40.0, 100.0, 60.0]), object("ant", 0.375, [60.0, 40.0, 140.0, 60.0])];
    assert_eq!(found(answer), json!(expected));
}

#[test]
fn a_box_is_clipped_to_the_image() {
    let answer = detect(DetectionFormat::EndToEnd, &[[-1.0, 2.0, 25.0, 19.0, 0.5, 1.0]]);
    assert_eq!(found(answer), json!([object("bee", 0.5, [0.0, 0.0, 200.0, 100.0])]));
}

#[test]
fn with_no_logit_for_no_object_each_class_is_scored_alone() {
    let corners = [50.0, 25.0, 150.0, 75.0];
    assert_eq!(found(detect_queries([0.0, 99.0])), json!([object("bee", 1.0, corners), object("ant", 0.5, corners)]));
    assert_eq!(found(detect_queries([0.0, 0.0, 99.0])), json!([]));
}

#[test]
fn outputs_that_do_not_fit_the_labels_are_refused() {
    assert_invalid(detect_queries([0.0; 4]), "4 logits, and there are 2 labels");
    for class in [2.0, -1.0, 0.5] {
        assert_invalid(detect(DetectionFormat::EndToEnd, &[[0.0, 0.0, 1.0, 1.0, 0.5, class]]), "there are 2 labels");
    }
}

#[test]
fn nan_is_an_error_and_not_an_empty_image() {
    let error = detect(DetectionFormat::EndToEnd, &[[0.0, 0.0, 1.0, 1.0, f32::NAN, 0.0]]).unwrap_err();
    assert_eq!(error.code, ErrorCode::Internal);
}
