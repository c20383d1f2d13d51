//! A stream of inferences: replies in the order of their requests, apart from those of decoupled models.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use nereid_backend::ResponseReceipt;
use nereid_engine::Engine;
use nereid_status::name_options;
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tonic::{Code, Status, Streaming};

use crate::infer::CancelOnDrop;
use crate::server::ShutdownSignal;
use crate::{closing, to_status, too_large};

/// A stream is not read while it has this many unanswered requests, or `MAX_UNANSWERED_BYTES` of them, so that a slow
/// reader costs bounded memory.
const MAX_UNANSWERED: usize = 1024;
const MAX_UNANSWERED_BYTES: usize = 64 << 20;

/// How long finished replies may wait behind an earlier request while other calls need their memory. Backpressure
/// delays that request for less than this.
const MAX_WAIT_IN_ORDER: Duration = Duration::from_secs(3);

/// What happened to one request of a stream.
pub(crate) enum StreamReplyEvent<R> {
    /// The request's model is decoupled, so its replies need not keep the order of the requests.
    Unordered,
    /// One of a decoupled model's responses, with the receipt that gives the model backpressure.
    Part(R, ResponseReceipt),
    /// The request's final outcome. An error ends the whole stream.
    Ended(Result<R, Status>),
    /// Like `Ended`, with an empty reply that is not sent if the model is decoupled.
    EndedEmpty(R),
}

/// Sends the events of one request to its stream.
#[derive(Clone)]
pub(crate) struct ReplyEventSender<R> {
    serial: u64,
    events: mpsc::UnboundedSender<(u64, StreamReplyEvent<R>)>,
}

impl<R> ReplyEventSender<R> {
    pub(crate) fn post(&self, event: StreamReplyEvent<R>) {
        // Sending fails only if the stream has ended, and then nobody needs the event.
        drop(self.events.send((self.serial, event)));
    }
}

/// A request of a stream whose final reply has not been sent.
struct PendingRequest<R> {
    is_ordered: bool,
    /// The encoded size of the request, or of its reply once that has come.
    bytes: usize,
    outcome: Option<Result<R, Status>>,
    _call: CancelOnDrop,
}

/// The state of one bidirectional inference stream. `Q` is its request type, and `R` its reply type.
struct InferStream<Q, R, S> {
    engine: Arc<Engine>,
    shutdown: ShutdownSignal,
    requests: Streaming<Q>,
    submit: S,
    /// Set once no more requests will be read: the status that ends the stream after the pending replies.
    end: Option<Result<(), Status>>,
    unanswered: BTreeMap<u64, PendingRequest<R>>,
    bytes: usize,
    last_serial: u64,
    report: mpsc::UnboundedSender<(u64, StreamReplyEvent<R>)>,
    events: mpsc::UnboundedReceiver<(u64, StreamReplyEvent<R>)>,
}

/// Serves a stream of requests, and returns the stream of replies. `submit` hands one request to the engine.
pub(crate) fn serve<Q: Message + 'static, R: Message + 'static>(
    engine: Arc<Engine>,
    requests: Streaming<Q>,
    shutdown: ShutdownSignal,
    submit: impl Fn(Q, ReplyEventSender<R>) -> CancelOnDrop + Send + 'static,
) -> BoxStream<'static, Result<R, Status>> {
    let (report, events) = mpsc::unbounded_channel();
    let unanswered = BTreeMap::new();
    let state = InferStream {
        engine,
        shutdown,
        requests,
        submit,
        end: None,
        unanswered,
        bytes: 0,
        last_serial: 0,
        report,
        events,
    };
    stream::unfold(state, |mut state| async { Some((state.next().await?, state)) }).boxed()
}

