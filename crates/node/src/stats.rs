//! A model's statistics for JavaScript. The fields are those of `nereid_engine::ModelVersionStats`. They cross as JSON,
//! which takes a fraction of the time of a Node-API call for each field.

use std::time::{Duration, UNIX_EPOCH};

use napi_derive::napi;
use nereid_engine::{ComputeStats, FailureReason, Histogram, LoadedModelVersion, ModelVersionStats, RequestDurations};
use nereid_sched::BatchCloseReason;
use serde::Serialize;

#[napi(object, object_from_js = false, object_to_js = false)]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelStats {
    pub name: String,
    pub version: String,
    /// When the last request ran, in milliseconds since the epoch. 0 if none has.
    pub last_inference: f64,
    pub inference_count: f64,
    pub execution_count: f64,
    pub pending: f64,
    pub success: CountAndDuration,
    pub fail: CountAndDuration,
    /// The failed requests, by reason.
    pub faults: Vec<(&'static str, f64)>,
    /// The batches that ran, by the reason that each stopped growing.
    pub closings: Vec<(&'static str, f64)>,
    pub queue: CountAndDuration,
    pub compute: ComputeTotals,
    pub cache_hit: CountAndDuration,
    pub cache_miss: CountAndDuration,
    pub batches: Vec<BatchSizeStats>,
    pub latency: HistogramSnapshot,
    pub queue_time: HistogramSnapshot,
    pub first_response: HistogramSnapshot,
    /// The times of recent requests, if quantiles were asked for and the model keeps samples.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recent: Option<DurationQuantiles>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<GenerationStats>,
}

/// As `nereid_backend::GenerationStats`, with the times to the first token.
#[napi(object, object_from_js = false, object_to_js = false)]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GenerationStats {
    pub prompt_tokens: f64,
    pub reused_tokens: f64,
    pub generated_tokens: f64,
    pub preemptions: f64,
    pub running_sequences: f64,
    pub cache_tokens: f64,
    pub active_cache_tokens: f64,
    pub idle_cache_tokens: f64,
    pub first_token: CountAndDuration,
    pub first_token_time: HistogramSnapshot,
}

#[napi(object, object_from_js = false, object_to_js = false)]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HistogramSnapshot {
    pub bounds: Vec<f64>,
    pub counts: Vec<f64>,
}

/// The durations of recent requests at each quantile, in nanoseconds. A stage that no request passed has none.
#[napi(object, object_from_js = false, object_to_js = false)]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DurationQuantiles {
    pub success: Vec<f64>,
    pub queue: Vec<f64>,
    pub input: Vec<f64>,
    pub infer: Vec<f64>,
    pub output: Vec<f64>,
    pub cache_hit: Vec<f64>,
    pub cache_miss: Vec<f64>,
}

/// How many times something happened, and how many nanoseconds that took in all.
#[napi(object, object_from_js = false, object_to_js = false)]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CountAndDuration {
    pub count: f64,
    pub ns: f64,
}

#[napi(object, object_from_js = false, object_to_js = false)]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ComputeTotals {
    pub input: CountAndDuration,
    pub infer: CountAndDuration,
    pub output: CountAndDuration,
}

#[napi(object, object_from_js = false, object_to_js = false)]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BatchSizeStats {
    pub size: f64,
    pub compute: ComputeTotals,
}

impl From<nereid_engine::CountAndDuration> for CountAndDuration {
    fn from(total: nereid_engine::CountAndDuration) -> Self {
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

impl DurationQuantiles {
    fn of(stats: &ModelVersionStats, quantiles: &[f64]) -> Self {
        let recent: Vec<_> = stats.recent().collect();
        let of_stage = |part: fn(&RequestDurations) -> Option<Duration>| {
            let mut times: Vec<f64> =
                recent.iter().copied().filter_map(part).map(|time| time.as_nanos() as f64).collect();
            times.sort_unstable_by(f64::total_cmp);
            let rank = |quantile: &f64| ((quantile * times.len() as f64).ceil() as usize).saturating_sub(1);
            quantiles.iter().filter_map(|quantile| times.get(rank(quantile)).copied()).collect()
        };
        Self {
            success: of_stage(|times| Some(times.total)),
            queue: of_stage(|times| Some(times.queue())),
            input: of_stage(|times| times.run.map(|run| run.input)),
            infer: of_stage(|times| times.run.map(|run| run.infer)),
            output: of_stage(|times| times.run.map(|run| run.output)),
            cache_hit: of_stage(|times| times.cache.filter(|_| times.run.is_none())),
            cache_miss: of_stage(|times| times.cache.filter(|_| times.run.is_some())),
        }
    }
}

impl ModelStats {
    pub(crate) fn of(model: &LoadedModelVersion, quantiles: Option<&[f64]>) -> Self {
        let plan = model.plan();
        let stats = model.stats();
        let batch =
            |(size, compute): (usize, ComputeStats)| BatchSizeStats { size: size as f64, compute: compute.into() };
        Self {
            name: plan.name.to_string(),
            version: plan.version.to_string(),
            last_inference: last_inference_ms(&stats),
            inference_count: stats.inference_count as f64,
            execution_count: stats.execution_count as f64,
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
            recent: quantiles.filter(|_| plan.metrics.keeps_samples).map(|at| DurationQuantiles::of(&stats, at)),
            generation: model.generation_stats().map(|counts| GenerationStats {
                prompt_tokens: counts.prompt_tokens as f64,
                reused_tokens: counts.reused_tokens as f64,
                generated_tokens: counts.generated_tokens as f64,
                preemptions: counts.preemptions as f64,
                running_sequences: counts.running_sequences as f64,
                cache_tokens: counts.cache_tokens as f64,
                active_cache_tokens: counts.active_cache_tokens as f64,
                idle_cache_tokens: counts.idle_cache_tokens as f64,
                first_token: stats.first_token.into(),
                first_token_time: stats.first_token_time.into(),
            }),
            batches: stats.batches.into_iter().map(batch).collect(),
            latency: stats.latency.into(),
            queue_time: stats.queue_time.into(),
            first_response: stats.first_response.into(),
        }
    }
}

/// When a version's last request ran, in milliseconds since the epoch. 0 if none has.
pub(crate) fn last_inference_ms(stats: &ModelVersionStats) -> f64 {
    let since_epoch = stats.last_inference.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    since_epoch.unwrap_or_default().as_millis() as f64
}

pub(crate) fn to_json(stats: &impl Serialize) -> String {
    serde_json::to_string(stats).expect("statistics are numbers and text")
}
