//! One request on its way through an ensemble.
//!
//! Steps answer on any thread, and some before their call has returned. So each event joins a list, and whichever
//! thread finds nobody at work handles them all. No lock is held while a step or the caller is called.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nereid_backend::Receipt;
use nereid_status::{Code, Error, Result, contain_panic};
use nereid_tensor::{Shape, Tensor};
use nereid_wire::{Parameter, Parameters, Request, RequestedOutput, Response, Run as Timing};
use parking_lot::{Mutex, MutexGuard};

use super::dataflow::Flow;
use super::semaphore::{Gate, Pass};
use super::{Ensemble, StepPlan};
use crate::activity::Active;
use crate::execution::batch::respond;
use crate::models::plan::fits;
use crate::request::job::Work;
use crate::{Call, Caller, Direct, Exchange, Fault, Model, Parts, Plan, Target, TensorPlan, Times};

/// A step's response parameters of these names replace the request's for the steps after it.
const SEQUENCE_KEYS: [&str; 3] = ["sequence_id", "sequence_start", "sequence_end"];

#[derive(Clone)]
struct Value {
    /// `None` is an optional input that was left out, or an output that its step did not give.
    tensor: Option<Tensor>,
    origin: Arc<Origin>,
}

/// The response that a value came in.
#[derive(Default)]
struct Origin {
    parameters: Parameters,
    /// Those of [`SEQUENCE_KEYS`], from this response and the ones that led to it.
    sequence: Parameters,
    /// Held so that a decoupled step is paced by all that follows from its response.
    receipts: Vec<Receipt>,
}

enum Event {
    /// With its sequence's turn, if it needs one.
    Started(Option<Pass>),
    /// After waiting since then.
    Admitted(usize, Request, Pass, Instant),
    Part(usize, Response, Receipt),
    Ended(usize, Result<Response>),
    Cancelled,
}

struct Mailbox(Mutex<Mail>);

struct Mail {
    events: VecDeque<Event>,
    /// `None` while a thread is handling events, and once the request is answered.
    run: Option<Run>,
    is_answered: bool,
}

struct Run {
    ensemble: Arc<Ensemble>,
    work: Work,
    caller: Caller,
    flow: Flow<Value>,
    steps: Vec<Step>,
    timing: Timing,
    first: Option<Duration>,
    turn: Option<Pass>,
    /// The rows whose text any step has cut, which the caller is told whichever outputs it asked for.
    truncated: BTreeSet<usize>,
    _active: Active,
}

/// A step's latest request.
#[derive(Default)]
struct Step {
    call: Option<Call>,
    sequence: Parameters,
    receipts: Vec<Receipt>,
}

pub(super) fn start(ensemble: Arc<Ensemble>, mut work: Work, caller: Caller, gate: Option<Arc<Gate>>) {
    let (plan, now, origin) = (&ensemble.plan.ensemble, Instant::now(), Arc::<Origin>::default());
    let mut flow = Flow::new(plan, &work.outputs.iter().map(|wanted| plan.outputs[wanted.index]).collect::<Vec<_>>());
    for (index, tensor) in work.inputs.drain(..).enumerate() {
        flow.write(index, &Value { tensor, origin: Arc::clone(&origin) });
    }
    let zero = Duration::ZERO;
    let timing = Timing { queued: now, started: now, input: zero, infer: zero, output: zero, batch_rows: work.rows };
    let (steps, _active) = (plan.steps.iter().map(|_| Step::default()).collect(), ensemble.runs.begin());
    let truncated = BTreeSet::new();
    let run = Run { ensemble, work, caller, flow, steps, timing, first: None, turn: None, truncated, _active };
    let mailbox = Arc::new(Mailbox(Mutex::new(Mail { events: VecDeque::new(), run: Some(run), is_answered: false })));
    match gate {
        Some(gate) => gate.enter(move |turn| mailbox.post(Event::Started(Some(turn)))),
        None => mailbox.post(Event::Started(None)),
    }
}

impl Mailbox {
    fn post(self: &Arc<Self>, event: Event) {
        let mut mail = self.0.lock();
        if mail.is_answered {
            return drop(mail);
        }
        mail.events.push_back(event);
        let Some(mut run) = mail.run.take() else { return };
        while let Some(event) = mail.events.pop_front() {
            let progress = MutexGuard::unlocked(&mut mail, || contain_panic(|| run.handle(event, self)));
            if let Some(outcome) = progress.transpose() {
                mail.is_answered = true;
                let unhandled = std::mem::take(&mut mail.events);
                drop((mail, unhandled));
                return run.answer(outcome);
            }
        }
        mail.run = Some(run);
    }
}

