//! Row scheduling under seeded traffic, on a simulated clock. One instance serves callers who each send their next
//! request as soon as they have an answer. Its runs take a fixed time, and a time for each token.
#![allow(clippy::unwrap_used)]

use std::time::{Duration, Instant};

use nereid_sched::{
    BatchPolicy, BatchPoll, DynamicBatcher, QueuePolicy, RequestBatchingInfo, RequestPartLimits, partition,
};
use proptest::collection;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const MAX_ROWS: usize = 32;
const MAX_LENGTH: usize = 100;
const TIME_PER_RUN: Duration = Duration::from_millis(1);
const TIME_PER_TOKEN: Duration = Duration::from_micros(250);

/// A queued request, or a part of one. Rows share a batch only if their lengths are in the same eight.
struct Queued {
    caller: usize,
    rows: usize,
    length: usize,
    is_part: bool,
}

impl Queued {
    fn with_info(self) -> (RequestBatchingInfo<usize>, Self) {
        let Self { rows, length, .. } = self;
        (
            RequestBatchingInfo {
                rows,
                row_size: length,
                is_divisible: rows > 1,
                ..RequestBatchingInfo::one_row(length / 8)
            },
            self,
        )
    }
}

/// One caller, who sends texts of the same lengths again and again.
#[derive(Default)]
struct Caller {
    lengths: Vec<usize>,
    rows_left: usize,
    /// The number of batches that had run when its current request was sent.
    sent_at: usize,
    /// For each request that was answered, the batches that ran meanwhile, its own included.
    waits: Vec<usize>,
    tokens_run: usize,
}

struct Simulation {
    batcher: DynamicBatcher<usize, Queued>,
    now: Instant,
    callers: Vec<Caller>,
    /// The rows and the tokens, with padding, of each batch that has run.
    batches: Vec<(usize, usize)>,
}

impl Simulation {
    fn new(policy: BatchPolicy, requests: impl IntoIterator<Item = Vec<usize>>) -> Self {
        let callers = requests.into_iter().map(|lengths| Caller { lengths, ..Caller::default() }).collect();
        let batcher = DynamicBatcher::new(BatchPolicy { max_batch_size: MAX_ROWS, ..policy });
        let mut simulation = Self { batcher, now: Instant::now(), callers, batches: Vec::new() };
        (0..simulation.callers.len()).for_each(|caller| simulation.send(caller));
        simulation
    }

    fn with_budget(max_work: usize, requests: impl IntoIterator<Item = Vec<usize>>) -> Self {
        Self::new(BatchPolicy { max_work: Some(max_work), ..BatchPolicy::default() }, requests)
    }

    fn send(&mut self, index: usize) {
        let caller = &mut self.callers[index];
        caller.rows_left = caller.lengths.len();
        caller.sent_at = self.batches.len();
        let length = *caller.lengths.iter().max().unwrap();
        let (info, request) = Queued { caller: index, rows: caller.rows_left, length, is_part: false }.with_info();
        assert!(self.batcher.push(self.now, info, request).is_ok());
    }

    /// Takes a batch, divides its requests of several rows as the engine does, and runs the rest.
    fn step(&mut self) {
        let BatchPoll::Run(taken) = self.batcher.poll(self.now) else { panic!("callers are waiting") };
        let (batch, divided): (Vec<_>, Vec<_>) = taken.into_iter().partition(|it| it.is_part || it.rows == 1);
        for Queued { caller, .. } in divided {
            let limits = RequestPartLimits { max_rows: MAX_ROWS, max_work: self.batcher.max_work(), max_padding: 4 };
            let groups = partition(&self.callers[caller].lengths, limits).into_iter();
            let parts = groups.map(|it| Queued { caller, rows: it.rows.len(), length: it.row_size, is_part: true });
            self.batcher.push_parts(self.now, parts.map(Queued::with_info).collect());
        }
        let Some(length) = batch.iter().map(|it| it.length).max() else { return };
        let rows: usize = batch.iter().map(|it| it.rows).sum();
        let time = run_time(rows * length);
        self.now += time;
        self.batcher.record_run(rows * length, time);
        self.batches.push((rows, rows * length));
        for Queued { caller: index, rows, length, .. } in batch {
            let caller = &mut self.callers[index];
            caller.rows_left -= rows;
            caller.tokens_run += rows * length;
            if caller.rows_left == 0 {
                caller.waits.push(self.batches.len() - caller.sent_at);
                self.send(index);
            }
        }
    }

    fn run(&mut self, batches: usize) {
        while self.batches.len() < batches {
            self.step();
        }
    }
}

fn run_time(tokens: usize) -> Duration {
    TIME_PER_RUN + TIME_PER_TOKEN * tokens as u32
}

fn query() -> impl Strategy<Value = Vec<usize>> {
    collection::vec(4..8_usize, 1)
}

