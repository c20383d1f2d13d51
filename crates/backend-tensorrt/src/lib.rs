//! The `tensorrt` backend. TensorRT has only a C++ API, so it is reached through the bridge in `bridge/`, which
//! TypeScript compiles against the user's own copy. [`load_runtime`] opens that, [`open`] a plan, and [`build`] makes
//! one from ONNX. Which file to open, and when to build, is left to the caller.

mod builder;
mod context;
mod engine;
mod ffi;
mod instance;
mod model;
mod profile;
mod runtime;

pub use builder::{BuildOptions, Precision, ProfileEntry, build};
pub use model::{Options, open};
pub use runtime::{library_version, load_plugins, load_runtime};
