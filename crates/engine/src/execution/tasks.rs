//! Runs a batch on an instance that receives each request as a task, and handles its responses.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nereid_backend::{
    CancelCallback, RequestHandler, RequestTask, ResponseReceipt, ResponseRecipient, ResponseSender, TaskResponse,
};
use nereid_status::{Error, Result, contain_panic};
use nereid_tensor::Tensor;
use nereid_wire::{ExecutionTimings, Response};

use crate::execution::batch::{respond, wanted_outputs};
use crate::execution::batch_runner::build_response;
use crate::request::job::{InferenceJob, OVERHEAD_BYTES, StreamProgress, ValidRequest};
use crate::scheduling::queue::{InstanceSlot, ModelQueue};
use crate::{ModelPlan, ModelVersionStats, ResponseReservation};

/// Passes `jobs` to `handler`, and returns when it can take more.
pub(crate) fn run(
    queue: &Arc<ModelQueue>,
    handler: &mut dyn RequestHandler,
    instance_slot: &InstanceSlot,
    jobs: Vec<InferenceJob>,
) {
    let rows = jobs.iter().filter(|job| !job.is_filler).map(|job| job.request.rows).sum();
    let batch = Arc::new(SharedBatchStartInfo { started: Instant::now(), rows, is_counted: false.into() });
    queue.open_tasks(jobs.len());
    let into_task = |job: InferenceJob| {
        let make = to_task(&queue.plan, &job.request);
        make(ResponseSender::new(TaskResponseForwarder { queue: Arc::clone(queue), batch: Arc::clone(&batch), job }))
    };
    let tasks = jobs.into_iter().map(into_task).collect();
    // A panic drops the senders, which fails the requests.
    drop(contain_panic(|| {
        handler.handle(tasks);
        Ok(())
    }));
    queue.finish_batch(instance_slot, Vec::new(), None);
}

/// Returns a function that builds the request's task from its sender. The two steps let the sender own the request.
pub(crate) fn to_task(plan: &ModelPlan, request: &ValidRequest) -> impl FnOnce(ResponseSender) -> RequestTask + use<> {
    let named = plan.inputs.iter().zip(&request.inputs);
    let inputs = named.filter_map(|(input, tensor)| Some((Arc::clone(&input.tensor.name), tensor.clone()?))).collect();
    let outputs = plan.outputs.iter().zip(wanted_outputs(plan, &[request]));
    let wanted =
        outputs.filter(|&(_, is_wanted)| is_wanted).map(|(output, _)| Arc::clone(&output.tensor.name)).collect();
    let context = request.context.clone();
    move |sender| RequestTask { context, inputs, wanted, sender }
}

/// Puts named outputs in the plan's order, dropping those that the plan does not have.
pub(crate) fn in_order(plan: &ModelPlan, outputs: &[(Arc<str>, Tensor)]) -> Vec<Option<Tensor>> {
    let find = |name: &str| outputs.iter().find(|(given, _)| **given == *name).map(|(_, tensor)| tensor.clone());
    plan.outputs.iter().map(|output| find(&output.tensor.name)).collect()
}

/// What the tasks of one batch share, so that the statistics count the batch once.
struct SharedBatchStartInfo {
    started: Instant,
    rows: usize,
    is_counted: AtomicBool,
}

impl SharedBatchStartInfo {
    fn timings_since(&self, started: Instant) -> ExecutionTimings {
        let (input, output) = (Duration::ZERO, Duration::ZERO);
        ExecutionTimings { queued: started, started, input, infer: started.elapsed(), output, batch_rows: self.rows }
    }

    fn count_once(&self, stats: &mut ModelVersionStats) {
        if !self.is_counted.swap(true, Relaxed) {
            stats.record_batch(&self.timings_since(self.started), Instant::now());
        }
    }
}

/// Receives the responses of one running task, and passes them to its caller.
struct TaskResponseForwarder {
    queue: Arc<ModelQueue>,
    batch: Arc<SharedBatchStartInfo>,
    job: InferenceJob,
}

