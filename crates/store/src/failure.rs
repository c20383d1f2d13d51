//! Why a call failed, in words that are safe to log.

use std::error::Error;
use std::{fmt, io, iter};

use crate::transport::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The settings or the credentials' form.
    Settings,
    Denied,
    /// No such bucket or object.
    Missing,
    /// An object is no longer the one that was listed.
    Changed,
    /// A key with an empty, `.` or `..` segment, or a control character.
    BadKey,
    /// The bytes are not those that the store describes.
    Corrupt,
    /// No answer, or no useful one, in spite of retries.
    Unavailable,
    Disk,
    Cancelled,
}

#[derive(Debug)]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
    /// The object that was being downloaded.
    pub key: Option<String>,
    /// Where S3 says that the bucket is.
    pub region: Option<String>,
}

impl Failure {
    pub fn new(cause: Cause, message: impl fmt::Display) -> Self {
        Self { cause, message: message.to_string(), key: None, region: None }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(Cause::Disk, error)
    }
}

/// Takes the innermost error alone: those around it print the request's URL, which may hold a signature.
impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        use object_store::path::Error::{BadSegment, EmptySegment};
        if let object_store::Error::InvalidPath { source: BadSegment { path, .. } | EmptySegment { path } } = &error {
            return Self::new(Cause::BadKey, format!("the key {path:?} cannot be a file's path"));
        }
        let outermost: &(dyn Error + 'static) = &error;
        let innermost = iter::successors(Some(outermost), |&error| error.source()).last().unwrap_or(outermost);
        let Some(refusal) = innermost.downcast_ref::<Refusal>() else {
            return Self::new(Cause::Unavailable, innermost);
        };
        let cause = match refusal.status.as_u16() {
            400 if refusal.summary.starts_with("InvalidBucketName") => Cause::Missing,
            400 if refusal.summary.starts_with("InvalidResourceName") => Cause::Missing,
            400 | 401 | 403 | 409 => Cause::Denied,
            404 => Cause::Missing,
            412 | 416 => Cause::Changed,
            _ => Cause::Unavailable,
        };
        Self { region: refusal.region.clone(), ..Self::new(cause, refusal) }
    }
}
