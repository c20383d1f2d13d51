//! Decides which requests are better run as groups of rows, and puts those groups back in the queue.
//!
//! A request waits whole, under its queue's limits and timeout, and is divided when an instance takes it. That is also
//! where the probes can run that show whether dividing it would change its outputs.

use std::sync::Arc;

use nereid_sched::{RequestPartLimits, RowGroup, partition};

use crate::execution::batch_runner::build_response;
use crate::execution::check_runner::ProbeAndCheckRunner;
use crate::execution::independence::{may_divide_rows, may_remove_padding};
use crate::request::job::InferenceJob;
use crate::request::split::{JoinedOutputs, in_full_batches, split};
use crate::scheduling::queue::ModelQueue;
use crate::{FailureReason, ModelPlan};

/// How many tokens cost about as much as one more run does by itself. On a CPU a run must read all the weights, and on a
/// GPU it must launch all the kernels.
const fn tokens_per_run(plan: &ModelPlan) -> usize {
    if plan.on_gpu { 2048 } else { 12 }
}

/// The groups of rows to divide each of `jobs` into, with `None` or no entry for a job that runs whole. It probes the model
/// if need be, which leaves `jobs` empty if the instance hangs: see [`ProbeAndCheckRunner::run`].
pub(crate) fn choose_parts(
    runner: &mut ProbeAndCheckRunner,
    jobs: &mut Vec<InferenceJob>,
) -> Vec<Option<Vec<RowGroup>>> {
    let mut chosen = Vec::new();
    for position in 0..jobs.len() {
        let groups = by_rows(runner, jobs, position);
        let Some(job) = jobs.get(position) else { break };
        if let Some(groups) = groups.or_else(|| if_oversized(&runner.queue.plan, job)) {
            chosen.resize(position, None);
            chosen.push(Some(groups));
        }
    }
    chosen
}

/// The groups for a job that has more rows than a batch.
pub(crate) fn if_oversized(plan: &ModelPlan, job: &InferenceJob) -> Option<Vec<RowGroup>> {
    (plan.splits && job.request.rows > plan.max_batch_size).then(|| in_full_batches(plan, &job.request))
}

/// The groups for a job that has much padding or more work than a batch, if its outputs would stay the same.
fn by_rows(runner: &mut ProbeAndCheckRunner, jobs: &mut Vec<InferenceJob>, position: usize) -> Option<Vec<RowGroup>> {
    let plan = &*runner.queue.plan;
    let InferenceJob { request, is_rerun, .. } = &jobs[position];
    if !plan.schedules_rows() || request.is_part() || *is_rerun {
        return None;
    }
    // Where the batcher pads, it finds closer lengths among all callers' rows than one request has. A GPU gains more
    // from fewer launches.
    let max_padding = if plan.pads() && !plan.on_gpu { 0 } else { tokens_per_run(plan) };
    let limits = RequestPartLimits { max_rows: plan.max_batch_size, max_work: runner.queue.max_work(), max_padding };
    let rows = request.rows;
    let row_size = request.row_size(plan);
    let has_much_padding = |tokens: &Vec<usize>| rows * row_size - tokens.iter().sum::<usize>() > tokens_per_run(plan);
    let unpadded = request.unpadded_tokens(plan).filter(has_much_padding);
    let row_sizes = match unpadded.filter(|_| may_remove_padding(runner, jobs, position)) {
        Some(tokens) => tokens,
        None if rows > 1 && rows * row_size > limits.max_work && !jobs.is_empty() => vec![row_size; rows],
        None => return None,
    };
    let groups = partition(&row_sizes, limits);
    let is_divided = match &groups[..] {
        [only] => only.row_size < row_size,
        _ => may_divide_rows(runner, jobs, position),
    };
    is_divided.then_some(groups)
}

/// Splits each job into its `chosen` groups of rows, and queues them. Returns the jobs that run whole.
pub(crate) fn queue_parts(
    queue: &Arc<ModelQueue>,
    jobs: Vec<InferenceJob>,
    chosen: Vec<Option<Vec<RowGroup>>>,
) -> Vec<InferenceJob> {
    if chosen.is_empty() {
        return jobs;
    }
    let mut chosen = chosen.into_iter();
    let mut whole_jobs = Vec::new();
    for mut job in jobs {
        let Some(groups) = chosen.next().flatten() else {
            whole_jobs.push(job);
            continue;
        };
        if let Err(error) = job.request.keep_on_host() {
            queue.fail(job, error);
            continue;
        }
        let may_retry = groups != in_full_batches(&queue.plan, &job.request);
        let owner = Arc::clone(queue);
        let on_joined = move |whole, joined| match joined {
            Ok(joined) => respond(&owner, whole, joined),
            // The model may refuse only the parts, as one with a least length would. If not, the error is the one that
            // the request would have had.
            Err((FailureReason::Model, _)) if may_retry => owner.rerun(whole),
            Err(rejection) => owner.reject([whole], &rejection),
        };
        queue.push_parts(split(&queue.plan, job, groups, &queue.shared.responses, on_joined));
    }
    whole_jobs
}

fn respond(queue: &Arc<ModelQueue>, mut job: InferenceJob, JoinedOutputs { outputs, parameters, run }: JoinedOutputs) {
    let (times, outcome) = build_response(queue, &mut job, outputs, parameters, run);
    job.request.count(&mut queue.stats.lock(), times, &outcome);
    queue.reply(job, outcome);
}
