//! For models that take requests one by one, and may answer each later, or many times.

use std::any::Any;
use std::sync::Arc;

use nereid_status::{Error, Result};
use nereid_tensor::Tensor;
use nereid_wire::{Context, Parameters};

/// One copy of a model. The engine calls it from one thread, which does nothing else, and drops it only when all its
/// tasks have ended.
pub trait Handler: Send {
    /// Returns when it can take the next batch. The tasks may end before that or later, on any thread.
    fn handle(&mut self, tasks: Vec<Task>);
}

/// One request, with its own batch axis if the model has one.
pub struct Task {
    pub context: Context,
    /// Without the optional ones that were left out.
    pub inputs: Vec<(Arc<str>, Tensor)>,
    /// The outputs that anyone will read. Others are dropped.
    pub wanted: Vec<Arc<str>>,
    pub sender: Sender,
}

#[derive(Debug, Default)]
pub struct Answer {
    pub outputs: Vec<(Arc<str>, Tensor)>,
    pub parameters: Parameters,
}

/// Travels with a response, and is dropped once its caller has taken that. A model can pace itself by it.
pub type Receipt = Arc<dyn Any + Send + Sync>;

pub type Hook = Box<dyn FnOnce() + Send>;

/// The engine's end of a [`Sender`].
pub trait Recipient: Send {
    fn send(&mut self, answer: Answer, receipt: Option<Receipt>) -> Result<()>;
    fn finish(self: Box<Self>, outcome: Result<Answer>);
    fn fail_with_batch(self: Box<Self>, error: Error) {
        self.finish(Err(error));
    }
    fn on_cancel(&self, hook: Hook);
}

/// Ends a task exactly once: dropping it unused reports a failure. Hold no lock while using it, since the caller's
/// next step may run on this thread.
pub struct Sender(Option<Box<dyn Recipient>>);

impl Sender {
    pub fn new(recipient: impl Recipient + 'static) -> Self {
        Self(Some(Box::new(recipient)))
    }

    /// For a decoupled model: a response that is not the last. After an error, finish with it.
    pub fn send(&mut self, answer: Answer, receipt: Option<Receipt>) -> Result<()> {
        self.0.as_mut().map_or(Ok(()), |recipient| recipient.send(answer, receipt))
    }

    /// A decoupled model that has nothing more to say gives an empty answer.
    pub fn finish(mut self, outcome: Result<Answer>) {
        if let Some(recipient) = self.0.take() {
            recipient.finish(outcome);
        }
    }

    /// For an error that any request of its batch may have caused. The task may come again, alone.
    pub fn fail_with_batch(mut self, error: Error) {
        if let Some(recipient) = self.0.take() {
            recipient.fail_with_batch(error);
        }
    }

    /// `hook` runs on any thread if the caller leaves, at once if it has. The task must still be finished.
    pub fn on_cancel(&self, hook: impl FnOnce() + Send + 'static) {
        if let Some(recipient) = &self.0 {
            recipient.on_cancel(Box::new(hook));
        }
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        if let Some(recipient) = self.0.take() {
            recipient.finish(Err(Error::internal("the model let go of the request without finishing it")));
        }
    }
}
