//! Running requests on instances: building batches, checking that batching is safe, and detecting hangs.

pub(crate) mod batch;
pub(crate) mod batch_runner;
pub(crate) mod cancel_tokens;
pub(crate) mod check_runner;
pub(crate) mod classify;
pub(crate) mod independence;
pub(crate) mod instance;
pub(crate) mod ragged;
pub(crate) mod row_scheduling;
pub(crate) mod tasks;
pub(crate) mod thread_pool;
pub(crate) mod warmup;
pub(crate) mod watchdog;
