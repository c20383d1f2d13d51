//! The old TensorRT Inference Server API, whose messages are protobuf over gRPC and [`http`] alike.

pub mod http;
mod infer;
pub(crate) mod service;
mod text;

use std::sync::atomic::{AtomicU64, Ordering};

use nereid_status::Error;

use crate::generated::nvidia::inferenceserver as proto;
use proto::{RequestStatus, RequestStatusCode};

pub(crate) const PACKAGE: &str = "nvidia.inferenceserver";

fn request_status(server_id: &str, error: Option<Error>) -> RequestStatus {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    // The old API's status codes have the same names as ours, but it has none for a cancellation.
    let code =
        error.as_ref().map_or(Some(RequestStatusCode::Success), |e| RequestStatusCode::from_str_name(e.code.name()));
    RequestStatus {
        code: code.unwrap_or(RequestStatusCode::Unavailable).into(),
        msg: error.map(|error| error.to_string()).unwrap_or_default(),
        server_id: server_id.into(),
        request_id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
    }
}