impl Run {
    /// Gives the last response, once there is one.
    fn handle(&mut self, event: Event, mailbox: &Arc<Mailbox>) -> Result<Option<Response>> {
        match event {
            Event::Started(turn) => {
                // Only from now on, since a cancel ends the sequence, whose earlier requests must have their turns.
                let (call, mailbox) = (&self.caller.call, Arc::downgrade(mailbox));
                self.turn = turn;
                if call.is_cancelled() {
                    return Err(Error::cancelled());
                }
                call.on_cancel(Box::new(move || mailbox.upgrade().iter().for_each(|it| it.post(Event::Cancelled))));
            }
            Event::Cancelled => return Err(Error::cancelled()),
            Event::Admitted(step, request, pass, since) => {
                if request.context.timeout.is_some_and(|timeout| since.elapsed() > timeout) {
                    return Err(Error::unavailable(
                        "Request timeout expired while it waited for max_inflight_requests",
                    ));
                }
                self.call(step, request, Some(pass), mailbox)?;
            }
            Event::Part(step, response, receipt) => self.take(step, response, Some(receipt)),
            Event::Ended(step, outcome) => {
                let response = outcome?;
                if let Some(Timing { input, infer, output, .. }) = response.run {
                    let timing = &mut self.timing;
                    (timing.input, timing.infer, timing.output) =
                        (timing.input + input, timing.infer + infer, timing.output + output);
                }
                if !(response.is_empty() && self.ensemble.plan.ensemble.steps[step].is_decoupled) {
                    self.take(step, response, None);
                }
                self.steps[step] = Step::default();
                self.flow.finish(step);
            }
        }
        while let Some((step, inputs)) = self.flow.next_step() {
            let request = self.request(step, inputs)?;
            match self.ensemble.gates[step].as_ref().map(|gate| (gate, Arc::clone(mailbox), Instant::now())) {
                Some((gate, mailbox, since)) => {
                    gate.enter(move |pass| mailbox.post(Event::Admitted(step, request, pass, since)))
                }
                None => self.call(step, request, None, mailbox)?,
            }
        }
        while self.caller.parts.is_some()
            && let Some(values) = self.flow.next_outputs()
        {
            let receipt = Arc::new(values.iter().flatten().map(|value| Arc::clone(&value.origin)).collect::<Vec<_>>());
            let response = self.respond(values)?;
            if let Some(parts) = self.caller.parts.as_mut().filter(|_| !response.is_empty()) {
                self.first.get_or_insert_with(|| self.timing.started.elapsed());
                parts(response, receipt);
            }
        }
        if !self.flow.is_over() {
            return Ok(None);
        }
        let values = self.flow.next_outputs().unwrap_or_default();
        self.respond(values).map(Some)
    }

    fn request(&mut self, step: usize, inputs: Vec<Value>) -> Result<Request> {
        let planned = &self.ensemble.plan.ensemble.steps[step];
        let mut request = Request { context: self.work.context.clone(), ..Request::default() };
        for ((name, _), Value { tensor, origin }) in planned.inputs.iter().zip(inputs) {
            request.inputs.extend(tensor.map(|tensor| (name.clone(), tensor)));
            merge(&mut self.steps[step].sequence, origin.sequence.0.iter());
            self.steps[step].receipts.extend(origin.receipts.iter().cloned());
        }
        request.context.extend(self.steps[step].sequence.clone())?;
        let read = planned.outputs.iter().filter(|&&(_, tensor)| self.flow.is_read(tensor));
        let ask = |(name, tensor): &(String, usize)| RequestedOutput {
            name: name.clone(),
            may_stay_on_device: self.is_read_on_device(*tensor),
            ..RequestedOutput::default()
        };
        request.outputs = read.map(ask).collect();
        Ok(request)
    }

    /// A model that has changed by the time it gets the tensor fetches it.
    fn is_read_on_device(&self, tensor: usize) -> bool {
        let (plan, engine) = (&self.ensemble.plan.ensemble, self.ensemble.engine.upgrade());
        let takes_it = |step: &StepPlan| {
            let model = engine.as_ref().and_then(|it| it.catalog.find(&step.model, step.version.as_deref()).ok());
            model.is_some_and(|model| model.passes_on_device)
        };
        !self.work.outputs.iter().any(|wanted| plan.outputs[wanted.index] == tensor)
            && plan.steps.iter().filter(|step| step.inputs.iter().any(|&(_, it)| it == tensor)).all(takes_it)
    }

