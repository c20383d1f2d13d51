//! Assembles requests into a batch, and divides the batch's outputs into responses.

use std::sync::Arc;

use nereid_backend::{Batch, BatchInputParts, BatchOutput};
use nereid_status::{Error, Result};
use nereid_tensor::{Shape, Tensor, show_shape};
use nereid_wire::{Parameters, Response};

use crate::execution::classify::top_classes;
use crate::execution::ragged;
use crate::models::plan::fits;
use crate::request::job::{ResolvedOutputRequest, ValidRequest};
use crate::{InputPlan, InputStacking, ModelPlan, OutputSplitMode, TensorPlan};

/// A tensor for each output of the plan, or `None` where the model produced none.
pub(crate) type OutputTensors = Vec<Option<Tensor>>;

/// A function that runs a batch on an instance and waits for its result, bypassing the queue and the statistics.
pub(crate) type RunBatchFn<'a> = dyn FnMut(Batch) -> Result<BatchOutput> + 'a;

/// Stacks `requests`, which must have one shape key, into a batch. It appends `filler` copies of the last row, since
/// zeros are not valid input for every model.
pub(crate) fn assemble(plan: &ModelPlan, requests: &[&ValidRequest], filler: usize) -> Batch {
    let longest = longest(plan, requests);
    let stack = |(index, input): (usize, &InputPlan)| {
        let mut tensors =
            requests.iter().filter_map(|request| request.inputs[index].as_ref()).map(|tensor| match &input.stacking {
                InputStacking::Rows => tensor.clone(),
                InputStacking::Padded { axis, element } => tensor.resized(*axis, longest, element),
                InputStacking::Ragged => flat(tensor),
            });
        let mut last = tensors.next()?;
        let mut stack = BatchInputParts::new(&last);
        for tensor in tensors {
            stack.push(&tensor);
            last = tensor;
        }
        if filler > 0 {
            let rows = last.split_rows(&[last.shape()[0] - 1, 1]).expect("an admitted tensor has its request's rows");
            (0..filler).for_each(|_| stack.push(&rows[1]));
        }
        Some(stack)
    };
    let mut inputs: Vec<_> = plan.inputs.iter().enumerate().map(stack).collect();
    for planned in &plan.batch_inputs {
        inputs[planned.input] = Some(BatchInputParts::new(&ragged::describe(plan, planned, requests)));
    }
    let asked = || requests.iter().flat_map(|request| &request.outputs);
    let may_stay = |&index: &usize| asked().filter(|it| it.index == index).map(|it| it.may_stay).reduce(|a, b| a && b);
    let may_stay = (0..plan.outputs.len()).filter(|index| may_stay(index) == Some(true)).collect();
    Batch { inputs, wanted: wanted_outputs(plan, requests), may_stay, ..Batch::default() }
}

pub(crate) fn wanted_outputs(plan: &ModelPlan, requests: &[&ValidRequest]) -> Vec<bool> {
    let mut wanted = vec![false; plan.outputs.len()];
    let asked = requests.iter().flat_map(|request| &request.outputs).map(|wanted| wanted.index);
    let states = plan.sequence.iter().flat_map(|sequence| &sequence.states).map(|state| state.output);
    asked.chain(states).for_each(|index| wanted[index] = true);
    wanted
}

fn longest(plan: &ModelPlan, requests: &[&ValidRequest]) -> usize {
    requests.iter().filter_map(|request| request.length(plan)).max().unwrap_or(0)
}

fn flat(tensor: &Tensor) -> Tensor {
    tensor.clone().reshaped([tensor.element_count()][..].into()).expect("it keeps its elements")
}

/// Describes the first output whose number of rows is not the batch's `rows`, if there is one.
pub(crate) fn find_row_mismatch(plan: &ModelPlan, rows: usize, outputs: &[Option<Tensor>]) -> Option<String> {
    let mut by_rows = plan
        .outputs
        .iter()
        .zip(outputs)
        .filter(|(planned, _)| !matches!(planned.division, OutputSplitMode::Scattered { .. }));
    by_rows.find_map(|(planned, output)| {
        let shape = output.as_ref().map(Tensor::shape).filter(|shape| shape.first() != Some(&rows))?;
        // A model that ends in `squeeze()` loses the batch axis only when the batch has one row, which is no mismatch.
        let rank = planned.tensor.reshape.as_ref().unwrap_or(&planned.tensor.dims).len();
        if rows == 1 && shape.len() <= rank {
            return None;
        }
        Some(format!("output '{}' had shape {} for a batch of {rows}", planned.tensor.name, show_shape(shape)))
    })
}

