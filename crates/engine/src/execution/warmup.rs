use std::iter;
use std::sync::mpsc;

use nereid_backend::{
    Batch, CancelCallback, RequestHandler, ResponseReceipt, ResponseRecipient, ResponseSender, TaskResponse,
};
use nereid_status::{Error, Result};
use nereid_tensor::Tensor;

use crate::ModelPlan;
use crate::execution::batch::{assemble, respond};
use crate::execution::tasks::{in_order, to_task};
use crate::execution::watchdog::WatchedInstance;
use crate::request::job::ValidRequest;
use crate::request::validate::validate;
use crate::scheduling::sequence::add_controls;

/// A sample request that every instance runs before it serves. It bypasses the queue and the statistics.
#[derive(Clone, Debug)]
pub struct WarmupSample {
    pub name: String,
    /// The inputs of one request, with a batch axis of 1 if the model has one. They may include a sequence's controls
    /// and states.
    pub inputs: Vec<(String, Tensor)>,
    pub batch_size: usize,
    pub count: usize,
}

impl WarmupSample {
    /// Marks `error` as the failure of the sample called `name`.
    pub fn failure(name: &str, error: Error) -> Error {
        error.about(format!("failed to run warmup sample '{name}'")).with_reason("warmup-failed")
    }

    pub(crate) fn run_on_instance(&self, plan: &ModelPlan, instance: &mut WatchedInstance) -> Result<()> {
        self.run(plan, |request, rows| {
            let executed = instance.run(Batch { is_warmup: true, ..assemble(plan, &vec![request; rows], 0) })?;
            respond(plan, request, executed.outputs).map(drop)
        })
    }

    pub(crate) fn run_on_handler(&self, plan: &ModelPlan, handler: &mut dyn RequestHandler) -> Result<()> {
        self.run(plan, |request, rows| {
            let (report, outcomes) = mpsc::channel();
            let senders = iter::repeat_n(report, rows).map(|report| ResponseSender::new(WarmupRecipient(report)));
            handler.handle(senders.map(|sender| to_task(plan, request)(sender)).collect());
            let outcomes: Vec<Result<TaskResponse>> = outcomes.iter().collect();
            outcomes
                .into_iter()
                .try_for_each(|answer| respond(plan, request, in_order(plan, &answer?.outputs)).map(drop))
        })
    }

    fn run(&self, plan: &ModelPlan, mut run_batch: impl FnMut(&ValidRequest, usize) -> Result<()>) -> Result<()> {
        let mut attempt = || {
            let request = self.validate(plan)?;
            let has_shape_tensor = plan.inputs.iter().any(|input| input.tensor.is_shape);
            let limit = if has_shape_tensor { 1 } else { plan.max_batch_size.max(1) };
            let mut left = self.batch_size * self.count;
            while left > 0 {
                let rows = left.min(self.batch_size).min(limit);
                left -= rows;
                run_batch(&request, rows)?;
            }
            Result::<()>::Ok(())
        };
        attempt().map_err(|error| Self::failure(&self.name, error))
    }

    fn validate(&self, plan: &ModelPlan) -> Result<ValidRequest> {
        let hidden = |name: &str| plan.inputs.iter().position(|it| it.tensor.is_hidden && *it.tensor.name == *name);
        let visible = self.inputs.iter().filter(|(name, _)| hidden(name).is_none());
        let mut request = validate(plan, visible.cloned().collect(), &[])?;
        for (index, tensor) in self.inputs.iter().filter_map(|(name, tensor)| Some((hidden(name)?, tensor))) {
            request.inputs[index] = Some(tensor.clone());
        }
        request.context.starts_sequence = plan.is_stateful;
        request.context.ends_sequence = plan.is_stateful;
        add_controls(plan, &mut request, true);
        Ok(request)
    }
}

/// Receives the outcome of a warm-up task, and discards its streamed responses.
struct WarmupRecipient(mpsc::Sender<Result<TaskResponse>>);

impl ResponseRecipient for WarmupRecipient {
    /// One step of an iterative sequence has warmed the model.
    fn reschedule(self: Box<Self>) {
        self.finish(Ok(TaskResponse::default()));
    }

    fn send(&mut self, _: TaskResponse, _: Option<ResponseReceipt>) -> Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>, outcome: Result<TaskResponse>) {
        let _ = self.0.send(outcome);
    }

    fn on_cancel(&self, _: CancelCallback) {}
}
