//! One Node environment's access to an engine. The other modules add its requests, loading and snapshots.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use napi::Env;
use napi::bindgen_prelude::{Array, Function, ToNapiValue};
use napi_derive::napi;
use nereid_backend::{Level, Log, spawn_thread};
use nereid_engine::{Model, Responder, Submission, exit};
use nereid_status::{Error, Result, contain_panic};
use nereid_wire::Request;
use parking_lot::Mutex;

use crate::engine::Engine;
use crate::outbox::Outbox;

/// Messages for the log arrive under this ticket, at the port that created the engine.
#[napi]
pub const LOG_TICKET: u32 = 0;

#[napi(object)]
pub struct EngineOptions {
    /// Opaque here: what a thread that attaches needs to know of the server.
    pub description: String,
    pub max_input_size: f64,
    pub pinned_pool_bytes: f64,
    pub default_device_pool_bytes: f64,
    pub device_pools: Vec<DevicePoolSize>,
}

#[napi(object)]
pub struct DevicePoolSize {
    pub gpu: u32,
    pub bytes: f64,
}

#[napi(object)]
pub struct Failure {
    pub code: String,
    pub message: String,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { code: error.code.name().into(), message: error.message }
    }
}

/// For a method that throws: the code becomes the error's `code`.
pub(crate) fn thrown(error: Error) -> napi::Error<&'static str> {
    napi::Error::new(error.code.name(), error.message)
}

#[napi(object, object_from_js = false)]
pub struct LogMessage {
    #[napi(ts_type = "'debug' | 'info' | 'warn' | 'error'")]
    pub level: &'static str,
    pub text: String,
}

/// An inference request that its caller may still cancel.
#[derive(Clone, Default)]
pub(crate) struct Call(Arc<Mutex<CallState>>);

#[derive(Default)]
enum CallState {
    #[default]
    Decoding,
    Queued(Submission),
    Cancelled,
}

impl Call {
    pub(crate) fn submit(&self, model: &Model, request: Request, responder: Responder) {
        let mut state = self.0.lock();
        if matches!(*state, CallState::Cancelled) {
            return responder(Err(Error::cancelled()));
        }
        if let Some(submission) = model.submit(request, responder) {
            *state = CallState::Queued(submission);
        }
    }

    fn cancel(&self) {
        let state = mem::replace(&mut *self.0.lock(), CallState::Cancelled);
        if let CallState::Queued(submission) = state {
            submission.cancel();
        }
    }
}

#[napi]
pub struct Port {
    /// `None` once detached.
    engine: Option<Arc<Engine>>,
    outbox: Arc<Outbox>,
    calls: HashMap<u32, Call>,
    last_ticket: u32,
}

#[napi]
impl Port {
    /// Makes an engine. `wake` is called when there is something to `drain`.
    #[napi(factory, catch_unwind)]
    pub fn create(options: EngineOptions, wake: Function<(), ()>) -> napi::Result<Self> {
        let outbox = Outbox::new(wake)?;
        let messages = Arc::clone(&outbox);
        let log: Log = Arc::new(move |level, text| {
            let level = match level {
                Level::Verbose => "debug",
                Level::Info => "info",
                Level::Warning => "warn",
                Level::Error => "error",
            };
            messages.post(LOG_TICKET, Ok(LogMessage { level, text: text.into() }));
        });
        let engine = Engine::create(options, log).map_err(|error| napi::Error::from_reason(error.message))?;
        Ok(Self { engine: Some(engine), outbox, calls: HashMap::new(), last_ticket: LOG_TICKET })
    }

    /// Joins an engine that any thread made. If it is gone, the port is detached from the start.
    #[napi(factory, catch_unwind)]
    pub fn attach(engine_id: u32, wake: Function<(), ()>) -> napi::Result<Self> {
        let engine = Engine::find(engine_id);
        Ok(Self { engine, outbox: Outbox::new(wake)?, calls: HashMap::new(), last_ticket: LOG_TICKET })
    }

