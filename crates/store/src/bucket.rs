//! Opens a bucket, and lists it.

use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::{BackoffConfig, Certificate, ClientOptions, ObjectStore, RetryConfig};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::failure::{StorageError, StorageErrorKind};
use crate::transport::InspectingClientConnector;

/// The most concurrent listings, and separately downloads, so that listings never wait behind downloads.
const REQUESTS_AT_ONCE: usize = 16;
const PAGE_KEYS: usize = 1000;
/// How long a transfer may receive nothing. There is no limit on its total time.
const READ_TIMEOUT: Duration = Duration::from_secs(20);
const RETRIES: RetryConfig = RetryConfig {
    backoff: BackoffConfig { init_backoff: Duration::from_millis(200), max_backoff: Duration::from_secs(4), base: 3.0 },
    max_retries: 5,
    retry_timeout: Duration::from_secs(30),
};

/// A cloud storage service.
#[derive(Clone, Copy, Debug)]
pub enum CloudProvider {
    S3,
    Google,
    Azure,
}

/// An object in a bucket, as a listing describes it.
#[derive(Clone, Debug)]
pub struct ObjectInfo {
    /// The object's key. For a folder marker, the final slash is left out.
    pub key: String,
    pub size: u64,
    /// The object's ETag.
    pub tag: Option<String>,
    /// When the object was last modified, in milliseconds since the epoch.
    pub modified: i64,
}

/// The objects and folders under a prefix. No key has an empty, `.` or `..` segment.
#[derive(Debug, Default)]
pub struct Listing {
    pub objects: Vec<ObjectInfo>,
    pub folders: Vec<String>,
}

pub(crate) trait ListableObjectStore: ObjectStore + PaginatedListStore {}
impl<T: ObjectStore + PaginatedListStore> ListableObjectStore for T {}

/// A read-only client for one bucket. It renews temporary credentials before they expire.
pub struct BucketClient {
    pub(crate) store: Box<dyn ListableObjectStore>,
    pub(crate) downloads: Semaphore,
    listings: Semaphore,
}

impl BucketClient {
    /// Opens a bucket. `settings` are `object_store`'s, by name. `roots` is PEM, trusted besides the system's
    /// certificates.
    ///
    /// With `credentials_timeout`, credentials are fetched now, and it fails with `StorageErrorKind::Denied`
    /// if none come in time.
    pub async fn open(
        provider: CloudProvider,
        settings: impl IntoIterator<Item = (String, String)>,
        roots: &str,
        credentials_timeout: Option<Duration>,
    ) -> Result<Self, StorageError> {
        let unusable = |error: object_store::Error| StorageError { cause: StorageErrorKind::Settings, ..error.into() };
        let client = ClientOptions::new().with_timeout_disabled().with_read_timeout(READ_TIMEOUT);
        let roots = Certificate::from_pem_bundle(roots.as_bytes()).map_err(unusable)?;
        let client = roots.into_iter().fold(client, ClientOptions::with_root_certificate);

        // The builders have the same methods, and no trait in common.
        macro_rules! build {
            ($builder:ident) => {{
                let mut builder = $builder::new().with_client_options(client).with_retry(RETRIES);
                for (name, value) in settings {
                    builder = builder.with_config(name.parse().map_err(unusable)?, value);
                }
                let store = builder.with_http_connector(InspectingClientConnector).build().map_err(unusable)?;
                if let Some(credentials_timeout) = credentials_timeout
                    && !matches!(timeout(credentials_timeout, store.credentials().get_credential()).await, Ok(Ok(_)))
                {
                    return Err(StorageError::new(StorageErrorKind::Denied, "this machine has no identity"));
                }
                Box::new(store)
            }};
        }
        let store: Box<dyn ListableObjectStore> = match provider {
            CloudProvider::S3 => build!(AmazonS3Builder),
            CloudProvider::Google => build!(GoogleCloudStorageBuilder),
            CloudProvider::Azure => build!(MicrosoftAzureBuilder),
        };
        Ok(Self { store, downloads: Semaphore::new(REQUESTS_AT_ONCE), listings: Semaphore::new(REQUESTS_AT_ONCE) })
    }

    /// Lists all keys that begin with `prefix`: at any depth if `is_deep`, and otherwise up to their next slash.
    pub async fn list(&self, prefix: &str, is_deep: bool) -> Result<Listing, StorageError> {
        let _permit = self.listings.acquire().await;
        let mut options = PaginatedListOptions {
            delimiter: (!is_deep).then_some("/".into()),
            max_keys: Some(PAGE_KEYS),
            ..Default::default()
        };
        let mut listing = Listing::default();
        loop {
            let page = self.store.list_paginated(Some(prefix).filter(|p| !p.is_empty()), options.clone()).await?;
            listing.folders.extend(page.result.common_prefixes.into_iter().map(String::from));
            listing.objects.extend(page.result.objects.into_iter().map(|object| ObjectInfo {
                key: object.location.into(),
                size: object.size,
                tag: object.e_tag,
                modified: object.last_modified.timestamp_millis(),
            }));
            // Azure's last page has an empty token.
            options.page_token = page.page_token.filter(|token| !token.is_empty());
            if options.page_token.is_none() {
                return Ok(listing);
            }
        }
    }
}