impl<Q: Message, R: Message, S: Fn(Q, ReplyEventSender<R>) -> CancelOnDrop> InferStream<Q, R, S> {
    /// Waits for the next reply. It is polled only when the connection can send, which gives a decoupled model
    /// backpressure.
    async fn next(&mut self) -> Option<Result<R, Status>> {
        let mut next_check = None;
        loop {
            let first = self.unanswered.iter().find(|(_, request)| request.is_ordered);
            if let Some((&serial, PendingRequest { outcome: Some(_), .. })) = first {
                return self.conclude(serial);
            }
            if self.unanswered.is_empty() && self.end.is_some() {
                return self.end.replace(Ok(()))?.err().map(Err);
            }
            let has_capacity = self.unanswered.len() < MAX_UNANSWERED && self.bytes < MAX_UNANSWERED_BYTES;
            let holds_much = self.engine.shared.responses.is_large_share(self.bytes);
            let check = holds_much.then(|| *next_check.get_or_insert_with(|| Instant::now() + MAX_WAIT_IN_ORDER));
            tokio::select! {
                biased;
                () = async { sleep_until(check.unwrap_or_else(Instant::now)).await }, if check.is_some() => {
                    next_check = None;
                    if let Some(refusal) = self.fail_if_holding_needed_memory() {
                        return Some(Err(refusal));
                    }
                }
                Some((serial, event)) = self.events.recv() => {
                    if let Some(reply) = self.take(serial, event) {
                        return Some(reply);
                    }
                }
                // An open stream would hold up a shutdown.
                () = self.shutdown.clone().begun(), if self.end.is_none() => self.end = Some(Err(to_status(closing()))),
                read = self.requests.message(), if has_capacity && self.end.is_none() => match read {
                    Ok(Some(request)) => self.start(request),
                    Ok(None) => self.end = Some(Ok(())),
                    Err(status) => match too_large(&status, &self.engine) {
                        Some(refusal) => self.end = Some(Err(refusal)),
                        // These errors reject one message. The requests before it still get their replies.
                        None if matches!(status.code(), Code::Unavailable | Code::DeadlineExceeded | Code::InvalidArgument) => {
                            self.end = Some(Err(status));
                        }
                        None => return Some(Err(status)),
                    },
                },
            }
        }
    }

    /// Fails the stream if its finished replies wait behind an earlier request, and hold memory that other calls need.
    /// The client cannot free that memory by reading.
    fn fail_if_holding_needed_memory(&mut self) -> Option<Status> {
        let responses = &self.engine.shared.responses;
        let answered = self.unanswered.values().filter(|request| request.outcome.is_some());
        if !responses.is_large_share(answered.map(|request| request.bytes).sum()) || !responses.is_contended() {
            return None;
        }
        self.unanswered.clear();
        let problem = "responses waited for an earlier one on their stream while others needed their memory";
        let fix = name_options("send fewer requests ahead, or raise --max-total-response-byte-size");
        Some(Status::unavailable(format!("{problem}; {fix}")))
    }

    fn start(&mut self, request: Q) {
        self.last_serial += 1;
        let serial = self.last_serial;
        let bytes = request.encoded_len();
        let _call = (self.submit)(request, ReplyEventSender { serial, events: self.report.clone() });
        self.bytes += bytes;
        self.unanswered.insert(serial, PendingRequest { is_ordered: true, bytes, outcome: None, _call });
    }

    /// Applies an event to its request. Returns a reply if one can be sent at once, regardless of order.
    fn take(&mut self, serial: u64, event: StreamReplyEvent<R>) -> Option<Result<R, Status>> {
        let request = self.unanswered.get_mut(&serial)?;
        request.outcome = match event {
            StreamReplyEvent::Unordered => {
                request.is_ordered = false;
                return None;
            }
            StreamReplyEvent::Part(reply, _receipt) => return Some(Ok(reply)),
            StreamReplyEvent::Ended(outcome) => Some(outcome),
            StreamReplyEvent::EndedEmpty(reply) => request.is_ordered.then_some(Ok(reply)),
        };
        let bytes = request.outcome.iter().flatten().map(Message::encoded_len).sum();
        self.bytes = self.bytes - request.bytes + bytes;
        request.bytes = bytes;
        if request.is_ordered { None } else { self.conclude(serial) }
    }

    fn conclude(&mut self, serial: u64) -> Option<Result<R, Status>> {
        let PendingRequest { bytes, outcome, .. } = self.unanswered.remove(&serial)?;
        self.bytes -= bytes;
        outcome
    }
}
