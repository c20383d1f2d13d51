//! The one path that every request takes: find the model, validate, queue, run, answer.
//!
//! A front end hands the [`Engine`] an [`Exchange`]. A [`Model`] is one loaded version, started from a [`Plan`] and its
//! instances, and the [`Catalog`] finds it by name. What to load is left to the engine's [`Owner`]. Nothing here reads
//! a config, knows a particular runtime or protocol, or belongs to a particular thread.

mod admit;
mod batch;
mod cache;
mod call;
mod callers;
mod catalog;
mod classify;
mod commons;
mod dispatch;
mod engine;
mod ensemble;
pub mod exit;
mod independence;
mod intake;
mod job;
mod limiter;
mod model;
mod offload;
mod plan;
mod queue;
mod ragged;
mod regions;
mod response_budget;
mod scheduler;
mod sequence;
mod split;
mod stats;
mod tasks;
mod timer;
mod trace;
mod wakeups;
mod warmup;
mod watchdog;
mod worker;

pub use cache::Cache;
pub use call::{Call, Caller, Parts, Responder};
pub use catalog::Catalog;
pub use commons::Commons;
pub use dispatch::{Direct, Exchange, Target};
pub use engine::{Answer, Engine, Owner, Settings};
pub use ensemble::{EnsemblePlan, StepPlan};
pub use intake::{Bounds, Hold};
pub use model::{Model, Source};
pub use offload::Offload;
pub use plan::{Division, InputPlan, MetricsPlan, OutputPlan, Plan, RowProbe, Stacking, TensorPlan};
pub use ragged::{BatchInputKind, BatchInputPlan};
pub use regions::{RegionInfo, RegionSource, Regions};
pub use response_budget::{MIN_COUNTED_RESPONSE_BYTES, Reservation, ResponseBudget};
pub use sequence::{Flag, FlagInput, SequencePlan, StatePlan};
pub use stats::{ComputeStats, Fault, Histogram, Stats, Times, Total};
pub use trace::{Sampling, Trace, Tracer};
pub use wakeups::Wakeups;
pub use warmup::Warmup;
