//! Cancellation of a batch that a runtime has begun.

use std::fmt;
use std::sync::Arc;

use nereid_status::{Error, Result};
use parking_lot::Mutex;

use crate::CancelCallback;

/// A signal to end one batch early. Clones share it. A runtime that cannot stop may ignore it.
#[derive(Clone, Default)]
pub struct BatchStopSignal(Arc<Mutex<StopSignalState>>);

#[derive(Default)]
struct StopSignalState {
    is_requested: bool,
    condition: Option<Box<dyn Fn() -> bool + Send>>,
    hooks: Vec<CancelCallback>,
}

impl BatchStopSignal {
    /// Requests the stop. The hooks run under the lock, so that none fires after [`BatchStopSignal::interruptible`] has
    /// returned.
    pub fn request(&self) {
        let mut state = self.0.lock();
        state.is_requested = true;
        state.hooks.drain(..).for_each(|hook| hook());
    }

    /// Makes [`BatchStopSignal::poll`] request the stop once `condition` holds.
    pub fn request_when(&self, condition: impl Fn() -> bool + Send + 'static) {
        self.0.lock().condition = Some(Box::new(condition));
    }

    pub fn poll(&self) {
        let is_due = self.0.lock().condition.as_ref().is_some_and(|condition| condition());
        if is_due {
            self.request();
        }
    }

    /// Fails with `CANCELLED` once the stop is requested.
    pub fn check(&self) -> Result<()> {
        if self.0.lock().is_requested { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// `hook` runs on any thread when the stop is requested, at once if it has been. It must not wait.
    pub fn on_request(&self, hook: CancelCallback) {
        let mut state = self.0.lock();
        if state.is_requested { hook() } else { state.hooks.push(hook) }
    }

    /// Calls `interrupt` if the stop is requested before `run` returns, and never afterwards.
    pub fn interruptible<T>(&self, interrupt: impl FnOnce() + Send + 'static, run: impl FnOnce() -> T) -> T {
        self.on_request(Box::new(interrupt));
        let result = run();
        self.0.lock().hooks.clear();
        result
    }
}

impl fmt::Debug for BatchStopSignal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Stop").finish_non_exhaustive()
    }
}
