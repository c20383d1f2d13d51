//! Limits how many requests a step has under way. The others wait their turn, holding no thread.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

type Waiter = Box<dyn FnOnce(Pass) + Send>;

pub(super) struct Gate(Mutex<State>);

struct State {
    free: usize,
    waiting: VecDeque<Waiter>,
    /// Whether a thread is letting waiters in. One that gives its pass straight back must not deepen the stack.
    is_admitting: bool,
}

/// Dropping it lets the next in.
pub(super) struct Pass(Arc<Gate>);

impl Gate {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State { free: limit, waiting: VecDeque::new(), is_admitting: false })))
    }

    pub(super) fn enter(self: &Arc<Self>, waiter: impl FnOnce(Pass) + Send + 'static) {
        self.change(|state| state.waiting.push_back(Box::new(waiter)));
    }

    fn change(self: &Arc<Self>, change: impl FnOnce(&mut State)) {
        let mut state = self.0.lock();
        change(&mut state);
        if std::mem::replace(&mut state.is_admitting, true) {
            return;
        }
        while state.free > 0
            && let Some(waiter) = state.waiting.pop_front()
        {
            state.free -= 1;
            parking_lot::MutexGuard::unlocked(&mut state, || waiter(Pass(Arc::clone(self))));
        }
        state.is_admitting = false;
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.0.change(|state| state.free += 1);
    }
}
