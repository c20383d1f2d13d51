use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::Hash;
use std::mem;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::adaptive_lifo::AdaptiveLifo;
use crate::fair_clock::FairQueueVirtualClock;
use crate::run_time::BatchWorkLimitEstimator;
use crate::shape_queues::{QueueSortKey, ShapeQueues};
use crate::{BatchPolicy, RequestId, TimeoutAction};

/// The properties of a request that decide how it is queued and batched.
#[derive(Clone, Debug)]
pub struct RequestBatchingInfo<K> {
    /// Only requests with equal keys share a batch.
    pub key: K,
    pub rows: usize,
    /// What one row costs to run, such as its number of tokens.
    pub row_size: usize,
    /// Whether the request can come back through [`DynamicBatcher::push_parts`] if it is too large for one batch.
    pub is_divisible: bool,
    pub priority: u64,
    pub timeout: Option<Duration>,
}

impl<K> RequestBatchingInfo<K> {
    /// A request of one row, with no priority or timeout.
    pub const fn one_row(key: K) -> Self {
        Self { key, rows: 1, row_size: 1, is_divisible: false, priority: 0, timeout: None }
    }

    fn work(&self) -> usize {
        self.rows.saturating_mul(self.row_size)
    }
}

/// The limit that kept a request out of a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExceededQueueLimit {
    TooManyRequests { limit: usize },
    TooManySequences { limit: usize },
}

/// Why a batch was sent at its size, rather than growing further. It is reported in the statistics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BatchCloseReason {
    /// The model does not merge requests.
    #[default]
    Unbatched,
    /// The batch has a preferred size or its budget of work, or the next request would not fit.
    Full,
    /// The requests that still wait have other shapes.
    Shape,
    /// The batch waited for more requests for the whole of `max_delay`.
    Delay,
    /// No other request was queued, and the policy allows no delay.
    NoBacklog,
}

