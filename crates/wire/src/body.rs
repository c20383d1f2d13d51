//! The body of an HTTP request or a WebSocket message: which codec reads it, and how its responses are written.

use std::io::Read;
use std::mem;
use std::sync::Arc;

use nereid_status::{Error, Result};
use nereid_tensor::Bytes;

use crate::generate::GenerateOutputs;
use crate::{
    EncodedResponse, ExpectedInput, Request, RequestSizeLimits, Response, V2ReplyOptions, decode_request,
    encode_response, generate, predict,
};

// Each limit is some hundreds of microseconds of work, beside which a hand-off to another thread is cheap.
const MAX_INLINE_JSON_BYTES: usize = 128 << 10;
const MAX_INLINE_JSON_ELEMENTS: usize = 16 << 10;
/// About how many bytes a number takes as JSON.
const JSON_BYTES_PER_ELEMENT: usize = 12;
/// About how many bytes of JSON one byte of a tensor becomes, which is the lower estimate for narrow types.
const JSON_BYTES_PER_BYTE: usize = 4;

/// The format of a request's body and of its responses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyFormat {
    /// The v2 protocol over HTTP.
    Infer,
    /// The v2 protocol, with the last response marked as final.
    WebSocket,
    /// Flat JSON, with one response.
    Generate,
    /// Flat JSON, with each response as a server-sent event.
    GenerateStream,
    /// KServe v1.
    Predict,
}

impl BodyFormat {
    /// The dialect called `name` in snake case, or `Infer` if there is none.
    pub fn named(name: &str) -> Self {
        match name {
            "websocket" => Self::WebSocket,
            "generate" => Self::Generate,
            "generate_stream" => Self::GenerateStream,
            "predict" => Self::Predict,
            _ => Self::Infer,
        }
    }

    /// The protocol's name in traces.
    pub fn protocol(self) -> &'static str {
        if self == Self::WebSocket { "websocket" } else { "http" }
    }
}

/// What decoding needs to know of the model, for bodies that do not describe their own tensors.
pub trait ModelInputLookup {
    fn expected_inputs(&self) -> Vec<ExpectedInput<'_>>;

    fn generate_outputs(&self) -> &GenerateOutputs;

    /// Makes a request of a body that holds nothing but the bytes of the model's only input.
    fn raw_request(&self, body: Bytes) -> Result<Request>;
}

/// A request's body, split into its JSON and the binary tensors that follow that.
#[derive(Debug)]
pub struct RequestBody {
    json: Vec<u8>,
    binary: Vec<u8>,
    json_length: Option<usize>,
}

impl RequestBody {
    /// An empty body. `json_length` is from `Inference-Header-Content-Length`; without it, the whole body is JSON.
    pub fn new(expected_length: usize, json_length: Option<usize>) -> Self {
        let in_json = json_length.unwrap_or(expected_length).min(expected_length);
        // The length is only a claim, so failing to allocate it must not end the process.
        let [json, binary] = [in_json, expected_length - in_json].map(|size| {
            let mut bytes = Vec::new();
            bytes.try_reserve_exact(size).unwrap_or_default();
            bytes
        });
        Self { json, binary, json_length }
    }

    /// Copies the next chunk. Binary tensors will be slices of this copy.
    pub fn append(&mut self, chunk: &[u8]) {
        let (json, binary) = chunk.split_at(self.json_left().min(chunk.len()));
        self.json.extend_from_slice(json);
        self.binary.extend_from_slice(binary);
    }

    /// Reads up to `most` bytes into place, and returns how many. It stops without an error where `source` would block,
    /// ends or fails.
    pub fn read_from(&mut self, mut source: impl Read, most: usize) -> usize {
        let before = self.byte_size();
        let in_json = self.json_left().min(most);
        for (part, length) in [(&mut self.json, in_json), (&mut self.binary, most - in_json)] {
            if source.by_ref().take(length as u64).read_to_end(part).ok() != Some(length) {
                break;
            }
        }
        self.byte_size() - before
    }

    fn json_left(&self) -> usize {
        self.json_length.map_or(usize::MAX, |length| length - self.json.len())
    }

    /// Moves the contents out, and leaves this body empty.
    pub fn take(&mut self) -> Self {
        Self { json: mem::take(&mut self.json), binary: mem::take(&mut self.binary), json_length: self.json_length }
    }

    pub fn byte_size(&self) -> usize {
        self.json.len() + self.binary.len()
    }

    /// Whether decoding is worth moving off the event loop.
    pub fn is_slow_to_decode(&self) -> bool {
        self.json.len() > MAX_INLINE_JSON_BYTES
    }

    /// The bytes after the JSON.
    pub fn into_binary(self) -> Bytes {
        self.binary.into()
    }

