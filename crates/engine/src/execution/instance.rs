//! One instance of either kind, and the two ways that it gets a thread: its own, or one of the pool's while it has work.

use std::sync::Arc;
use std::time::Instant;

use nereid_backend::RequestHandler;
use nereid_backend::exit::ProcessExitBlocker;
use nereid_status::{Result, contain_panic};

use crate::WarmupSample;
use crate::activity::ActivityGuard;
use crate::execution::batch_runner::BatchRunner;
use crate::execution::row_scheduling::{choose_parts, if_oversized, queue_parts};
use crate::execution::tasks;
use crate::execution::thread_pool::QUICK_TASK_TIME;
use crate::scheduling::queue::{DequeuedJobs, InstanceSlot, ModelQueue};

/// An instance that serves a queue.
pub(crate) struct ServingInstance {
    pub(crate) kind: BatchRunnerOrHandler,
    pub(crate) slot: Arc<InstanceSlot>,
}

/// Whether an instance takes a batch as stacked tensors, or as separate requests.
pub(crate) enum BatchRunnerOrHandler {
    Tensors(BatchRunner),
    /// The guard keeps an unload waiting until the handler has been dropped.
    Requests {
        handler: Box<dyn RequestHandler>,
        _alive: ActivityGuard,
    },
}

impl ServingInstance {
    pub(crate) fn warm_up(&mut self, queue: &ModelQueue, samples: &[WarmupSample]) -> Result<()> {
        self.claim_thread(true);
        let run = |sample: &WarmupSample| match &mut self.kind {
            BatchRunnerOrHandler::Tensors(runner) => sample.run_on_instance(&queue.plan, &mut runner.instance),
            BatchRunnerOrHandler::Requests { handler, .. } => sample.run_on_handler(&queue.plan, &mut **handler),
        };
        let outcome = contain_panic(|| samples.iter().try_for_each(run));
        self.claim_thread(false);
        outcome
    }

    /// Runs batches on the calling thread until the queue is closed and drained.
    pub(crate) fn serve_on_own_thread(mut self, queue: &Arc<ModelQueue>) {
        self.claim_thread(true);
        while let Some(batch) = queue.next_batch(&self.slot) {
            self.run(queue, batch);
        }
        self.end();
    }

    /// Runs batches on a thread of the pool, and then goes back to the queue's idle instances. After a quick batch it
    /// goes back at once, since other models may be waiting for this thread.
    pub(crate) fn serve_on_pool(mut self, queue: &Arc<ModelQueue>) {
        while let Some((instance, batch)) = queue.next_batch_or_idle(self) {
            self = instance;
            let started = Instant::now();
            self.claim_thread(true);
            self.run(queue, batch);
            self.claim_thread(false);
            let time = started.elapsed();
            queue.idle_pool_instances.record_batch_time(time);
            if time <= QUICK_TASK_TIME {
                return queue.add_idle_instance(self);
            }
        }
    }

    /// Puts the jobs that are better divided back in the queue as parts, and runs the rest as a batch.
    fn run(&mut self, queue: &Arc<ModelQueue>, DequeuedJobs { mut jobs, close_reason }: DequeuedJobs) {
        jobs.iter_mut().for_each(|job| job.caller.reservation = None);
        let slot = &self.slot;
        let keep_whole = |jobs, parts| {
            let jobs = queue_parts(queue, jobs, parts);
            if jobs.is_empty() {
                queue.finish_batch(slot, jobs, None);
                return None;
            }
            if let Some(close_reason) = close_reason {
                queue.stats.lock().closings[close_reason as usize] += 1;
            }
            Some(jobs)
        };
        match &mut self.kind {
            BatchRunnerOrHandler::Tensors(runner) => {
                let busy = ProcessExitBlocker::begin();
                let parts = choose_parts(&mut runner.for_checks(queue, slot), &mut jobs);
                // If there are no jobs, the watchdog took them and ended their batch.
                if !jobs.is_empty()
                    && let Some(jobs) = keep_whole(jobs, parts)
                {
                    runner.run(queue, slot, jobs, busy);
                }
            }
            BatchRunnerOrHandler::Requests { handler, .. } => {
                // A request with more rows than a batch is always taken alone.
                let parts = if_oversized(&queue.plan, &jobs[0]).into_iter().map(Some).collect();
                if let Some(jobs) = keep_whole(jobs, parts) {
                    tasks::run(queue, &mut **handler, slot, jobs);
                }
            }
        }
    }

    /// Records whether a crash of the calling thread would be this model's doing.
    fn claim_thread(&self, is_claimed: bool) {
        if let BatchRunnerOrHandler::Tensors(runner) = &self.kind {
            runner.instance.claim_thread(is_claimed);
        }
    }

    pub(crate) fn end(self) {
        self.claim_thread(true);
        let _busy = matches!(self.kind, BatchRunnerOrHandler::Tensors(_)).then(ProcessExitBlocker::begin);
        drop(self);
    }
}
