//! The counters and histograms that are kept for each model version.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant, SystemTime};

use nereid_sched::BatchCloseReason;
use nereid_status::{ErrorCode, Result};
use nereid_wire::{ExecutionTimings, QueueAndCompute, Response};

use crate::telemetry::history::History;
use crate::{LatencyMetricSettings, PeriodStats};

/// The bucket bounds of the latency histograms, in seconds.
const LATENCY_BOUNDS: [f64; 16] =
    [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

/// Quantiles cover the last minute, but at most this many requests.
const MAX_SAMPLES: usize = 4096;
const MAX_SAMPLE_AGE: Duration = Duration::from_secs(60);

/// The statistics of one model version, cumulative since it was loaded. The fields mean what Triton's do.
#[derive(Clone, Debug)]
pub struct ModelVersionStats {
    pub last_inference: Option<SystemTime>,
    /// The number of rows, not requests, that the model has run.
    pub inference_count: u64,
    pub execution_count: u64,
    pub success: CountAndDuration,
    pub fail: CountAndDuration,
    /// The number of failed requests for each reason, in the order of [`FailureReason::ALL`].
    pub faults: [u64; FailureReason::ALL.len()],
    /// The number of batches by the reason that each was closed, in the order of [`BatchCloseReason::ALL`].
    /// Batches of sequences are not counted.
    pub closings: [u64; BatchCloseReason::ALL.len()],
    pub queue: CountAndDuration,
    /// Compute time by request. Each request is charged its batch's whole time.
    pub compute: ComputeStats,
    pub cache_hit: CountAndDuration,
    pub cache_miss: CountAndDuration,
    /// Compute time by batch size in rows. Each batch is counted once.
    pub batches: BTreeMap<usize, ComputeStats>,
    pub latency: Histogram,
    pub queue_time: Histogram,
    /// The time to each request's first response, in the buckets of the model's [`LatencyMetricSettings`].
    pub first_response: Histogram,
    /// For a language model, the time from each request's arrival to its first token.
    pub first_token: CountAndDuration,
    pub first_token_time: Histogram,
    /// The times of the latest requests, if the plan asks for quantiles.
    samples: Option<VecDeque<RequestDurations>>,
    pub(crate) history: History<PeriodStats>,
}

/// Why a request that reached its model failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureReason {
    Invalid,
    QueueFull,
    QueueTimeout,
    Closing,
    Cancelled,
    Model,
}

impl FailureReason {
    pub const ALL: [Self; 6] =
        [Self::Invalid, Self::QueueFull, Self::QueueTimeout, Self::Closing, Self::Cancelled, Self::Model];

    pub fn name(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::QueueFull => "queue_full",
            Self::QueueTimeout => "queue_timeout",
            Self::Closing => "closing",
            Self::Cancelled => "cancelled",
            Self::Model => "model_error",
        }
    }
}

/// A number of events, and their total duration.
#[derive(Clone, Copy, Debug, Default)]
pub struct CountAndDuration {
    pub count: u64,
    pub time: Duration,
}

impl CountAndDuration {
    fn add(&mut self, time: Duration) {
        self.count += 1;
        self.time += time;
    }
}

/// The time spent preparing inputs, running the model and extracting outputs.
#[derive(Clone, Copy, Debug, Default)]
pub struct ComputeStats {
    pub input: CountAndDuration,
    pub infer: CountAndDuration,
    pub output: CountAndDuration,
}

impl ComputeStats {
    fn add(&mut self, run: &ExecutionTimings) {
        self.input.add(run.input);
        self.infer.add(run.infer);
        self.output.add(run.output);
    }
}

#[derive(Clone, Debug)]
pub struct Histogram {
    /// The upper bounds of the buckets, in seconds, ascending.
    pub bounds: Vec<f64>,
    /// The count in each bucket, not cumulative. Times above the last bound are not counted here.
    pub counts: Vec<u64>,
}

impl Histogram {
    fn new(bounds: &[f64]) -> Self {
        Self { bounds: bounds.to_vec(), counts: vec![0; bounds.len()] }
    }

    fn add(&mut self, time: Duration) {
        let seconds = time.as_secs_f64();
        if let Some(count) = self.counts.get_mut(self.bounds.partition_point(|&bound| bound < seconds)) {
            *count += 1;
        }
    }
}

