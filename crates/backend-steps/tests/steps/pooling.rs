//! The pooling step.

use nereid_backend::TaskResponse;
use nereid_backend_steps::{PoolingMode, PoolingStep};
use nereid_status::Result;

use crate::harness::{assert_floats, assert_invalid, floats, integers, run};

/// Two texts of three tokens. The first is padded on the right and the second on the left, with 99s.
const STATES: [f32; 12] = [1.0, 6.0, 5.0, 2.0, 99.0, 99.0, 99.0, 99.0, -2.0, -8.0, -8.0, -16.0];
const MASK: [i64; 6] = [1, 1, 0, 0, 1, 1];

fn plain(mode: PoolingMode) -> PoolingStep {
    PoolingStep { mode, normalize: false, truncate_dim: None }
}

fn pool(step: PoolingStep, states: &[f32], mask: &[i64]) -> Result<TaskResponse> {
    let mask = integers(&[2, mask.len() / 2], mask);
    run(step, [("last_hidden_state", floats(&[2, 3, 2], states)), ("attention_mask", mask)])
}

#[test]
fn every_mode_ignores_padding_on_either_side() {
    for (mode, expected) in [
        (PoolingMode::Mean, [3.0, 4.0, -5.0, -12.0]),
        (PoolingMode::First, [1.0, 6.0, -2.0, -8.0]),
        (PoolingMode::Last, [5.0, 2.0, -8.0, -16.0]),
        (PoolingMode::Max, [5.0, 6.0, -2.0, -8.0]),
    ] {
        assert_floats(&pool(plain(mode), &STATES, &MASK).unwrap(), "embedding", &[2, 2], &expected);
    }
}

#[test]
fn a_normalized_embedding_has_length_one() {
    let answer = pool(PoolingStep { normalize: true, ..plain(PoolingMode::Mean) }, &STATES, &MASK).unwrap();
    assert_floats(&answer, "embedding", &[2, 2], &[3.0 / 5.0, 4.0 / 5.0, -5.0 / 13.0, -12.0 / 13.0]);
}

#[test]
fn truncation_comes_after_normalizing() {
    let step = PoolingStep { mode: PoolingMode::Mean, normalize: true, truncate_dim: Some(1) };
    assert_floats(&pool(step, &STATES, &MASK).unwrap(), "embedding", &[2, 1], &[3.0 / 5.0, -5.0 / 13.0]);
}

#[test]
fn a_zero_vector_stays_zero_when_normalized() {
    let answer = pool(PoolingStep { normalize: true, ..plain(PoolingMode::Mean) }, &[0.0; 12], &MASK).unwrap();
    assert_floats(&answer, "embedding", &[2, 2], &[0.0; 4]);
}

#[test]
fn a_mask_that_keeps_nothing_or_has_another_length_is_refused() {
    assert_invalid(pool(plain(PoolingMode::Mean), &STATES, &[1, 1, 1, 0, 0, 0]), "row 1 has no token to pool");
    assert_invalid(pool(plain(PoolingMode::Mean), &STATES, &[1; 4]), "must have the same tokens");
}
