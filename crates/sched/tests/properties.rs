//! Seeded random traffic against random policies, on a simulated clock that jumps from event to event.
//!
//! The simulation keeps its own list of what waits, and checks every decision of the batcher against that list.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nereid_sched::{
    BatchPolicy, BatchPoll, DynamicBatcher, QueuePolicy, ReorderBuffer, RequestBatchingInfo, RequestId, TimeoutAction,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use proptest::{collection, option};

#[derive(Clone, Debug)]
struct Caller {
    gap: Duration,
    offer: RequestBatchingInfo<u8>,
    leaves_after: Option<Duration>,
}

#[derive(Clone, Debug)]
struct Waiting {
    id: RequestId,
    offer: RequestBatchingInfo<u8>,
    level: u64,
    arrived: Instant,
    expires: Option<Instant>,
    leaves: Option<Instant>,
    position: u64,
}

struct Instance {
    takes: Duration,
    running: Option<(Instant, Vec<(usize, u64)>)>,
}

struct Simulation {
    policy: BatchPolicy,
    batcher: DynamicBatcher<u8, usize>,
    reorder_buffer: ReorderBuffer<usize>,
    now: Instant,
    waiting: BTreeMap<usize, Waiting>,
    outcomes: Vec<usize>,
    answered: Vec<usize>,
}

impl Simulation {
    fn queue(&self, level: u64) -> QueuePolicy {
        *self.policy.level_queues.get(&level).unwrap_or(&self.policy.default_queue)
    }

    fn has_expired(&self, request: &Waiting) -> bool {
        request.expires.is_some_and(|at| at <= self.now)
    }

    /// The caller's sort key in the queue. The smallest must be served first.
    fn place(&self, caller: usize) -> (u64, bool, usize) {
        let request = &self.waiting[&caller];
        (request.level, self.has_expired(request), caller)
    }

    fn arrive(&mut self, index: usize, Caller { offer, leaves_after, .. }: Caller) {
        let known = offer.priority >= 1 && offer.priority <= self.policy.priority_levels;
        let level = if known { offer.priority } else { self.policy.default_level };
        let queue = self.queue(level);
        let at_level = self.waiting.values().filter(|other| other.level == level).count();
        let has_room = queue.max_size.is_none_or(|limit| at_level < limit);

        let pushed = self.batcher.push(self.now, offer.clone(), index);
        assert_eq!(pushed.is_ok(), has_room, "a request is refused exactly when a limit says so");
        let Ok(id) = pushed else { return self.outcomes[index] += 1 };
        let own_timeout = offer.timeout.filter(|_| queue.allow_override || queue.timeout.is_none());
        let expires = own_timeout.into_iter().chain(queue.timeout).min().map(|timeout| self.now + timeout);
        let leaves = leaves_after.map(|wait| self.now + wait);
        let position = self.reorder_buffer.reserve_position();
        self.waiting.insert(index, Waiting { id, offer, level, arrived: self.now, expires, leaves, position });
    }

    fn drop_out(&mut self, caller: usize) -> Waiting {
        let request = self.waiting.remove(&caller).expect("only waiting requests drop out");
        self.reorder_buffer.skip_position(request.position);
        self.outcomes[caller] += 1;
        request
    }

    fn expire_and_cancel(&mut self) {
        for caller in self.batcher.expire(self.now) {
            let request = self.drop_out(caller);
            assert_eq!(request.expires, Some(self.now), "a timeout fires on time, busy or not");
            assert_eq!(self.queue(request.level).on_timeout, TimeoutAction::Reject);
        }
        for (caller, request) in self.waiting.clone() {
            assert!(!self.has_expired(&request) || self.queue(request.level).on_timeout == TimeoutAction::Delay);
            if request.leaves == Some(self.now) {
                assert_eq!(self.batcher.cancel(request.id), Some(caller));
                self.drop_out(caller);
            }
        }
    }

    fn check_batch(&self, batch: &[usize]) {
        let key = self.waiting[&batch[0]].offer.key;
        let rows: usize = batch.iter().map(|caller| self.waiting[caller].offer.rows).sum();
        assert!(batch.len() == 1 || rows <= self.policy.max_batch_size, "a batch keeps to the size limit");

        let mut line: Vec<usize> = self.waiting.keys().copied().collect();
        line.sort_by_key(|&caller| self.place(caller));
        let same_shape: Vec<usize> =
            line.iter().copied().filter(|caller| self.waiting[caller].offer.key == key).collect();
        assert_eq!(batch, &same_shape[..batch.len()], "a batch is the front of one shape's line");

        let first = &self.waiting[&line[0]];
        if first.arrived + self.policy.max_delay <= self.now {
            assert_eq!(batch[0], line[0], "nothing overtakes the first in line once its delay is over");
        }
    }

    /// Gives an idle instance a batch, or returns when to poll again.
    fn feed(&mut self, instance: &mut Instance) -> Option<Instant> {
        match self.batcher.poll(self.now) {
            BatchPoll::Run(batch) => {
                self.check_batch(&batch);
                let started = batch.into_iter().map(|caller| {
                    let request = self.waiting.remove(&caller).unwrap();
                    assert_eq!(self.batcher.cancel(request.id), None, "a running request cannot be taken back");
                    (caller, request.position)
                });
                instance.running = Some((self.now + instance.takes, started.collect()));
                None
            }
            BatchPoll::Wait(until) => {
                let due = self.waiting.values().map(|request| request.arrived + self.policy.max_delay).min();
                assert_eq!(until, due, "an idle instance waits for the oldest request's delay, no longer");
                assert!(until.is_none_or(|at| at > self.now));
                until
            }
        }
    }

