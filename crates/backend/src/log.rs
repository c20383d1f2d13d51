use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Verbose,
    Info,
    Warning,
    Error,
}

/// Where messages go, from any thread. Nothing below the owner's logger prints by itself.
pub type Log = Arc<dyn Fn(Level, &str) + Send + Sync>;
