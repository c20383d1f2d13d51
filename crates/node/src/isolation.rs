//! Both ends of an isolated model: opening it from the server, and serving it in a worker.

use std::sync::Arc;

use napi_derive::napi;
use nereid_backend::{OpenedModel, spawn_thread};
use nereid_backend_worker::guest::{OpenedModelReport, ServerConnection};
use nereid_backend_worker::isolated::{self, OpenOutcome};
use nereid_engine::BackendOrEnsemble;
use nereid_status::{Error, Result, contain_panic};

use crate::handle::EngineHandle;
use crate::loading::StagedModel;
use crate::ticket::AsyncCallTicket;
use crate::workers::WorkerOptions;

/// As `nereid_backend_worker::isolated::OpenOutcome`.
#[napi(object, object_from_js = false)]
pub struct IsolatedOpenOutcome {
    pub model: Option<StagedModel>,
    /// The first worker's report as JSON, or its error if there is no `model`.
    pub reply: String,
}

#[napi(object, object_from_js = false)]
pub struct OpenModelCommand {
    pub text: String,
    pub instance: u32,
}

/// As `nereid_backend_worker::guest::OpenedModelReport`.
#[napi(object)]
pub struct WorkerModelDescription {
    pub report: String,
    pub tensors: String,
    pub instances: u32,
    pub is_decoupled: bool,
}

#[napi]
impl EngineHandle {
    #[napi(catch_unwind)]
    pub fn open_isolated(&mut self, options: WorkerOptions, order: String) -> AsyncCallTicket<IsolatedOpenOutcome> {
        self.spawn(move |engine| {
            Ok(match isolated::open(&engine.workers, options.into(), order)? {
                OpenOutcome::Open(source, reply) => {
                    IsolatedOpenOutcome { model: Some(StagedModel::new(source)), reply }
                }
                OpenOutcome::Failed(reply) => IsolatedOpenOutcome { model: None, reply },
            })
        })
    }

    /// Reports the open model to the server, and runs the requests that the server sends. The ticket completes at the
    /// unload.
    #[napi(catch_unwind)]
    pub fn serve_server(
        &mut self,
        link: &ServerConnectionHandle,
        model: &StagedModel,
        description: WorkerModelDescription,
    ) -> AsyncCallTicket<()> {
        let server = Arc::clone(&link.0);
        let source = model.take_source();
        let WorkerModelDescription { report, tensors, instances, is_decoupled } = description;
        let description = OpenedModelReport { report, tensors, instances: instances as usize, is_decoupled };
        // This avoids `spawn`, since the process's exit would wait for that thread.
        self.begin(|_, reply| {
            let serve = move || reply.send(contain_panic(|| server.serve(backend_model(source?)?, description)));
            spawn_thread("nereid-instance", serve).map(|_| None)
        })
    }
}

/// A worker's connection to its server.
#[napi]
pub struct ServerConnectionHandle(Arc<ServerConnection>);

#[napi]
impl ServerConnectionHandle {
    /// Connects to the server over stdin.
    #[napi(constructor, catch_unwind)]
    pub fn join() -> napi::Result<Self> {
        ServerConnection::join().map(Self).map_err(reason)
    }

    /// Blocks until the server says what to open, since a worker has nothing else to do yet.
    #[napi(catch_unwind)]
    pub fn order(&self) -> napi::Result<OpenModelCommand> {
        let order = self.0.order().map_err(reason)?;
        Ok(OpenModelCommand { text: order.text, instance: order.instance as u32 })
    }

    /// Forwards this engine's requests to the server from now on, and limits this process to its share of the cores and
    /// of run memory.
    #[napi(catch_unwind)]
    pub fn adopt(&self, port: &EngineHandle, instances: u32) -> napi::Result<()> {
        nereid_backend::divide_resources(instances as usize);
        port.engine().map_err(reason)?.server.get_or_init(|| Arc::clone(&self.0));
        Ok(())
    }

    /// Reports that the model failed to open. `problem` is JSON with a `message`.
    #[napi(catch_unwind)]
    pub fn refuse(&self, problem: String) {
        self.0.refuse(&problem);
    }

    #[napi(catch_unwind, ts_args_type = "level: 'VERBOSE' | 'INFO' | 'WARNING' | 'ERROR', text: string")]
    pub fn log(&self, level: String, text: String) {
        self.0.log(level, text);
    }
}

fn reason(error: Error) -> napi::Error {
    napi::Error::from_reason(error.message)
}

fn backend_model(source: BackendOrEnsemble) -> Result<Box<dyn OpenedModel>> {
    match source {
        BackendOrEnsemble::Backend(model) => Ok(model),
        BackendOrEnsemble::Ensemble(_) => Err(Error::internal("an ensemble has no instance")),
    }
}
