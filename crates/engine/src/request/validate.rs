//! Checks a request against a model before it is queued, so that a caller's mistake never reaches a batch.
//!
//! The messages open with Triton's words, which clients match on.

use std::mem;

use nereid_status::{Error, Result};
use nereid_tensor::{Bytes, DataType, Shape, Tensor, push_string, show_dims, show_shape};
use nereid_wire::{Request, RequestedOutput, SharedMemoryInput};

use crate::models::plan::fits;
use crate::request::job::{ResolvedOutputRequest, ValidRequest};
use crate::request::split;
use crate::scheduling::sequence;
use crate::{EngineShared, ModelPlan, TensorPlan};

/// Validates a client's request, after reading any inputs that it has in shared memory.
pub(crate) fn validate_request(plan: &ModelPlan, shared: &EngineShared, mut request: Request) -> Result<ValidRequest> {
    let EngineShared { regions, limits, queue_budget, .. } = shared;
    check_shared_size(&request.shared_inputs, queue_budget.bounds.model_bytes)?;
    for input in mem::take(&mut request.shared_inputs) {
        request.inputs.push(regions.read(input)?);
    }
    limits.check(&request)?;
    let mut valid = ValidRequest { context: request.context, ..validate(plan, request.inputs, &request.outputs)? };
    if let Some(planned) = &plan.sequence {
        sequence::validate(plan, planned, &mut valid)?;
    }
    for (wanted, output) in valid.outputs.iter_mut().zip(&request.outputs) {
        wanted.window = output.window.as_ref().map(|window| regions.resolve_range(window)).transpose()?;
    }
    Ok(valid)
}

/// Checks the total size of the shared memory inputs before any is read, since a few bytes of JSON can name any amount.
fn check_shared_size(inputs: &[SharedMemoryInput], limit: usize) -> Result<()> {
    let total: u128 = inputs.iter().map(|input| input.window.byte_size as u128).sum();
    if total <= limit as u128 {
        return Ok(());
    }
    Err(Error::invalid(format!("the inputs in shared memory have {total} bytes, above the limit of {limit}"))
        .with_help("send less, or raise --max-queue-byte-size"))
}

/// Checks tensors and requested outputs against the model, and puts them in the plan's order.
pub(crate) fn validate(
    plan: &ModelPlan,
    inputs: Vec<(String, Tensor)>,
    outputs: &[RequestedOutput],
) -> Result<ValidRequest> {
    let mut placed = place_inputs(plan, inputs)?;
    let mut first: Option<(&str, usize)> = None;
    for (slot, input) in placed.iter_mut().zip(&plan.inputs) {
        let (Some(tensor), input) = (slot.take(), &input.tensor) else { continue };
        check_tensor(plan, input, &tensor)?;
        if plan.max_batch_size > 0 && !input.is_shape {
            check_rows(plan, input, tensor.shape()[0], *first.get_or_insert((&input.name, tensor.shape()[0])))?;
        }
        *slot = Some(match &input.reshape {
            Some(reshape) => {
                let shape = plan.translate(tensor.shape(), &input.dims, reshape);
                tensor.reshaped(shape)?
            }
            None => tensor,
        });
    }
    let rows = first.map_or(1, |(_, rows)| rows);
    let outputs = place_outputs(plan, outputs)?;
    let request = ValidRequest { inputs: placed, rows, outputs, ..ValidRequest::default() };
    check_lengths(plan, &request)?;
    Ok(request)
}

fn check_lengths(plan: &ModelPlan, request: &ValidRequest) -> Result<()> {
    let mut lengths = request.padded_lengths(plan);
    let Some((first, length)) = lengths.next() else { return Ok(()) };
    lengths.find(|&(_, other)| other != length).map_or(Ok(()), |(name, other)| {
        Err(Error::invalid(format!(
            "model '{}' pads its inputs together, so they need one length, but '{first}' has {length} and '{name}' has {other}",
            plan.name
        )))
    })
}

fn names<'a>(tensors: impl Iterator<Item = &'a TensorPlan>) -> String {
    format!("[{}]", tensors.map(|tensor| format!("'{}'", tensor.name)).collect::<Vec<_>>().join(", "))
}

fn place_inputs(plan: &ModelPlan, inputs: Vec<(String, Tensor)>) -> Result<Vec<Option<Tensor>>> {
    let model = &plan.name;
    let given = inputs.len();
    let mut placed = vec![None; plan.inputs.len()];
    for (name, tensor) in inputs {
        let Some(index) = plan.visible_inputs().position(|input| *input.name == name) else {
            let known = names(plan.visible_inputs());
            return Err(Error::invalid(format!(
                "unexpected inference input '{name:.200}' for model '{model}'; its inputs are {known}"
            )));
        };
        if placed[index].replace(tensor).is_some() {
            return Err(Error::invalid(format!("input '{name}' already exists in request")));
        }
    }
    let required = || plan.inputs.iter().zip(&placed).filter(|(input, _)| !input.optional && !input.tensor.is_hidden);
    if required().any(|(_, tensor)| tensor.is_none()) {
        let missing = names(required().filter(|(_, tensor)| tensor.is_none()).map(|(input, _)| &input.tensor));
        let got = names(
            plan.inputs.iter().zip(&placed).filter(|(_, tensor)| tensor.is_some()).map(|(input, _)| &input.tensor),
        );
        let expected = match (required().count(), plan.visible_inputs().count()) {
            (least, most) if least == most => format!("{most} inputs"),
            (least, most) => format!("number of inputs between {least} and {most}"),
        };
        return Err(Error::invalid(format!(
            "expected {expected} but got {given} inputs for model '{model}'. Got input(s) {got}, but missing required input(s) {missing}. Please provide all required input(s)."
        )));
    }
    Ok(placed)
}

