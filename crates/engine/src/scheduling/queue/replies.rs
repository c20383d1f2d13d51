//! Replying to a queue's callers, in the order of their arrival if the model preserves ordering.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use nereid_status::{Code, Error, Result};
use nereid_wire::Response;
use parking_lot::MutexGuard;

use super::{Queue, State};
use crate::Fault;
use crate::request::job::Job;
use crate::scheduling::scheduler::Rebuff;

impl Queue {
    pub(crate) fn answer(self: &Arc<Self>, job: Job, outcome: Result<Response>) {
        if let Ok(response) = &outcome {
            self.last_response_bytes.store(response.byte_size(), Relaxed);
        }
        let Job { caller, turn, slot, next_state, .. } = job;
        if let Some(turn) = turn {
            let mut state = self.state.lock();
            state.answers.finish(turn, (caller, outcome));
            return self.release_answers(state);
        }
        // First, so that the sequence's next answer cannot overtake it.
        caller.reply(outcome);
        if let Some(slot) = slot {
            let mut state = self.state.lock();
            state.scheduler.finish_turn(slot, next_state);
            self.after_change(state);
        }
    }

    /// For a request that the model could not run.
    pub(crate) fn fail(self: &Arc<Self>, job: Job, error: Error) {
        let is_cancelled = error.code == Code::Cancelled;
        self.stats
            .lock()
            .record_fault(if is_cancelled { Fault::Cancelled } else { Fault::Model }, job.arrived.elapsed());
        self.answer(job, Err(error.about(format!("model '{}'", self.plan.name))));
    }

    /// Fails requests that never ran. They do not wait their turn: a refusal is useful only at once.
    pub(super) fn turn_away(&self, jobs: impl IntoIterator<Item = Job>, (fault, error): &Rebuff) {
        for job in jobs {
            self.stats.lock().record_fault(*fault, job.arrived.elapsed());
            job.caller.reply(Err(error.clone()));
            if let Some(turn) = job.turn {
                let mut state = self.state.lock();
                state.answers.forfeit(turn);
                self.release_answers(state);
            }
        }
    }

    fn release_answers(&self, mut state: MutexGuard<State>) {
        if state.answering {
            return;
        }
        state.answering = true;
        while let Some((caller, outcome)) = state.answers.pop() {
            MutexGuard::unlocked(&mut state, || caller.reply(outcome));
        }
        state.answering = false;
    }
}
