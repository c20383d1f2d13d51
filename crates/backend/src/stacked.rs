use std::sync::Arc;
use std::time::Instant;

use nereid_status::{Error, Result};
use nereid_wire::Context;

use crate::{
    Answer, Batch, Completion, Executed, Handler, Hook, Instance, Io, Receipt, Recipient, Sender, ShapeCache, Stop,
    Task, Timings,
};

/// Adapts a [`Handler`] to an [`Instance`]. The handler gets each whole batch as one task.
pub struct Stacked<H> {
    handler: H,
    inputs: Arc<[Arc<str>]>,
    outputs: Arc<[Arc<str>]>,
    depth: usize,
    shape_cache: ShapeCache,
}

impl<H> Stacked<H> {
    /// `depth` and `shape_cache` are what the [`Instance`] methods of those names return.
    pub fn new(handler: H, io: &Io, depth: usize, shape_cache: ShapeCache) -> Self {
        let [inputs, outputs] = io.names();
        Self { handler, inputs, outputs, depth, shape_cache }
    }
}

impl<H: Handler> Instance for Stacked<H> {
    fn depth(&self) -> usize {
        self.depth
    }

    fn shape_cache(&self) -> ShapeCache {
        self.shape_cache
    }

    fn submit(&mut self, Batch { inputs, wanted, stop, .. }: Batch, completion: Completion) {
        let given = self.inputs.iter().zip(inputs).filter_map(|(name, input)| Some((Arc::clone(name), input?)));
        let sender = Sender::new(BatchRecipient {
            completion,
            stop,
            outputs: Arc::clone(&self.outputs),
            started: Instant::now(),
        });
        match given.map(|(name, input)| Ok((name, input.into_tensor()?))).collect() {
            Err(error) => sender.finish(Err(error)),
            Ok(inputs) => {
                let wanted = self.outputs.iter().zip(wanted).filter(|it| it.1).map(|it| Arc::clone(it.0)).collect();
                self.handler.handle(vec![Task { context: Context::default(), inputs, wanted, sender }]);
            }
        }
    }
}

/// Completes a batch with the response to the task that carried it.
struct BatchRecipient {
    completion: Completion,
    stop: Stop,
    outputs: Arc<[Arc<str>]>,
    started: Instant,
}

impl Recipient for BatchRecipient {
    fn send(&mut self, _: Answer, _: Option<Receipt>) -> Result<()> {
        Err(Error::internal("a batch has only one answer"))
    }

    fn finish(self: Box<Self>, outcome: Result<Answer>) {
        let timings = Timings { infer: self.started.elapsed(), ..Timings::default() };
        self.completion.finish(outcome.map(|Answer { outputs: given, .. }| {
            let find = |name| given.iter().find(|(other, _)| other == name).map(|(_, tensor)| tensor.clone());
            Executed { outputs: self.outputs.iter().map(find).collect(), timings }
        }));
    }

    fn on_cancel(&self, hook: Hook) {
        self.stop.on_request(hook);
    }
}
