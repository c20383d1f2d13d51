//! Adaptive LIFO: when an overloaded queue should serve its newest requests first.
//!
//! Once callers start to give up, the oldest request is the next to be abandoned, so serving in order of arrival wastes
//! the work. A request that has waited well beyond the abandoned ones has a patient caller, and returns to first-in,
//! first-out order.

use std::time::{Duration, Instant};

/// LIFO starts after this many abandoned requests. Fewer may have nothing to do with overload.
const MIN_ABANDONED: usize = 3;

/// An abandoned request is remembered for twice its wait, and at least this long.
const MIN_RETENTION: Duration = Duration::from_secs(1);

/// Tracks recently abandoned requests, to decide whether a queue serves the newest first.
#[derive(Default)]
pub(crate) struct AdaptiveLifo {
    abandoned: usize,
    /// When the count of abandoned requests is reset.
    until: Option<Instant>,
    /// The longest wait of a recently abandoned request, and when a shorter one may replace it.
    longest: Option<(Duration, Instant)>,
}

impl AdaptiveLifo {
    /// Records a request that was abandoned after `waited`. Returns whether the queue must be ranked again, because
    /// LIFO has just begun or the wait that counted as patient proved too short.
    pub(crate) fn record(&mut self, now: Instant, waited: Duration) -> bool {
        if self.until.is_some_and(|until| until <= now) {
            *self = Self::default();
        }
        let before = self.patient_wait(now);
        let forgotten = now + MIN_RETENTION.max(2 * waited);
        self.abandoned += 1;
        self.until = self.until.max(Some(forgotten));
        self.longest = match self.longest.filter(|&(_, until)| now < until) {
            Some(longest) if waited < longest.0 * 3 / 4 => Some(longest),
            longest => Some((longest.map_or(waited, |(longest, _)| longest.max(waited)), forgotten)),
        };
        self.abandoned >= MIN_ABANDONED && before.is_none_or(|patient_wait| waited >= patient_wait)
    }

    /// While LIFO is on, the wait after which a request returns to first-in, first-out order. `None` while it is off.
    pub(crate) fn patient_wait(&self, now: Instant) -> Option<Duration> {
        let is_current = self.abandoned >= MIN_ABANDONED && self.until.is_some_and(|until| now < until);
        self.longest.filter(|_| is_current).map(|(longest, _)| longest * 3 / 2)
    }
}
