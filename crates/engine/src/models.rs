//! Loaded model versions, the plans that describe them, and the catalog that finds them by name.

pub(crate) mod catalog;
pub(crate) mod model;
pub(crate) mod pinned;
pub(crate) mod plan;
pub(crate) mod traffic;
