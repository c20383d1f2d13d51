//! The cores that this process may use, and how many of them one batch should take while others run.

use std::num::NonZeroUsize;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::available_parallelism;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long a batch's share of the cores stays fixed. Resizing a runtime's thread pool discards its caches.
const PERIOD: Duration = Duration::from_millis(500);

static CPU_LOAD: LazyLock<Mutex<CpuConcurrencyMeter>> =
    LazyLock::new(|| Mutex::new(CpuConcurrencyMeter::new(Instant::now())));

static PROCESSES: AtomicUsize = AtomicUsize::new(1);

/// The cores that this process may use, within its affinity mask and the container's quota.
pub fn core_count() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| available_parallelism().map_or(1, NonZeroUsize::get));
    (*COUNT / process_count()).max(1)
}

pub(crate) fn process_count() -> usize {
    PROCESSES.load(Relaxed)
}

/// Declares that this is one of `processes` worker processes of a model. From then on, [`core_count`] and the memory
/// limit for runs are divided by that number.
pub fn divide_resources(processes: usize) {
    PROCESSES.store(processes.max(1), Relaxed);
}

/// How many threads one batch should use, in a runtime whose models do not share a thread pool.
pub fn core_share() -> usize {
    (core_count() / CPU_LOAD.lock().concurrency).max(1)
}

/// How many batches are running on the CPU now, in any runtime.
pub fn running_batch_count() -> usize {
    CPU_LOAD.lock().running.unsigned_abs() as usize
}

/// A guard that counts one batch as running on the CPU until it is dropped.
pub struct CpuBatchCountGuard(());

impl CpuBatchCountGuard {
    pub fn begin() -> Self {
        CPU_LOAD.lock().change(Instant::now(), 1);
        Self(())
    }
}

impl Drop for CpuBatchCountGuard {
    fn drop(&mut self) {
        CPU_LOAD.lock().change(Instant::now(), -1);
    }
}

/// Measures how many batches run on the CPU at once.
struct CpuConcurrencyMeter {
    running: i32,
    changed: Instant,
    period_began: Instant,
    /// The time that batches have run in this period, added up.
    busy: Duration,
    /// The average number of batches that ran at once in the last period. A quick step beside a slow model hardly
    /// counts.
    concurrency: usize,
}

impl CpuConcurrencyMeter {
    fn new(now: Instant) -> Self {
        Self { running: 0, changed: now, period_began: now, busy: Duration::ZERO, concurrency: 1 }
    }

    fn change(&mut self, now: Instant, by: i32) {
        self.busy += (now - self.changed) * self.running.unsigned_abs();
        self.changed = now;
        self.running += by;
        let period = now - self.period_began;
        if period >= PERIOD {
            self.concurrency = (self.busy.div_duration_f64(period).round() as usize).max(1);
            self.period_began = now;
            self.busy = Duration::ZERO;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The concurrency after each change. A change is a time in milliseconds, and +1 or -1 running batches.
    fn concurrency(changes: &[(u64, i32)]) -> Vec<usize> {
        let start = Instant::now();
        let mut load = CpuConcurrencyMeter::new(start);
        let apply = |&(at, by): &(u64, i32)| {
            load.change(start + Duration::from_millis(at), by);
            load.concurrency
        };
        changes.iter().map(apply).collect()
    }

    #[test]
    fn models_that_run_together_share_until_they_have_been_idle() {
        assert_eq!(
            concurrency(&[(0, 1), (0, 1), (0, 1), (600, -1), (610, -1), (620, -1), (2000, 1)]),
            [1, 1, 1, 3, 3, 3, 1]
        );
    }

    #[test]
    fn a_quick_step_takes_nothing_from_a_slow_model() {
        assert_eq!(concurrency(&[(0, 1), (100, 1), (150, -1), (600, 1)]), [1; 4]);
    }
}
