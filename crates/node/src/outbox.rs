use std::mem;
use std::sync::Arc;

use napi::bindgen_prelude::{Function, ToNapiValue};
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use napi::{Env, Status, sys};
use nereid_backend::ResponseReceipt;
use nereid_status::Result;
use parking_lot::Mutex;

use crate::failure::Failure;

/// Wakes the JavaScript thread. It is weak, so it keeps the process alive only while asked to. Its queue is
/// unbounded, but holds one call at most.
type WakeJsThreadFn = ThreadsafeFunction<(), (), (), Status, false, true>;

/// The queue of results that wait for one JavaScript thread to collect them.
pub(crate) struct JsResultQueue {
    /// `None` once the handle is detached.
    state: Mutex<Option<JsResultQueueState>>,
}

struct JsResultQueueState {
    deliveries: Vec<QueuedResult>,
    wake: WakeJsThreadFn,
}

/// One result or streamed part, with the ticket that it belongs to.
pub(crate) struct QueuedResult {
    pub(crate) ticket: u32,
    pub(crate) kind: DeliveryKind,
    pub(crate) value: DeferredJsValue,
    pub(crate) receipt: Option<ResponseReceipt>,
}

/// What a delivery is. JavaScript sees each variant as its number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DeliveryKind {
    Result,
    Failure,
    /// One response of a stream, which more will follow.
    Part,
}

/// A result that is converted to a JavaScript value later, on the JavaScript thread.
pub(crate) struct DeferredJsValue(Box<dyn FnOnce(sys::napi_env) -> napi::Result<sys::napi_value> + Send>);

impl DeferredJsValue {
    fn new(value: impl ToNapiValue + Send + 'static) -> Self {
        // SAFETY: the closure is called only by `to_napi_value` below, with a live environment.
        Self(Box::new(move |env| unsafe { ToNapiValue::to_napi_value(env, value) }))
    }
}

impl ToNapiValue for DeferredJsValue {
    unsafe fn to_napi_value(env: sys::napi_env, value: Self) -> napi::Result<sys::napi_value> {
        value.0(env)
    }
}

impl JsResultQueue {
    pub(crate) fn new(wake: Function<(), ()>) -> napi::Result<Arc<Self>> {
        let wake = wake.build_threadsafe_function().weak::<true>().build()?;
        Ok(Arc::new(Self { state: Mutex::new(Some(JsResultQueueState { deliveries: Vec::new(), wake })) }))
    }

    pub(crate) fn post<T: ToNapiValue + Send + 'static>(&self, ticket: u32, result: Result<T>) {
        self.deliver(ticket, DeliveryKind::Result, result, None);
    }

    pub(crate) fn deliver<T: ToNapiValue + Send + 'static>(
        &self,
        ticket: u32,
        kind: DeliveryKind,
        result: Result<T>,
        receipt: Option<ResponseReceipt>,
    ) {
        let kind = if result.is_ok() { kind } else { DeliveryKind::Failure };
        let value = result.map_or_else(|error| DeferredJsValue::new(Failure::from(error)), DeferredJsValue::new);
        if let Some(state) = &mut *self.state.lock() {
            state.deliveries.push(QueuedResult { ticket, kind, value, receipt });
            if state.deliveries.len() == 1 {
                // This fails only while the environment is closing, when nobody is left to tell.
                state.wake.call((), ThreadsafeFunctionCallMode::NonBlocking);
            }
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.state.lock().as_ref().map_or(0, |state| state.deliveries.len())
    }

    pub(crate) fn take(&self) -> Vec<QueuedResult> {
        self.state.lock().as_mut().map(|state| mem::take(&mut state.deliveries)).unwrap_or_default()
    }

    #[expect(deprecated, reason = "cloning, which the notice suggests, does not hold the event loop")]
    pub(crate) fn hold_event_loop(&self, env: &Env, hold: bool) -> napi::Result<()> {
        match &mut *self.state.lock() {
            Some(state) if hold => state.wake.refer(env),
            Some(state) => state.wake.unref(env),
            None => Ok(()),
        }
    }

    /// Drops the waiting results, and any that are posted later.
    pub(crate) fn close(&self) {
        let state = self.state.lock().take();
        drop(state);
    }
}
