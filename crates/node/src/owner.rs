//! What the engine sends to its owner, the thread that created it: the log, traces, and calls for it to answer.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use napi_derive::napi;
use nereid_backend::{LogCallback, LogSeverity};
use nereid_engine::{ControlPlane, ControlReplyCallback, RequestTrace};
use nereid_status::{Error, Result};
use nereid_tensor::Bytes;

use crate::failure::Failure;
use crate::handle::EngineHandle;
use crate::outbox::JsResultQueue;
use crate::ticket::AsyncCallTicket;
use crate::traces::TraceRecord;
use crate::values::BytesLentToJs;

/// The reserved ticket under which `LogMessage`s are delivered.
#[napi]
pub const LOG_TICKET: u32 = 0;
/// The reserved ticket under which `ControlPlaneCall`s are delivered.
#[napi]
pub const OWNER_CALL_TICKET: u32 = 1;
/// The reserved ticket under which `TraceRecord`s are delivered. Higher tickets are for the handle's own calls.
#[napi]
pub const TRACE_TICKET: u32 = 2;

#[napi(object, object_from_js = false)]
pub struct LogMessage {
    #[napi(ts_type = "'debug' | 'info' | 'warn' | 'error'")]
    pub level: &'static str,
    pub text: String,
}

/// Log lines are dropped while this many results wait for the owner, so that a blocked log cannot fill the memory.
const MAX_LOG_BACKLOG: usize = 100_000;

pub(crate) fn log(outbox: Arc<JsResultQueue>) -> LogCallback {
    let dropped = AtomicU64::new(0);
    Arc::new(move |level, text| {
        let level = match level {
            LogSeverity::Verbose => "debug",
            LogSeverity::Info => "info",
            LogSeverity::Warning => "warn",
            LogSeverity::Error => "error",
        };
        if outbox.len() < MAX_LOG_BACKLOG {
            let skipped = dropped.swap(0, Relaxed);
            if skipped > 0 {
                let text =
                    format!("{skipped} lines were left out of the log, since they came faster than it is written");
                outbox.post(LOG_TICKET, Ok(LogMessage { level: "warn", text }));
            }
            outbox.post(LOG_TICKET, Ok(LogMessage { level, text: text.into() }));
        } else {
            dropped.fetch_add(1, Relaxed);
        }
    })
}

/// Forwards the engine's control calls and traces to the owner's outbox.
pub(crate) struct ControlPlaneForwarder(pub(crate) Arc<JsResultQueue>);

impl ControlPlane for ControlPlaneForwarder {
    fn ask_with(
        &self,
        method: &str,
        arguments: String,
        attachments: Vec<(String, Bytes)>,
        answer: ControlReplyCallback,
    ) {
        self.0.post(
            OWNER_CALL_TICKET,
            Ok(ControlPlaneCall {
                method: method.into(),
                arguments,
                attachments,
                text: BTreeMap::new(),
                answer: Some(answer),
            }),
        );
    }

    fn load_on_demand(&self, model: &str, answer: ControlReplyCallback) {
        self.ask("demand", serde_json::json!([model]).to_string(), answer);
    }

    fn replace_hung(&self, model: &str) {
        self.ask("replaceHung", serde_json::json!([model]).to_string(), Box::new(drop));
    }

    fn record(&self, trace: RequestTrace) {
        self.0.post(TRACE_TICKET, Ok(TraceRecord::from(trace)));
    }
}

/// A call, such as a load, that another thread asks the owner to make. If it is dropped unanswered it fails, so that
/// nobody waits for an owner that has gone.
#[napi]
#[derive(Default)]
pub struct ControlPlaneCall {
    #[napi(readonly)]
    pub method: String,
    arguments: String,
    attachments: Vec<(String, Bytes)>,
    /// The pieces of an answer that is a long text, by section.
    text: BTreeMap<u32, Vec<String>>,
    answer: Option<ControlReplyCallback>,
}

#[napi]
impl ControlPlaneCall {
    /// Takes the call's arguments, as JSON. Later calls get an empty string.
    #[napi(catch_unwind)]
    pub fn take_arguments(&mut self) -> String {
        mem::take(&mut self.arguments)
    }

    /// Takes the call's binary arguments. Each buffer is lent, so `release` it once it has been read.
    #[napi(catch_unwind, ts_return_type = "[string, ArrayBuffer][]")]
    pub fn take_attachments(&mut self) -> Vec<(String, BytesLentToJs)> {
        self.attachments.drain(..).map(|(name, bytes)| (name, BytesLentToJs(bytes))).collect()
    }

    #[napi(catch_unwind)]
    pub fn answer(&mut self, json: String) {
        self.settle(Ok(json));
    }

    /// Adds to the end of one section of the text that `answerWithText` sends. The text stays out of JavaScript's heap,
    /// where megabytes would lengthen the garbage collector's pauses.
    #[napi(catch_unwind)]
    pub fn add_text(&mut self, section: u32, text: String) {
        self.text.entry(section).or_default().push(text);
    }

    #[napi(catch_unwind)]
    pub fn fail(&mut self, failure: Failure) {
        self.settle(Err(failure.into()));
    }

    fn settle(&mut self, reply: Result<String>) {
        if let Some(answer) = self.answer.take() {
            answer(reply);
        }
    }
}

impl Drop for ControlPlaneCall {
    fn drop(&mut self) {
        self.settle(Err(Error::unavailable("the server is closed")));
    }
}

#[napi]
impl EngineHandle {
    /// Calls a method of the thread that created the engine, from any thread. Arguments and result are JSON.
    #[napi(catch_unwind)]
    pub fn ask_owner(&mut self, method: String, json: String) -> AsyncCallTicket<String> {
        self.begin(|engine, reply| {
            engine.control_plane.ask(&method, json, Box::new(move |answer| reply.send(answer)));
            Ok(None)
        })
    }

    /// Like `askOwner`, for a method without arguments whose answer is a long text. The result is its UTF-8.
    #[napi(catch_unwind, ts_return_type = "AsyncCallTicket<ArrayBuffer>")]
    pub fn ask_owner_for_text(&mut self, method: String) -> AsyncCallTicket<BytesLentToJs> {
        self.begin(|engine, reply| {
            let lend = |text: String| BytesLentToJs(text.into_bytes().into());
            engine.control_plane.ask(&method, "[]".into(), Box::new(move |answer| reply.send(answer.map(lend))));
            Ok(None)
        })
    }

    /// Answers a call with the sections that were added to it, in the order of their numbers.
    #[napi(catch_unwind)]
    pub fn answer_with_text(&mut self, call: &mut ControlPlaneCall) -> AsyncCallTicket<()> {
        let mut call = mem::take(call);
        self.spawn(move |_| {
            let pieces: Vec<String> = mem::take(&mut call.text).into_values().flatten().collect();
            call.settle(Ok(pieces.concat()));
            Ok(())
        })
    }
}
