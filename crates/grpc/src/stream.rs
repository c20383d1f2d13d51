//! A stream of inferences: replies in the order of their requests, apart from those of decoupled models.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use nereid_backend::Receipt;
use nereid_engine::Engine;
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tonic::{Code, Status, Streaming};

use crate::infer::Leaving;
use crate::server::Closing;
use crate::{closing, to_status, too_large};

/// Beyond either, a stream is not read until its replies are, so a slow reader costs bounded memory.
const MAX_UNANSWERED: usize = 1024;
const MAX_UNANSWERED_BYTES: usize = 64 << 20;

/// How long replies whose room is needed may wait for an earlier one. Backpressure holds that back for less.
const MAX_WAIT_IN_ORDER: Duration = Duration::from_secs(3);

pub(crate) enum Event<R> {
    /// Its model is decoupled.
    Unordered,
    Part(R, Receipt),
    /// An error ends the stream.
    Ended(Result<R, Status>),
    /// As `Ended`, with a reply that is left out if the model is decoupled.
    EndedEmpty(R),
}

/// Tells the stream what becomes of one request.
#[derive(Clone)]
pub(crate) struct Reporter<R> {
    serial: u64,
    events: mpsc::UnboundedSender<(u64, Event<R>)>,
}

impl<R> Reporter<R> {
    pub(crate) fn post(&self, event: Event<R>) {
        // It fails if the caller has left.
        drop(self.events.send((self.serial, event)));
    }
}

struct Unanswered<R> {
    is_ordered: bool,
    /// Its own, and then its reply's.
    bytes: usize,
    outcome: Option<Result<R, Status>>,
    _call: Leaving,
}

struct Session<Q, R, S> {
    engine: Arc<Engine>,
    server: Closing,
    requests: Streaming<Q>,
    submit: S,
    /// Once nothing more will be read: how the stream ends, after the answers to what was.
    end: Option<Result<(), Status>>,
    unanswered: BTreeMap<u64, Unanswered<R>>,
    bytes: usize,
    last_serial: u64,
    report: mpsc::UnboundedSender<(u64, Event<R>)>,
    events: mpsc::UnboundedReceiver<(u64, Event<R>)>,
}

/// `submit` hands a request to the engine.
pub(crate) fn serve<Q: Message + 'static, R: Message + 'static>(
    engine: Arc<Engine>,
    requests: Streaming<Q>,
    server: Closing,
    submit: impl Fn(Q, Reporter<R>) -> Leaving + Send + 'static,
) -> BoxStream<'static, Result<R, Status>> {
    let (report, events) = mpsc::unbounded_channel();
    let unanswered = BTreeMap::new();
    let session =
        Session { engine, server, requests, submit, end: None, unanswered, bytes: 0, last_serial: 0, report, events };
    stream::unfold(session, |mut session| async { Some((session.next().await?, session)) }).boxed()
}

impl<Q: Message, R: Message, S: Fn(Q, Reporter<R>) -> Leaving> Session<Q, R, S> {
    /// It is asked only when the connection has room, which is what paces a decoupled model.
    async fn next(&mut self) -> Option<Result<R, Status>> {
        let mut next_check = None;
        loop {
            let first = self.unanswered.iter().find(|(_, request)| request.is_ordered);
            if let Some((&serial, Unanswered { outcome: Some(_), .. })) = first {
                return self.conclude(serial);
            }
            if self.unanswered.is_empty() && self.end.is_some() {
                return self.end.replace(Ok(()))?.err().map(Err);
            }
            let has_room = self.unanswered.len() < MAX_UNANSWERED && self.bytes < MAX_UNANSWERED_BYTES;
            let holds_much = self.engine.commons.responses.is_large_share(self.bytes);
            let check = holds_much.then(|| *next_check.get_or_insert_with(|| Instant::now() + MAX_WAIT_IN_ORDER));
            tokio::select! {
                biased;
                () = async { sleep_until(check.unwrap_or_else(Instant::now)).await }, if check.is_some() => {
                    next_check = None;
                    if let Some(refusal) = self.give_way() {
                        return Some(Err(refusal));
                    }
                }
                Some((serial, event)) = self.events.recv() => {
                    if let Some(reply) = self.take(serial, event) {
                        return Some(reply);
                    }
                }
                // An open stream would hold up a shutdown.
                () = self.server.clone().begun(), if self.end.is_none() => self.end = Some(Err(to_status(closing()))),
                read = self.requests.message(), if has_room && self.end.is_none() => match read {
                    Ok(Some(request)) => self.start(request),
                    Ok(None) => self.end = Some(Ok(())),
                    Err(status) => match too_large(&status, &self.engine) {
                        Some(refusal) => self.end = Some(Err(refusal)),
                        // These are refusals of one message. Those before it still get their answers.
                        None if matches!(status.code(), Code::Unavailable | Code::DeadlineExceeded | Code::InvalidArgument) => {
                            self.end = Some(Err(status));
                        }
                        None => return Some(Err(status)),
                    },
                },
            }
        }
    }

    /// Ends a stream whose replies wait for an earlier one, if others need their room. No reader can free it.
    fn give_way(&mut self) -> Option<Status> {
        let responses = &self.engine.commons.responses;
        let answered = self.unanswered.values().filter(|request| request.outcome.is_some());
        if !responses.is_large_share(answered.map(|request| request.bytes).sum()) || !responses.is_contended() {
            return None;
        }
        self.unanswered.clear();
        let problem = "responses waited for an earlier one on their stream while others needed their memory";
        let fix = "send fewer requests ahead, or raise --max-total-response-byte-size";
        Some(Status::unavailable(format!("{problem}; {fix}")))
    }

    fn start(&mut self, request: Q) {
        self.last_serial += 1;
        let (serial, bytes) = (self.last_serial, request.encoded_len());
        let _call = (self.submit)(request, Reporter { serial, events: self.report.clone() });
        self.bytes += bytes;
        self.unanswered.insert(serial, Unanswered { is_ordered: true, bytes, outcome: None, _call });
    }

    /// Gives a reply that need not wait its turn.
    fn take(&mut self, serial: u64, event: Event<R>) -> Option<Result<R, Status>> {
        let request = self.unanswered.get_mut(&serial)?;
        request.outcome = match event {
            Event::Unordered => {
                request.is_ordered = false;
                return None;
            }
            Event::Part(reply, _receipt) => return Some(Ok(reply)),
            Event::Ended(outcome) => Some(outcome),
            Event::EndedEmpty(reply) => request.is_ordered.then_some(Ok(reply)),
        };
        let bytes = request.outcome.iter().flatten().map(Message::encoded_len).sum();
        self.bytes = self.bytes - request.bytes + bytes;
        request.bytes = bytes;
        if request.is_ordered { None } else { self.conclude(serial) }
    }

    fn conclude(&mut self, serial: u64) -> Option<Result<R, Status>> {
        let Unanswered { bytes, outcome, .. } = self.unanswered.remove(&serial)?;
        self.bytes -= bytes;
        outcome
    }
}
