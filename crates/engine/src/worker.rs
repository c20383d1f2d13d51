//! The thread of one instance: wait for room, take a batch, start it, and answer its requests when it ends.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use nereid_backend::{Batch, Completion, Executed, Instance, Level, Log};
use nereid_status::{Error, Result, contain_panic};

use crate::batch::{assemble, divide, fill_up, find_row_mismatch, respond, run_now};
use crate::exit::Busy;
use crate::job::Job;
use crate::queue::Queue;

/// Returns when the queue is closed and drained.
pub(crate) fn serve(queue: &Arc<Queue>, instance: &mut dyn Instance, log: &Log) {
    let depth = instance.depth();
    let held = Arc::new(AtomicUsize::new(0));
    while let Some(jobs) = queue.next_batch(&held, depth) {
        let busy = Busy::begin();
        let on_trial = queue.plan.tries_batches && queue.trials.is_due(&jobs);
        let filler = if on_trial || jobs[0].is_rerun { 0 } else { filler_rows(queue, instance, &jobs) };
        let running = Running { queue: Arc::clone(queue), log: Arc::clone(log), started: Instant::now(), filler };
        let held = Arc::clone(&held);
        let finish = move |running: Running, jobs, result| {
            let reruns = running.conclude(jobs, result);
            running.queue.settle(&held, reruns);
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
    log: Log,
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
            (self.log)(Level::Warning, &format!("model '{model}' now runs each request alone: {cause}; {fix}"));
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

        let outcomes: Vec<_> =
            jobs.iter().zip(shares).map(|(job, share)| contain_panic(|| respond(plan, &job.work, share))).collect();
        // Before the answers, so that a caller who has one also finds it counted.
        let (now, mut stats) = (Instant::now(), queue.stats.lock());
        stats.record_batch(total_rows, timings);
        for (job, outcome) in jobs.iter().zip(&outcomes) {
            match outcome {
                Ok(_) => stats.record_success(job.work.rows, self.started - job.arrived, now - job.arrived, timings),
                Err(_) => stats.fail.add(now - job.arrived),
            }
        }
        drop(stats);
        jobs.into_iter().zip(outcomes).for_each(|(job, outcome)| queue.answer(job, outcome));
        Vec::new()
    }

    /// One request's data may be the cause, and the error may quote it, so only a lone request is told.
    fn fail(&self, mut jobs: Vec<Job>, error: &Error) -> Vec<Job> {
        if jobs.len() == 1 && self.filler == 0 {
            let job = jobs.remove(0);
            self.queue.stats.lock().fail.add(job.arrived.elapsed());
            self.queue.answer(job, Err(error.clone().about(format!("model '{}'", self.queue.plan.name))));
        }
        jobs
    }
}
