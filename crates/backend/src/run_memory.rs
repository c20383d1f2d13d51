//! The limit on the host memory that all the runs of a process take together, whatever their runtimes.
//!
//! A runtime that allocates on the thread that calls it counts through [`ThreadMemoryAccount`], and the others through
//! [`RunMemoryLimit`](crate::RunMemoryLimit).

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nereid_status::{Error, Result};

use crate::cores::process_count;

/// A run may take this much without being refused.
pub(crate) const SMALL_RUN_BYTES: usize = 4 << 20;

static RESERVED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A part of the memory that all runs share.
#[derive(Clone, Copy)]
pub(crate) struct MemoryReservation(usize);

impl MemoryReservation {
    pub(crate) const EMPTY: Self = Self(0);

    /// Returns false if growing to `bytes` would exceed `limit`. Shrinking never fails, and a small size does not touch
    /// the shared total.
    pub(crate) fn resize(&mut self, bytes: usize, limit: usize) -> bool {
        let wanted = if bytes > SMALL_RUN_BYTES { bytes } else { 0 };
        let change = |all: usize| (all - self.0).checked_add(wanted).filter(|&all| wanted < self.0 || all <= limit);
        let has_room = wanted == self.0 || RESERVED_BYTES.fetch_update(Relaxed, Relaxed, change).is_ok();
        if has_room {
            self.0 = wanted;
        }
        has_room
    }
}

/// This process's share of `limit`. The worker processes of an isolated model divide the limit between them.
pub(crate) fn own_share(limit: usize) -> usize {
    limit / process_count()
}

/// The error for a run that was refused when it needed `bytes`. `limit` is this process's share.
pub(crate) fn refusal(bytes: usize, limit: usize) -> Error {
    let scope = match process_count() {
        1 => String::new(),
        count => format!(" in each of the model's {count} processes"),
    };
    if bytes > limit {
        Error::invalid(format!("the run needs at least {bytes} bytes of memory, and the limit is {limit}{scope}"))
            .with_help("ask for less, or raise --max-total-run-byte-size")
    } else {
        Error::unavailable(format!(
            "all runs share {limit} bytes of memory{scope}, and there is no room for {bytes} more"
        ))
        .with_help("retry later, or raise --max-total-run-byte-size")
    }
}

/// Counts the memory of the run on the calling thread. Other threads are neither counted nor refused.
#[derive(Clone, Copy)]
pub struct ThreadMemoryAccount {
    limit: usize,
    used: usize,
    reservation: MemoryReservation,
    /// If an allocation was refused, the bytes that the run would have held with it.
    refused: Option<usize>,
}

thread_local! {
    static ACCOUNT: Cell<Option<ThreadMemoryAccount>> = const { Cell::new(None) };
}

impl ThreadMemoryAccount {
    /// Calls `run`, which fails if its memory and that of the other runs would pass `limit`.
    pub fn bounded<T>(limit: usize, run: impl FnOnce() -> Result<T>) -> Result<T> {
        let limit = own_share(limit);
        ACCOUNT.set(Some(Self { limit, used: 0, reservation: MemoryReservation::EMPTY, refused: None }));
        let outcome = run();
        let Some(mut ended) = ACCOUNT.take() else { return outcome };
        ended.reservation.resize(0, limit);
        outcome.map_err(|error| ended.refused.map_or(error, |bytes| refusal(bytes, limit)))
    }

    /// Counts an allocation on this thread. Returns false if it would exceed the limit.
    pub fn charge(bytes: usize) -> bool {
        Self::change(|used| used.saturating_add(bytes))
    }

    pub fn credit(bytes: usize) {
        Self::change(|used| used.saturating_sub(bytes));
    }

    fn change(change: impl FnOnce(usize) -> usize) -> bool {
        let Some(mut account) = ACCOUNT.get() else { return true };
        let used = change(account.used);
        let has_room = account.reservation.resize(used, account.limit);
        if has_room {
            account.used = used;
        } else {
            account.refused = Some(used);
        }
        ACCOUNT.set(Some(account));
        has_room
    }
}
