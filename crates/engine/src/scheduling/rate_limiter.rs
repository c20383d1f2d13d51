//! The rate limiter: the resource arbiter of `nereid_sched`, with the lock and the waiting that it leaves to its user.

use std::sync::Arc;

use nereid_sched::{ClaimId, ResourceAmount, ResourceArbiter, ResourceClaim, ResourceShortageError};
use nereid_status::{Error, Result};
use parking_lot::{Condvar, Mutex};

pub(crate) struct RateLimiter {
    arbiter: Mutex<ResourceArbiter>,
    changed: Condvar,
}

impl RateLimiter {
    pub(crate) fn new(supplies: Vec<ResourceAmount>) -> Arc<Self> {
        Arc::new(Self { arbiter: Mutex::new(ResourceArbiter::new(supplies)), changed: Condvar::new() })
    }

    pub(crate) fn register(self: &Arc<Self>, claim: ResourceClaim) -> Result<RateLimitHandle> {
        let id = self.change(|arbiter| arbiter.join(claim)).map_err(|ResourceShortageError { need, supply }| {
            Error::invalid(format!(
                "an instance needs {} of resource '{}', but there are {supply}",
                need.count, need.resource.name
            ))
            .with_help("raise it with --rate-limit-resource")
        })?;
        Ok(RateLimitHandle { rate_limiter: Arc::clone(self), id })
    }

    fn change<T>(&self, change: impl FnOnce(&mut ResourceArbiter) -> T) -> T {
        let result = change(&mut self.arbiter.lock());
        self.changed.notify_all();
        result
    }
}

/// One instance's registration with the rate limiter. Dropping it unregisters the instance.
pub(crate) struct RateLimitHandle {
    rate_limiter: Arc<RateLimiter>,
    id: ClaimId,
}

impl RateLimitHandle {
    /// Asks for the instance's resources without blocking, and returns whether they are granted.
    pub(crate) fn request(&self) -> bool {
        self.rate_limiter.change(|arbiter| arbiter.request(self.id))
    }

    pub(crate) fn wait(&self) {
        self.rate_limiter
            .changed
            .wait_while(&mut self.rate_limiter.arbiter.lock(), |arbiter| !arbiter.request(self.id));
    }

    pub(crate) fn release(&self, wants_more: bool) {
        self.rate_limiter.change(|arbiter| arbiter.release(self.id, wants_more));
    }
}

impl Drop for RateLimitHandle {
    fn drop(&mut self) {
        self.rate_limiter.change(|arbiter| arbiter.leave(self.id));
    }
}
