//! For models that take requests one by one, and may answer each later, or many times.

use std::any::Any;
use std::sync::Arc;

use nereid_status::{Error, Result};
use nereid_tensor::Tensor;
use nereid_wire::{Parameters, RequestContext};

use crate::SharedGenerationStats;

/// An instance that takes requests one by one. The engine calls it from one dedicated thread, and drops it only when
/// all its tasks have ended.
pub trait RequestHandler: Send {
    /// Starts the tasks, and returns when the instance can take the next batch. The tasks may end before that or later,
    /// on any thread.
    fn handle(&mut self, tasks: Vec<RequestTask>);

    /// The instance's counts of tokens, if it generates text.
    fn generation_stats(&self) -> Option<SharedGenerationStats> {
        None
    }
}

/// One request, with its own batch axis if the model has one.
pub struct RequestTask {
    pub context: RequestContext,
    /// The request's inputs, without the optional ones that were left out.
    pub inputs: Vec<(Arc<str>, Tensor)>,
    /// The names of the outputs that a caller will read. Other outputs are dropped.
    pub wanted: Vec<Arc<str>>,
    pub sender: ResponseSender,
}

/// One response of a [`RequestHandler`] to a task.
#[derive(Debug, Default)]
pub struct TaskResponse {
    pub outputs: Vec<(Arc<str>, Tensor)>,
    pub parameters: Parameters,
}

/// Acknowledges a streamed response: it is dropped once the caller has taken the response, which gives backpressure.
pub type ResponseReceipt = Arc<dyn Any + Send + Sync>;

/// A callback that runs once, when a task or a batch is cancelled.
pub type CancelCallback = Box<dyn FnOnce() + Send>;

/// Where a [`ResponseSender`] delivers a task's responses.
pub trait ResponseRecipient: Send {
    fn send(&mut self, answer: TaskResponse, receipt: Option<ResponseReceipt>) -> Result<()>;
    fn finish(self: Box<Self>, outcome: Result<TaskResponse>);
    fn fail_with_batch(self: Box<Self>, error: Error) {
        self.finish(Err(error));
    }
    fn reschedule(self: Box<Self>) {
        self.finish(Err(Error::unsupported("this request cannot be rescheduled")));
    }
    fn on_cancel(&self, hook: CancelCallback);
    fn record_first_token(&self) {}
}

/// Sends a task's responses, and ends the task exactly once: dropping it unused reports a failure. Hold no lock while
/// using it, since the caller's next step may run on this thread.
pub struct ResponseSender(Option<Box<dyn ResponseRecipient>>);

impl ResponseSender {
    pub fn new(recipient: impl ResponseRecipient + 'static) -> Self {
        Self(Some(Box::new(recipient)))
    }

    /// Sends a response of a decoupled model that is not the last. If this fails, finish the task with that error.
    pub fn send(&mut self, answer: TaskResponse, receipt: Option<ResponseReceipt>) -> Result<()> {
        self.0.as_mut().map_or(Ok(()), |recipient| recipient.send(answer, receipt))
    }

    /// Ends the task with its last response. A decoupled model that has no more to send passes an empty one.
    pub fn finish(mut self, outcome: Result<TaskResponse>) {
        if let Some(recipient) = self.0.take() {
            recipient.finish(outcome);
        }
    }

    /// Ends the task with an error that any request of its batch may have caused. The engine may retry the task alone.
    pub fn fail_with_batch(mut self, error: Error) {
        if let Some(recipient) = self.0.take() {
            recipient.fail_with_batch(error);
        }
    }

    /// Ends the task without a last response. Its request comes again as a new task.
    pub fn reschedule(mut self) {
        if let Some(recipient) = self.0.take() {
            recipient.reschedule();
        }
    }

    /// Notes for the metrics that a language model has sampled the first token, which it may not send until later.
    pub fn record_first_token(&self) {
        self.0.iter().for_each(|recipient| recipient.record_first_token());
    }

    /// `hook` runs on any thread if the caller leaves, at once if it has. The task must still be finished.
    pub fn on_cancel(&self, hook: impl FnOnce() + Send + 'static) {
        if let Some(recipient) = &self.0 {
            recipient.on_cancel(Box::new(hook));
        }
    }
}

impl Drop for ResponseSender {
    fn drop(&mut self) {
        if let Some(recipient) = self.0.take() {
            recipient.finish(Err(Error::internal("the model let go of the request without finishing it")));
        }
    }
}
