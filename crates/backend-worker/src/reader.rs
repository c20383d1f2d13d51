//! Handles the events from a worker, in order.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Instant;

use nereid_backend::{LogSeverity, PendingWorkTimes, ResponseReceipt, ResponseSender, TaskResponse};
use nereid_engine::RequestTargetAndOrigin;
use nereid_status::{Error, Result};
use nereid_tensor::Bytes;
use nereid_wire::Parameters;
use parking_lot::{Condvar, Mutex};
use serde_json::Value;

use crate::EngineWideWorkerState;
use crate::calls::PendingCallsFromWorker;
use crate::channel::FrameReader;
use crate::message::{FromWorker, PackedResponse, ToWorker};
use crate::metrics::WorkerMetricsByHandle;
use crate::worker::{OutgoingQueue, WorkerHandle};

pub(crate) struct WorkerMessageReader<'a> {
    worker: &'a WorkerHandle,
    calls: PendingCallsFromWorker<'a>,
    metrics: WorkerMetricsByHandle<'a>,
}

/// How many of a worker's events have been handled.
#[derive(Default)]
pub(crate) struct EventCount {
    count: Mutex<u64>,
    changed: Condvar,
}

impl EventCount {
    /// Returns once `count` events have been handled, or no more will be.
    pub(crate) fn wait_for(&self, count: u64) {
        self.changed.wait_while(&mut self.count.lock(), |handled| *handled < count);
    }

    /// Says that no more events will be handled.
    pub(crate) fn close(&self) {
        *self.count.lock() = u64::MAX;
        self.changed.notify_all();
    }

    fn advance(&self) {
        *self.count.lock() += 1;
        self.changed.notify_all();
    }
}

/// Acknowledges a streamed response to the worker when dropped, which is once the caller has taken the response.
struct AckResponseOnDrop {
    mailbox: OutgoingQueue,
    pending: Arc<Mutex<PendingWorkTimes>>,
    request: u64,
    steps: u64,
}

impl AckResponseOnDrop {
    fn receipt(worker: &WorkerHandle, request: u64, steps: u64) -> ResponseReceipt {
        worker.pending.lock().await_reader();
        Arc::new(Self { mailbox: worker.mailbox.clone(), pending: Arc::clone(&worker.pending), request, steps })
    }
}

impl Drop for AckResponseOnDrop {
    fn drop(&mut self) {
        self.pending.lock().was_read(Instant::now());
        self.mailbox.post(self.request, ToWorker::Receipt { steps: self.steps });
    }
}

impl<'a> WorkerMessageReader<'a> {
    pub(crate) fn new(worker: &'a WorkerHandle, host: &'a EngineWideWorkerState) -> Self {
        Self {
            worker,
            calls: PendingCallsFromWorker::new(&host.engine, &worker.mailbox),
            metrics: WorkerMetricsByHandle::new(&host.metrics),
        }
    }

    /// Reads and handles events until the socket closes.
    pub(crate) fn run(mut self, socket: &UnixStream) -> Result<()> {
        let mut frames = FrameReader::new(socket);
        while let Some((message, payload)) = unless_closed(frames.receive())? {
            self.handle(message, &payload);
            self.worker.handled_events.advance();
        }
        Ok(())
    }

    fn handle(&mut self, message: FromWorker, payload: &Bytes) {
        let WorkerHandle { mailbox, log, .. } = self.worker;
        match message {
            FromWorker::Done { id, value, problem } => {
                self.worker.settle(id, problem.map_or(Ok(value.unwrap_or_default()), Err));
            }
            FromWorker::Response(response) => deliver_response(self.worker, response, payload),
            FromWorker::Reschedule { id } => {
                self.worker.pending.lock().end_request(Instant::now(), id);
                self.worker.take_sender(id).into_iter().for_each(ResponseSender::reschedule);
            }
            FromWorker::Log { level, text } => log(level_named(&level), &text),
            FromWorker::Broken { cause } => self.worker.kill(&format!("was killed, since {cause}")),
            FromWorker::Infer { id, model, version, traceparent, is_stream, request } => {
                let target = RequestTargetAndOrigin { traceparent, ..RequestTargetAndOrigin::internal(model, version) };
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
}

/// Turns the outcome of a read from a worker into `None` if the socket has closed.
pub(crate) fn unless_closed<T>(received: io::Result<T>) -> Result<Option<T>> {
    match received {
        Ok(frame) => Ok(Some(frame)),
        Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => Ok(None),
        Err(error) => Err(Error::internal(error.to_string())),
    }
}

pub(crate) fn deliver_response(worker: &WorkerHandle, response: PackedResponse, payload: &Bytes) {
    let PackedResponse { id, outputs, parameters, error, is_shared, is_last, steps } = response;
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
    match answer
        .and_then(|answer| sender.send(answer, (steps > 0).then(|| AckResponseOnDrop::receipt(worker, id, steps))))
    {
        Ok(()) => worker.hold_sender(id, sender),
        Err(error) => {
            worker.canceller(id)();
            sender.finish(Err(error));
        }
    }
}

fn level_named(name: &str) -> LogSeverity {
    match name {
        "VERBOSE" => LogSeverity::Verbose,
        "WARNING" => LogSeverity::Warning,
        "ERROR" => LogSeverity::Error,
        _ => LogSeverity::Info,
    }
}
