//! Runs one request through an ensemble.
//!
//! Steps reply on any thread, some before their call has returned. So each event goes into a mailbox, and a thread that
//! finds no other handling events handles them all. No lock is held while a step or the caller is called.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nereid_backend::ResponseReceipt;
use nereid_status::{Error, ErrorCode, MODEL_ERROR, Result, contain_panic};
use nereid_tensor::{Shape, Tensor};
use nereid_wire::{
    ExecutionTimings as Timing, Parameter, Parameters, QueueAndCompute, Request, RequestContext, RequestedOutput,
    Response, SequenceId,
};
use parking_lot::{Mutex, MutexGuard};

use super::dataflow::PendingStepInputs;
use super::semaphore::{Permit, Semaphore};
use super::{LoadedEnsemble, StepPlan};
use crate::activity::ActivityGuard;
use crate::execution::batch::respond;
use crate::models::plan::fits;
use crate::request::cache::CacheKey;
use crate::request::job::ValidRequest;
use crate::request::queue_budget::QUEUE_FULL;
use crate::{
    CallerContext, CancelToken, FailureReason, FrontEndRequest, LoadedModelVersion, ModelPlan, PinnedModels,
    RequestDurations, RequestTargetAndOrigin, RequestWithCallbacks, StepSpans, StreamedResponseCallback,
};

/// A step's response parameters of these names replace the request's for the steps after it.
const SEQUENCE_KEYS: [&str; 3] = ["sequence_id", "sequence_start", "sequence_end"];

/// One value of an ensemble tensor, with the response that it came from.
#[derive(Clone)]
struct TensorWithOrigin {
    /// The tensor. `None` for an optional input that was left out, or an output that its step did not produce.
    tensor: Option<Tensor>,
    origin: Arc<InheritedResponseMetadata>,
}

/// What a value inherits from the step response that it came in.
#[derive(Default)]
struct InheritedResponseMetadata {
    parameters: Parameters,
    /// The parameters named in [`SEQUENCE_KEYS`], from this response and those upstream of it.
    sequence: Parameters,
    /// The receipts of upstream streamed responses. Holding them gives a decoupled step backpressure from every step
    /// downstream.
    receipts: Vec<ResponseReceipt>,
    /// Set if the step was skipped: the error for a caller who asks for its outputs.
    skipped: Option<Error>,
}

/// Something that happened to one ensemble request. Each `usize` is the index of a step.
enum RunEvent {
    /// The request may begin. A request of a sequence carries that sequence's permit.
    Started(Option<Permit>),
    /// A step got its `max_in_flight` permit, for which it had waited since the given time.
    PermitGranted(usize, Request, Permit, Instant),
    /// A decoupled step streamed a response.
    Streamed(usize, Response, ResponseReceipt),
    Ended(usize, Result<Response>),
    Cancelled,
}

/// Queues the events of one ensemble request, so that only one thread handles them at a time.
struct RunEventQueue(Mutex<RunEventQueueState>);

struct RunEventQueueState {
    events: VecDeque<RunEvent>,
    /// The request's state. `None` while a thread is handling events, and once the request has been replied to.
    run: Option<Box<EnsembleRun>>,
    is_replied: bool,
}

/// The state of one request that is running through an ensemble.
struct EnsembleRun {
    ensemble: Arc<LoadedEnsemble>,
    request: ValidRequest,
    caller: CallerContext,
    dataflow: PendingStepInputs<TensorWithOrigin>,
    steps: Vec<LatestStepRequestContext>,
    /// The sums of the steps' compute times. Its `started` is not used, since each step starts at its own time.
    timing: Timing,
    /// The sum of the times that the request waited: for its sequence, and for each step.
    waited: Duration,
    /// The time from the request's start to its first streamed response.
    first: Option<Duration>,
    sequence_permit: Option<Permit>,
    /// The rows whose text any step has truncated. The caller is told of them whichever outputs it asked for.
    truncated: BTreeSet<usize>,
    /// After a cache miss: the key to store the outputs under, and how long the lookup took.
    cache_miss: Option<(CacheKey, Duration)>,
    _active: ActivityGuard,
}

