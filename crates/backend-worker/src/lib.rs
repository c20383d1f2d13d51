//! Models whose instances are processes, each on the far end of a socket pair, and restarted if it dies or hangs.
//!
//! [`python::open`] starts workers that run `python/nereid_worker`. [`isolated::open`] starts Node processes that load
//! the addon, in which [`guest`] serves any other kind of model. A [`Host`] is what all the models of one engine
//! share. What to run, and what a config says, is left to the caller.

mod calls;
mod channel;
pub mod guest;
mod host;
pub mod isolated;
mod message;
mod metrics;
mod payload;
mod pool;
mod process;
pub mod python;
mod reader;
mod recipe;
mod worker;

pub use host::Host;
pub use message::UntypedInput;
pub use metrics::{FamilyReading, MetricKind, SeriesReading};
pub use process::Program;
pub use recipe::Options;
