//! Python models. Each instance is a process that runs `python/nereid_worker`, on the far end of a socket pair.
//!
//! [`open`] starts a model's processes and gives their handlers. A [`Host`] is what all the models of one engine
//! share. Which Python to run, and what its config says, is left to the caller.

mod calls;
mod channel;
mod host;
mod message;
mod metrics;
mod open;
mod payload;
mod pool;
mod process;
mod reader;
mod worker;

pub use host::Host;
pub use metrics::{FamilyReading, MetricKind, SeriesReading};
pub use open::{InstanceOptions, Opening, Options, open};
pub use process::Interpreter;
