//! What a backend implements. Every model has one life cycle: opening it gives an [`OpenModel`], whose [`Signature`]
//! completes the config, and instantiating it with the config's tensors gives its [`Instances`].
//!
//! An [`Instance`] takes a [`Batch`] and reports through a [`Completion`]. [`Blocking`] adapts a runtime with a plain
//! `execute`, and [`FixedBatch`] one that takes a single batch size. A [`Handler`] takes requests one by one instead,
//! and [`Stacked`] gives one whole batches.

#[cfg(target_os = "linux")]
mod allocation_hooks;
mod batch;
mod block_ledger;
mod blocking;
mod c_api;
mod cores;
mod fixed_batch;
mod handler;
mod hang;
#[cfg(target_os = "linux")]
mod imports;
mod instance;
mod library;
mod log;
mod model;
mod pending_work;
mod run_limit;
mod run_memory;
mod runtime_use;
mod stacked;
mod stop;
mod thread;

#[cfg(target_os = "linux")]
pub use allocation_hooks::watch_allocations;
pub use batch::{Batch, BatchInput};
pub use block_ledger::MemoryUsage;
pub use blocking::{Blocking, Execute};
pub use c_api::{Owned, RuntimeCell, c_path, c_string};
pub use cores::{CpuBatchGuard, core_count, core_share, divide_resources};
pub use fixed_batch::FixedBatch;
pub use handler::{Answer, Handler, Hook, Receipt, Recipient, Sender, Task};
pub use hang::{Alert, HangDetector};
pub use instance::{Completion, Executed, Instance, ShapeCache, Timings};
pub use library::{Library, open_library};
pub use log::{Level, Log};
pub use model::{DeclaredTensor, Instances, Io, IoTensor, OpenModel, RuntimeInfo, Signature, is_axis_name};
pub use pending_work::PendingWork;
pub use run_limit::{RunLimit, admit_block, allocation_failures, release_block};
pub use run_memory::ThreadAccount;
pub use runtime_use::{RuntimeUse, current_thread};
pub use stacked::Stacked;
pub use stop::Stop;
pub use thread::spawn_thread;

/// Does nothing here, since only the imports of ELF libraries can be redirected.
#[cfg(not(target_os = "linux"))]
pub fn watch_allocations(_prefixes: &[&str]) -> nereid_status::Result<()> {
    Ok(())
}
