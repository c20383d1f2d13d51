//! Converts the old API's inference requests to the engine's, and the responses back. Such a request states no data
//! types, and often no shapes, so these are taken from the model.

use std::sync::Arc;
use std::{mem, vec};

use nereid_engine::{FrontEndRequest, LoadedModelVersion, ModelPlan, StreamedResponseCallback, TensorPlan};
use nereid_status::{Error, Result};
use nereid_tensor::{Bytes, Shape, StringElementIter, Tensor, element_count, show_dims, show_shape};
use nereid_wire::{
    QueueAndCompute, Request, RequestContext, RequestedOutput, Response, SequenceId, SharedMemoryInput,
    SharedMemoryRange,
};

use super::proto::infer_request_header::{Flag, Input, Output};
use super::proto::infer_response_header::output::{Class, Classes, Raw};
use super::proto::{InferRequestHeader, InferResponseHeader, InferSharedMemory, infer_response_header};
use crate::message::decode_shape;

/// The bytes of the inputs that are not in shared memory, in the header's order.
pub(super) enum RawInputBytes {
    Concatenated(Bytes),
    Separate(vec::IntoIter<Bytes>),
}

#[derive(Default)]
pub(super) struct LegacyResponse {
    pub(super) header: InferResponseHeader,
    /// The data of each output.
    pub(super) data: Vec<Bytes>,
    pub(super) stages: QueueAndCompute,
}

/// Adapts one inference request of the old API, and its reply, to the engine's [`FrontEndRequest`].
pub(super) struct LegacyRequestAdapter<R> {
    header: InferRequestHeader,
    payload: RawInputBytes,
    /// The outputs whose first axis is the batch.
    batched: Vec<Arc<str>>,
    reply: R,
}

impl<R: FnOnce(Result<LegacyResponse>) + Send + 'static> LegacyRequestAdapter<R> {
    pub(super) fn new(header: InferRequestHeader, payload: RawInputBytes, reply: R) -> Self {
        Self { header, payload, batched: Vec::new(), reply }
    }
}

impl<R: FnOnce(Result<LegacyResponse>) + Send + 'static> FrontEndRequest for LegacyRequestAdapter<R> {
    fn size(&self) -> usize {
        match &self.payload {
            RawInputBytes::Concatenated(body) => body.len(),
            RawInputBytes::Separate(entries) => entries.as_slice().iter().map(Bytes::len).sum(),
        }
    }

    fn decode(&mut self, model: &LoadedModelVersion) -> Result<Request> {
        let plan = model.plan();
        let batched = plan.outputs.iter().map(|output| &output.tensor).filter(|tensor| is_batched(plan, tensor));
        self.batched = batched.map(|tensor| Arc::clone(&tensor.name)).collect();
        decode(&self.header, mem::replace(&mut self.payload, RawInputBytes::Concatenated(Bytes::new())), plan)
    }

    fn response_sink(&mut self) -> Result<StreamedResponseCallback> {
        let problem = "the old API doesn't support models with decoupled transaction policy";
        Err(Error::unsupported(format!("{problem}; use generate_stream, the WebSocket or ModelStreamInfer")))
    }

    fn reply(self, outcome: Result<Response>) {
        (self.reply)(outcome.and_then(|response| encode(&response, &self.header, &self.batched)));
    }
}

fn is_batched(plan: &ModelPlan, tensor: &TensorPlan) -> bool {
    plan.max_batch_size > 0 && !tensor.is_shape
}

fn decode(header: &InferRequestHeader, mut payload: RawInputBytes, plan: &ModelPlan) -> Result<Request> {
    let rows = rows(header, plan)?;
    let outputs = header.output.iter().map(decode_output).collect();
    let mut request = Request { context: context(header), outputs, ..Request::default() };
    for input in &header.input {
        let name = input.name.clone();
        let planned = find_input(plan, &input.name)?;
        let about = |error: Error| error.about(format!("input '{}'", input.name));
        let shape = shape(input, planned, is_batched(plan, planned).then_some(rows)).map_err(about)?;
        if let Some(window) = input.shared_memory.as_ref().map(window) {
            request.shared_inputs.push(SharedMemoryInput { name, datatype: planned.datatype, shape, window });
        } else {
            request.inputs.push((name, payload.take(input, planned, shape).map_err(about)?));
        }
    }
    payload.finish().map(|()| request)
}

fn rows(header: &InferRequestHeader, plan: &ModelPlan) -> Result<usize> {
    let rows = header.batch_size;
    let model = &plan.name;
    let problem = match (rows, plan.max_batch_size) {
        (0, _) => format!(">= 1 for '{model}'; set batch_size"),
        (2.., 0) => format!("1 for '{model}', which does not batch, but batch_size is {rows}"),
        _ => return Ok(rows as usize),
    };
    Err(Error::invalid(format!("inference request batch-size must be {problem}")))
}

fn context(header: &InferRequestHeader) -> RequestContext {
    let has = |flag: Flag| header.flags & flag as u32 != 0;
    RequestContext {
        id: if header.id == 0 { String::new() } else { header.id.to_string() },
        sequence: (header.correlation_id != 0).then_some(SequenceId::Number(header.correlation_id)),
        starts_sequence: has(Flag::SequenceStart),
        ends_sequence: has(Flag::SequenceEnd),
        ..RequestContext::default()
    }
}

fn find_input<'a>(plan: &'a ModelPlan, name: &str) -> Result<&'a TensorPlan> {
    let inputs = || plan.inputs.iter().map(|input| &input.tensor).filter(|tensor| !tensor.is_hidden);
    inputs().find(|tensor| *tensor.name == *name).ok_or_else(|| {
        let known = inputs().map(|tensor| format!("'{}'", tensor.name)).collect::<Vec<_>>().join(", ");
        Error::invalid(format!(
            "unexpected inference input '{name:.200}' for model '{}'; its inputs are [{known}]",
            plan.name
        ))
    })
}

