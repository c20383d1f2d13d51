//! The thread of an instance that takes requests one by one, and the way back for its answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nereid_backend::{Answer, Handler, Hook, Receipt, Recipient, Sender, Task};
use nereid_status::{Error, Result, contain_panic};
use nereid_tensor::Tensor;
use nereid_wire::{Response, Run};

use crate::execution::batch::{respond, wanted_outputs};
use crate::execution::batch_loop::deliver;
use crate::request::job::{Job, OVERHEAD_BYTES, Work};
use crate::scheduling::queue::{Desk, Queue};
use crate::{Plan, Reservation};

/// Returns when the queue is closed and every task has ended.
pub(crate) fn serve(queue: &Arc<Queue>, handler: &mut dyn Handler, desk: &Desk) {
    while let Some(jobs) = queue.next_batch(desk) {
        let rows = jobs.iter().filter(|job| !job.is_filler).map(|job| job.work.rows).sum();
        let batch = Arc::new(Batch { started: Instant::now(), rows, is_counted: false.into() });
        queue.open_tasks(jobs.len());
        let into_task = |job: Job| {
            let make = to_task(&queue.plan, &job.work);
            make(Sender::new(Open {
                queue: Arc::clone(queue),
                batch: Arc::clone(&batch),
                job,
                first: None,
                unread: Arc::default(),
            }))
        };
        let tasks = jobs.into_iter().map(into_task).collect();
        // A panic drops the senders, which fails the requests.
        drop(contain_panic(|| {
            handler.handle(tasks);
            Ok(())
        }));
        queue.settle(desk, Vec::new());
    }
}

/// Gives what makes the task, once it has a sender.
pub(crate) fn to_task(plan: &Plan, work: &Work) -> impl FnOnce(Sender) -> Task + use<> {
    let named = plan.inputs.iter().zip(&work.inputs);
    let inputs = named.filter_map(|(input, tensor)| Some((Arc::clone(&input.tensor.name), tensor.clone()?))).collect();
    let outputs = plan.outputs.iter().zip(wanted_outputs(plan, &[work]));
    let wanted =
        outputs.filter(|&(_, is_wanted)| is_wanted).map(|(output, _)| Arc::clone(&output.tensor.name)).collect();
    let context = work.context.clone();
    move |sender| Task { context, inputs, wanted, sender }
}

/// In the plan's order, without those that it does not know.
pub(crate) fn in_order(plan: &Plan, outputs: &[(Arc<str>, Tensor)]) -> Vec<Option<Tensor>> {
    let find = |name: &str| outputs.iter().find(|(given, _)| **given == *name).map(|(_, tensor)| tensor.clone());
    plan.outputs.iter().map(|output| find(&output.tensor.name)).collect()
}

struct Batch {
    started: Instant,
    rows: usize,
    is_counted: AtomicBool,
}

struct Open {
    queue: Arc<Queue>,
    batch: Arc<Batch>,
    job: Job,
    /// How long the first response took.
    first: Option<Duration>,
    /// The bytes of the responses that its caller has yet to take.
    unread: Arc<AtomicUsize>,
}

struct Unread {
    total: Arc<AtomicUsize>,
    bytes: usize,
    _reservation: Reservation,
    _models_own: Option<Receipt>,
}

impl Drop for Unread {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}

impl Recipient for Open {
    fn send(&mut self, Answer { outputs, parameters }: Answer, receipt: Option<Receipt>) -> Result<()> {
        let (plan, Job { work, caller, arrived, is_filler, .. }) = (&self.queue.plan, &mut self.job);
        if *is_filler {
            return Ok(());
        }
        let fix = "write `model_transaction_policy { decoupled: true }`";
        let parts =
            caller.parts.as_mut().ok_or_else(|| Error::internal(format!("it sent several responses; {fix}")))?;
        let response = Response { parameters, ..contain_panic(|| respond(plan, work, in_order(plan, &outputs)))? };
        let bytes = OVERHEAD_BYTES + response.byte_size();
        let _reservation = self.queue.commons.responses.reserve(bytes)?;
        let (waiting, limit) = (self.unread.fetch_add(bytes, Relaxed), self.queue.commons.intake.bounds.model_bytes);
        let unread = Unread { total: Arc::clone(&self.unread), bytes, _reservation, _models_own: receipt };
        if waiting > limit {
            let problem = format!("over {limit} bytes of responses wait for the caller");
            return Err(Error::unavailable(format!("{problem}; read them faster, or raise --max-queue-byte-size")));
        }
        self.first.get_or_insert_with(|| arrived.elapsed());
        parts(response, Arc::new(unread));
        Ok(())
    }

    fn finish(self: Box<Self>, outcome: Result<Answer>) {
        let Self { queue, batch, mut job, first, .. } = *self;
        let Batch { started, rows: batch_rows, ref is_counted } = *batch;
        let (input, infer, output) = (Duration::ZERO, started.elapsed(), Duration::ZERO);
        let run = Run { queued: started, started, input, infer, output, batch_rows };
        match outcome {
            _ if job.is_filler => {}
            Err(error) => queue.fail(job, error),
            Ok(Answer { outputs, parameters }) => {
                // The cache holds tensors alone.
                job.cache_miss.take_if(|_| !parameters.is_empty());
                let (mut times, outcome) = deliver(&queue, &mut job, in_order(&queue.plan, &outputs), run);
                times.first = first;
                let mut stats = queue.stats.lock();
                if !is_counted.swap(true, Relaxed) {
                    stats.record_batch(&run);
                }
                stats.record(job.work.rows, times, &outcome);
                drop(stats);
                queue.answer(job, outcome.map(|response| Response { parameters, ..response }));
            }
        }
        queue.close_task();
    }

    /// A stateful model may have moved on, and a decoupled one may have answered in part.
    fn fail_with_batch(self: Box<Self>, error: Error) {
        let Plan { is_stateful, is_decoupled, .. } = *self.queue.plan;
        if is_stateful || is_decoupled || self.batch.rows == self.job.work.rows {
            return self.finish(Err(error));
        }
        self.queue.rerun(self.job);
        self.queue.close_task();
    }

    fn on_cancel(&self, hook: Hook) {
        self.job.caller.call.on_cancel(hook);
    }
}
