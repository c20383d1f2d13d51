//! Requests made from a real one, to run beside it in a probe.
//!
//! On the CPU a model that refuses them just fails that run. On a GPU an index out of range breaks the device for the
//! whole process, so there an integer only moves towards 0, and a float towards 0.5.

use std::f64::consts::{E, LN_2, SQRT_2};

use nereid_tensor::Tensor;
use nereid_wire::Context;

use crate::request::job::{Wanted, Work};
use crate::{InputPlan, Plan, Stacking};

/// The first row of a request, asking for every output, since later callers may want any.
pub(super) fn first_row(plan: &Plan, work: &Work) -> Work {
    let first = |tensor: &Tensor| Some(tensor.split_rows(&[1, work.rows - 1])?.swap_remove(0));
    with_inputs(plan, work.inputs.iter().map(|input| input.as_ref().and_then(first)).collect())
}

fn with_inputs(plan: &Plan, inputs: Vec<Option<Tensor>>) -> Work {
    let wanted = |index| Wanted { index, classes: 0, window: None, may_stay: false };
    Work { inputs, rows: 1, outputs: (0..plan.outputs.len()).map(wanted).collect(), context: Context::default() }
}

/// Changes the caller's tensors and a sequence's states, and leaves its controls.
fn map(plan: &Plan, row: &Work, mut change: impl FnMut(&Tensor) -> Option<Tensor>) -> Work {
    let is_state = |index| plan.sequence.iter().flat_map(|it| &it.states).any(|state| state.input == index);
    let mut map_input = |index: usize, tensor: &Tensor| {
        let is_data = !plan.inputs[index].tensor.is_hidden || is_state(index);
        is_data.then(|| change(tensor)).flatten().unwrap_or_else(|| tensor.clone())
    };
    let inputs = row.inputs.iter().enumerate().map(|(index, input)| input.as_ref().map(|it| map_input(index, it)));
    with_inputs(plan, inputs.collect())
}

/// Token ids stay in the vocabulary, and masks and lengths of 1 stay as they are.
fn halved(tensor: &Tensor) -> Option<Tensor> {
    tensor.map_naturals(|value| value.div_ceil(2)).filter(|halved| halved != tensor)
}

/// A number still reads as one.
fn lengthened(tensor: &Tensor) -> Option<Tensor> {
    tensor.map_strings(|text| [text, b"1"].concat())
}

/// Values between 0 and 1, evenly spread and with no period, so that a normalisation does not undo them. `step` is
/// irrational, and other steps give unrelated values.
fn spread(step: f64) -> impl FnMut() -> f64 {
    let mut value = 0.0;
    move || {
        value = (value + step) % 1.0;
        value
    }
}

/// Values that the model should accept wherever it accepts `row`. They equal its own only if those are integer zeros.
pub(super) fn mild(plan: &Plan, row: &Work) -> Work {
    let mut share = spread(SQRT_2);
    let changed = map(plan, row, |tensor| {
        let floats = tensor.map_floats(|value| value + share() * (if value == 0.5 { 0.0 } else { 0.5 } - value));
        floats.or_else(|| halved(tensor)).or_else(|| lengthened(tensor))
    });
    if changed.inputs == row.inputs { map(plan, row, |tensor| tensor.map_naturals(|_| 0)) } else { changed }
}

/// For the CPU: floats of both signs, at the scale where activations are not yet flat.
pub(super) fn scattered(plan: &Plan, row: &Work) -> Work {
    let mut share = spread(E);
    map(plan, row, |tensor| tensor.map_floats(|_| 8.0 * share() - 4.0))
}

/// For the CPU: floats of that sign, far larger than the row's own, which move any scale, sum or extreme of a batch.
pub(super) fn extreme(plan: &Plan, row: &Work, sign: f64) -> Work {
    let mut share = spread(LN_2);
    map(plan, row, |tensor| {
        let floats = tensor.map_floats(|value| sign * (8.0 * value.abs() + 100.0 + 900.0 * share()));
        let flipped = || tensor.map_naturals(|value| u64::from(value == 0));
        floats.or_else(|| halved(tensor)).or_else(flipped).or_else(|| lengthened(tensor))
    })
}

/// For the CPU: a pad value that loses to positive floats may win against negative ones.
pub(super) fn negated(plan: &Plan, row: &Work) -> Work {
    map(plan, row, |tensor| tensor.map_floats(|value| -value))
}

/// With its padded inputs cut to that length.
pub(super) fn shortened(plan: &Plan, row: &Work, length: usize) -> Work {
    let cut = |(input, tensor): (&InputPlan, &Option<Tensor>)| match (&input.stacking, tensor) {
        (Stacking::Padded { axis, .. }, Some(tensor)) => Some(tensor.resized(*axis, length, &[])),
        _ => tensor.clone(),
    };
    with_inputs(plan, plan.inputs.iter().zip(&row.inputs).map(cut).collect())
}
