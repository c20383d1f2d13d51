//! Inference requests and responses as JavaScript values, for the library.

use std::sync::Arc;
use std::time::Duration;

use napi::bindgen_prelude::{Either, Either3, Uint8ArraySlice};
use napi_derive::napi;
use nereid_engine::Plan;
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Shape, Strings, Tensor, push_string};
use nereid_wire::{Request, RequestedOutput, Response, decode_elements};

use crate::port::Port;
use crate::values::Copied;

#[napi(object, object_to_js = false)]
pub struct TensorRequest<'env> {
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
        self.call(|engine, outbox, ticket, call| {
            let model = engine.catalog.find(&model, version.as_deref())?;
            let read = |input: &InputTensor| {
                let tensor =
                    input.to_tensor(model.plan()).map_err(|error| error.about(format!("input '{}'", input.name)));
                Ok((input.name.clone(), tensor?))
            };
            let ask = |output: &OutputRequest| RequestedOutput {
                name: output.name.clone(),
                classification: output.classification as usize,
            };
            let timeout = Duration::from_micros(request.timeout_microseconds as u64);
            let submitted = Request {
                inputs: request.inputs.iter().map(read).collect::<Result<_>>()?,
                outputs: request.outputs.iter().map(ask).collect(),
                priority: request.priority as u64,
                timeout: Some(timeout).filter(|timeout| !timeout.is_zero()),
            };
            let (outbox, asked) = (Arc::clone(outbox), request.outputs);
            let respond = move |outcome: Result<Response>| outbox.post(ticket, outcome.and_then(|r| to_js(r, &asked)));
            call.submit(&model, submitted, Box::new(respond));
            Ok(())
        })
    }
}

impl InputTensor<'_> {
    fn to_tensor(&self, plan: &Plan) -> Result<Tensor> {
        let shape: Shape = self.shape.iter().map(|&size| size as usize).collect();
        let planned = || plan.inputs.iter().map(|input| &input.tensor).find(|input| *input.name == self.name);
        let datatype = match &self.datatype {
            Some(name) => name.parse()?,
            // The engine refuses an unknown input by name, whatever its type.
            None => planned().map_or(DataType::Fp64, |input| input.datatype),
        };
        match (&self.bytes, &self.json, &self.strings) {
            (Some(bytes), ..) => Tensor::new(datatype, shape, bytes.to_vec()),
            (_, Some(json), _) => decode_elements(json, datatype, shape),
            (.., strings) => {
                let mut data = Vec::new();
                for string in strings.iter().flatten() {
                    match string {
                        Either::A(text) => push_string(&mut data, text.as_bytes()),
                        Either::B(bytes) => push_string(&mut data, bytes),
                    }?;
                }
                Tensor::new(datatype, shape, data)
            }
        }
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
