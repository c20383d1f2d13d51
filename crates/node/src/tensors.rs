//! Inference requests and responses as JavaScript values, for the library.

use std::mem;
use std::sync::Arc;

use napi::bindgen_prelude::{Either, Either3, Uint8ArraySlice};
use napi_derive::napi;
use nereid_backend_worker::UntypedInput;
use nereid_backend_worker::guest::ServerConnection;
use nereid_engine::{
    CancelToken, FrontEndRequest, HTTP_PROTOCOL, LoadedModelVersion, RequestTargetAndOrigin, RequestWithCallbacks,
    StreamedResponseCallback,
};
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Shape, StringElementIter, Tensor, push_string};
use nereid_wire::{Parameters, QueueAndCompute, Request, RequestContext, RequestedOutput, Response, decode_elements};

use crate::activity::milliseconds;
use crate::handle::EngineHandle;
use crate::ticket::{AsyncCallTicket, TicketResultSender};
use crate::values::BytesCopiedToJs;

#[napi(object, object_to_js = false)]
pub struct TensorRequest<'env> {
    pub id: Option<String>,
    /// The `X-Request-Id` of the HTTP call that makes the request, if one does.
    pub call_id: Option<String>,
    /// A fraction from 0 to 1. The requests that have the same one reach the same version of each model.
    pub traffic_draw: Option<f64>,
    pub traceparent: Option<String>,
    pub tracestate: Option<String>,
    pub inputs: Vec<InputTensor<'env>>,
    pub outputs: Vec<OutputRequest>,
    pub priority: f64,
    /// How long the request may wait in its queue. 0 is no timeout.
    pub timeout_microseconds: f64,
    /// The request's parameters, as the protocol's JSON.
    pub parameters: Option<String>,
}

#[napi(object, object_to_js = false)]
pub struct InputTensor<'env> {
    pub name: String,
    /// The data type. If absent, it is the type that the model declares.
    pub datatype: Option<String>,
    pub shape: Vec<f64>,
    /// The elements in exactly one form: their bytes, a JSON array, or strings.
    #[napi(ts_type = "Uint8Array")]
    pub bytes: Option<Uint8ArraySlice<'env>>,
    pub json: Option<String>,
    #[napi(ts_type = "readonly (string | Uint8Array)[]")]
    pub strings: Option<Vec<Either<String, Uint8ArraySlice<'env>>>>,
}

#[napi(object)]
#[derive(Clone)]
pub struct OutputRequest {
    pub name: String,
    pub classification: u32,
    /// Whether BYTES elements are returned as buffers, not as text.
    pub binary: bool,
}

#[napi(object, object_from_js = false)]
pub struct TensorResponse {
    pub model_version: String,
    pub outputs: Vec<OutputTensor>,
    /// The response's parameters, as JSON.
    pub parameters: Option<String>,
    pub queue_ms: f64,
    pub compute_ms: f64,
}

#[napi(object, object_from_js = false)]
pub struct OutputTensor {
    pub name: String,
    pub datatype: String,
    pub shape: Vec<f64>,
    #[napi(ts_type = "ArrayBuffer | string[] | ArrayBuffer[]")]
    pub data: Either3<BytesCopiedToJs, Vec<String>, Vec<BytesCopiedToJs>>,
}

