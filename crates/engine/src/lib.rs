//! The one path that every request takes: find the model, validate, queue, run, answer.
//!
//! A front end hands the [`Engine`] an [`Exchange`]. A [`Model`] is one loaded version, started from a [`Plan`] and its
//! instances, and the [`Catalog`] finds it by name. What to load is left to the engine's [`Owner`]. Nothing here reads
//! a config, knows a particular runtime or protocol, or belongs to a particular thread.

mod admit;
mod batch;
mod cache;
mod catalog;
mod classify;
mod commons;
mod dispatch;
mod engine;
pub mod exit;
mod job;
mod limiter;
mod model;
mod offload;
mod plan;
mod queue;
mod regions;
mod stats;
mod timer;
mod trace;
mod trial;
mod warmup;
mod worker;

pub use cache::Cache;
pub use catalog::Catalog;
pub use commons::Commons;
pub use dispatch::{Call, Exchange, Target};
pub use engine::{Answer, Engine, Owner, Settings};
pub use job::Responder;
pub use model::{Model, Submission};
pub use plan::{InputPlan, MetricsPlan, OutputPlan, Plan, TensorPlan};
pub use regions::{RegionInfo, RegionSource, Regions};
pub use stats::{ComputeStats, Fault, Histogram, Stats, Times, Total};
pub use trace::{Sampling, Trace, Tracer};
pub use warmup::Warmup;
