use std::collections::BTreeMap;
use std::time::Duration;

/// A model's dynamic batching settings: batch sizes, delay, priority levels and queue limits.
#[derive(Clone, Debug, Default)]
pub struct BatchPolicy {
    /// The most rows that merged requests may have in all. At 0 or 1, every request runs alone.
    pub max_batch_size: usize,
    /// The most work that merged requests may have in all: their rows times the size of the largest.
    pub max_work: Option<usize>,
    /// Whether a batch's work is also limited by how long earlier batches took.
    pub bounds_run_time: bool,
    /// Batch sizes, in rows, that are sent without waiting for more. Empty means `max_batch_size`.
    pub preferred_sizes: Vec<usize>,
    /// The longest that a request waits for others to join its batch.
    pub max_delay: Duration,
    /// The number of priority levels, of which 1 is the highest. At 0 there is only the default level.
    pub priority_levels: u64,
    pub default_level: u64,
    pub default_queue: QueuePolicy,
    /// Queue policies by priority level. Each replaces all of `default_queue` for its level.
    pub level_queues: BTreeMap<u64, QueuePolicy>,
}

impl BatchPolicy {
    /// The smallest queue size limit of any priority level.
    pub fn smallest_queue_limit(&self) -> Option<usize> {
        self.level_queues.values().chain([&self.default_queue]).filter_map(|queue| queue.max_size).min()
    }

    pub(crate) fn level(&self, priority: u64) -> u64 {
        if (1..=self.priority_levels).contains(&priority) { priority } else { self.default_level }
    }

    pub(crate) fn queue(&self, level: u64) -> &QueuePolicy {
        self.level_queues.get(&level).unwrap_or(&self.default_queue)
    }

    pub(crate) fn largest_preferred(&self) -> usize {
        self.preferred_sizes.iter().copied().max().unwrap_or(self.max_batch_size)
    }
}

/// The timeout and size limit of one priority level's queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueuePolicy {
    pub timeout: Option<Duration>,
    pub on_timeout: TimeoutAction,
    /// Whether a request may shorten `timeout`.
    pub allow_override: bool,
    /// The most requests that may be queued at this priority level.
    pub max_size: Option<usize>,
}

impl QueuePolicy {
    pub(crate) fn timeout_for(&self, requested: Option<Duration>) -> Option<Duration> {
        match (self.timeout, requested) {
            (Some(limit), Some(requested)) if self.allow_override => Some(limit.min(requested)),
            (limit, requested) => limit.or(requested),
        }
    }
}

/// What happens to a request whose queue timeout passes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimeoutAction {
    #[default]
    Reject,
    /// The request stays queued, behind the unexpired requests of its priority level.
    Delay,
}