    /// Reads the request, and how it asks for its responses to be written.
    pub fn decode(
        self,
        dialect: BodyFormat,
        model: &impl ModelInputLookup,
        limits: &RequestSizeLimits,
    ) -> Result<(Request, ResponseEncoder)> {
        let (request, encoding) = match dialect {
            BodyFormat::Generate | BodyFormat::GenerateStream => {
                let GenerateOutputs { default, json } = model.generate_outputs();
                let request = generate::decode(&self.json, &model.expected_inputs(), default, limits)?;
                let id = request.context.id.clone();
                let as_event = dialect == BodyFormat::GenerateStream;
                (request, ResponseEncoding::Generate { id, json_outputs: Arc::clone(json), as_event })
            }
            BodyFormat::Predict => {
                let (request, layout) = predict::decode(&self.json, &model.expected_inputs(), limits)?;
                (request, ResponseEncoding::Predict(layout))
            }
            BodyFormat::Infer | BodyFormat::WebSocket => {
                let (request, mut format) = self.decode_v2(model, limits)?;
                format.is_final = dialect == BodyFormat::WebSocket;
                (request, ResponseEncoding::V2(format))
            }
        };
        Ok((request, ResponseEncoder(encoding)))
    }

    fn decode_v2(self, model: &impl ModelInputLookup, limits: &RequestSizeLimits) -> Result<(Request, V2ReplyOptions)> {
        match self.json_length {
            Some(0) => Ok((model.raw_request(self.binary.into())?, V2ReplyOptions::all_binary())),
            Some(length) if length > self.json.len() => Err(Error::invalid(format!(
                "Inference-Header-Content-Length is {length}, but the whole body has {} bytes",
                self.json.len()
            ))),
            _ => decode_request(&self.json, self.binary.into(), limits),
        }
    }
}

/// Writes responses in the format that their request asked for.
#[derive(Clone)]
pub struct ResponseEncoder(ResponseEncoding);

#[derive(Clone)]
enum ResponseEncoding {
    V2(V2ReplyOptions),
    Generate { id: String, json_outputs: Arc<[String]>, as_event: bool },
    Predict(predict::PredictLayout),
}

/// How a dialect carries the responses of a decoupled model, which may send any number.
pub enum DecoupledResponseMode {
    /// Each response is sent as it comes, written by this encoder.
    EachResponse(ResponseEncoder),
    /// The model must send exactly one, which a [`SingleResponseCollector`] keeps until the request ends.
    SingleResponse,
}

impl ResponseEncoder {
    /// Whether its bodies say which version answered. KServe v1 has no member for that.
    pub fn names_version(&self) -> bool {
        !matches!(self.0, ResponseEncoding::Predict(_))
    }

    pub fn encode(&self, response: &Response) -> Result<EncodedResponse> {
        let json = match &self.0 {
            ResponseEncoding::V2(format) => return encode_response(response, format),
            ResponseEncoding::Generate { id, json_outputs, as_event: false } => {
                generate::encode(response, id, json_outputs)?
            }
            // Server-sent events have no end marker.
            ResponseEncoding::Generate { .. } if response.is_empty() => Vec::new(),
            ResponseEncoding::Generate { id, json_outputs, as_event: true } => {
                [b"data: ", &generate::encode(response, id, json_outputs)?[..], b"\n\n"].concat()
            }
            ResponseEncoding::Predict(layout) => predict::encode(response, *layout)?,
        };
        Ok(EncodedResponse { json, binary: Vec::new() })
    }

    /// How a decoupled model's responses are sent. Fails if the dialect cannot carry them.
    pub fn streaming(&self) -> Result<DecoupledResponseMode> {
        match &self.0 {
            ResponseEncoding::V2(format) if format.is_final => {
                Ok(DecoupledResponseMode::EachResponse(Self(ResponseEncoding::V2(V2ReplyOptions {
                    is_final: false,
                    ..format.clone()
                }))))
            }
            ResponseEncoding::Generate { as_event: true, .. } => Ok(DecoupledResponseMode::EachResponse(self.clone())),
            ResponseEncoding::Generate { .. } => Ok(DecoupledResponseMode::SingleResponse),
            _ => Err(Error::unsupported("HTTP end point doesn't support models with decoupled transaction policy")
                .with_help("use generate_stream, the WebSocket or a gRPC stream")),
        }
    }

    /// Whether encoding `response` is worth moving off the event loop.
    pub fn is_slow_to_encode(&self, response: &Response) -> bool {
        self.json_elements(response) > MAX_INLINE_JSON_ELEMENTS
    }

    /// About how many bytes of JSON `response` will become.
    pub fn estimate_json_bytes(&self, response: &Response) -> usize {
        (JSON_BYTES_PER_ELEMENT * self.json_elements(response)).min(JSON_BYTES_PER_BYTE * response.byte_size())
    }

    /// How many of the response's elements are printed as text.
    fn json_elements(&self, response: &Response) -> usize {
        match &self.0 {
            ResponseEncoding::V2(format) => format.json_elements(response),
            _ => V2ReplyOptions::default().json_elements(response),
        }
    }
}

/// Keeps a decoupled model's only response, for `generate`.
#[derive(Default)]
pub struct SingleResponseCollector(Option<Response>);

impl SingleResponseCollector {
    /// Keeps a streamed response. Fails if it is not the first.
    pub fn keep(&mut self, response: Response) -> Result<()> {
        self.0.replace(response).map_or(Ok(()), |_| Err(not_exactly_one()))
    }

    /// The response to send, given the one that ended the request, which may be empty.
    pub fn finish(&mut self, last: Response) -> Result<Response> {
        match (self.0.take(), last.is_empty()) {
            (None, false) => Ok(last),
            (Some(only), true) => Ok(only),
            _ => Err(not_exactly_one()),
        }
    }
}

fn not_exactly_one() -> Error {
    Error::internal("generate expects model to produce exactly 1 response").with_help("use generate_stream")
}