/// The start, cancel token, sequence parameters and receipts of a step's latest request.
#[derive(Default)]
struct LatestStepRequestContext {
    /// When the step's inputs were ready.
    called: Option<Instant>,
    cancel_token: Option<CancelToken>,
    sequence: Parameters,
    receipts: Vec<ResponseReceipt>,
}

pub(super) fn start(
    ensemble: Arc<LoadedEnsemble>,
    mut request: ValidRequest,
    caller: CallerContext,
    semaphore: Option<Arc<Semaphore>>,
    cache_miss: Option<(CacheKey, Duration)>,
) {
    let plan = &ensemble.plan.ensemble;
    let now = Instant::now();
    let origin = Arc::<InheritedResponseMetadata>::default();
    let mut dataflow = PendingStepInputs::new(
        plan,
        &request.outputs.iter().map(|wanted| plan.outputs[wanted.index]).collect::<Vec<_>>(),
    );
    for (index, tensor) in request.inputs.drain(..).enumerate() {
        dataflow.write(index, &TensorWithOrigin { tensor, origin: Arc::clone(&origin) });
    }
    let zero = Duration::ZERO;
    let timing = Timing { queued: now, started: now, input: zero, infer: zero, output: zero, batch_rows: request.rows };
    let steps = plan.steps.iter().map(|_| LatestStepRequestContext::default()).collect();
    let _active = ensemble.runs.begin();
    let truncated = BTreeSet::new();
    let run = EnsembleRun {
        ensemble,
        request,
        caller,
        dataflow,
        steps,
        timing,
        waited: zero,
        first: None,
        sequence_permit: None,
        truncated,
        cache_miss,
        _active,
    };
    let mailbox = Arc::new(RunEventQueue(Mutex::new(RunEventQueueState {
        events: VecDeque::new(),
        run: Some(Box::new(run)),
        is_replied: false,
    })));
    match semaphore {
        Some(semaphore) => {
            semaphore.acquire(move |sequence_permit| mailbox.post(RunEvent::Started(Some(sequence_permit))))
        }
        None => mailbox.post(RunEvent::Started(None)),
    }
}

impl RunEventQueue {
    fn post(self: &Arc<Self>, event: RunEvent) {
        let mut state = self.0.lock();
        if state.is_replied {
            return drop(state);
        }
        state.events.push_back(event);
        let Some(mut run) = state.run.take() else { return };
        while let Some(event) = state.events.pop_front() {
            let progress = MutexGuard::unlocked(&mut state, || contain_panic(|| run.handle(event, self)));
            if let Some(outcome) = progress.transpose() {
                state.is_replied = true;
                let unhandled = std::mem::take(&mut state.events);
                drop((state, unhandled));
                return run.reply(outcome);
            }
        }
        state.run = Some(run);
    }
}

