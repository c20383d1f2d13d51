//! A request from its arrival until it is queued: finding its model, validation, admission control and the cache.

pub(crate) mod cache;
pub(crate) mod call;
pub(crate) mod dispatch;
pub(crate) mod job;
pub(crate) mod offload;
pub(crate) mod queue_budget;
pub(crate) mod response_budget;
pub(crate) mod shared_memory;
pub(crate) mod split;
pub(crate) mod tokens;
pub(crate) mod validate;
