//! Requests into a batch, and a batch's outputs back into responses.

use std::sync::{Arc, mpsc};

use nereid_backend::{Batch, BatchInput, Completion, Executed, Instance};
use nereid_status::{Error, Result};
use nereid_tensor::{Tensor, show_shape};
use nereid_wire::Response;

use crate::classify::top_classes;
use crate::job::{Wanted, Work};
use crate::plan::fits;
use crate::{Plan, TensorPlan};

/// `requests` must have one shape key.
pub(crate) fn assemble<'a>(plan: &Plan, requests: impl Iterator<Item = &'a Work>) -> Batch {
    let mut batch = Batch { inputs: vec![None; plan.inputs.len()], wanted: vec![false; plan.outputs.len()] };
    for work in requests {
        for (stack, tensor) in batch.inputs.iter_mut().zip(&work.inputs) {
            match (stack, tensor) {
                (Some(stack), Some(tensor)) => stack.push(tensor),
                (stack, tensor) => *stack = tensor.as_ref().map(BatchInput::new),
            }
        }
        work.outputs.iter().for_each(|wanted| batch.wanted[wanted.index] = true);
    }
    batch
}

/// Adds `count` copies of the last row of `last`, since zeros are not valid input for every model.
pub(crate) fn fill_up(batch: &mut Batch, last: &Work, count: usize) {
    for (stack, tensor) in batch.inputs.iter_mut().flatten().zip(last.inputs.iter().flatten()) {
        let rows = tensor.split_rows(&[last.rows - 1, 1]).expect("an admitted tensor has its request's rows");
        (0..count).for_each(|_| stack.push(&rows[1]));
    }
}

/// Runs a batch and waits for it, past the queue and the statistics.
pub(crate) fn run_now(instance: &mut dyn Instance, batch: Batch) -> Result<Executed> {
    let (report, result) = mpsc::channel();
    instance.submit(batch, Completion::new(move |executed| drop(report.send(executed))));
    result.recv().map_err(|_| Error::internal("the batch had no result"))?
}

/// Names an output that does not have one row for each of the batch's `rows`, if there is one.
pub(crate) fn find_row_mismatch(plan: &Plan, rows: usize, outputs: &[Option<Tensor>]) -> Option<String> {
    plan.outputs.iter().zip(outputs).find_map(|(planned, output)| {
        let shape = output.as_ref().map(Tensor::shape).filter(|shape| shape.first() != Some(&rows))?;
        // A model that ends in `squeeze()` loses the batch axis of one row, and of no other batch.
        let rank = planned.tensor.reshape.as_ref().unwrap_or(&planned.tensor.dims).len();
        if rows == 1 && shape.len() <= rank {
            return None;
        }
        Some(format!("output '{}' had shape {} for a batch of {rows}", planned.tensor.name, show_shape(shape)))
    })
}

/// Each request's share of the outputs, or `None` unless they have one row per input row. A lone request gets them
/// whole, whatever their shape.
pub(crate) fn divide(rows: &[usize], outputs: Vec<Option<Tensor>>) -> Option<Vec<Vec<Option<Tensor>>>> {
    if rows.len() == 1 {
        return Some(vec![outputs]);
    }
    let mut shares: Vec<_> = rows.iter().map(|_| vec![None; outputs.len()]).collect();
    for (index, output) in outputs.iter().enumerate() {
        let Some(output) = output else { continue };
        shares.iter_mut().zip(output.split_rows(rows)?).for_each(|(share, part)| share[index] = Some(part));
    }
    Some(shares)
}

pub(crate) fn respond(plan: &Plan, work: &Work, mut share: Vec<Option<Tensor>>) -> Result<Response> {
    let mut outputs = Vec::with_capacity(work.outputs.len());
    for &Wanted { index, classes, ref window } in &work.outputs {
        let output = &plan.outputs[index];
        // An output that echoes an optional input is absent when that is.
        let Some(tensor) = share.get_mut(index).and_then(Option::take) else { continue };
        let mut tensor = as_configured(plan, &output.tensor, tensor)?;
        if classes > 0 {
            tensor = top_classes(&tensor, plan.batch_axes(), classes, &output.labels)?;
        }
        if let Some(window) = window {
            window.write(&output.tensor.name, tensor.data())?;
        }
        outputs.push((Arc::clone(&output.tensor.name), tensor));
    }
    Ok(Response { model_name: Arc::clone(&plan.name), model_version: plan.version, outputs, run: None })
}

/// A shape that differs from the config is passed on as it is, as configs in the field rely on that.
fn as_configured(plan: &Plan, output: &TensorPlan, tensor: Tensor) -> Result<Tensor> {
    if tensor.datatype() != output.datatype {
        return Err(Error::internal(format!(
            "output '{}' of model '{}' is {}, but the config says {}; correct its data_type",
            output.name,
            plan.name,
            tensor.datatype(),
            output.datatype
        )));
    }
    // A config cannot say "scalar" other than as [1].
    let scalar = (output.dims == [Some(1)]).then_some(&[][..]);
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