impl EnsembleRun {
    /// Handles one event and starts the steps that become ready. Returns the final response once there is one.
    fn handle(&mut self, event: RunEvent, mailbox: &Arc<RunEventQueue>) -> Result<Option<Response>> {
        match event {
            RunEvent::Started(sequence_permit) => {
                // Cancellation is heeded only from here on, since it ends the sequence, whose earlier requests must run
                // first.
                let cancel_token = &self.caller.cancel_token;
                let mailbox = Arc::downgrade(mailbox);
                if sequence_permit.is_some() {
                    self.waited = self.timing.queued.elapsed();
                }
                self.sequence_permit = sequence_permit;
                if cancel_token.is_cancelled() {
                    return Err(Error::cancelled());
                }
                cancel_token.on_cancel(Box::new(move || {
                    if let Some(mailbox) = mailbox.upgrade() {
                        mailbox.post(RunEvent::Cancelled);
                    }
                }));
            }
            RunEvent::Cancelled => return Err(Error::cancelled()),
            RunEvent::PermitGranted(step, request, permit, since) => {
                if request.context.timeout.is_some_and(|timeout| since.elapsed() > timeout) {
                    return Err(Error::unavailable(
                        "Request timeout expired while it waited for max_inflight_requests",
                    ));
                }
                self.call_step(step, request, Some(permit), mailbox)?;
            }
            RunEvent::Streamed(step, response, receipt) => self.forward_outputs(step, response, Some(receipt)),
            RunEvent::Ended(step, outcome) => {
                let response = outcome.map_err(|error| self.name_step(step, error))?;
                self.add_step_time(step, response.run);
                if !(response.is_empty() && self.ensemble.plan.ensemble.steps[step].is_decoupled) {
                    self.forward_outputs(step, response, None);
                }
                self.steps[step] = LatestStepRequestContext::default();
                self.dataflow.finish(step);
            }
        }
        while let Some((step, inputs)) = self.dataflow.next_step() {
            if let Some(cause) = self.find_absent_input(step, &inputs) {
                self.skip_step(step, cause);
                continue;
            }
            let request = self.step_request(step, inputs)?;
            let since = *self.steps[step].called.insert(Instant::now());
            match self.ensemble.semaphores[step].as_ref().map(|semaphore| (semaphore, Arc::clone(mailbox))) {
                Some((semaphore, mailbox)) => {
                    semaphore.acquire(move |permit| mailbox.post(RunEvent::PermitGranted(step, request, permit, since)))
                }
                None => self.call_step(step, request, None, mailbox)?,
            }
        }
        let mut next = self.caller.response_sink.as_ref().and_then(|_| self.dataflow.next_outputs());
        while let Some(values) = next {
            next = self.dataflow.next_outputs();
            // The last outputs carry the final flag, which clients wait for without asking for an empty response.
            if next.is_none() && self.dataflow.is_over() {
                return self.respond(values).map(Some);
            }
            let receipt = Arc::new(values.iter().flatten().map(|value| Arc::clone(&value.origin)).collect::<Vec<_>>());
            let response = Response { run: Some(self.timing_until(Instant::now())), ..self.respond(values)? };
            if let Some(response_sink) = self.caller.response_sink.as_mut().filter(|_| !response.is_empty()) {
                self.first.get_or_insert_with(|| self.timing.queued.elapsed());
                response_sink(response, receipt);
            }
        }
        if !self.dataflow.is_over() {
            return Ok(None);
        }
        let values = self.dataflow.next_outputs().unwrap_or_default();
        self.respond(values).map(Some)
    }

    /// Counts a step that has succeeded. Its wait includes that for a permit, or for its model to load.
    fn add_step_time(&mut self, step: usize, run: Option<Timing>) {
        let Some(called) = self.steps[step].called.take() else { return };
        let stages = run.map(|run| QueueAndCompute::from(Timing { queued: called, ..run })).unwrap_or_default();
        self.ensemble.count_step(step, called, Some(stages));
        self.waited += stages.queue;
        if let Some(Timing { input, infer, output, .. }) = run {
            self.timing.input += input;
            self.timing.infer += infer;
            self.timing.output += output;
        }
    }

    /// The request's timings, as if all its waits had come first. Steps that wait side by side can add up to more than
    /// its whole time, which then bounds them.
    fn timing_until(&self, now: Instant) -> Timing {
        Timing { started: (self.timing.queued + self.waited).min(now), ..self.timing }
    }

    /// Adds the step's model to an error whose text is the model's own.
    fn name_step(&self, step: usize, error: Error) -> Error {
        if error.reason() != Some(MODEL_ERROR) {
            return error;
        }
        let model = &self.ensemble.plan.ensemble.steps[step].model;
        Error { message: format!("{} (from model '{model}')", error.message), ..error.without_reason() }
    }