    fn call(&mut self, step: usize, request: Request, pass: Option<Pass>, mailbox: &Arc<Mailbox>) -> Result<()> {
        let engine = self.ensemble.engine.upgrade().ok_or_else(|| Error::unavailable("the server is closed"))?;
        let planned = &self.ensemble.plan.ensemble.steps[step];
        let (for_parts, for_end) = (Arc::clone(mailbox), Arc::clone(mailbox));
        let parts: Parts = Box::new(move |response, receipt| for_parts.post(Event::Part(step, response, receipt)));
        let reply = Box::new(move |outcome| {
            drop(pass);
            for_end.post(Event::Ended(step, outcome));
        });
        let exchange = StepExchange(Direct { request, parts: planned.is_decoupled.then_some(parts), reply });
        let target = Target::inner(planned.model.clone(), planned.version.clone());
        let target = Target { traceparent: self.caller.traceparent.clone(), ..target };
        self.steps[step].call = Some(engine.infer(target, exchange));
        Ok(())
    }

    fn take(&mut self, step: usize, Response { outputs, parameters, .. }: Response, receipt: Option<Receipt>) {
        let Step { sequence, receipts, .. } = &self.steps[step];
        let (mut sequence, receipts) = (sequence.clone(), receipts.iter().cloned().chain(receipt).collect());
        merge(&mut sequence, parameters.0.iter().filter(|(key, _)| SEQUENCE_KEYS.contains(&key.as_str())));
        self.truncated.extend(parameters.truncated_rows());
        let origin = Arc::new(Origin { parameters, sequence, receipts });
        for (name, tensor) in &self.ensemble.plan.ensemble.steps[step].outputs {
            let given = outputs.iter().find(|(given, _)| **given == **name).map(|(_, tensor)| tensor.clone());
            self.flow.write(*tensor, &Value { tensor: given, origin: Arc::clone(&origin) });
        }
    }

    /// `values` are in the order of the wanted outputs.
    fn respond(&self, values: Vec<Option<Value>>) -> Result<Response> {
        let plan = &self.ensemble.plan;
        let (mut share, mut parameters) = (vec![None; plan.outputs.len()], Parameters::default());
        for (wanted, Value { tensor, origin }) in
            self.work.outputs.iter().zip(values).filter_map(|(w, v)| Some((w, v?)))
        {
            share[wanted.index] =
                tensor.map(|tensor| adapt(plan, &plan.outputs[wanted.index].tensor, tensor)).transpose()?;
            merge(&mut parameters, origin.parameters.0.iter());
            parameters.set_truncated_rows(&self.truncated);
        }
        Ok(Response { parameters, ..respond(plan, &self.work, share)? })
    }

    fn answer(self, outcome: Result<Response>) {
        self.steps.iter().flat_map(|step| &step.call).for_each(Call::cancel);
        if self.turn.is_some() && self.caller.call.is_cancelled() {
            self.ensemble.end_sequences(self.work.context.sequence.as_ref());
        }
        let (total, run) = (self.timing.started.elapsed(), Some(self.timing));
        let mut stats = self.ensemble.stats.lock();
        match &outcome {
            Ok(_) => {
                stats.record_batch(&self.timing);
                stats.record(self.work.rows, Times { total, first: self.first, run, cache: None }, &outcome);
            }
            Err(error) if error.code == Code::Cancelled => stats.record_fault(Fault::Cancelled, total),
            Err(_) => stats.record_fault(Fault::Model, total),
        }
        drop(stats);
        let named =
            |error: Error| Error::new(error.code, format!("in ensemble '{}', {error}", self.ensemble.plan.name));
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

struct StepExchange(Direct);

impl Exchange for StepExchange {
    fn size(&self) -> usize {
        self.0.size()
    }

    fn decode(&mut self, model: &Model) -> Result<Request> {
        let (plan, mut request) = (model.plan(), self.0.decode(model)?);
        for (name, tensor) in &mut request.inputs {
            if let Some(input) = plan.inputs.iter().find(|input| *input.tensor.name == **name) {
                *tensor = adapt(plan, &input.tensor, tensor.clone())?;
            }
        }
        Ok(request)
    }

    fn parts(&mut self) -> Result<Parts> {
        self.0.parts()
    }

    fn reply(self, outcome: Result<Response>) {
        self.0.reply(outcome);
    }
}

/// Between a model that batches and one that does not, a tensor gains or loses a batch axis of 1.
fn adapt(plan: &Plan, planned: &TensorPlan, tensor: Tensor) -> Result<Tensor> {
    let suits = |shape: &[usize]| fits(shape, plan.batch_axes(), &planned.dims);
    let other: Shape = match tensor.shape() {
        shape if suits(shape) => return Ok(tensor),
        shape if plan.batch_axes() > 0 => [&[1], shape].concat().into(),
        [1, rest @ ..] => rest.into(),
        _ => return Ok(tensor),
    };
    if suits(&other) { tensor.reshaped(other) } else { Ok(tensor) }
}
