//! How a slow call's result finds its way back to JavaScript, with its type.

use std::marker::PhantomData;
use std::sync::Arc;

use napi::bindgen_prelude::ToNapiValue;
use napi::sys;
use nereid_backend::ResponseReceipt;
use nereid_status::Result;

use crate::outbox::{DeliveryKind, JsResultQueue};

/// A value that any thread can hand to JavaScript.
pub(crate) trait SendableToJs: ToNapiValue + Send + 'static {}

impl<T: ToNapiValue + Send + 'static> SendableToJs for T {}

/// Identifies a call that will end with a `T` or a failure, and may stream `Part`s before that.
///
/// JavaScript gets a number, which `binding-header.d.ts` brands with the same types. A ticket comes only from the
/// [`TicketResultSender`] that sends its result, so the declared type cannot differ from what is sent.
pub struct AsyncCallTicket<T, Part = ()> {
    pub(crate) id: u32,
    types: PhantomData<fn() -> (T, Part)>,
}

impl<T, Part> Clone for AsyncCallTicket<T, Part> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, Part> Copy for AsyncCallTicket<T, Part> {}

impl<T, Part> ToNapiValue for AsyncCallTicket<T, Part> {
    unsafe fn to_napi_value(env: sys::napi_env, ticket: Self) -> napi::Result<sys::napi_value> {
        // SAFETY: the caller's environment is passed on as it came.
        unsafe { u32::to_napi_value(env, ticket.id) }
    }
}

/// Sends one ticket's result, from any thread.
pub(crate) struct TicketResultSender<T, Part = ()> {
    outbox: Arc<JsResultQueue>,
    ticket: AsyncCallTicket<T, Part>,
}

impl<T, Part> Clone for TicketResultSender<T, Part> {
    fn clone(&self) -> Self {
        Self { outbox: Arc::clone(&self.outbox), ticket: self.ticket }
    }
}

impl<T: SendableToJs, Part: SendableToJs> TicketResultSender<T, Part> {
    pub(crate) fn new(outbox: Arc<JsResultQueue>, id: u32) -> Self {
        Self { outbox, ticket: AsyncCallTicket { id, types: PhantomData } }
    }

    pub(crate) fn ticket(&self) -> AsyncCallTicket<T, Part> {
        self.ticket
    }

    /// Sends the final result.
    pub(crate) fn send(self, result: Result<T>) {
        self.outbox.post(self.ticket.id, result);
    }

    /// Sends one part of a stream. An error ends the ticket and cancels its request. The receipt is kept until
    /// JavaScript acknowledges the part, which gives backpressure.
    pub(crate) fn send_part(&self, result: Result<Part>, receipt: Option<ResponseReceipt>) {
        self.outbox.deliver(self.ticket.id, DeliveryKind::Part, result, receipt);
    }
}
