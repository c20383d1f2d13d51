//! The cores that this process may use, and how many of them one batch should take while others run.

use std::num::NonZeroUsize;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::available_parallelism;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Resizing a runtime's thread pool costs it its caches, so a share stands at least this long.
const PERIOD: Duration = Duration::from_millis(500);

static DEMAND: LazyLock<Mutex<Demand>> = LazyLock::new(|| Mutex::new(Demand::new(Instant::now())));

static PROCESSES: AtomicUsize = AtomicUsize::new(1);

/// Within the affinity mask and the container's quota.
pub fn core_count() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| available_parallelism().map_or(1, NonZeroUsize::get));
    (*COUNT / process_count()).max(1)
}

pub(crate) fn process_count() -> usize {
    PROCESSES.load(Relaxed)
}

/// For a process that is one of several instances of a model: [`core_count`] and the limit on runs' memory are its
/// part from now on.
pub fn divide_resources(processes: usize) {
    PROCESSES.store(processes.max(1), Relaxed);
}

/// The threads for a batch, in a runtime that has no pool common to its models.
pub fn core_share() -> usize {
    (core_count() / DEMAND.lock().rivals).max(1)
}

/// A batch that runs on the CPU, until dropped.
pub struct OnCpu(());

impl OnCpu {
    pub fn begin() -> Self {
        DEMAND.lock().change(Instant::now(), 1);
        Self(())
    }
}

impl Drop for OnCpu {
    fn drop(&mut self) {
        DEMAND.lock().change(Instant::now(), -1);
    }
}

struct Demand {
    running: i32,
    changed: Instant,
    period_began: Instant,
    /// The time that batches have run in this period, added up.
    busy: Duration,
    /// How many ran at once in the last period, on average. A quick step beside a slow model hardly counts.
    rivals: usize,
}

impl Demand {
    fn new(now: Instant) -> Self {
        Self { running: 0, changed: now, period_began: now, busy: Duration::ZERO, rivals: 1 }
    }

    fn change(&mut self, now: Instant, by: i32) {
        self.busy += (now - self.changed) * self.running.unsigned_abs();
        (self.changed, self.running) = (now, self.running + by);
        let period = now - self.period_began;
        if period >= PERIOD {
            self.rivals = (self.busy.div_duration_f64(period).round() as usize).max(1);
            (self.period_began, self.busy) = (now, Duration::ZERO);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After each of these changes, at its millisecond.
    fn rivals(changes: &[(u64, i32)]) -> Vec<usize> {
        let start = Instant::now();
        let mut demand = Demand::new(start);
        let apply = |&(at, by): &(u64, i32)| {
            demand.change(start + Duration::from_millis(at), by);
            demand.rivals
        };
        changes.iter().map(apply).collect()
    }

    #[test]
    fn models_that_run_together_share_until_they_have_been_idle() {
        assert_eq!(
            rivals(&[(0, 1), (0, 1), (0, 1), (600, -1), (610, -1), (620, -1), (2000, 1)]),
            [1, 1, 1, 3, 3, 3, 1]
        );
    }

    #[test]
    fn a_quick_step_takes_nothing_from_a_slow_model() {
        assert_eq!(rivals(&[(0, 1), (100, 1), (150, -1), (600, 1)]), [1; 4]);
    }
}
