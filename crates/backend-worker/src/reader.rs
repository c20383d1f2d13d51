//! Acts on what a worker says, in the order that it was said.

use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Instant;

use nereid_backend::{Answer, Dues, Level, Receipt};
use nereid_engine::RequestTarget;
use nereid_status::{Error, Result};
use nereid_tensor::Bytes;
use nereid_wire::Parameters;
use parking_lot::Mutex;
use serde_json::Value;

use crate::Host;
use crate::calls::Calls;
use crate::channel::receive;
use crate::message::{FromWorker, PackedResponse, ToWorker};
use crate::metrics::Handles;
use crate::worker::{Mailbox, Worker};

pub(crate) struct Reader<'a> {
    worker: &'a Worker,
    calls: Calls<'a>,
    metrics: Handles<'a>,
}

/// Tells the worker, when it is dropped, that a stream's caller has caught up this far.
struct Progress {
    mailbox: Mailbox,
    dues: Arc<Mutex<Dues>>,
    request: u64,
    steps: u64,
}

impl Progress {
    fn receipt(worker: &Worker, request: u64, steps: u64) -> Receipt {
        worker.dues.lock().await_reader();
        Arc::new(Self { mailbox: worker.mailbox.clone(), dues: Arc::clone(&worker.dues), request, steps })
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.dues.lock().was_read(Instant::now());
        self.mailbox.post(self.request, ToWorker::Receipt { steps: self.steps });
    }
}

impl<'a> Reader<'a> {
    pub(crate) fn new(worker: &'a Worker, host: &'a Host) -> Self {
        Self { worker, calls: Calls::new(&host.engine, &worker.mailbox), metrics: Handles::new(&host.metrics) }
    }

    /// Returns when the socket closes.
    pub(crate) fn run(mut self, socket: &UnixStream) -> Result<()> {
        loop {
            match receive(socket) {
                Ok((message, payload)) => self.obey(message, &payload),
                Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
                    return Ok(());
                }
                Err(error) => return Err(Error::internal(error.to_string())),
            }
        }
    }

    fn obey(&mut self, message: FromWorker, payload: &Bytes) {
        let Worker { mailbox, log, .. } = self.worker;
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
        let (PackedResponse { id, outputs, parameters, error, is_shared, is_last, steps }, worker) =
            (response, self.worker);
        match is_last {
            true => worker.dues.lock().end_request(Instant::now(), id),
            false => worker.dues.lock().progress(Instant::now()),
        }
        let Some(mut sender) = worker.take_sender(id) else { return };
        let answer = error.map_or(Ok(()), |error| Err(error.into())).and_then(|()| {
            let outputs = outputs.iter().map(|output| output.unpack(payload)).collect::<Result<_>>()?;
            Ok(Answer { outputs, parameters: Parameters::from_json(&parameters)? })
        });
        if is_last {
            return match answer {
                Err(error) if is_shared => sender.fail_with_batch(error),
                answer => sender.finish(answer),
            };
        }
        match answer.and_then(|answer| sender.send(answer, (steps > 0).then(|| Progress::receipt(worker, id, steps)))) {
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
