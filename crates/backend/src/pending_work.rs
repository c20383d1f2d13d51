//! Tracks the responses that a worker process or a JavaScript thread has yet to give, which tells a hang from a long
//! stream. The caller supplies the time.

use std::collections::HashMap;
use std::time::Instant;

/// The unfinished batch and requests of one instance, and since when each has been awaited.
#[derive(Default)]
pub struct PendingWorkTimes {
    /// Since when the instance has been busy with its batch. Each streamed response resets this.
    batch: Option<Instant>,
    /// Since when each request has been awaited. A stream may last any time, so it is timed only once it is cancelled.
    requests: HashMap<u64, Option<Instant>>,
    /// How many streamed responses callers have yet to read. The model may be waiting for them (backpressure).
    unread: usize,
    last_response: Option<Instant>,
}

impl PendingWorkTimes {
    pub fn begin_batch(&mut self, now: Instant, requests: &[u64], are_streams: bool) {
        self.batch = Some(now);
        self.requests.extend(requests.iter().map(|&id| (id, (!are_streams).then_some(now))));
    }

    pub fn end_batch(&mut self) {
        self.batch = None;
    }

    pub fn cancel(&mut self, now: Instant, request: u64) {
        self.requests.entry(request).and_modify(|since| *since = since.or(Some(now)));
    }

    pub fn end_request(&mut self, now: Instant, request: u64) {
        self.requests.remove(&request);
        self.progress(now);
    }

    pub fn progress(&mut self, now: Instant) {
        self.last_response = Some(now);
        self.batch = self.batch.map(|_| now);
    }

    pub fn await_reader(&mut self) {
        self.unread += 1;
    }

    pub fn was_read(&mut self, now: Instant) {
        self.unread -= 1;
        self.progress(now);
    }

    pub fn is_empty(&self) -> bool {
        self.batch.is_none() && self.requests.is_empty()
    }

    pub fn oldest(&self) -> Option<Instant> {
        self.requests.values().flatten().copied().chain(self.batch.filter(|_| self.unread == 0)).min()
    }

    /// Since when the instance has had work pending and sent no response. One that answers other requests is not
    /// silent.
    pub fn silent_since(&self) -> Option<Instant> {
        self.oldest().map(|oldest| self.last_response.map_or(oldest, |last| last.max(oldest)))
    }

    /// The requests that have been awaited since `time` or earlier. If the batch has, that is all of them.
    pub fn due_by(&self, time: Instant) -> Vec<u64> {
        let is_due = |since: Option<Instant>| since.is_some_and(|since| since <= time);
        let is_batch_due = self.unread == 0 && is_due(self.batch);
        self.requests.iter().filter(|&(_, &since)| is_batch_due || is_due(since)).map(|(&id, _)| id).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn times() -> [Instant; 4] {
        let start = Instant::now();
        [0, 1, 2, 3].map(|seconds| start + Duration::from_secs(seconds))
    }

    #[test]
    fn a_request_is_due_until_it_is_answered_whatever_its_neighbours_do() {
        let mut pending = PendingWorkTimes::default();
        let at = times();
        pending.begin_batch(at[0], &[1, 2], false);
        pending.end_request(at[1], 1);
        pending.end_batch();
        pending.cancel(at[2], 2);
        assert_eq!((pending.oldest(), pending.silent_since()), (Some(at[0]), Some(at[1])));
        pending.end_request(at[3], 2);
        pending.cancel(at[3], 2);
        assert!(pending.is_empty());
    }

    #[test]
    fn a_stream_that_holds_its_instance_is_timed_only_while_it_is_silent_and_its_caller_waits() {
        let mut pending = PendingWorkTimes::default();
        let at = times();
        pending.begin_batch(at[0], &[1], true);
        pending.progress(at[1]);
        assert_eq!(pending.oldest(), Some(at[1]));
        pending.await_reader();
        assert_eq!(pending.oldest(), None);
        pending.was_read(at[2]);
        assert_eq!(pending.oldest(), Some(at[2]));
    }

    #[test]
    fn a_stream_that_leaves_its_instance_free_is_timed_only_once_it_is_cancelled() {
        let mut pending = PendingWorkTimes::default();
        let at = times();
        pending.begin_batch(at[0], &[1], true);
        pending.end_batch();
        pending.progress(at[1]);
        assert_eq!(pending.oldest(), None);
        pending.cancel(at[2], 1);
        assert_eq!(pending.oldest(), Some(at[2]));
    }
}
