//! Storage errors, with messages that hold no credentials and so are safe to log.

use std::error::Error;
use std::{fmt, io, iter};

use crate::transport::ErrorResponse;

/// The category of a storage error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The settings are invalid, or the credentials are malformed.
    Settings,
    Denied,
    /// No such bucket or object.
    Missing,
    /// An object is no longer the one that was listed.
    Changed,
    /// A key with an empty, `.` or `..` segment, or a control character.
    BadKey,
    /// The downloaded bytes do not match the store's checksum.
    Corrupt,
    /// The store gave no usable response, in spite of retries.
    Unavailable,
    Disk,
    Cancelled,
}

/// An error from listing or downloading.
#[derive(Debug)]
pub struct Failure {
    pub cause: FailureKind,
    pub message: String,
    /// The object that was being downloaded.
    pub key: Option<String>,
    /// The bucket's region, if S3 named it in the error.
    pub region: Option<String>,
}

impl Failure {
    pub fn new(cause: FailureKind, message: impl fmt::Display) -> Self {
        Self { cause, message: message.to_string(), key: None, region: None }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(FailureKind::Disk, error)
    }
}

/// Keeps only the innermost error, since the outer ones print the request's URL, which may hold a signature.
impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        use object_store::path::Error::{BadSegment, EmptySegment};
        if let object_store::Error::InvalidPath { source: BadSegment { path, .. } | EmptySegment { path } } = &error {
            return Self::new(FailureKind::BadKey, format!("the key {path:?} cannot be a file's path"));
        }
        let outermost: &(dyn Error + 'static) = &error;
        let innermost = iter::successors(Some(outermost), |&error| error.source()).last().unwrap_or(outermost);
        let Some(response) = innermost.downcast_ref::<ErrorResponse>() else {
            return Self::new(FailureKind::Unavailable, innermost);
        };
        let cause = match response.status.as_u16() {
            400 if response.summary.starts_with("InvalidBucketName") => FailureKind::Missing,
            400 if response.summary.starts_with("InvalidResourceName") => FailureKind::Missing,
            400 | 401 | 403 | 409 => FailureKind::Denied,
            404 => FailureKind::Missing,
            412 | 416 => FailureKind::Changed,
            _ => FailureKind::Unavailable,
        };
        Self { region: response.region.clone(), ..Self::new(cause, response) }
    }
}
