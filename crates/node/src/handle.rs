//! One JavaScript thread's access to an engine. The other modules add its methods for requests, loading and monitoring.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use napi::Env;
use napi::bindgen_prelude::{Array, Function};
use napi_derive::napi;
use nereid_backend::{ResponseReceipt, exit, spawn_thread};
use nereid_engine::{CancelToken, DeferredWakeups};
use nereid_status::{Error, Result, contain_panic};

use crate::engine::{EngineOptions, EngineWithSharedState};
use crate::failure::Failure;
use crate::outbox::{DeliveryKind, JsResultQueue, QueuedResult};
use crate::owner::TRACE_TICKET;
use crate::scripts::slot::SlotOccupancyGuard;
use crate::ticket::{AsyncCallTicket, SendableToJs, TicketResultSender};

/// How long the process waits at exit for running models to finish.
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);

fn closed() -> Error {
    Error::unavailable("the server is closed")
}

/// One JavaScript thread's connection to an engine. Only `ts/native` holds one.
#[napi]
pub struct EngineHandle {
    /// The engine, or `None` once this handle has detached.
    engine: Option<Arc<EngineWithSharedState>>,
    outbox: Arc<JsResultQueue>,
    /// The cancellable requests in flight, by ticket.
    calls: HashMap<u32, CancelToken>,
    /// By ticket, the receipts of streamed parts that JavaScript has not acknowledged, oldest first.
    receipts: HashMap<u32, VecDeque<ResponseReceipt>>,
    last_ticket: u32,
    /// The models to wake for the bodies that were submitted since the last `flush`.
    pub(crate) wakeups: DeferredWakeups,
    /// Whether this thread runs a JavaScript model, so that its requests are one model's calls to another.
    pub(crate) is_model: bool,
    pub(crate) occupancy: Option<SlotOccupancyGuard>,
}

#[napi]
impl EngineHandle {
    /// Makes an engine. `wake` is called when there is something to `drain`.
    #[napi(factory, catch_unwind)]
    pub fn create(options: EngineOptions, wake: Function<(), ()>) -> napi::Result<Self> {
        let outbox = JsResultQueue::new(wake)?;
        let engine = EngineWithSharedState::create(options, &outbox)
            .map_err(|error| napi::Error::from_reason(error.to_string()))?;
        Ok(Self::new(Some(engine), outbox))
    }

    /// Joins an engine that any thread made. If it is gone, the handle is detached from the start.
    #[napi(factory, catch_unwind)]
    pub fn attach(engine_id: u32, wake: Function<(), ()>) -> napi::Result<Self> {
        Ok(Self::new(EngineWithSharedState::find(engine_id), JsResultQueue::new(wake)?))
    }

    /// Takes the waiting results, as a flat list of triples: a ticket, a kind and a value. The kind is absent for a
    /// final value, 1 for a `Failure` and 2 for a streamed part.
    #[napi(catch_unwind, ts_return_type = "unknown[]")]
    pub fn drain<'env>(&mut self, env: &'env Env) -> napi::Result<Array<'env>> {
        let deliveries = self.outbox.take();
        let mut flat = env.create_array(deliveries.len() as u32 * 3)?;
        for (at, QueuedResult { ticket, mut kind, value, receipt }) in (0..).step_by(3).zip(deliveries) {
            flat.set(at, ticket)?;
            // A value that cannot be made, such as one too large for an ArrayBuffer, fails only its own ticket.
            if let Err(error) = flat.set(at + 2, value) {
                kind = DeliveryKind::Failure;
                flat.set(at + 2, Failure::from(Error::internal(error.reason.clone())))?;
            }
            if kind != DeliveryKind::Result {
                flat.set(at + 1, kind as u32)?;
            }
            match (kind, receipt) {
                (DeliveryKind::Part, Some(receipt)) if self.calls.contains_key(&ticket) => {
                    self.receipts.entry(ticket).or_default().push_back(receipt);
                }
                (DeliveryKind::Part, _) => {}
                (DeliveryKind::Failure, _) => self.cancel(ticket),
                (DeliveryKind::Result, _) => drop(self.forget(ticket)),
            }
        }
        Ok(flat)
    }

    /// Cancels a request. Its ticket still gets a result.
    #[napi(catch_unwind)]
    pub fn cancel(&mut self, ticket: u32) {
        self.forget(ticket).inspect(CancelToken::cancel);
    }

    /// Says that the oldest of a ticket's parts has left the server, so that its model may go on.
    #[napi(catch_unwind)]
    pub fn acknowledge(&mut self, ticket: u32) {
        self.receipts.get_mut(&ticket).and_then(VecDeque::pop_front);
    }

    /// Makes an id, unique in this process, for a connection whose sequences end when it closes.
    #[napi(catch_unwind)]
    pub fn begin_session(&self) -> f64 {
        static LAST: AtomicU64 = AtomicU64::new(0);
        LAST.fetch_add(1, Ordering::Relaxed) as f64
    }

    /// Ends the sequences that were started on a connection.
    #[napi(catch_unwind)]
    pub fn end_session(&self, session: f64) {
        self.engine.iter().for_each(|engine| engine.shared.end_session(session as u64));
    }

    /// Sets whether this handle keeps its thread's event loop alive.
    #[napi(catch_unwind)]
    pub fn hold_event_loop(&self, env: &Env, hold: bool) -> napi::Result<()> {
        self.outbox.hold_event_loop(env, hold)
    }

    /// Counts a request that was refused before it reached the engine.
    #[napi(catch_unwind, ts_args_type = "reason: 'invalid' | 'too_large' | 'forbidden' | 'queue_full'")]
    pub fn count_refusal(&self, reason: String) {
        self.engine.iter().for_each(|engine| engine.count_refusal(&reason));
    }

    /// Turns readiness false for good. Requests are still served, and no longer wait for a batch to fill.
    #[napi(catch_unwind)]
    pub fn announce_closing(&self) {
        let Some(engine) = &self.engine else { return };
        engine.closing.store(true, Ordering::Relaxed);
        engine.shared.stop_delaying();
    }

    /// Fails the queued requests of every thread, and refuses new ones.
    #[napi(catch_unwind)]
    pub fn abort_engine(&self) {
        self.engine.iter().for_each(|engine| engine.shared.abort());
        self.engine.iter().for_each(|engine| engine.workers.abort());
    }

    /// Refuses new requests from every thread, and completes when the rest are answered and the models unloaded.
    #[napi(catch_unwind)]
    pub fn close_engine(&mut self) -> AsyncCallTicket<()> {
        self.spawn(|engine| {
            engine.drain();
            engine.closed.store(true, Ordering::Relaxed);
            engine.clear();
            Ok(())
        })
    }

    /// Cancels this handle's requests and lets go of the engine. Nothing is delivered afterwards.
    #[napi(catch_unwind)]
    pub fn detach(&mut self) {
        self.outbox.close();
        self.wakeups.send();
        self.calls.drain().for_each(|(_, call)| call.cancel());
        self.receipts.clear();
        self.engine = None;
        self.occupancy = None;
    }
}

