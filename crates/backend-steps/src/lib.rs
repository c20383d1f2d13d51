//! The steps that the usual pipelines put around a model, so that they need no code: [`TokenizerStep`] and
//! [`ImagePreprocessStep`] before it, and [`PoolingStep`], [`ClassifierStep`], [`EntityRecognitionStep`],
//! [`QuestionAnsweringStep`] and [`ObjectDetectionStep`] after it.
//!
//! Each is a [`ProcessingStep`], which [`open`] turns into a model. The caller parses configs and fills in defaults.

mod answers;
mod classifier;
mod detector;
mod elements;
mod entities;
mod image_step;
mod pooling;
mod request_parameters;
mod spans;
mod step;
mod tokenizer;

pub use answers::QuestionAnsweringStep;
pub use classifier::{Activation, ClassifierStep};
pub use detector::{DetectionFormat, ObjectDetectionStep};
pub use entities::{EntityRecognitionStep, WordAggregation};
pub use image_step::{Filter, ImagePreprocessStep, ResizeAndCrop, ResizeMode, Size};
pub use pooling::{PoolingMode, PoolingStep};
pub use step::{OutputCollector, ProcessingStep, StepRequest, StepSettingsAndTypes, StepTensorSpec, open};
pub use tokenizer::{NamedPrompts, OverflowPolicy, PaddingMode, TokenizerOptions, TokenizerStep, open_tokenizer};
