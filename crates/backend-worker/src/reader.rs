//! MetricHandles the messages from a worker, in order.

use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Instant;

use nereid_backend::{Level, PendingWork, ResponseReceipt, TaskResponse};
use nereid_engine::RequestTarget;
use nereid_status::{Error, Result};
use nereid_tensor::Bytes;
use nereid_wire::Parameters;
use parking_lot::Mutex;
use serde_json::Value;

use crate::SharedWorkerState;
use crate::calls::CallsFromWorker;
use crate::channel::receive;
use crate::message::{FromWorker, PackedResponse, ToWorker};
use crate::metrics::MetricHandles;
use crate::worker::{OutgoingQueue, WorkerHandle};

pub(crate) struct WorkerMessageReader<'a> {
    worker: &'a WorkerHandle,
    calls: CallsFromWorker<'a>,
    metrics: MetricHandles<'a>,
}

/// Acknowledges a streamed response to the worker when dropped, which is once the caller has taken the response.
struct StreamAck {
    mailbox: OutgoingQueue,
    pending: Arc<Mutex<PendingWork>>,
    request: u64,
    steps: u64,
}

impl StreamAck {
    fn receipt(worker: &WorkerHandle, request: u64, steps: u64) -> ResponseReceipt {
        worker.pending.lock().await_reader();
        Arc::new(Self { mailbox: worker.mailbox.clone(), pending: Arc::clone(&worker.pending), request, steps })
    }
}

impl Drop for StreamAck {
    fn drop(&mut self) {
        self.pending.lock().was_read(Instant::now());
        self.mailbox.post(self.request, ToWorker::Receipt { steps: self.steps });
    }
}

impl<'a> WorkerMessageReader<'a> {
    pub(crate) fn new(worker: &'a WorkerHandle, host: &'a SharedWorkerState) -> Self {
        Self {
            worker,
            calls: CallsFromWorker::new(&host.engine, &worker.mailbox),
            metrics: MetricHandles::new(&host.metrics),
        }
    }

    /// Reads and handles messages until the socket closes.
    pub(crate) fn run(mut self, socket: &UnixStream) -> Result<()> {
        loop {
            match receive(socket) {
                Ok((message, payload)) => self.handle(message, &payload),
                Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
                    return Ok(());
                }
                Err(error) => return Err(Error::internal(error.to_string())),
            }
        }
    }

    fn handle(&mut self, message: FromWorker, payload: &Bytes) {
        let WorkerHandle { mailbox, log, .. } = self.worker;
        match message {
            FromWorker::Done { id, value, problem } => {
                self.worker.settle(id, problem.map_or(Ok(value.unwrap_or_default()), Err));
            }
            FromWorker::Response(response) => self.respond(response, payload),
            FromWorker::Log { level, text } => log(level_named(&level), &text),
            FromWorker::Broken { cause } => self.worker.kill(&format!("was killed, since {cause}")),
            FromWorker::Infer { id, model, version, traceparent, is_stream, request } => {
                let target = RequestTarget { traceparent, ..RequestTarget::internal(model, version) };
                self.calls.infer(id, target, is_stream, *request, payload);
            }
            FromWorker::Cancel { id } => self.calls.cancel(id),
            FromWorker::Ask { id, method, arguments } => self.calls.ask(id, &method, &arguments),
            FromWorker::AddFamily { id, name, help, kind } => {
                mailbox.reply(id, self.metrics.add_family(id, name, help, kind).map(|()| id.into()));
            }
            FromWorker::AddSeries { id, family, labels, bounds } => {
                mailbox.reply(id, self.metrics.add_series(id, family, labels, bounds).map(|()| id.into()));
            }
            FromWorker::ReadSeries { id, handle } => {
                mailbox.reply(id, self.metrics.read(handle).map(|value| Value::String(value.to_string())));
            }
            FromWorker::Update { handle, value, replaces } => {
                self.metrics.update(handle, value.parse().unwrap_or(f64::NAN), replaces);
            }
            FromWorker::Release { handle } => self.metrics.release(handle),
        }
    }

    fn respond(&self, response: PackedResponse, payload: &Bytes) {
        let PackedResponse { id, outputs, parameters, error, is_shared, is_last, steps } = response;
        let worker = self.worker;
        if is_last {
            worker.pending.lock().end_request(Instant::now(), id)
        } else {
            worker.pending.lock().progress(Instant::now())
        }
        let Some(mut sender) = worker.take_sender(id) else { return };
        let answer = error.map_or(Ok(()), |error| Err(error.into())).and_then(|()| {
            let outputs = outputs.iter().map(|output| output.unpack(payload)).collect::<Result<_>>()?;
            Ok(TaskResponse { outputs, parameters: Parameters::from_json(&parameters)? })
        });
        if is_last {
            return match answer {
                Err(error) if is_shared => sender.fail_with_batch(error),
                answer => sender.finish(answer),
            };
        }
        match answer.and_then(|answer| sender.send(answer, (steps > 0).then(|| StreamAck::receipt(worker, id, steps))))
        {
            Ok(()) => worker.hold_sender(id, sender),
            Err(error) => {
                worker.canceller(id)();
                sender.finish(Err(error));
            }
        }
    }
}

fn level_named(name: &str) -> Level {
    match name {
        "VERBOSE" => Level::Verbose,
        "WARNING" => Level::Warning,
        "ERROR" => Level::Error,
        _ => Level::Info,
    }
}
