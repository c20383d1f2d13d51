//! Pools, the pipeline and graphs on the simulated GPU. These check our logic, and say nothing about a real driver.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod gpu;
mod graphs;
mod harness;
mod pipeline;
