//! The `fil` backend, for the tree ensembles of XGBoost, LightGBM and Treelite. Treelite's library reads every format and
//! predicts. [`load_runtime`] opens that, and [`open`] a model.

mod answer;
mod ffi;
mod forest;
mod lightgbm;
mod model;
mod shap;
mod tree;

pub use ffi::load_runtime;
pub use model::{Options, open};
