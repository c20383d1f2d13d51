use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use nereid_status::{Error, ErrorCode, Result};
use parking_lot::RwLock;

use crate::LoadedModelVersion;

/// The served models by name, shared by every front end and thread.
#[derive(Default)]
pub struct ModelCatalog {
    entries: RwLock<BTreeMap<String, ReadyVersionsOrReason>>,
}

enum ReadyVersionsOrReason {
    /// The served versions, from the lowest to the highest.
    Ready(Vec<Arc<LoadedModelVersion>>),
    Unavailable {
        reason: String,
    },
}

impl ModelCatalog {
    /// Atomically switches a name's traffic to `versions`, and returns the versions that they replace.
    pub fn publish(&self, name: String, mut versions: Vec<Arc<LoadedModelVersion>>) -> Vec<Arc<LoadedModelVersion>> {
        versions.sort_by_key(|model| model.plan().version);
        self.replace(name, ReadyVersionsOrReason::Ready(versions))
    }

    /// Stops serving a name, and returns its versions. `reason` goes in the error for later requests.
    pub(crate) fn withdraw(&self, name: String, reason: String) -> Vec<Arc<LoadedModelVersion>> {
        self.replace(name, ReadyVersionsOrReason::Unavailable { reason })
    }

    fn replace(&self, name: String, entry: ReadyVersionsOrReason) -> Vec<Arc<LoadedModelVersion>> {
        self.entries.write().insert(name, entry).map(|old| old.versions().to_vec()).unwrap_or_default()
    }

    pub(crate) fn is_serving(&self, name: &str) -> bool {
        matches!(self.entries.read().get(name), Some(ReadyVersionsOrReason::Ready(_)))
    }

    /// Finds the given version of a model, or its highest version if none is given.
    pub fn find(&self, name: &str, version: Option<&str>) -> Result<Arc<LoadedModelVersion>> {
        self.with_versions(name, version, |versions| versions.last().cloned())?
            .ok_or_else(|| unknown(ErrorCode::NotFound, name, "has no available versions"))
    }

    /// Finds the given version of a model, or all its versions if none is given.
    pub fn versions(&self, name: &str, version: Option<&str>) -> Result<Vec<Arc<LoadedModelVersion>>> {
        self.with_versions(name, version, <[_]>::to_vec)
    }

    /// The served version that follows the given one, by name and then by version. A walk that steps with this holds
    /// no lock and no model between its steps.
    pub fn next_after(&self, name: &str, version: i64) -> Option<Arc<LoadedModelVersion>> {
        let entries = self.entries.read();
        let own = entries.get(name).map_or(&[][..], ReadyVersionsOrReason::versions);
        let higher = &own[own.partition_point(|model| model.plan().version <= version)..];
        let later = entries.range::<str, _>((Bound::Excluded(name), Bound::Unbounded));
        higher.iter().chain(later.flat_map(|(_, entry)| entry.versions())).next().cloned()
    }

    pub fn all(&self) -> Vec<Arc<LoadedModelVersion>> {
        self.entries.read().values().flat_map(ReadyVersionsOrReason::versions).cloned().collect()
    }

    pub(crate) fn clear(&self) {
        self.entries.write().clear();
    }

    fn with_versions<T>(
        &self,
        name: &str,
        version: Option<&str>,
        take: impl FnOnce(&[Arc<LoadedModelVersion>]) -> T,
    ) -> Result<T> {
        match (self.entries.read().get(name), version) {
            (None, _) => Err(unknown(ErrorCode::NotFound, name, "is not found")),
            (Some(ReadyVersionsOrReason::Unavailable { reason }), None) => {
                Err(unknown(ErrorCode::NotFound, name, &format!("has no available versions: {reason}")))
            }
            (Some(ReadyVersionsOrReason::Unavailable { reason }), Some(version)) => Err(unknown(
                ErrorCode::Unavailable,
                name,
                &format!("version {version:.32} is not at ready state: {reason}"),
            )),
            (Some(ReadyVersionsOrReason::Ready(versions)), None) => Ok(take(versions)),
            (Some(ReadyVersionsOrReason::Ready(versions)), Some(version)) => {
                let find = |number: i64| versions.binary_search_by_key(&number, |model| model.plan().version).ok();
                match version.parse().ok().and_then(find) {
                    Some(index) => Ok(take(&versions[index..=index])),
                    None => Err(unknown(ErrorCode::NotFound, name, &format!("version {version:.32} is not found"))),
                }
            }
        }
    }
}

impl ReadyVersionsOrReason {
    fn versions(&self) -> &[Arc<LoadedModelVersion>] {
        match self {
            Self::Ready(versions) => versions,
            Self::Unavailable { .. } => &[],
        }
    }
}

/// The error for a model that cannot be found. Triton's clients match on its opening words.
fn unknown(code: ErrorCode, name: &str, problem: &str) -> Error {
    Error::new(code, format!("Request for unknown model: '{name:.200}' {problem}"))
}
