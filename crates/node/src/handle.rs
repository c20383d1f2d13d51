//! One Node environment's access to an engine. The other modules add its requests, loading and snapshots.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use napi::Env;
use napi::bindgen_prelude::{Array, Function};
use napi_derive::napi;
use nereid_backend::{Receipt, spawn_thread};
use nereid_engine::{CancelToken, DeferredWakeups, exit};
use nereid_status::{Error, Result, contain_panic};

use crate::engine::{EngineOptions, SharedEngine};
use crate::failure::Failure;
use crate::outbox::{Delivery, Kind, Outbox};
use crate::owner::TRACE_TICKET;
use crate::scripts::slot::Occupancy;
use crate::ticket::{Deliverable, ReplyChannel, Ticket};

/// How long an exit waits for the runtimes.
const EXIT_PATIENCE: Duration = Duration::from_millis(500);

fn closed() -> Error {
    Error::unavailable("the server is closed")
}

#[napi]
pub struct EngineHandle {
    /// `None` once detached.
    engine: Option<Arc<SharedEngine>>,
    outbox: Arc<Outbox>,
    calls: HashMap<u32, CancelToken>,
    /// Those of the parts that JavaScript has not acknowledged, oldest first.
    receipts: HashMap<u32, VecDeque<Receipt>>,
    last_ticket: u32,
    /// For the bodies that were submitted since the last `flush`.
    pub(crate) wakeups: DeferredWakeups,
    /// Whether its requests are a model's calls to others.
    pub(crate) is_model: bool,
    pub(crate) occupancy: Option<Occupancy>,
}

#[napi]
impl EngineHandle {
    /// Makes an engine. `wake` is called when there is something to `drain`.
    #[napi(factory, catch_unwind)]
    pub fn create(options: EngineOptions, wake: Function<(), ()>) -> napi::Result<Self> {
        let outbox = Outbox::new(wake)?;
        let engine = SharedEngine::create(options, &outbox).map_err(|error| napi::Error::from_reason(error.message))?;
        Ok(Self::new(Some(engine), outbox))
    }

    /// Joins an engine that any thread made. If it is gone, the port is detached from the start.
    #[napi(factory, catch_unwind)]
    pub fn attach(engine_id: u32, wake: Function<(), ()>) -> napi::Result<Self> {
        Ok(Self::new(SharedEngine::find(engine_id), Outbox::new(wake)?))
    }

    /// The results so far, flat: a ticket; 0 for its value, 1 for its `Failure` or 2 for a part; and that.
    #[napi(catch_unwind, ts_return_type = "unknown[]")]
    pub fn drain<'env>(&mut self, env: &'env Env) -> napi::Result<Array<'env>> {
        let deliveries = self.outbox.take();
        let mut flat = env.create_array(deliveries.len() as u32 * 3)?;
        for (at, Delivery { ticket, mut kind, value, receipt }) in (0..).step_by(3).zip(deliveries) {
            flat.set(at, ticket)?;
            // A value that cannot be made, such as one too large for an ArrayBuffer, fails only its own ticket.
            if let Err(error) = flat.set(at + 2, value) {
                kind = Kind::Failure;
                flat.set(at + 2, Failure::from(Error::internal(error.reason.clone())))?;
            }
            flat.set(at + 1, kind as u32)?;
            match (kind, receipt) {
                (Kind::Part, Some(receipt)) if self.calls.contains_key(&ticket) => {
                    self.receipts.entry(ticket).or_default().push_back(receipt);
                }
                (Kind::Part, _) => {}
                (Kind::Failure, _) => self.cancel(ticket),
                (Kind::Result, _) => drop(self.forget(ticket)),
            }
        }
        Ok(flat)
    }

    /// As `nereid_engine::CancelToken::cancel`. Its ticket still gets a result.
    #[napi(catch_unwind)]
    pub fn cancel(&mut self, ticket: u32) {
        self.forget(ticket).inspect(CancelToken::cancel);
    }

    /// Says that the oldest of a ticket's parts has left the server, so that its model may go on.
    #[napi(catch_unwind)]
    pub fn acknowledge(&mut self, ticket: u32) {
        self.receipts.get_mut(&ticket).and_then(VecDeque::pop_front);
    }

    /// For a connection whose sequences end with it. No two are alike in a process.
    #[napi(catch_unwind)]
    pub fn begin_session(&self) -> f64 {
        static LAST: AtomicU64 = AtomicU64::new(0);
        LAST.fetch_add(1, Ordering::Relaxed) as f64
    }

    #[napi(catch_unwind)]
    pub fn end_session(&self, session: f64) {
        self.engine.iter().for_each(|engine| engine.shared.end_session(session as u64));
    }

    #[napi(catch_unwind)]
    pub fn hold_event_loop(&self, env: &Env, hold: bool) -> napi::Result<()> {
        self.outbox.hold_event_loop(env, hold)
    }

    /// For a request that a front end turned away itself.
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

    /// Fails the queued requests of every port, and refuses new ones.
    #[napi(catch_unwind)]
    pub fn abort_engine(&self) {
        self.engine.iter().for_each(|engine| engine.shared.abort());
        self.engine.iter().for_each(|engine| engine.workers.abort());
    }

    /// Refuses new requests from every port, and completes when the rest are answered and the models unloaded.
    #[napi(catch_unwind)]
    pub fn close_engine(&mut self) -> Ticket<()> {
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
        self.wakeups.send();
        self.calls.drain().for_each(|(_, call)| call.cancel());
        self.receipts.clear();
        (self.engine, self.occupancy) = (None, None);
    }
}

