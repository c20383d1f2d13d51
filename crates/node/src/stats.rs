//! A model's statistics as JavaScript values. The fields are those of `nereid_engine::VersionStats`.

use std::time::{Duration, UNIX_EPOCH};

use napi::bindgen_prelude::Float64Array;
use napi_derive::napi;
use nereid_engine::{ComputeStats, FailureReason, Histogram, Model, RequestDurations, VersionStats};
use nereid_sched::BatchCloseReason;

#[napi(object, object_from_js = false)]
pub struct ModelStats {
    pub name: String,
    pub version: String,
    /// When the last request ran, in milliseconds since the epoch. 0 if none has.
    pub last_inference: f64,
    pub inference_count: f64,
    pub execution_count: f64,
    pub pending: f64,
    /// Whether any request waits or runs.
    pub is_busy: bool,
    pub success: DurationTotal,
    pub fail: DurationTotal,
    /// The failed requests, by reason.
    pub faults: Vec<(&'static str, f64)>,
    /// The batches that ran, by the reason that each stopped growing.
    pub closings: Vec<(&'static str, f64)>,
    pub queue: DurationTotal,
    pub compute: ComputeTotals,
    pub cache_hit: DurationTotal,
    pub cache_miss: DurationTotal,
    pub batches: Vec<BatchSizeStats>,
    pub latency: HistogramSnapshot,
    pub queue_time: HistogramSnapshot,
    pub first_response: HistogramSnapshot,
    /// The times of recent requests, if the model keeps them for summary metrics.
    pub recent: Option<RecentDurations>,
}

#[napi(object)]
pub struct HistogramSnapshot {
    pub bounds: Vec<f64>,
    pub counts: Vec<f64>,
}

/// The durations of recent requests, in nanoseconds and in rising order.
#[napi(object, object_from_js = false)]
pub struct RecentDurations {
    pub success: Float64Array,
    pub queue: Float64Array,
    pub input: Float64Array,
    pub infer: Float64Array,
    pub output: Float64Array,
    pub cache_hit: Float64Array,
    pub cache_miss: Float64Array,
}

/// How many times something happened, and how many nanoseconds that took in all.
#[napi(object)]
pub struct DurationTotal {
    pub count: f64,
    pub ns: f64,
}

#[napi(object)]
pub struct ComputeTotals {
    pub input: DurationTotal,
    pub infer: DurationTotal,
    pub output: DurationTotal,
}

#[napi(object)]
pub struct BatchSizeStats {
    pub size: f64,
    pub compute: ComputeTotals,
}

impl From<nereid_engine::DurationTotal> for DurationTotal {
    fn from(total: nereid_engine::DurationTotal) -> Self {
        Self { count: total.count as f64, ns: total.time.as_nanos() as f64 }
    }
}

impl From<ComputeStats> for ComputeTotals {
    fn from(stats: ComputeStats) -> Self {
        Self { input: stats.input.into(), infer: stats.infer.into(), output: stats.output.into() }
    }
}

impl From<Histogram> for HistogramSnapshot {
    fn from(Histogram { bounds, counts }: Histogram) -> Self {
        Self { bounds, counts: counts.into_iter().map(|count| count as f64).collect() }
    }
}

impl From<&VersionStats> for RecentDurations {
    fn from(stats: &VersionStats) -> Self {
        let sorted = |part: fn(&RequestDurations) -> Option<Duration>| {
            let mut times: Vec<f64> = stats.recent().filter_map(part).map(|time| time.as_nanos() as f64).collect();
            times.sort_unstable_by(f64::total_cmp);
            Float64Array::new(times)
        };
        Self {
            success: sorted(|times| Some(times.total)),
            queue: sorted(|times| Some(times.queue())),
            input: sorted(|times| times.run.map(|run| run.input)),
            infer: sorted(|times| times.run.map(|run| run.infer)),
            output: sorted(|times| times.run.map(|run| run.output)),
            cache_hit: sorted(|times| times.cache.filter(|_| times.run.is_none())),
            cache_miss: sorted(|times| times.cache.filter(|_| times.run.is_some())),
        }
    }
}

impl ModelStats {
    pub(crate) fn of(model: &Model) -> Self {
        let (plan, stats) = (model.plan(), model.stats());
        let since_epoch = stats.last_inference.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let batch =
            |(size, compute): (usize, ComputeStats)| BatchSizeStats { size: size as f64, compute: compute.into() };
        Self {
            name: plan.name.to_string(),
            version: plan.version.to_string(),
            last_inference: since_epoch.unwrap_or_default().as_millis() as f64,
            inference_count: stats.inference_count as f64,
            execution_count: stats.execution_count as f64,
            is_busy: model.is_busy(),
            pending: model.pending() as f64,
            success: stats.success.into(),
            fail: stats.fail.into(),
            faults: FailureReason::ALL
                .iter()
                .zip(stats.faults)
                .map(|(fault, count)| (fault.name(), count as f64))
                .collect(),
            closings: BatchCloseReason::ALL
                .iter()
                .zip(stats.closings)
                .map(|(why, count)| (why.name(), count as f64))
                .collect(),
            queue: stats.queue.into(),
            compute: stats.compute.into(),
            cache_hit: stats.cache_hit.into(),
            cache_miss: stats.cache_miss.into(),
            recent: plan.metrics.keeps_samples.then(|| RecentDurations::from(&stats)),
            batches: stats.batches.into_iter().map(batch).collect(),
            latency: stats.latency.into(),
            queue_time: stats.queue_time.into(),
            first_response: stats.first_response.into(),
        }
    }
}