/// The durations of the stages of one successful request.
#[derive(Clone, Copy, Debug)]
pub struct RequestDurations {
    pub ended: Instant,
    pub total: Duration,
    /// The time to the first response, if the model streamed one before the last.
    pub first: Option<Duration>,
    /// The timings of the request's batch. `None` for a cache hit.
    pub run: Option<ExecutionTimings>,
    /// On a model that caches, the time to look the request up and, after a miss, to store its outputs.
    pub cache: Option<Duration>,
}

impl RequestDurations {
    /// The durations of a request that ends now, without its stages.
    pub(crate) fn since(arrived: Instant) -> Self {
        let ended = Instant::now();
        Self { ended, total: ended - arrived, first: None, run: None, cache: None }
    }

    pub fn queue(&self) -> Duration {
        self.run.map_or(Duration::ZERO, |run| run.started - run.queued)
    }
}

impl ModelVersionStats {
    pub(crate) fn new(plan: &LatencyMetricSettings) -> Self {
        Self {
            last_inference: None,
            inference_count: 0,
            execution_count: 0,
            success: CountAndDuration::default(),
            fail: CountAndDuration::default(),
            faults: Default::default(),
            closings: Default::default(),
            queue: CountAndDuration::default(),
            compute: ComputeStats::default(),
            cache_hit: CountAndDuration::default(),
            cache_miss: CountAndDuration::default(),
            batches: BTreeMap::new(),
            latency: Histogram::new(&LATENCY_BOUNDS),
            queue_time: Histogram::new(&LATENCY_BOUNDS),
            first_response: Histogram::new(&plan.first_response_bounds),
            first_token: CountAndDuration::default(),
            first_token_time: Histogram::new(&LATENCY_BOUNDS),
            samples: plan.keeps_samples.then(VecDeque::new),
            history: History::default(),
        }
    }

    pub fn recent(&self) -> impl Iterator<Item = &RequestDurations> {
        self.samples.iter().flatten().filter(|times| times.ended.elapsed() <= MAX_SAMPLE_AGE)
    }

    pub(crate) fn record_batch(&mut self, run: &ExecutionTimings, now: Instant) {
        self.last_inference = Some(SystemTime::now());
        self.execution_count += 1;
        self.batches.entry(run.batch_rows).or_default().add(run);
        let interval = self.history.at(now);
        interval.batches += 1;
        interval.rows += run.batch_rows as u64;
    }

    /// Records a request for which the model produced outputs. It can still have failed, as when its shared memory is
    /// too small for them.
    pub(crate) fn record(&mut self, rows: usize, times: RequestDurations, outcome: &Result<Response>) {
        if let Err(error) = outcome {
            let fault =
                if error.code == ErrorCode::InvalidArgument { FailureReason::Invalid } else { FailureReason::Model };
            return self.record_fault(fault, times.total);
        }
        self.success.add(times.total);
        self.queue.add(times.queue());
        self.latency.add(times.total);
        self.first_response.add(times.first.unwrap_or(times.total));
        self.queue_time.add(times.queue());
        let QueueAndCompute { queue, compute } = times.run.map(QueueAndCompute::from).unwrap_or_default();
        self.history.at(times.ended).add_success(times.total, queue, compute);
        if let Some(run) = &times.run {
            self.inference_count += rows as u64;
            self.compute.add(run);
        } else {
            self.last_inference = Some(SystemTime::now());
        }
        if let Some(time) = times.cache {
            if times.run.is_some() { &mut self.cache_miss } else { &mut self.cache_hit }.add(time);
        }
        if let Some(samples) = &mut self.samples {
            if samples.len() == MAX_SAMPLES {
                samples.pop_front();
            }
            samples.push_back(times);
        }
    }

    pub(crate) fn record_first_token(&mut self, time: Duration) {
        self.first_token.add(time);
        self.first_token_time.add(time);
    }

    pub(crate) fn record_fault(&mut self, fault: FailureReason, time: Duration) {
        self.fail.add(time);
        self.faults[fault as usize] += 1;
        self.history.at(Instant::now()).failures += 1;
    }
}
