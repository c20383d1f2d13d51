//! Converts between JavaScript and the engine, and decides nothing.
//!
//! An [`engine::Engine`] belongs to the process. Each Node environment that uses it has a [`port::Port`], whose slow
//! methods return a ticket at once; results wait in the port's [`outbox::Outbox`], and one wake-up drains them all.

pub mod backends;
mod engine;
pub mod http;
pub mod inspect;
mod loading;
mod offload;
mod outbox;
pub mod plan;
pub mod port;
pub mod snapshot;
mod tensorrt;
pub mod tensors;
mod values;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
