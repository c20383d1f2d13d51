//! What a stateful model sees of its sequences: control inputs, the state that is kept for it, and fixed rows.

use std::sync::Arc;
use std::time::Instant;

use nereid_sched::{SequencePolicy, Turn};
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Tensor, push_string, show_shape};
use nereid_wire::{Context, SequenceId};

use crate::request::job::{Job, ShapeKey, Work};
use crate::{Caller, Plan};

/// One tensor for each of the plan's states.
pub(crate) type State = Arc<[Tensor]>;

#[derive(Clone, Debug)]
pub struct SequencePlan {
    /// Apart from its count of instances.
    pub policy: SequencePolicy,
    /// Whether a sequence always has the same row of a batch. Rows between are filled, and marked as not ready.
    pub fixes_rows: bool,
    pub flags: Vec<FlagInput>,
    /// The input that takes the sequence's id.
    pub id_input: Option<usize>,
    pub states: Vec<StatePlan>,
}

#[derive(Clone, Debug)]
pub struct FlagInput {
    pub flag: Flag,
    pub input: usize,
    /// For false and for true.
    pub values: [Tensor; 2],
}

#[derive(Clone, Copy, Debug)]
pub enum Flag {
    Start,
    End,
    Ready,
}

/// What the model gives as `output` is its `input` on the sequence's next request.
#[derive(Clone, Debug)]
pub struct StatePlan {
    pub input: usize,
    pub output: usize,
    pub initial: Tensor,
}

pub(crate) fn admit(plan: &Plan, sequence: &SequencePlan, work: &Work) -> Result<()> {
    let wanted = sequence.id_input.map(|input| plan.inputs[input].tensor.datatype);
    let problem = match (&work.context.sequence, wanted) {
        (None, _) => "must specify a non-zero or non-empty correlation ID; set the parameter sequence_id".into(),
        _ if work.rows != 1 => "must specify batch-size 1 due to requirements of sequence batcher".into(),
        (Some(id), Some(wanted)) if matches!(id, SequenceId::Text(_)) != (wanted == DataType::Bytes) => {
            let kind = if wanted == DataType::Bytes { "a string" } else { "an integer" };
            format!("has sequence_id {id}, but the model's CONTROL_SEQUENCE_CORRID takes {kind}")
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("inference request to model '{}' {problem}", plan.name)))
}

pub(crate) fn not_started(plan: &Plan, id: &SequenceId) -> Error {
    let idle = plan.sequence.as_ref().map(|sequence| sequence.policy.max_idle).unwrap_or_default();
    Error::invalid(format!(
        "inference request for sequence {id} to model '{}' must specify the START flag on the first request of the \
         sequence; a sequence also ends when it is idle for {idle:?}, when a request of it is cancelled, and when the model is reloaded or restarts",
        plan.name
    ))
}

pub(crate) fn key(plan: &Plan, job: &Job, state: Option<&State>) -> ShapeKey {
    let mut key = job.work.shape_key(plan);
    for (index, planned) in plan.sequence.iter().flat_map(|sequence| &sequence.states).enumerate() {
        key.extend_from_slice(state.map_or(&planned.initial, |state| &state[index]).shape());
    }
    key
}

/// The jobs of a batch, each with its controls and state.
pub(crate) fn lay_out(plan: &Plan, turns: Vec<Turn<Job, State>>) -> Vec<Job> {
    let sequence = plan.sequence.as_ref().expect("only a stateful model has turns");
    let mut jobs = Vec::with_capacity(turns.len());
    for Turn { payload: mut job, slot, state } in turns {
        for (planned, tensor) in sequence.states.iter().zip(state.iter().flat_map(|state| state.iter())) {
            job.work.inputs[planned.input] = Some(tensor.clone());
        }
        while sequence.fixes_rows && jobs.len() < slot.row {
            // A real request's data, since zeros are not valid input for every model.
            let mut work =
                Work { inputs: job.work.inputs.clone(), rows: 1, outputs: Vec::new(), context: Context::default() };
            add_controls(plan, &mut work, false);
            jobs.push(Job { is_filler: true, ..Job::new(work, Caller::new(drop), Instant::now()) });
        }
        add_controls(plan, &mut job.work, true);
        jobs.push(Job { slot: Some(slot), ..job });
    }
    jobs
}

/// Fills in the controls and states that `work` does not have yet.
pub(crate) fn add_controls(plan: &Plan, Work { inputs, context, .. }: &mut Work, is_ready: bool) {
    let Some(sequence) = &plan.sequence else { return };
    for FlagInput { flag, input, values } in &sequence.flags {
        let value = match flag {
            Flag::Start => context.starts_sequence,
            Flag::End => context.ends_sequence,
            Flag::Ready => is_ready,
        };
        inputs[*input].get_or_insert_with(|| values[usize::from(value)].clone());
    }
    if let Some(input) = sequence.id_input {
        inputs[input].get_or_insert_with(|| id_tensor(plan, input, context.sequence.as_ref()));
    }
    for StatePlan { input, initial, .. } in &sequence.states {
        inputs[*input].get_or_insert_with(|| initial.clone());
    }
}

/// A 32-bit type keeps the low bits.
fn id_tensor(plan: &Plan, input: usize, id: Option<&SequenceId>) -> Tensor {
    let (planned, mut data) = (&plan.inputs[input].tensor, Vec::new());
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

/// The state that a request's outputs leave for the next. What the model did not give stays as it was.
pub(crate) fn next_state(plan: &Plan, work: &Work, share: &[Option<Tensor>]) -> Result<Option<State>> {
    let Some(SequencePlan { states, .. }) = plan.sequence.as_ref().filter(|it| !it.states.is_empty()) else {
        return Ok(None);
    };
    let next = |StatePlan { input, output, initial }: &StatePlan| {
        let tensor = share[*output].as_ref().or(work.inputs[*input].as_ref()).unwrap_or(initial);
        if (tensor.datatype(), tensor.shape().len()) == (initial.datatype(), initial.shape().len()) {
            return Ok(tensor.clone());
        }
        let describe = |tensor: &Tensor| format!("{} of shape {}", tensor.datatype(), show_shape(tensor.shape()));
        let (name, found, wanted) = (&plan.outputs[*output].tensor.name, describe(tensor), describe(initial));
        Err(Error::internal(format!("state '{name}' of model '{}' is {found}, but began as {wanted}", plan.name)))
    };
    states.iter().map(next).collect::<Result<_>>().map(Some)
}
