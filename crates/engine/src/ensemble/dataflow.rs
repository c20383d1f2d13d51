//! Which steps of one request can run, given the values so far. It has no thread or lock, and does not look at values.
//!
//! A tensor from a decoupled step is a stream, and so is all that follows from it. A step that reads streams runs once
//! for each of their values, one run at a time so that their order holds, and reuses its other inputs. Those
//! streams have one source, so their values pair up.

use std::collections::VecDeque;

use super::EnsemblePlan;

pub(super) struct Flow<V> {
    /// The steps, and last the ensemble's outputs, which are read in the same way.
    readers: Vec<Reader<V>>,
}

struct Reader<V> {
    ports: Vec<Port<V>>,
    /// Whether it may yet run, and anything that was asked for depends on it.
    is_needed: bool,
    is_running: bool,
}

struct Port<V> {
    tensor: usize,
    /// The step that writes it.
    writer: Option<usize>,
    /// If it is a stream, the nearest decoupled step that it follows from.
    source: Option<usize>,
    values: VecDeque<V>,
}

impl<V: Clone> Reader<V> {
    fn repeats(&self) -> bool {
        self.ports.iter().any(|port| port.source.is_some())
    }

    fn take(&mut self) -> Option<Vec<V>> {
        let repeats = self.repeats();
        if !self.is_needed || self.is_running || self.ports.iter().any(|port| port.values.is_empty()) {
            return None;
        }
        self.is_needed = repeats;
        let next = |port: &mut Port<V>| {
            // Its last use lets go of a value, and so of its memory.
            if port.source.is_some() || !repeats { port.values.pop_front() } else { port.values.front().cloned() }
        };
        self.ports.iter_mut().map(next).collect()
    }
}

impl<V: Clone> Flow<V> {
    /// `wanted` are the tensors that the caller asked for.
    pub(super) fn new(plan: &EnsemblePlan, wanted: &[usize]) -> Self {
        let writer = |tensor| plan.steps.iter().position(|step| step.outputs.iter().any(|&(_, it)| it == tensor));
        let reader = |tensors: &mut dyn Iterator<Item = usize>, sources: &[Option<usize>]| {
            let port = |tensor| {
                let writer = writer(tensor);
                Port { tensor, writer, source: writer.and_then(|step| sources[step]), values: VecDeque::new() }
            };
            Reader { ports: tensors.map(port).collect(), is_needed: true, is_running: false }
        };
        let (mut readers, mut sources) = (Vec::with_capacity(plan.steps.len() + 1), Vec::new());
        for (index, step) in plan.steps.iter().enumerate() {
            let step_reader = reader(&mut step.inputs.iter().map(|&(_, tensor)| tensor), &sources);
            sources.push(step.is_decoupled.then_some(index).or(step_reader.ports.iter().find_map(|port| port.source)));
            readers.push(step_reader);
        }
        readers.push(reader(&mut wanted.iter().copied(), &sources));
        let mut flow = Self { readers };
        for (index, step) in plan.steps.iter().enumerate().rev() {
            flow.readers[index].is_needed = step.outputs.iter().any(|&(_, tensor)| flow.is_read(tensor));
        }
        flow
    }

    pub(super) fn is_read(&self, tensor: usize) -> bool {
        self.readers.iter().any(|reader| reader.is_needed && reader.ports.iter().any(|port| port.tensor == tensor))
    }

    pub(super) fn write(&mut self, tensor: usize, value: &V) {
        let ports = self.readers.iter_mut().filter(|reader| reader.is_needed).flat_map(|reader| &mut reader.ports);
        ports.filter(|port| port.tensor == tensor).for_each(|port| port.values.push_back(value.clone()));
    }

    /// A step that can run now, and its inputs. It does not run again until [`Flow::finish`].
    pub(super) fn next_step(&mut self) -> Option<(usize, Vec<V>)> {
        let steps = self.readers.len() - 1;
        let (index, inputs) =
            self.readers[..steps].iter_mut().enumerate().find_map(|(at, it)| Some((at, it.take()?)))?;
        self.readers[index].is_running = true;
        Some((index, inputs))
    }

    pub(super) fn finish(&mut self, step: usize) {
        self.readers[step].is_running = false;
        // A step whose stream has ended lets go of its other inputs, and ends the streams that it writes.
        for index in step..self.readers.len() - 1 {
            if self.readers[index].ports.iter().any(|port| self.is_dry(port)) {
                let reader = &mut self.readers[index];
                reader.is_needed = false;
                reader.ports.iter_mut().for_each(|port| port.values.clear());
            }
        }
    }

    fn is_dry(&self, port: &Port<V>) -> bool {
        let may_write = |step: usize| self.readers[step].is_running || self.readers[step].is_needed;
        port.values.is_empty() && !port.writer.is_some_and(may_write)
    }

    /// Once no step can start, whether none ever will.
    pub(super) fn is_over(&self) -> bool {
        self.readers.iter().all(|reader| !reader.is_running)
    }

    /// For each wanted tensor, its value in the next response. Streams of one source go together, and the tensors
    /// that are no streams go with the first response.
    pub(super) fn next_outputs(&mut self) -> Option<Vec<Option<V>>> {
        let ports = &self.readers.last()?.ports;
        let belongs = |port: &Port<V>, source| port.source.is_none() || port.source == source;
        let is_ready = |&source: &Option<usize>| {
            let is_awaited = |port: &&Port<V>| source.is_none() || belongs(port, source);
            ports.iter().filter(is_awaited).all(|port| !port.values.is_empty() || self.is_dry(port))
        };
        let sources = ports.iter().filter(|port| !port.values.is_empty()).map(|port| port.source);
        let source = sources.filter(is_ready).max()?;
        let ports = self.readers.last_mut()?.ports.iter_mut();
        Some(ports.map(|port| belongs(port, source).then(|| port.values.pop_front()).flatten()).collect())
    }
}
