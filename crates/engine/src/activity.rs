//! A counter of operations in progress, which another thread can wait on.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

/// Counts operations in progress, so that another thread can wait until there are none.
#[derive(Clone, Default)]
pub(crate) struct ActivityCounter(Arc<(Mutex<usize>, Condvar)>);

/// Counts as one operation of an [`ActivityCounter`] until it is dropped.
pub(crate) struct ActivityGuard(ActivityCounter);

impl ActivityCounter {
    pub(crate) fn begin(&self) -> ActivityGuard {
        *self.0.0.lock() += 1;
        ActivityGuard(self.clone())
    }

    pub(crate) fn wait_until_idle(&self) {
        let (count, idle) = &*self.0;
        idle.wait_while(&mut count.lock(), |count| *count > 0);
    }
}

impl ActivityGuard {
    pub(crate) fn activity(&self) -> ActivityCounter {
        self.0.clone()
    }
}

impl Drop for ActivityGuard {
    fn drop(&mut self) {
        let (count, idle) = &*self.0.0;
        let mut count = count.lock();
        *count -= 1;
        if *count == 0 {
            idle.notify_all();
        }
    }
}