fn passages() -> impl Strategy<Value = Vec<usize>> {
    collection::vec(20..=MAX_LENGTH, 12..40)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32, max_shrink_iters: 32, rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn every_row_is_in_one_part_within_the_limits(
        sizes in collection::vec(0..300_usize, 1..200),
        max_rows in 1..40_usize,
        max_work in 1..4000_usize,
        max_padding in 0..500_usize,
    ) {
        let groups = partition(&sizes, RequestPartLimits { max_rows, max_work, max_padding });
        for group in &groups {
            let work = group.rows.len() * group.row_size;
            let own: Vec<usize> = group.rows.iter().map(|&row| sizes[row]).collect();
            prop_assert_eq!(own.iter().max(), Some(&group.row_size));
            prop_assert!(own.len() == 1 || (own.len() <= max_rows && work <= max_work));
            prop_assert!(work - own.iter().sum::<usize>() <= max_padding);
        }
        let mut rows: Vec<usize> = groups.into_iter().flat_map(|group| group.rows).collect();
        rows.sort_unstable();
        prop_assert_eq!(rows, (0..sizes.len()).collect::<Vec<_>>());
    }

    #[test]
    fn no_batch_passes_its_budget(
        requests in collection::vec(collection::vec(1..=MAX_LENGTH, 1..80), 1..12),
        budget in 1..1000_usize,
    ) {
        let mut simulation = Simulation::with_budget(budget, requests);
        simulation.run(200);
        for (rows, tokens) in simulation.batches {
            prop_assert!(rows == 1 || (rows <= MAX_ROWS && tokens <= budget), "{rows} rows, {tokens} tokens");
        }
    }

    #[test]
    fn run_time_is_bounded_once_it_is_known(query in query(), mut requests in collection::vec(passages(), 1..5)) {
        let smallest = run_time(query[0]);
        requests.push(query);
        let mut simulation = Simulation::new(BatchPolicy { bounds_run_time: true, ..BatchPolicy::default() }, requests);
        // The first requests were divided before anything had been measured.
        while simulation.callers.iter().any(|caller| caller.waits.is_empty()) {
            simulation.step();
        }
        let measured = simulation.batches.len();
        simulation.run(measured + 400);
        for &(rows, tokens) in &simulation.batches[measured..] {
            prop_assert!(rows == 1 || run_time(tokens) <= 13 * smallest, "{tokens} tokens against {smallest:?}");
        }
        prop_assert!(run_time(simulation.batcher.max_work()) >= 4 * smallest, "batches are not cut shorter than need be");
    }

    #[test]
    fn a_short_request_passes_long_ones(
        query in query(),
        long in collection::vec(passages(), 1..30),
        batches_before in 40..200_usize,
    ) {
        let latecomer = long.len();
        let mut simulation = Simulation::with_budget(200, long);
        simulation.run(batches_before);
        simulation.callers.push(Caller { lengths: query, ..Caller::default() });
        simulation.send(latecomer);
        while simulation.callers[latecomer].waits.is_empty() {
            simulation.step();
        }
        // Only a part that was due at the very time that it came can be ahead of it.
        let wait = simulation.callers[latecomer].waits[0];
        prop_assert!(wait <= 4, "{wait} batches");
    }

    #[test]
    fn nobody_starves(queries in collection::vec(query(), 0..12), long in collection::vec(passages(), 1..24)) {
        let mut simulation = Simulation::with_budget(200, long.iter().chain(&queries).cloned());
        // With equal turns, everyone has two answers once each caller has had the tokens of two of the largest requests.
        // Above 16 long requests, each may first wait for another.
        let largest = long.iter().map(|lengths| lengths.len() * MAX_LENGTH).max().unwrap();
        let mut tokens_left = (2 * long.len().div_ceil(16) * largest * simulation.callers.len()) as isize;
        while simulation.callers.iter().any(|caller| caller.waits.len() < 2) {
            let before = simulation.batches.len();
            simulation.step();
            tokens_left -= simulation.batches[before..].iter().map(|&(_, tokens)| tokens as isize).sum::<isize>();
            prop_assert!(tokens_left > 0);
        }
    }

    #[test]
    fn long_requests_get_equal_shares_whatever_their_sizes(rows in collection::vec(8..80_usize, 2..8)) {
        let requests = rows.iter().enumerate().map(|(caller, &rows)| vec![48 + 8 * caller; rows]);
        let mut simulation = Simulation::with_budget(200, requests);
        simulation.run(1000);
        let shares = || simulation.callers.iter().map(|caller| caller.tokens_run);
        prop_assert!(shares().max().unwrap() < 2 * shares().min().unwrap(), "{:?}", shares().collect::<Vec<_>>());
    }
}

#[test]
fn batches_are_not_cut_short_for_a_model_whose_time_does_not_grow_with_them() {
    let mut batcher = DynamicBatcher::<(), ()>::new(BatchPolicy { bounds_run_time: true, ..BatchPolicy::default() });
    for rows in [1, 2, 64, 1, 30] {
        batcher.record_run(rows, Duration::from_millis(500));
        assert_eq!(batcher.max_work(), usize::MAX);
    }
}

#[test]
fn a_slow_first_run_does_not_loosen_the_bound_for_good() {
    let mut batcher = DynamicBatcher::<(), ()>::new(BatchPolicy { bounds_run_time: true, ..BatchPolicy::default() });
    batcher.record_run(3, Duration::from_secs(1));
    for tokens in [16, 400].repeat(40) {
        batcher.record_run(tokens, run_time(tokens));
    }
    assert!(run_time(batcher.max_work()) <= 13 * run_time(16));
}

#[test]
fn a_request_that_has_started_is_past_the_queues_limit_and_timeout() {
    let default_queue = QueuePolicy { timeout: Some(TIME_PER_RUN), max_size: Some(1), ..Default::default() };
    let mut batcher = DynamicBatcher::new(BatchPolicy { default_queue, ..BatchPolicy::default() });
    let now = Instant::now();
    batcher.push_parts(
        now,
        vec![(RequestBatchingInfo::one_row(()), "first part"), (RequestBatchingInfo::one_row(()), "second part")],
    );
    batcher.push(now, RequestBatchingInfo::one_row(()), "whole").unwrap();
    assert_eq!((batcher.unstarted(), batcher.len()), (1, 3));
    assert_eq!(batcher.expire(now + TIME_PER_RUN), ["whole"]);
}
