use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::Hash;
use std::mem;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::impatience::Impatience;
use crate::lanes::{Lanes, Rank};
use crate::{Policy, RequestId, TimeoutAction};

/// What the batcher knows of a request.
#[derive(Clone, Debug)]
pub struct Offer<K> {
    /// Only requests with equal keys share a batch.
    pub key: K,
    pub rows: usize,
    pub priority: u64,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    TooManyRequests { limit: usize },
    TooManySequences { limit: usize },
}

/// Why a batch is no larger than it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Closing {
    /// The model does not merge requests.
    #[default]
    Unbatched,
    /// It has a preferred size, or the next request would not fit.
    Full,
    /// The requests that still wait have other shapes.
    Shape,
    /// It waited for more as long as it may.
    Delay,
    /// Nothing else waits, and it may not wait for more.
    NoBacklog,
}

impl Closing {
    pub const ALL: [Self; 5] = [Self::Unbatched, Self::Full, Self::Shape, Self::Delay, Self::NoBacklog];

    pub fn name(self) -> &'static str {
        match self {
            Self::Unbatched => "unbatched",
            Self::Full => "full",
            Self::Shape => "shape",
            Self::Delay => "delay",
            Self::NoBacklog => "no_backlog",
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Poll<T> {
    Run(Vec<T>),
    /// Nothing to run before this time, or at all, unless the queue changes.
    Wait(Option<Instant>),
}

struct Entry<K, T> {
    offer: Offer<K>,
    rank: Rank,
    arrived: Instant,
    expires: Option<Instant>,
    payload: T,
}

/// The queue of one model. Each payload that goes in comes out once: in a batch, expired or cancelled.
pub struct Batcher<K, T> {
    policy: Policy,
    entries: FxHashMap<RequestId, Entry<K, T>>,
    lanes: Lanes<K>,
    expiries: BTreeSet<(Instant, RequestId)>,
    level_sizes: BTreeMap<u64, usize>,
    impatience: Impatience,
    /// Those that go newest first, from the oldest. Some may have left the queue.
    out_of_turn: VecDeque<RequestId>,
    last_closing: Closing,
    next_id: u64,
}

/// What one lane could do now.
enum Verdict {
    Send { requests: usize },
    WaitUntil(Option<Instant>),
}

impl<K: Hash + Eq + Clone, T> Batcher<K, T> {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            entries: FxHashMap::default(),
            lanes: Lanes::new(),
            expiries: BTreeSet::new(),
            level_sizes: BTreeMap::new(),
            impatience: Impatience::default(),
            out_of_turn: VecDeque::new(),
            last_closing: Closing::default(),
            next_id: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether [`Batcher::poll`] would give a batch.
    pub fn is_due(&self, now: Instant) -> bool {
        self.choose(now).is_ok()
    }

    pub fn push(&mut self, now: Instant, offer: Offer<K>, payload: T) -> Result<RequestId, (Refusal, T)> {
        let level = self.policy.level(offer.priority);
        let queue = self.policy.queue(level);
        if let Some(limit) = queue.max_size
            && self.level_sizes.get(&level).is_some_and(|&size| size >= limit)
        {
            return Err((Refusal::TooManyRequests { limit }, payload));
        }

        let id = RequestId(self.next_id);
        self.next_id += 1;
        let expires = queue.timeout_for(offer.timeout).and_then(|timeout| now.checked_add(timeout));
        self.restore_turns(now);
        let mut rank = Rank::new(level, id);
        if self.impatience.proof(now).is_some() {
            rank = rank.newest_first();
            self.out_of_turn.push_back(id);
        }
        self.insert(Entry { offer, rank, arrived: now, expires, payload });
        Ok(id)
    }

    /// Tells of a caller who gave up after this long, in the queue or while its request ran. While several do, the
    /// newest requests of a level go first, behind those that have outwaited the leavers.
    pub fn note_departure(&mut self, now: Instant, waited: Duration) {
        if self.impatience.note(now, waited) {
            self.out_of_turn = self.ids().into();
            self.out_of_turn.clone().into_iter().for_each(|id| self.rerank(id, Rank::newest_first));
            self.restore_turns(now);
        }
    }

    fn restore_turns(&mut self, now: Instant) {
        let proof = self.impatience.proof(now);
        while let Some(&id) = self.out_of_turn.front() {
            if self.entries.get(&id).zip(proof).is_some_and(|(entry, proof)| now < entry.arrived + proof) {
                return;
            }
            self.out_of_turn.pop_front();
            self.rerank(id, Rank::in_turn);
        }
    }

    fn rerank(&mut self, id: RequestId, change: fn(Rank) -> Rank) {
        if let Some(entry) = self.remove(id) {
            self.insert(Entry { rank: change(entry.rank), ..entry });
        }
    }

    /// In the order of arrival.
    fn ids(&self) -> Vec<RequestId> {
        let mut ids: Vec<RequestId> = self.entries.keys().copied().collect();
        ids.sort_unstable();
        ids
    }

    /// Takes a request back, if it still waits.
    pub fn cancel(&mut self, id: RequestId) -> Option<T> {
        self.remove(id).map(|entry| entry.payload)
    }

    pub fn cancel_all(&mut self) -> Vec<T> {
        self.ids().into_iter().filter_map(|id| self.cancel(id)).collect()
    }

    /// When [`Batcher::expire`] next has something to do.
    pub fn next_expiry(&self) -> Option<Instant> {
        self.expiries.first().map(|&(at, _)| at)
    }

    /// Applies the timeouts that have passed, and gives back the requests they reject.
    pub fn expire(&mut self, now: Instant) -> Vec<T> {
        self.restore_turns(now);
        let mut rejected = Vec::new();
        while let Some(&(_, id)) = self.expiries.first().filter(|&&(at, _)| at <= now) {
            let entry = self.remove(id).expect("an expiry belongs to a queued request");
            match self.policy.queue(entry.rank.level).on_timeout {
                TimeoutAction::Reject => rejected.push(entry.payload),
                TimeoutAction::Delay => {
                    self.insert(Entry { rank: entry.rank.delayed(), expires: None, ..entry });
                }
            }
        }
        rejected
    }

    /// Forms a batch. Call it only when an instance can take one, and after [`Batcher::expire`].
    ///
    /// Lanes are tried in the order of their first requests, so a rare shape waits its turn and no longer.
    pub fn poll(&mut self, now: Instant) -> Poll<T> {
        match self.choose(now) {
            Ok(batch) => self.take(batch),
            Err(wake) => Poll::Wait(wake),
        }
    }

    /// As [`Batcher::poll`], for an instance that is still busy and would only stage the batch. A batch that could
    /// still grow is left to, unless other requests wait behind it: it could not start any sooner.
    pub fn poll_ahead(&mut self, now: Instant) -> Poll<T> {
        match self.choose(now) {
            Ok(batch) if batch.len() == self.entries.len() && !self.is_complete(&batch) => Poll::Wait(None),
            Ok(batch) => self.take(batch),
            Err(wake) => Poll::Wait(wake),
        }
    }

    /// The next batch, or else when to ask again.
    fn choose(&self, now: Instant) -> Result<Vec<RequestId>, Option<Instant>> {
        let mut wake = None;
        for head in self.lanes.heads() {
            let key = &self.entries[&head].offer.key;
            match self.judge(now, key) {
                Verdict::WaitUntil(at) => wake = wake.into_iter().chain(at).min(),
                Verdict::Send { requests } => return Ok(self.lanes.lane(key).take(requests).collect()),
            }
        }
        Err(wake)
    }

    /// Of the batch that was formed last.
    pub fn last_closing(&self) -> Closing {
        self.last_closing
    }

    fn closing(&self, batch: &[RequestId]) -> Closing {
        let lane = self.lanes.lane(&self.entries[&batch[0]].offer.key);
        let is_preferred = || self.policy.preferred_sizes.contains(&self.rows(batch));
        match () {
            () if !self.merges() => Closing::Unbatched,
            () if self.is_complete(batch) || is_preferred() || lane.take(batch.len() + 1).count() > batch.len() => {
                Closing::Full
            }
            () if self.lanes.count() > 1 => Closing::Shape,
            () if self.policy.max_delay.is_zero() => Closing::NoBacklog,
            () => Closing::Delay,
        }
    }

    fn rows(&self, batch: &[RequestId]) -> usize {
        batch.iter().map(|id| self.entries[id].offer.rows).sum()
    }

    fn take(&mut self, batch: Vec<RequestId>) -> Poll<T> {
        self.last_closing = self.closing(&batch);
        Poll::Run(batch.into_iter().filter_map(|id| self.cancel(id)).collect())
    }

    fn is_complete(&self, batch: &[RequestId]) -> bool {
        self.rows(batch) >= self.policy.largest_preferred().min(self.policy.max_batch_size)
    }

    pub fn merges(&self) -> bool {
        self.policy.max_batch_size > 1
    }

    /// From now on nothing waits for a better batch.
    pub fn stop_delaying(&mut self) {
        self.policy.max_delay = Duration::ZERO;
    }

    /// From now on every request runs alone. Gives whether any could have been merged before.
    pub fn stop_merging(&mut self) -> bool {
        mem::take(&mut self.policy.max_batch_size) > 1
    }

    fn judge(&self, now: Instant, key: &K) -> Verdict {
        let policy = &self.policy;
        let largest_preferred = policy.largest_preferred().min(policy.max_batch_size);
        let (mut requests, mut rows, mut oldest) = (0, 0, now);
        let mut preferred_prefix = None;
        let mut blocked = false;
        for entry in self.lanes.lane(key).map(|id| &self.entries[&id]) {
            let grown = rows + entry.offer.rows;
            if requests > 0 && grown > largest_preferred {
                preferred_prefix.get_or_insert(requests);
                if grown > policy.max_batch_size {
                    blocked = true;
                    break;
                }
            }
            (requests, rows, oldest) = (requests + 1, grown, oldest.min(entry.arrived));
            if policy.preferred_sizes.contains(&rows) {
                preferred_prefix = Some(requests);
            }
        }

        let delay_ends = oldest.checked_add(policy.max_delay);
        let delay_over = delay_ends.is_some_and(|at| at <= now);
        match preferred_prefix {
            // Once a request has sat out a whole delay, more rows matter more than a preferred size.
            Some(requests) if policy.max_delay.is_zero() || !delay_over => Verdict::Send { requests },
            _ if blocked || delay_over || rows >= largest_preferred => Verdict::Send { requests },
            _ => Verdict::WaitUntil(delay_ends),
        }
    }

    fn insert(&mut self, entry: Entry<K, T>) {
        let rank = entry.rank;
        self.lanes.insert(&entry.offer.key, rank);
        self.expiries.extend(entry.expires.map(|at| (at, rank.id)));
        *self.level_sizes.entry(rank.level).or_default() += 1;
        self.entries.insert(rank.id, entry);
    }

    fn remove(&mut self, id: RequestId) -> Option<Entry<K, T>> {
        let entry = self.entries.remove(&id)?;
        self.lanes.remove(&entry.offer.key, entry.rank);
        if let Some(at) = entry.expires {
            self.expiries.remove(&(at, id));
        }
        match self.level_sizes.get_mut(&entry.rank.level) {
            Some(size) if *size > 1 => *size -= 1,
            _ => drop(self.level_sizes.remove(&entry.rank.level)),
        }
        Some(entry)
    }
}
