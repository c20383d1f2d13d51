//! Models whose instances are processes, which are reached over sockets, and restarted if they die or hang.
//!
//! [`python::open`] starts workers that run `python/nereid_worker`. [`isolated::open`] starts Node processes that load
//! the addon, in which [`guest`] serves any other kind of model. In this crate a "worker" is always such a process.
//! Choosing the program and reading the config are left to the caller.

mod calls;
mod channel;
pub mod guest;
mod host;
pub mod isolated;
mod launcher;
mod message;
mod metrics;
mod payload;
mod pool;
mod process;
pub mod python;
mod reader;
mod sockets;
mod worker;

pub use host::EngineWideWorkerState;
pub use launcher::LaunchOptions;
pub use message::UntypedInput;
pub use metrics::{FamilySnapshot, MetricKind, SeriesSnapshot};
pub use process::WorkerCommandLine;
