//! Running requests on instances: building batches, checking that batching is safe, and detecting hangs.

pub(crate) mod batch;
pub(crate) mod batch_loop;
pub(crate) mod cancel_tokens;
pub(crate) mod check_runner;
pub(crate) mod classify;
pub(crate) mod independence;
pub(crate) mod ragged;
pub(crate) mod task_loop;
pub(crate) mod warmup;
pub(crate) mod watchdog;