    /// Why a step cannot run, if it lacks a tensor that it needs.
    fn find_absent_input(&self, step: usize, values: &[TensorWithOrigin]) -> Option<Error> {
        let StepPlan { model, inputs, needed_inputs, .. } = &self.ensemble.plan.ensemble.steps[step];
        let mut absent = inputs.iter().zip(values).filter(|(_, value)| value.tensor.is_none());
        let ((name, _), value) = absent.find(|((name, _), _)| needed_inputs.contains(name))?;
        let own = || {
            Error::invalid(format!("model '{model}' is missing its required input '{name}'"))
                .with_help("send the input that feeds it, or ask only for outputs that do not depend on it")
        };
        Some(value.origin.skipped.clone().unwrap_or_else(own))
    }

    fn skip_step(&mut self, step: usize, cause: Error) {
        let origin = Arc::new(InheritedResponseMetadata { skipped: Some(cause), ..Default::default() });
        for &(_, tensor) in &self.ensemble.plan.ensemble.steps[step].outputs {
            self.dataflow.write(tensor, &TensorWithOrigin { tensor: None, origin: Arc::clone(&origin) });
        }
        self.dataflow.finish(step);
    }

    fn step_request(&mut self, step: usize, inputs: Vec<TensorWithOrigin>) -> Result<Request> {
        let planned = &self.ensemble.plan.ensemble.steps[step];
        let mut request = Request { context: self.request.context.clone(), ..Request::default() };
        for ((name, _), TensorWithOrigin { tensor, origin }) in planned.inputs.iter().zip(inputs) {
            request.inputs.extend(tensor.map(|tensor| (name.clone(), tensor)));
            merge(&mut self.steps[step].sequence, origin.sequence.0.iter());
            self.steps[step].receipts.extend(origin.receipts.iter().cloned());
        }
        request.context.extend(self.steps[step].sequence.clone())?;
        let read = planned.outputs.iter().filter(|&&(_, tensor)| self.dataflow.is_read(tensor));
        let ask = |(name, tensor): &(String, usize)| RequestedOutput {
            name: name.clone(),
            may_stay_on_device: self.is_read_only_by(*tensor, |model| model.accepts_device_tensors),
            // A reader may have been replaced since the ensemble was planned.
            ignores_padding: planned.masked_outputs.contains(tensor)
                && self.is_read_only_by(*tensor, |model| model.plan().skips_masked_tokens),
            ..RequestedOutput::default()
        };
        request.outputs = read.map(ask).collect();
        Ok(request)
    }

    /// Whether the caller does not get a tensor, and every step that reads it has a model that `qualifies`.
    fn is_read_only_by(&self, tensor: usize, qualifies: impl Fn(&LoadedModelVersion) -> bool) -> bool {
        let plan = &self.ensemble.plan.ensemble;
        let takes_it = |step: &StepPlan| {
            let engine = self.ensemble.engine.upgrade();
            engine.is_some_and(|it| it.catalog.all_reachable(&step.model, step.version.as_deref(), &qualifies))
        };
        !self.request.outputs.iter().any(|wanted| plan.outputs[wanted.index] == tensor)
            && plan.steps.iter().filter(|step| step.inputs.iter().any(|&(_, it)| it == tensor)).all(takes_it)
    }

