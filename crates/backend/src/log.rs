use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogSeverity {
    Verbose,
    Info,
    Warning,
    Error,
}

/// A callback that takes log messages from any thread. Rust code never prints; it logs through this.
pub type LogCallback = Arc<dyn Fn(LogSeverity, &str) + Send + Sync>;
