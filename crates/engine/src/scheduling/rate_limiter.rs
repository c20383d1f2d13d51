//! The rate limiter: the arbiter, with the lock and the waiting that it leaves to its caller.

use std::sync::Arc;

use nereid_sched::{Arbiter, Claim, Need, SeatId, Shortage};
use nereid_status::{Error, Result};
use parking_lot::{Condvar, Mutex};

pub(crate) struct Limiter {
    arbiter: Mutex<Arbiter>,
    changed: Condvar,
}

impl Limiter {
    pub(crate) fn new(supplies: Vec<Need>) -> Arc<Self> {
        Arc::new(Self { arbiter: Mutex::new(Arbiter::new(supplies)), changed: Condvar::new() })
    }

    pub(crate) fn seat(self: &Arc<Self>, claim: Claim) -> Result<Seat> {
        let id = self.change(|arbiter| arbiter.join(claim)).map_err(|Shortage { need, supply }| {
            Error::invalid(format!(
                "an instance needs {} of resource '{}', but there are {supply}; raise it with --rate-limit-resource",
                need.count, need.resource.name
            ))
        })?;
        Ok(Seat { limiter: Arc::clone(self), id })
    }

    fn change<T>(&self, change: impl FnOnce(&mut Arbiter) -> T) -> T {
        let result = change(&mut self.arbiter.lock());
        self.changed.notify_all();
        result
    }
}

/// One instance's place at the limiter.
pub(crate) struct Seat {
    limiter: Arc<Limiter>,
    id: SeatId,
}

impl Seat {
    /// Asks for a turn, and gives whether it has come.
    pub(crate) fn request(&self) -> bool {
        self.limiter.change(|arbiter| arbiter.request(self.id))
    }

    pub(crate) fn wait(&self) {
        self.limiter.changed.wait_while(&mut self.limiter.arbiter.lock(), |arbiter| !arbiter.request(self.id));
    }

    pub(crate) fn release(&self, wants_more: bool) {
        self.limiter.change(|arbiter| arbiter.release(self.id, wants_more));
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.limiter.change(|arbiter| arbiter.leave(self.id));
    }
}
