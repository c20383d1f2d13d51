//! Splits a request's rows into parts that are scheduled separately, and joins their outputs in the order of the rows.
//!
//! The request stays one request: it is cancelled, counted and replied to as a whole.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use nereid_backend::BatchInputParts;
use nereid_sched::{RequestPartLimits, RowGroup, partition};
use nereid_status::{Error, ErrorCode, Result, contain_panic};
use nereid_tensor::{Tensor, show_shape};
use nereid_wire::{ExecutionTimings, Parameters, RequestContext, Response};
use parking_lot::Mutex;

use crate::execution::batch::OutputTensors;
use crate::request::job::{InferenceJob, ResolvedOutputRequest, ValidRequest};
use crate::request::tokens::cut_tokens;
use crate::{CancelToken, FailureReason, ModelPlan, OutputPlan, ResponseReservation, UnreadResponseBudget};

/// The most batches' worth of rows in one request. Each part costs memory and time to queue, however small its rows are.
const MAX_BATCHES: usize = 4096;

/// The most rows that a request may have, on a model that splits those above `max_batch_size`.
pub(crate) fn most_rows(plan: &ModelPlan) -> usize {
    plan.max_batch_size.saturating_mul(MAX_BATCHES)
}

/// Groups a request's rows in their order, `max_batch_size` at a time.
pub(crate) fn in_full_batches(plan: &ModelPlan, request: &ValidRequest) -> Vec<RowGroup> {
    let limits = RequestPartLimits { max_rows: plan.max_batch_size, max_work: usize::MAX, max_padding: 0 };
    partition(&vec![request.row_size(plan); request.rows], limits)
}

/// What the parts of a request produced, joined.
pub(crate) struct JoinedOutputs {
    pub(crate) outputs: OutputTensors,
    pub(crate) parameters: Parameters,
    pub(crate) run: ExecutionTimings,
}

/// Receives a request that was split, with its outputs or with the failure of the first part that failed.
type JoinedOutputsCallback = Box<dyn FnOnce(InferenceJob, Result<JoinedOutputs, (FailureReason, Error)>) + Send>;

/// A request that was split, while it waits for its parts.
struct RequestAwaitingParts {
    whole: InferenceJob,
    plan: Arc<ModelPlan>,
    groups: Vec<RowGroup>,
    responses: Vec<Option<Response>>,
    left: usize,
    response_budget: Arc<UnreadResponseBudget>,
    /// For a request of more rows than a batch: the size that its response is expected to have, and that memory.
    reserved: Option<(usize, ResponseReservation)>,
    on_joined: JoinedOutputsCallback,
}

/// Makes a job of each group of `whole`'s rows, whose inputs must be on the host. The jobs share one cancel token, which the first to fail cancels.
pub(crate) fn split(
    plan: &Arc<ModelPlan>,
    whole: InferenceJob,
    groups: Vec<RowGroup>,
    response_budget: &Arc<UnreadResponseBudget>,
    on_joined: impl FnOnce(InferenceJob, Result<JoinedOutputs, (FailureReason, Error)>) + Send + 'static,
) -> Vec<InferenceJob> {
    let cancel_token = CancelToken::default();
    let parts_token = cancel_token.clone();
    whole.caller.cancel_token.on_cancel(Box::new(move || parts_token.cancel()));
    let failure = Arc::new(OnceLock::new());
    let split_request = Arc::new(Mutex::new(None));

    let ValidRequest { inputs, rows, outputs, context, .. } = &whole.request;
    let into_rows =
        |tensor: &Tensor| tensor.split_rows(&vec![1; *rows]).expect("a valid tensor has its request's rows");
    let rows_by_input: Vec<_> = inputs.iter().map(|input| input.as_ref().map(into_rows)).collect();
    let part = |(position, group): (usize, &RowGroup)| {
        let mut inputs = gather(&rows_by_input, group);
        if group.row_size < whole.request.row_size(plan) {
            cut_tokens(plan, &mut inputs, group.row_size);
        }
        let request = ValidRequest {
            inputs,
            rows: group.rows.len(),
            outputs: outputs.iter().map(|wanted| ResolvedOutputRequest::tensor(wanted.index)).collect(),
            context: RequestContext { first_row: context.first_row + group.rows[0], ..context.clone() },
            failure_of_whole: Some(Arc::clone(&failure)),
        };
        let split_request = Arc::clone(&split_request);
        let failure = Arc::clone(&failure);
        let others = cancel_token.clone();
        let responder = move |outcome| collect(&split_request, position, outcome, &failure, &others);
        let caller = whole.caller.for_part(cancel_token.clone(), responder);
        InferenceJob::new(request, caller, whole.arrived)
    };
    let parts = groups.iter().enumerate().map(part).collect();
    *split_request.lock() = Some(RequestAwaitingParts {
        whole,
        plan: Arc::clone(plan),
        responses: vec![None; groups.len()],
        left: groups.len(),
        groups,
        response_budget: Arc::clone(response_budget),
        reserved: None,
        on_joined: Box::new(on_joined),
    });
    parts
}

