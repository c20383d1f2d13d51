//! One Node environment's access to an engine. The other modules add its requests, loading and snapshots.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use napi::Env;
use napi::bindgen_prelude::{Array, Function, ToNapiValue};
use napi_derive::napi;
use nereid_backend::spawn_thread;
use nereid_engine::{Call, exit};
use nereid_status::{Error, Result, contain_panic};

use crate::engine::{EngineOptions, SharedEngine};
use crate::outbox::{Outbox, Reply};
use crate::owner::TRACE_TICKET;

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

#[napi]
pub struct Port {
    /// `None` once detached.
    engine: Option<Arc<SharedEngine>>,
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
        let engine = SharedEngine::create(options, &outbox).map_err(|error| napi::Error::from_reason(error.message))?;
        Ok(Self { engine: Some(engine), outbox, calls: HashMap::new(), last_ticket: TRACE_TICKET })
    }

    /// Joins an engine that any thread made. If it is gone, the port is detached from the start.
    #[napi(factory, catch_unwind)]
    pub fn attach(engine_id: u32, wake: Function<(), ()>) -> napi::Result<Self> {
        let engine = SharedEngine::find(engine_id);
        Ok(Self { engine, outbox: Outbox::new(wake)?, calls: HashMap::new(), last_ticket: TRACE_TICKET })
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

    /// For a request that a front end turned away itself.
    #[napi(catch_unwind, ts_args_type = "reason: 'invalid' | 'too_large' | 'forbidden'")]
    pub fn count_refusal(&self, reason: String) {
        self.engine.iter().for_each(|engine| engine.count_refusal(&reason));
    }

    /// Turns readiness false for good. Requests are still served, and no longer wait for a batch to fill.
    #[napi(catch_unwind)]
    pub fn announce_closing(&self) {
        let Some(engine) = &self.engine else { return };
        engine.closing.store(true, Ordering::Relaxed);
        engine.commons.stop_delaying();
    }

    /// Fails the queued requests of every port, and refuses new ones.
    #[napi(catch_unwind)]
    pub fn abort_engine(&self) {
        self.engine.iter().for_each(|engine| engine.commons.abort());
    }

    /// Refuses new requests from every port, and completes when the rest are answered and the models unloaded.
    #[napi(catch_unwind)]
    pub fn close_engine(&mut self) -> u32 {
        self.spawn(|engine| {
            engine.drain();
            engine.closed.store(true, Ordering::Relaxed);
            engine.clear();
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
    pub(crate) fn engine(&self) -> Result<&Arc<SharedEngine>> {
        let open = self.engine.as_ref().filter(|engine| !engine.closed.load(Ordering::Relaxed));
        open.ok_or_else(|| Error::unavailable("the server is closed"))
    }

    pub(crate) fn reply(&mut self) -> Reply {
        // Within 30 bits, so that V8 keeps it a small integer.
        self.last_ticket = if self.last_ticket == 1 << 30 { TRACE_TICKET } else { self.last_ticket } + 1;
        Reply { outbox: Arc::clone(&self.outbox), ticket: self.last_ticket }
    }

    /// Gives a new ticket. `start` must see to it that the reply is sent, unless it fails, and gives what to cancel.
    pub(crate) fn begin(&mut self, start: impl FnOnce(&Arc<SharedEngine>, Reply) -> Result<Option<Call>>) -> u32 {
        let reply = self.reply();
        let ticket = reply.ticket;
        match contain_panic(|| start(self.engine()?, reply)) {
            Ok(call) => self.calls.extend(call.map(|call| (ticket, call))),
            Err(error) => self.outbox.post::<()>(ticket, Err(error)),
        }
        ticket
    }

    /// Runs slow work on a thread of its own, so that a long load holds up neither requests nor libuv's pool.
    pub(crate) fn spawn<T: ToNapiValue + Send + 'static>(
        &mut self,
        work: impl FnOnce(&SharedEngine) -> Result<T> + Send + 'static,
    ) -> u32 {
        self.begin(|engine, reply| {
            let engine = Arc::clone(engine);
            let run = move || {
                let _busy = exit::Busy::begin();
                reply.send(contain_panic(|| work(&engine)));
            };
            spawn_thread("nereid-control", run).map(|_| None)
        })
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
