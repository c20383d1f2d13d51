//! What a queue learns from the callers who leave it.
//!
//! Once callers give up, the oldest request is the next to be abandoned, and serving in order serves nobody. So the
//! newest go first. A caller who has outwaited all the leavers has shown patience, and gets its turn back.

use std::time::{Duration, Instant};

/// Fewer may have left for reasons of their own.
const ENOUGH_DEPARTURES: usize = 3;

/// A departure is remembered for twice its wait, and at least this long.
const LEAST_MEMORY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Impatience {
    departures: usize,
    /// When they are all forgotten.
    until: Option<Instant>,
    /// The longest recent wait of a leaver, and when a shorter one may replace it.
    longest: Option<(Duration, Instant)>,
}

impl Impatience {
    /// Gives whether requests that counted as patient no longer do.
    pub(crate) fn note(&mut self, now: Instant, waited: Duration) -> bool {
        if self.until.is_some_and(|until| until <= now) {
            *self = Self::default();
        }
        let (before, forgotten) = (self.proof(now), now + LEAST_MEMORY.max(2 * waited));
        self.departures += 1;
        self.until = self.until.max(Some(forgotten));
        self.longest = match self.longest.filter(|&(_, until)| now < until) {
            Some(longest) if waited < longest.0 * 3 / 4 => Some(longest),
            longest => Some((longest.map_or(waited, |(longest, _)| longest.max(waited)), forgotten)),
        };
        self.departures >= ENOUGH_DEPARTURES && before.is_none_or(|proof| waited >= proof)
    }

    /// While callers are leaving, the wait that shows one to be patient.
    pub(crate) fn proof(&self, now: Instant) -> Option<Duration> {
        let is_current = self.departures >= ENOUGH_DEPARTURES && self.until.is_some_and(|until| now < until);
        self.longest.filter(|_| is_current).map(|(longest, _)| longest * 3 / 2)
    }
}
