//! The one path that every request takes: validate, queue, run, answer.
//!
//! A [`Model`] is one loaded version, started from a [`Plan`] and its instances. The [`Catalog`] finds it by name.
//! Nothing here reads a config, knows a particular runtime, or belongs to a particular thread.

mod admit;
mod batch;
mod catalog;
mod classify;
pub mod exit;
mod job;
mod model;
mod plan;
mod queue;
mod stats;
mod timer;
mod trial;
mod warmup;
mod worker;

pub use catalog::Catalog;
pub use job::Responder;
pub use model::{Model, Submission};
pub use plan::{InputPlan, OutputPlan, Plan, TensorPlan};
pub use stats::{ComputeStats, Stats, Total};
pub use timer::Timer;
pub use warmup::Warmup;