/// The receipt of a streamed response, which counts its bytes as unread until it is dropped.
struct UnreadResponseGuard {
    total: Arc<AtomicUsize>,
    bytes: usize,
    _reservation: ResponseReservation,
    _model_receipt: Option<ResponseReceipt>,
}

impl Drop for UnreadResponseGuard {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}

impl ResponseRecipient for TaskResponseForwarder {
    fn send(
        &mut self,
        TaskResponse { outputs, parameters }: TaskResponse,
        receipt: Option<ResponseReceipt>,
    ) -> Result<()> {
        let plan = &self.queue.plan;
        let InferenceJob { request, caller, arrived, is_filler, stream, first_started, .. } = &mut self.job;
        if *is_filler {
            return Ok(());
        }
        let fix = "write `model_transaction_policy { decoupled: true }`";
        let response_sink = caller
            .response_sink
            .as_mut()
            .ok_or_else(|| Error::internal(format!("it sent several responses; {fix}")))?;
        let so_far = self.batch.timings_since(first_started.unwrap_or(self.batch.started));
        let run = Some(ExecutionTimings { queued: *arrived, ..so_far });
        let response =
            Response { parameters, run, ..contain_panic(|| respond(plan, request, in_order(plan, &outputs)))? };
        let bytes = OVERHEAD_BYTES + response.byte_size();
        let _reservation = self.queue.shared.responses.reserve(bytes)?;
        let stream =
            stream.get_or_insert_with(|| StreamProgress { first_response: arrived.elapsed(), unread: Arc::default() });
        let waiting = stream.unread.fetch_add(bytes, Relaxed);
        let limit = self.queue.shared.queue_budget.bounds.model_bytes;
        let unread =
            UnreadResponseGuard { total: Arc::clone(&stream.unread), bytes, _reservation, _model_receipt: receipt };
        if waiting > limit {
            let problem = format!("over {limit} bytes of responses wait for the caller");
            return Err(Error::unavailable(problem).with_help("read them faster, or raise --max-queue-byte-size"));
        }
        response_sink(response, Arc::new(unread));
        Ok(())
    }

    fn finish(self: Box<Self>, outcome: Result<TaskResponse>) {
        let Self { queue, batch, mut job } = *self;
        let run = batch.timings_since(job.first_started.unwrap_or(batch.started));
        match outcome {
            _ if job.is_filler => {}
            Err(error) => queue.fail(job, error),
            Ok(TaskResponse { outputs, parameters }) => {
                let share = in_order(&queue.plan, &outputs);
                let (mut times, outcome) = build_response(&queue, &mut job, share, parameters, run);
                times.first = job.stream.as_ref().map(|stream| stream.first_response);
                let mut stats = queue.stats.lock();
                batch.count_once(&mut stats);
                job.request.count(&mut stats, times, &outcome);
                drop(stats);
                queue.reply(job, outcome);
            }
        }
        queue.close_task();
    }

    /// Runs the request again alone, if that is safe: a stateful model may have advanced its state, and a decoupled one
    /// may have sent some responses.
    fn fail_with_batch(self: Box<Self>, error: Error) {
        let ModelPlan { is_stateful, is_decoupled, .. } = *self.queue.plan;
        if is_stateful || is_decoupled || self.batch.rows == self.job.request.rows {
            return self.finish(Err(error));
        }
        self.queue.rerun(self.job);
        self.queue.close_task();
    }

    fn reschedule(mut self: Box<Self>) {
        if !self.job.is_filler {
            self.job.first_started.get_or_insert(self.batch.started);
            self.batch.count_once(&mut self.queue.stats.lock());
            self.queue.reschedule(self.job);
        }
        self.queue.close_task();
    }

    fn on_cancel(&self, hook: CancelCallback) {
        self.job.caller.cancel_token.on_cancel(hook);
    }

    fn record_first_token(&self) {
        self.queue.stats.lock().record_first_token(self.job.arrived.elapsed());
    }
}
