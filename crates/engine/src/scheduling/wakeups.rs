//! Defers wake-ups, so that requests that arrive together wake their model's instances once, after the last is queued.
//!
//! An instance that was woken for the first request would run it alone, and for a small model the wake-up is most of
//! the cost.

use std::cell::RefCell;
use std::mem;
use std::sync::Arc;

use crate::scheduling::queue::ModelQueue;

thread_local! {
    static DEFERRED: RefCell<Option<Vec<Arc<ModelQueue>>>> = const { RefCell::new(None) };
}

/// The queues that have received requests and whose instances have not been woken yet. Dropping it wakes them.
#[derive(Default)]
pub struct DeferredWakeups(Vec<Arc<ModelQueue>>);

impl DeferredWakeups {
    /// Runs `submit`, and collects the wake-ups that it causes on this thread instead of sending them. `submit` must
    /// not wait for a request that it submits.
    pub fn defer<T>(&mut self, submit: impl FnOnce() -> T) -> T {
        /// Stops collecting wake-ups when dropped, so after a panic too.
        struct DeferWakeupsGuard<'a> {
            into: &'a mut DeferredWakeups,
            outer: Option<Vec<Arc<ModelQueue>>>,
        }

        impl Drop for DeferWakeupsGuard<'_> {
            fn drop(&mut self) {
                self.into.0 = DEFERRED.replace(self.outer.take()).unwrap_or_default();
            }
        }

        let outer = DEFERRED.replace(Some(mem::take(&mut self.0)));
        let _guard = DeferWakeupsGuard { into: self, outer };
        submit()
    }

    pub fn send(&mut self) {
        self.0.drain(..).for_each(|queue| queue.wake_one());
    }
}

impl Drop for DeferredWakeups {
    fn drop(&mut self) {
        self.send();
    }
}

/// Wakes one instance now, unless this thread is deferring wake-ups. That instance wakes the next if it leaves requests
/// queued.
pub(crate) fn wake(queue: &Arc<ModelQueue>) {
    DEFERRED.with_borrow_mut(|deferred| match deferred {
        None => queue.wake_one(),
        // A queue with a size limit is woken at once, or it could fill up and reject requests while its instances
        // sleep.
        Some(_) if queue.plan.policy.smallest_queue_limit().is_some() => queue.wake_one(),
        Some(queues) if queues.iter().any(|other| Arc::ptr_eq(other, queue)) => {}
        Some(queues) => queues.push(Arc::clone(queue)),
    });
}
