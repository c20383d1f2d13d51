//! The one path that every request takes: find the model, validate, queue, run, reply.
//!
//! A front end (HTTP, gRPC or the library) hands each request to the [`Engine`] through the [`FrontEndRequest`] trait.
//! A [`Model`] is one loaded version, started from a [`ModelPlan`] and its instances.
//! The [`ModelCatalog`] finds it by name. What to load is decided above the engine, by its [`ControlPlane`].
//! Nothing here reads a config, knows a particular runtime or protocol, or belongs to a particular thread.

mod activity;
mod engine;
mod ensemble;
mod execution;
mod models;
mod request;
mod scheduling;
mod shared;
mod telemetry;
mod timer;

pub use engine::{ControlPlane, ControlReplyCallback, Engine, EngineSettings};
pub use ensemble::{EnsemblePlan, StepPlan};
pub use execution::ragged::{BatchInputKind, BatchInputPlan};
pub use execution::warmup::WarmupSample;
pub use models::catalog::ModelCatalog;
pub use models::model::{Model, ModelImplementation};
pub use models::pinned::PinnedModels;
pub use models::plan::{
    InputPlan, InputStacking, MetricsPlan, ModelPlan, OutputPlan, OutputSplitMode, RowProbeMode, TensorPlan,
};
pub use request::cache::ResponseCache;
pub use request::call::{CallerHandle, CancelToken, ReplyCallback, ResponseSink};
pub use request::dispatch::{DecodedRequest, FrontEndRequest, RequestTarget};
pub use request::offload::OffloadPool;
pub use request::queue_budget::{AdmissionLimits, QueueReservation};
pub use request::response_budget::{MIN_COUNTED_RESPONSE_BYTES, ResponseBudget, ResponseReservation};
pub use request::shared_memory::{RegionInfo, RegionSource, SharedMemoryRegions};
pub use request::tokens::TokenInputsPlan;
pub use scheduling::sequence::{SequenceFlag, SequenceFlagInput, SequencePlan, SequenceStatePlan};
pub use scheduling::wakeups::DeferredWakeups;
pub use shared::EngineShared;
pub use telemetry::stats::{ComputeStats, DurationTotal, FailureReason, Histogram, RequestDurations, VersionStats};
pub use telemetry::trace::{Trace, TraceSampler, TraceSampling};
