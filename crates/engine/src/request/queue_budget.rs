//! The bytes of the requests that have not started: being read, waiting for a load or a decoder, or queued.
//!
//! A request that is still arriving loses its room if its sender stalls and another request needs that room.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nereid_backend::Hook;
use nereid_status::{Error, Result};
use parking_lot::Mutex;

/// One model may hold this many times what is free, so that flooded models always leave some for the others.
const SHARE_OF_FREE: usize = 3;

/// A sender has stalled if its request grows by less than a two-hundredth in this time, so a trickle is no way round.
const STALL_TIME: Duration = Duration::from_millis(500);
const PROGRESS_DIVISOR: usize = 200;

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// A model that holds nothing takes any one request.
    pub model_bytes: usize,
    pub total_bytes: usize,
    /// For each model, with those that wait for a slot.
    pub sequences: usize,
    /// For all the responses that have not been read.
    pub response_bytes: usize,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { model_bytes: usize::MAX, total_bytes: usize::MAX, sequences: usize::MAX, response_bytes: usize::MAX }
    }
}

pub(crate) struct Intake {
    pub(crate) bounds: Bounds,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    total: usize,
    /// Under `None`, the messages that have not named their model. Callers choose the names, so none stays at 0.
    by_model: HashMap<Option<Arc<str>>, usize>,
    arrivals: HashMap<u64, Arrival>,
    last_arrival: u64,
}

/// The hold of a request that is still arriving.
struct Arrival {
    model: Option<Arc<str>>,
    bytes: usize,
    /// When it last made progress, and its size then.
    progress: (Instant, usize),
    on_revoke: Hook,
}

impl Ledger {
    fn held_by(&self, model: &Option<Arc<str>>) -> usize {
        self.by_model.get(model).copied().unwrap_or(0)
    }

    fn change(&mut self, model: &Option<Arc<str>>, from: usize, to: usize) {
        self.total = self.total - from + to;
        match self.held_by(model) - from + to {
            0 => self.by_model.remove(model),
            held => self.by_model.insert(model.clone(), held),
        };
    }
}

/// One request's part. Dropping it gives that back.
pub struct Hold {
    intake: Arc<Intake>,
    model: Option<Arc<str>>,
    /// A step of a request that has been let in is spared the overall bound, or its work so far would be wasted.
    is_inner: bool,
    bytes: usize,
    /// Its key in the ledger's arrivals. If it is gone from there, it has been revoked.
    arrival: Option<u64>,
}

impl Intake {
    pub(crate) fn new(bounds: Bounds) -> Arc<Self> {
        Arc::new(Self { bounds, ledger: Mutex::default() })
    }

    pub(crate) fn hold(self: &Arc<Self>, model: Option<Arc<str>>, is_inner: bool) -> Hold {
        Hold { intake: Arc::clone(self), model, is_inner, bytes: 0, arrival: None }
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.ledger.lock().total
    }
}

impl Hold {
    pub(crate) fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// An empty one, for a part of the same request.
    pub fn sibling(&self) -> Self {
        self.intake.hold(self.model.clone(), self.is_inner)
    }

    /// From now on its room may be revoked. `on_revoke` is then called, on any thread, and should free the memory.
    pub fn begin_arrival(&mut self, on_revoke: Hook) {
        if self.arrival.is_some() {
            return;
        }
        let (mut ledger, bytes) = (self.intake.ledger.lock(), self.bytes);
        ledger.last_arrival += 1;
        let arrival = Arrival { model: self.model.clone(), bytes, progress: (Instant::now(), bytes), on_revoke };
        let key = *self.arrival.insert(ledger.last_arrival);
        ledger.arrivals.insert(key, arrival);
    }

    /// From now on it keeps its room. It fails if that has been revoked, and is then empty.
    pub fn end_arrival(&mut self) -> Result<()> {
        let Some(key) = self.arrival.take() else { return Ok(()) };
        if self.intake.ledger.lock().arrivals.remove(&key).is_some() {
            return Ok(());
        }
        self.bytes = 0;
        Err(revoked())
    }

