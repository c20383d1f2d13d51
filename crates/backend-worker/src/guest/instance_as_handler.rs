//! The reverse of [`nereid_backend::HandlerAsInstance`]: each task is a whole batch, for an instance.

use std::sync::Arc;

use nereid_backend::{
    Batch, BatchInputParts, BatchOutput, BatchResultSender, ConfiguredTensors, Instance, RequestHandler, RequestTask,
    TaskResponse,
};
use nereid_status::Result;
use parking_lot::{Condvar, Mutex};

use super::ServerConnection;
use crate::message::{BindReply, FromWorker};

/// Adapts an [`Instance`] to a [`RequestHandler`], each of whose tasks is a whole batch.
pub(super) struct InstanceAsHandler {
    instance: Box<dyn Instance>,
    inputs: Arc<[Arc<str>]>,
    outputs: Arc<[Arc<str>]>,
    running: Arc<(Mutex<usize>, Condvar)>,
    server: Arc<ServerConnection>,
}

impl InstanceAsHandler {
    pub(super) fn new(instance: Box<dyn Instance>, io: &ConfiguredTensors, server: Arc<ServerConnection>) -> Self {
        let [inputs, outputs] = io.names();
        Self { instance, inputs, outputs, running: Arc::default(), server }
    }

    pub(super) fn bind_reply(&self) -> BindReply {
        BindReply::Batches { depth: self.depth(), shape_cache: self.instance.shape_cache() }
    }

    /// How many batches run at once. On a GPU that is one, since a batch that crashes would fail the others too. Any
    /// other instance keeps its depth, since the model may depend on concurrent calls.
    fn depth(&self) -> usize {
        if self.instance.takes_device_tensors() { 1 } else { self.instance.depth() }
    }

    fn submit(&mut self, RequestTask { inputs, wanted, sender, .. }: RequestTask) {
        let find =
            |name| inputs.iter().find(|(given, _)| given == name).map(|(_, tensor)| BatchInputParts::new(tensor));
        let batch = Batch {
            inputs: self.inputs.iter().map(find).collect(),
            wanted: self.outputs.iter().map(|name| wanted.contains(name)).collect(),
            ..Batch::default()
        };
        let stop = batch.stop.clone();
        sender.on_cancel(move || stop.request());
        let names = Arc::clone(&self.outputs);
        let running = Arc::clone(&self.running);
        let server = Arc::clone(&self.server);
        *running.0.lock() += 1;
        let report = move |result: Result<BatchOutput>| {
            // After a fatal error, every CUDA call in this process fails. The batch is left to fail when the server
            // kills the process, so that no other batch is sent here first.
            if let Some(error) = result.as_ref().err().and(nereid_cuda::fatal_error()) {
                server.notify(&FromWorker::Broken { cause: format!("its GPU had become unusable ({error})") });
                return std::mem::forget(sender);
            }
            sender.finish(result.map(|BatchOutput { outputs, .. }| {
                let named = names.iter().zip(outputs).filter(|(name, _)| wanted.contains(name));
                let outputs = named.filter_map(|(name, tensor)| Some((Arc::clone(name), tensor?))).collect();
                TaskResponse { outputs, ..TaskResponse::default() }
            }));
            *running.0.lock() -= 1;
            running.1.notify_one();
        };
        self.instance.submit(batch, BatchResultSender::new(report));
    }
}

impl RequestHandler for InstanceAsHandler {
    fn handle(&mut self, tasks: Vec<RequestTask>) {
        tasks.into_iter().for_each(|task| self.submit(task));
        let depth = self.depth();
        let (running, finished) = &*self.running;
        finished.wait_while(&mut running.lock(), |running| *running >= depth);
    }
}