impl BatchCloseReason {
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

/// The result of asking a queue for a batch.
#[derive(Debug, PartialEq, Eq)]
pub enum BatchPoll<T> {
    Run(Vec<T>),
    /// No batch is ready. Poll again at this time, if there is one, or when the queue changes.
    Wait(Option<Instant>),
}

/// A queued request.
struct QueueEntry<K, T> {
    info: RequestBatchingInfo<K>,
    rank: QueueSortKey,
    /// Whether this is a whole request that is served in one turn, and not a long request or a part.
    is_short: bool,
    arrived: Instant,
    expires: Option<Instant>,
    payload: T,
}

/// The dynamic batcher: one model's request queue. `K` is the batching key and `T` the caller's payload. Each payload
/// that is pushed comes out exactly once: in a batch, expired or cancelled.
pub struct DynamicBatcher<K, T> {
    policy: BatchPolicy,
    entries: HashMap<RequestId, QueueEntry<K, T>>,
    queues: ShapeQueues<K>,
    expiries: BTreeSet<(Instant, RequestId)>,
    /// The number of unstarted requests at each priority level.
    level_sizes: BTreeMap<u64, usize>,
    fair_clock: FairQueueVirtualClock,
    run_time: BatchWorkLimitEstimator,
    lifo: AdaptiveLifo,
    /// The requests that are ranked newest first, in order of arrival. Some may have left the queue since.
    lifo_ranked: VecDeque<RequestId>,
    last_close_reason: BatchCloseReason,
    next_id: u64,
}

/// Whether the requests of one shape make a batch now, or should wait.
enum BatchReadiness {
    Send { requests: usize },
    WaitUntil(Option<Instant>),
}

impl<K: Hash + Eq + Clone, T> DynamicBatcher<K, T> {
    pub fn new(policy: BatchPolicy) -> Self {
        Self {
            policy,
            entries: HashMap::default(),
            queues: ShapeQueues::new(),
            expiries: BTreeSet::new(),
            level_sizes: BTreeMap::new(),
            fair_clock: FairQueueVirtualClock::default(),
            run_time: BatchWorkLimitEstimator::default(),
            lifo: AdaptiveLifo::default(),
            lifo_ranked: VecDeque::new(),
            last_close_reason: BatchCloseReason::default(),
            next_id: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The number of queued requests and parts.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The number of queued requests that have not started.
    pub fn unstarted(&self) -> usize {
        self.level_sizes.values().sum()
    }

    /// The most work that the next batch may have, unless it is one request.
    pub fn max_work(&self) -> usize {
        self.policy.max_work.into_iter().chain(self.run_time.max_work()).min().unwrap_or(usize::MAX)
    }

    /// Records how long a batch took, for a policy that bounds run time.
    pub fn record_run(&mut self, work: usize, time: Duration) {
        if self.policy.bounds_run_time {
            self.run_time.record(work, time);
        }
    }

    /// Whether [`DynamicBatcher::poll`] would return a batch.
    pub fn is_due(&self, now: Instant) -> bool {
        self.choose(now).is_ok()
    }

    pub fn push(
        &mut self,
        now: Instant,
        info: RequestBatchingInfo<K>,
        payload: T,
    ) -> Result<RequestId, (ExceededQueueLimit, T)> {
        let level = self.policy.level(info.priority);
        let queue = self.policy.queue(level);
        if let Some(limit) = queue.max_size
            && self.level_sizes.get(&level).is_some_and(|&size| size >= limit)
        {
            return Err((ExceededQueueLimit::TooManyRequests { limit }, payload));
        }

        let expires = queue.timeout_for(info.timeout).and_then(|timeout| now.checked_add(timeout));
        let id = self.new_id();
        self.restore_fifo(now);
        if self.entries.is_empty() {
            self.fair_clock = FairQueueVirtualClock::default();
        }
        let is_short = !info.is_divisible || self.fits_one_batch(info.rows, info.work());
        let tag = if is_short { self.fair_clock.tag_short() } else { self.fair_clock.tag_long(info.work()) };
        let mut rank = QueueSortKey::new(level, tag, id);
        if self.lifo.patient_wait(now).is_some() {
            rank = rank.newest_first();
            self.lifo_ranked.push_back(id);
        }
        self.insert(QueueEntry { info, rank, is_short, arrived: now, expires, payload });
        Ok(id)
    }

    /// Queues the parts of a request that has just come out in a batch, having first been pushed at `arrived`. They keep
    /// its place, but if they are too much for one batch they take turns with other requests. The request has started,
    /// so no timeout or size limit applies.
    pub fn push_parts(&mut self, arrived: Instant, parts: Vec<(RequestBatchingInfo<K>, T)>) -> Vec<RequestId> {
        let rows = parts.iter().map(|(info, _)| info.rows).sum();
        let is_short = self.fits_one_batch(rows, parts.iter().map(|(info, _)| info.work()).sum());
        let mut work_before = 0;
        let push = |(info, payload): (RequestBatchingInfo<K>, T)| {
            let id = self.new_id();
            let tag = self.fair_clock.tag_part(if is_short { 0 } else { work_before });
            let rank = QueueSortKey::new(self.policy.level(info.priority), tag, id).started();
            work_before += info.work();
            self.insert(QueueEntry { info, rank, is_short: false, arrived, expires: None, payload });
            id
        };
        parts.into_iter().map(push).collect()
    }

    fn new_id(&mut self) -> RequestId {
        self.next_id += 1;
        RequestId(self.next_id - 1)
    }

    fn fits_one_batch(&self, rows: usize, work: usize) -> bool {
        rows <= self.policy.max_batch_size && work <= self.max_work()
    }

    /// Records that a caller gave up after `waited`, while its request was queued or running. While several callers do
    /// so, each priority level is served newest first (see `AdaptiveLifo`).
    pub fn record_abandoned(&mut self, now: Instant, waited: Duration) {
        if self.lifo.record(now, waited) {
            self.lifo_ranked = self.ids().into();
            self.lifo_ranked.clone().into_iter().for_each(|id| self.rerank(id, QueueSortKey::newest_first));
            self.restore_fifo(now);
        }
    }

    /// Returns requests to first-in, first-out order once they have waited long enough, or the overload has ended.
    fn restore_fifo(&mut self, now: Instant) {
        let patient_wait = self.lifo.patient_wait(now);
        while let Some(&id) = self.lifo_ranked.front() {
            if self
                .entries
                .get(&id)
                .zip(patient_wait)
                .is_some_and(|(entry, patient_wait)| now < entry.arrived + patient_wait)
            {
                return;
            }
            self.lifo_ranked.pop_front();
            self.rerank(id, QueueSortKey::oldest_first);
        }
    }

    fn rerank(&mut self, id: RequestId, change: fn(QueueSortKey) -> QueueSortKey) {
        if let Some(entry) = self.remove(id) {
            self.insert(QueueEntry { rank: change(entry.rank), ..entry });
        }
    }

    /// The ids of all queued requests, in order of arrival.
    fn ids(&self) -> Vec<RequestId> {
        let mut ids: Vec<RequestId> = self.entries.keys().copied().collect();
        ids.sort_unstable();
        ids
    }

    /// Removes a request and returns its payload, or `None` if it is no longer queued.
    pub fn cancel(&mut self, id: RequestId) -> Option<T> {
        self.remove(id).map(|entry| self.discard(entry))
    }

    fn discard(&mut self, entry: QueueEntry<K, T>) -> T {
        if !entry.is_short {
            self.fair_clock.refund(entry.info.work());
        }
        entry.payload
    }

    pub fn cancel_all(&mut self) -> Vec<T> {
        self.ids().into_iter().filter_map(|id| self.cancel(id)).collect()
    }

    /// The earliest queue timeout, which is when to call [`DynamicBatcher::expire`].
    pub fn next_expiry(&self) -> Option<Instant> {
        self.expiries.first().map(|&(at, _)| at)
    }

    /// Applies the queue timeouts that have passed, and returns the requests that they reject.
    pub fn expire(&mut self, now: Instant) -> Vec<T> {
        self.restore_fifo(now);
        let mut rejected = Vec::new();
        while let Some(&(_, id)) = self.expiries.first().filter(|&&(at, _)| at <= now) {
            let entry = self.remove(id).expect("an expiry belongs to a queued request");
            match self.policy.queue(entry.rank.level).on_timeout {
                TimeoutAction::Reject => rejected.push(self.discard(entry)),
                TimeoutAction::Delay => {
                    self.insert(QueueEntry { rank: entry.rank.delayed(), expires: None, ..entry });
                }
            }
        }
        rejected
    }

    /// Forms a batch. Call it only when an instance can take one, and after [`DynamicBatcher::expire`].
    ///
    /// Shapes are tried in the order of their first requests, so a common shape cannot starve a rare one.
    pub fn poll(&mut self, now: Instant) -> BatchPoll<T> {
        match self.choose(now) {
            Ok(batch) => self.take(batch),
            Err(wake) => BatchPoll::Wait(wake),
        }
    }

    /// Like [`DynamicBatcher::poll`], for a busy instance that would only stage the batch. A batch that could still
    /// grow stays queued, since it could not start any sooner, unless other requests wait behind it.
    pub fn poll_ahead(&mut self, now: Instant) -> BatchPoll<T> {
        match self.choose(now) {
            Ok(batch) if batch.len() == self.entries.len() && !self.is_complete(&batch) => BatchPoll::Wait(None),
            Ok(batch) => self.take(batch),
            Err(wake) => BatchPoll::Wait(wake),
        }
    }

    /// Picks the requests of the next batch. The error is when to poll again.
    fn choose(&self, now: Instant) -> Result<Vec<RequestId>, Option<Instant>> {
        let mut wake = None;
        for head in self.queues.heads() {
            let key = &self.entries[&head].info.key;
            match self.readiness(now, key) {
                BatchReadiness::WaitUntil(at) => wake = wake.into_iter().chain(at).min(),
                BatchReadiness::Send { requests } => return Ok(self.queues.queue(key).take(requests).collect()),
            }
        }
        Err(wake)
    }

    /// Why the most recent batch was sent at its size.
    pub fn last_close_reason(&self) -> BatchCloseReason {
        self.last_close_reason
    }

    fn close_reason(&self, batch: &[RequestId]) -> BatchCloseReason {
        let queue = self.queues.queue(&self.entries[&batch[0]].info.key);
        let is_preferred = || self.policy.preferred_sizes.contains(&self.rows(batch));
        if !self.merges() {
            BatchCloseReason::Unbatched
        } else if self.is_complete(batch) || is_preferred() || queue.take(batch.len() + 1).count() > batch.len() {
            BatchCloseReason::Full
        } else if self.queues.count() > 1 {
            BatchCloseReason::Shape
        } else if self.policy.max_delay.is_zero() {
            BatchCloseReason::NoBacklog
        } else {
            BatchCloseReason::Delay
        }
    }

    fn rows(&self, batch: &[RequestId]) -> usize {
        batch.iter().map(|id| self.entries[id].info.rows).sum()
    }

    fn take(&mut self, batch: Vec<RequestId>) -> BatchPoll<T> {
        self.last_close_reason = self.close_reason(&batch);
        self.fair_clock.start(self.entries[&batch[0]].rank.tag);
        let callers = self.unstarted();
        let mut short_work = 0;
        let take = |id| {
            let entry = self.remove(id)?;
            short_work += if entry.is_short { entry.info.work() } else { 0 };
            Some(entry.payload)
        };
        let payloads = batch.into_iter().filter_map(take).collect();
        self.fair_clock.charge(short_work, callers);
        BatchPoll::Run(payloads)
    }

    /// Whether a batch has no room for another row.
    fn is_complete(&self, batch: &[RequestId]) -> bool {
        let rows = self.rows(batch);
        let row_size = batch.iter().map(|id| self.entries[id].info.row_size).max().unwrap_or(0);
        rows >= self.policy.largest_preferred().min(self.policy.max_batch_size)
            || (rows + 1).saturating_mul(row_size) > self.max_work()
    }

    pub fn merges(&self) -> bool {
        self.policy.max_batch_size > 1
    }

    /// Turns off the batching delay for good, so that a draining queue empties at once.
    pub fn stop_delaying(&mut self) {
        self.policy.max_delay = Duration::ZERO;
    }

    /// Turns off batching for good, so that every request runs alone. Returns whether it was on.
    pub fn stop_merging(&mut self) -> bool {
        mem::take(&mut self.policy.max_batch_size) > 1
    }

    /// Decides whether the queued requests with this key make a batch now.
    fn readiness(&self, now: Instant, key: &K) -> BatchReadiness {
        let policy = &self.policy;
        let largest_preferred = policy.largest_preferred().min(policy.max_batch_size);
        let max_work = self.max_work();
        let mut requests = 0;
        let mut rows = 0;
        let mut row_size = 0;
        let mut oldest = now;
        let mut preferred_prefix = None;
        let mut blocked = false;
        for entry in self.queues.queue(key).map(|id| &self.entries[&id]) {
            let grown = rows + entry.info.rows;
            row_size = row_size.max(entry.info.row_size);
            if requests > 0 && grown.saturating_mul(row_size) > max_work {
                blocked = true;
                break;
            }
            if requests > 0 && grown > largest_preferred {
                preferred_prefix.get_or_insert(requests);
                if grown > policy.max_batch_size {
                    blocked = true;
                    break;
                }
            }
            requests += 1;
            rows = grown;
            oldest = oldest.min(entry.arrived);
            if policy.preferred_sizes.contains(&rows) {
                preferred_prefix = Some(requests);
            }
        }

        blocked |= (rows + 1).saturating_mul(row_size) > max_work;
        let delay_ends = oldest.checked_add(policy.max_delay);
        let delay_over = delay_ends.is_some_and(|at| at <= now);
        match preferred_prefix {
            // Once a request has waited the whole delay, a larger batch matters more than a preferred size.
            Some(requests) if policy.max_delay.is_zero() || !delay_over => BatchReadiness::Send { requests },
            _ if blocked || delay_over || rows >= largest_preferred => BatchReadiness::Send { requests },
            _ => BatchReadiness::WaitUntil(delay_ends),
        }
    }

    fn insert(&mut self, entry: QueueEntry<K, T>) {
        let rank = entry.rank;
        self.queues.insert(&entry.info.key, rank);
        self.expiries.extend(entry.expires.map(|at| (at, rank.id)));
        if rank.is_unstarted {
            *self.level_sizes.entry(rank.level).or_default() += 1;
        }
        self.entries.insert(rank.id, entry);
    }

    fn remove(&mut self, id: RequestId) -> Option<QueueEntry<K, T>> {
        let entry = self.entries.remove(&id)?;
        self.queues.remove(&entry.info.key, entry.rank);
        if let Some(at) = entry.expires {
            self.expiries.remove(&(at, id));
        }
        match self.level_sizes.get_mut(&entry.rank.level) {
            _ if !entry.rank.is_unstarted => {}
            Some(size) if *size > 1 => *size -= 1,
            _ => drop(self.level_sizes.remove(&entry.rank.level)),
        }
        Some(entry)
    }
}
