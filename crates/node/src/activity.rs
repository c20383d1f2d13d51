//! A model's recent traffic, for the console and `nereid status`. It crosses as JSON, like the statistics.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use napi::Env;
use napi_derive::napi;
use nereid_engine::{
    INTERVAL, INTERVALS_KEPT, INTERVALS_PER_MINUTE, LoadedModelVersion, PeriodStats, StepStats, interval_at,
};
use serde_json::{Value, json};

use crate::failure::thrown;
use crate::handle::EngineHandle;

/// The whole intervals that a rate is averaged over, besides the current one.
const RATE_INTERVALS: usize = 5;

#[napi]
impl EngineHandle {
    /// The JSON of the `Activity` of one version of a model, or of all together.
    #[napi(catch_unwind)]
    pub fn activity(&self, env: &Env, name: String, version: Option<String>) -> napi::Result<String> {
        let models = self.versions(&name, version.as_deref()).map_err(thrown(env))?;
        let RecentIntervals { intervals, into_current } = RecentIntervals::read(&models, INTERVALS_PER_MINUTE);
        let minute = sum(&intervals);
        let latest = sum(&intervals[intervals.len() - 1 - RATE_INTERVALS..]);
        let seconds = (INTERVAL * RATE_INTERVALS as u32 + into_current).as_secs_f64();
        let totals = models.iter().map(|model| model.stats()).map(|stats| (stats.success.count, stats.fail.count));
        let (successes, failures) = totals.fold((0, 0), |sums, counts| (sums.0 + counts.0, sums.1 + counts.1));
        let mut activity = describe_period(&minute);
        activity["total_requests"] = json!(successes + failures);
        activity["total_failures"] = json!(failures);
        activity["requests_per_second"] = json!(count(&latest) as f64 / seconds);
        activity["pending"] = json!(models.iter().map(|model| model.pending()).sum::<usize>());
        activity["trend"] = intervals[..intervals.len() - 1].iter().map(count).collect();
        Ok(activity.to_string())
    }

    /// The JSON of the `ActivityHistory` of all of a model's versions together. The current interval is left out.
    #[napi(catch_unwind)]
    pub fn activity_history(&self, env: &Env, name: String) -> napi::Result<String> {
        let models = self.versions(&name, None).map_err(thrown(env))?;
        let RecentIntervals { mut intervals, into_current } = RecentIntervals::read(&models, INTERVALS_KEPT);
        intervals.pop();
        let end = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().saturating_sub(into_current);
        let intervals: Value = intervals.iter().map(describe_period).collect();
        let history =
            json!({ "end_ms": milliseconds(end), "interval_seconds": INTERVAL.as_secs(), "intervals": intervals });
        Ok(history.to_string())
    }

    /// The JSON of the `StepTimes` of each step of an ensemble's version, in an array.
    #[napi(catch_unwind)]
    pub fn step_times(&self, env: &Env, name: String, version: String) -> napi::Result<String> {
        let models = self.versions(&name, Some(&version)).map_err(thrown(env))?;
        let describe = |StepStats { calls, total, successes, queue, compute }| {
            json!({
                "calls": calls,
                "total_ms": mean_ms(total, calls),
                "queue_ms": mean_ms(queue, successes),
                "compute_ms": mean_ms(compute, successes),
            })
        };
        Ok(models.iter().flat_map(|model| model.step_stats()).map(describe).collect::<Value>().to_string())
    }
}

/// The latest intervals of some versions, added together. The last is the current one.
struct RecentIntervals {
    intervals: Vec<PeriodStats>,
    into_current: Duration,
}

impl RecentIntervals {
    fn read(models: &[Arc<LoadedModelVersion>], whole_intervals: u64) -> Self {
        let (current, into_current) = interval_at(Instant::now());
        let mut intervals = vec![PeriodStats::default(); whole_intervals as usize + 1];
        for model in models {
            model.visit_history(current.saturating_sub(whole_intervals), |number, stats| {
                intervals[(number.min(current) + whole_intervals - current) as usize].add(stats);
            });
        }
        Self { intervals, into_current }
    }
}

fn sum(intervals: &[PeriodStats]) -> PeriodStats {
    let mut sum = PeriodStats::default();
    intervals.iter().for_each(|interval| sum.add(interval));
    sum
}

fn count(period: &PeriodStats) -> u64 {
    period.successes + period.failures
}

fn describe_period(period: &PeriodStats) -> Value {
    json!({
        "requests": count(period),
        "failures": period.failures,
        "p50_ms": period.latency(0.5).map(milliseconds),
        "p99_ms": period.latency(0.99).map(milliseconds),
        "queue_ms": mean_ms(period.queue, period.successes),
        "compute_ms": mean_ms(period.compute, period.successes),
        "batch_size": (period.batches > 0).then(|| period.rows as f64 / period.batches as f64),
    })
}

fn mean_ms(total: Duration, count: u64) -> Option<f64> {
    (count > 0).then(|| milliseconds(total.div_f64(count as f64)))
}

/// A time in milliseconds, to the microsecond.
pub(crate) fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}
