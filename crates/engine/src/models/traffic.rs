//! Splits the requests that name no version among a model's versions, and keeps each sequence on one.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lru::LruCache;
use nereid_status::{Error, Result};
use nereid_wire::RequestContext;
use parking_lot::Mutex;

use crate::LoadedModelVersion;
use crate::request::cache::CacheNamespace;

/// 2^64 over the golden ratio. Its multiples spread evenly, so that even a few requests come close to the shares.
const GOLDEN_STEP: u64 = 0x9E37_79B9_7F4A_7C15;

/// One version's percentage of a model's traffic.
pub type TrafficShare = (i64, f64);

/// Fractions from 0 to 1 that choose among versions. Requests with the same one go to the same version of a model.
#[derive(Default)]
pub(crate) struct TrafficDraws(AtomicU64);

impl TrafficDraws {
    pub(crate) fn next(&self) -> f64 {
        self.0.fetch_add(GOLDEN_STEP, Relaxed) as f64 / u64::MAX as f64
    }
}

/// A model's traffic shares. A change of the shares replaces it.
pub(crate) struct TrafficSplit {
    /// Every served version with its share, from the lowest version to the highest.
    versions: Vec<(Arc<LoadedModelVersion>, f64)>,
    draws: TrafficDraws,
    sequences: Arc<SequenceVersions>,
    /// Part of the cache keys of the ensembles that call the model, so that they miss after a change.
    pub(crate) cache_namespace: CacheNamespace,
}

/// The version that each recent sequence began on. An id is stored as its hash, since it may be a long text.
struct SequenceVersions {
    hasher: RandomState,
    by_id: Mutex<LruCache<u64, SequenceState>>,
}

struct SequenceState {
    version: i64,
    has_ended: bool,
}

impl TrafficSplit {
    /// The sequences of an `earlier` split stay on their versions.
    pub(crate) fn new(
        versions: &[Arc<LoadedModelVersion>],
        shares: &[TrafficShare],
        earlier: Option<&Self>,
    ) -> Result<Self> {
        let share_of = |version| shares.iter().find(|share| share.0 == version).map_or(0.0, |share| share.1);
        let versions: Vec<_> = versions.iter().map(|it| (Arc::clone(it), share_of(it.plan().version))).collect();
        if !versions.iter().any(|&(_, share)| share > 0.0) {
            return Err(Error::invalid("no version that is being served has a share of the traffic"));
        }
        let empty = || Arc::new(SequenceVersions { hasher: RandomState::new(), by_id: LruCache::unbounded().into() });
        let sequences = earlier.map_or_else(empty, |earlier| Arc::clone(&earlier.sequences));
        Ok(Self { versions, draws: TrafficDraws::default(), sequences, cache_namespace: CacheNamespace::unique() })
    }

    pub(crate) fn shares(&self) -> Vec<TrafficShare> {
        self.versions.iter().map(|(model, share)| (model.plan().version, *share)).collect()
    }

    /// Whether one version has all the traffic.
    pub(crate) fn is_undivided(&self) -> bool {
        self.with_shares().count() == 1
    }

    /// Chooses the version for a request, which may bring its own draw.
    pub(crate) fn choose(&self, draw: Option<f64>) -> Arc<LoadedModelVersion> {
        let fraction = draw.unwrap_or_else(|| self.draws.next());
        let mut left = fraction * self.with_shares().map(|(_, share)| share).sum::<f64>();
        let drawn = self.with_shares().find(|(_, share)| {
            left -= share;
            left < 0.0
        });
        Arc::clone(&drawn.or_else(|| self.with_shares().last()).expect("some version has a share").0)
    }

    /// The version for a decoded request: that of its sequence if it continues one, and otherwise `drawn`.
    pub(crate) fn follow_sequence(
        &self,
        drawn: Arc<LoadedModelVersion>,
        context: &RequestContext,
    ) -> Arc<LoadedModelVersion> {
        let Some(id) = &context.sequence else { return drawn };
        let key = self.sequences.hasher.hash_one(id);
        let mut by_id = self.sequences.by_id.lock();
        let mut versions = self.versions.iter().map(|(model, _)| model);
        let continued = match by_id.peek(&key) {
            // A sequence that starts over keeps the slot that it holds, unless its version has lost its share.
            Some(state) if context.starts_sequence => self
                .with_shares()
                .map(|(model, _)| model)
                .find(|it| !state.has_ended && it.plan().version == state.version),
            Some(state) => versions.find(|model| model.plan().version == state.version),
            None if context.starts_sequence => None,
            // The sequence began before the traffic was split, when the highest version had it all.
            None => versions.next_back().filter(|model| model.plan().is_stateful),
        };
        let model = continued.map_or(drawn, Arc::clone);
        by_id.put(key, SequenceState { version: model.plan().version, has_ended: context.ends_sequence });
        // An ended sequence is forgotten first, but not at once: an ensemble may call the model again for it.
        if context.ends_sequence {
            by_id.demote(&key);
        }
        if by_id.len() > model.shared.queue_budget.bounds.sequences.saturating_mul(self.versions.len()) {
            by_id.pop_lru();
        }
        model
    }

    fn with_shares(&self) -> impl Iterator<Item = &(Arc<LoadedModelVersion>, f64)> {
        self.versions.iter().filter(|&&(_, share)| share > 0.0)
    }
}