/// Stacks a group's rows of each input.
fn gather(rows_by_input: &[Option<Vec<Tensor>>], group: &RowGroup) -> Vec<Option<Tensor>> {
    let stack = |rows: &Vec<Tensor>| {
        concat(group.rows.iter().map(|&row| &rows[row])).expect("the rows are on the host, and have one shape")
    };
    rows_by_input.iter().map(|rows| rows.as_ref().map(stack)).collect()
}

/// Concatenates tensors along their first axis. `None` if they differ in anything else.
fn concat<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Option<Tensor> {
    let mut tensors = tensors.into_iter();
    let mut stack = BatchInputParts::new(tensors.next()?);
    for tensor in tensors {
        stack.fits(tensor).then(|| stack.push(tensor))?;
    }
    stack.into_tensor().ok()
}

fn collect(
    split_request: &Mutex<Option<RequestAwaitingParts>>,
    position: usize,
    outcome: Result<Response>,
    failure: &OnceLock<FailureReason>,
    others: &CancelToken,
) {
    let mut waiting = split_request.lock();
    let Some(request) = waiting.as_mut() else { return };
    let added = outcome.and_then(|response| request.add(position, response));
    let Some(request) = waiting.take_if(|request| added.is_err() || request.left == 0) else { return };
    drop(waiting);
    let reason = match added.as_ref().map_err(|error| error.code) {
        Err(ErrorCode::Cancelled) => FailureReason::Cancelled,
        Err(ErrorCode::InvalidArgument) => failure.get().copied().unwrap_or(FailureReason::Invalid),
        Err(_) => failure.get().copied().unwrap_or(FailureReason::QueueFull),
        Ok(()) => FailureReason::Model,
    };
    let joined = added.inspect_err(|_| others.cancel()).and_then(|()| contain_panic(|| request.join()));
    let RequestAwaitingParts { whole, on_joined, responses, reserved, .. } = request;
    drop((responses, reserved));
    on_joined(whole, joined.map_err(|error| (reason, error)));
}

impl RequestAwaitingParts {
    fn add(&mut self, position: usize, response: Response) -> Result<()> {
        let rows = self.whole.request.rows;
        let bytes = (response.byte_size() / self.groups[position].rows.len()).saturating_mul(rows);
        if rows > self.plan.max_batch_size && self.reserved.as_ref().is_none_or(|&(reserved, _)| reserved < bytes) {
            self.reserved = None;
            self.reserved = Some((bytes, self.response_budget.reserve(bytes)?));
        }
        self.responses[position] = Some(response);
        self.left -= 1;
        Ok(())
    }

    fn parts(&self) -> impl Iterator<Item = (&RowGroup, &Response)> {
        self.groups.iter().zip(self.responses.iter().flatten())
    }