    /// The results so far, flat: a ticket, whether it failed, and its value or `Failure`.
    #[napi(catch_unwind, ts_return_type = "unknown[]")]
    pub fn drain<'env>(&mut self, env: &'env Env) -> napi::Result<Array<'env>> {
        let deliveries = self.outbox.take();
        let mut flat = env.create_array(deliveries.len() as u32 * 3)?;
        for (at, delivery) in (0..).step_by(3).zip(deliveries) {
            self.calls.remove(&delivery.ticket);
            flat.set(at, delivery.ticket)?;
            flat.set(at + 1, delivery.failed)?;
            // A value that cannot be made, such as one too large for an ArrayBuffer, fails only its own ticket.
            if let Err(error) = flat.set(at + 2, delivery.value) {
                flat.set(at + 1, true)?;
                flat.set(at + 2, Failure::from(Error::internal(error.reason.clone())))?;
            }
        }
        Ok(flat)
    }

    /// Takes a request out of its queue, if it has not started. Its ticket still gets a result.
    #[napi(catch_unwind)]
    pub fn cancel(&self, ticket: u32) {
        self.calls.get(&ticket).inspect(|call| call.cancel());
    }

    #[napi(catch_unwind)]
    pub fn hold_event_loop(&self, env: &Env, hold: bool) -> napi::Result<()> {
        self.outbox.hold_event_loop(env, hold)
    }

    /// Turns readiness false for good. Requests are still served.
    #[napi(catch_unwind)]
    pub fn announce_closing(&self) {
        self.engine.iter().for_each(|engine| engine.closing.store(true, Ordering::Relaxed));
    }

    /// Fails the queued requests of every port, and refuses new ones.
    #[napi(catch_unwind)]
    pub fn abort_engine(&self) {
        self.engine.iter().flat_map(|engine| engine.catalog.all()).for_each(|model| model.abort());
    }

    /// Refuses new requests from every port, and completes when the rest are answered and the models unloaded.
    #[napi(catch_unwind)]
    pub fn close_engine(&mut self) -> u32 {
        self.spawn(|engine| {
            let models = engine.catalog.all();
            models.iter().for_each(|model| model.stop_admitting());
            models.iter().for_each(|model| model.close());
            engine.closed.store(true, Ordering::Relaxed);
            engine.catalog.clear();
            engine.gpus.close();
            Ok(())
        })
    }

    /// Cancels this port's requests and lets go of the engine. Nothing is delivered afterwards.
    #[napi(catch_unwind)]
    pub fn detach(&mut self) {
        self.outbox.close();
        self.calls.drain().for_each(|(_, call)| call.cancel());
        self.engine = None;
    }
}

impl Port {
    pub(crate) fn engine(&self) -> Result<&Arc<Engine>> {
        let open = self.engine.as_ref().filter(|engine| !engine.closed.load(Ordering::Relaxed));
        open.ok_or_else(|| Error::unavailable("the server is closed"))
    }

    fn next_ticket(&mut self) -> u32 {
        // Within 30 bits, so that V8 keeps it a small integer.
        self.last_ticket = self.last_ticket % (1 << 30) + 1;
        self.last_ticket
    }

    /// Starts an inference call. `start` must see to it that the ticket gets a result, unless it fails.
    pub(crate) fn call(&mut self, start: impl FnOnce(&Arc<Engine>, &Arc<Outbox>, u32, Call) -> Result<()>) -> u32 {
        let (ticket, call) = (self.next_ticket(), Call::default());
        self.calls.insert(ticket, call.clone());
        if let Err(error) = contain_panic(|| start(self.engine()?, &self.outbox, ticket, call)) {
            self.outbox.fail(ticket, error);
        }
        ticket
    }

    /// Runs slow work on a thread of its own, so that a long load holds up neither requests nor libuv's pool.
    pub(crate) fn spawn<T: ToNapiValue + Send + 'static>(
        &mut self,
        work: impl FnOnce(&Engine) -> Result<T> + Send + 'static,
    ) -> u32 {
        let (ticket, outbox) = (self.next_ticket(), Arc::clone(&self.outbox));
        let spawned = self.engine().cloned().and_then(|engine| {
            spawn_thread("nereid-control", move || {
                let _busy = exit::Busy::begin();
                outbox.post(ticket, contain_panic(|| work(&engine)));
            })
        });
        if let Err(error) = spawned {
            self.outbox.fail(ticket, error);
        }
        ticket
    }
}

/// Also runs when a worker thread ends without closing its port.
impl Drop for Port {
    fn drop(&mut self) {
        self.detach();
    }
}

/// Call only as the process exits, so that no runtime is torn down under a running model.
#[napi(catch_unwind)]
pub fn prepare_exit(code: i32) {
    exit::prepare(code, Duration::from_millis(500));
}
