//! What lets an operator find one call again: its id, its timing and its line in the request log.

use std::time::Instant;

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
    id: String,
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
        let text = |name: HeaderName| Some(String::from(headers.get(name)?.to_str().ok()?));
        let sent = text(REQUEST_ID).filter(|id| (1..=MAX_ID_BYTES).contains(&id.len()));
        let origin = CallOrigin {
            id: sent.unwrap_or_else(|| format!("{:016x}", fastrand::u64(..))),
            traceparent: text(const { HeaderName::from_static("traceparent") }),
            tracestate: text(const { HeaderName::from_static("tracestate") }),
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
        let timing = self.stages.map(|QueueAndCompute { queue, compute }| {
            let [queue, compute] = [queue, compute].map(|time| time.as_micros() as u64);
            let [queue_ms, compute_ms] = [queue / 1000, compute / 1000];
            format!("queue;dur={queue_ms}.{:03}, compute;dur={compute_ms}.{:03}", queue % 1000, compute % 1000)
        });
        for (name, text) in [(REQUEST_ID, Some(self.origin.id)), (SERVER_TIMING, timing)] {
            let Some(Ok(mut value)) = text.map(HeaderValue::try_from) else { continue };
            // No value comes twice, so it must not push the useful entries out of HPACK's table.
            value.set_sensitive(true);
            headers.insert(name, value);
        }
    }
}
