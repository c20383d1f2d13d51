//! Object storage. It needs no engine, and its calls are few and slow, so they give promises instead of tickets.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use napi::Env;
use napi::bindgen_prelude::{Either, Object, ToNapiValue};
use napi_derive::napi;
use nereid_store::{
    BucketClient, CloudProvider, DownloadRequest, ExclusiveFileLock, StorageError, StorageErrorKind, runtime,
};
use tokio::sync::Notify;

/// The modification time that every downloaded file is given, in seconds since the epoch.
#[napi]
pub const DOWNLOAD_MTIME: u32 = nereid_store::DOWNLOAD_MTIME;

/// How to reach a bucket: the arguments of `nereid_store::BucketClient::open`.
#[napi(object)]
pub struct BucketOptions {
    #[napi(ts_type = "'s3' | 'gs' | 'as'")]
    pub scheme: String,
    pub settings: HashMap<String, String>,
    pub roots: String,
    pub patience_ms: Option<u32>,
}

#[napi(object)]
pub struct StoreObjectInfo {
    pub key: String,
    pub size: i64,
    pub tag: Option<String>,
    pub modified: i64,
}

#[napi(object)]
pub struct StoreListing {
    pub objects: Vec<StoreObjectInfo>,
    pub folders: Vec<String>,
}

#[napi(object)]
pub struct ObjectToDownload {
    pub object: StoreObjectInfo,
    pub file: String,
}

#[napi(object, object_from_js = false)]
pub struct StoreFailure {
    #[napi(
        ts_type = "'Settings' | 'Denied' | 'Missing' | 'Changed' | 'BadKey' | 'Corrupt' | 'Encoded' | 'Unavailable' | 'Disk' | 'Cancelled'"
    )]
    pub cause: String,
    pub message: String,
    pub key: Option<String>,
    pub region: Option<String>,
}

#[napi]
pub struct BucketHandle(Arc<BucketClient>);

/// One call to a store. Its promise keeps the process alive, and gives a failure as a value.
#[napi]
#[derive(Default)]
pub struct StoreCallHandle {
    cancelled: Arc<Notify>,
    received: Arc<AtomicU64>,
}

#[napi]
impl StoreCallHandle {
    #[napi(constructor, catch_unwind)]
    pub fn new() -> Self {
        Self::default()
    }

    #[napi(catch_unwind)]
    pub fn cancel(&self) {
        self.cancelled.notify_one();
    }

    /// The bytes downloaded so far.
    #[napi(catch_unwind)]
    pub fn received(&self) -> f64 {
        self.received.load(Ordering::Relaxed) as f64
    }

    #[napi(catch_unwind, ts_return_type = "Promise<BucketHandle | StoreFailure>")]
    pub fn open<'env>(&self, env: &'env Env, options: BucketOptions) -> napi::Result<Object<'env>> {
        let BucketOptions { scheme, settings, roots, patience_ms } = options;
        let provider = match scheme.as_str() {
            "s3" => CloudProvider::S3,
            "gs" => CloudProvider::Google,
            _ => CloudProvider::Azure,
        };
        let patience = patience_ms.map(|milliseconds| Duration::from_millis(milliseconds.into()));
        self.run(env, async move {
            Ok(BucketHandle(Arc::new(BucketClient::open(provider, settings, &roots, patience).await?)))
        })
    }

    #[napi(catch_unwind, ts_return_type = "Promise<StoreListing | StoreFailure>")]
    pub fn list<'env>(
        &self,
        env: &'env Env,
        bucket: &BucketHandle,
        prefix: String,
        is_deep: bool,
    ) -> napi::Result<Object<'env>> {
        let bucket = Arc::clone(&bucket.0);
        let object = |nereid_store::ObjectInfo { key, size, tag, modified }| StoreObjectInfo {
            key,
            size: size as i64,
            tag,
            modified,
        };
        self.run(env, async move {
            let listing = bucket.list(&prefix, is_deep).await?;
            Ok(StoreListing { objects: listing.objects.into_iter().map(object).collect(), folders: listing.folders })
        })
    }

    #[napi(catch_unwind, ts_return_type = "Promise<undefined | StoreFailure>")]
    pub fn download<'env>(
        &self,
        env: &'env Env,
        bucket: &BucketHandle,
        wanted: Vec<ObjectToDownload>,
        checks: bool,
    ) -> napi::Result<Object<'env>> {
        let bucket = Arc::clone(&bucket.0);
        let received = Arc::clone(&self.received);
        let convert =
            |ObjectToDownload { object: StoreObjectInfo { key, size, tag, modified }, file }| DownloadRequest {
                object: nereid_store::ObjectInfo { key, size: size as u64, tag, modified },
                file: file.into(),
            };
        let wanted = wanted.into_iter().map(convert).collect();
        self.run(env, async move { bucket.download(wanted, checks, &received).await })
    }
}

impl StoreCallHandle {
    fn run<'env, T: ToNapiValue + Send + 'static>(
        &self,
        env: &'env Env,
        work: impl Future<Output = Result<T, StorageError>> + Send + 'static,
    ) -> napi::Result<Object<'env>> {
        let runtime = runtime().map_err(|error| napi::Error::from_reason(error.to_string()))?;
        let (deferred, promise) = env.create_deferred()?;
        let cancelled = Arc::clone(&self.cancelled);
        // If the task panics, dropping `deferred` rejects the promise.
        runtime.spawn(async move {
            let result = tokio::select! {
                result = work => result,
                () = cancelled.notified() => Err(StorageError::new(StorageErrorKind::Cancelled, "the call was cancelled")),
            };
            let failure = |StorageError { cause, message, key, region }| {
                Either::B(StoreFailure { cause: format!("{cause:?}"), message, key, region })
            };
            deferred.resolve(move |_| Ok(result.map_or_else(failure, Either::A)));
        });
        Ok(promise)
    }
}

/// An exclusive lock on a file. It ends at `release`, or when it is garbage collected.
#[napi]
pub struct FileLock(Option<ExclusiveFileLock>);

#[napi]
impl FileLock {
    #[napi(catch_unwind)]
    pub fn release(&mut self) {
        self.0 = None;
    }
}

#[napi(catch_unwind)]
pub fn try_lock(file: String) -> napi::Result<Option<FileLock>> {
    let lock = ExclusiveFileLock::try_take(Path::new(&file))
        .map_err(|error| napi::Error::from_reason(format!("{file}: {error}")))?;
    Ok(lock.map(|lock| FileLock(Some(lock))))
}
