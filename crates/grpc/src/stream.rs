//! `ModelStreamInfer`: replies in the order of their requests, apart from those of decoupled models.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use nereid_backend::Receipt;
use nereid_engine::{Engine, Parts};
use nereid_status::Result;
use prost::Message;
use tokio::sync::mpsc;
use tonic::{Status, Streaming};

use crate::infer::{Leaving, start, text};
use crate::proto::{ModelInferRequest, ModelInferResponse, ModelStreamInferResponse};
use crate::server::Closing;
use crate::{closing, message, to_status, too_large};

/// Beyond either, a stream is not read until its replies are, so a slow reader costs bounded memory.
const MAX_UNANSWERED: usize = 1024;
const MAX_UNANSWERED_BYTES: usize = 64 << 20;

type Reply = Result<ModelStreamInferResponse, Status>;

enum Event {
    /// Its model is decoupled.
    Unordered,
    Part(ModelInferResponse, Receipt),
    Ended(Result<ModelInferResponse>),
}

struct Unanswered {
    id: String,
    model_name: String,
    wants_empty_final: bool,
    is_ordered: bool,
    /// Its own, and then its reply's.
    bytes: usize,
    outcome: Option<Result<ModelInferResponse>>,
    _call: Leaving,
}

struct Session {
    engine: Arc<Engine>,
    server: Closing,
    requests: Streaming<ModelInferRequest>,
    traceparent: Option<String>,
    ends_on_error: bool,
    /// Once nothing more will be read: how the stream ends, after the answers to what was.
    end: Option<Result<(), Status>>,
    unanswered: BTreeMap<u64, Unanswered>,
    bytes: usize,
    last_serial: u64,
    report: mpsc::UnboundedSender<(u64, Event)>,
    events: mpsc::UnboundedReceiver<(u64, Event)>,
}

pub(crate) fn serve(
    engine: Arc<Engine>,
    call: tonic::Request<Streaming<ModelInferRequest>>,
    server: Closing,
) -> BoxStream<'static, Reply> {
    let ((metadata, _, requests), (report, events)) = (call.into_parts(), mpsc::unbounded_channel());
    let session = Session {
        engine,
        server,
        requests,
        traceparent: text(&metadata, "traceparent"),
        ends_on_error: text(&metadata, "triton_grpc_error").is_some_and(|value| value == "true"),
        end: None,
        unanswered: BTreeMap::new(),
        bytes: 0,
        last_serial: 0,
        report,
        events,
    };
    let next = |mut session: Session| async { Some((session.next().await?, session)) };
    stream::unfold(session, next).boxed()
}

impl Session {
    /// tonic asks only when the connection has room, which is what paces a decoupled model.
    async fn next(&mut self) -> Option<Reply> {
        loop {
            let first = self.unanswered.iter().find(|(_, request)| request.is_ordered);
            if let Some((&serial, Unanswered { outcome: Some(_), .. })) = first {
                return self.conclude(serial);
            }
            if self.unanswered.is_empty() && self.end.is_some() {
                return self.end.replace(Ok(()))?.err().map(Err);
            }
            let has_room = self.unanswered.len() < MAX_UNANSWERED && self.bytes < MAX_UNANSWERED_BYTES;
            tokio::select! {
                biased;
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
                        None => return Some(Err(status)),
                    },
                },
            }
        }
    }

    fn start(&mut self, request: ModelInferRequest) {
        self.last_serial += 1;
        let (serial, report) = (self.last_serial, self.report.clone());
        // It fails if the caller has left.
        let post = move |event| drop(report.send((serial, event)));
        let post_part = post.clone();
        let parts = Box::new(move |shared: Vec<String>| -> Result<Parts> {
            post_part(Event::Unordered);
            Ok(Box::new(move |response, receipt| post_part(Event::Part(message::encode(response, &shared), receipt))))
        });
        let unanswered = Unanswered {
            id: request.id.clone(),
            model_name: request.model_name.clone(),
            wants_empty_final: message::wants_empty_final(&request),
            is_ordered: true,
            bytes: request.encoded_len(),
            outcome: None,
            _call: start(&self.engine, request, self.traceparent.clone(), parts, move |end| post(Event::Ended(end))),
        };
        self.bytes += unanswered.bytes;
        self.unanswered.insert(serial, unanswered);
    }

    /// Gives a reply that need not wait its turn.
    fn take(&mut self, serial: u64, event: Event) -> Option<Reply> {
        let request = self.unanswered.get_mut(&serial)?;
        match event {
            Event::Unordered => request.is_ordered = false,
            Event::Part(response, _receipt) => return Some(Ok(reply(request.id.clone(), response, false))),
            Event::Ended(outcome) => {
                let bytes = outcome.as_ref().map_or(0, Message::encoded_len);
                self.bytes = self.bytes - request.bytes + bytes;
                (request.bytes, request.outcome) = (bytes, Some(outcome));
                if !request.is_ordered {
                    return self.conclude(serial);
                }
            }
        }
        None
    }

    fn conclude(&mut self, serial: u64) -> Option<Reply> {
        let Unanswered { id, model_name, wants_empty_final, is_ordered, bytes, outcome, .. } =
            self.unanswered.remove(&serial)?;
        self.bytes -= bytes;
        match outcome? {
            Ok(last) if last.outputs.is_empty() && last.parameters.is_empty() && !is_ordered && !wants_empty_final => {
                None
            }
            Ok(last) => Some(Ok(reply(id, last, true))),
            Err(error) if self.ends_on_error => Some(Err(to_status(error))),
            Err(error) => {
                let about = reply(id, ModelInferResponse { model_name, ..ModelInferResponse::default() }, true);
                Some(Ok(ModelStreamInferResponse { error_message: error.message, ..about }))
            }
        }
    }
}

fn reply(id: String, mut response: ModelInferResponse, is_final: bool) -> ModelStreamInferResponse {
    message::mark_final(&mut response, is_final);
    ModelStreamInferResponse {
        error_message: String::new(),
        infer_response: Some(ModelInferResponse { id, ..response }),
    }
}
