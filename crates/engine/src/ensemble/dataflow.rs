//! Decides which steps of one ensemble request can run, given the values so far. It has no thread or lock, and does not
//! look inside values.
//!
//! A tensor from a decoupled step is a stream, and so is everything computed from it. A step that reads streams runs
//! once for each of their values, one run at a time to keep their order, and reuses its other inputs. All the streams
//! that a step reads come from one decoupled step, so their values pair up.

use std::collections::VecDeque;
use std::mem;

use super::EnsemblePlan;

/// The values that each step of one ensemble request has received and not yet consumed.
pub(super) struct PendingStepInputs<V> {
    /// One consumer for each step, and a last one for the ensemble's outputs.
    consumers: Vec<TensorConsumer<V>>,
}

/// Something that reads tensors: a step, or the ensemble's outputs.
struct TensorConsumer<V> {
    inputs: Vec<ConsumerInputQueue<V>>,
    /// Whether this consumer may still run, and a requested output depends on it.
    is_needed: bool,
    is_running: bool,
}

/// One input of a consumer, with the values that wait on it.
struct ConsumerInputQueue<V> {
    tensor: usize,
    /// The step that produces the tensor. `None` for an input of the ensemble.
    writer: Option<usize>,
    /// If the tensor is a stream, the nearest decoupled step upstream of it.
    source: Option<usize>,
    values: ValueQueue<V>,
}

/// A queue that holds its first value without allocating, since only a stream has more.
struct ValueQueue<V> {
    front: Option<V>,
    rest: VecDeque<V>,
}

impl<V> ValueQueue<V> {
    const EMPTY: Self = Self { front: None, rest: VecDeque::new() };

    fn is_empty(&self) -> bool {
        self.front.is_none()
    }

    fn push_back(&mut self, value: V) {
        match self.front {
            Some(_) => self.rest.push_back(value),
            None => self.front = Some(value),
        }
    }

    fn pop_front(&mut self) -> Option<V> {
        mem::replace(&mut self.front, self.rest.pop_front())
    }
}

impl<V: Clone> TensorConsumer<V> {
    fn repeats(&self) -> bool {
        self.inputs.iter().any(|input| input.source.is_some())
    }

    fn take(&mut self) -> Option<Vec<V>> {
        let repeats = self.repeats();
        if !self.is_needed || self.is_running || self.inputs.iter().any(|input| input.values.is_empty()) {
            return None;
        }
        self.is_needed = repeats;
        let next = |input: &mut ConsumerInputQueue<V>| {
            // A value is moved out on its last use, which frees its memory.
            if input.source.is_some() || !repeats { input.values.pop_front() } else { input.values.front.clone() }
        };
        self.inputs.iter_mut().map(next).collect()
    }
}

impl<V: Clone> PendingStepInputs<V> {
    /// Creates the dataflow of one request. `wanted` are the tensors that the caller asked for.
    pub(super) fn new(plan: &EnsemblePlan, wanted: &[usize]) -> Self {
        let writer = |tensor| plan.steps.iter().position(|step| step.outputs.iter().any(|&(_, it)| it == tensor));
        let consumer = |tensors: &mut dyn Iterator<Item = usize>, sources: &[Option<usize>]| {
            let input = |tensor| {
                let writer = writer(tensor);
                ConsumerInputQueue {
                    tensor,
                    writer,
                    source: writer.and_then(|step| sources[step]),
                    values: ValueQueue::EMPTY,
                }
            };
            TensorConsumer { inputs: tensors.map(input).collect(), is_needed: true, is_running: false }
        };
        let mut consumers = Vec::with_capacity(plan.steps.len() + 1);
        let mut sources = Vec::new();
        for (index, step) in plan.steps.iter().enumerate() {
            let step_consumer = consumer(&mut step.inputs.iter().map(|&(_, tensor)| tensor), &sources);
            sources.push(
                step.is_decoupled.then_some(index).or(step_consumer.inputs.iter().find_map(|input| input.source)),
            );
            consumers.push(step_consumer);
        }
        consumers.push(consumer(&mut wanted.iter().copied(), &sources));
        let mut dataflow = Self { consumers };
        for (index, step) in plan.steps.iter().enumerate().rev() {
            dataflow.consumers[index].is_needed = step.outputs.iter().any(|&(_, tensor)| dataflow.is_read(tensor));
        }
        dataflow
    }

    pub(super) fn is_read(&self, tensor: usize) -> bool {
        self.consumers
            .iter()
            .any(|consumer| consumer.is_needed && consumer.inputs.iter().any(|input| input.tensor == tensor))
    }

    pub(super) fn write(&mut self, tensor: usize, value: &V) {
        let inputs =
            self.consumers.iter_mut().filter(|consumer| consumer.is_needed).flat_map(|consumer| &mut consumer.inputs);
        inputs.filter(|input| input.tensor == tensor).for_each(|input| input.values.push_back(value.clone()));
    }

    /// Returns a step that can run now, with its inputs. That step is not returned again until
    /// [`PendingStepInputs::finish`].
    pub(super) fn next_step(&mut self) -> Option<(usize, Vec<V>)> {
        let steps = self.consumers.len() - 1;
        let (index, inputs) =
            self.consumers[..steps].iter_mut().enumerate().find_map(|(at, it)| Some((at, it.take()?)))?;
        self.consumers[index].is_running = true;
        Some((index, inputs))
    }

    pub(super) fn finish(&mut self, step: usize) {
        self.consumers[step].is_running = false;
        // A step whose input stream has ended drops its other inputs, which in turn ends the streams that it writes.
        for index in step..self.consumers.len() - 1 {
            if self.consumers[index].inputs.iter().any(|input| self.is_exhausted(input)) {
                let consumer = &mut self.consumers[index];
                consumer.is_needed = false;
                consumer.inputs.iter_mut().for_each(|input| input.values = ValueQueue::EMPTY);
            }
        }
    }

    /// Whether an input has no value and will never get another.
    fn is_exhausted(&self, input: &ConsumerInputQueue<V>) -> bool {
        let may_write = |step: usize| self.consumers[step].is_running || self.consumers[step].is_needed;
        input.values.is_empty() && !input.writer.is_some_and(may_write)
    }

    /// Whether the request is complete. Call it only after [`PendingStepInputs::next_step`] has returned `None`.
    pub(super) fn is_over(&self) -> bool {
        self.consumers.iter().all(|consumer| !consumer.is_running)
    }

    /// The value of each wanted tensor in the next response, if one is ready. Streams from one decoupled step share a
    /// response, and tensors that are not streams go in the first.
    pub(super) fn next_outputs(&mut self) -> Option<Vec<Option<V>>> {
        let inputs = &self.consumers.last()?.inputs;
        let belongs = |input: &ConsumerInputQueue<V>, source| input.source.is_none() || input.source == source;
        let is_ready = |&source: &Option<usize>| {
            let is_awaited = |input: &&ConsumerInputQueue<V>| source.is_none() || belongs(input, source);
            inputs.iter().filter(is_awaited).all(|input| !input.values.is_empty() || self.is_exhausted(input))
        };
        let sources = inputs.iter().filter(|input| !input.values.is_empty()).map(|input| input.source);
        let source = sources.filter(is_ready).max()?;
        let inputs = self.consumers.last_mut()?.inputs.iter_mut();
        Some(inputs.map(|input| belongs(input, source).then(|| input.values.pop_front()).flatten()).collect())
    }
}
