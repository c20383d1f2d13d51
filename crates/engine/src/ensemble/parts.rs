//! Runs a request of more rows than `max_batch_size` through an ensemble, a few parts at a time.

use std::sync::Arc;
use std::time::Instant;

use nereid_backend::core_count;
use nereid_status::{Error, contain_panic};
use nereid_wire::Response;

use super::Ensemble;
use super::semaphore::Semaphore;
use crate::execution::batch::respond;
use crate::request::job::{Job, ValidRequest};
use crate::request::split::{JoinedOutputs, in_full_batches, split};
use crate::{CallerHandle, FailureReason, RequestDurations};

/// The parts of one request that run at once, unless it takes more to give each core two rows. They keep every step
/// busy, and bound the memory of the tensors between steps.
const PARTS_AT_ONCE: usize = 4;

pub(super) fn run(ensemble: &Arc<Ensemble>, request: ValidRequest, caller: CallerHandle) {
    let plan = &ensemble.plan;
    let max_response_bytes = ensemble.engine.upgrade().map_or(0, |it| it.shared.queue_budget.bounds.response_bytes);
    let groups = in_full_batches(plan, &request);
    let owner = Arc::clone(ensemble);
    let active = ensemble.runs.begin();
    let on_joined = move |whole, joined| {
        reply(&owner, whole, joined);
        drop(active);
    };
    let semaphore = Semaphore::new(PARTS_AT_ONCE.max(2 * core_count() / plan.max_batch_size));
    let whole = Job::new(request, caller, Instant::now());
    for Job { request, caller, .. } in split(plan, whole, groups, max_response_bytes, on_joined) {
        let ensemble = Arc::clone(ensemble);
        semaphore.acquire(move |permit| {
            let responder = caller.responder;
            let responder = Box::new(move |outcome| {
                responder(outcome);
                drop(permit);
            });
            ensemble.run(request, CallerHandle { responder, ..caller });
        });
    }
}

fn reply(ensemble: &Ensemble, whole: Job, joined: Result<JoinedOutputs, (FailureReason, Error)>) {
    let Job { request, caller, arrived, .. } = whole;
    let outcome = match joined {
        Ok(JoinedOutputs { outputs, parameters, run }) => {
            let run = Some(run);
            let outcome =
                contain_panic(|| Ok(Response { parameters, run, ..respond(&ensemble.plan, &request, outputs)? }));
            let times = RequestDurations { total: arrived.elapsed(), first: None, run, cache: None };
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
