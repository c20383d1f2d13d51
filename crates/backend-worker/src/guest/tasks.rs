//! The requests that a worker process is serving, from their arrival to their last response.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use nereid_backend::{CancelCallback, RequestTask, ResponseReceipt, ResponseRecipient, ResponseSender, TaskResponse};
use nereid_engine::CancelToken;
use nereid_status::{Error, Result};
use nereid_tensor::Bytes;
use nereid_wire::Request;
use parking_lot::Mutex;

use super::ServerConnection;
use crate::message::{FromWorker, PackedRequest, PackedResponse};
use crate::payload::OutgoingPayload;

#[derive(Default)]
pub(super) struct RunningTasks(Mutex<TaskTable>);

#[derive(Default)]
struct TaskTable {
    open: HashMap<u64, TaskCancelAndReceipts>,
    /// The id of the latest request to arrive. Ids only rise.
    last_id: u64,
    /// The requests whose cancellation arrived before they did.
    cancelled_early: HashSet<u64>,
}

/// A running task's cancel token, and the receipts of its unacknowledged responses.
#[derive(Default)]
struct TaskCancelAndReceipts {
    call: CancelToken,
    /// The receipts of the streamed responses that the caller has yet to take, oldest first.
    receipts: VecDeque<ResponseReceipt>,
}

impl RunningTasks {
    pub(super) fn cancel(&self, id: u64) {
        let mut table = self.0.lock();
        if id > table.last_id {
            table.cancelled_early.insert(id);
            return;
        }
        drop(table);
        if let Some(call) = self.call(id) {
            call.cancel();
        }
    }

    pub(super) fn release_receipt(&self, id: u64) {
        let receipt = self.0.lock().open.get_mut(&id).and_then(|open| open.receipts.pop_front());
        drop(receipt);
    }

    fn add(&self, id: u64) {
        let task = TaskCancelAndReceipts::default();
        let mut table = self.0.lock();
        if table.cancelled_early.remove(&id) {
            task.call.cancel();
        }
        table.last_id = id;
        table.open.insert(id, task);
    }

    fn call(&self, id: u64) -> Option<CancelToken> {
        self.0.lock().open.get(&id).map(|open| open.call.clone())
    }
}

impl ServerConnection {
    pub(super) fn open_tasks(
        self: &Arc<Self>,
        requests: Vec<(u64, PackedRequest)>,
        payload: &Bytes,
    ) -> Vec<RequestTask> {
        let open = |(id, request): (u64, PackedRequest)| {
            self.tasks.add(id);
            let sender = ResponseSender::new(ReplyChannel { server: Arc::clone(self), id });
            match request.unpack(payload) {
                Ok(Request { context, inputs, outputs, .. }) => Some(RequestTask {
                    context,
                    inputs: inputs.into_iter().map(|(name, tensor)| (name.into(), tensor)).collect(),
                    wanted: outputs.into_iter().map(|output| output.name.into()).collect(),
                    sender,
                }),
                Err(error) => {
                    sender.finish(Err(error));
                    None
                }
            }
        };
        requests.into_iter().filter_map(open).collect()
    }
}

/// Sends one task's responses to the server.
struct ReplyChannel {
    server: Arc<ServerConnection>,
    id: u64,
}

impl ReplyChannel {
    fn respond(&self, answer: &TaskResponse, error: Option<Error>, is_last: bool, steps: u64) -> Result<()> {
        let mut payload = OutgoingPayload::default();
        let outputs = payload.pack(&answer.outputs);
        let parameters = answer.parameters.to_json();
        let response = PackedResponse {
            id: self.id,
            outputs,
            parameters,
            error: error.map(Into::into),
            is_shared: false,
            is_last,
            steps,
        };
        self.server.send(&FromWorker::Response(response), &payload)
    }
}

impl ResponseRecipient for ReplyChannel {
    fn send(&mut self, answer: TaskResponse, receipt: Option<ResponseReceipt>) -> Result<()> {
        let steps = receipt.is_some().into();
        self.server.tasks.0.lock().open.entry(self.id).and_modify(|open| open.receipts.extend(receipt));
        self.respond(&answer, None, false, steps)
    }

    fn finish(self: Box<Self>, outcome: Result<TaskResponse>) {
        let open = self.server.tasks.0.lock().open.remove(&self.id);
        drop(open);
        if let Err(error) = outcome.and_then(|answer| self.respond(&answer, None, true, 0)) {
            drop(self.respond(&TaskResponse::default(), Some(error), true, 0));
        }
    }

    fn on_cancel(&self, hook: CancelCallback) {
        if let Some(call) = self.server.tasks.call(self.id) {
            call.on_cancel(hook);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_cancellation_that_arrives_before_its_request_cancels_only_that_one() {
        let tasks = RunningTasks::default();
        tasks.cancel(2);
        let is_cancelled = |id| {
            tasks.add(id);
            let (report, reports) = mpsc::channel();
            tasks.call(id).unwrap().on_cancel(Box::new(move || report.send(()).unwrap()));
            reports.try_recv().is_ok()
        };
        assert_eq!([1, 2, 3].map(is_cancelled), [false, true, false]);
    }
}
