//! Inputs that tell a model where each request lies in a ragged tensor.

use std::iter;

use nereid_tensor::{DataType, Shape, Tensor};

use crate::ModelPlan;
use crate::request::job::ValidRequest;

/// An input that the engine computes for each batch to describe a ragged input: Triton's `batch_input`.
#[derive(Clone, Debug)]
pub struct BatchInputPlan {
    pub input: usize,
    /// The index of the ragged input that is described.
    pub source: usize,
    pub kind: BatchInputKind,
}

/// What a batch input holds. The kinds are those of Triton's `batch_input`.
#[derive(Clone, Copy, Debug)]
pub enum BatchInputKind {
    Count,
    AccumulatedCount,
    AccumulatedCountWithZero,
    MaxCountAsShape,
    ItemShape,
    ItemShapeFlat,
}

pub(crate) fn describe(
    plan: &ModelPlan,
    &BatchInputPlan { input, source, kind }: &BatchInputPlan,
    requests: &[&ValidRequest],
) -> Tensor {
    let sources = || requests.iter().map(|request| request.inputs[source].as_ref());
    let counts = || sources().map(|tensor| tensor.map_or(0, Tensor::element_count));
    let totals = counts().scan(0, |total, count| {
        *total += count;
        Some(*total)
    });
    let items = sources().flatten().flat_map(|tensor| iter::repeat_n(&tensor.shape()[1..], tensor.shape()[0]));
    let values: Vec<usize> = match kind {
        BatchInputKind::Count => counts().collect(),
        BatchInputKind::AccumulatedCount => totals.collect(),
        BatchInputKind::AccumulatedCountWithZero => iter::once(0).chain(totals).collect(),
        BatchInputKind::MaxCountAsShape => vec![0; counts().max().unwrap_or(0)],
        BatchInputKind::ItemShape | BatchInputKind::ItemShapeFlat => items.clone().flatten().copied().collect(),
    };
    let shape = match (kind, items.count()) {
        (BatchInputKind::ItemShape, rows) => Shape::from(&[rows, values.len() / rows.max(1)][..]),
        _ => Shape::from(&[values.len()][..]),
    };
    let datatype = plan.inputs[input].tensor.datatype;
    let encode = |&value: &usize| match datatype {
        DataType::Fp32 => (value as f32).to_le_bytes(),
        _ => (value as i32).to_le_bytes(),
    };
    Tensor::new(datatype, shape, values.iter().flat_map(encode).collect::<Vec<_>>()).expect("it is INT32 or FP32")
}
