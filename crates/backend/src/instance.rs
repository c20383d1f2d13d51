use std::ops::AddAssign;
use std::time::Duration;

use nereid_status::{Error, Result};
use nereid_tensor::Tensor;

use crate::Batch;

/// One copy of a model. The engine calls it from one thread, which does nothing else.
///
/// Dropping an instance waits for the batches it holds.
pub trait Instance: Send {
    /// How many batches it can work on at once. The engine forms no batch beyond that, so requests stay in the queue.
    fn depth(&self) -> usize;

    /// The input shapes that this instance runs faster. The result may change as the instance runs.
    fn shape_cache(&self) -> ShapePreference {
        ShapePreference::None
    }

    /// Whether it is on a GPU, and takes inputs that already are without bringing them to the host.
    fn takes_device_tensors(&self) -> bool {
        false
    }

    /// Starts a batch, waiting for room if there is none. `completion` may be used at once or later, on any thread.
    fn submit(&mut self, batch: Batch, completion: BatchResultSender);
}

/// The input shapes on which an instance is much faster. The engine may pad a batch to reach one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShapePreference {
    None,
    /// Shapes that occur repeatedly, as with CUDA graphs.
    Recurring,
    /// The last N shapes that the instance ran, as with ONNX Runtime's convolutions on a GPU.
    Last(usize),
}

/// The result of a batch that succeeded.
#[derive(Debug)]
pub struct BatchOutput {
    /// The outputs for the whole batch, in the config's order. One that no request wanted may be `None`.
    pub outputs: Vec<Option<Tensor>>,
    pub timings: BatchTimings,
}

/// How long a batch spent on copying inputs, on inference and on copying outputs.
#[derive(Clone, Copy, Debug, Default)]
pub struct BatchTimings {
    pub input: Duration,
    pub infer: Duration,
    pub output: Duration,
}

impl AddAssign for BatchTimings {
    fn add_assign(&mut self, other: Self) {
        self.input += other.input;
        self.infer += other.infer;
        self.output += other.output;
    }
}

type CompletionCallback = Box<dyn FnOnce(Result<BatchOutput>) + Send>;

/// Reports a batch's result exactly once: dropping it unused reports a failure.
pub struct BatchResultSender(Option<CompletionCallback>);

impl BatchResultSender {
    pub fn new(report: impl FnOnce(Result<BatchOutput>) + Send + 'static) -> Self {
        Self(Some(Box::new(report)))
    }

    pub fn finish(mut self, result: Result<BatchOutput>) {
        if let Some(report) = self.0.take() {
            report(result);
        }
    }
}

impl Drop for BatchResultSender {
    fn drop(&mut self) {
        if let Some(report) = self.0.take() {
            report(Err(Error::internal("the backend dropped the batch without a result")));
        }
    }
}
