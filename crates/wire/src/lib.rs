//! Inference messages ([`Request`], [`Response`]) and their HTTP bodies: JSON, with optional binary tensors after it.
//!
//! The JSON reader is our own because no library reads `NaN`, keeps 64-bit integers exact and writes numbers
//! straight into a tensor. Whether a request suits a model is left to `nereid-engine`.

mod decode;
mod elements;
mod encode;
mod message;
mod number;
mod scanner;

pub use decode::{decode_elements, decode_request};
pub use encode::{Encoded, ReplyFormat, encode_response};
pub use message::{Request, RequestedOutput, Response};
