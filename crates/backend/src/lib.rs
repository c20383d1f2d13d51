//! What a backend implements. Every model has one life cycle: opening it gives an [`OpenedModel`], whose [`Signature`]
//! completes the config, and instantiating it with the config's tensors gives its [`ModelInstances`].
//!
//! An [`Instance`] takes a [`Batch`] and reports through a [`BatchResultSender`]. [`BlockingInstance`] adapts a runtime
//! with a plain `execute`, and [`FixedBatchAdapter`] one that takes a single batch size. A [`RequestHandler`] takes
//! requests one by one instead, and [`HandlerAsInstance`] gives one whole batches.

#[cfg(target_os = "linux")]
mod allocation_hooks;
mod allocation_ledger;
mod batch;
mod blocking;
mod c_api;
mod cores;
pub mod exit;
mod fixed_batch;
mod generation_stats;
mod handler;
mod handler_as_instance;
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
mod stop;
mod thread;

#[cfg(target_os = "linux")]
pub use allocation_hooks::watch_allocations;
pub use allocation_ledger::RefusedAndRetainedBytes;
pub use batch::{Batch, BatchInputParts};
pub use blocking::{BlockingInstance, BlockingModel};
pub use c_api::{OwnedHandle, RuntimeLibraryCell, c_path, c_string};
pub use cores::{CpuBatchCountGuard, core_count, core_share, divide_resources, running_batch_count};
pub use fixed_batch::FixedBatchAdapter;
pub use generation_stats::{GenerationStats, SharedGenerationStats};
pub use handler::{
    CancelCallback, RequestHandler, RequestTask, ResponseReceipt, ResponseRecipient, ResponseSender, TaskResponse,
};
pub use handler_as_instance::HandlerAsInstance;
pub use hang::{HangDetector, HangSeverity};
pub use instance::{BatchOutput, BatchResultSender, BatchTimings, Instance, ShapePreference};
pub use library::{SharedLibrary, open_library};
pub use log::{LogCallback, LogSeverity};
pub use model::{
    ConfiguredTensor, ConfiguredTensors, DeclaredTensor, ModelInstances, OpenedModel, RuntimeInfo, Signature,
    is_axis_name,
};
pub use pending_work::PendingWorkTimes;
pub use run_limit::{RunMemoryLimit, admit_block, allocation_failures, release_block};
pub use run_memory::ThreadMemoryAccount;
pub use runtime_use::{ModelThreadRecord, current_thread};
pub use stop::BatchStopSignal;
pub use thread::spawn_thread;

/// Does nothing here, since only the imports of ELF libraries can be redirected.
#[cfg(not(target_os = "linux"))]
pub fn watch_allocations(_prefixes: &[&str]) -> nereid_status::Result<()> {
    Ok(())
}
