//! The response cache: a request's outputs, keyed by a hash of everything that determines them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lru::LruCache;
use nereid_tensor::Tensor;
use parking_lot::Mutex;

use crate::request::job::ValidRequest;

/// The memory that a cache entry is charged besides its tensors.
const OVERHEAD_BYTES: usize = 256;

/// Separates the cache entries of one load of one model version, so that a reloaded model never gets its predecessor's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CacheNamespace(u64);

/// The key of a cache entry. The hash is cryptographic, since a collision would give one caller another's response.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CacheKey(CacheNamespace, blake3::Hash);

impl CacheNamespace {
    pub(crate) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    /// `members` are the namespaces of an ensemble's members.
    pub(crate) fn key(self, request: &ValidRequest, members: &[Self]) -> CacheKey {
        let mut hash = blake3::Hasher::new();
        for member in members {
            hash.update(&member.0.to_le_bytes());
        }
        for input in &request.inputs {
            hash.update(&input.as_ref().map_or(usize::MAX, |tensor| tensor.shape().len()).to_le_bytes());
            if let Some(tensor) = input {
                for size in tensor.shape().iter().chain([&tensor.data().len()]) {
                    hash.update(&size.to_le_bytes());
                }
                hash.update(tensor.data());
            }
        }
        hash.update(request.context.parameters.to_json().as_bytes());
        for wanted in &request.outputs {
            // An output whose padding goes unread may have zeros there.
            hash.update(&[wanted.ignores_padding.into()]);
            hash.update(&wanted.index.to_le_bytes());
        }
        CacheKey(self, hash.finalize())
    }
}

type CachedOutputs = Vec<Option<Tensor>>;

/// The LRU response cache that all models share, limited in bytes.
pub struct ResponseCache {
    capacity: usize,
    state: Mutex<CacheState>,
}

struct CacheState {
    entries: LruCache<CacheKey, CachedOutputs>,
    used: usize,
}

impl ResponseCache {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::new(CacheState { entries: LruCache::unbounded(), used: 0 }) }
    }

    pub fn used_bytes(&self) -> usize {
        self.state.lock().used
    }

    pub(crate) fn get(&self, key: &CacheKey) -> Option<CachedOutputs> {
        self.state.lock().entries.get(key).cloned()
    }

    /// Stores the outputs that `request` asked for. They are copied, since each is a slice that would keep its whole
    /// batch alive.
    pub(crate) fn insert(&self, key: CacheKey, request: &ValidRequest, share: &[Option<Tensor>]) {
        let is_wanted = |index| request.outputs.iter().any(|wanted| wanted.index == index);
        let mut outputs: CachedOutputs =
            (0..).zip(share).map(|(index, t)| t.clone().filter(|_| is_wanted(index))).collect();
        if size(&outputs) > self.capacity {
            return;
        }
        outputs.iter_mut().flatten().for_each(|tensor| *tensor = tensor.deep_copy());
        let mut state = self.state.lock();
        state.used += size(&outputs);
        state.used -= state.entries.put(key, outputs).as_ref().map_or(0, size);
        while state.used > self.capacity {
            state.used -= state.entries.pop_lru().map_or(0, |(_, oldest)| size(&oldest));
        }
    }

    pub(crate) fn forget(&self, cache_namespace: CacheNamespace) {
        let mut state = self.state.lock();
        let keys: Vec<CacheKey> =
            state.entries.iter().map(|(&key, _)| key).filter(|key| key.0 == cache_namespace).collect();
        for key in keys {
            state.used -= state.entries.pop(&key).as_ref().map_or(0, size);
        }
    }
}

fn size(outputs: &CachedOutputs) -> usize {
    OVERHEAD_BYTES + outputs.iter().flatten().map(|tensor| tensor.data().len()).sum::<usize>()
}
