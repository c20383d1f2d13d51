//! Converts between JavaScript and the engine, and decides nothing.
//!
//! An engine belongs to the process. Each JavaScript thread that uses it has an [`handle::EngineHandle`], whose slow
//! methods return a [`ticket::AsyncCallTicket`] at once. Their results wait in the handle's [`outbox::JsResultQueue`],
//! and one wake-up of the event loop drains them all.

mod activity;
pub mod backends;
pub mod bodies;
pub mod compression;
pub mod crash;
pub mod engine;
pub mod failure;
pub mod grpc;
pub mod handle;
pub mod http;
pub mod inspect;
pub mod isolation;
pub mod legacy;
mod loading;
pub mod machine;
mod memory;
mod outbox;
pub mod owner;
pub mod plan;
pub mod python;
pub mod regions;
pub mod replies;
pub mod scripts;
pub mod snapshot;
pub mod sockets;
pub mod stats;
pub mod store;
mod tensorrt;
pub mod tensors;
pub mod ticket;
pub mod traces;
mod values;
pub mod workers;