fn check_tensor(plan: &ModelPlan, input: &TensorPlan, tensor: &Tensor) -> Result<()> {
    let model = &plan.name;
    let name = &input.name;
    let shape = tensor.shape();
    if tensor.datatype() != input.datatype {
        return Err(Error::invalid(format!(
            "inference input '{name}' data-type is '{}', but model '{model}' expects '{}'",
            tensor.datatype(),
            input.datatype
        )));
    }
    let batch_axes = if input.is_shape { 0 } else { plan.batch_axes() };
    let fits = |shape: &[usize]| fits(shape, batch_axes, &input.dims);
    if fits(shape) {
        return Ok(());
    }
    let expected = show_dims(plan.full_dims(input));
    let as_one_row = [&[1], shape].concat();
    let hint = if batch_axes > 0 && fits(&as_one_row) {
        format!("; the first axis is the batch, so one item is {}", show_shape(&as_one_row))
    } else if fits(&[shape, &[1]].concat()) {
        format!("; each item is a list of one, so send {}", show_shape(&[shape, &[1]].concat()))
    } else {
        String::new()
    };
    Err(Error::invalid(format!(
        "unexpected shape for input '{name}' for model '{model}'. Expected {expected}, got {}{hint}",
        show_shape(shape)
    )))
}

fn check_rows(plan: &ModelPlan, input: &TensorPlan, rows: usize, (first, first_rows): (&str, usize)) -> Result<()> {
    let model = &plan.name;
    let name = &input.name;
    let limit = plan.max_batch_size;
    let problem = if rows != first_rows {
        format!(
            "input '{name}' batch size does not match other inputs for '{model}': it has {rows} rows, and '{first}' has {first_rows}"
        )
    } else if rows > limit && !plan.splits {
        format!(
            "inference request batch-size must be <= {limit} for '{model}', but input '{name}' has {rows} rows; raise max_batch_size, or set the parameter nereid.split to \"true\" to have it run in parts"
        )
    } else if rows > limit && rows > split::most_rows(plan) {
        format!(
            "input '{name}' has {rows} rows, but '{model}' splits at most {}; send fewer, or raise max_batch_size",
            split::most_rows(plan)
        )
    } else if rows == 0 {
        format!("inference request batch-size must be >= 1 for '{model}', but input '{name}' has 0 rows")
    } else {
        return Ok(());
    };
    Err(Error::invalid(problem))
}

fn place_outputs(plan: &ModelPlan, requested: &[RequestedOutput]) -> Result<Vec<ResolvedOutputRequest>> {
    if requested.is_empty() {
        return Ok((0..plan.visible_outputs().count()).map(ResolvedOutputRequest::tensor).collect());
    }
    let mut wanted: Vec<ResolvedOutputRequest> = Vec::new();
    for RequestedOutput { name, classification, window, may_stay_on_device, ignores_padding } in requested {
        let Some(index) = plan.visible_outputs().position(|output| *output.name == **name) else {
            let known = names(plan.visible_outputs());
            return Err(Error::invalid(format!(
                "unexpected inference output '{name:.200}' for model '{}'; its outputs are {known}",
                plan.name
            )));
        };
        if wanted.iter().any(|earlier| earlier.index == index) {
            return Err(Error::invalid(format!("output '{name}' already exists in request")));
        }
        let datatype = plan.outputs[index].tensor.datatype;
        if *classification > 0 && matches!(datatype, DataType::Bool | DataType::Bytes) {
            return Err(Error::invalid(format!(
                "class result not available for output due to unsupported type '{datatype}'; ask for '{name}' without classification"
            )));
        }
        if *classification > 0 && window.is_some() {
            return Err(Error::invalid(format!("output '{name}' cannot be both classified and in shared memory")));
        }
        wanted.push(ResolvedOutputRequest {
            index,
            classes: *classification,
            window: None,
            may_stay: *may_stay_on_device,
            ignores_padding: *ignores_padding,
        });
    }
    Ok(wanted)
}

/// Builds the request for a raw body with no JSON. The body is the model's only input, whose shape follows from its
/// length.
pub(crate) fn raw_request(plan: &ModelPlan, body: Bytes) -> Result<Request> {
    let inputs: Vec<_> = plan.visible_inputs().collect();
    let [TensorPlan { name, datatype, dims, .. }] = inputs[..] else {
        return Err(Error::invalid(format!(
            "Raw request must only have 1 input (found 1) to be deduced but got {} inputs in '{}' model configuration; describe them in JSON",
            inputs.len(),
            plan.name
        )));
    };
    if dims.iter().filter(|dim| dim.is_none()).count() > 1 {
        return Err(Error::invalid(format!(
            "The shape of the raw input '{name}' can not be deduced because there are more than one variable-sized dimension in model '{}'; give its shape in JSON",
            plan.name
        )));
    }
    let (count, data) = match datatype.size() {
        Some(size) => (body.len() / size, body),
        None => {
            let mut data = Vec::new();
            push_string(&mut data, &body)?;
            (1, data.into())
        }
    };
    let free = count / dims.iter().flatten().fold(1, |product, &size| size.saturating_mul(product)).max(1);
    let shape: Shape =
        [1].into_iter().take(plan.batch_axes()).chain(dims.iter().map(|dim| dim.unwrap_or(free))).collect();
    let tensor = Tensor::new(*datatype, shape, data).map_err(|error| error.about(format!("input '{name}'")))?;
    Ok(Request { inputs: vec![(name.to_string(), tensor)], ..Request::default() })
}
