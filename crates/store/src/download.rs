//! Downloads objects in parallel parts. A file gets its name only once it is whole, checked and on the disk.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::GetOptions;
use object_store::path::Path as Key;
use tokio::task::spawn_blocking;

use crate::bucket::{BucketClient, ObjectInfo};
use crate::checksum::Checksum;
use crate::failure::{StorageError, StorageErrorKind};

/// The modification time set on every downloaded file, in seconds since the epoch, so that a later write can be
/// detected.
pub const DOWNLOAD_MTIME: u32 = 1_000_000_000;

const PART_BYTES: u64 = 16 << 20;
const FILES_AT_ONCE: usize = 16;
const PARTS_AT_ONCE: usize = 8;

/// An object to download, and the file to save it as.
pub struct DownloadRequest {
    pub object: ObjectInfo,
    /// The destination. Nothing else may be downloading to this path.
    pub file: PathBuf,
}

impl BucketClient {
    /// Downloads objects, verifying their checksums if `checks` is set, and adds the bytes to `received`. After a
    /// failure the finished files stay, and so may some named `*.part`.
    ///
    /// An empty object that turns out to be a folder marker is created as a folder.
    pub async fn download(
        &self,
        wanted: Vec<DownloadRequest>,
        checks: bool,
        received: &AtomicU64,
    ) -> Result<(), StorageError> {
        let one = |DownloadRequest { object, file }| async move {
            let download = || ActiveDownload { bucket: self, object: &object, received, checksum: OnceLock::new() };
            let mut result = download().run(&file, checks).await;
            if let Err(StorageError { cause: StorageErrorKind::Corrupt, .. }) = result {
                received.fetch_sub(object.size, Ordering::Relaxed);
                result = download().run(&file, checks).await;
            }
            result.map_err(|failure| StorageError { key: Some(object.key.clone()), ..failure })
        };
        stream::iter(wanted).map(Ok).try_for_each_concurrent(FILES_AT_ONCE, one).await
    }
}

/// The download of one object.
struct ActiveDownload<'a> {
    bucket: &'a BucketClient,
    object: &'a ObjectInfo,
    received: &'a AtomicU64,
    checksum: OnceLock<Checksum>,
}

impl ActiveDownload<'_> {
    async fn run(self, file: &Path, checks: bool) -> Result<(), StorageError> {
        let size = self.object.size;
        let partial = file.with_extension("part");
        File::create(&partial)?;
        let starts = (0..size.max(1)).step_by(PART_BYTES as usize);
        let part = |start| self.part(&partial, start..size.min(start + PART_BYTES));
        match stream::iter(starts).map(Ok).try_for_each_concurrent(PARTS_AT_ONCE, part).await {
            Ok(()) => {}
            // An empty object that is missing is a folder marker, whose final slash the listing dropped.
            Err(StorageError { cause: StorageErrorKind::Missing, .. }) if size == 0 => {
                return Ok(fs::create_dir_all(file)?);
            }
            Err(failure @ StorageError { cause: StorageErrorKind::Missing, .. }) => {
                return Err(StorageError { cause: StorageErrorKind::Changed, ..failure });
            }
            Err(failure) => return Err(failure),
        }
        let checksum = self.checksum.into_inner().filter(|_| checks);
        let written = File::options().read(true).write(true).open(&partial)?;
        let finalize = move || {
            if let Some(checksum) = checksum
                && !checksum.matches(&written)?
            {
                let problem = format!("what arrived does not have the {} that the store gives", checksum.name());
                return Err(StorageError::new(StorageErrorKind::Corrupt, problem));
            }
            written.set_modified(UNIX_EPOCH + Duration::from_secs(DOWNLOAD_MTIME.into()))?;
            Ok(written.sync_all()?)
        };
        // The rename is not on the blocking thread: that runs on after a cancellation, when another download may have
        // the path.
        spawn_blocking(finalize).await.map_err(|error| StorageError::new(StorageErrorKind::Disk, error))??;
        Ok(fs::rename(partial, file)?)
    }

    /// Downloads one byte range. Once `object_store` runs out of retries, it tries again for as long as each try makes
    /// progress.
    async fn part(&self, partial: &Path, mut left: Range<u64>) -> Result<(), StorageError> {
        let _permit = self.bucket.downloads.acquire().await;
        let file = File::options().write(true).open(partial)?;
        loop {
            let before = left.start;
            match self.request(&file, &mut left).await {
                Err(StorageError { cause: StorageErrorKind::Unavailable, .. })
                    if left.start > before && !left.is_empty() => {}
                result => return result,
            }
        }
    }

    async fn request(&self, file: &File, left: &mut Range<u64>) -> Result<(), StorageError> {
        let ObjectInfo { key, size, tag, .. } = self.object;
        let options = GetOptions {
            range: (*left != (0..*size)).then(|| left.clone().into()),
            // The ETag ensures that all parts are of one version. Azure lists ETags without their quotes.
            if_match: tag.as_ref().filter(|_| *size > 0).map(|tag| format!("\"{}\"", tag.trim_matches('"'))),
            ..Default::default()
        };
        let key = Key::parse(key).map_err(object_store::Error::from)?;
        let response = self.bucket.store.get_opts(&key, options).await?;
        if response.meta.size != *size {
            let problem = format!("it has {} bytes, and was listed with {size}", response.meta.size);
            return Err(StorageError::new(StorageErrorKind::Changed, problem));
        }
        if let Some(checksum) = response.extensions.get() {
            self.checksum.get_or_init(|| *checksum);
        }
        let mut body = response.into_stream();
        while let Some(bytes) = body.try_next().await? {
            file.write_all_at(&bytes, left.start)?;
            left.start += bytes.len() as u64;
            self.received.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        }
        if left.start == left.end {
            return Ok(());
        }
        Err(StorageError::new(
            StorageErrorKind::Unavailable,
            format!("a part ended at byte {} instead of {}", left.start, left.end),
        ))
    }
}
