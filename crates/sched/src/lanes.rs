//! One ordered queue per shape, and the order in which those queues are served.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

/// Rises with arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub(crate) u64);

/// A place in line. Smaller goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub(crate) level: u64,
    pub(crate) delayed: bool,
    /// The id, or for the newest to go first, its complement. That is behind all who keep their turn.
    place: u64,
    pub(crate) id: RequestId,
}

impl Rank {
    pub(crate) fn new(level: u64, id: RequestId) -> Self {
        Self { level, delayed: false, place: id.0, id }
    }

    pub(crate) fn in_turn(self) -> Self {
        Self { place: self.id.0, ..self }
    }

    pub(crate) fn newest_first(self) -> Self {
        Self { place: !self.id.0, ..self }
    }

    pub(crate) fn delayed(self) -> Self {
        Self { delayed: true, ..self }
    }
}

pub(crate) struct Lanes<K> {
    lanes: HashMap<K, BTreeSet<Rank>>,
    /// The first request of every lane.
    heads: BTreeSet<Rank>,
}

impl<K: Hash + Eq + Clone> Lanes<K> {
    pub(crate) fn new() -> Self {
        Self { lanes: HashMap::new(), heads: BTreeSet::new() }
    }

    pub(crate) fn insert(&mut self, key: &K, rank: Rank) {
        let lane = self.lanes.entry(key.clone()).or_default();
        let head = lane.first().copied();
        lane.insert(rank);
        if head.is_none_or(|head| rank < head) {
            if let Some(head) = head {
                self.heads.remove(&head);
            }
            self.heads.insert(rank);
        }
    }

    pub(crate) fn remove(&mut self, key: &K, rank: Rank) {
        let Some(lane) = self.lanes.get_mut(key) else { return };
        lane.remove(&rank);
        if self.heads.remove(&rank) {
            self.heads.extend(lane.first());
        }
        if lane.is_empty() {
            self.lanes.remove(key);
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.heads.len()
    }

    pub(crate) fn heads(&self) -> impl Iterator<Item = RequestId> {
        self.heads.iter().map(|rank| rank.id)
    }

    pub(crate) fn lane(&self, key: &K) -> impl Iterator<Item = RequestId> {
        self.lanes.get(key).into_iter().flatten().map(|rank| rank.id)
    }
}
