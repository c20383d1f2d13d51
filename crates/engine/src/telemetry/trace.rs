//! The timeline of one request, with those of an ensemble's steps. Every request has one, since only at its end is it
//! known whether it was slow or failed.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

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
    pub call_id: String,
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
    fn new(target: RequestTargetAndOrigin, span: Span) -> Self {
        let RequestTargetAndOrigin { call_id, protocol, traceparent, tracestate, .. } = target;
        let request_id = String::new();
        Self { call_id, request_id, protocol, traceparent, tracestate, span, steps: Vec::new(), is_malformed: false }
    }

    /// The trace of a request that failed before it reached a model.
    pub(crate) fn refused(target: RequestTargetAndOrigin, began: Instant, error: &Error) -> Self {
        let mut span = Span::new(format!("{:.200}", target.model).into(), None, began);
        span.end(Err(error));
        Self { is_malformed: true, ..Self::new(target, span) }
    }
}

/// Where the steps of an ensemble add their spans to its request's trace. Clones share the spans.
#[derive(Clone, Default)]
pub struct StepSpans {
    spans: Arc<Mutex<Vec<Span>>>,
    /// The position in `spans` of the ensemble, if it is itself a step.
    parent: Option<usize>,
}

/// The trace of a request in progress, or a step's part in one.
#[expect(clippy::large_enum_variant, reason = "a box would cost every request an allocation")]
pub(crate) enum OpenTrace {
    Request {
        trace: RequestTrace,
        steps: Option<StepSpans>,
        /// Set if the trace is to be exported.
        exporter: Option<Arc<dyn ControlPlane>>,
    },
    /// A step, whose own span is the `parent` of these.
    Step(StepSpans),
    /// A step beyond [`MAX_STEPS`].
    OmittedStep(StepSpans),
}

impl OpenTrace {
    /// `ensemble` is given for a step, which joins its ensemble's trace.
    pub(crate) fn begin(
        engine: &Engine,
        plan: &ModelPlan,
        target: RequestTargetAndOrigin,
        began: Instant,
        ensemble: Option<&StepSpans>,
    ) -> Self {
        let span = Span::new(Arc::clone(&plan.name), Some(plan.version), began);
        let Some(ensemble) = ensemble else {
            let mut trace = RequestTrace::new(target, span);
            let exporter = engine.tracer.sample(&mut trace).then(|| Arc::clone(&engine.control_plane));
            return Self::Request {
                trace,
                steps: (!plan.ensemble.steps.is_empty()).then(StepSpans::default),
                exporter,
            };
        };
        let mut spans = ensemble.spans.lock();
        if spans.len() == MAX_STEPS {
            return Self::OmittedStep(ensemble.clone());
        }
        spans.push(Span { parent: ensemble.parent, ..span });
        Self::Step(StepSpans { spans: Arc::clone(&ensemble.spans), parent: Some(spans.len() - 1) })
    }

    /// Records the `id` of the decoded request, or with `None` that it could not be decoded.
    pub(crate) fn set_request_id(&mut self, id: Option<&String>) {
        match (self, id) {
            (Self::Request { trace, .. }, Some(id)) => trace.request_id.clone_from(id),
            (Self::Request { trace, .. }, None) => trace.is_malformed = true,
            _ => {}
        }
    }

    pub(crate) fn set_version(&mut self, version: i64) {
        self.change_span(|span| span.model_version = Some(version));
    }

    /// Where this request's steps add their spans, if it is an ensemble's.
    pub(crate) fn step_spans(&self) -> Option<StepSpans> {
        match self {
            Self::Request { steps, .. } => steps.clone(),
            Self::Step(steps) | Self::OmittedStep(steps) => Some(steps.clone()),
        }
    }

    /// Ends the span. A client's whole request is then logged and perhaps kept, and a sampled one is exported.
    pub(crate) fn end(mut self, outcome: &Result<Response>, shared: &EngineShared, is_from_client: bool) {
        self.change_span(|span| span.end(outcome.as_ref()));
        let Self::Request { mut trace, steps, exporter } = self else { return };
        if let Some(steps) = steps {
            trace.steps = mem::take(&mut steps.spans.lock());
        }
        if is_from_client {
            shared.report(&trace);
        }
        if let Some(exporter) = exporter {
            exporter.record(trace);
        }
    }

    fn change_span(&mut self, change: impl FnOnce(&mut Span)) {
        match self {
            Self::Request { trace, .. } => change(&mut trace.span),
            // The spans are gone if the request has already ended.
            Self::Step(StepSpans { spans, parent }) => {
                _ = spans.lock().get_mut(parent.unwrap_or(MAX_STEPS)).map(change)
            }
            Self::OmittedStep(_) => {}
        }
    }
}
