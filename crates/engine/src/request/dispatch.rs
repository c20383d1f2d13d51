//! A request's way from any front end to its model: find it, or wait for it to load; decode; submit; reply.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use nereid_status::{Code, Error, Result, contain_panic};
use nereid_wire::{Request, Response};
use parking_lot::Mutex;

use crate::activity::Active;
use crate::request::job::OVERHEAD_BYTES;
use crate::telemetry::trace::Trace;
use crate::{Call, Caller, Engine, Fault, Hold, Model, Parts, Responder};

/// From here up, hashing a request or copying it out of shared memory is worth a hand-off to another thread.
const MAX_INLINE_BYTES: usize = 1 << 20;

/// A model may be evicted between its load and the request that caused it, but hardly again and again.
const MAX_DEMANDS: usize = 3;

const INNER: &str = "model";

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

impl Target {
    /// For one model's call to another, which is still served while the engine drains.
    pub fn inner(model: String, version: Option<String>) -> Self {
        Self { model, version, protocol: INNER, traceparent: None }
    }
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

    /// Called after decoding, if the model is decoupled. It fails if this caller can take only one response.
    fn parts(&mut self) -> Result<Parts>;

    /// Whether replying would hold up the instance that ran it.
    fn is_slow_to_reply(&self, _: &Response) -> bool {
        false
    }

    fn reply(self, outcome: Result<Response>);
}

/// A request that needs no decoding.
pub struct Direct {
    pub request: Request,
    pub parts: Option<Parts>,
    pub reply: Responder,
}

impl Exchange for Direct {
    fn size(&self) -> usize {
        self.request.inputs.iter().map(|(_, tensor)| tensor.byte_size()).sum()
    }

    fn decode(&mut self, _: &Model) -> Result<Request> {
        Ok(mem::take(&mut self.request))
    }

    fn parts(&mut self) -> Result<Parts> {
        self.parts.take().ok_or_else(|| Error::unsupported("the model is decoupled, but was called for one response"))
    }

    fn reply(self, outcome: Result<Response>) {
        (self.reply)(outcome);
    }
}

struct Arrival<E> {
    target: Target,
    exchange: E,
    call: Call,
    /// Set for a request from outside.
    active: Option<Active>,
}

impl Engine {
    /// The exchange is replied to exactly once, perhaps before this returns.
    pub fn infer(self: &Arc<Self>, target: Target, exchange: impl Exchange) -> Call {
        let call = Call::default();
        let active = (target.protocol != INNER).then(|| self.outer_calls.begin());
        let arrival = Arrival { target, exchange, call: call.clone(), active };
        if arrival.active.is_some() && self.is_draining.load(Relaxed) {
            self.turn_away(Fault::Closing.name(), arrival, Error::unavailable("the server is shutting down"));
        } else {
            self.find(arrival, MAX_DEMANDS);
        }
        call
    }

    fn find<E: Exchange>(self: &Arc<Self>, arrival: Arrival<E>, demands_left: usize) {
        let Target { model, version, .. } = &arrival.target;
        match self.catalog.find(model, version.as_deref()) {
            Ok(model) => match self.hold_for(&arrival, Arc::clone(&model.plan().name)) {
                Ok(hold) => self.decode(model, arrival, hold),
                Err(error) => arrival.exchange.reply(Err(error)),
            },
            Err(_) if self.loads_on_demand && demands_left > 0 && !self.catalog.is_serving(model) => {
                match self.hold_for(&arrival, model.as_str().into()) {
                    Ok(hold) => self.await_load(arrival, hold, demands_left - 1),
                    Err(error) => arrival.exchange.reply(Err(error)),
                }
            }
            Err(error) => self.turn_away("unknown_model", arrival, error),
        }
    }

    /// Before it is decoded, so that a refusal costs little.
    fn hold_for<E: Exchange>(&self, arrival: &Arrival<E>, model: Arc<str>) -> Result<Hold> {
        let mut hold = self.commons.intake.hold(Some(model), arrival.active.is_none());
        let size = arrival.exchange.size() + OVERHEAD_BYTES;
        self.resize_hold(&mut hold, size, size).map(|()| hold)
    }

