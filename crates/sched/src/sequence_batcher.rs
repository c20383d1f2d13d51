//! The queue of a stateful model. A sequence holds a slot on one instance from its first request to its last, and its
//! requests run one at a time, in order.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::time::{Duration, Instant};

use crate::{BatchPoll, ExceededQueueLimit, RequestId};

/// A stateful model's sequence batching settings.
#[derive(Clone, Debug, Default)]
pub struct SequencePolicy {
    pub instances: usize,
    /// The number of sequence slots on each instance.
    pub slots: usize,
    pub max_batch_size: usize,
    /// A sequence with nothing to run for this long is ended.
    pub max_idle: Duration,
    /// Batches of these sizes run at once, as full ones do. Others wait up to `max_delay` to grow.
    pub preferred_sizes: Vec<usize>,
    pub max_delay: Duration,
    /// The most sequences at once, including those that wait for a slot.
    pub max_sequences: usize,
}

/// The properties of a request that decide how its sequence queues it.
#[derive(Clone, Debug)]
pub struct SequenceRequestInfo<I> {
    pub sequence: I,
    pub starts: bool,
    pub ends: bool,
    /// The sequence belongs to the session of its latest request.
    pub session: Option<u64>,
    /// The longest wait for a slot.
    pub timeout: Option<Duration>,
}

/// Why a request of a sequence was not queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SequenceEnqueueError {
    NotStarted,
    Full(ExceededQueueLimit),
}

/// A sequence's request that has been chosen to run. The sequence runs no other until
/// [`SequenceBatcher::finish`] is called with its `slot`.
#[derive(Debug, PartialEq, Eq)]
pub struct ScheduledSequenceRequest<T, S> {
    pub payload: T,
    pub slot: SequenceSlot,
    /// The state that the sequence's previous request left. `None` for a request that starts a sequence.
    pub state: Option<S>,
}

/// A sequence slot: the batch row, on one instance, that a sequence keeps until it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SequenceSlot {
    pub instance: usize,
    pub row: usize,
}

/// A request that is queued in its sequence.
struct QueuedRequest<T> {
    id: RequestId,
    starts: bool,
    arrived: Instant,
    expires: Option<Instant>,
    payload: T,
}

struct SequenceQueue<T, S> {
    waiting: VecDeque<QueuedRequest<T>>,
    /// The sequence's slot, or `None` while it waits for one in the backlog.
    slot: Option<SequenceSlot>,
    is_running: bool,
    /// Whether the sequence accepts further requests without a start flag.
    is_open: bool,
    session: Option<u64>,
    state: Option<S>,
    /// When the sequence was created, or its last request finished.
    free_since: Instant,
}

/// The sequence batcher: a stateful model's request queue. `I` identifies a sequence, and `S` is its state. Each
/// payload `T` comes out exactly once: in a batch, expired or cancelled.
pub struct SequenceBatcher<I, T, S> {
    policy: SequencePolicy,
    sequences: HashMap<I, SequenceQueue<T, S>>,
    /// The sequence that holds each slot, indexed by instance and row.
    slots: Vec<Vec<Option<I>>>,
    backlog: VecDeque<I>,
    sequence_of: HashMap<RequestId, I>,
    next_id: u64,
    /// How many waiting requests have a timeout. With none, a long backlog need not be searched.
    timeouts: usize,
    is_draining: bool,
}

impl<I: Hash + Eq + Clone, T, S: Clone> SequenceBatcher<I, T, S> {
    pub fn new(policy: SequencePolicy) -> Self {
        Self {
            slots: vec![vec![None; policy.slots]; policy.instances],
            policy,
            sequences: HashMap::new(),
            backlog: VecDeque::new(),
            sequence_of: HashMap::new(),
            next_id: 0,
            timeouts: 0,
            is_draining: false,
        }
    }

    /// The number of queued requests, in all sequences.
    pub fn len(&self) -> usize {
        self.sequence_of.len()
    }

    pub fn is_empty(&self) -> bool {
        self.sequence_of.is_empty()
    }

    /// Whether a sequence has started and not ended.
    pub fn is_open(&self, name: &I) -> bool {
        self.sequences.get(name).is_some_and(|sequence| sequence.is_open)
    }

    pub fn free_slots(&self) -> usize {
        self.slots.iter().flatten().filter(|holder| holder.is_none()).count()
    }

