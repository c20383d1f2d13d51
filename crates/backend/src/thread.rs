use std::thread::{Builder, JoinHandle};

use nereid_status::{Error, Result};

/// What a main thread has. Runtimes recurse over deep graphs, and Rust's default of 2 MiB is not enough for them.
const STACK_SIZE: usize = 8 << 20;

/// Starts a thread that may call into a runtime.
pub fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let builder = Builder::new().name(name.into()).stack_size(STACK_SIZE);
    builder.spawn(work).map_err(|error| Error::internal(format!("cannot start a thread: {error}")))
}
