//! A semaphore whose waiters are callbacks, so that waiting blocks no thread.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

type PermitCallback = Box<dyn FnOnce(Permit) + Send>;

/// Limits how many requests are in flight. Waiters get their permits in the order of arrival.
pub(super) struct Semaphore(Mutex<SemaphoreState>);

struct SemaphoreState {
    free: usize,
    waiting: VecDeque<PermitCallback>,
    /// Whether a thread is already handing out permits. This keeps a waiter that returns its permit at once from
    /// causing recursion.
    is_admitting: bool,
}

/// One permit of a semaphore. Dropping it lets the next waiter in.
pub(super) struct Permit(Arc<Semaphore>);

impl Semaphore {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(SemaphoreState { free: limit, waiting: VecDeque::new(), is_admitting: false })))
    }

    pub(super) fn acquire(self: &Arc<Self>, waiter: impl FnOnce(Permit) + Send + 'static) {
        self.change(|state| state.waiting.push_back(Box::new(waiter)));
    }

    fn change(self: &Arc<Self>, change: impl FnOnce(&mut SemaphoreState)) {
        let mut state = self.0.lock();
        change(&mut state);
        if std::mem::replace(&mut state.is_admitting, true) {
            return;
        }
        while state.free > 0
            && let Some(waiter) = state.waiting.pop_front()
        {
            state.free -= 1;
            parking_lot::MutexGuard::unlocked(&mut state, || waiter(Permit(Arc::clone(self))));
        }
        state.is_admitting = false;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.change(|state| state.free += 1);
    }
}
