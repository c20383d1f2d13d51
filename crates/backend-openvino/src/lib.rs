//! The `openvino` backend, over its C API. [`load_runtime`] opens the library, once per process, and [`open`] a model.
//!
//! A model is read, fitted to its config and compiled once. Each instance is an infer request on it.

mod compiled;
mod ffi;
mod model;
mod open;
mod request;
mod runtime;

pub use compiled::release_idle_buffers;
pub use open::{BatchAxisMode, ConfigTensor, Options, open};
pub use runtime::load_runtime;
