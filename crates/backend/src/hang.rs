//! Decides when an unresponsive instance is reported, and when it is replaced. The caller supplies the time.

use std::time::{Duration, Instant};

/// An instance is overdue after this long, or after half of its limit if that is sooner.
const OVERDUE_AFTER: Duration = Duration::from_secs(45);

#[derive(Debug, PartialEq)]
pub enum HangSeverity {
    /// The instance is slow to respond. Holds a line for the log, and comes once for each overdue response.
    Overdue(String),
    /// The instance has reached the hang timeout, and should be replaced.
    Hung,
}

/// Applies the hang timeout to one instance. In each method, `since` is the start of the instance's oldest pending
/// work, or `None` if it is idle.
#[derive(Clone, Copy)]
pub struct HangDetector {
    limit: Duration,
    reported: Option<Instant>,
}

impl HangDetector {
    pub fn new(limit: Duration) -> Self {
        Self { limit, reported: None }
    }

    pub fn limit(&self) -> Duration {
        self.limit
    }

    pub fn check(&mut self, since: Option<Instant>, now: Instant) -> Option<HangSeverity> {
        let waited = now - since.filter(|_| self.is_overdue(since, now))?;
        if waited >= self.limit {
            return Some(HangSeverity::Hung);
        }
        let is_first_report = std::mem::replace(&mut self.reported, since) != since;
        is_first_report.then(|| {
            let seconds = waited.as_secs_f32();
            let limit = self.limit.as_secs();
            HangSeverity::Overdue(format!(
                "an instance has not answered for {seconds:.1} s, and may be hung; \
                 its limit is {limit} s (nereid.hang_timeout_seconds)"
            ))
        })
    }

    /// When to call `check` next. Work that begins meanwhile is not overdue before then, so nothing needs to wake the
    /// caller.
    pub fn next_check(&self, since: Option<Instant>, now: Instant) -> Instant {
        let began = since.unwrap_or(now);
        if self.is_overdue(since, now) {
            (began + self.limit).min(now + self.overdue_after())
        } else {
            began + self.overdue_after()
        }
    }

    pub fn is_overdue(&self, since: Option<Instant>, now: Instant) -> bool {
        since.is_some_and(|since| now - since >= self.overdue_after())
    }

    /// Why a model is not ready, if all its instances are overdue.
    pub fn why_not_ready(&self) -> String {
        format!("no instance of the model has answered for {:?}; the server's log says more", self.overdue_after())
    }

    /// The words that follow a verb such as "was killed" in a message about a hung instance.
    pub fn as_hung(&self) -> String {
        format!("as hung (nereid.hang_timeout_seconds is {})", self.limit.as_secs())
    }

    fn overdue_after(&self) -> Duration {
        OVERDUE_AFTER.min(self.limit / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second of each alert, and whether it is `Hung`, for work that is pending from second 10 on.
    fn alerts(limit: u64) -> Vec<(u64, bool)> {
        let start = Instant::now();
        let began = start + Duration::from_secs(10);
        let mut detector = HangDetector::new(Duration::from_secs(limit));
        let mut now = start;
        let mut seen: Vec<(u64, bool)> = Vec::new();
        while seen.last().is_none_or(|&(_, is_hung)| !is_hung) {
            let since = (now >= began).then_some(began);
            seen.extend(detector.check(since, now).map(|alert| ((now - start).as_secs(), alert == HangSeverity::Hung)));
            now = detector.next_check(since, now);
        }
        seen
    }

    #[test]
    fn a_hang_is_reported_once_within_a_minute_and_ends_at_its_limit() {
        assert_eq!(alerts(3600), [(55, false), (3610, true)]);
        assert_eq!(alerts(300), [(55, false), (310, true)]);
        assert_eq!(alerts(8), [(14, false), (18, true)]);
    }
}
