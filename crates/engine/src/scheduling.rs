//! Each model's queue. It adds locks, the clock and wake-ups to the state machines of `nereid_sched`.

pub(crate) mod queue;
pub(crate) mod rate_limiter;
pub(crate) mod scheduler;
pub(crate) mod sequence;
pub(crate) mod wakeups;