    pub fn push(
        &mut self,
        now: Instant,
        info: SequenceRequestInfo<I>,
        payload: T,
    ) -> Result<RequestId, (SequenceEnqueueError, T)> {
        let SequenceRequestInfo { sequence: name, starts, ends, session, timeout } = info;
        if !starts && !self.is_open(&name) {
            return Err((SequenceEnqueueError::NotStarted, payload));
        }
        let limit = self.policy.max_sequences;
        if self.sequences.len() >= limit && !self.sequences.contains_key(&name) {
            return Err((SequenceEnqueueError::Full(ExceededQueueLimit::TooManySequences { limit }), payload));
        }
        let id = RequestId(self.next_id);
        self.next_id += 1;
        self.sequence_of.insert(id, name.clone());
        let sequence = self.sequences.entry(name.clone()).or_insert_with(|| {
            self.backlog.push_back(name);
            let waiting = VecDeque::new();
            SequenceQueue {
                waiting,
                slot: None,
                is_running: false,
                is_open: true,
                session,
                state: None,
                free_since: now,
            }
        });
        let expires = timeout.and_then(|timeout| now.checked_add(timeout));
        self.timeouts += usize::from(expires.is_some());
        sequence.waiting.push_back(QueuedRequest { id, starts, arrived: now, expires, payload });
        sequence.is_open = !ends;
        sequence.session = session;
        self.assign_slots();
        Ok(id)
    }

    /// Removes a queued request, and the later ones of its sequence, which would otherwise run on the wrong state. The
    /// sequence is then closed, unless a later request has restarted it.
    pub fn cancel(&mut self, id: RequestId) -> Vec<T> {
        let Some(name) = self.sequence_of.get(&id).cloned() else { return Vec::new() };
        let waiting = &self.sequences[&name].waiting;
        let from = waiting.iter().position(|request| request.id == id).expect("a queued request is in its sequence");
        let to = (from + 1..waiting.len()).find(|&index| waiting[index].starts);
        self.remove_requests(&name, from, to)
    }

    /// Ends each sequence whose id and session satisfy the predicate, and returns their queued requests.
    pub fn abandon(&mut self, should_end: impl Fn(&I, Option<u64>) -> bool) -> Vec<T> {
        let chosen = self.sequences.iter().filter(|(name, sequence)| should_end(name, sequence.session));
        let names: Vec<I> = chosen.map(|(name, _)| name.clone()).collect();
        names.iter().flat_map(|name| self.remove_requests(name, 0, None)).collect()
    }

    /// The earliest idle or backlog timeout, which is when to call [`SequenceBatcher::expire`].
    pub fn next_expiry(&self) -> Option<Instant> {
        self.first_to_expire().map(|(at, _)| at)
    }

    /// Ends idle sequences, and those that have waited too long for a slot. Returns the requests of the latter.
    pub fn expire(&mut self, now: Instant) -> Vec<T> {
        let mut rejected = Vec::new();
        // One at a time and in order, since a freed slot may reach a sequence in the backlog before that expires.
        while let Some((_, name)) = self.first_to_expire().filter(|&(at, _)| at <= now) {
            rejected.extend(self.remove_requests(&name.clone(), 0, None));
        }
        rejected
    }

    /// Whether [`SequenceBatcher::poll`] would return a batch.
    pub fn is_due<K: Eq>(&self, now: Instant, instance: usize, key: impl Fn(&T, Option<&S>) -> K) -> bool {
        self.choose(now, instance, key).is_ok()
    }

    /// Forms a batch for an instance, in the order of its rows. Only requests with equal keys share one.
    pub fn poll<K: Eq>(
        &mut self,
        now: Instant,
        instance: usize,
        key: impl Fn(&T, Option<&S>) -> K,
    ) -> BatchPoll<ScheduledSequenceRequest<T, S>> {
        match self.choose(now, instance, key) {
            Ok(rows) => {
                BatchPoll::Run(rows.into_iter().map(|row| self.begin(SequenceSlot { instance, row })).collect())
            }
            Err(wake) => BatchPoll::Wait(wake),
        }
    }

    /// Records that the request in `slot` has finished. If `state` is `None`, as after a failure, the sequence keeps
    /// its previous state.
    pub fn finish(&mut self, now: Instant, slot: SequenceSlot, state: Option<S>) {
        let (name, sequence) = self.holder(slot);
        sequence.is_running = false;
        sequence.free_since = now;
        sequence.state = state.or(sequence.state.take());
        self.remove_if_over(&name);
    }

    /// Puts the request in `slot` back at the front of its sequence, in place of finishing it.
    pub fn reschedule(&mut self, now: Instant, slot: SequenceSlot, payload: T) {
        let id = RequestId(self.next_id);
        self.next_id += 1;
        let (name, sequence) = self.holder(slot);
        sequence.waiting.push_front(QueuedRequest { id, starts: false, arrived: now, expires: None, payload });
        self.sequence_of.insert(id, name);
        self.finish(now, slot, None);
    }

    /// Starts draining: batches no longer wait to grow, and idle sequences yield their slots to the backlog.
    pub fn stop_delaying(&mut self) {
        self.policy.max_delay = Duration::ZERO;
        self.is_draining = true;
    }

    fn first_to_expire(&self) -> Option<(Instant, &I)> {
        let names = self.slots.iter().flatten().flatten().chain(self.backlog.iter().take_while(|_| self.timeouts > 0));
        names.filter_map(|name| Some((self.expiry(&self.sequences[name])?, name))).min_by_key(|&(at, _)| at)
    }

