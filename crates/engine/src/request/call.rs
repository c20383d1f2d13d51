//! What ties a request to whoever waits for it.

use std::mem;
use std::sync::Arc;

use nereid_backend::{Hook, Receipt};
use nereid_status::Result;
use nereid_wire::Response;
use parking_lot::Mutex;

use crate::Hold;

/// Gets a request's one outcome, on any thread and with no lock held. It should be quick: an instance may be waiting.
pub type Responder = Box<dyn FnOnce(Result<Response>) + Send>;

/// Gets each response of a decoupled model that comes before its outcome. It keeps the receipt until the response has
/// left the server.
pub type Parts = Box<dyn FnMut(Response, Receipt) + Send>;

pub struct Caller {
    pub responder: Responder,
    /// Set if the model is decoupled.
    pub parts: Option<Parts>,
    pub call: Call,
    pub traceparent: Option<String>,
    /// Its place within the bounds on waiting requests. Without one it is not counted.
    pub(crate) hold: Option<Hold>,
}

impl Caller {
    pub fn new(responder: impl FnOnce(Result<Response>) + Send + 'static) -> Self {
        Self { responder: Box::new(responder), parts: None, call: Call::default(), traceparent: None, hold: None }
    }

    pub(crate) fn reply(self, outcome: Result<Response>) {
        // First, or a caller who sends again at once would find its own last request in the way.
        drop(self.hold);
        // Some front ends cancel every call as they let go of it.
        let hooks = mem::take(&mut self.call.0.lock().hooks);
        drop(hooks);
        (self.responder)(outcome);
    }
}

/// A request that its caller may still cancel.
#[derive(Clone, Default)]
pub struct Call(Arc<Mutex<CallState>>);

#[derive(Default)]
struct CallState {
    is_cancelled: bool,
    hooks: Vec<Hook>,
}

impl Call {
    /// Keeps the request from running if it has not started, and else tells a model that listens. It is still
    /// replied to, perhaps on this thread.
    pub fn cancel(&self) {
        let state = mem::replace(&mut *self.0.lock(), CallState { is_cancelled: true, hooks: Vec::new() });
        state.hooks.into_iter().for_each(|hook| hook());
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.0.lock().is_cancelled
    }

    /// `hook` runs at once if the call is cancelled already. It may also run after the request has been answered.
    pub fn on_cancel(&self, hook: Hook) {
        let mut state = self.0.lock();
        if state.is_cancelled {
            drop(state);
            return hook();
        }
        state.hooks.push(hook);
    }
}
