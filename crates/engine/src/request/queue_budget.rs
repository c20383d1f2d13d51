//! Admission control by memory. It counts the bytes of requests that have not started: those being read, waiting for a
//! load or a decoder, or queued.
//!
//! A request that is still being uploaded loses its reservation if its sender stalls and another request needs the
//! bytes.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use nereid_backend::CancelCallback;
use nereid_status::{Error, Result};
use parking_lot::Mutex;

/// One model may reserve at most this multiple of the bytes that are still free, so that flooded models always leave
/// some for the others.
const MAX_MULTIPLE_OF_FREE: usize = 3;

/// An upload has stalled if it grows by less than 1/[`PROGRESS_DIVISOR`] of its size in this time, so that a trickle
/// does not count as progress.
const STALL_TIME: Duration = Duration::from_millis(500);
const PROGRESS_DIVISOR: usize = 200;

/// The limits on the memory and the sequences that callers can make the engine hold.
#[derive(Clone, Copy, Debug)]
pub struct AdmissionLimits {
    /// The most bytes of waiting requests for one model. A model with none waiting accepts one request above this
    /// limit.
    pub model_bytes: usize,
    /// The most bytes of waiting requests for all models together.
    pub total_bytes: usize,
    /// The most open sequences for each model, including those that wait for a slot.
    pub sequences: usize,
    /// The most bytes of responses that callers have not read yet, for all models together.
    pub response_bytes: usize,
}

impl Default for AdmissionLimits {
    fn default() -> Self {
        Self { model_bytes: usize::MAX, total_bytes: usize::MAX, sequences: usize::MAX, response_bytes: usize::MAX }
    }
}

/// The memory budget that the waiting requests of all models share.
pub(crate) struct QueueBudget {
    pub(crate) bounds: AdmissionLimits,
    usage: Mutex<QueueMemoryUsage>,
}

/// The bytes that are currently reserved in the queue budget.
#[derive(Default)]
struct QueueMemoryUsage {
    total: usize,
    /// Reserved bytes by model name, with `None` for requests that have not named their model. Callers choose the
    /// names, so an entry is removed when it reaches 0.
    by_model: HashMap<Option<Arc<str>>, usize>,
    uploads: HashMap<u64, UploadReservation>,
    last_upload: u64,
}

/// The reservation of a request that is still being uploaded, which can be revoked.
struct UploadReservation {
    model: Option<Arc<str>>,
    bytes: usize,
    /// When the upload last made progress, and its size then.
    progress: (Instant, usize),
    on_revoke: CancelCallback,
}

impl QueueMemoryUsage {
    fn held_by(&self, model: &Option<Arc<str>>) -> usize {
        self.by_model.get(model).copied().unwrap_or(0)
    }

    fn change(&mut self, model: &Option<Arc<str>>, from: usize, to: usize) {
        self.total = self.total - from + to;
        match self.by_model.get_mut(model) {
            Some(held) if *held + to == from => _ = self.by_model.remove(model),
            Some(held) => *held = *held - from + to,
            None if to > 0 => _ = self.by_model.insert(model.clone(), to),
            None => {}
        }
    }
}

/// The bytes that one request has reserved in the queue budget. Dropping it releases them.
pub struct QueueMemoryReservation {
    queue_budget: Arc<QueueBudget>,
    model: Option<Arc<str>>,
    /// Whether a model made this request. Such a request is exempt from the total limit, since rejecting it would waste
    /// the work already done for its client.
    is_internal: bool,
    bytes: usize,
    /// The key of this reservation among the uploads, while it is one. If the key is missing there, it has been
    /// revoked.
    upload: Option<u64>,
}

impl QueueBudget {
    pub(crate) fn new(bounds: AdmissionLimits) -> Arc<Self> {
        Arc::new(Self { bounds, usage: Mutex::default() })
    }

    pub(crate) fn new_reservation(
        self: &Arc<Self>,
        model: Option<Arc<str>>,
        is_internal: bool,
    ) -> QueueMemoryReservation {
        QueueMemoryReservation { queue_budget: Arc::clone(self), model, is_internal, bytes: 0, upload: None }
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.usage.lock().total
    }
}

impl QueueMemoryReservation {
    pub(crate) fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// Creates an empty reservation for the same model and caller.
    pub fn sibling(&self) -> Self {
        self.queue_budget.new_reservation(self.model.clone(), self.is_internal)
    }

