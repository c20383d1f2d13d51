//! Decides which requests run together, and when. Nothing here has a thread, a lock or a clock: the caller passes
//! the time in, acts on what comes out, and sleeps until the next deadline.
//!
//! [`Batcher`] queues requests and forms batches under a [`Policy`], and [`Sequences`] does so for a stateful model.
//! [`Sequencer`] puts answers back in order. [`Arbiter`] shares resources among instances.
//! [`SteadySize`] picks batch sizes for a runtime that is slow to change between them.

mod arbiter;
mod batcher;
mod impatience;
mod lanes;
mod policy;
mod sequencer;
mod sequences;
mod steady_size;

pub use arbiter::{Arbiter, Claim, Need, Resource, SeatId, Shortage};
pub use batcher::{Batcher, Closing, Offer, Poll, Refusal};
pub use lanes::RequestId;
pub use policy::{Policy, QueuePolicy, TimeoutAction};
pub use sequencer::Sequencer;
pub use sequences::{SequenceOffer, SequencePolicy, SequenceRefusal, Sequences, Slot, Turn};
pub use steady_size::SteadySize;
