//! The last minutes of a model version's traffic, in short intervals. Each request adds itself to the current interval
//! as it ends, so nothing is sampled, and an idle model costs neither time nor memory.

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// The length of one interval.
pub const INTERVAL: Duration = Duration::from_secs(2);
pub const INTERVALS_PER_MINUTE: u64 = 30;
/// How many whole intervals a history covers, besides the current one.
pub const INTERVALS_KEPT: u64 = 5 * INTERVALS_PER_MINUTE;

/// The latency buckets in each doubling of time. With 8, a bucket's middle is within 5% of every time in it.
const BUCKETS_PER_OCTAVE: f32 = 8.0;

/// The number of the interval that `time` is in, and how far into it.
pub fn interval_at(time: Instant) -> (u64, Duration) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let since = time.saturating_duration_since(*START);
    let number = since.as_secs() / INTERVAL.as_secs();
    (number, since - Duration::from_secs(number * INTERVAL.as_secs()))
}

/// A value for each recent interval in which something happened, with the interval's number, the oldest first.
#[derive(Clone, Debug, Default)]
pub(crate) struct History<T>(VecDeque<(u64, T)>);

impl<T: Default> History<T> {
    /// The value of the interval that `now` is in.
    pub(crate) fn at(&mut self, now: Instant) -> &mut T {
        let (number, _) = interval_at(now);
        if self.0.back().is_none_or(|&(last, _)| last < number) {
            self.0.retain(|&(old, _)| old + INTERVALS_KEPT >= number);
            self.0.push_back((number, T::default()));
        }
        &mut self.0.back_mut().expect("an interval was just added").1
    }

    pub(crate) fn since(&self, first: u64) -> impl Iterator<Item = &(u64, T)> {
        self.0.iter().filter(move |&&(number, _)| number >= first)
    }

    /// The values of the last minute in which anything happened.
    pub(crate) fn latest_minute(&self) -> impl Iterator<Item = &T> {
        let last = self.0.back().map_or(0, |&(number, _)| number);
        self.since(last.saturating_sub(INTERVALS_PER_MINUTE)).map(|(_, value)| value)
    }
}

/// What a model did in some period.
#[derive(Clone, Debug, Default)]
pub struct PeriodStats {
    pub successes: u64,
    pub failures: u64,
    /// The total time that the successful requests waited.
    pub queue: Duration,
    /// The total time that the successful requests ran. Each is charged its batch's whole time.
    pub compute: Duration,
    pub batches: u64,
    pub rows: u64,
    /// The latency buckets that have any successful request, in ascending order, with their counts.
    latencies: Vec<(u8, u32)>,
}

impl PeriodStats {
    pub(crate) fn add_success(&mut self, total: Duration, queue: Duration, compute: Duration) {
        self.successes += 1;
        self.queue += queue;
        self.compute += compute;
        // The cast saturates, which gives buckets from a microsecond to an hour.
        self.count_latency(((total.as_secs_f32() * 1e6).log2() * BUCKETS_PER_OCTAVE) as u8, 1);
    }

    pub fn add(&mut self, other: &Self) {
        self.successes += other.successes;
        self.failures += other.failures;
        self.queue += other.queue;
        self.compute += other.compute;
        self.batches += other.batches;
        self.rows += other.rows;
        other.latencies.iter().for_each(|&(bucket, count)| self.count_latency(bucket, count));
    }

    /// The latency that the share `quantile` of the successful requests kept within. `None` if there were none.
    pub fn latency(&self, quantile: f64) -> Option<Duration> {
        let rank = (quantile * self.successes as f64).ceil() as u64;
        let mut below = 0;
        let &(bucket, _) = self.latencies.iter().find(|&&(_, count)| {
            below += u64::from(count);
            below >= rank
        })?;
        Some(Duration::from_secs_f32(((f32::from(bucket) + 0.5) / BUCKETS_PER_OCTAVE).exp2() / 1e6))
    }

    fn count_latency(&mut self, bucket: u8, count: u32) {
        match self.latencies.binary_search_by_key(&bucket, |&(known, _)| known) {
            Ok(index) => self.latencies[index].1 += count,
            Err(index) => self.latencies.insert(index, (bucket, count)),
        }
    }
}

/// The time that an ensemble's requests spent in one of its steps.
#[derive(Clone, Copy, Debug, Default)]
pub struct StepStats {
    /// The calls of the step, and their time. Those that failed or were cancelled count too.
    pub calls: u64,
    pub total: Duration,
    /// The calls that succeeded, and their waiting and running time.
    pub successes: u64,
    pub queue: Duration,
    pub compute: Duration,
}

impl StepStats {
    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.total += other.total;
        self.successes += other.successes;
        self.queue += other.queue;
        self.compute += other.compute;
    }
}

#[cfg(test)]
mod tests;
