//! A request's way from any front end to its model: find it, or wait for it to load; decode; submit; reply.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use nereid_status::{Error, Result, contain_panic};
use nereid_wire::{Request, Response};
use parking_lot::Mutex;

use crate::job::OVERHEAD_BYTES;
use crate::trace::Trace;
use crate::{Engine, Fault, Model, Responder, Submission};

/// From here up, hashing a request or copying it out of shared memory is worth a hand-off to another thread.
const MAX_INLINE_BYTES: usize = 1 << 20;

/// A model may be evicted between its load and the request that caused it, but hardly again and again.
const MAX_DEMANDS: usize = 3;

#[derive(Clone, Debug)]
pub struct Target {
    pub model: String,
    /// By default, the highest.
    pub version: Option<String>,
    /// How the request came, for its trace.
    pub protocol: &'static str,
    /// The caller's W3C trace context.
    pub traceparent: Option<String>,
}

/// One request in its front end's own form. Its methods run on any thread.
pub trait Exchange: Send + 'static {
    /// The bytes that it holds until it is decoded.
    fn size(&self) -> usize;

    /// Whether decoding would hold up the thread that received it.
    fn is_slow_to_decode(&self) -> bool {
        false
    }

    /// Called once at most.
    fn decode(&mut self, model: &Model) -> Result<Request>;

    /// Whether replying would hold up the instance that ran it.
    fn is_slow_to_reply(&self, _: &Response) -> bool {
        false
    }

    fn reply(self, outcome: Result<Response>);
}

/// A request that its caller may still cancel.
#[derive(Clone, Default)]
pub struct Call(Arc<Mutex<CallState>>);

#[derive(Default)]
enum CallState {
    #[default]
    Arriving,
    Queued(Submission),
    Cancelled,
}

impl Call {
    /// Keeps the request from running, if it has not started. It is still replied to.
    pub fn cancel(&self) {
        let state = mem::replace(&mut *self.0.lock(), CallState::Cancelled);
        if let CallState::Queued(submission) = state {
            submission.cancel();
        }
    }

    fn submit(&self, model: &Model, request: Result<Request>, responder: Responder) {
        let mut state = self.0.lock();
        match request {
            Err(error) => model.refuse(Fault::Invalid, error, responder),
            Ok(_) if matches!(*state, CallState::Cancelled) => {
                model.refuse(Fault::Cancelled, Error::cancelled(), responder);
            }
            Ok(request) => {
                if let Some(submission) = model.submit(request, responder) {
                    *state = CallState::Queued(submission);
                }
            }
        }
    }
}

impl Engine {
    /// The exchange is replied to exactly once, perhaps before this returns.
    pub fn infer(self: &Arc<Self>, target: Target, exchange: impl Exchange) -> Call {
        let call = Call::default();
        self.find(Arrival { target, exchange, call: call.clone() }, MAX_DEMANDS);
        call
    }

    fn find<E: Exchange>(self: &Arc<Self>, arrival: Arrival<E>, demands_left: usize) {
        let Target { model, version, .. } = &arrival.target;
        let error = match self.catalog.find(model, version.as_deref()) {
            Ok(model) => return self.decode(model, arrival),
            Err(error) => error,
        };
        let may_load = demands_left > 0 && !self.catalog.is_serving(model);
        let Some(limit) = self.max_bytes_awaiting_loads.filter(|_| may_load) else {
            return self.turn_away("unknown_model", arrival, error);
        };
        let size = arrival.exchange.size() + OVERHEAD_BYTES;
        let admit = |waiting| (waiting == 0 || waiting + size <= limit).then_some(waiting + size);
        if self.bytes_awaiting_loads.fetch_update(Relaxed, Relaxed, admit).is_err() {
            let problem = format!("requests of at most {limit} bytes may wait for models to load");
            let error = format!("Exceeds maximum queue size: {problem}; retry later, or raise --max-queue-byte-size");
            return self.turn_away(Fault::QueueFull.name(), arrival, Error::unavailable(error));
        }
        let (engine, model) = (Arc::clone(self), model.clone());
        let resume = move |loaded: Result<String>| {
            engine.bytes_awaiting_loads.fetch_sub(size, Relaxed);
            match loaded {
                Ok(_) => engine.find(arrival, demands_left - 1),
                Err(error) => engine.turn_away("unknown_model", arrival, error),
            }
        };
        self.owner.demand(&model, Box::new(resume));
    }

    fn turn_away<E: Exchange>(&self, reason: &str, arrival: Arrival<E>, error: Error) {
        self.count_refusal(reason);
        arrival.exchange.reply(Err(error));
    }

    /// Holding `model` keeps it admitting, so a request that found it is served even if it has just been replaced.
    fn decode<E: Exchange>(&self, model: Arc<Model>, Arrival { target, mut exchange, call }: Arrival<E>) {
        let mut trace = self.tracer.sample(model.plan(), target).map(|trace| (trace, Arc::clone(&self.owner)));
        let is_slow = exchange.is_slow_to_decode() || (model.plan().caches && exchange.size() > MAX_INLINE_BYTES);
        let offload = self.offload.clone();
        self.offload.run_if(is_slow, move || {
            let request = contain_panic(|| exchange.decode(&model));
            if let (Some((trace, _)), Ok(request)) = (&mut trace, &request) {
                trace.request_id.clone_from(&request.id);
            }
            // Answers that are kept in order must not race each other through the pool.
            let is_ordered = model.plan().preserve_ordering;
            let pool = offload.clone();
            let responder = Box::new(move |outcome: Result<Response>| {
                if let Some((trace, owner)) = trace {
                    owner.record(Trace::finish(*trace, &outcome));
                }
                let is_slow = !is_ordered && outcome.as_ref().is_ok_and(|response| exchange.is_slow_to_reply(response));
                pool.run_if(is_slow, move || exchange.reply(outcome));
            });
            let shared = request.iter().flat_map(|request| &request.shared_inputs);
            let copies_much = shared.map(|input| input.window.byte_size).any(|size| size > MAX_INLINE_BYTES);
            offload.run_if(copies_much && !is_ordered, move || call.submit(&model, request, responder));
        });
    }
}

struct Arrival<E> {
    target: Target,
    exchange: E,
    call: Call,
}