/// Divides a batch's outputs among its requests, or says why that is impossible. A lone request gets them whole,
/// whatever their shape.
pub(crate) fn divide(
    plan: &ModelPlan,
    requests: &[&ValidRequest],
    filler: usize,
    outputs: &OutputTensors,
) -> Result<Vec<OutputTensors>, String> {
    let rows: Vec<usize> =
        requests.iter().map(|request| request.rows).chain(Some(filler).filter(|&rows| rows > 0)).collect();
    let mut shares: Vec<OutputTensors> = requests.iter().map(|_| vec![None; outputs.len()]).collect();
    for (index, (planned, output)) in plan.outputs.iter().zip(outputs).enumerate() {
        let Some(output) = output else { continue };
        let parts = match planned.division {
            OutputSplitMode::Scattered { source } => scatter(plan, &planned.tensor, source, requests, output),
            _ if rows.len() == 1 => Some(vec![output.clone()]),
            OutputSplitMode::Rows => output.split_rows(&rows),
            OutputSplitMode::Trimmed { ref axes } => {
                axes.iter().fold(output.split_rows(&rows), |parts, &axis| trim(plan, axis, requests, parts))
            }
        };
        let name = &planned.tensor.name;
        let shape = output.shape();
        let parts =
            parts.ok_or_else(|| format!("output '{name}' of shape {} does not fit its batch", show_shape(shape)))?;
        shares.iter_mut().zip(parts).for_each(|(share, part)| share[index] = Some(part));
    }
    Ok(shares)
}

fn trim(plan: &ModelPlan, axis: usize, requests: &[&ValidRequest], parts: Option<Vec<Tensor>>) -> Option<Vec<Tensor>> {
    let longest = longest(plan, requests);
    let cut = |(part, request): (Tensor, &&ValidRequest)| {
        (part.shape().get(axis) == Some(&longest))
            .then(|| part.resized(axis, request.length(plan).unwrap_or(longest), &[]))
    };
    parts?.into_iter().zip(requests).map(cut).collect()
}

fn scatter(
    plan: &ModelPlan,
    planned: &TensorPlan,
    source: usize,
    requests: &[&ValidRequest],
    output: &Tensor,
) -> Option<Vec<Tensor>> {
    let input = &plan.inputs[source].tensor;
    let shape_for = |request: &&ValidRequest| {
        Some(plan.translate(
            request.inputs[source].as_ref()?.shape(),
            input.reshape.as_ref().unwrap_or(&input.dims),
            &planned.dims,
        ))
    };
    let shapes: Vec<Shape> = requests.iter().map(shape_for).collect::<Option<_>>()?;
    let counts: Vec<usize> = shapes.iter().map(|shape| shape.iter().product()).collect();
    flat(output).split_rows(&counts)?.into_iter().zip(shapes).map(|(part, shape)| part.reshaped(shape).ok()).collect()
}

/// Builds a request's response from its share of the outputs, applying reshapes, classification and shared memory.
pub(crate) fn respond(plan: &ModelPlan, request: &ValidRequest, mut share: OutputTensors) -> Result<Response> {
    let mut outputs = Vec::with_capacity(request.outputs.len());
    for &ResolvedOutputRequest { index, classes, ref window, .. } in &request.outputs {
        let output = &plan.outputs[index];
        // An output that echoes an optional input is absent when that input is.
        let Some(tensor) = share.get_mut(index).and_then(Option::take) else { continue };
        // A part's outputs are reshaped once they have been joined.
        let mut tensor = if request.is_part() { tensor } else { as_configured(plan, &output.tensor, tensor)? };
        if classes > 0 {
            tensor = top_classes(&tensor, plan.batch_axes(), classes, &output.labels)?;
        }
        if let Some(window) = window {
            window.write(&output.tensor.name, tensor.data())?;
        }
        outputs.push((Arc::clone(&output.tensor.name), tensor));
    }
    Ok(Response {
        model_name: Arc::clone(&plan.name),
        model_version: plan.version,
        outputs,
        parameters: Parameters::default(),
        run: None,
    })
}

/// Checks an output's data type and applies its reshape. A shape that differs from the config is passed on unchanged,
/// since existing configs rely on that.
fn as_configured(plan: &ModelPlan, output: &TensorPlan, tensor: Tensor) -> Result<Tensor> {
    if tensor.datatype() != output.datatype && !plan.trusts_outputs {
        return Err(Error::internal(format!(
            "output '{}' of model '{}' is {}, but the config says {}; correct its data_type",
            output.name,
            plan.name,
            tensor.datatype(),
            output.datatype
        )));
    }
    // A config can describe a scalar only as dims [1], so a scalar output is reshaped to that.
    let scalar = (output.dims == [Some(1)] && !plan.trusts_outputs).then_some(&[][..]);
    match output.reshape.as_deref().or(scalar).filter(|dims| fits(tensor.shape(), plan.batch_axes(), dims)) {
        Some(as_produced) => {
            let shape = plan.translate(tensor.shape(), as_produced, &output.dims);
            tensor.reshaped(shape)
        }
        None => Ok(tensor),
    }
}

#[cfg(test)]
mod tests;
