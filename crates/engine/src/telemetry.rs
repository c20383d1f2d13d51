//! What the engine records of its requests: statistics, their recent history, traces and the request log. Exporting and
//! showing them is left to the control plane.

pub(crate) mod history;
pub(crate) mod recent;
pub(crate) mod request_log;
pub(crate) mod sampler;
pub(crate) mod stats;
pub(crate) mod trace;
