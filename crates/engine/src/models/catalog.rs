use std::collections::BTreeMap;
use std::sync::Arc;

use nereid_status::{Code, Error, Result};
use parking_lot::RwLock;

use crate::Model;

/// The models by name, as every front end and thread sees them.
#[derive(Default)]
pub struct Catalog {
    entries: RwLock<BTreeMap<String, Entry>>,
}

enum Entry {
    /// From the lowest version to the highest.
    Ready(Vec<Arc<Model>>),
    Unavailable {
        reason: String,
    },
}

impl Catalog {
    /// Switches a name's traffic to `versions`, all at once, and gives those that had it.
    pub fn publish(&self, name: String, mut versions: Vec<Arc<Model>>) -> Vec<Arc<Model>> {
        versions.sort_by_key(|model| model.plan().version);
        self.replace(name, Entry::Ready(versions))
    }

    /// Stops serving a name, and gives its versions. `reason` is told to those who ask for it.
    pub(crate) fn withdraw(&self, name: String, reason: String) -> Vec<Arc<Model>> {
        self.replace(name, Entry::Unavailable { reason })
    }

    fn replace(&self, name: String, entry: Entry) -> Vec<Arc<Model>> {
        self.entries.write().insert(name, entry).map(|old| old.versions().to_vec()).unwrap_or_default()
    }

    pub(crate) fn is_serving(&self, name: &str) -> bool {
        matches!(self.entries.read().get(name), Some(Entry::Ready(_)))
    }

    /// The named version, or else the highest.
    pub fn find(&self, name: &str, version: Option<&str>) -> Result<Arc<Model>> {
        self.with_versions(name, version, |versions| versions.last().cloned())?
            .ok_or_else(|| unknown(Code::NotFound, name, "has no available versions"))
    }

    /// The named version, or else all.
    pub fn versions(&self, name: &str, version: Option<&str>) -> Result<Vec<Arc<Model>>> {
        self.with_versions(name, version, <[_]>::to_vec)
    }

    pub fn all(&self) -> Vec<Arc<Model>> {
        self.entries.read().values().flat_map(Entry::versions).cloned().collect()
    }

    pub(crate) fn clear(&self) {
        self.entries.write().clear();
    }

    fn with_versions<T>(&self, name: &str, version: Option<&str>, take: impl FnOnce(&[Arc<Model>]) -> T) -> Result<T> {
        match (self.entries.read().get(name), version) {
            (None, _) => Err(unknown(Code::NotFound, name, "is not found")),
            (Some(Entry::Unavailable { reason }), None) => {
                Err(unknown(Code::NotFound, name, &format!("has no available versions: {reason}")))
            }
            (Some(Entry::Unavailable { reason }), Some(version)) => {
                Err(unknown(Code::Unavailable, name, &format!("version {version:.32} is not at ready state: {reason}")))
            }
            (Some(Entry::Ready(versions)), None) => Ok(take(versions)),
            (Some(Entry::Ready(versions)), Some(version)) => {
                match versions.iter().position(|model| version.parse() == Ok(model.plan().version)) {
                    Some(index) => Ok(take(&versions[index..=index])),
                    None => Err(unknown(Code::NotFound, name, &format!("version {version:.32} is not found"))),
                }
            }
        }
    }
}

impl Entry {
    fn versions(&self) -> &[Arc<Model>] {
        match self {
            Self::Ready(versions) => versions,
            Self::Unavailable { .. } => &[],
        }
    }
}

/// Clients match on these opening words.
fn unknown(code: Code, name: &str, problem: &str) -> Error {
    Error::new(code, format!("Request for unknown model: '{name:.200}' {problem}"))
}
