//! Decides which requests run together, and when. Nothing here has a thread, a lock or a clock: the caller passes
//! the time in, acts on what comes out, and sleeps until the next deadline.
//!
//! [`Batcher`] queues requests and forms batches under a [`Policy`], and [`Sequences`] does so for
//! a stateful model. [`Sequencer`] puts responses back in request order. [`Arbiter`] shares
//! rate-limited resources among instances. [`SteadySize`] picks batch sizes for a runtime that is
//! slow to change between them.

mod adaptive_lifo;
mod arbiter;
mod batcher;
mod policy;
mod reorder_buffer;
mod sequence_batcher;
mod shape_queues;
mod size_stabilizer;

pub use arbiter::{Arbiter, Claim, Need, Resource, SeatId, Shortage};
pub use batcher::{Batcher, Closing, Offer, Poll, Refusal};
pub use policy::{Policy, QueuePolicy, TimeoutAction};
pub use reorder_buffer::Sequencer;
pub use sequence_batcher::{SequenceOffer, SequencePolicy, SequenceRefusal, Sequences, Slot, Turn};
pub use shape_queues::RequestId;
pub use size_stabilizer::SteadySize;
