//! Runs a request of more rows than `max_batch_size` through an ensemble, a few parts at a time.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use nereid_backend::core_count;
use nereid_status::{Error, ErrorCode, Result, contain_panic};
use nereid_wire::Response;
use parking_lot::{Mutex, MutexGuard};

use super::LoadedEnsemble;
use crate::execution::batch::respond;
use crate::request::job::{InferenceJob, ValidRequest};
use crate::request::split::{JoinedOutputs, in_full_batches, split};
use crate::{CallerContext, FailureReason, RequestDurations};

/// The parts of one request that run at once, unless it takes more to give each core two rows. They keep every step
/// busy, and bound the memory of the tensors between steps.
const PARTS_AT_ONCE: usize = 4;

/// Starts the parts of one request as earlier ones end.
struct PartLauncher {
    ensemble: Arc<LoadedEnsemble>,
    state: Mutex<PartLauncherState>,
}

struct PartLauncherState {
    waiting: VecDeque<InferenceJob>,
    running: usize,
    max_running: usize,
    /// Whether a thread is already starting parts. This keeps a part that ends at once from causing recursion.
    is_launching: bool,
}

pub(super) fn run(ensemble: &Arc<LoadedEnsemble>, request: ValidRequest, mut caller: CallerContext) {
    let Some(engine) = ensemble.engine.upgrade() else {
        return caller.reply(Err(Error::unavailable("the server is closed")));
    };
    let plan = &ensemble.plan;
    let groups = in_full_batches(plan, &request);
    let owner = Arc::clone(ensemble);
    let active = ensemble.runs.begin();
    let on_joined = move |whole, joined| {
        reply(&owner, whole, joined);
        drop(active);
    };
    caller.pinned_models.get_or_insert_default();
    let whole = InferenceJob::new(request, caller, Instant::now());
    let state = PartLauncherState {
        waiting: split(plan, whole, groups, &engine.shared.responses, on_joined).into(),
        running: 0,
        max_running: PARTS_AT_ONCE.max(2 * core_count() / plan.max_batch_size),
        is_launching: false,
    };
    let launcher = Arc::new(PartLauncher { ensemble: Arc::clone(ensemble), state: Mutex::new(state) });
    launcher.launch(launcher.state.lock());
}

impl PartLauncher {
    fn launch(self: &Arc<Self>, mut state: MutexGuard<PartLauncherState>) {
        if mem::replace(&mut state.is_launching, true) {
            return;
        }
        while state.running < state.max_running
            && let Some(part) = state.waiting.pop_front()
        {
            state.running += 1;
            let is_alone = state.max_running == 1;
            MutexGuard::unlocked(&mut state, || {
                let request = part.request.clone();
                let launcher = Arc::clone(self);
                let attempt = part.caller.for_part(part.caller.cancel_token.clone(), drop);
                let responder = Box::new(move |outcome| launcher.finish(part, is_alone, outcome));
                self.ensemble.run(request, CallerContext { responder, ..attempt });
            });
        }
        state.is_launching = false;
    }

    fn finish(self: &Arc<Self>, part: InferenceJob, was_alone: bool, outcome: Result<Response>) {
        let mut state = self.state.lock();
        // A step's queue or the memory for runs may be full of this request's other parts, so they go on one at a time.
        if !was_alone && outcome.as_ref().is_err_and(|error| error.code == ErrorCode::Unavailable) {
            state.max_running = 1;
            state.waiting.push_front(part);
        } else {
            MutexGuard::unlocked(&mut state, || part.caller.reply(outcome));
        }
        state.running -= 1;
        self.launch(state);
    }
}

fn reply(ensemble: &LoadedEnsemble, whole: InferenceJob, joined: Result<JoinedOutputs, (FailureReason, Error)>) {
    let InferenceJob { request, caller, arrived, .. } = whole;
    let outcome = match joined {
        Ok(JoinedOutputs { outputs, parameters, run }) => {
            let run = Some(run);
            let outcome =
                contain_panic(|| Ok(Response { parameters, run, ..respond(&ensemble.plan, &request, outputs)? }));
            let times = RequestDurations { run, ..RequestDurations::since(arrived) };
            request.count(&mut ensemble.stats.lock(), times, &outcome);
            outcome
        }
        Err((reason, error)) => {
            request.count_failure(&mut ensemble.stats.lock(), reason, arrived.elapsed());
            Err(error)
        }
    };
    caller.reply(outcome);
}
