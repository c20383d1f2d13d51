//! One ordered queue per shape, and the order in which those queues are served.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::Hash;

use foldhash::HashMap;

/// Identifies a request in its queue. Ids increase in order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub(crate) u64);

/// A request's sort key in the queue. The smallest is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueSortKey {
    pub(crate) level: u64,
    pub(crate) delayed: bool,
    /// Set while the queue serves the newest first. It sorts after the requests that keep their turn.
    newest_first: Option<Reverse<RequestId>>,
    /// The request's start tag in fair queueing.
    pub(crate) tag: u64,
    /// False for a part of a request that has started, which goes before other requests with its tag.
    pub(crate) is_unstarted: bool,
    pub(crate) id: RequestId,
}

impl QueueSortKey {
    pub(crate) fn new(level: u64, tag: u64, id: RequestId) -> Self {
        Self { level, delayed: false, newest_first: None, tag, is_unstarted: true, id }
    }

    pub(crate) fn started(self) -> Self {
        Self { is_unstarted: false, ..self }
    }

    pub(crate) fn oldest_first(self) -> Self {
        Self { newest_first: None, ..self }
    }

    pub(crate) fn newest_first(self) -> Self {
        Self { newest_first: self.is_unstarted.then_some(Reverse(self.id)), ..self }
    }

    pub(crate) fn delayed(self) -> Self {
        Self { delayed: true, ..self }
    }
}

/// The queued requests, grouped by batching key and sorted by [`QueueSortKey`].
pub(crate) struct ShapeQueues<K> {
    queues: HashMap<K, BTreeSet<QueueSortKey>>,
    /// The first request of each shape's queue.
    heads: BTreeSet<QueueSortKey>,
}

impl<K: Hash + Eq + Clone> ShapeQueues<K> {
    pub(crate) fn new() -> Self {
        Self { queues: HashMap::default(), heads: BTreeSet::new() }
    }

    pub(crate) fn insert(&mut self, key: &K, rank: QueueSortKey) {
        let queue = self.queues.entry(key.clone()).or_default();
        let head = queue.first().copied();
        queue.insert(rank);
        if head.is_none_or(|head| rank < head) {
            if let Some(head) = head {
                self.heads.remove(&head);
            }
            self.heads.insert(rank);
        }
    }

    pub(crate) fn remove(&mut self, key: &K, rank: QueueSortKey) {
        let Some(queue) = self.queues.get_mut(key) else { return };
        queue.remove(&rank);
        if self.heads.remove(&rank) {
            self.heads.extend(queue.first());
        }
        if queue.is_empty() {
            self.queues.remove(key);
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.heads.len()
    }

    pub(crate) fn heads(&self) -> impl Iterator<Item = RequestId> {
        self.heads.iter().map(|rank| rank.id)
    }

    pub(crate) fn queue(&self, key: &K) -> impl Iterator<Item = RequestId> {
        self.queues.get(key).into_iter().flatten().map(|rank| rank.id)
    }
}
