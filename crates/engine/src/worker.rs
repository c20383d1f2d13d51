//! The thread of one instance: wait for room, take a batch, start it, and answer its requests when it ends.

use std::sync::{Arc, mpsc};
use std::time::Instant;

use nereid_backend::{Completion, Executed, Instance, Level, Log};
use nereid_status::{Error, Result, contain_panic};

use crate::batch::{assemble, divide, find_row_mismatch, respond};
use crate::exit::Busy;
use crate::job::Job;
use crate::queue::Queue;

/// Returns when the queue is closed and drained.
pub(crate) fn serve(queue: &Arc<Queue>, instance: &mut dyn Instance, log: &Log) {
    let (free_slot, slots) = mpsc::channel();
    for _ in 0..instance.depth() {
        let _ = free_slot.send(());
    }
    while let Some(jobs) = slots.recv().ok().and_then(|()| queue.next_batch()) {
        let busy = Busy::begin();
        let running = Running { queue: Arc::clone(queue), log: Arc::clone(log), started: Instant::now() };
        let batch = contain_panic(|| Ok(assemble(&queue.plan, jobs.iter().map(|job| &job.work))));
        let free_slot = free_slot.clone();
        let completion = Completion::new(move |result| {
            let reruns = running.conclude(jobs, result);
            running.queue.settle(reruns);
            let _ = free_slot.send(());
            drop(busy);
        });
        match batch {
            // A panic drops the completion, which fails the batch.
            Ok(batch) => drop(contain_panic(|| {
                instance.submit(batch, completion);
                Ok(())
            })),
            Err(error) => completion.finish(Err(error)),
        }
    }
}

struct Running {
    queue: Arc<Queue>,
    log: Log,
    started: Instant,
}

impl Running {
    /// Answers the jobs, or gives them back to be run alone.
    fn conclude(&self, jobs: Vec<Job>, result: Result<Executed>) -> Vec<Job> {
        let (queue, plan) = (&self.queue, &self.queue.plan);
        let Executed { outputs, timings } = match result {
            Ok(executed) => executed,
            Err(error) => return self.fail(jobs, &error),
        };
        let rows: Vec<usize> = jobs.iter().map(|job| job.work.rows).collect();
        let total_rows = rows.iter().sum();
        // Such a model's rows could add up by chance in a later batch, so it is never trusted with one again.
        if plan.policy.max_batch_size > 1
            && let Some(mismatch) = find_row_mismatch(plan, total_rows, &outputs)
            && queue.stop_merging()
        {
            (self.log)(Level::Warning, &format!("model '{}' now runs each request alone: {mismatch}", plan.name));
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
        if jobs.len() == 1 {
            let job = jobs.remove(0);
            self.queue.stats.lock().fail.add(job.arrived.elapsed());
            self.queue.answer(job, Err(error.clone().about(format!("model '{}'", self.queue.plan.name))));
        }
        jobs
    }
}