    fn expiry(&self, sequence: &SequenceQueue<T, S>) -> Option<Instant> {
        match sequence.slot {
            None => sequence.waiting.iter().filter_map(|request| request.expires).min(),
            Some(_) if sequence.is_running || !sequence.waiting.is_empty() => None,
            Some(_) if self.is_draining && !self.backlog.is_empty() => Some(sequence.free_since),
            Some(_) => sequence.free_since.checked_add(self.policy.max_idle),
        }
    }

    /// Picks the rows of the next batch, which always has the longest-waiting request. The error is when to poll again.
    fn choose<K: Eq>(
        &self,
        now: Instant,
        instance: usize,
        key: impl Fn(&T, Option<&S>) -> K,
    ) -> Result<Vec<usize>, Option<Instant>> {
        let next = |(row, holder): (usize, &Option<I>)| {
            let sequence = Some(&self.sequences[holder.as_ref()?]).filter(|sequence| !sequence.is_running)?;
            let request = sequence.waiting.front()?;
            let state = sequence.state.as_ref().filter(|_| !request.starts);
            // The wait starts once the sequence is free. Otherwise one that sent everything at once would starve the
            // rest.
            Some((request.arrived.max(sequence.free_since), request.id, row, key(&request.payload, state)))
        };
        let mut ready: Vec<_> = self.slots[instance].iter().enumerate().filter_map(next).collect();
        ready.sort_unstable_by_key(|&(since, id, ..)| (since, id));
        let (since, .., first) = ready.first().ok_or(None)?;
        let SequencePolicy { max_batch_size, ref preferred_sizes, max_delay, .. } = self.policy;
        let limit = max_batch_size.clamp(1, self.policy.slots);
        let mut rows: Vec<usize> = ready.iter().filter(|it| it.3 == *first).map(|it| it.2).take(limit).collect();
        let preferred = preferred_sizes.iter().copied().filter(|&size| size <= rows.len()).max();
        let delay_ends = since.checked_add(max_delay);
        match preferred {
            Some(size) if rows.len() < limit => rows.truncate(size),
            None if rows.len() < limit && delay_ends.is_none_or(|at| at > now) => return Err(delay_ends),
            _ => {}
        }
        rows.sort_unstable();
        Ok(rows)
    }

    fn begin(&mut self, slot: SequenceSlot) -> ScheduledSequenceRequest<T, S> {
        let (_, sequence) = self.holder(slot);
        let QueuedRequest { id, starts, expires, payload, .. } =
            sequence.waiting.pop_front().expect("a chosen row has a request");
        sequence.is_running = true;
        sequence.state.take_if(|_| starts);
        let state = sequence.state.clone();
        self.sequence_of.remove(&id);
        self.timeouts -= usize::from(expires.is_some());
        ScheduledSequenceRequest { payload, slot, state }
    }

    fn holder(&mut self, SequenceSlot { instance, row }: SequenceSlot) -> (I, &mut SequenceQueue<T, S>) {
        let name = self.slots[instance][row].clone().expect("a slot is held until its request has finished");
        let sequence = self.sequences.get_mut(&name).expect("a slot's holder exists");
        (name, sequence)
    }

    /// Removes a range of a sequence's queued requests. If `to` is `None`, it also closes the sequence.
    fn remove_requests(&mut self, name: &I, from: usize, to: Option<usize>) -> Vec<T> {
        let Some(sequence) = self.sequences.get_mut(name) else { return Vec::new() };
        sequence.is_open &= to.is_some();
        let take = |request: QueuedRequest<T>| {
            self.sequence_of.remove(&request.id);
            self.timeouts -= usize::from(request.expires.is_some());
            request.payload
        };
        let taken = sequence.waiting.drain(from..to.unwrap_or(sequence.waiting.len())).map(take).collect();
        self.remove_if_over(name);
        taken
    }

    fn remove_if_over(&mut self, name: &I) {
        let SequenceQueue { waiting, slot, is_running, is_open, .. } = &self.sequences[name];
        if *is_open || *is_running || !waiting.is_empty() {
            return;
        }
        match *slot {
            Some(SequenceSlot { instance, row }) => self.slots[instance][row] = None,
            None => self.backlog.retain(|other| other != name),
        }
        self.sequences.remove(name);
        self.assign_slots();
    }

    /// Gives free slots to sequences in the backlog. The lowest free row of any instance is used first, which spreads
    /// the load and keeps batches short.
    fn assign_slots(&mut self) {
        while !self.backlog.is_empty() {
            let free = |(instance, rows): (usize, &Vec<_>)| Some((rows.iter().position(Option::is_none)?, instance));
            let Some((row, instance)) = self.slots.iter().enumerate().filter_map(free).min() else { return };
            let name = self.backlog.pop_front().expect("the backlog is not empty");
            self.sequences.get_mut(&name).expect("a sequence in the backlog exists").slot =
                Some(SequenceSlot { instance, row });
            self.slots[instance][row] = Some(name);
        }
    }
}
