//! Limits the memory of responses that their callers have not read yet.
//!
//! Past a quarter of the limit, a model whose responses would soon fill the rest meets backpressure: it waits before
//! its next batch, and the front ends drop the readers that have stalled. A response that would exceed the limit is
//! rejected.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nereid_status::{Error, Result};
use nereid_tensor::{Bytes, Tensor};
use nereid_wire::Response;
use parking_lot::Mutex;

/// Responses below this size are not counted in the response budget, which keeps them cheap. Each connection limits how
/// many of them it holds.
pub const MIN_COUNTED_RESPONSE_BYTES: usize = 16 << 10;

/// Backpressure can start once more than 1/N of the budget is used.
const BACKPRESSURE_DIVISOR: usize = 4;
/// A model meets no backpressure while the budget has room for this many of its responses, which covers its batches in
/// flight.
const RESPONSES_AHEAD: usize = 256;
/// A caller who holds more than 1/N of the budget can be a cause of backpressure.
const LARGE_SHARE_DIVISOR: usize = 32;
/// The longest that backpressure delays a batch. On an ordered stream, the unread responses may be waiting for that
/// very batch.
const MAX_WAIT: Duration = Duration::from_secs(2);
const WAIT_STEP: Duration = Duration::from_millis(2);
/// How long the budget counts as contended after a shortage. The front ends poll more often than this.
const CONTENDED_FOR: Duration = Duration::from_millis(500);

/// The memory budget for unread responses, shared by all models.
pub struct UnreadResponseBudget {
    limit: usize,
    used: AtomicUsize,
    last_shortage: Mutex<Option<Instant>>,
}

/// Bytes reserved in an [`UnreadResponseBudget`]. Dropping it releases them.
pub struct ResponseReservation {
    budget: Arc<UnreadResponseBudget>,
    bytes: usize,
}

impl UnreadResponseBudget {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0), last_shortage: Mutex::default() })
    }

    pub fn used_bytes(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Whether a response or a model was recently short of the memory that unread responses hold.
    pub fn is_contended(&self) -> bool {
        self.last_shortage.lock().is_some_and(|at| at.elapsed() < CONTENDED_FOR)
    }

    /// Whether one caller with `bytes` of unread responses can be a cause of backpressure.
    pub fn is_large_share(&self, bytes: usize) -> bool {
        bytes > self.limit / LARGE_SHARE_DIVISOR
    }

    /// Reserves bytes without checking the limit, for memory that already exists, such as the encoded form of an
    /// admitted response.
    pub fn count(self: &Arc<Self>, bytes: usize) -> ResponseReservation {
        self.used.fetch_add(bytes, Relaxed);
        ResponseReservation { budget: Arc::clone(self), bytes }
    }

    pub fn reserve(self: &Arc<Self>, bytes: usize) -> Result<ResponseReservation> {
        let limit = self.limit;
        let flag = "--max-total-response-byte-size";
        if bytes > limit {
            let problem = format!("a response of {bytes} bytes exceeds the limit of {limit}");
            return Err(Error::invalid(problem).with_help(format!("ask for less, or raise {flag}")));
        }
        let reserved =
            self.used.fetch_update(Relaxed, Relaxed, |used| used.checked_add(bytes).filter(|&sum| sum <= limit));
        if !reserved.is_ok_and(|others| !self.is_short_of_room(others, bytes)) {
            self.note_shortage();
        }
        reserved.map(|_| ResponseReservation { budget: Arc::clone(self), bytes }).map_err(|_| {
            let problem = format!("unread responses share {limit} bytes, and there is no room for {bytes} more");
            Error::unavailable(problem).with_help(format!("retry later, or raise {flag}"))
        })
    }

    /// Reserves budget for a large response, which is released when its largest output is dropped.
    pub(crate) fn admit(self: &Arc<Self>, mut response: Response) -> Result<Response> {
        let bytes = response.byte_size();
        if bytes >= MIN_COUNTED_RESPONSE_BYTES
            && let Some((_, largest)) = response.outputs.iter_mut().max_by_key(|(_, tensor)| tensor.byte_size())
        {
            let data = self.reserve(bytes)?.attach(largest.data().clone());
            *largest = Tensor::new(largest.datatype(), largest.shape(), data)?;
        }
        Ok(response)
    }

    fn is_short_of_room(&self, used: usize, response_bytes: usize) -> bool {
        used > self.limit / BACKPRESSURE_DIVISOR
            && response_bytes.saturating_mul(RESPONSES_AHEAD) > self.limit.saturating_sub(used)
    }

    /// Applies backpressure: blocks an instance while the budget is short of room for responses of `response_bytes` and
    /// `has_work` says that requests are queued.
    pub(crate) fn wait_for_readers(&self, response_bytes: usize, has_work: impl Fn() -> bool) {
        let mut since = None;
        while self.is_short_of_room(self.used_bytes(), response_bytes)
            && since.get_or_insert_with(Instant::now).elapsed() < MAX_WAIT
            && has_work()
        {
            self.note_shortage();
            sleep(WAIT_STEP);
        }
    }

    fn note_shortage(&self) {
        *self.last_shortage.lock() = Some(Instant::now());
    }
}

impl ResponseReservation {
    /// Ties the reservation to `data`, so that it is released when the last slice of the returned bytes is dropped.
    pub fn attach(self, data: Bytes) -> Bytes {
        Bytes::from_owner(BytesWithReservation { data, _reservation: self })
    }
}

impl Drop for ResponseReservation {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}

struct BytesWithReservation {
    data: Bytes,
    _reservation: ResponseReservation,
}

impl AsRef<[u8]> for BytesWithReservation {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

#[cfg(test)]
mod tests {
    use nereid_status::ErrorCode;

    use super::*;

    #[test]
    fn room_returns_with_the_last_slice() {
        let budget = UnreadResponseBudget::new(100);
        let slice = budget.reserve(80).unwrap().attach(Bytes::from_static(b"ab")).slice(1..);
        assert!(!budget.is_contended());
        assert!(budget.reserve(21).is_err_and(|error| error.code == ErrorCode::Unavailable));
        assert!(budget.reserve(101).is_err_and(|error| error.code == ErrorCode::InvalidArgument));
        drop(slice);
        assert!(budget.reserve(100).is_ok());
    }

    #[test]
    fn one_large_unread_response_holds_back_only_other_large_ones() {
        let budget = UnreadResponseBudget::new(64 << 20);
        let _unread = budget.reserve(30 << 20).unwrap();
        drop(budget.reserve(24 << 10).unwrap());
        budget.wait_for_readers(24 << 10, || true);
        assert!(!budget.is_contended());
        drop(budget.reserve(4 << 20).unwrap());
        assert!(budget.is_contended());
    }
}
