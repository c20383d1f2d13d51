//! Overload: more callers than one instance can serve, who give up after a timeout. Time is simulated, in milliseconds.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use nereid_sched::{BatchPolicy, BatchPoll, DynamicBatcher, RequestBatchingInfo};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const BATCH_MS: u64 = 20;
const LOAD_MS: u64 = 20_000;

/// One caller in this many never gives up.
const PATIENT_EVERY: usize = 97;

struct Outcome {
    /// The responses that came before their callers gave up, as a share of the instance's capacity.
    useful: f64,
    longest_patient_wait: u64,
}

fn simulate(batch_size: usize, load: f64, timeouts: &[u64], uses_lifo: bool) -> Outcome {
    let start = Instant::now();
    let mut batcher = DynamicBatcher::new(BatchPolicy { max_batch_size: batch_size, ..BatchPolicy::default() });
    let mut callers = Vec::new();
    let mut departures = BTreeSet::new();
    let mut waiting = BTreeSet::new();
    let mut running = Vec::new();
    let mut free_at = 0;
    let mut useful = 0;
    let mut longest_patient_wait = 0;
    for time in 0..LOAD_MS {
        let now = start + Duration::from_millis(time);
        while (callers.len() as f64) < load * (batch_size as u64 * (time + 1)) as f64 / BATCH_MS as f64 {
            let caller = callers.len();
            let offer = RequestBatchingInfo::one_row(());
            callers.push((time, batcher.push(now, offer, caller).unwrap()));
            waiting.insert(caller);
            if caller % PATIENT_EVERY != 0 {
                departures.insert((time + timeouts[caller % timeouts.len()], caller));
            }
        }
        while let Some(&(_, caller)) = departures.first().filter(|&&(at, _)| at <= time) {
            departures.pop_first();
            batcher.cancel(callers[caller].1);
            if waiting.remove(&caller) && uses_lifo {
                batcher.record_abandoned(now, Duration::from_millis(time - callers[caller].0));
            }
        }
        if time >= free_at {
            useful += running.drain(..).filter(|caller| waiting.remove(caller)).count();
            batcher.expire(now);
            if let BatchPoll::Run(batch) = batcher.poll(now) {
                running = batch;
                free_at = time + BATCH_MS;
            }
        }
        let oldest_patient = waiting.iter().find(|&caller| caller % PATIENT_EVERY == 0);
        longest_patient_wait = longest_patient_wait.max(oldest_patient.map_or(0, |&caller| time - callers[caller].0));
    }
    Outcome { useful: useful as f64 / (batch_size as u64 * LOAD_MS / BATCH_MS) as f64, longest_patient_wait }
}

#[test]
fn without_adaptive_lifo_almost_nobody_is_served() {
    assert!(simulate(1, 3.0, &[200], false).useful < 0.1);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Default::default() })]

    #[test]
    fn nine_tenths_of_the_work_is_useful_and_the_patient_are_served(
        batch_size in prop_oneof![Just(1_usize), Just(8)],
        load in 1.2..10.0,
        timeouts in proptest::collection::vec(50..800_u64, 1..4),
    ) {
        let Outcome { useful, longest_patient_wait } = simulate(batch_size, load, &timeouts, true);
        prop_assert!(useful > 0.9, "{useful}");
        prop_assert!(longest_patient_wait < 3 * timeouts.iter().max().unwrap(), "{longest_patient_wait}");
    }
}
