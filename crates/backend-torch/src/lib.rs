//! The `pytorch` backend, for TorchScript and AOTInductor. libtorch has only a C++ API, so it is reached through the bridge in
//! `bridge/`, which TypeScript compiles against the user's own copy. [`load_runtime`] opens that, and [`open`] a model.

mod bridge;
mod call_spec;
mod ffi;
mod graphs;
mod model;
mod module;
mod naming;
mod package;
mod rows;

pub use bridge::load_runtime;
pub use model::{Options, open};