fn shape(input: &Input, planned: &TensorPlan, rows: Option<usize>) -> Result<Shape> {
    let expected = || show_dims(planned.dims.iter().copied());
    let item = if input.dims.is_empty() {
        let fixed = planned.dims.iter().copied().collect::<Option<Shape>>();
        fixed.ok_or_else(|| Error::invalid(format!("the model takes {}, so the request must give dims", expected())))?
    } else {
        decode_shape(&input.dims)?
    };
    if rows.is_some() && item.len() == planned.dims.len() + 1 {
        return Err(Error::invalid(format!(
            "unexpected shape. Expected {}, got {}; dims leaves out the batch axis, which is batch_size",
            expected(),
            show_shape(&item)
        )));
    }
    Ok(rows.into_iter().chain(item).collect())
}

impl RawInputBytes {
    fn take(&mut self, input: &Input, planned: &TensorPlan, shape: Shape) -> Result<Tensor> {
        let datatype = planned.datatype;
        let count = element_count(&shape)?;
        let stated = u128::from(input.batch_byte_size);
        let length = datatype.size().map_or(stated, |size| count as u128 * size as u128);
        let refuse = |problem: String| Error::invalid(format!("{datatype} of shape {} {problem}", show_shape(&shape)));
        if stated != 0 && stated != length {
            return Err(refuse(format!("has {length} bytes, but batch_byte_size is {stated}")));
        }
        let data = match self {
            Self::Concatenated(_) if length == 0 && count > 0 => return Err(refuse("needs a batch_byte_size".into())),
            Self::Concatenated(body) if length > body.len() as u128 => {
                return Err(refuse(format!("has {length} bytes, but the body has only {} left", body.len())));
            }
            Self::Concatenated(body) => body.split_to(length as usize),
            Self::Separate(entries) => {
                entries.next().ok_or_else(|| Error::invalid("raw_input has no entry left for it"))?
            }
        };
        Tensor::new(datatype, shape, data)
    }

    fn finish(self) -> Result<()> {
        let problem = match self {
            Self::Concatenated(rest) if !rest.is_empty() => {
                format!("the body has {} more bytes than its inputs; check batch_size and dims", rest.len())
            }
            Self::Separate(rest) if rest.len() > 0 => {
                format!("raw_input has {} more entries than there are inputs", rest.len())
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(problem))
    }
}

fn window(InferSharedMemory { name, offset, byte_size }: &InferSharedMemory) -> SharedMemoryRange {
    SharedMemoryRange { region: name.clone(), offset: *offset as usize, byte_size: *byte_size as usize }
}

fn class_count(output: &Output) -> usize {
    output.cls.map_or(0, |classes| classes.count as usize)
}

fn decode_output(output: &Output) -> RequestedOutput {
    RequestedOutput {
        name: output.name.clone(),
        classification: class_count(output),
        window: output.shared_memory.as_ref().map(window),
        ..RequestedOutput::default()
    }
}

fn encode(response: &Response, request: &InferRequestHeader, batched: &[Arc<str>]) -> Result<LegacyResponse> {
    if let Some(row) = response.parameters.truncated_rows().first() {
        let problem = "is longer than the model takes, and a reply of the old API cannot say that it was cut";
        return Err(Error::invalid(format!("the text of row {row} {problem}; shorten it, or call the v2 API")));
    }
    let convert = |(name, tensor): &(Arc<str>, Tensor)| {
        let asked = request.output.iter().find(|output| *output.name == **name);
        let mut output = infer_response_header::Output { name: name.to_string(), ..Default::default() };
        if asked.is_some_and(|asked| class_count(asked) > 0) {
            output.batch_classes = read_classes(tensor)?;
            return Ok((output, Bytes::new()));
        }
        let dims = tensor.shape().iter().skip(batched.contains(name).into()).map(|&size| size as i64).collect();
        output.raw = Some(Raw { dims, batch_byte_size: tensor.byte_size() as u64 });
        let is_shared = asked.is_some_and(|asked| asked.shared_memory.is_some());
        Ok((output, if is_shared { Bytes::new() } else { tensor.data().clone() }))
    };
    let (output, data) = response.outputs.iter().map(convert).collect::<Result<_>>()?;
    let header = InferResponseHeader {
        model_name: response.model_name.to_string(),
        model_version: response.model_version,
        batch_size: request.batch_size,
        output,
        id: request.id,
    };
    Ok(LegacyResponse { header, data, stages: response.queue_and_compute() })
}

/// Parses the engine's classification output, whose elements are `value:index` or `value:index:label`. Each row's
/// classes are on the last axis.
fn read_classes(tensor: &Tensor) -> Result<Vec<Classes>> {
    let parse = |text: &[u8]| {
        let mut parts = str::from_utf8(text).ok()?.splitn(3, ':');
        let value = parts.next()?.parse().ok()?;
        let idx = parts.next()?.parse().ok()?;
        Some(Class { idx, value, label: parts.next().unwrap_or_default().into() })
    };
    let (&count, rows) = tensor.shape().split_last().unwrap_or((&0, &[]));
    let mut classes = StringElementIter::new(tensor.data()).map(parse);
    let row = |_: usize| Some(Classes { cls: classes.by_ref().take(count).collect::<Option<_>>()? });
    let all = (0..rows.iter().product()).map(row).collect::<Option<_>>();
    all.ok_or_else(|| Error::internal("bug in Nereid: a class does not parse"))
}
