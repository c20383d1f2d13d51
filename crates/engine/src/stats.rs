use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use nereid_backend::Timings;

/// Cumulative since the model was loaded, with Triton's meanings.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    pub last_inference: Option<SystemTime>,
    /// Rows, not requests.
    pub inference_count: u64,
    pub execution_count: u64,
    pub success: Total,
    /// Valid requests that were refused, timed out, were cancelled or failed in the model.
    pub fail: Total,
    pub queue: Total,
    /// Each request is charged its batch's whole time.
    pub compute: ComputeStats,
    /// By rows, and counted per batch.
    pub batches: BTreeMap<usize, ComputeStats>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Total {
    pub count: u64,
    pub time: Duration,
}

impl Total {
    pub(crate) fn add(&mut self, time: Duration) {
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
    fn add(&mut self, timings: Timings) {
        self.input.add(timings.input);
        self.infer.add(timings.infer);
        self.output.add(timings.output);
    }
}

impl Stats {
    pub(crate) fn record_batch(&mut self, rows: usize, timings: Timings) {
        self.last_inference = Some(SystemTime::now());
        self.execution_count += 1;
        self.batches.entry(rows).or_default().add(timings);
    }

    pub(crate) fn record_success(&mut self, rows: usize, queued: Duration, total: Duration, timings: Timings) {
        self.inference_count += rows as u64;
        self.success.add(total);
        self.queue.add(queued);
        self.compute.add(timings);
    }
}
