//! One rule of the batcher per test, in simulated time.
#![allow(clippy::unwrap_used)]

use std::time::{Duration, Instant};

use nereid_sched::{
    BatchCloseReason, BatchPolicy, BatchPoll, DynamicBatcher, ExceededQueueLimit, QueuePolicy, RequestBatchingInfo,
    RequestId, TimeoutAction,
};

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

const ROW: RequestBatchingInfo<char> = RequestBatchingInfo::one_row('a');

/// A batcher with a simulated clock. Each request's payload is its number, counted from 0.
struct Queue {
    batcher: DynamicBatcher<char, usize>,
    now: Instant,
    offered: usize,
}

impl Queue {
    fn new(policy: BatchPolicy) -> Self {
        Self { batcher: DynamicBatcher::new(policy), now: Instant::now(), offered: 0 }
    }

    fn of_eight(preferred: &[usize], max_delay: Duration, queued: usize) -> Self {
        let policy =
            BatchPolicy { max_batch_size: 8, preferred_sizes: preferred.into(), max_delay, ..BatchPolicy::default() };
        let mut queue = Self::new(policy);
        queue.push_all(vec![ROW; queued]);
        queue
    }

    fn push(&mut self, offer: RequestBatchingInfo<char>) -> Result<RequestId, ExceededQueueLimit> {
        self.offered += 1;
        self.batcher.push(self.now, offer, self.offered - 1).map_err(|(refusal, _)| refusal)
    }

    fn push_all(&mut self, offers: impl IntoIterator<Item = RequestBatchingInfo<char>>) {
        for offer in offers {
            self.push(offer).unwrap();
        }
    }

    /// Advances the clock, and returns the requests that timed out.
    fn after(&mut self, wait: Duration) -> Vec<usize> {
        self.now += wait;
        self.batcher.expire(self.now)
    }

    fn batches(&mut self) -> Vec<Vec<usize>> {
        let mut batches = Vec::new();
        while let BatchPoll::Run(batch) = self.batcher.poll(self.now) {
            batches.push(batch);
        }
        batches
    }

    fn sizes(&mut self) -> Vec<usize> {
        self.batches().iter().map(Vec::len).collect()
    }
}

#[test]
fn with_no_delay_whatever_waits_goes_at_once() {
    assert_eq!(Queue::of_eight(&[], ms(0), 11).sizes(), [8, 3]);
}

#[test]
fn a_short_batch_waits_out_the_delay() {
    let mut queue = Queue::of_eight(&[], ms(5), 3);
    assert_eq!(queue.batcher.poll(queue.now), BatchPoll::Wait(Some(queue.now + ms(5))));
    queue.after(ms(5));
    assert_eq!(queue.sizes(), [3]);
}

#[test]
fn a_full_batch_does_not_wait() {
    assert_eq!(Queue::of_eight(&[], ms(5), 8).sizes(), [8]);
}

#[test]
fn preferred_sizes_go_at_once_and_the_rest_waits() {
    let mut queue = Queue::of_eight(&[2, 6], ms(5), 5);
    assert_eq!(queue.sizes(), [2, 2]);
    queue.push_all([ROW]);
    assert_eq!(queue.batches(), [[4, 5]]);
}

#[test]
fn an_expired_delay_outranks_preferred_sizes() {
    let mut queue = Queue::of_eight(&[2, 6], ms(5), 7);
    queue.after(ms(5));
    assert_eq!(queue.sizes(), [7]);
}

#[test]
fn alternating_shapes_batch_by_shape() {
    let mut queue = Queue::of_eight(&[], ms(0), 0);
    queue.push_all("ababab".chars().map(|key| RequestBatchingInfo { key, ..ROW }));
    assert_eq!(queue.batches(), [[0, 2, 4], [1, 3, 5]]);
}

#[test]
fn a_request_that_does_not_fit_is_not_overtaken() {
    let mut queue = Queue::of_eight(&[], ms(5), 0);
    queue.push_all([5, 4, 1].map(|rows| RequestBatchingInfo { rows, ..ROW }));
    assert_eq!(queue.batches(), [[0]]);
    queue.after(ms(5));
    assert_eq!(queue.batches(), [[1, 2]]);
}

#[test]
fn higher_levels_go_first_and_unknown_levels_take_the_default() {
    let mut queue = Queue::new(BatchPolicy { priority_levels: 3, default_level: 2, ..BatchPolicy::default() });
    queue.push_all([3, 0, 9, 1].map(|priority| RequestBatchingInfo { priority, ..ROW }));
    assert_eq!(queue.batches().concat(), [3, 1, 2, 0]);
}

#[test]
fn a_request_timeout_holds_without_a_queue_policy() {
    let mut queue = Queue::new(BatchPolicy::default());
    queue.push_all([RequestBatchingInfo { timeout: Some(ms(2)), ..ROW }, ROW]);
    assert_eq!(queue.batcher.next_expiry(), Some(queue.now + ms(2)));
    assert_eq!(queue.after(ms(2)), [0]);
    assert_eq!(queue.batches(), [[1]]);
}

