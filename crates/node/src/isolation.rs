//! Both ends of an isolated model: opening it from the server, and serving it in a worker.

use std::sync::Arc;

use napi_derive::napi;
use nereid_backend::spawn_thread;
use nereid_backend_worker::guest::{Description, Server};
use nereid_backend_worker::isolated::{self, Opening};
use nereid_status::{Error, contain_panic};

use crate::handle::EngineHandle;
use crate::loading::StagedModel;
use crate::ticket::Ticket;
use crate::workers::WorkerOptions;

/// As `nereid_backend_worker::isolated::Opening`.
#[napi(object, object_from_js = false)]
pub struct IsolatedOpening {
    pub model: Option<StagedModel>,
    /// The worker's report, or with no `model` its problem.
    pub said: String,
}

#[napi(object, object_from_js = false)]
pub struct WorkerOrder {
    pub text: String,
    pub instance: u32,
}

/// As `nereid_backend_worker::guest::Description`.
#[napi(object)]
pub struct WorkerDescription {
    pub report: String,
    pub tensors: String,
    pub instances: u32,
    pub is_decoupled: bool,
}

#[napi]
impl EngineHandle {
    #[napi(catch_unwind)]
    pub fn open_isolated(&mut self, options: WorkerOptions, order: String) -> Ticket<IsolatedOpening> {
        self.spawn(move |engine| {
            Ok(match isolated::open(&engine.workers, options.into(), order)? {
                Opening::Open(source, said) => IsolatedOpening { model: Some(StagedModel::new(source)), said },
                Opening::Failed(said) => IsolatedOpening { model: None, said },
            })
        })
    }

    /// Answers the order, and runs what the server sends. The ticket completes at the unload.
    #[napi(catch_unwind)]
    pub fn serve_server(
        &mut self,
        link: &ServerLink,
        model: &StagedModel,
        description: WorkerDescription,
    ) -> Ticket<()> {
        let (server, source) = (Arc::clone(&link.0), model.take_source());
        let WorkerDescription { report, tensors, instances, is_decoupled } = description;
        let description = Description { report, tensors, instances: instances as usize, is_decoupled };
        // Not `spawn`, whose thread an exit would wait for.
        self.begin(|_, reply| {
            let serve = move || reply.send(contain_panic(|| server.serve(source?, description)));
            spawn_thread("nereid-instance", serve).map(|_| None)
        })
    }
}

/// A worker's connection to its server.
#[napi]
pub struct ServerLink(Arc<Server>);

#[napi]
impl ServerLink {
    /// Takes stdin.
    #[napi(constructor, catch_unwind)]
    pub fn join() -> napi::Result<Self> {
        Server::join().map(Self).map_err(reason)
    }

    /// Waits for it, since a worker has nothing else to do yet.
    #[napi(catch_unwind)]
    pub fn order(&self) -> napi::Result<WorkerOrder> {
        let order = self.0.order().map_err(reason)?;
        Ok(WorkerOrder { text: order.text, instance: order.instance as u32 })
    }

    /// Sends the engine's requests to the server from now on, and gives it its part of the cores and of runs' memory.
    #[napi(catch_unwind)]
    pub fn adopt(&self, port: &EngineHandle, instances: u32) -> napi::Result<()> {
        nereid_backend::divide_resources(instances as usize);
        port.engine().map_err(reason)?.server.get_or_init(|| Arc::clone(&self.0));
        Ok(())
    }

    /// `problem` is JSON with a `message`.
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
