//! The timeline of one request, with those of an ensemble's steps. Every request has one, since only at its end is it
//! known whether it was slow or failed.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use compact_str::CompactString;
use nereid_status::{Error, Result};
use nereid_wire::{ExecutionTimings, Response};
use parking_lot::Mutex;

use crate::{ControlPlane, Engine, EngineShared, ModelPlan, RequestTargetAndOrigin};

/// The most steps in a trace. A step that follows a decoupled one runs once for each of its responses.
const MAX_STEPS: usize = 1024;

/// The timings and outcome of one request.
#[derive(Clone)]
pub struct RequestTrace {
    /// The `X-Request-Id` of the call that made the request. Empty for a library call.
    pub call_id: CompactString,
    /// The `id` in the request itself.
    pub request_id: String,
    pub protocol: &'static str,
    /// The caller's W3C trace context.
    pub traceparent: Option<String>,
    pub tracestate: Option<String>,
    pub span: Span,
    /// The steps of an ensemble, and those of the ensembles in it, in the order in which they began.
    pub steps: Vec<Span>,
    /// Whether the request could not be decoded, so that its error may quote its data.
    pub is_malformed: bool,
}

/// One model's part in a request.
#[derive(Clone)]
pub struct Span {
    /// For a step of a nested ensemble, that ensemble's position among the trace's steps.
    pub parent: Option<usize>,
    pub model_name: Arc<str>,
    /// `None` if the request reached no version.
    pub model_version: Option<i64>,
    pub began: Instant,
    /// `None` for a step that was still running when its request ended.
    pub duration: Option<Duration>,
    pub run: Option<ExecutionTimings>,
    pub error: Option<Error>,
}

impl Span {
    fn new(model_name: Arc<str>, model_version: Option<i64>, began: Instant) -> Self {
        Self { parent: None, model_name, model_version, began, duration: None, run: None, error: None }
    }

    fn end(&mut self, outcome: Result<&Response, &Error>) {
        self.duration = Some(self.began.elapsed());
        self.run = outcome.ok().and_then(|response| response.run);
        self.error = outcome.err().cloned();
    }
}

impl RequestTrace {
    /// The trace of a request that failed before it reached a model.
    pub(crate) fn refused(target: RequestTargetAndOrigin, began: Instant, error: &Error) -> Self {
        let RequestTargetAndOrigin { model, call_id, protocol, traceparent, tracestate, .. } = target;
        let mut span = Span::new(format!("{model:.200}").into(), None, began);
        span.end(Err(error));
        let (request_id, steps) = Default::default();
        Self { call_id, request_id, protocol, traceparent, tracestate, span, steps, is_malformed: true }
    }
}

/// Where the steps of an ensemble add their spans to its request's trace. Clones share the spans.
#[derive(Clone)]
pub struct StepSpans {
    spans: Arc<Mutex<Vec<Span>>>,
    /// The position in `spans` of the ensemble, if it is itself a step.
    parent: Option<usize>,
}

/// The trace of a request in progress, or a step's part in one.
pub(crate) enum OpenTrace {
    Request(OpenRequestTrace),
    /// A step, whose own span is the `parent` of these.
    Step(StepSpans),
    /// A step beyond [`MAX_STEPS`].
    OmittedStep(StepSpans),
}

/// What is known of a [`RequestTrace`] before its end. It is kept small, since every request carries it between threads.
pub(crate) struct OpenRequestTrace {
    call_id: CompactString,
    /// `None` until the request is decoded.
    request_id: Option<String>,
    protocol: &'static str,
    model_name: Arc<str>,
    model_version: i64,
    began: Instant,
    steps: Option<Arc<Mutex<Vec<Span>>>>,
    /// Set if the trace is sampled.
    export: Option<Box<TraceExport>>,
}

struct TraceExport {
    exporter: Arc<dyn ControlPlane>,
    traceparent: Option<String>,
    tracestate: Option<String>,
}

impl OpenTrace {
    /// `ensemble` is given for a step, which joins its ensemble's trace.
    pub(crate) fn begin(
        engine: &Engine,
        plan: &ModelPlan,
        mut target: RequestTargetAndOrigin,
        began: Instant,
        ensemble: Option<&StepSpans>,
    ) -> Self {
        let model_name = Arc::clone(&plan.name);
        let Some(ensemble) = ensemble else {
            let is_sampled = engine.tracer.sample(&model_name, &mut target);
            let RequestTargetAndOrigin { call_id, protocol, traceparent, tracestate, .. } = target;
            let export = || TraceExport { exporter: Arc::clone(&engine.control_plane), traceparent, tracestate };
            let steps = plan.ensemble.steps.len();
            return Self::Request(OpenRequestTrace {
                call_id,
                request_id: None,
                protocol,
                model_name,
                model_version: plan.version,
                began,
                steps: (steps > 0).then(|| Arc::new(Mutex::new(Vec::with_capacity(steps)))),
                export: is_sampled.then(|| Box::new(export())),
            });
        };
        let mut spans = ensemble.spans.lock();
        if spans.len() == MAX_STEPS {
            return Self::OmittedStep(ensemble.clone());
        }
        spans.push(Span { parent: ensemble.parent, ..Span::new(model_name, Some(plan.version), began) });
        Self::Step(StepSpans { spans: Arc::clone(&ensemble.spans), parent: Some(spans.len() - 1) })
    }

    /// Records the `id` of the request, once it is decoded.
    pub(crate) fn set_request_id(&mut self, id: &str) {
        if let Self::Request(open) = self {
            open.request_id = Some(id.into());
        }
    }

    pub(crate) fn set_version(&mut self, version: i64) {
        match self {
            Self::Request(open) => open.model_version = version,
            _ => self.change_step(|span| span.model_version = Some(version)),
        }
    }

    /// Where this request's steps add their spans, if it is an ensemble's.
    pub(crate) fn step_spans(&self) -> Option<StepSpans> {
        match self {
            Self::Request(open) => open.steps.clone().map(|spans| StepSpans { spans, parent: None }),
            Self::Step(steps) | Self::OmittedStep(steps) => Some(steps.clone()),
        }
    }

    /// Ends the span. A client's whole request is then logged and perhaps kept, and a sampled one is exported.
    pub(crate) fn end(self, outcome: &Result<Response>, shared: &EngineShared, is_from_client: bool) {
        let Self::Request(open) = self else { return self.change_step(|span| span.end(outcome.as_ref())) };
        let mut trace = RequestTrace {
            call_id: open.call_id,
            is_malformed: open.request_id.is_none(),
            request_id: open.request_id.unwrap_or_default(),
            protocol: open.protocol,
            traceparent: None,
            tracestate: None,
            span: Span::new(open.model_name, Some(open.model_version), open.began),
            steps: open.steps.map(|spans| mem::take(&mut *spans.lock())).unwrap_or_default(),
        };
        trace.span.end(outcome.as_ref());
        if is_from_client {
            shared.report(&trace);
        }
        if let Some(TraceExport { exporter, traceparent, tracestate }) = open.export.map(|export| *export) {
            exporter.record(RequestTrace { traceparent, tracestate, ..trace });
        }
    }

    fn change_step(&self, change: impl FnOnce(&mut Span)) {
        if let Self::Step(StepSpans { spans, parent: Some(own) }) = self {
            // The spans are gone if the request has already ended.
            spans.lock().get_mut(*own).map(change);
        }
    }
}
