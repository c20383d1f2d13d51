//! Requests that arrive together wake their model's instances once, after the last is queued.
//!
//! An instance that was woken for the first would run it alone, and for a small model the wake-up is most of the cost.

use std::cell::RefCell;
use std::mem;
use std::sync::Arc;

use crate::scheduling::queue::Queue;

thread_local! {
    static GATHERING: RefCell<Option<Vec<Arc<Queue>>>> = const { RefCell::new(None) };
}

/// The queues that have been given requests, and whose instances have not been told. Dropping it tells them.
#[derive(Default)]
pub struct Wakeups(Vec<Arc<Queue>>);

impl Wakeups {
    /// `work` must not wait for a request that it submits.
    pub fn gather<T>(&mut self, work: impl FnOnce() -> T) -> T {
        /// Ends the gathering after a panic too.
        struct Gathering<'a> {
            into: &'a mut Wakeups,
            outer: Option<Vec<Arc<Queue>>>,
        }

        impl Drop for Gathering<'_> {
            fn drop(&mut self) {
                self.into.0 = GATHERING.replace(self.outer.take()).unwrap_or_default();
            }
        }

        let outer = GATHERING.replace(Some(mem::take(&mut self.0)));
        let _gathering = Gathering { into: self, outer };
        work()
    }

    pub fn send(&mut self) {
        self.0.drain(..).for_each(|queue| queue.wake_one());
    }
}

impl Drop for Wakeups {
    fn drop(&mut self) {
        self.send();
    }
}

/// Wakes an instance now, unless this thread is gathering. That one wakes the next, if it leaves any work.
pub(crate) fn wake(queue: &Arc<Queue>) {
    GATHERING.with_borrow_mut(|gathered| match gathered {
        None => queue.wake_one(),
        // It would refuse requests while its instances slept.
        Some(_) if queue.plan.policy.least_max_size().is_some() => queue.wake_one(),
        Some(queues) if queues.iter().any(|other| Arc::ptr_eq(other, queue)) => {}
        Some(queues) => queues.push(Arc::clone(queue)),
    });
}