    /// Marks the request as being uploaded, so that its reservation may be revoked if it stalls. `on_revoke` is then
    /// called, on any thread, and should free the memory.
    pub fn begin_upload(&mut self, on_revoke: CancelCallback) {
        if self.upload.is_some() {
            return;
        }
        let mut usage = self.queue_budget.usage.lock();
        let bytes = self.bytes;
        usage.last_upload += 1;
        let upload =
            UploadReservation { model: self.model.clone(), bytes, progress: (Instant::now(), bytes), on_revoke };
        let key = *self.upload.insert(usage.last_upload);
        usage.uploads.insert(key, upload);
    }

    /// Marks the upload as complete, so that the reservation can no longer be revoked. If it already was, this fails
    /// and leaves it empty.
    pub fn end_upload(&mut self) -> Result<()> {
        let Some(key) = self.upload.take() else { return Ok(()) };
        if self.queue_budget.usage.lock().uploads.remove(&key).is_some() {
            return Ok(());
        }
        self.bytes = 0;
        Err(revoked())
    }

    /// Sets the reservation to `bytes`, if the budget has room for `expected`, which is at least `bytes`. Shrinking
    /// fails only for an upload that has been revoked.
    pub(crate) fn resize(&mut self, bytes: usize, expected: usize) -> Result<()> {
        let mut usage = self.queue_budget.usage.lock();
        if self.upload.is_some_and(|key| !usage.uploads.contains_key(&key)) {
            return Err(revoked());
        }
        let mut hooks = Vec::new();
        if expected > self.bytes
            && let Err(refusal) =
                self.check(expected, usage.held_by(&self.model) - self.bytes, usage.total - self.bytes)
        {
            hooks = self.revoke_stalled(&mut usage, expected, Instant::now()).ok_or(refusal)?;
        }
        usage.change(&self.model, self.bytes, bytes);
        self.bytes = bytes;
        if let Some(upload) = self.upload.and_then(|key| usage.uploads.get_mut(&key)) {
            upload.bytes = bytes;
            if bytes.abs_diff(upload.progress.1) > bytes / PROGRESS_DIVISOR {
                upload.progress = (Instant::now(), bytes);
            }
        }
        drop(usage);
        hooks.into_iter().for_each(|hook| hook());
        Ok(())
    }

    /// Makes room for `bytes` by revoking stalled uploads, and returns their hooks. It revokes none unless that frees
    /// enough.
    fn revoke_stalled(&self, usage: &mut QueueMemoryUsage, bytes: usize, now: Instant) -> Option<Vec<CancelCallback>> {
        let is_stalled = |&(&key, upload): &(&u64, &UploadReservation)| {
            Some(key) != self.upload && upload.bytes > 0 && now - upload.progress.0 >= STALL_TIME
        };
        let mut stalled: Vec<_> = usage.uploads.iter().filter(is_stalled).collect();
        // Uploads for the same model come first, since they free bytes under both limits.
        stalled.sort_by_key(|(_, upload)| Reverse((upload.model == self.model, upload.bytes)));
        let mut of_model = usage.held_by(&self.model) - self.bytes;
        let mut of_all = usage.total - self.bytes;
        let last = stalled.iter().position(|(_, upload)| {
            of_model -= if upload.model == self.model { upload.bytes } else { 0 };
            of_all -= upload.bytes;
            self.check(bytes, of_model, of_all).is_ok()
        })?;
        let keys: Vec<u64> = stalled[..=last].iter().map(|&(&key, _)| key).collect();
        let revoke = |key| {
            let upload = usage.uploads.remove(&key)?;
            usage.change(&upload.model, upload.bytes, 0);
            Some(upload.on_revoke)
        };
        keys.into_iter().map(revoke).collect()
    }

    /// Checks that `bytes` more fit the limits. `of_model` and `of_all` are the bytes that other requests have
    /// reserved, for this model and in total.
    fn check(&self, bytes: usize, of_model: usize, of_all: usize) -> Result<()> {
        let AdmissionLimits { model_bytes, total_bytes, .. } = self.queue_budget.bounds;
        let free = total_bytes.checked_sub(of_all.saturating_add(bytes));
        match &self.model {
            Some(model) if of_model > 0 && of_model.saturating_add(bytes) > model_bytes => {
                let problem = format!("model '{model:.200}' queues at most {model_bytes} bytes");
                Err(queue_full(&problem, "retry later, or raise --max-queue-byte-size"))
            }
            _ if self.is_internal || free.is_some_and(|free| of_model / MAX_MULTIPLE_OF_FREE <= free) => Ok(()),
            _ => {
                let problem = format!("all models share {total_bytes} bytes, and there is no room for {bytes} more");
                let advice = if bytes > total_bytes { "send less" } else { "retry later" };
                Err(queue_full(&problem, &format!("{advice}, or raise --max-total-queue-byte-size")))
            }
        }
    }
}

