use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use nereid_status::{Error, ErrorCode, Result};
use parking_lot::RwLock;

use crate::models::traffic::TrafficSplit;
use crate::{LoadedModelVersion, TrafficShare};

/// The served models by name, shared by every front end and thread.
#[derive(Default)]
pub struct ModelCatalog {
    entries: RwLock<BTreeMap<String, ReadyVersionsOrReason>>,
}

enum ReadyVersionsOrReason {
    /// The served versions, from the lowest to the highest. Without a split, the highest has all the traffic.
    Ready(Vec<Arc<LoadedModelVersion>>, Option<Arc<TrafficSplit>>),
    Unavailable {
        reason: String,
    },
}

/// The version that a request goes to, and the traffic split that chose it, if one did.
pub(crate) type RoutedVersion = (Arc<LoadedModelVersion>, Option<Arc<TrafficSplit>>);

impl ModelCatalog {
    /// Atomically switches a name's traffic to `versions`, and returns the versions that they replace. With no
    /// `shares`, the highest version takes the requests that name none.
    pub fn publish(
        &self,
        name: String,
        mut versions: Vec<Arc<LoadedModelVersion>>,
        shares: Option<&[TrafficShare]>,
    ) -> Result<Vec<Arc<LoadedModelVersion>>> {
        versions.sort_by_key(|model| model.plan().version);
        let earlier = self.split(&name);
        let split = shares.map(|shares| TrafficSplit::new(&versions, shares, earlier.as_deref())).transpose()?;
        Ok(self.replace(name, ReadyVersionsOrReason::Ready(versions, split.map(Arc::new))))
    }

    /// Changes a model's traffic shares. It must not run at the same time as a publish or withdrawal of that model.
    pub fn set_shares(&self, name: &str, shares: &[TrafficShare]) -> Result<()> {
        self.publish(name.into(), self.versions(name, None)?, Some(shares)).map(drop)
    }

    /// Each served version's share of the traffic, if the model has a split.
    pub fn shares(&self, name: &str) -> Option<Vec<TrafficShare>> {
        self.split(name).map(|split| split.shares())
    }

    fn split(&self, name: &str) -> Option<Arc<TrafficSplit>> {
        match self.entries.read().get(name)? {
            ReadyVersionsOrReason::Ready(_, split) => split.clone(),
            ReadyVersionsOrReason::Unavailable { .. } => None,
        }
    }

    /// Stops serving a name, and returns its versions. `reason` goes in the error for later requests.
    pub(crate) fn withdraw(&self, name: String, reason: String) -> Vec<Arc<LoadedModelVersion>> {
        self.replace(name, ReadyVersionsOrReason::Unavailable { reason })
    }

    fn replace(&self, name: String, entry: ReadyVersionsOrReason) -> Vec<Arc<LoadedModelVersion>> {
        self.entries.write().insert(name, entry).map(|old| old.versions().to_vec()).unwrap_or_default()
    }

    pub fn is_serving(&self, name: &str) -> bool {
        matches!(self.entries.read().get(name), Some(ReadyVersionsOrReason::Ready(..)))
    }

    /// Finds the given version of a model, or its highest version if none is given.
    pub fn find(&self, name: &str, version: Option<&str>) -> Result<Arc<LoadedModelVersion>> {
        self.with_versions(name, version, |versions, _| versions.last().cloned())?.ok_or_else(|| no_versions(name))
    }

    /// Chooses the version that a request goes to. If the model's traffic shares chose it, they come with it.
    pub(crate) fn route(&self, name: &str, version: Option<&str>, draw: Option<f64>) -> Result<RoutedVersion> {
        let choose = |versions: &[Arc<LoadedModelVersion>], split: Option<&Arc<TrafficSplit>>| match split {
            Some(split) => Some((split.choose(draw), Some(Arc::clone(split)))),
            None => Some((Arc::clone(versions.last()?), None)),
        };
        self.with_versions(name, version, choose)?.ok_or_else(|| no_versions(name))
    }

    /// Chooses a version as for a request that names none, for a caller that must make several requests to one.
    pub fn choose_version(&self, name: &str) -> Result<i64> {
        self.route(name, None, None).map(|(model, _)| model.plan().version)
    }

    /// Whether the model is served, and every version that a request for it could reach `qualifies`.
    pub(crate) fn all_reachable(
        &self,
        name: &str,
        version: Option<&str>,
        qualifies: impl Fn(&LoadedModelVersion) -> bool,
    ) -> bool {
        self.with_versions(name, version, |versions, _| versions.iter().all(|model| qualifies(model))).unwrap_or(false)
    }

    /// Finds the given version of a model, or all its versions if none is given.
    pub fn versions(&self, name: &str, version: Option<&str>) -> Result<Vec<Arc<LoadedModelVersion>>> {
        self.with_versions(name, version, |versions, _| versions.to_vec())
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
        take: impl FnOnce(&[Arc<LoadedModelVersion>], Option<&Arc<TrafficSplit>>) -> T,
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
            (Some(ReadyVersionsOrReason::Ready(versions, split)), None) => Ok(take(versions, split.as_ref())),
            (Some(ReadyVersionsOrReason::Ready(versions, _)), Some(version)) => {
                let find = |number: i64| versions.binary_search_by_key(&number, |model| model.plan().version).ok();
                match version.parse().ok().and_then(find) {
                    Some(index) => Ok(take(&versions[index..=index], None)),
                    None => Err(unknown(ErrorCode::NotFound, name, &format!("version {version:.32} is not found"))),
                }
            }
        }
    }
}

impl ReadyVersionsOrReason {
    fn versions(&self) -> &[Arc<LoadedModelVersion>] {
        match self {
            Self::Ready(versions, _) => versions,
            Self::Unavailable { .. } => &[],
        }
    }
}

fn no_versions(name: &str) -> Error {
    unknown(ErrorCode::NotFound, name, "has no available versions")
}

/// The error for a model that cannot be found. Triton's clients match on its opening words.
fn unknown(code: ErrorCode, name: &str, problem: &str) -> Error {
    Error::new(code, format!("Request for unknown model: '{name:.200}' {problem}"))
}
