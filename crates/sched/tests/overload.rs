//! More callers than one instance can serve, who leave when their patience ends. Time is simulated, in milliseconds.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use nereid_sched::{Batcher, Offer, Policy, Poll};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const BATCH_MS: u64 = 20;
const LOAD_MS: u64 = 20_000;

/// One caller in this many never leaves.
const PATIENT_EVERY: usize = 97;

struct Outcome {
    /// The answers that found their callers still there, as a share of what the instance can do.
    useful: f64,
    longest_patient_wait: u64,
}

fn simulate(batch_size: usize, load: f64, patiences: &[u64], learns: bool) -> Outcome {
    let start = Instant::now();
    let mut batcher = Batcher::new(Policy { max_batch_size: batch_size, ..Policy::default() });
    let (mut callers, mut departures, mut waiting) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    let (mut running, mut free_at, mut useful, mut longest_patient_wait) = (Vec::new(), 0, 0, 0);
    for time in 0..LOAD_MS {
        let now = start + Duration::from_millis(time);
        while (callers.len() as f64) < load * (batch_size as u64 * (time + 1)) as f64 / BATCH_MS as f64 {
            let (caller, offer) = (callers.len(), Offer { key: (), rows: 1, priority: 0, timeout: None });
            callers.push((time, batcher.push(now, offer, caller).unwrap()));
            waiting.insert(caller);
            if caller % PATIENT_EVERY != 0 {
                departures.insert((time + patiences[caller % patiences.len()], caller));
            }
        }
        while let Some(&(_, caller)) = departures.first().filter(|&&(at, _)| at <= time) {
            departures.pop_first();
            batcher.cancel(callers[caller].1);
            if waiting.remove(&caller) && learns {
                batcher.note_departure(now, Duration::from_millis(time - callers[caller].0));
            }
        }
        if time >= free_at {
            useful += running.drain(..).filter(|caller| waiting.remove(caller)).count();
            batcher.expire(now);
            if let Poll::Run(batch) = batcher.poll(now) {
                (running, free_at) = (batch, time + BATCH_MS);
            }
        }
        let oldest_patient = waiting.iter().find(|&caller| caller % PATIENT_EVERY == 0);
        longest_patient_wait = longest_patient_wait.max(oldest_patient.map_or(0, |&caller| time - callers[caller].0));
    }
    Outcome { useful: useful as f64 / (batch_size as u64 * LOAD_MS / BATCH_MS) as f64, longest_patient_wait }
}

#[test]
fn a_queue_that_learns_nothing_serves_almost_nobody() {
    assert!(simulate(1, 3.0, &[200], false).useful < 0.1);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Default::default() })]

    #[test]
    fn nine_tenths_of_the_work_is_useful_and_the_patient_are_served(
        batch_size in prop_oneof![Just(1_usize), Just(8)],
        load in 1.2..10.0,
        patiences in proptest::collection::vec(50..800_u64, 1..4),
    ) {
        let Outcome { useful, longest_patient_wait } = simulate(batch_size, load, &patiences, true);
        prop_assert!(useful > 0.9, "{useful}");
        prop_assert!(longest_patient_wait < 3 * patiences.iter().max().unwrap(), "{longest_patient_wait}");
    }
}
