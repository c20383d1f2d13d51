//! The bytes of the requests that have not started: being read, waiting for a load or a decoder, or queued.

use std::collections::HashMap;
use std::sync::Arc;

use nereid_status::{Error, Result};
use parking_lot::Mutex;

/// One model may hold this many times what is free, so that flooded models always leave some for the others.
const SHARE_OF_FREE: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// A model that holds nothing takes any one request.
    pub model_bytes: usize,
    pub total_bytes: usize,
    /// For each model, with those that wait for a slot.
    pub sequences: usize,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { model_bytes: usize::MAX, total_bytes: usize::MAX, sequences: usize::MAX }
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
}

/// One request's part. Dropping it gives that back.
pub struct Hold {
    intake: Arc<Intake>,
    model: Option<Arc<str>>,
    /// A step of a request that has been let in is spared the overall bound, or its work so far would be wasted.
    is_inner: bool,
    bytes: usize,
}

impl Intake {
    pub(crate) fn new(bounds: Bounds) -> Arc<Self> {
        Arc::new(Self { bounds, ledger: Mutex::default() })
    }

    pub(crate) fn hold(self: &Arc<Self>, model: Option<Arc<str>>, is_inner: bool) -> Hold {
        Hold { intake: Arc::clone(self), model, is_inner, bytes: 0 }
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
    pub(crate) fn sibling(&self) -> Self {
        self.intake.hold(self.model.clone(), self.is_inner)
    }

    /// Holds `bytes` from now on, if there is room for `expected`, which is no less. Shrinking never fails.
    pub(crate) fn resize(&mut self, bytes: usize, expected: usize) -> Result<()> {
        let mut ledger = self.intake.ledger.lock();
        let of_model = ledger.by_model.get(&self.model).map_or(0, |held| held - self.bytes);
        let of_all = ledger.total - self.bytes;
        if expected > self.bytes {
            self.check(expected, of_model, of_all)?;
        }
        ledger.total = of_all + bytes;
        match of_model + bytes {
            0 => ledger.by_model.remove(&self.model),
            held => ledger.by_model.insert(self.model.clone(), held),
        };
        self.bytes = bytes;
        Ok(())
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
        if self.bytes > 0 {
            drop(self.resize(0, 0));
        }
    }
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