impl EngineHandle {
    fn new(engine: Option<Arc<SharedEngine>>, outbox: Arc<Outbox>) -> Self {
        let (calls, receipts, wakeups) = Default::default();
        Self { engine, outbox, calls, receipts, wakeups, last_ticket: TRACE_TICKET, is_model: false, occupancy: None }
    }

    fn forget(&mut self, ticket: u32) -> Option<CancelToken> {
        if !self.receipts.is_empty() {
            self.receipts.remove(&ticket);
        }
        self.calls.remove(&ticket)
    }

    pub(crate) fn engine(&self) -> Result<&Arc<SharedEngine>> {
        let open = self.engine.as_ref().filter(|engine| !engine.closed.load(Ordering::Relaxed));
        open.ok_or_else(closed)
    }

    pub(crate) fn reply<T: Deliverable, Part: Deliverable>(&mut self) -> ReplyChannel<T, Part> {
        // Within 30 bits, so that V8 keeps it a small integer.
        self.last_ticket = if self.last_ticket == 1 << 30 { TRACE_TICKET } else { self.last_ticket } + 1;
        ReplyChannel::new(Arc::clone(&self.outbox), self.last_ticket)
    }

    /// Gives a new ticket. `start` must see to it that the reply is sent, unless it fails, and gives what to cancel.
    pub(crate) fn begin<T: Deliverable, Part: Deliverable>(
        &mut self,
        start: impl FnOnce(&Arc<SharedEngine>, ReplyChannel<T, Part>) -> Result<Option<CancelToken>>,
    ) -> Ticket<T, Part> {
        let reply = self.reply();
        let ticket = reply.ticket();
        match contain_panic(|| start(self.engine()?, reply)) {
            Ok(call) => self.calls.extend(call.map(|call| (ticket.id, call))),
            Err(error) => self.outbox.post::<T>(ticket.id, Err(error)),
        }
        ticket
    }

    /// Runs slow work on a thread of its own, so that a long load holds up neither requests nor libuv's pool.
    pub(crate) fn spawn<T: Deliverable>(
        &mut self,
        work: impl FnOnce(&SharedEngine) -> Result<T> + Send + 'static,
    ) -> Ticket<T> {
        self.begin(|engine, reply| {
            let engine = Arc::clone(engine);
            let run = move || {
                let _busy = exit::ExitGuard::begin();
                reply.send(contain_panic(|| work(&engine)));
            };
            spawn_thread("nereid-control", run).map(|_| None)
        })
    }

    /// Slow work goes to the compression threads. A closed engine still takes it, since its last replies may need it.
    pub(crate) fn run_coding<T: Deliverable>(
        &mut self,
        is_slow: bool,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Ticket<T> {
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

/// Also runs when a worker thread ends without closing its port.
impl Drop for EngineHandle {
    fn drop(&mut self) {
        self.detach();
    }
}

/// Call only as the process exits, so that no runtime is torn down under a running model.
#[napi(catch_unwind)]
pub fn prepare_exit(code: i32) {
    exit::prepare(code, EXIT_PATIENCE);
}

/// Call once on each thread. A worker is not told when the process exits, so the last thread to end prepares for that.
#[napi(catch_unwind)]
pub fn watch_thread(env: &Env) -> napi::Result<()> {
    static THREADS: AtomicU64 = AtomicU64::new(0);
    env.add_env_cleanup_hook((), |()| {
        if THREADS.fetch_sub(1, Ordering::Relaxed) == 1 {
            exit::prepare_unannounced(EXIT_PATIENCE);
        }
    })?;
    THREADS.fetch_add(1, Ordering::Relaxed);
    Ok(())
}