    fn run(policy: BatchPolicy, callers: Vec<Caller>, speeds: Vec<Duration>) {
        let now = Instant::now();
        let mut world = Self {
            batcher: DynamicBatcher::new(policy.clone()),
            policy,
            reorder_buffer: ReorderBuffer::default(),
            now,
            waiting: BTreeMap::new(),
            outcomes: vec![0; callers.len()],
            answered: Vec::new(),
        };
        let mut instances: Vec<_> = speeds.into_iter().map(|takes| Instance { takes, running: None }).collect();
        let step_limit = callers.len() * 8 + 8;
        let timed = callers.into_iter().enumerate().scan(now, |at, (index, caller)| {
            *at += caller.gap;
            Some((*at, index, caller))
        });
        let mut arrivals = timed.peekable();

        for _ in 0..step_limit {
            while let Some((_, index, caller)) = arrivals.next_if(|(at, ..)| *at <= world.now) {
                world.arrive(index, caller);
            }
            world.expire_and_cancel();
            let mut events = Vec::new();
            for instance in &mut instances {
                for (caller, position) in
                    instance.running.take_if(|(end, _)| *end <= world.now).map_or(vec![], |run| run.1)
                {
                    world.reorder_buffer.finish(position, caller);
                }
                if instance.running.is_none() {
                    events.extend(world.feed(instance));
                }
                events.extend(instance.running.as_ref().map(|(end, _)| *end));
            }
            while let Some(caller) = world.reorder_buffer.pop() {
                world.outcomes[caller] += 1;
                world.answered.push(caller);
            }
            events.extend(world.batcher.next_expiry());
            events.extend(arrivals.peek().map(|(at, ..)| *at));
            events.extend(world.waiting.values().filter_map(|request| request.leaves));
            let Some(next) = events.into_iter().min() else { break };
            world.now = next;
        }

        assert!(world.outcomes.iter().all(|&count| count == 1), "one outcome each: {:?}", world.outcomes);
        assert!(world.answered.is_sorted(), "the reorder_buffer answers in order of arrival");
        assert!(world.batcher.is_empty());
    }
}

fn micros(range: std::ops::Range<u64>) -> impl Strategy<Value = Duration> {
    range.prop_map(Duration::from_micros)
}

prop_compose! {
    fn queue_policy()(
        timeout in option::weighted(0.3, micros(1..400)),
        on_timeout in prop_oneof![Just(TimeoutAction::Reject), Just(TimeoutAction::Delay)],
        allow_override: bool,
        max_size in option::weighted(0.3, 1..20_usize),
    ) -> QueuePolicy {
        QueuePolicy { timeout, on_timeout, allow_override, max_size }
    }
}

prop_compose! {
    fn policy()(
        max_batch_size in 0..17_usize,
        mut preferred_sizes in collection::vec(1..17_usize, 0..4),
        max_delay in prop_oneof![Just(Duration::ZERO), micros(1..300)],
        priority_levels in 0..4_u64,
        default_level in 1..4_u64,
        default_queue in queue_policy(),
        level_queues in collection::btree_map(1..4_u64, queue_policy(), 0..3),
    ) -> BatchPolicy {
        preferred_sizes.retain(|&size| size <= max_batch_size);
        let default_level = default_level.min(priority_levels);
        BatchPolicy {
            max_batch_size, preferred_sizes, max_delay, priority_levels,
            default_level, default_queue, level_queues, ..BatchPolicy::default()
        }
    }
}

prop_compose! {
    fn caller()(
        gap in prop_oneof![Just(Duration::ZERO), micros(0..60)],
        key in prop_oneof![4 => Just(0_u8), 1 => 1..5_u8],
        rows in prop_oneof![4 => Just(1_usize), 1 => 2..7_usize],
        priority in 0..5_u64,
        timeout in option::weighted(0.2, micros(1..400)),
        leaves_after in option::weighted(0.15, micros(0..300)),
    ) -> Caller {
        Caller { gap, offer: RequestBatchingInfo { rows, priority, timeout, ..RequestBatchingInfo::one_row(key) }, leaves_after }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn one_outcome_each_within_every_limit_and_in_order(
        policy in policy(),
        callers in collection::vec(caller(), 1..120),
        speeds in collection::vec(micros(1..300), 1..4),
    ) {
        Simulation::run(policy, callers, speeds);
    }

    #[test]
    fn a_rare_shape_is_served_under_an_endless_flood(mut policy in policy(), ahead in 0..30_usize) {
        policy = BatchPolicy { default_queue: QueuePolicy::default(), level_queues: BTreeMap::new(), ..policy };
        let delay = policy.max_delay;
        let mut now = Instant::now();
        let mut batcher = DynamicBatcher::new(policy);
        let offer = |key: bool| RequestBatchingInfo::one_row(key);
        for rare in (0..=ahead).map(|index| index == ahead) {
            batcher.push(now, offer(rare), rare).unwrap();
        }
        // Each step takes 10 µs, serves one batch, and brings more than any batch holds.
        let served = (0..=ahead as u128 + delay.as_micros().div_ceil(10)).any(|_| {
            for _ in 0..20 {
                batcher.push(now, offer(false), false).unwrap();
            }
            let polled = batcher.poll(now);
            now += Duration::from_micros(10);
            polled == BatchPoll::Run(vec![true])
        });
        prop_assert!(served);
    }
}