#[napi]
impl EngineHandle {
    /// Submits a request, copying its inputs before it returns. Responses hold copies of the outputs. With `streams`,
    /// a decoupled model's responses come as parts.
    #[napi(catch_unwind)]
    pub fn submit_tensors(
        &mut self,
        model: String,
        version: Option<String>,
        request: TensorRequest,
        streams: bool,
    ) -> AsyncCallTicket<TensorResponse, TensorResponse> {
        let is_model = self.is_model;
        self.begin(|engine, reply| {
            let TensorRequest {
                id,
                call_id,
                traffic_draw,
                traceparent,
                tracestate,
                inputs,
                outputs,
                priority,
                timeout_microseconds,
                parameters,
            } = request;
            let mut context =
                RequestContext { id: id.unwrap_or_default(), priority: priority as u64, ..RequestContext::default() };
            context.set_timeout(timeout_microseconds as u64);
            context.extend(parameters.as_deref().map(Parameters::from_json).transpose()?.unwrap_or_default())?;
            let inputs = inputs.into_iter().map(InputTensor::copy).collect::<Result<_>>()?;
            let inner = RequestTargetAndOrigin {
                traffic_draw,
                traceparent,
                tracestate,
                ..RequestTargetAndOrigin::internal(model, version)
            };
            let target = match call_id {
                _ if is_model => inner,
                Some(call_id) => RequestTargetAndOrigin { protocol: HTTP_PROTOCOL, call_id: call_id.into(), ..inner },
                None => RequestTargetAndOrigin { protocol: "library", ..inner },
            };
            let exchange = TensorRequestAdapter { inputs, outputs, context, streams, reply };
            match engine.server.get() {
                Some(server) => exchange.forward(server, target).map(Some),
                None => Ok(Some(engine.infer(target, exchange))),
            }
        })
    }
}

/// Copies tensors that all state their types. `side` is `input` or `output`, for messages.
pub(crate) fn copy_tensors(tensors: Vec<InputTensor>, side: &str) -> Result<Vec<(Arc<str>, Tensor)>> {
    let copy = |tensor: InputTensor| tensor.copy()?.decode(None, side).map(|(name, tensor)| (name.into(), tensor));
    tensors.into_iter().map(copy).collect()
}

/// An input that has been copied out of JavaScript. Its type may be unknown until its model is found.
struct CopiedInput {
    name: String,
    datatype: Option<String>,
    shape: Shape,
    elements: Either<Vec<u8>, String>,
}

impl InputTensor<'_> {
    fn copy(self) -> Result<CopiedInput> {
        let elements = match (self.bytes, self.json) {
            (Some(bytes), _) => Either::A(bytes.to_vec()),
            (_, Some(json)) => Either::B(json),
            _ => {
                let mut data = Vec::new();
                for string in self.strings.iter().flatten() {
                    match string {
                        Either::A(text) => push_string(&mut data, text.as_bytes()),
                        Either::B(bytes) => push_string(&mut data, bytes),
                    }?;
                }
                Either::A(data)
            }
        };
        let shape = self.shape.iter().map(|&size| size as usize).collect();
        Ok(CopiedInput { name: self.name, datatype: self.datatype, shape, elements })
    }
}

impl CopiedInput {
    fn decode(self, planned: Option<DataType>, side: &str) -> Result<(String, Tensor)> {
        // The engine refuses an unknown input by name, whatever its type.
        let datatype = self.datatype.map_or(Ok(planned.unwrap_or(DataType::Fp64)), |name| name.parse());
        let tensor = datatype.and_then(|datatype| match self.elements {
            Either::A(bytes) => Tensor::new(datatype, self.shape, bytes),
            Either::B(json) => decode_elements(&json, datatype, self.shape),
        });
        let tensor = tensor.map_err(|error| error.about(format!("{side} '{}'", self.name)))?;
        Ok((self.name, tensor))
    }
}

/// One library request, from its copied inputs to the JavaScript values of its responses.
struct TensorRequestAdapter {
    inputs: Vec<CopiedInput>,
    outputs: Vec<OutputRequest>,
    context: RequestContext,
    streams: bool,
    reply: TicketResultSender<TensorResponse, TensorResponse>,
}

impl TensorRequestAdapter {
    /// Sends the request to the server from an isolated model's worker process, which has no other model.
    fn forward(mut self, server: &Arc<ServerConnection>, target: RequestTargetAndOrigin) -> Result<CancelToken> {
        let mut request = self.take_head();
        let mut untyped = Vec::new();
        for input in self.inputs.drain(..) {
            match input {
                CopiedInput { name, datatype: None, shape, elements: Either::B(json) } => {
                    untyped.push(UntypedInput { name, shape: shape.to_vec(), json });
                }
                typed => request.inputs.push(typed.decode(None, "input")?),
            }
        }
        let response_sink = self.response_sink().ok();
        let reply = Box::new(move |outcome| self.reply(outcome));
        Ok(server.infer(target, RequestWithCallbacks { request, response_sink, reply }, untyped))
    }

