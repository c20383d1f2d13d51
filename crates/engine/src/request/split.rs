//! A request of more rows than `max_batch_size` runs as several, whose answers are joined.

use std::sync::Arc;

use nereid_backend::BatchInput;
use nereid_status::{Error, Result, contain_panic};
use nereid_tensor::{Tensor, show_shape};
use nereid_wire::Response;
use parking_lot::Mutex;

use crate::request::job::{Wanted, Work};
use crate::request::shared_memory::OpenWindow;
use crate::{Call, Caller, Hold, Plan};

/// Each costs memory and time to queue, however few bytes its rows have.
const MOST_PARTS: usize = 4096;

/// More parts than an empty queue takes could never run.
pub(crate) fn most_rows(plan: &Plan) -> usize {
    plan.max_batch_size.saturating_mul(plan.policy.least_max_size().map_or(MOST_PARTS, |size| size.min(MOST_PARTS)))
}

/// Each part is to be run as a request of its own. The first to fail answers the caller, and cancels the rest.
pub(crate) fn split(plan: &Plan, work: Work, mut caller: Caller) -> Vec<(Work, Caller)> {
    let size = plan.max_batch_size;
    let rows: Vec<usize> = (0..work.rows).step_by(size).map(|first| size.min(work.rows - first)).collect();
    let cut = |tensor: &Tensor| tensor.split_rows(&rows).expect("an admitted tensor has its request's rows");
    let inputs: Vec<_> = work.inputs.iter().map(|input| input.as_ref().map(cut)).collect();

    let (call, traceparent) = (Call::default(), caller.traceparent.clone());
    let hold = caller.hold.take();
    let parts_call = call.clone();
    caller.call.on_cancel(Box::new(move || parts_call.cancel()));
    let asked: Vec<_> = work.outputs.iter().map(|wanted| (wanted.index, wanted.classes)).collect();
    let window = |wanted: Wanted| Some((Arc::clone(&plan.outputs[wanted.index].tensor.name), wanted.window?));
    let windows = work.outputs.into_iter().filter_map(window).collect();
    let whole = Whole { caller, windows, size, answers: rows.iter().map(|_| None).collect(), left: rows.len() };
    let whole = Arc::new(Mutex::new(Some(whole)));

    let part = |(position, &rows): (usize, &usize)| {
        let work = Work {
            inputs: inputs.iter().map(|parts| parts.as_ref().map(|parts| parts[position].clone())).collect(),
            rows,
            outputs: asked
                .iter()
                .map(|&(index, classes)| Wanted { index, classes, window: None, may_stay: false })
                .collect(),
            context: work.context.clone(),
        };
        let (whole, others) = (Arc::clone(&whole), call.clone());
        let responder = Box::new(move |outcome| collect(&whole, &others, position, outcome));
        // A call of its own, since answering one drops what would cancel it.
        let own = Call::default();
        let cancelled = own.clone();
        call.on_cancel(Box::new(move || cancelled.cancel()));
        (
            work,
            Caller {
                responder,
                parts: None,
                call: own,
                traceparent: traceparent.clone(),
                hold: hold.as_ref().map(Hold::sibling),
            },
        )
    };
    rows.iter().enumerate().map(part).collect()
}

struct Whole {
    caller: Caller,
    /// The outputs that go to shared memory.
    windows: Vec<(Arc<str>, OpenWindow)>,
    /// The rows of each part but the last.
    size: usize,
    answers: Vec<Option<Response>>,
    left: usize,
}

fn collect(whole: &Mutex<Option<Whole>>, others: &Call, position: usize, outcome: Result<Response>) {
    let mut waiting = whole.lock();
    let Some(mut whole) = waiting.take() else { return };
    match outcome {
        Ok(response) => {
            (whole.answers[position], whole.left) = (Some(response), whole.left - 1);
            if whole.left > 0 {
                *waiting = Some(whole);
                return;
            }
            drop(waiting);
            let Whole { caller, windows, size, answers, .. } = whole;
            caller.reply(contain_panic(|| join(answers.into_iter().flatten().collect(), size, &windows)));
        }
        Err(error) => {
            drop(waiting);
            others.cancel();
            whole.caller.reply(Err(error));
        }
    }
}

/// The parameters and times are those of the last part, but the rows that were cut are those of all.
fn join(mut answers: Vec<Response>, size: usize, windows: &[(Arc<str>, OpenWindow)]) -> Result<Response> {
    let mut outputs = Vec::new();
    for (name, first) in &answers[0].outputs {
        let mut stack = BatchInput::new(first);
        for answer in &answers[1..] {
            let part = answer.outputs.iter().find(|(other, _)| other == name).map(|(_, tensor)| tensor);
            let Some(part) = part.filter(|part| stack.fits(part)) else {
                let other = part.map_or("none".into(), |part| show_shape(part.shape()));
                return Err(Error::invalid(format!(
                    "the request was split, but output '{name}' of model '{}' cannot be joined: its parts have shapes {} and {other}; send no more rows than max_batch_size",
                    answer.model_name,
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
    let truncated = answers.iter().enumerate().flat_map(|(part, answer)| {
        answer.parameters.truncated_rows().into_iter().map(move |row| row.saturating_add(part * size))
    });
    let truncated = truncated.collect();
    let mut joined = Response { outputs, ..answers.pop().expect("a split request has parts") };
    joined.parameters.set_truncated_rows(&truncated);
    Ok(joined)
}
