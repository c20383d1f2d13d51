//! The thread of one instance: wait for room, take a batch, start it, and answer its requests when it ends.

use std::sync::Arc;
use std::time::Instant;

use nereid_backend::{Batch, Completion, Executed, Instance, Level, ShapeCache, Timings};
use nereid_sched::SteadySize;
use nereid_status::{Error, Result, contain_panic};
use nereid_wire::{Response, Run};

use crate::execution::batch::{Outputs, assemble, divide, find_row_mismatch, respond, run_now};
use crate::execution::callers::Callers;
use crate::execution::independence::{BATCH_AXIS_FIX, PADDING_FIX, may_share_batch, stop_merging};
use crate::exit::Busy;
use crate::request::job::{Job, ShapeKey, Work};
use crate::scheduling::queue::{Desk, Queue};
use crate::scheduling::sequence;
use crate::{Times, Wakeups};

/// Returns when the queue is closed and drained.
pub(crate) fn serve(queue: &Arc<Queue>, instance: &mut dyn Instance, desk: &Arc<Desk>) {
    let mut steady = SteadySize::default();
    while let Some(mut jobs) = queue.next_batch(desk) {
        let busy = Busy::begin();
        let callers = Callers::of(&queue.plan, &jobs);
        if jobs.len() > 1 && !may_share_batch(queue, &mut callers.attach_all(instance), &mut jobs) {
            queue.settle(desk, jobs);
            continue;
        }
        let is_due = |jobs: &[Job]| queue.plan.tries_batches && queue.independence.trials.is_due(&queue.plan, jobs);
        // A trial compares values, as does the question whether one is due.
        let on_trial = is_due(&jobs) && jobs.iter_mut().all(|job| job.work.keep_on_host().is_ok()) && is_due(&jobs);
        let filler = if on_trial || jobs[0].is_rerun {
            0
        } else {
            filler_rows(queue, instance.shape_cache(), &mut steady, &jobs)
        };
        let running = Running { queue: Arc::clone(queue), started: Instant::now(), filler };
        let desk = Arc::clone(desk);
        let finish = move |running: Running, jobs, result| {
            let reruns = running.conclude(jobs, result);
            running.queue.settle(&desk, reruns);
            drop(busy);
        };
        let batch = contain_panic(|| Ok(assemble(&queue.plan, &requests(&jobs), filler)));
        batch.iter().for_each(|batch| callers.attach(batch));
        match batch {
            Ok(batch) if on_trial => {
                let result = contain_panic(|| running.run_on_trial(instance, batch, &jobs));
                finish(running, jobs, result);
            }
            // A panic drops the completion, which fails the batch.
            Ok(batch) => drop(contain_panic(|| {
                instance.submit(batch, Completion::new(move |result| finish(running, jobs, result)));
                Ok(())
            })),
            Err(error) => finish(running, jobs, Err(error)),
        }
    }
}

fn requests(jobs: &[Job]) -> Vec<&Work> {
    jobs.iter().map(|job| &job.work).collect()
}

/// How many rows take the batch up to a size that the instance runs faster.
fn filler_rows(queue: &Queue, cache: ShapeCache, steady: &mut SteadySize<ShapeKey>, jobs: &[Job]) -> usize {
    let plan = &queue.plan;
    let keeps_rows_apart = || queue.independence.allows_filler(plan.row_probe, &jobs[0].work) && queue.merges();
    if cache == ShapeCache::None || !plan.takes_filler || !keeps_rows_apart() {
        return 0;
    }
    let rows: usize = jobs.iter().map(|job| job.work.rows).sum();
    let size = if let ShapeCache::Last(kept) = cache {
        let mut row_shape = jobs[0].work.shape_key(plan);
        row_shape.extend(jobs.iter().filter_map(|job| job.work.length(plan)).max());
        steady.next(row_shape, rows, plan.max_batch_size, kept)
    } else {
        plan.buckets.iter().find(|bucket| bucket.contains(&rows)).map_or(rows, |bucket| *bucket.end())
    };
    size - rows
}

