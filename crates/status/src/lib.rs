//! The one error type of the engine. Its codes are Triton's, so that each has one HTTP and one gRPC status.

mod option_names;

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use option_names::{name_options, set_option_names};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The reason of an error that a Python model worded. Clients match on its text, so nothing is put before it.
pub const MODEL_ERROR: &str = "model-error";

/// The category of an error, which decides its HTTP and gRPC status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorCode {
    InvalidArgument,
    NotFound,
    AlreadyExists,
    Unavailable,
    Unsupported,
    Cancelled,
    Internal,
    Unknown,
}

impl ErrorCode {
    /// The code with this [`ErrorCode::name`], or `Internal` if there is none.
    pub fn named(name: &str) -> Self {
        use ErrorCode::*;
        let codes = [InvalidArgument, NotFound, AlreadyExists, Unavailable, Unsupported, Cancelled, Unknown];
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
            Self::Unknown => "UNKNOWN",
        }
    }
}

/// An error that can be returned to a client: a status code, a message, and perhaps a reason and help.
///
/// `Display` gives the whole text that clients and logs see: the message, then the help.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub code: ErrorCode,
    /// What went wrong, without the help.
    pub message: String,
    /// Boxed, since few errors have any and every `Result` pays for the size.
    pub details: Option<Box<ErrorDetails>>,
}

/// The optional parts of an [`Error`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ErrorDetails {
    reason: Option<String>,
    help: Option<String>,
}

impl Error {
    #[cold]
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), details: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::InvalidArgument, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::Unavailable, message)
    }

    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::Unsupported, message)
    }

    pub fn cancelled() -> Self {
        Self::new(ErrorCode::Cancelled, "the request was cancelled")
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::Internal, message)
    }

    /// Prefixes the message with `subject`, such as a tensor's name, and keeps the rest.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    /// Names the exact cause in kebab case, such as `queue-full`, so that callers need not match the message.
    pub fn with_reason(mut self, reason: impl Into<String>) -> Self {
        self.details.get_or_insert_default().reason = Some(reason.into());
        self
    }

    /// Removes the reason, for a wrapper of which it is no longer true.
    pub fn without_reason(mut self) -> Self {
        self.details.iter_mut().for_each(|details| details.reason = None);
        self
    }

    /// Adds advice on how to fix the error, such as a flag to raise. It goes through [`name_options`].
    pub fn with_help(mut self, help: impl AsRef<str>) -> Self {
        self.details.get_or_insert_default().help = Some(name_options(help.as_ref()));
        self
    }

    /// Puts an error together from the parts in which it crossed to another process or language.
    pub fn from_parts(code: &str, message: String, reason: Option<String>, help: Option<String>) -> Self {
        let details = (reason.is_some() || help.is_some()).then(|| Box::new(ErrorDetails { reason, help }));
        Self { code: ErrorCode::named(code), message, details }
    }

    pub fn reason(&self) -> Option<&str> {
        self.details.as_ref()?.reason.as_deref()
    }

    pub fn help(&self) -> Option<&str> {
        self.details.as_ref()?.help.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.help().map_or(Ok(()), |help| write!(f, "; {help}"))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_keeps_the_reason_and_the_help_which_is_shown_last() {
        let error = Error::invalid("too long").with_reason("too-long").with_help("send less").about("input 'x'");
        assert_eq!(error.message, "input 'x': too long");
        assert_eq!((error.reason(), error.help()), (Some("too-long"), Some("send less")));
        assert_eq!(error.to_string(), "input 'x': too long; send less");
    }
}
