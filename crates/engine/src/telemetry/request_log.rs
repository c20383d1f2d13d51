//! The request log: one line of `key=value` pairs for each call, while it is switched on.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nereid_backend::{LogCallback, LogSeverity};
use nereid_wire::QueueAndCompute;

use crate::RequestTrace;

/// The most characters of one value, since callers choose most of them.
const MAX_VALUE_CHARS: usize = 500;

pub struct RequestLog {
    is_on: Arc<AtomicBool>,
    log: LogCallback,
}

/// What the log says of one call. A text that is empty is left out.
#[derive(Default)]
pub struct RequestLogEntry<'a> {
    /// The call's `X-Request-Id`.
    pub call_id: &'a str,
    /// The `id` in an inference request.
    pub request_id: &'a str,
    pub protocol: &'a str,
    /// The HTTP method and path, or the gRPC method.
    pub call: &'a str,
    pub status: &'a str,
    pub model: &'a str,
    pub version: &'a str,
    pub total: Duration,
    pub stages: Option<QueueAndCompute>,
    pub error: &'a str,
}

impl RequestLog {
    pub(crate) fn new(log: LogCallback) -> Self {
        Self { is_on: Arc::default(), log }
    }

    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// The switch itself, for a reader that cannot afford a call for each request.
    pub fn flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.is_on)
    }

    pub fn switch(&self, is_on: bool) {
        self.is_on.store(is_on, Relaxed);
    }

    pub fn write(&self, entry: &RequestLogEntry) {
        (self.log)(LogSeverity::Info, &entry.to_line());
    }

    pub(crate) fn write_trace(&self, RequestTrace { call_id, request_id, protocol, span, .. }: &RequestTrace) {
        self.write(&RequestLogEntry {
            call_id,
            request_id,
            protocol,
            call: "infer",
            status: span.error.as_ref().map_or("OK", |error| error.code.name()),
            model: &span.model_name,
            version: &span.model_version.map(|version| version.to_string()).unwrap_or_default(),
            total: span.duration.unwrap_or_default(),
            stages: span.run.map(QueueAndCompute::from),
            error: &span.error.as_ref().map(ToString::to_string).unwrap_or_default(),
        });
    }
}

impl RequestLogEntry<'_> {
    fn to_line(&self) -> String {
        let milliseconds = |time: Option<Duration>| time.map(|it| format!("{:.3}", it.as_secs_f64() * 1e3));
        let fields = [
            ("id", self.call_id),
            ("request_id", self.request_id),
            ("protocol", self.protocol),
            ("call", self.call),
            ("status", self.status),
            ("model", self.model),
            ("version", self.version),
            ("total_ms", &milliseconds(Some(self.total)).unwrap_or_default()),
            ("queue_ms", &milliseconds(self.stages.map(|it| it.queue)).unwrap_or_default()),
            ("compute_ms", &milliseconds(self.stages.map(|it| it.compute)).unwrap_or_default()),
            ("error", self.error),
        ];
        let mut line = String::from("request");
        for (key, value) in fields.into_iter().filter(|(_, value)| !value.is_empty()) {
            let value = format!("{value:.MAX_VALUE_CHARS$}");
            // Quoting keeps a caller's text from forging a field or a line.
            let is_plain = value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:".contains(&byte));
            _ = if is_plain { write!(line, " {key}={value}") } else { write!(line, " {key}={value:?}") };
        }
        line
    }
}
