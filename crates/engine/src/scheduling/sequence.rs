//! Prepares the requests of sequences for a stateful model: control inputs, implicit state and fixed batch rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use nereid_sched::{ScheduledSequenceRequest, SequencePolicy};
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Tensor, push_string, show_shape};
use nereid_wire::SequenceId;

use crate::request::job::{InferenceJob, ShapeKey, ValidRequest};
use crate::{CallerContext, ModelPlan};

/// The implicit state of one sequence: a tensor for each [`ImplicitStatePlan`] of the model.
pub(crate) type ImplicitStateTensors = Arc<[Tensor]>;

/// The sequence batching settings of a stateful model.
#[derive(Clone, Debug)]
pub struct SequencePlan {
    /// The sequence batcher's policy. The engine fills in its `instances` and `max_sequences`.
    pub policy: SequencePolicy,
    /// Whether a sequence always has the same row of a batch. Unused rows in between get filler, marked as not ready.
    pub fixes_rows: bool,
    /// Whether each request is a whole sequence, which lasts for as long as the model reschedules it.
    pub is_iterative: bool,
    pub flags: Vec<SequenceFlagInput>,
    /// The index of the input that receives the sequence's id.
    pub id_input: Option<usize>,
    pub states: Vec<ImplicitStatePlan>,
}

/// A control input that passes a sequence's start, end or ready flag to the model.
#[derive(Clone, Debug)]
pub struct SequenceFlagInput {
    pub flag: SequenceFlag,
    pub input: usize,
    /// The tensors that stand for false and for true.
    pub values: [Tensor; 2],
}

#[derive(Clone, Copy, Debug)]
pub enum SequenceFlag {
    Start,
    End,
    Ready,
}

/// One implicit state tensor: the model's `output` becomes its `input` on the sequence's next request.
#[derive(Clone, Debug)]
pub struct ImplicitStatePlan {
    pub input: usize,
    pub output: usize,
    pub initial: Tensor,
}

/// Checks a request's sequence id. One to an iterative model is given an id if it has none.
pub(crate) fn validate(plan: &ModelPlan, sequence: &SequencePlan, request: &mut ValidRequest) -> Result<()> {
    // Far above the ids that callers count up to, in the 32 bits of a narrow control input too.
    static NEXT_ID: AtomicU64 = AtomicU64::new(1 << 62 | 1 << 30);
    let wanted = sequence.id_input.map(|input| plan.inputs[input].tensor.datatype);
    if sequence.is_iterative && request.context.sequence.is_none() {
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let is_text = wanted == Some(DataType::Bytes);
        request.context.sequence =
            Some(if is_text { SequenceId::Text(id.to_string().into()) } else { SequenceId::Number(id) });
        request.context.starts_sequence = true;
    }
    let problem = match (&request.context.sequence, wanted) {
        (None, _) => "must specify a non-zero or non-empty correlation ID; set the parameter sequence_id".into(),
        _ if request.rows != 1 => "must specify batch-size 1 due to requirements of sequence batcher".into(),
        (Some(id), Some(wanted)) if matches!(id, SequenceId::Text(_)) != (wanted == DataType::Bytes) => {
            let kind = if wanted == DataType::Bytes { "a string" } else { "an integer" };
            format!("has sequence_id {id}, but the model's CONTROL_SEQUENCE_CORRID takes {kind}")
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("inference request to model '{}' {problem}", plan.name)))
}

pub(crate) fn not_started(plan: &ModelPlan, id: &SequenceId) -> Error {
    let idle = plan.sequence.as_ref().map(|sequence| sequence.policy.max_idle).unwrap_or_default();
    Error::invalid(format!(
        "inference request for sequence {id} to model '{}' must specify the START flag on the first request of the \
         sequence; a sequence also ends when it is idle for {idle:?}, when a request of it is cancelled, and when the model is reloaded or restarts",
        plan.name
    ))
}

pub(crate) fn key(plan: &ModelPlan, job: &InferenceJob, state: Option<&ImplicitStateTensors>) -> ShapeKey {
    let mut key = job.request.shape_key(plan);
    for (index, planned) in plan.sequence.iter().flat_map(|sequence| &sequence.states).enumerate() {
        key.extend_from_slice(state.map_or(&planned.initial, |state| &state[index]).shape());
    }
    key
}

