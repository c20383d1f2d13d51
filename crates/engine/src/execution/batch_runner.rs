//! Runs a batch on an instance that takes stacked tensors, and replies to its requests when it ends.

use std::sync::Arc;
use std::time::Instant;

use nereid_backend::exit::ProcessExitBlocker;
use nereid_backend::{Batch, BatchOutput, BatchResultSender, BatchTimings, LogSeverity, ShapePreference};
use nereid_sched::BatchSizeStabilizer;
use nereid_status::{Error, Result, contain_panic};
use nereid_wire::{ExecutionTimings, Parameters, Response};

use crate::execution::batch::{OutputTensors, RunBatchFn, assemble, divide, find_row_mismatch, respond};
use crate::execution::cancel_tokens::BatchCancelTokens;
use crate::execution::check_runner::ProbeAndCheckRunner;
use crate::execution::independence::{BATCH_AXIS_FIX, PADDING_FIX, may_share_batch, stop_merging};
use crate::execution::watchdog::WatchedInstance;
use crate::request::job::{InferenceJob, ShapeKey, ValidRequest};
use crate::scheduling::queue::{BatchWorkAndTime, InstanceSlot, ModelQueue};
use crate::scheduling::sequence;
use crate::{DeferredWakeups, RequestDurations};

/// An instance that takes stacked tensors, with what is kept from one of its batches to the next.
pub(crate) struct BatchRunner {
    pub(crate) instance: WatchedInstance,
    stabilizer: BatchSizeStabilizer<ShapeKey>,
}

impl BatchRunner {
    pub(crate) fn new(instance: WatchedInstance) -> Self {
        Self { instance, stabilizer: BatchSizeStabilizer::default() }
    }

    pub(crate) fn for_checks<'a>(
        &'a mut self,
        queue: &'a Arc<ModelQueue>,
        instance_slot: &'a Arc<InstanceSlot>,
    ) -> ProbeAndCheckRunner<'a> {
        ProbeAndCheckRunner { queue, instance_slot, instance: &mut self.instance }
    }

    /// Starts `jobs` as one batch, and reports its end to the queue. `busy` is held until then.
    pub(crate) fn run(
        &mut self,
        queue: &Arc<ModelQueue>,
        instance_slot: &Arc<InstanceSlot>,
        mut jobs: Vec<InferenceJob>,
        busy: ProcessExitBlocker,
    ) {
        let Self { instance, stabilizer } = self;
        let mut runner = ProbeAndCheckRunner { queue, instance_slot, instance };
        let may_share = jobs.len() == 1 || may_share_batch(&mut runner, &mut jobs);
        // The watchdog took the jobs, and ended their batch.
        if jobs.is_empty() {
            return;
        }
        if !may_share {
            return queue.finish_batch(instance_slot, jobs, None);
        }
        let is_due = |jobs: &[InferenceJob]| {
            queue.plan.tries_batches && queue.independence.safety_check.is_due(&queue.plan, jobs)
        };
        // The safety check and `is_due` read tensor values, so `is_due` is asked again once those are in host memory.
        let is_checked =
            is_due(&jobs) && jobs.iter_mut().all(|job| job.request.keep_on_host().is_ok()) && is_due(&jobs);
        let filler = if is_checked || jobs[0].is_rerun {
            0
        } else {
            filler_rows(queue, runner.instance.shape_cache(), stabilizer, &jobs)
        };
        let running = BatchCompletionContext { queue: Arc::clone(queue), started: Instant::now(), filler };
        let instance_slot = Arc::clone(instance_slot);
        let finish = move |running: BatchCompletionContext, jobs: Vec<InferenceJob>, result: Result<BatchOutput>| {
            let cost = result.as_ref().ok().map(|executed| running.cost(&jobs, executed.timings));
            let reruns = running.complete(jobs, result);
            running.queue.finish_batch(&instance_slot, reruns, cost);
            drop(busy);
        };
        let batch = contain_panic(|| Ok(assemble(&queue.plan, &requests(&jobs), filler)));
        if let Ok(batch) = &batch {
            BatchCancelTokens::of(&queue.plan, &jobs).attach(batch);
        }
        match batch {
            Ok(batch) if is_checked => {
                let result = runner.run(&mut jobs, |run_batch, copies| running.run_and_check(run_batch, batch, copies));
                if !jobs.is_empty() {
                    finish(running, jobs, result);
                }
            }
            // A panic drops the completion, which fails the batch.
            Ok(batch) => drop(contain_panic(|| {
                instance.submit(batch, BatchResultSender::new(move |result| finish(running, jobs, result)));
                Ok(())
            })),
            Err(error) => finish(running, jobs, Err(error)),
        }
    }
}

