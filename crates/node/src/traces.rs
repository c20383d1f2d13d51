//! Single requests for the operator: their traces, the request log, and the recent slow and failed ones.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use napi::bindgen_prelude::BigInt;
use napi::bindgen_prelude::Uint8Array;
use napi_derive::napi;
use nereid_engine::{HTTP_PROTOCOL, RequestLogEntry, RequestTargetAndOrigin, RequestTrace, Span, TraceSamplingRates};
use nereid_wire::{ExecutionTimings, QueueAndCompute};

use crate::failure::Failure;
use crate::handle::EngineHandle;

#[napi(object, object_from_js = false)]
pub struct TraceRecord {
    /// The `X-Request-Id` of the call that made the request. Empty for a library call.
    pub call_id: String,
    /// The `id` in the request itself.
    pub request_id: String,
    pub protocol: &'static str,
    pub traceparent: Option<String>,
    pub tracestate: Option<String>,
    /// The request's own span, and then those of its steps. A parent comes before its children.
    pub spans: Vec<SpanRecord>,
}

/// One model's part in a request. All times are in nanoseconds since the epoch.
#[napi(object, object_from_js = false)]
pub struct SpanRecord {
    /// For a step, the position of its ensemble's span.
    pub parent: Option<u32>,
    pub model_name: String,
    /// Absent if the request reached no version.
    pub model_version: Option<String>,
    pub start: BigInt,
    pub end: BigInt,
    /// Whether the step was still running when the request ended, which is then its `end`.
    pub is_unfinished: bool,
    /// The times of the model's execution. Absent after a failure or a cache hit. For an ensemble they are sums.
    pub run: Option<RunTimestamps>,
    pub error: Option<Failure>,
}

#[napi(object, object_from_js = false)]
pub struct RunTimestamps {
    pub queue_start: BigInt,
    pub compute_start: BigInt,
    pub input_end: BigInt,
    pub output_start: BigInt,
    pub compute_end: BigInt,
    pub batch_rows: u32,
}

impl From<RequestTrace> for TraceRecord {
    fn from(trace: RequestTrace) -> Self {
        let RequestTrace { call_id, request_id, protocol, traceparent, tracestate, span, steps, .. } = trace;
        let began = span.began;
        let request_end = began + span.duration.unwrap_or_default();
        let start = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().saturating_sub(began.elapsed());
        let convert = |span: Span, parent: Option<u32>| {
            let end = span.duration.map_or(request_end, |duration| span.began + duration);
            let at = |time: Instant| BigInt::from((start + (time.min(end) - began)).as_nanos() as u64);
            let convert_run = |run: ExecutionTimings| RunTimestamps {
                queue_start: at(run.queued),
                compute_start: at(run.started),
                input_end: at(run.started + run.input),
                output_start: at(run.started + run.input + run.infer),
                compute_end: at(run.started + run.input + run.infer + run.output),
                batch_rows: run.batch_rows as u32,
            };
            SpanRecord {
                parent,
                model_name: span.model_name.to_string(),
                model_version: span.model_version.map(|version| version.to_string()),
                start: at(span.began),
                end: at(end),
                is_unfinished: span.duration.is_none(),
                run: span.run.map(convert_run),
                error: span.error.map(Failure::from),
            }
        };
        let mut spans = vec![convert(span, None)];
        for step in steps {
            let parent = step.parent.map_or(0, |position| position as u32 + 1);
            spans.push(convert(step, Some(parent)));
        }
        Self { call_id: call_id.into(), request_id, protocol, traceparent, tracestate, spans }
    }
}

/// What the request log says of one HTTP call.
#[napi(object, object_to_js = false)]
pub struct HttpCallSummary {
    pub id: String,
    /// The method and the path.
    pub call: String,
    pub status: String,
    pub model: Option<String>,
    pub version: Option<String>,
    pub total_ms: f64,
    pub queue_ms: Option<f64>,
    pub compute_ms: Option<f64>,
    pub error: Option<String>,
}

#[napi]
impl EngineHandle {
    /// Sets how often requests are traced: one in `rate`, by default and for named models. With `followsCallers`, a
    /// request's `traceparent` decides.
    #[napi(catch_unwind)]
    pub fn set_trace_sampling(
        &self,
        rate: Option<f64>,
        rates_by_model: Vec<(String, Option<f64>)>,
        follows_callers: bool,
    ) {
        let whole = |rate: Option<f64>| rate.map(|rate| rate as u64);
        let rates_by_model: HashMap<_, _> =
            rates_by_model.into_iter().map(|(name, rate)| (name, whole(rate))).collect();
        if let Ok(engine) = self.engine() {
            engine.tracer.configure(TraceSamplingRates { rate: whole(rate), rates_by_model, follows_callers });
        }
    }

    /// The recent slow and failed requests, the latest first.
    #[napi(catch_unwind)]
    pub fn recent_requests(&self) -> Vec<TraceRecord> {
        let recent = self.engine().ok().and_then(|engine| engine.shared.recent_requests.as_ref());
        recent.iter().flat_map(|recent| recent.list()).map(TraceRecord::from).collect()
    }

    /// Keeps, among the recent failures, an HTTP inference call that was refused before it made a request.
    #[napi(catch_unwind)]
    pub fn report_refusal(&self, call_id: String, model: String, failure: Failure) {
        let target =
            RequestTargetAndOrigin { model, call_id: call_id.into(), protocol: HTTP_PROTOCOL, ..Default::default() };
        if let Ok(engine) = self.engine() {
            engine.report_refusal(target, Instant::now(), &failure.into());
        }
    }

    /// One byte, which is 1 while the request log is on, whichever thread switched it. Do not write to it.
    #[napi(catch_unwind)]
    pub fn request_log_flag(&self) -> Uint8Array {
        let flag = self.engine().map(|engine| engine.shared.request_log.flag()).unwrap_or_default();
        // SAFETY: the finalizer keeps the byte alive, and a read of one byte cannot be torn.
        unsafe { Uint8Array::with_external_data(flag.as_ptr().cast(), 1, move |_, _| drop(flag)) }
    }

    #[napi(catch_unwind)]
    pub fn switch_request_log(&self, is_on: bool) {
        self.engine().iter().for_each(|engine| engine.shared.request_log.switch(is_on));
    }

    #[napi(catch_unwind)]
    pub fn log_http_call(&self, call: HttpCallSummary) {
        let Ok(engine) = self.engine() else { return };
        let time = |ms: f64| Duration::try_from_secs_f64(ms / 1000.0).unwrap_or_default();
        let stages = call.queue_ms.zip(call.compute_ms);
        engine.shared.request_log.write(&RequestLogEntry {
            call_id: &call.id,
            request_id: "",
            protocol: HTTP_PROTOCOL,
            call: &call.call,
            status: &call.status,
            model: &call.model.unwrap_or_default(),
            version: &call.version.unwrap_or_default(),
            total: time(call.total_ms),
            stages: stages.map(|(queue, compute)| QueueAndCompute { queue: time(queue), compute: time(compute) }),
            error: &call.error.unwrap_or_default(),
        });
    }
}
