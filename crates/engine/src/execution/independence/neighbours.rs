//! Synthetic requests, derived from a real one, that a probe runs beside it in a batch.
//!
//! On the CPU, a model that rejects them just fails that run. On a GPU an index out of range breaks the device for the
//! whole process, so there an integer only moves towards 0, and a float towards 0.5.

use std::f64::consts::{E, LN_2, SQRT_2};

use nereid_tensor::Tensor;

use crate::request::job::{ResolvedOutputRequest, ValidRequest};
use crate::request::tokens::cut_tokens;
use crate::{InputPlan, InputStacking, ModelPlan};

/// One row of a request, asking for every output, since later callers may want any.
pub(super) fn row_at(plan: &ModelPlan, request: &ValidRequest, row: usize) -> ValidRequest {
    let pick = |tensor: &Tensor| Some(tensor.split_rows(&[row, 1, request.rows - row - 1])?.swap_remove(1));
    with_inputs(plan, request.inputs.iter().map(|input| input.as_ref().and_then(pick)).collect())
}

/// The row of a request that has the most padding, with that padding and without it.
pub(super) fn shortest_row(plan: &ModelPlan, request: &ValidRequest) -> Option<(ValidRequest, ValidRequest)> {
    let (row, length) = request.unpadded_tokens(plan)?.into_iter().enumerate().min_by_key(|&(_, length)| length)?;
    let padded = row_at(plan, request, row);
    let unpadded = with_tokens(plan, &padded, length);
    Some((padded, unpadded))
}

/// A padded row with only its first `length` tokens, and more of its own padding in place of the others.
pub(super) fn with_more_padding(plan: &ModelPlan, padded: &ValidRequest, length: usize) -> ValidRequest {
    let mut inputs = with_tokens(plan, padded, length).inputs;
    for &index in plan.tokens.iter().flat_map(|tokens| &tokens.inputs) {
        if let (Some(cut), Some(whole)) = (&mut inputs[index], &padded.inputs[index]) {
            let last_element = whole.datatype().size().and_then(|size| whole.data().rchunks(size).next());
            *cut = last_element.map_or_else(|| whole.clone(), |pad| cut.resized(1, whole.shape()[1], pad));
        }
    }
    with_inputs(plan, inputs)
}

/// The row with its per-token inputs cut to `length`.
pub(super) fn with_tokens(plan: &ModelPlan, row: &ValidRequest, length: usize) -> ValidRequest {
    let mut inputs = row.inputs.clone();
    cut_tokens(plan, &mut inputs, length);
    with_inputs(plan, inputs)
}

fn with_inputs(plan: &ModelPlan, inputs: Vec<Option<Tensor>>) -> ValidRequest {
    let outputs = (0..plan.outputs.len()).map(ResolvedOutputRequest::tensor).collect();
    ValidRequest { inputs, rows: 1, outputs, ..ValidRequest::default() }
}

/// Applies `change` to the caller's tensors and to a sequence's states, but not to its control inputs.
fn map(plan: &ModelPlan, row: &ValidRequest, mut change: impl FnMut(&Tensor) -> Option<Tensor>) -> ValidRequest {
    let is_state = |index| plan.sequence.iter().flat_map(|it| &it.states).any(|state| state.input == index);
    let mut map_input = |index: usize, tensor: &Tensor| {
        let is_data = !plan.inputs[index].tensor.is_hidden || is_state(index);
        is_data.then(|| change(tensor)).flatten().unwrap_or_else(|| tensor.clone())
    };
    let inputs = row.inputs.iter().enumerate().map(|(index, input)| input.as_ref().map(|it| map_input(index, it)));
    with_inputs(plan, inputs.collect())
}

/// Halves non-negative integers, rounding up, so that token ids stay in the vocabulary and masks and lengths of 1 are
/// unchanged.
fn halved(tensor: &Tensor) -> Option<Tensor> {
    tensor.map_naturals(|value| value.div_ceil(2)).filter(|halved| halved != tensor)
}

/// Appends a digit to each string, so that a numeric string stays numeric.
fn lengthened(tensor: &Tensor) -> Option<Tensor> {
    tensor.map_strings(|text| [text, b"1"].concat())
}

/// Generates values between 0 and 1, evenly spread and with no period, so that a normalisation does not undo them.
/// `step` must be irrational, and different steps give unrelated values.
fn spread(step: f64) -> impl FnMut() -> f64 {
    let mut value = 0.0;
    move || {
        value = (value + step) % 1.0;
        value
    }
}

/// A row with slightly changed values, which the model should accept if it accepts `row`. It equals `row` only if that
/// holds nothing but integer zeros.
pub(super) fn mild(plan: &ModelPlan, row: &ValidRequest) -> ValidRequest {
    let mut share = spread(SQRT_2);
    let changed = map(plan, row, |tensor| {
        let floats = tensor.map_floats(|value| value + share() * (if value == 0.5 { 0.0 } else { 0.5 } - value));
        floats.or_else(|| halved(tensor)).or_else(|| lengthened(tensor))
    });
    if changed.inputs == row.inputs { map(plan, row, |tensor| tensor.map_naturals(|_| 0)) } else { changed }
}

/// A row of floats of both signs, small enough not to saturate activations. For the CPU only.
pub(super) fn scattered(plan: &ModelPlan, row: &ValidRequest) -> ValidRequest {
    let mut share = spread(E);
    map(plan, row, |tensor| tensor.map_floats(|_| 8.0 * share() - 4.0))
}

/// A row of floats with the given sign, far larger than those of `row`, which shift any scale, sum or extreme taken
/// over a batch. For the CPU only.
pub(super) fn extreme(plan: &ModelPlan, row: &ValidRequest, sign: f64) -> ValidRequest {
    let mut share = spread(LN_2);
    map(plan, row, |tensor| {
        let floats = tensor.map_floats(|value| sign * (8.0 * value.abs() + 100.0 + 900.0 * share()));
        let flipped = || tensor.map_naturals(|value| u64::from(value == 0));
        floats.or_else(|| halved(tensor)).or_else(flipped).or_else(|| lengthened(tensor))
    })
}

/// The row with its floats negated, since a pad value that loses a maximum to positive floats may win it against
/// negative ones. For the CPU only.
pub(super) fn negated(plan: &ModelPlan, row: &ValidRequest) -> ValidRequest {
    map(plan, row, |tensor| tensor.map_floats(|value| -value))
}

/// The row with its padded inputs cut to `length`.
pub(super) fn shortened(plan: &ModelPlan, row: &ValidRequest, length: usize) -> ValidRequest {
    let cut = |(input, tensor): (&InputPlan, &Option<Tensor>)| match (&input.stacking, tensor) {
        (InputStacking::Padded { axis, .. }, Some(tensor)) => Some(tensor.resized(*axis, length, &[])),
        _ => tensor.clone(),
    };
    with_inputs(plan, plan.inputs.iter().zip(&row.inputs).map(cut).collect())
}