    /// Holds `bytes` from now on, if there is room for `expected`, which is no less. Shrinking fails only for an
    /// arrival that has been revoked.
    pub(crate) fn resize(&mut self, bytes: usize, expected: usize) -> Result<()> {
        let mut ledger = self.intake.ledger.lock();
        if self.arrival.is_some_and(|key| !ledger.arrivals.contains_key(&key)) {
            return Err(revoked());
        }
        let mut hooks = Vec::new();
        if expected > self.bytes
            && let Err(refusal) =
                self.check(expected, ledger.held_by(&self.model) - self.bytes, ledger.total - self.bytes)
        {
            hooks = self.revoke_stalled(&mut ledger, expected, Instant::now()).ok_or(refusal)?;
        }
        ledger.change(&self.model, self.bytes, bytes);
        self.bytes = bytes;
        if let Some(arrival) = self.arrival.and_then(|key| ledger.arrivals.get_mut(&key)) {
            arrival.bytes = bytes;
            if bytes.abs_diff(arrival.progress.1) > bytes / PROGRESS_DIVISOR {
                arrival.progress = (Instant::now(), bytes);
            }
        }
        drop(ledger);
        hooks.into_iter().for_each(|hook| hook());
        Ok(())
    }

    /// Makes room for `bytes` from stalled arrivals, and gives their hooks. It revokes none unless that is enough.
    fn revoke_stalled(&self, ledger: &mut Ledger, bytes: usize, now: Instant) -> Option<Vec<Hook>> {
        let is_stalled = |&(&key, arrival): &(&u64, &Arrival)| {
            Some(key) != self.arrival && arrival.bytes > 0 && now - arrival.progress.0 >= STALL_TIME
        };
        let mut stalled: Vec<_> = ledger.arrivals.iter().filter(is_stalled).collect();
        // Those of its own model come first, since they make room under both bounds.
        stalled.sort_by_key(|(_, arrival)| Reverse((arrival.model == self.model, arrival.bytes)));
        let (mut of_model, mut of_all) = (ledger.held_by(&self.model) - self.bytes, ledger.total - self.bytes);
        let last = stalled.iter().position(|(_, arrival)| {
            of_model -= if arrival.model == self.model { arrival.bytes } else { 0 };
            of_all -= arrival.bytes;
            self.check(bytes, of_model, of_all).is_ok()
        })?;
        let keys: Vec<u64> = stalled[..=last].iter().map(|&(&key, _)| key).collect();
        let revoke = |key| {
            let arrival = ledger.arrivals.remove(&key)?;
            ledger.change(&arrival.model, arrival.bytes, 0);
            Some(arrival.on_revoke)
        };
        keys.into_iter().map(revoke).collect()
    }

    /// `of_model` and `of_all` are what other requests hold.
    fn check(&self, bytes: usize, of_model: usize, of_all: usize) -> Result<()> {
        let Bounds { model_bytes, total_bytes, .. } = self.intake.bounds;
        let free = total_bytes.checked_sub(of_all.saturating_add(bytes));
        let problem = match &self.model {
            Some(model) if of_model > 0 && of_model.saturating_add(bytes) > model_bytes => format!(
                "model '{model:.200}' queues at most {model_bytes} bytes; retry later, or raise --max-queue-byte-size"
            ),
            _ if self.is_inner || free.is_some_and(|free| of_model / SHARE_OF_FREE <= free) => return Ok(()),
            _ => format!(
                "all models share {total_bytes} bytes, and there is no room for {bytes} more; {}, or raise --max-total-queue-byte-size",
                if bytes > total_bytes { "send less" } else { "retry later" }
            ),
        };
        Err(queue_full(&problem))
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        drop(self.end_arrival());
        if self.bytes > 0 {
            drop(self.resize(0, 0));
        }
    }
}

