//! The code inside an isolated model's worker process: one instance, which serves requests that arrive on stdin.
//!
//! One thread reads the socket, so that cancellations and replies are handled while the model runs on another.

mod calls;
mod instance_as_handler;
mod tasks;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};

use nereid_backend::{ConfiguredTensors, Instances, OpenedModel, RequestHandler, Task, spawn_thread};
use nereid_status::{Error, Result, contain_panic};
use nereid_tensor::Bytes;
use parking_lot::Mutex;
use rustix::process::{Signal, getpid, kill_process};
use serde_json::{Value, json};

use self::calls::CallsToServer;
use self::instance_as_handler::InstanceAsHandler;
use self::tasks::RunningTasks;
use crate::channel::{Frame, receive};
use crate::message::{BindReply, Envelope, FromWorker, OpenReply, PackedConfiguredTensors, ToWorker};
use crate::payload::Payload;

/// The server's command to open a model. `text` is JSON that the TypeScript layer wrote, and reads again here.
pub struct OpenModelCommand {
    pub text: String,
    pub instance: usize,
}

/// What a worker reports to the server about the model that it opened.
pub struct ModelDescription {
    /// JSON that the server passes on to its TypeScript layer.
    pub report: String,
    /// A fingerprint of the model's tensors. A restarted worker must report the same one.
    pub tensors: String,
    pub instances: usize,
    pub is_decoupled: bool,
}

enum ServerCommand {
    Open(OpenModelCommand),
    Bind(PackedConfiguredTensors),
    Execute(Vec<Task>),
    Finalize,
}

/// A worker's connection to its server.
pub struct ServerConnection {
    socket: UnixStream,
    writing: Mutex<()>,
    commands: Mutex<mpsc::Receiver<(u64, ServerCommand)>>,
    /// The id of the `Open` command, which `serve` or `refuse` answers.
    opening: Mutex<u64>,
    tasks: RunningTasks,
    calls: CallsToServer,
}

impl ServerConnection {
    /// Connects to the server over stdin, and replaces stdin so that neither the model nor its children read from it.
    /// Call it once, on the main thread.
    pub fn join() -> Result<Arc<Self>> {
        let socket = take_socket().map_err(|error| Error::internal(format!("cannot reach the server: {error}")))?;
        let (to_run, commands) = mpsc::channel();
        let (writing, opening, tasks, calls) = Default::default();
        let server = Arc::new(Self { socket, writing, commands: commands.into(), opening, tasks, calls });
        let reading = Arc::clone(&server);
        spawn_thread("nereid-guest", move || {
            drop(contain_panic(|| {
                while let Ok((message, payload)) = receive(&reading.socket) {
                    reading.route(message, &payload, &to_run);
                }
                Ok(())
            }));
            // The server has gone. Kill the process, since a normal exit would wait for a model that may be stuck.
            kill_process(getpid(), Signal::KILL).unwrap_or_default();
        })?;
        Ok(server)
    }

    /// Waits for the command to open a model. Answer it with [`ServerConnection::serve`] or
    /// [`ServerConnection::refuse`].
    pub fn order(&self) -> Result<OpenModelCommand> {
        let Ok((id, ServerCommand::Open(spec))) = self.commands.lock().recv() else {
            return Err(Error::internal("the server did not say what to open"));
        };
        *self.opening.lock() = id;
        Ok(spec)
    }

    /// Reports that the model failed to open. `problem` is JSON with a `message`.
    pub fn refuse(&self, problem: &str) {
        self.done(*self.opening.lock(), Err(serde_json::from_str(problem).unwrap_or_default()));
    }

    /// Serves the one instance of `model` on this thread. Returns when the model is unloaded, after dropping it.
    pub fn serve(self: &Arc<Self>, model: Box<dyn OpenedModel>, description: ModelDescription) -> Result<()> {
        let mut unbound = Some(model);
        let mut handler: Option<Box<dyn RequestHandler>> = None;
        let ModelDescription { report, tensors, instances, is_decoupled } = description;
        let opened = OpenReply { report, tensors, instances, is_decoupled };
        self.done(*self.opening.lock(), Ok(json!(opened)));
        for (id, command) in self.commands.lock().iter() {
            let outcome = contain_panic(|| match (command, &mut handler, unbound.take()) {
                (ServerCommand::Execute(tasks), Some(handler), _) => {
                    handler.handle(tasks);
                    Ok(Some(Value::Null))
                }
                (ServerCommand::Bind(io), handler, Some(open)) => {
                    let (instance, reply) = self.instantiate(open, &io.unpack()?)?;
                    *handler = Some(instance);
                    Ok(Some(json!(reply)))
                }
                (ServerCommand::Finalize, ..) => Ok(None),
                _ => Err(Error::internal("the worker got a command out of turn")),
            });
            let Some(outcome) = outcome.transpose() else { break };
            self.done(id, outcome.map_err(|error| json!({ "message": error.to_string() })));
        }
        Ok(())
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
            Instances::Requests(mut handlers) => (handlers.pop().ok_or_else(no_instance)?, BindReply::Requests),
            Instances::Batches(mut instances) => {
                let unstacked = InstanceAsHandler::new(instances.pop().ok_or_else(no_instance)?, io, Arc::clone(self));
                let reply = unstacked.bind_reply();
                (Box::new(unstacked), reply)
            }
        })
    }

    fn route(
        self: &Arc<Self>,
        Envelope { id, body }: Envelope,
        payload: &Bytes,
        to_run: &mpsc::Sender<(u64, ServerCommand)>,
    ) {
        let command = match body {
            ToWorker::Open { spec, instance } => ServerCommand::Open(OpenModelCommand { text: spec, instance }),
            ToWorker::Bind { io } => ServerCommand::Bind(io),
            // The tasks are registered on this thread, so that a cancellation that comes next finds its request.
            ToWorker::Execute { requests } => ServerCommand::Execute(self.open_tasks(requests, payload)),
            ToWorker::Finalize => ServerCommand::Finalize,
            ToWorker::Greet => return self.done(id, Ok(Value::Null)),
            ToWorker::Cancel => return self.tasks.cancel(id),
            ToWorker::Receipt { .. } => return self.tasks.release_receipt(id),
            ToWorker::Reply { value, error, is_last } => return self.calls.deliver(id, value, error, is_last, payload),
            ToWorker::Import { .. }
            | ToWorker::AutoCompleteConfig { .. }
            | ToWorker::Initialize { .. }
            | ToWorker::IsReady => return self.done(id, Err(json!({ "message": "this worker is not Python" }))),
        };
        drop(to_run.send((id, command)));
    }

    fn done(&self, id: u64, outcome: Result<Value, Value>) {
        self.notify(&FromWorker::Done { id, problem: outcome.as_ref().err().cloned(), value: outcome.ok() });
    }

    fn notify(&self, message: &FromWorker) {
        // Only a payload can fail to be framed.
        drop(self.send(message, &Payload::default()));
    }

    fn send(&self, message: &FromWorker, payload: &Payload) -> Result<()> {
        let frame = Frame::new(message, payload)?;
        let _writing = self.writing.lock();
        // A partly written frame corrupts the stream. Closing the socket makes the reader thread end the process.
        if frame.send(&self.socket).is_err() {
            drop(self.socket.shutdown(std::net::Shutdown::Both));
        }
        Ok(())
    }
}

fn take_socket() -> io::Result<UnixStream> {
    // The kernel kills this process when the server dies, which works even while the process is stopped.
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    Ok(socket.into())
}
