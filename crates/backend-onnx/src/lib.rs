//! The `onnxruntime` backend. [`load_runtime`] opens the library, once per process, and [`open`] a model.

mod allocator;
mod pool_pause;
mod run;
mod runtime;
mod session;
mod signature;
mod value;

pub use runtime::load_runtime;
pub use session::{Options, open};

use nereid_status::{Error, ErrorCode};

fn runtime_error<R>(error: ort::Error<R>) -> Error {
    let code =
        if error.code() == ort::ErrorCode::InvalidArgument { ErrorCode::InvalidArgument } else { ErrorCode::Internal };
    Error::new(code, format!("ONNX Runtime: {}", error.message().trim_end()))
}
