//! The `tensorflow` backend, over its C API. [`load_runtime`] opens the library, once per process, and [`open`] a
//! SavedModel or a GraphDef.
//!
//! Both are imported as a graph. TensorFlow's own loader of SavedModels cannot be told a device, so it would put every
//! instance on GPU 0.

mod config;
mod ffi;
mod open;
mod placement;
mod runs_per_shape;
mod runtime;
mod session;
mod source;
mod value;

pub use config::SessionOptions;
pub use open::{Options, open};
pub use runtime::load_runtime;
