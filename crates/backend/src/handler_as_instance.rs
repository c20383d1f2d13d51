use std::sync::Arc;
use std::time::Instant;

use nereid_status::{Error, Result};
use nereid_wire::RequestContext;

use crate::{
    Batch, BatchOutput, BatchResultSender, BatchStopSignal, BatchTimings, CancelCallback, ConfiguredTensors, Instance,
    RequestHandler, RequestTask, ResponseReceipt, ResponseRecipient, ResponseSender, ShapePreference, TaskResponse,
};

/// Adapts a [`RequestHandler`] to an [`Instance`]. The handler gets each whole batch as one task.
pub struct HandlerAsInstance<H> {
    handler: H,
    inputs: Arc<[Arc<str>]>,
    outputs: Arc<[Arc<str>]>,
    depth: usize,
    shape_cache: ShapePreference,
}

impl<H> HandlerAsInstance<H> {
    /// `depth` and `shape_cache` are what the [`Instance`] methods of those names return.
    pub fn new(handler: H, io: &ConfiguredTensors, depth: usize, shape_cache: ShapePreference) -> Self {
        let [inputs, outputs] = io.names();
        Self { handler, inputs, outputs, depth, shape_cache }
    }
}

impl<H: RequestHandler> Instance for HandlerAsInstance<H> {
    fn depth(&self) -> usize {
        self.depth
    }

    fn shape_cache(&self) -> ShapePreference {
        self.shape_cache
    }

    fn submit(&mut self, Batch { inputs, wanted, stop, .. }: Batch, completion: BatchResultSender) {
        let given = self.inputs.iter().zip(inputs).filter_map(|(name, input)| Some((Arc::clone(name), input?)));
        let sender = ResponseSender::new(BatchCompletingRecipient {
            completion,
            stop,
            outputs: Arc::clone(&self.outputs),
            started: Instant::now(),
        });
        match given.map(|(name, input)| Ok((name, input.into_tensor()?))).collect() {
            Err(error) => sender.finish(Err(error)),
            Ok(inputs) => {
                let wanted = self.outputs.iter().zip(wanted).filter(|it| it.1).map(|it| Arc::clone(it.0)).collect();
                self.handler.handle(vec![RequestTask { context: RequestContext::default(), inputs, wanted, sender }]);
            }
        }
    }
}

/// Completes a batch with the response to the task that carried it.
struct BatchCompletingRecipient {
    completion: BatchResultSender,
    stop: BatchStopSignal,
    outputs: Arc<[Arc<str>]>,
    started: Instant,
}

impl ResponseRecipient for BatchCompletingRecipient {
    fn send(&mut self, _: TaskResponse, _: Option<ResponseReceipt>) -> Result<()> {
        Err(Error::internal("a batch has only one answer"))
    }

    fn finish(self: Box<Self>, outcome: Result<TaskResponse>) {
        let timings = BatchTimings { infer: self.started.elapsed(), ..BatchTimings::default() };
        self.completion.finish(outcome.map(|TaskResponse { outputs: given, .. }| {
            let find = |name| given.iter().find(|(other, _)| other == name).map(|(_, tensor)| tensor.clone());
            BatchOutput { outputs: self.outputs.iter().map(find).collect(), timings }
        }));
    }

    fn on_cancel(&self, hook: CancelCallback) {
        self.stop.on_request(hook);
    }
}
