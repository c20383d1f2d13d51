//! The response cache: a request's outputs, by a hash of all that decides them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lru::LruCache;
use nereid_tensor::Tensor;
use parking_lot::Mutex;

use crate::request::job::Work;

/// What an entry holds besides its tensors.
const OVERHEAD_BYTES: usize = 256;

/// One load of one version, so that a reload never answers from its predecessor's entries.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Tenant(u64);

/// The hash is cryptographic, since a collision would give one caller another's answer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key(Tenant, blake3::Hash);

impl Tenant {
    pub(crate) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    pub(crate) fn key(self, work: &Work) -> Key {
        let mut hash = blake3::Hasher::new();
        for input in &work.inputs {
            hash.update(&input.as_ref().map_or(usize::MAX, |tensor| tensor.shape().len()).to_le_bytes());
            if let Some(tensor) = input {
                for size in tensor.shape().iter().chain([&tensor.data().len()]) {
                    hash.update(&size.to_le_bytes());
                }
                hash.update(tensor.data());
            }
        }
        hash.update(work.context.parameters.to_json().as_bytes());
        for wanted in &work.outputs {
            hash.update(&wanted.index.to_le_bytes());
        }
        Key(self, hash.finalize())
    }
}

type Outputs = Vec<Option<Tensor>>;

pub struct Cache {
    capacity: usize,
    state: Mutex<State>,
}

struct State {
    entries: LruCache<Key, Outputs>,
    used: usize,
}

impl Cache {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::new(State { entries: LruCache::unbounded(), used: 0 }) }
    }

    pub fn used_bytes(&self) -> usize {
        self.state.lock().used
    }

    pub(crate) fn get(&self, key: &Key) -> Option<Outputs> {
        self.state.lock().entries.get(key).cloned()
    }

    /// Copies the outputs that `work` wanted, since each is a slice that would keep its whole batch alive.
    pub(crate) fn insert(&self, key: Key, work: &Work, share: &[Option<Tensor>]) {
        let is_wanted = |index| work.outputs.iter().any(|wanted| wanted.index == index);
        let mut outputs: Outputs = (0..).zip(share).map(|(index, t)| t.clone().filter(|_| is_wanted(index))).collect();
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

    pub(crate) fn forget(&self, tenant: Tenant) {
        let mut state = self.state.lock();
        let keys: Vec<Key> = state.entries.iter().map(|(&key, _)| key).filter(|key| key.0 == tenant).collect();
        for key in keys {
            state.used -= state.entries.pop(&key).as_ref().map_or(0, size);
        }
    }
}

fn size(outputs: &Outputs) -> usize {
    OVERHEAD_BYTES + outputs.iter().flatten().map(|tensor| tensor.data().len()).sum::<usize>()
}
