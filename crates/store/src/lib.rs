//! Lists and downloads objects from S3, Google Cloud Storage and Azure, and never writes to them.
//!
//! A [`BucketClient`] is opened with settings that are already decided: URLs, the choice of credentials and the layout
//! of the cache are the caller's. Its futures run on [`runtime`], and dropping one cancels it. An [`ExclusiveFileLock`]
//! lets processes share a cache.

mod bucket;
mod checksum;
mod download;
mod failure;
mod lock;
mod transport;

use std::io;
use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

pub use bucket::{BucketClient, CloudProvider, Listing, ObjectInfo};
pub use download::{DOWNLOAD_MTIME, DownloadRequest};
pub use failure::{StorageError, StorageErrorKind};
pub use lock::ExclusiveFileLock;

/// The tokio runtime for storage, started on first use. It runs only transfers, so a blocking write delays no
/// inference.
pub fn runtime() -> Result<&'static Runtime, &'static io::Error> {
    static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
        Builder::new_multi_thread().worker_threads(4).thread_name("nereid-store").enable_all().build()
    });
    RUNTIME.as_ref()
}