struct Running {
    queue: Arc<Queue>,
    started: Instant,
    /// Rows at the end of the batch that are nobody's.
    filler: usize,
}

impl Running {
    fn run_on_trial(&self, instance: &mut dyn Instance, batch: Batch, jobs: &[Job]) -> Result<Executed> {
        let executed = run_now(instance, batch)?;
        if let Some(fault) = self.queue.independence.trials.judge(&self.queue.plan, instance, jobs, &executed) {
            self.stop_merging(&fault, jobs);
        }
        Ok(executed)
    }

    fn stop_merging(&self, cause: &str, jobs: &[Job]) {
        let length = |job: &Job| job.work.length(&self.queue.plan);
        let is_padded = jobs.iter().any(|job| length(job) != length(&jobs[0]));
        stop_merging(&self.queue, cause, if is_padded { PADDING_FIX } else { BATCH_AXIS_FIX });
    }

    /// Answers the jobs, or gives them back to be run alone.
    fn conclude(&self, mut jobs: Vec<Job>, result: Result<Executed>) -> Vec<Job> {
        let (queue, plan) = (&self.queue, &self.queue.plan);
        let Executed { outputs, timings } = match result {
            Ok(executed) => executed,
            Err(error) => return self.fail(jobs, &error),
        };
        let total_rows: usize = jobs.iter().map(|job| job.work.rows).sum();
        // Such a model's rows could add up by chance in a later batch, so it is never trusted with one again.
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

        let Timings { input, infer, output } = timings;
        let batch_rows = total_rows - jobs.iter().filter(|job| job.is_filler).count();
        let run = Run { queued: self.started, started: self.started, input, infer, output, batch_rows };
        let real = jobs.iter_mut().zip(shares).filter(|(job, _)| !job.is_filler);
        let outcomes: Vec<_> = real.map(|(job, share)| deliver(queue, job, share, run)).collect();
        jobs.retain(|job| !job.is_filler);
        // Before the answers, so that a caller who has one also finds it counted.
        let mut stats = queue.stats.lock();
        stats.record_batch(&run);
        jobs.iter().zip(&outcomes).for_each(|(job, (times, outcome))| stats.record(job.work.rows, *times, outcome));
        drop(stats);
        // The next steps of an ensemble then get the batch whole.
        Wakeups::default()
            .gather(|| jobs.into_iter().zip(outcomes).for_each(|(job, (_, outcome))| queue.answer(job, outcome)));
        Vec::new()
    }

    /// One request's data may be the cause, and the error may quote it, so only a lone request is told.
    fn fail(&self, mut jobs: Vec<Job>, error: &Error) -> Vec<Job> {
        if jobs.len() + self.filler > 1 && self.queue.plan.may_rerun() {
            return jobs;
        }
        jobs.retain(|job| !job.is_filler);
        let told = if jobs.len() > 1 {
            (self.queue.commons.log)(
                Level::Error,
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

/// Makes a job's response from its share of the outputs, and keeps what the cache and its sequence need of them.
pub(crate) fn deliver(queue: &Queue, job: &mut Job, share: Outputs, run: Run) -> (Times, Result<Response>) {
    let run = Some(Run { queued: job.arrived, ..run });
    let cache = job.cache_miss.map(|(key, looking)| {
        let storing = Instant::now();
        queue.commons.cache.insert(key, &job.work, &share);
        looking + storing.elapsed()
    });
    let outcome = contain_panic(|| {
        job.next_state = sequence::next_state(&queue.plan, &job.work, &share)?;
        respond(&queue.plan, &job.work, share)
    });
    (
        Times { total: job.arrived.elapsed(), first: None, run, cache },
        outcome.map(|response| Response { run, ..response }),
    )
}