    /// Takes all of the request but its inputs.
    fn take_head(&mut self) -> Request {
        let ask = |output: &OutputRequest| RequestedOutput {
            name: output.name.clone(),
            classification: output.classification as usize,
            ..RequestedOutput::default()
        };
        let outputs = self.outputs.iter().map(ask).collect();
        Request { context: mem::take(&mut self.context), outputs, ..Request::default() }
    }
}

impl FrontEndRequest for TensorRequestAdapter {
    fn size(&self) -> usize {
        let size = |input: &CopiedInput| match &input.elements {
            Either::A(bytes) => bytes.len(),
            Either::B(json) => json.len(),
        };
        self.inputs.iter().map(size).sum()
    }

    fn decode(&mut self, model: &LoadedModelVersion) -> Result<Request> {
        let decode = |input: CopiedInput| {
            let planned = model.plan().inputs.iter().map(|it| &it.tensor).find(|it| *it.name == input.name);
            input.decode(planned.map(|tensor| tensor.datatype), "input")
        };
        Ok(Request { inputs: self.inputs.drain(..).map(decode).collect::<Result<_>>()?, ..self.take_head() })
    }

    fn response_sink(&mut self) -> Result<StreamedResponseCallback> {
        if !self.streams {
            return Err(Error::unsupported("the model is decoupled, and may answer many times; call stream()"));
        }
        let reply = self.reply.clone();
        let asked = self.outputs.clone();
        Ok(Box::new(move |response, receipt| reply.send_part(convert(response, &asked), Some(receipt))))
    }

    fn reply(self, outcome: Result<Response>) {
        self.reply.send(outcome.and_then(|response| convert(response, &self.outputs)));
    }
}

fn convert(response: Response, asked: &[OutputRequest]) -> Result<TensorResponse> {
    let QueueAndCompute { queue, compute } = response.queue_and_compute();
    let Response { model_version, outputs, parameters, .. } = response;
    let is_binary = |name: &str| asked.iter().any(|output| output.binary && output.name == name);
    let not_text = |name: &str| format!("output '{name}' is not UTF-8 text; ask for it with {{ binary: true }}");
    Ok(TensorResponse {
        model_version: model_version.to_string(),
        outputs: to_js(outputs, is_binary, not_text)?,
        parameters: (!parameters.is_empty()).then(|| parameters.to_json()),
        queue_ms: milliseconds(queue),
        compute_ms: milliseconds(compute),
    })
}

pub(crate) fn to_js(
    tensors: Vec<(Arc<str>, Tensor)>,
    is_binary: impl Fn(&str) -> bool,
    not_text: impl Fn(&str) -> String,
) -> Result<Vec<OutputTensor>> {
    let convert = |(name, tensor): (Arc<str>, Tensor)| {
        let strings = StringElementIter::new(tensor.data());
        let data = if tensor.datatype() != DataType::Bytes {
            Either3::A(BytesCopiedToJs(tensor.data().clone()))
        } else if is_binary(&name) {
            Either3::C(strings.map(|element| BytesCopiedToJs(tensor.data().slice_ref(element))).collect())
        } else {
            let texts = strings.map(|element| str::from_utf8(element).map(String::from)).collect::<Result<_, _>>();
            Either3::B(texts.map_err(|_| Error::invalid(not_text(&name)))?)
        };
        let shape = tensor.shape().iter().map(|&size| size as f64).collect();
        Ok(OutputTensor { name: name.to_string(), datatype: tensor.datatype().name().into(), shape, data })
    };
    tensors.into_iter().map(convert).collect()
}
