//! Inference messages ([`Request`], [`Response`]) and their forms in JSON: the v2 body, with optional binary tensors
//! after it, and the bodies of [`generate`] and [`predict`]. A [`RequestBody`] picks among them by its [`BodyFormat`].
//!
//! The JSON reader is our own because no library reads `NaN`, keeps 64-bit integers exact and writes numbers
//! straight into a tensor. Whether a request suits a model is left to `nereid-engine`.

mod body;
mod content_coding;
mod context;
mod decode;
mod decompress;
mod digits;
mod elements;
mod encode;
mod envelope;
mod forwarded_headers;
pub mod generate;
mod limits;
mod message;
mod number;
pub mod predict;
mod print;
mod scanner;
mod spelling;
mod syntax_hints;
mod truncation;

pub use body::{
    BodyFormat, DecoupledResponseMode, ModelInputLookup, RequestBody, ResponseEncoder, SingleResponseCollector,
};
pub use content_coding::ContentCoding;
pub use context::{Parameter, Parameters, RequestContext, SequenceId};
pub use decode::{decode_elements, decode_request};
pub use decompress::Decompressor;
pub use encode::{EncodedResponse, V2ReplyOptions, encode_response};
pub use envelope::WebSocketRoutingFields;
pub use forwarded_headers::{ForwardedHeaders, HeaderPattern};
pub use limits::RequestSizeLimits;
pub use message::{
    ExecutionTimings, ExpectedInput, MAX_RANK, QueueAndCompute, Request, RequestedOutput, Response, SharedMemoryInput,
    SharedMemoryParameters, SharedMemoryRange, check_count,
};
