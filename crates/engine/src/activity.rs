//! A counter of operations in progress, which another thread can wait on.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

/// Counts what is under way, for whoever must wait until nothing is.
#[derive(Clone, Default)]
pub(crate) struct Activity(Arc<(Mutex<usize>, Condvar)>);

pub(crate) struct Active(Activity);

impl Activity {
    pub(crate) fn begin(&self) -> Active {
        *self.0.0.lock() += 1;
        Active(self.clone())
    }

    pub(crate) fn wait_until_idle(&self) {
        let (count, idle) = &*self.0;
        idle.wait_while(&mut count.lock(), |count| *count > 0);
    }
}

impl Active {
    pub(crate) fn activity(&self) -> Activity {
        self.0.clone()
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        let (count, idle) = &*self.0.0;
        let mut count = count.lock();
        *count -= 1;
        if *count == 0 {
            idle.notify_all();
        }
    }
}