impl Drop for QueueMemoryReservation {
    fn drop(&mut self) {
        drop(self.end_upload());
        if self.bytes > 0 {
            drop(self.resize(0, 0));
        }
    }
}

fn revoked() -> Error {
    queue_full("the request stalled as it was sent, and others needed its room", "send it again")
}

/// The reason of a [`queue_full`] error.
pub(crate) const QUEUE_FULL: &str = "queue-full";

/// The error for a request that admission control rejected. Its opening words tell clients that the request never ran.
pub(crate) fn queue_full(problem: &str, help: &str) -> Error {
    Error::unavailable(format!("Exceeds maximum queue size: {problem}")).with_reason(QUEUE_FULL).with_help(help)
}

#[cfg(test)]
mod tests {
    use std::iter;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn queue_budget(model_bytes: usize, total_bytes: usize) -> Arc<QueueBudget> {
        QueueBudget::new(AdmissionLimits { model_bytes, total_bytes, ..AdmissionLimits::default() })
    }

    fn take(queue_budget: &Arc<QueueBudget>, model: &str, bytes: usize) -> Result<QueueMemoryReservation> {
        let mut reservation = queue_budget.new_reservation(Some(model.into()), false);
        reservation.resize(bytes, bytes).map(|()| reservation)
    }

    #[test]
    fn a_lone_request_may_pass_its_models_bound_but_not_the_overall_one() {
        let queue_budget = queue_budget(5, 100);
        let lone = take(&queue_budget, "a", 100).unwrap();
        assert!(
            take(&queue_budget, "a", 1)
                .is_err_and(|error| error.help() == Some("retry later, or raise --max-queue-byte-size"))
        );
        drop(lone);
        assert!(
            take(&queue_budget, "a", 101)
                .is_err_and(|error| error.help() == Some("send less, or raise --max-total-queue-byte-size"))
        );
    }

    #[test]
    fn flooded_models_leave_room_for_another() {
        let queue_budget = queue_budget(usize::MAX, 10_000);
        let flood = |model| iter::from_fn(|| take(&queue_budget, model, 10).ok()).collect::<Vec<_>>();
        let [first, _second] = ["a", "b"].map(flood);
        assert_eq!(first.len(), 750);
        assert!(take(&queue_budget, "quiet", 500).is_ok());
    }

    #[test]
    fn only_stalled_uploads_are_revoked_and_only_if_that_frees_enough() {
        let queue_budget = queue_budget(usize::MAX, 1000);
        let mut uploads = [500, 200].map(|bytes| {
            let mut reservation = queue_budget.new_reservation(None, false);
            reservation.begin_upload(Box::new(|| {}));
            reservation.resize(bytes, bytes).map(|()| reservation).unwrap()
        });
        let revoked = |bytes, now| {
            let hooks = queue_budget.new_reservation(Some("a".into()), false).revoke_stalled(
                &mut queue_budget.usage.lock(),
                bytes,
                now,
            );
            hooks.map(|hooks| hooks.len())
        };
        let began = queue_budget.usage.lock().uploads[&1].progress.0;
        let later = Instant::now() + STALL_TIME;
        uploads[0].resize(501, 501).unwrap();
        assert_eq!(queue_budget.usage.lock().uploads[&1].progress.0, began, "a trickle is no progress");
        assert_eq!([revoked(500, began), revoked(1001, later), revoked(500, later)], [None, None, Some(1)]);
        assert!(uploads[0].resize(502, 502).is_err() && uploads[1].end_upload().is_ok());
        assert_eq!(queue_budget.held_bytes(), 200);
        drop(uploads);
        assert_eq!(queue_budget.held_bytes(), 0);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_bounds_hold_and_nothing_leaks(changes in proptest::collection::vec((0..12_usize, 0..400_usize), 0..200)) {
            let queue_budget = queue_budget(500, 1000);
            let mut reservations: Vec<_> = (0..12).map(|index| queue_budget.new_reservation(Some((index % 3).to_string().into()), false)).collect();
            for (index, bytes) in changes {
                drop(reservations[index].resize(bytes, bytes));
                let held = |first: usize| reservations.iter().skip(first).step_by(3).map(|reservation| reservation.bytes).sum::<usize>();
                prop_assert!((0..3).all(|model| held(model) <= 500));
                prop_assert_eq!(queue_budget.held_bytes(), held(0) + held(1) + held(2));
                prop_assert!(queue_budget.held_bytes() <= 1000);
            }
            drop(reservations);
            let usage = queue_budget.usage.lock();
            prop_assert_eq!((usage.total, usage.by_model.len()), (0, 0));
        }
    }
}
