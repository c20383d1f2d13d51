//! Decides which requests run together, and when. Nothing here has a thread, a lock or a clock: the caller passes
//! the time in, acts on what comes out, and sleeps until the next deadline.
//!
//! [`DynamicBatcher`] queues requests and forms batches under a [`BatchPolicy`], and [`SequenceBatcher`] does so for
//! a stateful model. [`partition`] divides a request's rows into parts. [`ReorderBuffer`] puts responses back in
//! request order. [`ResourceArbiter`] shares rate-limited resources among instances. [`BatchSizeStabilizer`] picks
//! batch sizes for a runtime that is slow to change between them. [`GenerationScheduler`] batches the tokens of a
//! language model.

mod adaptive_lifo;
mod arbiter;
mod batcher;
mod fair_clock;
mod generation;
mod kv_cache;
mod partition;
mod policy;
mod reorder_buffer;
mod run_time;
mod sequence_batcher;
mod shape_queues;
mod size_stabilizer;

pub use arbiter::{ClaimId, ResourceAmount, ResourceArbiter, ResourceClaim, ResourceKey, ResourceShortageError};
pub use batcher::{BatchCloseReason, BatchPoll, DynamicBatcher, ExceededQueueLimit, RequestBatchingInfo};
pub use generation::{GenerationId, GenerationLimits, GenerationScheduler, GenerationStep, GenerationUsage, TokenSpan};
pub use kv_cache::{CacheEdit, Token};
pub use partition::{RequestPartLimits, RowGroup, partition};
pub use policy::{BatchPolicy, QueuePolicy, TimeoutAction};
pub use reorder_buffer::ReorderBuffer;
pub use sequence_batcher::{
    ScheduledSequenceRequest, SequenceBatcher, SequenceEnqueueError, SequencePolicy, SequenceRequestInfo, SequenceSlot,
};
pub use shape_queues::RequestId;
pub use size_stabilizer::BatchSizeStabilizer;
