//! The classifier step.

use nereid_backend::TaskResponse;
use nereid_backend_steps::{Activation, ClassifierStep};
use nereid_status::{ErrorCode, Result};

use crate::harness::{assert_floats, floats, run, texts};

/// Asks for the best two of three labels.
fn classify(activation: Activation, logits: &[f32]) -> Result<TaskResponse> {
    let labels = ["ant", "bee", "cat"].map(String::from).into();
    run(
        ClassifierStep { labels, activation, top_k: 2, top_k_varies: false },
        [("logits", floats(&[logits.len() / 3, 3], logits))],
    )
}

#[test]
fn softmax_scores_and_ranks_each_row() {
    let answer = classify(Activation::Softmax, &[1.0, 2.0, 5.0, 6.0, 1.0, 3.0].map(f32::ln)).unwrap();
    assert_eq!(texts(&answer, "label"), ["cat", "bee", "ant", "cat"]);
    assert_floats(&answer, "score", &[2, 2], &[0.625, 0.25, 0.6, 0.3]);
    assert_floats(&answer, "scores", &[2, 3], &[0.125, 0.25, 0.625, 0.6, 0.1, 0.3]);
}

#[test]
fn softmax_does_not_overflow_and_a_tie_goes_to_the_first_label() {
    let answer = classify(Activation::Softmax, &[0.0, 1000.0, 1000.0]).unwrap();
    assert_eq!(texts(&answer, "label"), ["bee", "cat"]);
    assert_floats(&answer, "scores", &[1, 3], &[0.0, 0.5, 0.5]);
}

#[test]
fn sigmoid_scores_each_label_alone() {
    let answer = classify(Activation::Sigmoid, &[1.0, 3.0, 0.25].map(f32::ln)).unwrap();
    assert_floats(&answer, "scores", &[1, 3], &[0.5, 0.75, 0.2]);
}

#[test]
fn with_no_activation_the_scores_are_the_logits() {
    let answer = classify(Activation::None, &[-1.0, -7.0, 8.5]).unwrap();
    assert_eq!(texts(&answer, "label"), ["cat", "ant"]);
    assert_floats(&answer, "score", &[1, 2], &[8.5, -1.0]);
}

#[test]
fn a_nan_logit_is_an_error_and_not_a_label() {
    let error = classify(Activation::Softmax, &[0.0, f32::NAN, 1.0]).unwrap_err();
    assert_eq!(error.code, ErrorCode::Internal);
    assert!(error.message.contains("NaN"), "{}", error.message);
}