#[test]
fn a_request_may_shorten_the_policy_timeout_only_where_allowed() {
    for (allow_override, requested, expected) in [(true, 2, 2), (true, 20, 10), (false, 2, 10)] {
        let default_queue = QueuePolicy { timeout: Some(ms(10)), allow_override, ..QueuePolicy::default() };
        let mut queue = Queue::new(BatchPolicy { default_queue, ..BatchPolicy::default() });
        queue.push_all([RequestBatchingInfo { timeout: Some(ms(requested)), ..ROW }]);
        assert_eq!(queue.batcher.next_expiry(), Some(queue.now + ms(expected)));
    }
}

#[test]
fn a_delayed_request_falls_behind_its_level_but_not_the_next() {
    let delay = QueuePolicy { timeout: Some(ms(1)), on_timeout: TimeoutAction::Delay, ..QueuePolicy::default() };
    let level_queues = [(1, delay)].into();
    let mut queue =
        Queue::new(BatchPolicy { priority_levels: 2, default_level: 1, level_queues, ..BatchPolicy::default() });
    queue.push_all([ROW, RequestBatchingInfo { priority: 2, ..ROW }]);
    assert_eq!(queue.after(ms(1)), []);
    queue.push_all([ROW]);
    assert_eq!(queue.batches().concat(), [2, 0, 1]);
}

#[test]
fn a_full_queue_refuses_until_a_request_leaves() {
    let default_queue = QueuePolicy { max_size: Some(1), ..QueuePolicy::default() };
    let mut queue = Queue::new(BatchPolicy { default_queue, ..BatchPolicy::default() });
    let first = queue.push(ROW).unwrap();
    assert_eq!(queue.push(ROW), Err(ExceededQueueLimit::TooManyRequests { limit: 1 }));
    assert_eq!(queue.batcher.cancel(first), Some(0));
    assert!(queue.push(ROW).is_ok());
}

#[test]
fn times_too_far_off_for_the_clock_never_come() {
    let mut queue = Queue::of_eight(&[], Duration::MAX, 0);
    queue.push_all([RequestBatchingInfo { timeout: Some(Duration::MAX), ..ROW }]);
    assert_eq!((queue.batcher.poll(queue.now), queue.batcher.next_expiry()), (BatchPoll::Wait(None), None));
}

#[test]
fn a_busy_instance_leaves_a_lone_batch_to_grow() {
    let mut queue = Queue::of_eight(&[], ms(0), 7);
    assert_eq!(queue.batcher.poll_ahead(queue.now), BatchPoll::Wait(None));
    queue.push_all([ROW, ROW]);
    assert_eq!(queue.batcher.poll_ahead(queue.now), BatchPoll::Run((0..8).collect()));
    assert_eq!(queue.batcher.poll_ahead(queue.now), BatchPoll::Wait(None));
    queue.push_all([RequestBatchingInfo { key: 'b', ..ROW }]);
    assert_eq!(queue.batcher.poll_ahead(queue.now), BatchPoll::Run(vec![8]));
    assert_eq!(queue.batches(), [[9]]);
}

#[test]
fn a_batch_says_why_it_closed() {
    let closing = |mut queue: Queue, offers: &[RequestBatchingInfo<char>]| {
        queue.push_all(offers.to_vec());
        queue.after(ms(5));
        assert!(matches!(queue.batcher.poll(queue.now), BatchPoll::Run(_)));
        queue.batcher.last_close_reason()
    };
    assert_eq!(closing(Queue::new(BatchPolicy::default()), &[ROW, ROW]), BatchCloseReason::Unbatched);
    assert_eq!(closing(Queue::of_eight(&[], ms(0), 8), &[]), BatchCloseReason::Full);
    assert_eq!(closing(Queue::of_eight(&[2, 8], ms(0), 2), &[]), BatchCloseReason::Full);
    assert_eq!(
        closing(Queue::of_eight(&[], ms(0), 5), &[RequestBatchingInfo { rows: 4, ..ROW }]),
        BatchCloseReason::Full
    );
    assert_eq!(
        closing(Queue::of_eight(&[], ms(0), 2), &[RequestBatchingInfo { key: 'b', ..ROW }]),
        BatchCloseReason::Shape
    );
    assert_eq!(closing(Queue::of_eight(&[], ms(5), 2), &[]), BatchCloseReason::Delay);
    assert_eq!(closing(Queue::of_eight(&[], ms(0), 2), &[]), BatchCloseReason::NoBacklog);
}

#[test]
fn once_several_callers_leave_the_newest_go_first_within_their_level() {
    for (departures, order) in [(2, [1, 0, 2, 3]), (3, [1, 3, 2, 0])] {
        let mut queue = Queue::new(BatchPolicy { priority_levels: 2, default_level: 2, ..BatchPolicy::default() });
        queue.push_all([ROW, RequestBatchingInfo { priority: 1, ..ROW }, ROW]);
        (0..departures).for_each(|_| queue.batcher.record_abandoned(queue.now, ms(100)));
        queue.push_all([ROW]);
        assert_eq!(queue.batches().concat(), order);
    }
}

#[test]
fn patient_callers_return_to_fifo_order_and_in_the_end_all_do() {
    for (wait, order) in [(160, [0, 1, 3, 2]), (1000, [0, 1, 2, 3])] {
        let mut queue = Queue::new(BatchPolicy::default());
        (0..3).for_each(|_| queue.batcher.record_abandoned(queue.now, ms(100)));
        queue.push_all([ROW, ROW]);
        queue.after(ms(wait));
        queue.push_all([ROW, ROW]);
        assert_eq!(queue.batches().concat(), order);
    }
}