    fn call_step(
        &mut self,
        step: usize,
        request: Request,
        permit: Option<Permit>,
        mailbox: &Arc<RunEventQueue>,
    ) -> Result<()> {
        let engine = self.ensemble.engine.upgrade().ok_or_else(|| Error::unavailable("the server is closed"))?;
        let planned = &self.ensemble.plan.ensemble.steps[step];
        let response_sink = planned.is_decoupled.then(|| -> StreamedResponseCallback {
            let mailbox = Arc::clone(mailbox);
            Box::new(move |response, receipt| mailbox.post(RunEvent::Streamed(step, response, receipt)))
        });
        let for_end = Arc::clone(mailbox);
        let reply = Box::new(move |outcome| {
            drop(permit);
            for_end.post(RunEvent::Ended(step, outcome));
        });
        let decoded = RequestWithCallbacks { request, response_sink, reply };
        let CallerContext { pinned_models, step_spans, traffic_draw, .. } = &self.caller;
        let request =
            StepRequestAdapter { decoded, pinned_models: pinned_models.clone(), step_spans: step_spans.clone() };
        let target = RequestTargetAndOrigin::internal(planned.model.clone(), planned.version.clone());
        self.steps[step].cancel_token =
            Some(engine.infer(RequestTargetAndOrigin { traffic_draw: *traffic_draw, ..target }, request));
        Ok(())
    }

    /// Passes the outputs of a step's response on to the steps that read them.
    fn forward_outputs(
        &mut self,
        step: usize,
        Response { outputs, parameters, .. }: Response,
        receipt: Option<ResponseReceipt>,
    ) {
        let LatestStepRequestContext { sequence, receipts, .. } = &self.steps[step];
        let mut sequence = sequence.clone();
        let receipts = receipts.iter().cloned().chain(receipt).collect();
        merge(&mut sequence, parameters.0.iter().filter(|(key, _)| SEQUENCE_KEYS.contains(&key.as_str())));
        self.truncated.extend(parameters.truncated_rows());
        let origin = Arc::new(InheritedResponseMetadata { parameters, sequence, receipts, skipped: None });
        for (name, tensor) in &self.ensemble.plan.ensemble.steps[step].outputs {
            let given = outputs.iter().find(|(given, _)| **given == **name).map(|(_, tensor)| tensor.clone());
            self.dataflow.write(*tensor, &TensorWithOrigin { tensor: given, origin: Arc::clone(&origin) });
        }
    }

    /// Builds a response of the ensemble from `values`, which are in the order of the wanted outputs.
    fn respond(&self, values: Vec<Option<TensorWithOrigin>>) -> Result<Response> {
        let plan = &self.ensemble.plan;
        let mut share = vec![None; plan.outputs.len()];
        let mut parameters = Parameters::default();
        for (wanted, TensorWithOrigin { tensor, origin }) in
            self.request.outputs.iter().zip(values).filter_map(|(w, v)| Some((w, v?)))
        {
            if let Some(cause) = &origin.skipped {
                return Err(cause.clone());
            }
            let output = &plan.outputs[wanted.index].tensor;
            if let Some(tensor) = tensor {
                adapt(plan, output.reshape.as_ref().unwrap_or(&output.dims), share[wanted.index].insert(tensor))?;
            }
            merge(&mut parameters, origin.parameters.0.iter());
            parameters.set_truncated_rows(&self.truncated);
        }
        if share.iter().any(Option::is_some) {
            self.add_sequence_parameters(&mut parameters);
        }
        // The cache stores only tensors, so a response with parameters is not cached.
        if let Some((key, _)) = self.cache_miss.filter(|_| parameters.is_empty())
            && let Some(engine) = self.ensemble.engine.upgrade()
        {
            engine.shared.cache.insert(key, &self.request, &share);
        }
        Ok(Response { parameters, ..respond(plan, &self.request, share)? })
    }

    /// Tells a client which request of which sequence a response is for, unless a step has.
    fn add_sequence_parameters(&self, parameters: &mut Parameters) {
        let RequestContext { sequence: Some(id), nesting: 1, starts_sequence, ends_sequence, .. } =
            &self.request.context
        else {
            return;
        };
        let id = match id {
            SequenceId::Number(number) => Parameter::Integer((*number).into()),
            SequenceId::Text(text) => Parameter::Text(text.to_string()),
        };
        let values = [id, Parameter::Bool(*starts_sequence), Parameter::Bool(*ends_sequence)];
        let mut own = Parameters(SEQUENCE_KEYS.map(String::from).into_iter().zip(values).collect());
        merge(&mut own, parameters.0.iter());
        *parameters = own;
    }