    /// Joins the parts' responses. Parameters come from the last part, but the list of truncated rows covers all parts.
    fn join(&self) -> Result<JoinedOutputs> {
        let mut outputs = vec![None; self.plan.outputs.len()];
        for wanted in &self.whole.request.outputs {
            outputs[wanted.index] = self.join_output(&self.plan.outputs[wanted.index])?;
        }
        let mut truncated = BTreeSet::new();
        for (group, response) in self.parts() {
            truncated.extend(response.parameters.truncated_rows().into_iter().filter_map(|row| group.rows.get(row)));
        }
        let mut parameters = self.parts().last().map(|(_, response)| response.parameters.clone()).unwrap_or_default();
        parameters.set_truncated_rows(&truncated);

        let runs = || self.parts().filter_map(|(_, response)| response.run);
        // The time between the parts' batches counts as waiting.
        let now = Instant::now();
        let first_start = runs().map(|run| run.started).min().unwrap_or(now);
        let infer = runs().map(|run| run.input + run.infer + run.output).sum::<Duration>().min(now - first_start);
        let run = ExecutionTimings {
            queued: self.whole.arrived,
            started: now - infer,
            input: Duration::ZERO,
            infer,
            output: Duration::ZERO,
            batch_rows: runs().map(|run| run.batch_rows).max().unwrap_or(0),
        };
        Ok(JoinedOutputs { outputs, parameters, run })
    }

    fn join_output(&self, planned: &OutputPlan) -> Result<Option<Tensor>> {
        let name = &planned.tensor.name;
        let cannot_join = |problem: String| {
            let model = &self.plan.name;
            Error::invalid(format!(
                "the request was split, but output '{name}' of model '{model}' cannot be joined: {problem}"
            ))
            .with_help("send no more rows than max_batch_size")
        };
        // Each piece is some consecutive rows, with the position of the first.
        let mut pieces: Vec<(usize, Tensor)> = Vec::new();
        let mut parts_with_output = 0;
        let keeps_order = self.keeps_order();
        for (group, response) in self.parts() {
            let Some((_, tensor)) = response.outputs.iter().find(|(other, _)| other == name) else { continue };
            parts_with_output += 1;
            let misfit = || cannot_join(format!("{} rows gave shape {}", group.rows.len(), show_shape(tensor.shape())));
            if self.was_unpadded() && planned.is_per_token && tensor.shape().get(1) != Some(&group.row_size) {
                return Err(misfit());
            }
            if keeps_order {
                pieces.push((group.rows[0], tensor.clone()));
            } else {
                let rows = tensor.split_rows(&vec![1; group.rows.len()]).ok_or_else(misfit)?;
                pieces.extend(group.rows.iter().copied().zip(rows));
            }
        }
        if parts_with_output == 0 {
            return Ok(None);
        }
        if parts_with_output < self.groups.len() {
            return Err(cannot_join("only some parts have it".into()));
        }
        pieces.sort_by_key(|&(row, _)| row);
        let pieces: Vec<Tensor> = pieces.into_iter().map(|(_, piece)| piece).collect();
        let joined = match self.joined_tokens(planned, &pieces) {
            Some(tokens) => Tensor::concat_zero_padded(&pieces, tokens),
            None => concat(&pieces),
        };
        joined.map(Some).ok_or_else(|| {
            let first = pieces[0].shape();
            let other = pieces.iter().map(Tensor::shape).find(|shape| shape.get(1..) != first.get(1..));
            cannot_join(format!(
                "its parts have shapes {} and {}",
                show_shape(first),
                show_shape(other.unwrap_or(first))
            ))
        })
    }

    /// The number of tokens that an output's pieces are padded to, if they may have fewer.
    fn joined_tokens(&self, planned: &OutputPlan, pieces: &[Tensor]) -> Option<usize> {
        let is_ensemble = !self.plan.ensemble.steps.is_empty();
        if planned.is_per_token && self.was_unpadded() {
            Some(self.whole.request.row_size(&self.plan))
        } else if planned.is_per_token && is_ensemble {
            // An ensemble's parts are tokenized apart, so each has its own length.
            pieces.iter().filter_map(|piece| piece.shape().get(1).copied()).max()
        } else {
            None
        }
    }

    fn was_unpadded(&self) -> bool {
        let row_size = self.whole.request.row_size(&self.plan);
        self.groups.last().is_some_and(|smallest| smallest.row_size < row_size)
    }

    /// Whether the parts' outputs need only be put end to end, whatever their numbers of rows. That is so for one part,
    /// and for a request that was split only because it has more rows than a batch.
    fn keeps_order(&self) -> bool {
        let is_oversized = self.whole.request.rows > self.plan.max_batch_size;
        (self.groups.len() == 1 || is_oversized) && self.groups.iter().flat_map(|group| &group.rows).is_sorted()
    }
}

#[cfg(test)]
mod tests;