/// Ends a batch that was taken from the queue and never got a result, in the same way as one that failed as it ran.
pub(crate) fn fail_batch(queue: Arc<ModelQueue>, instance_slot: &InstanceSlot, jobs: Vec<InferenceJob>, error: Error) {
    let running = BatchCompletionContext { queue, started: Instant::now(), filler: 0 };
    let reruns = running.fail(jobs, &error);
    running.queue.finish_batch(instance_slot, reruns, None);
}

fn requests(jobs: &[InferenceJob]) -> Vec<&ValidRequest> {
    jobs.iter().map(|job| &job.request).collect()
}

/// How many filler rows bring the batch up to a size that the instance runs faster.
fn filler_rows(
    queue: &ModelQueue,
    cache: ShapePreference,
    stabilizer: &mut BatchSizeStabilizer<ShapeKey>,
    jobs: &[InferenceJob],
) -> usize {
    let plan = &queue.plan;
    let keeps_rows_apart = || queue.independence.allows_filler(plan.row_probe, &jobs[0].request) && queue.merges();
    if cache == ShapePreference::None || !plan.takes_filler || !keeps_rows_apart() {
        return 0;
    }
    let rows: usize = jobs.iter().map(|job| job.request.rows).sum();
    let size = if let ShapePreference::Last(kept) = cache {
        let mut row_shape = jobs[0].request.shape_key(plan);
        row_shape.extend(jobs.iter().filter_map(|job| job.request.length(plan)).max());
        stabilizer.next(row_shape, rows, plan.max_batch_size, kept)
    } else {
        plan.buckets.iter().find(|bucket| bucket.contains(&rows)).map_or(rows, |bucket| *bucket.end())
    };
    size - rows
}

/// What completing a started batch needs, besides its jobs.
struct BatchCompletionContext {
    queue: Arc<ModelQueue>,
    started: Instant,
    /// The number of filler rows at the end of the batch, which belong to no request.
    filler: usize,
}

impl BatchCompletionContext {
    fn cost(&self, jobs: &[InferenceJob], BatchTimings { input, infer, output }: BatchTimings) -> BatchWorkAndTime {
        let rows = self.filler + jobs.iter().map(|job| job.request.rows).sum::<usize>();
        let row_size = jobs.iter().map(|job| job.request.row_size(&self.queue.plan)).max().unwrap_or(0);
        BatchWorkAndTime { work: rows * row_size, time: input + infer + output }
    }

    fn run_and_check(&self, run_batch: &mut RunBatchFn, batch: Batch, jobs: &[InferenceJob]) -> Result<BatchOutput> {
        let executed = run_batch(batch)?;
        let safety_check = &self.queue.independence.safety_check;
        if let Some(mismatch) = safety_check.compare_with_lone_runs(&self.queue.plan, run_batch, jobs, &executed) {
            self.stop_merging(&mismatch, jobs);
        }
        Ok(executed)
    }

    /// Makes every request run alone from now on, and logs why. Sequences that cannot be rerun go on sharing batches.
    fn stop_merging(&self, cause: &str, jobs: &[InferenceJob]) {
        let length = |job: &InferenceJob| job.request.length(&self.queue.plan);
        let is_padded = jobs.iter().any(|job| length(job) != length(&jobs[0]));
        stop_merging(&self.queue, cause, if is_padded { PADDING_FIX } else { BATCH_AXIS_FIX });
    }