    fn await_load<E: Exchange>(self: &Arc<Self>, arrival: Arrival<E>, hold: Hold, demands_left: usize) {
        let (engine, model, call) = (Arc::clone(self), arrival.target.model.clone(), arrival.call.clone());
        let waiting = Mutex::new(Some((arrival, hold)));
        // The load or a cancel calls this, whichever comes first.
        let resume = Arc::new(move |loaded: Option<Result<String>>| {
            let Some((arrival, hold)) = waiting.lock().take() else { return };
            drop(hold);
            match loaded {
                Some(Ok(_)) => engine.find(arrival, demands_left),
                Some(Err(error)) => engine.turn_away("unknown_model", arrival, error),
                None => arrival.exchange.reply(Err(Error::cancelled())),
            }
        });
        let on_cancel = Arc::downgrade(&resume);
        call.on_cancel(Box::new(move || on_cancel.upgrade().iter().for_each(|resume| resume(None))));
        self.owner.demand(&model, Box::new(move |loaded| resume(Some(loaded))));
    }

    fn turn_away<E: Exchange>(&self, reason: &str, arrival: Arrival<E>, error: Error) {
        self.count_refusal(reason);
        arrival.exchange.reply(Err(error));
    }

    /// Holding `model` keeps it admitting, so a request that found it is served even if it has just been replaced.
    fn decode<E: Exchange>(&self, model: Arc<Model>, arrival: Arrival<E>, hold: Hold) {
        let Arrival { target, mut exchange, call, active } = arrival;
        let (plan, traceparent) = (model.plan(), target.traceparent.clone());
        let mut trace = self.tracer.sample(plan, target).map(|trace| (trace, Arc::clone(&self.owner)));
        // Requests and answers that are kept in order must not race each other through the pool.
        let is_ordered = plan.preserve_ordering || plan.is_stateful;
        let is_slow = exchange.is_slow_to_decode() || (plan.caches && exchange.size() > MAX_INLINE_BYTES);
        let is_slow = is_slow && !plan.is_stateful;
        let offload = self.offload.clone();
        self.offload.run_if(is_slow, move || {
            let mut parts = None;
            let request = contain_panic(|| {
                if is_slow && call.is_cancelled() {
                    return Err(Error::cancelled());
                }
                let request = exchange.decode(&model)?;
                parts = model.plan().is_decoupled.then(|| exchange.parts()).transpose()?;
                Ok(request)
            });
            if let (Some((trace, _)), Ok(request)) = (&mut trace, &request) {
                trace.request_id.clone_from(&request.context.id);
            }
            let (pool, responses) = (offload.clone(), Arc::clone(&model.commons.responses));
            let same_call = call.clone();
            let responder = Box::new(move |mut outcome: Result<Response>| {
                if active.is_some() {
                    outcome = outcome.and_then(|response| responses.admit(response));
                }
                if let Some((trace, owner)) = trace {
                    owner.record(Trace::finish(*trace, &outcome));
                }
                let is_slow = !is_ordered && outcome.as_ref().is_ok_and(|response| exchange.is_slow_to_reply(response));
                pool.run_if(is_slow, move || {
                    // Encoding it for a caller who has left would keep its room from others.
                    exchange.reply(if is_slow && same_call.is_cancelled() { Err(Error::cancelled()) } else { outcome });
                    drop(active);
                });
            });
            let caller = Caller { responder, parts, call, traceparent, hold: Some(hold) };
            match request {
                Err(error) if error.code == Code::Cancelled => model.refuse(Fault::Cancelled, error, caller),
                Err(error) => model.refuse(Fault::Invalid, error, caller),
                Ok(request) => {
                    let is_slow = model.commons.regions.is_slow_to_read(&request.shared_inputs, MAX_INLINE_BYTES);
                    offload.run_if(is_slow && !is_ordered, move || model.submit(request, caller));
                }
            }
        });
    }
}
