//! The one path that every request takes: find the model, validate, queue, run, reply.
//!
//! A front end (HTTP, gRPC or the library) hands each request to the [`Engine`] through the [`FrontEndRequest`] trait.
//! A [`LoadedModelVersion`] is one loaded version, started from a [`ModelPlan`] and its instances.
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
pub use models::model::{BackendOrEnsemble, LoadedModelVersion};
pub use models::pinned::PinnedModels;
pub use models::plan::{
    InputPlan, InputStacking, LatencyMetricSettings, ModelPlan, OutputPlan, OutputSplitMode, RowProbeMode, TensorPlan,
};
pub use models::traffic::TrafficShare;
pub use request::cache::ResponseCache;
pub use request::call::{CallerContext, CancelToken, ReplyCallback, StreamedResponseCallback};
pub use request::dispatch::{FrontEndRequest, HTTP_PROTOCOL, RequestTargetAndOrigin, RequestWithCallbacks};
pub use request::offload::CodecThreadPool;
pub use request::queue_budget::{AdmissionLimits, QueueMemoryReservation};
pub use request::response_budget::{MIN_COUNTED_RESPONSE_BYTES, ResponseReservation, UnreadResponseBudget};
pub use request::shared_memory::{RegionInfo, RegionSource, SharedMemoryRegions};
pub use request::tokens::TokenInputIndices;
pub use scheduling::sequence::{ImplicitStatePlan, SequenceFlag, SequenceFlagInput, SequencePlan};
pub use scheduling::wakeups::DeferredWakeups;
pub use shared::EngineShared;
pub use telemetry::history::{INTERVAL, INTERVALS_KEPT, INTERVALS_PER_MINUTE, PeriodStats, StepStats, interval_at};
pub use telemetry::recent::RecentRequests;
pub use telemetry::request_log::{RequestLog, RequestLogEntry};
pub use telemetry::sampler::{TraceSampler, TraceSamplingRates};
pub use telemetry::stats::{
    ComputeStats, CountAndDuration, FailureReason, Histogram, ModelVersionStats, RequestDurations,
};
pub use telemetry::trace::{RequestTrace, Span, StepSpans};
