//! The steps that the usual pipelines put around a model, so that they need no code: [`Tokenizer`] and [`Pixels`]
//! before it, and [`Pooling`], [`Classifier`] and [`Entities`] after it.
//!
//! Each is a [`Step`], which [`open`] turns into a model. The caller parses configs and fills in defaults.

mod classifier;
mod elements;
mod entities;
mod pixels;
mod pooling;
mod step;
mod tokenizer;

pub use classifier::{Activation, Classifier};
pub use entities::{Aggregation, Entities};
pub use pixels::{Filter, Geometry, Pixels, Resize, Size};
pub use pooling::{Pooling, PoolingMode};
pub use step::{Inputs, Outputs, Step, StepOptions, TensorSpec, open};
pub use tokenizer::{Overflow, Padding, Prompts, Tokenizer, TokenizerOptions, open_tokenizer};