fn revoked() -> Error {
    queue_full("the request stalled as it was sent, and others needed its room; send it again")
}

/// Clients know a request that never ran by these opening words.
pub(crate) fn queue_full(problem: &str) -> Error {
    Error::unavailable(format!("Exceeds maximum queue size: {problem}"))
}

#[cfg(test)]
mod tests {
    use std::iter;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn intake(model_bytes: usize, total_bytes: usize) -> Arc<Intake> {
        Intake::new(Bounds { model_bytes, total_bytes, ..Bounds::default() })
    }

    fn take(intake: &Arc<Intake>, model: &str, bytes: usize) -> Result<Hold> {
        let mut hold = intake.hold(Some(model.into()), false);
        hold.resize(bytes, bytes).map(|()| hold)
    }

    #[test]
    fn a_lone_request_may_pass_its_models_bound_but_not_the_overall_one() {
        let intake = intake(5, 100);
        let lone = take(&intake, "a", 100).unwrap();
        assert!(take(&intake, "a", 1).is_err_and(|error| error.message.contains("--max-queue-byte-size")));
        drop(lone);
        assert!(take(&intake, "a", 101).is_err_and(|error| error.message.contains("--max-total-queue-byte-size")));
    }

    #[test]
    fn flooded_models_leave_room_for_another() {
        let intake = intake(usize::MAX, 10_000);
        let flood = |model| iter::from_fn(|| take(&intake, model, 10).ok()).collect::<Vec<_>>();
        let [first, _second] = ["a", "b"].map(flood);
        assert_eq!(first.len(), 750);
        assert!(take(&intake, "quiet", 500).is_ok());
    }

    #[test]
    fn only_stalled_arrivals_lose_their_room_and_only_if_that_is_enough() {
        let intake = intake(usize::MAX, 1000);
        let mut arrivals = [500, 200].map(|bytes| {
            let mut hold = intake.hold(None, false);
            hold.begin_arrival(Box::new(|| {}));
            hold.resize(bytes, bytes).map(|()| hold).unwrap()
        });
        let revoked = |bytes, now| {
            let hooks = intake.hold(Some("a".into()), false).revoke_stalled(&mut intake.ledger.lock(), bytes, now);
            hooks.map(|hooks| hooks.len())
        };
        let began = intake.ledger.lock().arrivals[&1].progress.0;
        let later = Instant::now() + STALL_TIME;
        arrivals[0].resize(501, 501).unwrap();
        assert_eq!(intake.ledger.lock().arrivals[&1].progress.0, began, "a trickle is no progress");
        assert_eq!([revoked(500, began), revoked(1001, later), revoked(500, later)], [None, None, Some(1)]);
        assert!(arrivals[0].resize(502, 502).is_err() && arrivals[1].end_arrival().is_ok());
        assert_eq!(intake.held_bytes(), 200);
        drop(arrivals);
        assert_eq!(intake.held_bytes(), 0);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_bounds_hold_and_nothing_leaks(changes in proptest::collection::vec((0..12_usize, 0..400_usize), 0..200)) {
            let intake = intake(500, 1000);
            let mut holds: Vec<_> = (0..12).map(|index| intake.hold(Some((index % 3).to_string().into()), false)).collect();
            for (index, bytes) in changes {
                drop(holds[index].resize(bytes, bytes));
                let held = |first: usize| holds.iter().skip(first).step_by(3).map(|hold| hold.bytes).sum::<usize>();
                prop_assert!((0..3).all(|model| held(model) <= 500));
                prop_assert_eq!(intake.held_bytes(), held(0) + held(1) + held(2));
                prop_assert!(intake.held_bytes() <= 1000);
            }
            drop(holds);
            let ledger = intake.ledger.lock();
            prop_assert_eq!((ledger.total, ledger.by_model.len()), (0, 0));
        }
    }
}