    fn reply(self, outcome: Result<Response>) {
        self.steps.iter().flat_map(|step| &step.cancel_token).for_each(CancelToken::cancel);
        if self.sequence_permit.is_some() && self.caller.cancel_token.is_cancelled() {
            self.ensemble.end_sequences(self.request.context.sequence.as_ref());
        }
        for (step, called) in self.steps.iter().enumerate().filter_map(|(step, it)| Some((step, it.called?))) {
            self.ensemble.count_step(step, called, None);
        }
        let times @ RequestDurations { ended, total, .. } = RequestDurations::since(self.timing.queued);
        let run = Some(self.timing_until(ended));
        let mut stats = self.ensemble.stats.lock();
        match &outcome {
            Ok(_) => {
                stats.record_batch(&self.timing, ended);
                self.request.count(
                    &mut stats,
                    RequestDurations { first: self.first, run, cache: self.cache_miss.map(|(_, time)| time), ..times },
                    &outcome,
                );
            }
            Err(error) if error.code == ErrorCode::Cancelled => {
                self.request.count_failure(&mut stats, FailureReason::Cancelled, total)
            }
            Err(_) => self.request.count_failure(&mut stats, FailureReason::Model, total),
        }
        drop(stats);
        let named = |error: Error| {
            // Earlier steps may have run, so a step's full queue does not mean that the request is safe to repeat.
            let error = if error.reason() == Some(QUEUE_FULL) { error.without_reason() } else { error };
            Error { message: format!("in ensemble '{}', {}", self.ensemble.plan.name, error.message), ..error }
        };
        let outcome = outcome.map(|response| Response { run, ..response }).map_err(named);
        self.caller.reply(outcome);
    }
}

fn merge<'a>(into: &mut Parameters, newer: impl Iterator<Item = &'a (String, Parameter)>) {
    for entry in newer {
        into.0.retain(|(key, _)| *key != entry.0);
        into.0.push(entry.clone());
    }
}

/// A step's request, which adapts its tensors' batch axes to the model that it reaches.
struct StepRequestAdapter {
    decoded: RequestWithCallbacks,
    pinned_models: Option<PinnedModels>,
    step_spans: Option<StepSpans>,
}

impl FrontEndRequest for StepRequestAdapter {
    fn size(&self) -> usize {
        self.decoded.size()
    }

    fn pinned_models(&self) -> Option<&PinnedModels> {
        self.pinned_models.as_ref()
    }

    fn ensemble_spans(&self) -> Option<&StepSpans> {
        self.step_spans.as_ref()
    }

    fn decode(&mut self, model: &LoadedModelVersion) -> Result<Request> {
        let plan = model.plan();
        let mut request = self.decoded.decode(model)?;
        for (name, tensor) in &mut request.inputs {
            if let Some(input) = plan.inputs.iter().find(|input| *input.tensor.name == **name) {
                adapt(plan, &input.tensor.dims, tensor)?;
            }
        }
        Ok(request)
    }

    fn response_sink(&mut self) -> Result<StreamedResponseCallback> {
        self.decoded.response_sink()
    }

    fn reply(self, outcome: Result<Response>) {
        self.decoded.reply(outcome);
    }
}

/// Adds or removes a batch axis of 1, for a tensor that passes between a model that batches and one that does not.
fn adapt(plan: &ModelPlan, dims: &[Option<usize>], tensor: &mut Tensor) -> Result<()> {
    let suits = |shape: &[usize]| fits(shape, plan.batch_axes(), dims);
    let other: Shape = match tensor.shape() {
        shape if suits(shape) => return Ok(()),
        shape if plan.batch_axes() > 0 => [&[1], shape].concat().into(),
        [1, rest @ ..] => rest.into(),
        _ => return Ok(()),
    };
    if suits(&other) {
        *tensor = tensor.clone().reshaped(other)?;
    }
    Ok(())
}
