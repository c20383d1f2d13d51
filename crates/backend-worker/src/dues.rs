//! What a worker owes and since when, which is how a hang is told from a long stream. It is given the time.

use std::collections::HashMap;
use std::time::Instant;

#[derive(Default)]
pub(crate) struct Dues {
    /// Until it can take the next batch. Each streamed response starts this afresh.
    batch: Option<Instant>,
    /// A stream may last for any time, so it is due only from when its caller leaves.
    requests: HashMap<u64, Option<Instant>>,
    /// Responses that callers have yet to take, for which a model may be waiting.
    unread: usize,
}

impl Dues {
    pub(crate) fn begin_batch(&mut self, now: Instant, requests: &[u64], are_streams: bool) {
        self.batch = Some(now);
        self.requests.extend(requests.iter().map(|&id| (id, (!are_streams).then_some(now))));
    }

    pub(crate) fn end_batch(&mut self) {
        self.batch = None;
    }

    pub(crate) fn cancel(&mut self, now: Instant, request: u64) {
        self.requests.entry(request).and_modify(|since| *since = since.or(Some(now)));
    }

    pub(crate) fn end_request(&mut self, now: Instant, request: u64) {
        self.requests.remove(&request);
        self.progress(now);
    }

    pub(crate) fn progress(&mut self, now: Instant) {
        self.batch = self.batch.map(|_| now);
    }

    pub(crate) fn await_reader(&mut self) {
        self.unread += 1;
    }

    pub(crate) fn was_read(&mut self, now: Instant) {
        self.unread -= 1;
        self.progress(now);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.batch.is_none() && self.requests.is_empty()
    }

    pub(crate) fn oldest(&self) -> Option<Instant> {
        self.requests.values().flatten().copied().chain(self.batch.filter(|_| self.unread == 0)).min()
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
        let (mut dues, at) = (Dues::default(), times());
        dues.begin_batch(at[0], &[1, 2], false);
        dues.end_request(at[1], 1);
        dues.end_batch();
        dues.cancel(at[2], 2);
        assert_eq!(dues.oldest(), Some(at[0]));
        dues.end_request(at[3], 2);
        dues.cancel(at[3], 2);
        assert!(dues.is_empty());
    }

    #[test]
    fn a_stream_that_holds_its_instance_is_timed_only_while_it_is_silent_and_its_caller_waits() {
        let (mut dues, at) = (Dues::default(), times());
        dues.begin_batch(at[0], &[1], true);
        dues.progress(at[1]);
        assert_eq!(dues.oldest(), Some(at[1]));
        dues.await_reader();
        assert_eq!(dues.oldest(), None);
        dues.was_read(at[2]);
        assert_eq!(dues.oldest(), Some(at[2]));
    }

    #[test]
    fn a_stream_that_leaves_its_instance_free_is_timed_only_once_it_is_cancelled() {
        let (mut dues, at) = (Dues::default(), times());
        dues.begin_batch(at[0], &[1], true);
        dues.end_batch();
        dues.progress(at[1]);
        assert_eq!(dues.oldest(), None);
        dues.cancel(at[2], 1);
        assert_eq!(dues.oldest(), Some(at[2]));
    }
}
