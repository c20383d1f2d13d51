//! Learns from a model's batches how much work it can do in a bounded time.

use std::time::Duration;

/// A batch may take this many times as long as the model's smallest. So a short request waits for a bounded multiple
/// of its own run, and what a run costs whatever its size stays a small part of a full batch.
const MAX_MULTIPLE_OF_SMALLEST: f64 = 12.0;

/// A batch may always take this long, since nobody gains from cutting it shorter.
const MIN_BOUND: Duration = Duration::from_millis(20);

/// Batches are bounded only once the largest take this many times as long as the smallest. Until then a batch's size
/// may not matter, as with a model that waits for something.
const MIN_GROWTH: f64 = 3.0;

/// The weight of the latest batch in each moving average.
const LATEST_WEIGHT: f64 = 0.125;

/// Estimates the most work that a batch may have. Work is rows times the size of a row, such as tokens.
#[derive(Default)]
pub(crate) struct BatchWorkLimitEstimator {
    /// The timings of the smallest batches so far, and of the largest.
    extremes: Option<(SizeClassMeanTime, SizeClassMeanTime)>,
    mean_seconds: f64,
    mean_work: f64,
}

/// The mean run time of batches whose work lies between the same two powers of two.
#[derive(Clone, Copy)]
struct SizeClassMeanTime {
    class: u32,
    seconds: f64,
}

impl BatchWorkLimitEstimator {
    pub(crate) fn record(&mut self, work: usize, time: Duration) {
        let latest = SizeClassMeanTime { class: work.max(1).ilog2(), seconds: time.as_secs_f64() };
        let (smallest, largest) = self.extremes.get_or_insert((latest, latest));
        // A larger batch that is quicker shows that the smallest were timed badly, as a model's cold first run is.
        let were_timed_badly = latest.class > smallest.class && latest.seconds < smallest.seconds;
        if were_timed_badly {
            self.mean_seconds = latest.seconds;
            self.mean_work = work as f64;
        }
        if were_timed_badly || latest.class < smallest.class {
            *smallest = latest;
        }
        if latest.class > largest.class {
            *largest = latest;
        }
        for timing in [smallest, largest].into_iter().filter(|timing| timing.class == latest.class) {
            update_mean(&mut timing.seconds, latest.seconds);
        }
        update_mean(&mut self.mean_seconds, latest.seconds);
        update_mean(&mut self.mean_work, work as f64);
    }

    /// The work that fits the bound on a batch's run time. `None` while run time is not known to grow with work.
    pub(crate) fn max_work(&self) -> Option<usize> {
        let (smallest, _) = self.extremes.filter(|(small, large)| large.seconds > MIN_GROWTH * small.seconds)?;
        let bound = MIN_BOUND.as_secs_f64().max(MAX_MULTIPLE_OF_SMALLEST * smallest.seconds);
        Some((bound * self.mean_work / self.mean_seconds) as usize)
    }
}

fn update_mean(mean: &mut f64, latest: f64) {
    *mean += LATEST_WEIGHT * (latest - *mean);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cold_first_run_does_not_shrink_later_batches() {
        let mut estimator = BatchWorkLimitEstimator::default();
        estimator.record(1, Duration::from_secs(5));
        for work in [8, 1] {
            estimator.record(work, Duration::from_millis(work as u64));
        }
        // Each unit takes a millisecond, and a batch may take 20.
        assert!(matches!(estimator.max_work(), Some(19 | 20)), "{:?}", estimator.max_work());
    }
}
