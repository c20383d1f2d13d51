//! The statistics and traces that the engine records. Exporting them is left to the control plane.

pub(crate) mod stats;
pub(crate) mod trace;
