//! The code inside an isolated model's worker process: one instance, which serves the server's requests.
//!
//! One thread reads the events, so that cancellations and replies are handled while the model runs on another.

mod calls;
mod instance_as_handler;
mod tasks;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nereid_backend::{ConfiguredTensors, ModelInstances, OpenedModel, RequestHandler, spawn_thread};
use nereid_status::{Error, Result, contain_panic};
use nereid_tensor::Bytes;
use parking_lot::Mutex;
use rustix::process::{Signal, getpid, kill_process};
use serde_json::{Value, json};

use self::calls::PendingCallsToServer;
use self::instance_as_handler::InstanceAsHandler;
use self::tasks::RunningTasks;
use crate::channel::{Frame, FrameReader};
use crate::message::{BatchResult, BindReply, FromWorker, OpenReply, ToWorker, ToWorkerWithId};
use crate::payload::OutgoingPayload;
use crate::sockets::WorkerSockets;

/// The server's command to open a model. `text` is JSON that the TypeScript layer wrote, and reads again here.
pub struct OpenModelCommand {
    pub text: String,
    pub instance: usize,
}

/// What a worker reports to the server about the model that it opened.
pub struct OpenedModelReport {
    /// JSON that the server passes on to its TypeScript layer.
    pub report: String,
    /// A fingerprint of the model's tensors. A restarted worker must report the same one.
    pub tensors: String,
    pub instances: usize,
    pub is_decoupled: bool,
}

/// A worker's connection to its server.
pub struct ServerConnection {
    sockets: WorkerSockets,
    /// How many events have been sent. It is locked while one is written.
    events_sent: Mutex<u64>,
    commands: Mutex<FrameReader<Arc<UnixStream>>>,
    /// The id of the `Open` command, which `serve` or `refuse` answers.
    opening: Mutex<u64>,
    tasks: RunningTasks,
    calls: PendingCallsToServer,
}

impl ServerConnection {
    /// Connects to the server over stdin, and replaces stdin so that neither the model nor its children read from it.
    /// Call it once, on the main thread.
    pub fn join() -> Result<Arc<Self>> {
        let (sockets, mut events) = take_socket().and_then(WorkerSockets::accept).map_err(unreachable_server)?;
        let commands = FrameReader::new(Arc::clone(&sockets.commands)).into();
        let (events_sent, opening, tasks, calls) = Default::default();
        let server = Arc::new(Self { sockets, events_sent, commands, opening, tasks, calls });
        let reading = Arc::clone(&server);
        spawn_thread("nereid-guest", move || {
            drop(contain_panic(|| {
                while let Ok((event, payload)) = events.receive() {
                    reading.handle_event(event, &payload);
                }
                Ok(())
            }));
            kill_this_process();
        })?;
        Ok(server)
    }

    /// Waits for the command to open a model. Answer it with [`ServerConnection::serve`] or
    /// [`ServerConnection::refuse`].
    pub fn order(&self) -> Result<OpenModelCommand> {
        let (ToWorkerWithId { id, body: ToWorker::Open { spec, instance } }, _) = self.next_command()? else {
            return Err(Error::internal("the server did not say what to open"));
        };
        *self.opening.lock() = id;
        Ok(OpenModelCommand { text: spec, instance })
    }

    /// Reports that the model failed to open. `problem` is JSON with a `message`.
    pub fn refuse(&self, problem: &str) {
        self.done(*self.opening.lock(), Err(serde_json::from_str(problem).unwrap_or_default()));
    }

