//! Storage errors, with messages that hold no credentials and so are safe to log.

use std::error::Error;
use std::{fmt, io, iter};

use crate::transport::{PermanentHttpError, StoredCompressed};

/// The category of a storage error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StorageErrorKind {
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
    /// The object is stored with a content encoding.
    Encoded,
    /// The store gave no usable response, in spite of retries.
    Unavailable,
    Disk,
    Cancelled,
}

/// An error from listing or downloading.
#[derive(Debug)]
pub struct StorageError {
    pub cause: StorageErrorKind,
    pub message: String,
    /// The object that was being downloaded.
    pub key: Option<String>,
    /// The bucket's region, if S3 named it in the error.
    pub region: Option<String>,
}

impl StorageError {
    pub fn new(cause: StorageErrorKind, message: impl fmt::Display) -> Self {
        Self { cause, message: message.to_string(), key: None, region: None }
    }
}

impl From<io::Error> for StorageError {
    fn from(error: io::Error) -> Self {
        Self::new(StorageErrorKind::Disk, error)
    }
}

/// Keeps only the innermost error, since the outer ones print the request's URL, which may hold a signature.
impl From<object_store::Error> for StorageError {
    fn from(error: object_store::Error) -> Self {
        use object_store::path::Error::{BadSegment, EmptySegment};
        if let object_store::Error::InvalidPath { source: BadSegment { path, .. } | EmptySegment { path } } = &error {
            return Self::new(StorageErrorKind::BadKey, format!("the key {path:?} cannot be a file's path"));
        }
        let outermost: &(dyn Error + 'static) = &error;
        let innermost = iter::successors(Some(outermost), |&error| error.source()).last().unwrap_or(outermost);
        if innermost.is::<StoredCompressed>() {
            return Self::new(StorageErrorKind::Encoded, innermost);
        }
        let Some(response) = innermost.downcast_ref::<PermanentHttpError>() else {
            return Self::new(StorageErrorKind::Unavailable, innermost);
        };
        let cause = match response.status.as_u16() {
            400 if response.summary.starts_with("InvalidBucketName") => StorageErrorKind::Missing,
            400 if response.summary.starts_with("InvalidResourceName") => StorageErrorKind::Missing,
            400 | 401 | 403 | 409 => StorageErrorKind::Denied,
            404 => StorageErrorKind::Missing,
            412 | 416 => StorageErrorKind::Changed,
            _ => StorageErrorKind::Unavailable,
        };
        Self { region: response.region.clone(), ..Self::new(cause, response) }
    }
}