    /// Replies to the batch's jobs, or returns them to be run again alone.
    fn complete(&self, mut jobs: Vec<InferenceJob>, result: Result<BatchOutput>) -> Vec<InferenceJob> {
        let queue = &self.queue;
        let plan = &self.queue.plan;
        let BatchOutput { outputs, timings } = match result {
            Ok(executed) => executed,
            Err(error) => return self.fail(jobs, &error),
        };
        let total_rows: usize = jobs.iter().map(|job| job.request.rows).sum();
        // A model that returns the wrong number of rows could match by chance in a later batch, so it is never batched
        // again.
        if plan.policy.max_batch_size > 1
            && let Some(mismatch) = find_row_mismatch(plan, total_rows + self.filler, &outputs)
        {
            self.stop_merging(&mismatch, &jobs);
        }
        if jobs.len() + self.filler > 1 && !queue.merges() {
            return jobs;
        }
        let shares = match divide(plan, &requests(&jobs), self.filler, &outputs) {
            Ok(shares) => shares,
            Err(problem) => {
                self.stop_merging(&problem, &jobs);
                return self.fail(jobs, &Error::internal(problem));
            }
        };
        drop(outputs);

        let BatchTimings { input, infer, output } = timings;
        let batch_rows = total_rows - jobs.iter().filter(|job| job.is_filler).count();
        let run = ExecutionTimings { queued: self.started, started: self.started, input, infer, output, batch_rows };
        let real = jobs.iter_mut().zip(shares).filter(|(job, _)| !job.is_filler);
        let outcomes: Vec<_> =
            real.map(|(job, share)| build_response(queue, job, share, Parameters::default(), run)).collect();
        jobs.retain(|job| !job.is_filler);
        // The statistics are updated before the replies, so that a caller who has a reply also finds it counted.
        let mut stats = queue.stats.lock();
        stats.record_batch(&run, Instant::now());
        jobs.iter().zip(&outcomes).for_each(|(job, (times, outcome))| job.request.count(&mut stats, *times, outcome));
        drop(stats);
        // Wake-ups are deferred, so that the next step of an ensemble receives these requests as one batch.
        DeferredWakeups::default()
            .defer(|| jobs.into_iter().zip(outcomes).for_each(|(job, (_, outcome))| queue.reply(job, outcome)));
        Vec::new()
    }

    /// Handles a failed batch, returning the jobs to run again alone. One request's data may be the cause, and the
    /// error may quote it, so only a request that ran alone sees the error.
    fn fail(&self, mut jobs: Vec<InferenceJob>, error: &Error) -> Vec<InferenceJob> {
        if jobs.len() + self.filler > 1 && self.queue.plan.may_rerun() {
            return jobs;
        }
        jobs.retain(|job| !job.is_filler);
        let told = if jobs.len() > 1 {
            (self.queue.shared.log)(
                LogSeverity::Error,
                &format!("model '{}' failed a batch: {error}", self.queue.plan.name),
            );
            Error::internal("a batch that it shared with other sequences failed; the server's log says why")
        } else {
            error.clone()
        };
        jobs.into_iter().for_each(|job| self.queue.fail(job, told.clone()));
        Vec::new()
    }
}

/// Builds a job's response from its share of the outputs, and saves what the cache and the job's sequence need of them.
pub(crate) fn build_response(
    queue: &ModelQueue,
    job: &mut InferenceJob,
    share: OutputTensors,
    parameters: Parameters,
    run: ExecutionTimings,
) -> (RequestDurations, Result<Response>) {
    let run = Some(ExecutionTimings { queued: job.arrived, ..run });
    // The cache stores only tensors, so a response with parameters is not cached.
    let cache = job.cache_miss.filter(|_| parameters.is_empty()).map(|(key, looking)| {
        let storing = Instant::now();
        queue.shared.cache.insert(key, &job.request, &share);
        looking + storing.elapsed()
    });
    let outcome = contain_panic(|| {
        job.next_state = sequence::next_state(&queue.plan, &job.request, &share)?;
        respond(&queue.plan, &job.request, share)
    });
    (
        RequestDurations { run, cache, ..RequestDurations::since(job.arrived) },
        outcome.map(|response| Response { parameters, run, ..response }),
    )
}