    /// Serves the one instance of `model` on this thread. Returns when the model is unloaded, after dropping it.
    pub fn serve(self: &Arc<Self>, model: Box<dyn OpenedModel>, description: OpenedModelReport) -> Result<()> {
        let mut unbound = Some(model);
        let mut handler: Option<Box<dyn RequestHandler>> = None;
        let OpenedModelReport { report, tensors, instances, is_decoupled } = description;
        let opened = OpenReply { report, tensors, instances, is_decoupled };
        self.done(*self.opening.lock(), Ok(json!(opened)));
        loop {
            let (ToWorkerWithId { id, body }, payload) = self.next_command()?;
            match (body, &mut handler, unbound.take()) {
                (ToWorker::Execute { requests }, Some(handler), _) => {
                    let tasks = self.open_tasks(requests, &payload);
                    drop(payload);
                    // A panic drops the senders, which fails the requests.
                    drop(contain_panic(|| {
                        handler.handle(tasks);
                        Ok(())
                    }));
                    let result = BatchResult { events_sent: *self.events_sent.lock(), responses: Vec::new() };
                    self.write(&Frame::new(&result, &OutgoingPayload::default())?, &self.sockets.results);
                }
                (ToWorker::Bind { io }, handler, Some(open)) => {
                    let outcome = contain_panic(|| self.instantiate(open, &io.unpack()?)).map(|(instance, reply)| {
                        *handler = Some(instance);
                        json!(reply)
                    });
                    self.done(id, outcome.map_err(|error| json!({ "message": error.to_string() })));
                }
                (ToWorker::Finalize, ..) => return Ok(()),
                _ => return Err(Error::internal("the worker got a command out of turn")),
            }
        }
    }

    /// `level` is `VERBOSE`, `INFO`, `WARNING` or `ERROR`.
    pub fn log(&self, level: String, text: String) {
        self.notify(&FromWorker::Log { level, text });
    }

    fn instantiate(
        self: &Arc<Self>,
        model: Box<dyn OpenedModel>,
        io: &ConfiguredTensors,
    ) -> Result<(Box<dyn RequestHandler>, BindReply)> {
        let no_instance = || Error::internal("the model has no instance");
        Ok(match model.instantiate(io)? {
            ModelInstances::Requests(mut handlers) => (handlers.pop().ok_or_else(no_instance)?, BindReply::Requests),
            ModelInstances::Batches(mut instances) => {
                let unstacked = InstanceAsHandler::new(instances.pop().ok_or_else(no_instance)?, io, Arc::clone(self));
                let reply = unstacked.bind_reply();
                (Box::new(unstacked), reply)
            }
        })
    }

    fn next_command(&self) -> Result<(ToWorkerWithId, Bytes)> {
        self.commands.lock().receive().inspect_err(|_| kill_this_process()).map_err(unreachable_server)
    }

    fn handle_event(&self, ToWorkerWithId { id, body }: ToWorkerWithId, payload: &Bytes) {
        match body {
            ToWorker::Greet => self.done(id, Ok(Value::Null)),
            ToWorker::Cancel => self.tasks.cancel(id),
            ToWorker::Receipt { .. } => self.tasks.release_receipt(id),
            ToWorker::Reply { value, error, is_last } => self.calls.deliver(id, value, error, is_last, payload),
            _ => self.done(id, Err(json!({ "message": "this worker is not Python" }))),
        }
    }

    fn done(&self, id: u64, outcome: Result<Value, Value>) {
        self.notify(&FromWorker::Done { id, problem: outcome.as_ref().err().cloned(), value: outcome.ok() });
    }

    fn notify(&self, message: &FromWorker) {
        // Only a payload can fail to be framed.
        drop(self.send(message, &OutgoingPayload::default()));
    }

    fn send(&self, message: &FromWorker, payload: &OutgoingPayload) -> Result<()> {
        let frame = Frame::new(message, payload)?;
        let mut events_sent = self.events_sent.lock();
        self.write(&frame, &self.sockets.events);
        *events_sent += 1;
        Ok(())
    }

    fn write(&self, frame: &Frame, socket: &UnixStream) {
        // A partly written frame corrupts the stream. Closing the sockets makes the reader thread end the process.
        if frame.send(socket).is_err() {
            self.sockets.shut_down();
        }
    }
}

/// Ends a worker that has lost its server. A normal exit would wait for a model that may be stuck.
fn kill_this_process() {
    kill_process(getpid(), Signal::KILL).unwrap_or_default();
}

fn unreachable_server(error: io::Error) -> Error {
    Error::internal(format!("cannot reach the server: {error}"))
}

fn take_socket() -> io::Result<UnixStream> {
    // The kernel kills this process when the server dies, which works even while the process is stopped.
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    Ok(socket.into())
}
