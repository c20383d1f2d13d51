//! The one error type of the engine. Its codes are Triton's, so that each has one HTTP and one gRPC status.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an error, which decides its HTTP and gRPC status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    InvalidArgument,
    NotFound,
    AlreadyExists,
    Unavailable,
    Unsupported,
    Cancelled,
    Internal,
}

impl Code {
    /// The code with this [`Code::name`], or `Internal` if there is none.
    pub fn named(name: &str) -> Self {
        use Code::*;
        let codes = [InvalidArgument, NotFound, AlreadyExists, Unavailable, Unsupported, Cancelled];
        codes.into_iter().find(|code| code.name() == name).unwrap_or(Internal)
    }

    /// The code's stable name, such as `NOT_FOUND`, which clients may branch on.
    pub fn name(self) -> &'static str {
        match self {
            Self::InvalidArgument => "INVALID_ARG",
            Self::NotFound => "NOT_FOUND",
            Self::AlreadyExists => "ALREADY_EXISTS",
            Self::Unavailable => "UNAVAILABLE",
            Self::Unsupported => "UNSUPPORTED",
            Self::Cancelled => "CANCELLED",
            Self::Internal => "INTERNAL",
        }
    }
}

/// An error that can be returned to a client: a status code and a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub code: Code,
    pub message: String,
}

impl Error {
    #[cold]
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(Code::Unavailable, message)
    }

    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(Code::Unsupported, message)
    }

    pub fn cancelled() -> Self {
        Self::new(Code::Cancelled, "the request was cancelled")
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(Code::Internal, message)
    }

    /// Prefixes the message with `subject`, such as a tensor's name, and keeps the code.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Self::new(self.code, format!("{subject}: {}", self.message))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Runs `work`, turning a panic into an error so that it costs one batch and not a thread.
pub fn contain_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|panic| Err(Error::internal(format!("bug in Nereid: {}", panic_text(&*panic)))))
}

fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let owned = || panic.downcast_ref::<String>().map(String::as_str);
    panic.downcast_ref::<&str>().copied().or_else(owned).unwrap_or("a panic with no message")
}
