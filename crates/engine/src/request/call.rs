//! The link between a request and its caller: reply callbacks and cancellation.

use std::mem;
use std::sync::Arc;

use nereid_backend::{CancelCallback, ResponseReceipt};
use nereid_status::Result;
use nereid_wire::Response;
use parking_lot::Mutex;

use crate::{PinnedModels, QueueMemoryReservation, StepSpans};

/// The callback that receives a request's final outcome, on any thread and with no lock held. It should be quick, since
/// it may run on an instance's thread.
pub type ReplyCallback = Box<dyn FnOnce(Result<Response>) + Send>;

/// The callback that receives each response that a decoupled model streams before its final outcome. It keeps the
/// receipt until the response has left the server, which gives backpressure.
pub type StreamedResponseCallback = Box<dyn FnMut(Response, ResponseReceipt) + Send>;

/// The sender of a request, as the engine sees it: where replies go, and how the request is cancelled.
pub struct CallerContext {
    pub responder: ReplyCallback,
    /// Receives streamed responses. Set only if the model is decoupled.
    pub response_sink: Option<StreamedResponseCallback>,
    pub cancel_token: CancelToken,
    /// Set for an ensemble's request, whose steps join its trace.
    pub(crate) step_spans: Option<StepSpans>,
    /// The request's reservation in the queue budget. A request without one is not counted.
    pub(crate) reservation: Option<QueueMemoryReservation>,
    /// Whether other parts of the same request have the same cancel token.
    pub(crate) shares_cancel_token: bool,
    /// Set if the request is, or serves, a part of an ensemble's request.
    pub(crate) pinned_models: Option<PinnedModels>,
    /// For an ensemble's request, what chooses the version of each step whose traffic is split.
    pub(crate) traffic_draw: Option<f64>,
}

impl CallerContext {
    pub fn new(responder: impl FnOnce(Result<Response>) + Send + 'static) -> Self {
        Self {
            responder: Box::new(responder),
            response_sink: None,
            cancel_token: CancelToken::default(),
            step_spans: None,
            reservation: None,
            shares_cancel_token: false,
            pinned_models: None,
            traffic_draw: None,
        }
    }

    /// The handle of a part of this caller's request.
    pub(crate) fn for_part(
        &self,
        cancel_token: CancelToken,
        responder: impl FnOnce(Result<Response>) + Send + 'static,
    ) -> Self {
        Self {
            cancel_token,
            step_spans: self.step_spans.clone(),
            pinned_models: self.pinned_models.clone(),
            traffic_draw: self.traffic_draw,
            shares_cancel_token: true,
            ..Self::new(responder)
        }
    }

    pub(crate) fn reply(self, outcome: Result<Response>) {
        // The reservation is released before the reply, or a caller who sends again at once could be rejected because
        // of its own finished request.
        drop(self.reservation);
        // The cancel hooks are removed, since some front ends cancel every request as they drop it.
        if !self.shares_cancel_token {
            self.cancel_token.clear_hooks();
        }
        (self.responder)(outcome);
    }
}

/// A shared handle that cancels one request, and notifies the hooks registered on it.
#[derive(Clone, Default)]
pub struct CancelToken(Arc<Mutex<CancelTokenState>>);

#[derive(Default)]
struct CancelTokenState {
    is_cancelled: bool,
    hooks: Vec<CancelCallback>,
}

impl CancelToken {
    /// Cancels the request. If it has not started it never runs, and otherwise a model that listens for cancellation is
    /// told. The caller is still replied to, perhaps on this thread.
    pub fn cancel(&self) {
        let state = mem::replace(&mut *self.0.lock(), CancelTokenState { is_cancelled: true, hooks: Vec::new() });
        state.hooks.into_iter().for_each(|hook| hook());
    }

    pub(crate) fn clear_hooks(&self) {
        let hooks = mem::take(&mut self.0.lock().hooks);
        drop(hooks);
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.0.lock().is_cancelled
    }

    /// Registers `hook` to run on cancellation, or runs it at once if the request is already cancelled. It may also run
    /// after the request has been replied to.
    pub fn on_cancel(&self, hook: CancelCallback) {
        let mut state = self.0.lock();
        if state.is_cancelled {
            drop(state);
            return hook();
        }
        state.hooks.push(hook);
    }
}
