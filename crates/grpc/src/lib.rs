//! `GRPCInferenceService`, its [`legacy`] predecessor, health and reflection, on h2.
//!
//! Inference goes straight to the engine. Every other method is forwarded to the TypeScript layer as JSON, so that it
//! has one implementation for gRPC and HTTP. [`Server`] owns the port and its threads.

mod access;
mod bind;
mod call;
mod call_record;
mod codec;
mod connection;
mod forward;
mod infer;
pub mod legacy;
mod message;
mod precheck;
mod request_body;
mod response_body;
mod router;
mod server;
mod stream;
mod tls;
mod unary;
mod wakeups;

pub use access::{AccessRules, ApiKeyRule, ForbiddenField, RequiredHeaderRule};
pub use server::{Options, Server};
pub use tls::TlsCredentials;

use std::future::pending;
use std::sync::LazyLock;

use generated::inference as proto;
use nereid_engine::Engine;
use nereid_status::{Error, ErrorCode, name_options};
use prost_reflect::DescriptorPool;
use tokio::time::{Instant, sleep_until};
use tonic::Status;

#[allow(clippy::all, dead_code, unreachable_pub, reason = "generated")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/generated.rs"));
}

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(DESCRIPTORS).expect("the build made them"));

/// The longest status message. Clients cap a status at about 8 KiB, and percent-encoding can triple its size.
const MAX_STATUS_BYTES: usize = 2500;

fn to_status(error: Error) -> Status {
    let code = error.code;
    let mut message = error.to_string();
    let code = match code {
        ErrorCode::InvalidArgument => tonic::Code::InvalidArgument,
        ErrorCode::NotFound => tonic::Code::NotFound,
        ErrorCode::AlreadyExists => tonic::Code::AlreadyExists,
        ErrorCode::Unavailable => tonic::Code::Unavailable,
        ErrorCode::Unsupported => tonic::Code::Unimplemented,
        ErrorCode::Cancelled => tonic::Code::Cancelled,
        ErrorCode::Internal => tonic::Code::Internal,
        ErrorCode::Unknown => tonic::Code::Unknown,
    };
    message.truncate(message.floor_char_boundary(MAX_STATUS_BYTES));
    Status::new(code, message)
}

/// If `status` reports a message over the size limit, counts it and rewrites it as `RESOURCE_EXHAUSTED`, the code that
/// other gRPC servers use.
fn too_large(status: &Status, engine: &Engine) -> Option<Status> {
    matches!(status.code(), tonic::Code::OutOfRange | tonic::Code::ResourceExhausted).then(|| {
        engine.count_refusal("too_large");
        let fix = name_options("send less, or raise --grpc-max-input-size");
        Status::resource_exhausted(format!("{}; {fix}", status.message()))
    })
}

/// Waits until `deadline`, or for ever if there is none.
async fn wait_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => pending().await,
    }
}

fn closing() -> Error {
    Error::unavailable("the server is shutting down")
}
