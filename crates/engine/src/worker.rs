//! The thread of one instance: wait for room, take a batch, start it, and answer its requests when it ends.

use std::sync::Arc;
use std::time::Instant;

use nereid_backend::{Batch, Completion, Executed, Instance, Level, Timings};
use nereid_status::{Error, Result, contain_panic};
use nereid_tensor::Tensor;
use nereid_wire::{Response, Run};

use crate::batch::{assemble, divide, fill_up, find_row_mismatch, respond, run_now};
use crate::exit::Busy;
use crate::job::Job;
use crate::queue::{Desk, Queue};
use crate::{Fault, Times};

/// Returns when the queue is closed and drained.
pub(crate) fn serve(queue: &Arc<Queue>, instance: &mut dyn Instance, desk: &Arc<Desk>) {
    while let Some(jobs) = queue.next_batch(desk) {
        let busy = Busy::begin();
        let on_trial = queue.plan.tries_batches && queue.trials.is_due(&jobs);
        let filler = if on_trial || jobs[0].is_rerun { 0 } else { filler_rows(queue, instance, &jobs) };
        let running = Running { queue: Arc::clone(queue), started: Instant::now(), filler };
        let desk = Arc::clone(desk);
        let finish = move |running: Running, jobs, result| {
            let reruns = running.conclude(jobs, result);
            running.queue.settle(&desk, reruns);
            drop(busy);
        };
        let batch = contain_panic(|| {
            let mut batch = assemble(&queue.plan, jobs.iter().map(|job| &job.work));
            if let Some(last) = jobs.last().filter(|_| filler > 0) {
                fill_up(&mut batch, &last.work, filler);
            }
            Ok(batch)
        });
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

/// How many rows take the batch up to a bucket. Only a model that is known to keep rows apart gets any.
fn filler_rows(queue: &Queue, instance: &dyn Instance, jobs: &[Job]) -> usize {
    let rows: usize = jobs.iter().map(|job| job.work.rows).sum();
    let is_safe = || (!queue.plan.tries_batches || queue.trials.are_passed()) && queue.merges();
    let bucket = queue.plan.buckets.iter().find(|bucket| bucket.contains(&rows));
    bucket.filter(|_| instance.favours_known_shapes() && is_safe()).map_or(0, |bucket| bucket.end() - rows)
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
        if let Some(fault) = self.queue.trials.judge(&self.queue.plan, instance, jobs, &executed) {
            self.stop_merging(&fault);
        }
        Ok(executed)
    }

    fn stop_merging(&self, cause: &str) {
        if self.queue.stop_merging() {
            let model = &self.queue.plan.name;
            let fix = "if its first axis is not the batch, write `max_batch_size: 0`";
            (self.queue.commons.log)(
                Level::Warning,
                &format!("model '{model}' now runs each request alone: {cause}; {fix}"),
            );
        }
    }

    /// Answers the jobs, or gives them back to be run alone.
    fn conclude(&self, jobs: Vec<Job>, result: Result<Executed>) -> Vec<Job> {
        let (queue, plan) = (&self.queue, &self.queue.plan);
        let Executed { outputs, timings } = match result {
            Ok(executed) => executed,
            Err(error) => return self.fail(jobs, &error),
        };
        let mut rows: Vec<usize> = jobs.iter().map(|job| job.work.rows).collect();
        let total_rows: usize = rows.iter().sum();
        rows.extend(Some(self.filler).filter(|&filler| filler > 0));
        // Such a model's rows could add up by chance in a later batch, so it is never trusted with one again.
        if plan.policy.max_batch_size > 1
            && let Some(mismatch) = find_row_mismatch(plan, total_rows + self.filler, &outputs)
        {
            self.stop_merging(&mismatch);
        }
        if rows.len() > 1 && !queue.merges() {
            return jobs;
        }
        let Some(shares) = divide(&rows, outputs) else { return jobs };

        let Timings { input, infer, output } = timings;
        let run = Run { queued: self.started, started: self.started, input, infer, output, batch_rows: total_rows };
        let outcomes: Vec<_> = jobs.iter().zip(shares).map(|(job, share)| self.deliver(job, share, run)).collect();
        // Before the answers, so that a caller who has one also finds it counted.
        let mut stats = queue.stats.lock();
        stats.record_batch(&run);
        jobs.iter().zip(&outcomes).for_each(|(job, (times, outcome))| stats.record(job.work.rows, *times, outcome));
        drop(stats);
        jobs.into_iter().zip(outcomes).for_each(|(job, (_, outcome))| queue.answer(job, outcome));
        Vec::new()
    }

    fn deliver(&self, job: &Job, share: Vec<Option<Tensor>>, run: Run) -> (Times, Result<Response>) {
        let run = Some(Run { queued: job.arrived, ..run });
        let cache = job.cache_miss.map(|(key, looking)| {
            let storing = Instant::now();
            self.queue.commons.cache.insert(key, &job.work, &share);
            looking + storing.elapsed()
        });
        let outcome = contain_panic(|| respond(&self.queue.plan, &job.work, share));
        (Times { total: job.arrived.elapsed(), run, cache }, outcome.map(|response| Response { run, ..response }))
    }

    /// One request's data may be the cause, and the error may quote it, so only a lone request is told.
    fn fail(&self, mut jobs: Vec<Job>, error: &Error) -> Vec<Job> {
        if jobs.len() == 1 && self.filler == 0 {
            let job = jobs.remove(0);
            self.queue.stats.lock().record_fault(Fault::Model, job.arrived.elapsed());
            self.queue.answer(job, Err(error.clone().about(format!("model '{}'", self.queue.plan.name))));
        }
        jobs
    }
}
