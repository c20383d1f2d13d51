//! Inference requests and responses as JavaScript values, for the library.

use std::mem;
use std::sync::Arc;

use napi::bindgen_prelude::{Either, Either3, Uint8ArraySlice};
use napi_derive::napi;
use nereid_engine::{Exchange, Model, Plan, Target};
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Shape, Strings, Tensor, push_string};
use nereid_wire::{Request, RequestedOutput, Response, decode_elements};

use crate::outbox::Reply;
use crate::port::Port;
use crate::values::Copied;

#[napi(object, object_to_js = false)]
pub struct TensorRequest<'env> {
    pub id: Option<String>,
    pub traceparent: Option<String>,
    pub inputs: Vec<InputTensor<'env>>,
    pub outputs: Vec<OutputRequest>,
    pub priority: f64,
    /// 0 for none.
    pub timeout_microseconds: f64,
}

#[napi(object, object_to_js = false)]
pub struct InputTensor<'env> {
    pub name: String,
    /// If absent, the type that the model wants.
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
pub struct OutputRequest {
    pub name: String,
    pub classification: u32,
    /// BYTES elements as buffers, not text.
    pub binary: bool,
}

#[napi(object, object_from_js = false)]
pub struct TensorResponse {
    pub model_version: String,
    pub outputs: Vec<OutputTensor>,
}

#[napi(object, object_from_js = false)]
pub struct OutputTensor {
    pub name: String,
    pub datatype: String,
    pub shape: Vec<f64>,
    #[napi(ts_type = "ArrayBuffer | string[] | ArrayBuffer[]")]
    pub data: Either3<Copied, Vec<String>, Vec<Copied>>,
}

#[napi]
impl Port {
    /// Copies the inputs before it returns. The ticket's value is a `TensorResponse`, with copies of the outputs.
    #[napi(catch_unwind)]
    pub fn submit_tensors(&mut self, model: String, version: Option<String>, request: TensorRequest) -> u32 {
        self.begin(|engine, reply| {
            let TensorRequest { id, traceparent, inputs, outputs, priority, timeout_microseconds } = request;
            let mut rest = Request { id: id.unwrap_or_default(), priority: priority as u64, ..Request::default() };
            rest.set_timeout(timeout_microseconds as u64);
            let inputs = inputs.into_iter().map(InputTensor::copy).collect::<Result<_>>()?;
            let target = Target { model, version, protocol: "library", traceparent };
            Ok(Some(engine.infer(target, TensorExchange { inputs, outputs, rest, reply })))
        })
    }
}

/// An input that is out of JavaScript's reach, and may yet need its model to say its type.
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
    fn decode(self, plan: &Plan) -> Result<(String, Tensor)> {
        let planned = || plan.inputs.iter().map(|input| &input.tensor).find(|input| *input.name == self.name);
        // The engine refuses an unknown input by name, whatever its type.
        let datatype =
            self.datatype.map_or_else(|| Ok(planned().map_or(DataType::Fp64, |t| t.datatype)), |t| t.parse());
        let tensor = datatype.and_then(|datatype| match self.elements {
            Either::A(bytes) => Tensor::new(datatype, self.shape, bytes),
            Either::B(json) => decode_elements(&json, datatype, self.shape),
        });
        let tensor = tensor.map_err(|error| error.about(format!("input '{}'", self.name)))?;
        Ok((self.name, tensor))
    }
}

struct TensorExchange {
    inputs: Vec<CopiedInput>,
    outputs: Vec<OutputRequest>,
    /// All but its tensors.
    rest: Request,
    reply: Reply,
}

impl Exchange for TensorExchange {
    fn size(&self) -> usize {
        let size = |input: &CopiedInput| match &input.elements {
            Either::A(bytes) => bytes.len(),
            Either::B(json) => json.len(),
        };
        self.inputs.iter().map(size).sum()
    }

    fn decode(&mut self, model: &Model) -> Result<Request> {
        let ask = |output: &OutputRequest| RequestedOutput {
            name: output.name.clone(),
            classification: output.classification as usize,
            window: None,
        };
        Ok(Request {
            inputs: self.inputs.drain(..).map(|input| input.decode(model.plan())).collect::<Result<_>>()?,
            outputs: self.outputs.iter().map(ask).collect(),
            ..mem::take(&mut self.rest)
        })
    }

    fn reply(self, outcome: Result<Response>) {
        self.reply.send(outcome.and_then(|response| to_js(response, &self.outputs)));
    }
}

fn to_js(response: Response, asked: &[OutputRequest]) -> Result<TensorResponse> {
    let convert = |(name, tensor): (Arc<str>, Tensor)| {
        let strings = Strings::new(tensor.data());
        let data = if tensor.datatype() != DataType::Bytes {
            Either3::A(Copied(tensor.data().clone()))
        } else if asked.iter().any(|output| output.binary && output.name == *name) {
            Either3::C(strings.map(|element| Copied(tensor.data().slice_ref(element))).collect())
        } else {
            let texts = strings.map(|element| str::from_utf8(element).map(String::from)).collect::<Result<_, _>>();
            Either3::B(texts.map_err(|_| {
                Error::invalid(format!("output '{name}' is not UTF-8 text; ask for it with {{ binary: true }}"))
            })?)
        };
        let shape = tensor.shape().iter().map(|&size| size as f64).collect();
        Ok(OutputTensor { name: name.to_string(), datatype: tensor.datatype().name().into(), shape, data })
    };
    let outputs = response.outputs.into_iter().map(convert).collect::<Result<_>>()?;
    Ok(TensorResponse { model_version: response.model_version.to_string(), outputs })
}