/// Turns scheduled requests into the jobs of a batch, adding control inputs, state and any filler rows.
pub(crate) fn to_batch_jobs(
    plan: &ModelPlan,
    scheduled: Vec<ScheduledSequenceRequest<InferenceJob, ImplicitStateTensors>>,
) -> Vec<InferenceJob> {
    let sequence = plan.sequence.as_ref().expect("only a stateful model has sequences");
    let mut jobs = Vec::with_capacity(scheduled.len());
    for ScheduledSequenceRequest { payload: mut job, slot, state } in scheduled {
        for (planned, tensor) in sequence.states.iter().zip(state.iter().flat_map(|state| state.iter())) {
            job.request.inputs[planned.input] = Some(tensor.clone());
        }
        while sequence.fixes_rows && jobs.len() < slot.row {
            // Filler copies a real request's data, since zeros are not valid input for every model.
            let mut request = ValidRequest { inputs: job.request.inputs.clone(), rows: 1, ..ValidRequest::default() };
            add_controls(plan, &mut request, false);
            jobs.push(InferenceJob {
                is_filler: true,
                ..InferenceJob::new(request, CallerContext::new(drop), Instant::now())
            });
        }
        add_controls(plan, &mut job.request, true);
        jobs.push(InferenceJob { slot: Some(slot), ..job });
    }
    jobs
}

/// Fills in the controls and states that `request` does not have yet.
pub(crate) fn add_controls(plan: &ModelPlan, ValidRequest { inputs, context, .. }: &mut ValidRequest, is_ready: bool) {
    let Some(sequence) = &plan.sequence else { return };
    for SequenceFlagInput { flag, input, values } in &sequence.flags {
        let value = match flag {
            SequenceFlag::Start => context.starts_sequence,
            SequenceFlag::End => context.ends_sequence,
            SequenceFlag::Ready => is_ready,
        };
        inputs[*input].get_or_insert_with(|| values[usize::from(value)].clone());
    }
    if let Some(input) = sequence.id_input {
        inputs[input].get_or_insert_with(|| id_tensor(plan, input, context.sequence.as_ref()));
    }
    for ImplicitStatePlan { input, initial, .. } in &sequence.states {
        inputs[*input].get_or_insert_with(|| initial.clone());
    }
}

/// Makes a request that has run one that neither starts nor ends its sequence.
pub(crate) fn clear_flags(sequence: &SequencePlan, ValidRequest { inputs, context, .. }: &mut ValidRequest) {
    (context.starts_sequence, context.ends_sequence) = (false, false);
    sequence.flags.iter().for_each(|flag| inputs[flag.input] = None);
}

/// Encodes a sequence id for its control input. A 32-bit data type keeps the id's low bits.
fn id_tensor(plan: &ModelPlan, input: usize, id: Option<&SequenceId>) -> Tensor {
    let planned = &plan.inputs[input].tensor;
    let mut data = Vec::new();
    match (planned.datatype.size(), id) {
        (Some(size), Some(SequenceId::Number(number))) => data.extend(&number.to_le_bytes()[..size]),
        (None, Some(SequenceId::Text(text))) => {
            push_string(&mut data, text.as_bytes()).expect("a request is under 4 GiB")
        }
        (size, _) => data.resize(size.unwrap_or(size_of::<u32>()), 0),
    }
    Tensor::new(planned.datatype, &[1, 1][..plan.batch_axes() + planned.dims.len()], data)
        .expect("an id is one element")
}

/// The state for a sequence's next request, taken from this request's outputs. A state that the model did not output
/// keeps its value.
pub(crate) fn next_state(
    plan: &ModelPlan,
    request: &ValidRequest,
    share: &[Option<Tensor>],
) -> Result<Option<ImplicitStateTensors>> {
    let Some(SequencePlan { states, .. }) = plan.sequence.as_ref().filter(|it| !it.states.is_empty()) else {
        return Ok(None);
    };
    let next = |ImplicitStatePlan { input, output, initial }: &ImplicitStatePlan| {
        let tensor = share[*output].as_ref().or(request.inputs[*input].as_ref()).unwrap_or(initial);
        if (tensor.datatype(), tensor.shape().len()) == (initial.datatype(), initial.shape().len()) {
            return Ok(tensor.clone());
        }
        let describe = |tensor: &Tensor| format!("{} of shape {}", tensor.datatype(), show_shape(tensor.shape()));
        let name = &plan.outputs[*output].tensor.name;
        let found = describe(tensor);
        let wanted = describe(initial);
        Err(Error::internal(format!("state '{name}' of model '{}' is {found}, but began as {wanted}", plan.name)))
    };
    states.iter().map(next).collect::<Result<_>>().map(Some)
}
