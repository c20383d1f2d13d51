//! The one path that every request takes: find the model, validate, queue, run, reply.
//!
//! A front end (HTTP, gRPC or the library) hands each request to the [`Engine`] through the [`Exchange`] trait.
//! A [`Model`] is one loaded version, started from a [`Plan`] and its instances.
//! The [`Catalog`] finds it by name. What to load is decided above the engine, by its [`Owner`].
//! Nothing here reads a config, knows a particular runtime or protocol, or belongs to a particular thread.

mod activity;
mod engine;
mod ensemble;
mod execution;
pub mod exit;
mod models;
mod request;
mod scheduling;
mod shared;
mod telemetry;
mod timer;

pub use engine::{Answer, Engine, Owner, Settings};
pub use ensemble::{EnsemblePlan, StepPlan};
pub use execution::ragged::{BatchInputKind, BatchInputPlan};
pub use execution::warmup::Warmup;
pub use models::catalog::Catalog;
pub use models::model::{Model, Source};
pub use models::plan::{Division, InputPlan, MetricsPlan, OutputPlan, Plan, RowProbe, Stacking, TensorPlan};
pub use request::cache::Cache;
pub use request::call::{Call, Caller, Parts, Responder};
pub use request::dispatch::{Direct, Exchange, Target};
pub use request::offload::Offload;
pub use request::queue_budget::{Bounds, Hold};
pub use request::response_budget::{MIN_COUNTED_RESPONSE_BYTES, Reservation, ResponseBudget};
pub use request::shared_memory::{RegionInfo, RegionSource, Regions};
pub use scheduling::sequence::{Flag, FlagInput, SequencePlan, StatePlan};
pub use scheduling::wakeups::Wakeups;
pub use shared::Commons;
pub use telemetry::stats::{ComputeStats, Fault, Histogram, Stats, Times, Total};
pub use telemetry::trace::{Sampling, Trace, Tracer};
