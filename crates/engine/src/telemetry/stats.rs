use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant, SystemTime};

use nereid_sched::Closing;
use nereid_status::{Code, Result};
use nereid_wire::{Response, Run};

use crate::MetricsPlan;

/// In seconds.
const LATENCY_BOUNDS: [f64; 16] =
    [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

/// Quantiles are of the latest minute, or of this many requests if that is fewer.
const MAX_SAMPLES: usize = 4096;
const MAX_SAMPLE_AGE: Duration = Duration::from_secs(60);

/// Cumulative since the model was loaded, with Triton's meanings.
#[derive(Clone, Debug)]
pub struct Stats {
    pub last_inference: Option<SystemTime>,
    /// Rows, not requests.
    pub inference_count: u64,
    pub execution_count: u64,
    pub success: Total,
    pub fail: Total,
    /// In the order of [`Fault::ALL`].
    pub faults: [u64; Fault::ALL.len()],
    /// Batches, in the order of [`Closing::ALL`]. Those of sequences are not counted.
    pub closings: [u64; Closing::ALL.len()],
    pub queue: Total,
    /// Each request is charged its batch's whole time.
    pub compute: ComputeStats,
    pub cache_hit: Total,
    pub cache_miss: Total,
    /// By rows, and counted per batch.
    pub batches: BTreeMap<usize, ComputeStats>,
    pub latency: Histogram,
    pub queue_time: Histogram,
    /// In the plan's buckets.
    pub first_response: Histogram,
    /// The latest requests, if the plan asks for them.
    samples: Option<VecDeque<(Instant, Times)>>,
}

/// Why a request that reached its model got no outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Invalid,
    QueueFull,
    QueueTimeout,
    Closing,
    Cancelled,
    Model,
}

impl Fault {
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

#[derive(Clone, Copy, Debug, Default)]
pub struct Total {
    pub count: u64,
    pub time: Duration,
}

impl Total {
    fn add(&mut self, time: Duration) {
        self.count += 1;
        self.time += time;
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ComputeStats {
    pub input: Total,
    pub infer: Total,
    pub output: Total,
}

impl ComputeStats {
    fn add(&mut self, run: &Run) {
        self.input.add(run.input);
        self.infer.add(run.infer);
        self.output.add(run.output);
    }
}

#[derive(Clone, Debug)]
pub struct Histogram {
    /// In seconds, rising.
    pub bounds: Vec<f64>,
    /// For each bound, the times up to it and above the one before. Longer ones are not counted here.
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

/// Where the time of a request that succeeded went.
#[derive(Clone, Copy, Debug)]
pub struct Times {
    pub total: Duration,
    /// Until the first response, if that was not the last.
    pub first: Option<Duration>,
    /// `None` for a cache hit.
    pub run: Option<Run>,
    /// On a model that caches, the time to look it up and, after a miss, to store it.
    pub cache: Option<Duration>,
}

impl Times {
    pub fn queue(&self) -> Duration {
        self.run.map_or(Duration::ZERO, |run| run.started - run.queued)
    }
}

impl Stats {
    pub(crate) fn new(plan: &MetricsPlan) -> Self {
        Self {
            last_inference: None,
            inference_count: 0,
            execution_count: 0,
            success: Total::default(),
            fail: Total::default(),
            faults: Default::default(),
            closings: Default::default(),
            queue: Total::default(),
            compute: ComputeStats::default(),
            cache_hit: Total::default(),
            cache_miss: Total::default(),
            batches: BTreeMap::new(),
            latency: Histogram::new(&LATENCY_BOUNDS),
            queue_time: Histogram::new(&LATENCY_BOUNDS),
            first_response: Histogram::new(&plan.first_response_bounds),
            samples: plan.keeps_samples.then(VecDeque::new),
        }
    }

    pub fn recent(&self) -> impl Iterator<Item = &Times> {
        self.samples.iter().flatten().filter(|(at, _)| at.elapsed() <= MAX_SAMPLE_AGE).map(|(_, times)| times)
    }

    pub(crate) fn record_batch(&mut self, run: &Run) {
        self.last_inference = Some(SystemTime::now());
        self.execution_count += 1;
        self.batches.entry(run.batch_rows).or_default().add(run);
    }

    /// For a request whose outputs were there. It can still fail by its own fault, with too little room for them.
    pub(crate) fn record(&mut self, rows: usize, times: Times, outcome: &Result<Response>) {
        if let Err(error) = outcome {
            let fault = if error.code == Code::InvalidArgument { Fault::Invalid } else { Fault::Model };
            return self.record_fault(fault, times.total);
        }
        self.success.add(times.total);
        self.queue.add(times.queue());
        self.latency.add(times.total);
        self.first_response.add(times.first.unwrap_or(times.total));
        self.queue_time.add(times.queue());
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
            samples.push_back((Instant::now(), times));
        }
    }

    pub(crate) fn record_fault(&mut self, fault: Fault, time: Duration) {
        self.fail.add(time);
        self.faults[fault as usize] += 1;
    }
}
