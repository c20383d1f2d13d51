//! Splits a request with more than `max_batch_size` rows into parts, and joins their responses.

use std::sync::Arc;

use nereid_backend::BatchInput;
use nereid_status::{Error, Result, contain_panic};
use nereid_tensor::{Tensor, show_shape};
use nereid_wire::Response;
use parking_lot::Mutex;

use crate::request::job::{ResolvedOutputRequest, ValidRequest};
use crate::request::shared_memory::RegionRange;
use crate::{CallerHandle, CancelToken, ModelPlan, QueueReservation};

/// The most parts that a request is split into. Each costs memory and time to queue, however small its rows are.
const MAX_PARTS: usize = 4096;

/// The most rows that a split request may have. A request with more parts than an empty queue accepts could never run.
pub(crate) fn most_rows(plan: &ModelPlan) -> usize {
    plan.max_batch_size.saturating_mul(plan.policy.smallest_queue_limit().map_or(MAX_PARTS, |size| size.min(MAX_PARTS)))
}

/// Splits a request into parts that each run as a request of their own. The first part to fail replies to the caller,
/// and cancels the rest.
pub(crate) fn split(
    plan: &ModelPlan,
    request: ValidRequest,
    mut caller: CallerHandle,
) -> Vec<(ValidRequest, CallerHandle)> {
    let size = plan.max_batch_size;
    let rows: Vec<usize> = (0..request.rows).step_by(size).map(|first| size.min(request.rows - first)).collect();
    let cut = |tensor: &Tensor| tensor.split_rows(&rows).expect("an admitted tensor has its request's rows");
    let inputs: Vec<_> = request.inputs.iter().map(|input| input.as_ref().map(cut)).collect();

    let cancel_token = CancelToken::default();
    let traceparent = caller.traceparent.clone();
    let reservation = caller.reservation.take();
    let parts_token = cancel_token.clone();
    caller.cancel_token.on_cancel(Box::new(move || parts_token.cancel()));
    let asked: Vec<_> = request.outputs.iter().map(|wanted| (wanted.index, wanted.classes)).collect();
    let window =
        |wanted: ResolvedOutputRequest| Some((Arc::clone(&plan.outputs[wanted.index].tensor.name), wanted.window?));
    let windows = request.outputs.into_iter().filter_map(window).collect();
    let whole =
        SplitRequest { caller, windows, size, responses: rows.iter().map(|_| None).collect(), left: rows.len() };
    let whole = Arc::new(Mutex::new(Some(whole)));

    let part = |(position, &rows): (usize, &usize)| {
        let request = ValidRequest {
            inputs: inputs.iter().map(|parts| parts.as_ref().map(|parts| parts[position].clone())).collect(),
            rows,
            outputs: asked
                .iter()
                .map(|&(index, classes)| ResolvedOutputRequest { index, classes, window: None, may_stay: false })
                .collect(),
            context: request.context.clone(),
        };
        let whole = Arc::clone(&whole);
        let others = cancel_token.clone();
        let responder = Box::new(move |outcome| collect(&whole, &others, position, outcome));
        // Each part has its own cancel token, since replying to a request clears its token's hooks.
        let part_token = CancelToken::default();
        let cancelled = part_token.clone();
        cancel_token.on_cancel(Box::new(move || cancelled.cancel()));
        (
            request,
            CallerHandle {
                responder,
                response_sink: None,
                cancel_token: part_token,
                traceparent: traceparent.clone(),
                reservation: reservation.as_ref().map(QueueReservation::sibling),
            },
        )
    };
    rows.iter().enumerate().map(part).collect()
}

/// A request that was split, while it waits for the responses of its parts.
struct SplitRequest {
    caller: CallerHandle,
    /// The outputs that go to shared memory.
    windows: Vec<(Arc<str>, RegionRange)>,
    /// The number of rows in each part but the last.
    size: usize,
    responses: Vec<Option<Response>>,
    left: usize,
}

fn collect(whole: &Mutex<Option<SplitRequest>>, others: &CancelToken, position: usize, outcome: Result<Response>) {
    let mut waiting = whole.lock();
    let Some(mut whole) = waiting.take() else { return };
    match outcome {
        Ok(response) => {
            whole.responses[position] = Some(response);
            whole.left -= 1;
            if whole.left > 0 {
                *waiting = Some(whole);
                return;
            }
            drop(waiting);
            let SplitRequest { caller, windows, size, responses, .. } = whole;
            caller.reply(contain_panic(|| join(responses.into_iter().flatten().collect(), size, &windows)));
        }
        Err(error) => {
            drop(waiting);
            others.cancel();
            whole.caller.reply(Err(error));
        }
    }
}

/// Joins the parts' responses. Parameters and timings come from the last part, but the list of truncated rows covers
/// all parts.
fn join(mut responses: Vec<Response>, size: usize, windows: &[(Arc<str>, RegionRange)]) -> Result<Response> {
    let mut outputs = Vec::new();
    for (name, first) in &responses[0].outputs {
        let mut stack = BatchInput::new(first);
        for response in &responses[1..] {
            let part = response.outputs.iter().find(|(other, _)| other == name).map(|(_, tensor)| tensor);
            let Some(part) = part.filter(|part| stack.fits(part)) else {
                let other = part.map_or("none".into(), |part| show_shape(part.shape()));
                return Err(Error::invalid(format!(
                    "the request was split, but output '{name}' of model '{}' cannot be joined: its parts have shapes {} and {other}; send no more rows than max_batch_size",
                    response.model_name,
                    show_shape(first.shape())
                )));
            };
            stack.push(part);
        }
        let tensor = stack.into_tensor()?;
        if let Some((_, window)) = windows.iter().find(|(other, _)| other == name) {
            window.write(name, tensor.data())?;
        }
        outputs.push((Arc::clone(name), tensor));
    }
    let truncated = responses.iter().enumerate().flat_map(|(part, response)| {
        response.parameters.truncated_rows().into_iter().map(move |row| row.saturating_add(part * size))
    });
    let truncated = truncated.collect();
    let mut joined = Response { outputs, ..responses.pop().expect("a split request has parts") };
    joined.parameters.set_truncated_rows(&truncated);
    Ok(joined)
}
