//! What lets an operator find one call again: its id, its timing and its line in the request log.

use std::time::Instant;

use bytes::Bytes;
use compact_str::CompactString;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};
use nereid_engine::{RequestLog, RequestLogEntry, RequestTargetAndOrigin};
use nereid_wire::QueueAndCompute;
use tonic::Status;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const SERVER_TIMING: HeaderName = HeaderName::from_static("server-timing");
const PROTOCOL: &str = "grpc";

/// A caller's id that is longer than this is replaced, as it is over HTTP.
const MAX_ID_BYTES: usize = 200;

/// A call's id and trace context, which each of its inference requests takes on.
#[derive(Clone)]
pub(crate) struct CallOrigin {
    id: CompactString,
    traceparent: Option<String>,
    tracestate: Option<String>,
}

impl CallOrigin {
    pub(crate) fn target(&self, model: String, version: Option<String>) -> RequestTargetAndOrigin {
        let Self { id: call_id, traceparent, tracestate } = self.clone();
        RequestTargetAndOrigin {
            model,
            version,
            traffic_draw: None,
            protocol: PROTOCOL,
            call_id,
            traceparent,
            tracestate,
        }
    }
}

pub(crate) struct CallRecord {
    pub(crate) origin: CallOrigin,
    arrived: Instant,
    /// Set once a unary inference has reached the engine, which then logs it with its model.
    pub(crate) is_submitted: bool,
    pub(crate) stages: Option<QueueAndCompute>,
}

impl CallRecord {
    pub(crate) fn begin(headers: &HeaderMap) -> Self {
        let text = |name: HeaderName| headers.get(name)?.to_str().ok();
        let sent = text(REQUEST_ID).filter(|id| (1..=MAX_ID_BYTES).contains(&id.len()));
        let origin = CallOrigin {
            id: sent.map_or_else(random_id, CompactString::from),
            traceparent: text(const { HeaderName::from_static("traceparent") }).map(String::from),
            tracestate: text(const { HeaderName::from_static("tracestate") }).map(String::from),
        };
        Self { origin, arrived: Instant::now(), is_submitted: false, stages: None }
    }

    /// Logs the call. A stream is logged when it opens, and each of its inferences when that ends.
    pub(crate) fn log(&self, log: &RequestLog, head: &Parts, failure: Option<&Status>) {
        if !log.is_on() || self.is_submitted {
            return;
        }
        log.write(&RequestLogEntry {
            call_id: &self.origin.id,
            protocol: PROTOCOL,
            call: head.uri.path(),
            status: &failure.map_or("OK".into(), |status| format!("{:?}", status.code())),
            total: self.arrived.elapsed(),
            error: failure.map_or("", Status::message),
            ..RequestLogEntry::default()
        });
    }

    pub(crate) fn add_headers(self, headers: &mut HeaderMap) {
        let mut add = |name, text: Vec<u8>| {
            let mut value = HeaderValue::from_maybe_shared(Bytes::from(text)).expect("both values are printable ASCII");
            // No value comes twice, so it must not push the useful entries out of HPACK's table.
            value.set_sensitive(true);
            headers.insert(name, value);
        };
        add(REQUEST_ID, self.origin.id.as_bytes().into());
        if let Some(stages) = self.stages {
            let mut text = Vec::with_capacity(QueueAndCompute::HEADER_BYTES);
            stages.write_header(&mut text);
            add(SERVER_TIMING, text);
        }
    }
}

/// Makes 16 hexadecimal digits. `format!` would be a measurable part of a small call.
fn random_id() -> CompactString {
    let bits = fastrand::u64(..);
    let digits: [u8; 16] = std::array::from_fn(|index| b"0123456789abcdef"[(bits >> (4 * index)) as usize % 16]);
    CompactString::from_utf8(digits).expect("digits are ASCII")
}