impl EngineHandle {
    fn new(engine: Option<Arc<EngineWithSharedState>>, outbox: Arc<JsResultQueue>) -> Self {
        let (calls, receipts, wakeups) = Default::default();
        Self { engine, outbox, calls, receipts, wakeups, last_ticket: TRACE_TICKET, is_model: false, occupancy: None }
    }

    fn forget(&mut self, ticket: u32) -> Option<CancelToken> {
        if !self.receipts.is_empty() {
            self.receipts.remove(&ticket);
        }
        self.calls.remove(&ticket)
    }

    pub(crate) fn engine(&self) -> Result<&Arc<EngineWithSharedState>> {
        let open = self.engine.as_ref().filter(|engine| !engine.closed.load(Ordering::Relaxed));
        open.ok_or_else(closed)
    }

    pub(crate) fn reply<T: SendableToJs, Part: SendableToJs>(&mut self) -> TicketResultSender<T, Part> {
        // Within 30 bits, so that V8 keeps it a small integer.
        self.last_ticket = if self.last_ticket == 1 << 30 { TRACE_TICKET } else { self.last_ticket } + 1;
        TicketResultSender::new(Arc::clone(&self.outbox), self.last_ticket)
    }

    /// Starts a call and returns its ticket. Unless `start` fails, it must have the reply sent sooner or later. It
    /// returns a token if the call can be cancelled.
    pub(crate) fn begin<T: SendableToJs, Part: SendableToJs>(
        &mut self,
        start: impl FnOnce(&Arc<EngineWithSharedState>, TicketResultSender<T, Part>) -> Result<Option<CancelToken>>,
    ) -> AsyncCallTicket<T, Part> {
        let reply = self.reply();
        let ticket = reply.ticket();
        match contain_panic(|| start(self.engine()?, reply)) {
            Ok(call) => self.calls.extend(call.map(|call| (ticket.id, call))),
            Err(error) => self.outbox.post::<T>(ticket.id, Err(error)),
        }
        ticket
    }

    /// Runs slow work on a thread of its own, so that a long load holds up neither requests nor libuv's pool.
    pub(crate) fn spawn<T: SendableToJs>(
        &mut self,
        work: impl FnOnce(&EngineWithSharedState) -> Result<T> + Send + 'static,
    ) -> AsyncCallTicket<T> {
        self.begin(|engine, reply| {
            let engine = Arc::clone(engine);
            let run = move || {
                let _busy = exit::ProcessExitBlocker::begin();
                reply.send(contain_panic(|| work(&engine)));
            };
            spawn_thread("nereid-control", run).map(|_| None)
        })
    }

    /// Runs `work` on the compression threads if it is slow, and otherwise at once. A closed engine still accepts it,
    /// since its last replies may need compressing.
    pub(crate) fn run_compression<T: SendableToJs>(
        &mut self,
        is_slow: bool,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> AsyncCallTicket<T> {
        let reply = self.reply();
        let ticket = reply.ticket();
        if let Some(engine) = &self.engine {
            engine.compression.run_if(is_slow, move || reply.send(contain_panic(work)));
        } else {
            reply.send(Err(closed()));
        }
        ticket
    }
}

/// Also runs when a worker thread ends without closing its handle.
impl Drop for EngineHandle {
    fn drop(&mut self) {
        self.detach();
    }
}

/// Waits briefly for running models, so that no runtime is torn down under one. Call it only as the process exits.
#[napi(catch_unwind)]
pub fn prepare_exit(code: i32) {
    exit::prepare(code, EXIT_TIMEOUT);
}

/// Call it once on each JavaScript thread. Worker threads are not told when the process exits, so the last thread to
/// end does what `prepareExit` does.
#[napi(catch_unwind)]
pub fn watch_thread(env: &Env) -> napi::Result<()> {
    static THREADS: AtomicU64 = AtomicU64::new(0);
    env.add_env_cleanup_hook((), |()| {
        if THREADS.fetch_sub(1, Ordering::Relaxed) == 1 {
            exit::prepare_unannounced(EXIT_TIMEOUT);
        }
    })?;
    THREADS.fetch_add(1, Ordering::Relaxed);
    Ok(())
}
