//! Replying to a queue's callers, in the order of their arrival if the model preserves ordering.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use nereid_status::{Error, ErrorCode, MODEL_ERROR, Result};
use nereid_wire::Response;
use parking_lot::MutexGuard;

use super::{ModelQueue, QueueState};
use crate::FailureReason;
use crate::request::job::InferenceJob;
use crate::scheduling::scheduler::Rejection;
use crate::scheduling::sequence;

impl ModelQueue {
    /// Replies to a request that ran or hit the cache, after all earlier ones if the model preserves ordering.
    pub(crate) fn reply(self: &Arc<Self>, job: InferenceJob, outcome: Result<Response>) {
        if let (Ok(response), false) = (&outcome, job.request.is_part()) {
            self.last_response_bytes.store(response.byte_size(), Relaxed);
        }
        let InferenceJob { caller, reply_position, slot, next_state, .. } = job;
        if let Some(reply_position) = reply_position {
            let mut state = self.state.lock();
            state.replies.finish(reply_position, (caller, outcome));
            return self.send_ordered_replies(state);
        }
        // The reply is sent before the slot is freed, so that the sequence's next reply cannot overtake it.
        caller.reply(outcome);
        if let Some(slot) = slot {
            let mut state = self.state.lock();
            state.scheduler.finish_sequence_request(slot, next_state);
            self.after_change(state);
        }
    }

    /// Counts and replies to a request that the model could not run.
    pub(crate) fn fail(self: &Arc<Self>, job: InferenceJob, error: Error) {
        let is_cancelled = error.code == ErrorCode::Cancelled;
        job.request.count_failure(
            &mut self.stats.lock(),
            if is_cancelled { FailureReason::Cancelled } else { FailureReason::Model },
            job.arrived.elapsed(),
        );
        let is_own = error.reason() == Some(MODEL_ERROR);
        self.reply(job, Err(if is_own { error } else { error.about(format!("model '{}'", self.plan.name)) }));
    }

    /// Queues a request of an iterative sequence to run again, in the slot that it holds.
    pub(crate) fn reschedule(self: &Arc<Self>, mut job: InferenceJob) {
        let Some(planned) = self.plan.sequence.as_ref().filter(|planned| planned.is_iterative) else {
            let problem = "Request is released with TRITONSERVER_REQUEST_RELEASE_RESCHEDULE, while the model is not \
                           configured to handle such flag";
            let fix = "write `sequence_batching { iterative_sequence: true }`";
            return self.fail(job, Error::invalid(problem).with_help(fix));
        };
        // The next run adds its own cancel hook, which fires at once if the request has been cancelled by then.
        job.caller.cancel_token.clear_hooks();
        sequence::clear_flags(planned, &mut job.request);
        let mut state = self.state.lock();
        state.scheduler.reschedule(job);
        self.after_change(state);
    }

    /// Fails requests that did not run to their end. Their replies skip the ordering, since a rejection is useful only at once.
    pub(crate) fn reject(&self, jobs: impl IntoIterator<Item = InferenceJob>, (fault, error): &Rejection) {
        for job in jobs {
            job.request.count_failure(&mut self.stats.lock(), *fault, job.arrived.elapsed());
            job.caller.reply(Err(error.clone()));
            if let Some(reply_position) = job.reply_position {
                let mut state = self.state.lock();
                state.replies.skip_position(reply_position);
                self.send_ordered_replies(state);
            }
        }
    }

    fn send_ordered_replies(&self, mut state: MutexGuard<QueueState>) {
        if state.is_replying {
            return;
        }
        state.is_replying = true;
        while let Some((caller, outcome)) = state.replies.pop() {
            MutexGuard::unlocked(&mut state, || caller.reply(outcome));
        }
        state.is_replying = false;
    }
}
