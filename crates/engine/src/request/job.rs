use std::time::{Duration, Instant};

use nereid_sched::Slot;
use nereid_status::Result;
use nereid_tensor::{Shape, Tensor};
use nereid_wire::Context;

use crate::request::cache::Key;
use crate::request::shared_memory::OpenWindow;
use crate::scheduling::sequence::State;
use crate::{Caller, Plan, Stacking};

/// What a request holds besides its tensors, so that the bound on queued bytes bounds tiny requests too.
pub(crate) const OVERHEAD_BYTES: usize = 1024;

/// A request that suits its model.
pub(crate) struct Work {
    /// In the plan's order, and shaped as the model sees them.
    pub(crate) inputs: Vec<Option<Tensor>>,
    pub(crate) rows: usize,
    pub(crate) outputs: Vec<Wanted>,
    pub(crate) context: Context,
}

pub(crate) struct Wanted {
    pub(crate) index: usize,
    /// 0 for the tensor itself.
    pub(crate) classes: usize,
    pub(crate) window: Option<OpenWindow>,
    /// Whether it may be left on a GPU.
    pub(crate) may_stay: bool,
}

/// Equal for requests whose tensors can be stacked.
pub(crate) type ShapeKey = Shape;

impl Work {
    pub(crate) fn shape_key(&self, plan: &Plan) -> ShapeKey {
        let (mut key, length) = (ShapeKey::new(), self.length(plan));
        if plan.max_batch_size <= 1 {
            return key;
        }
        key.extend(length.map(|length| plan.length_bounds.partition_point(|&bound| bound < length)));
        for (tensor, input) in self.inputs.iter().zip(&plan.inputs) {
            if input.optional {
                key.push(tensor.is_some().into());
            }
            match (tensor, &input.stacking) {
                (Some(tensor), Stacking::Rows) if input.tensor.dims.contains(&None) => {
                    key.extend_from_slice(&tensor.shape()[1..]);
                }
                _ => {}
            }
        }
        key
    }

    /// That of its padded inputs, which admission has found to agree.
    pub(crate) fn length(&self, plan: &Plan) -> Option<usize> {
        self.padded_lengths(plan).next().map(|(_, length)| length)
    }

    pub(crate) fn padded_lengths<'a>(&self, plan: &'a Plan) -> impl Iterator<Item = (&'a str, usize)> {
        plan.inputs.iter().zip(&self.inputs).filter_map(|(input, tensor)| match input.stacking {
            Stacking::Padded { axis, .. } => Some((&*input.tensor.name, tensor.as_ref()?.shape()[axis])),
            _ => None,
        })
    }

    pub(crate) fn byte_size(&self) -> usize {
        OVERHEAD_BYTES + self.context.byte_size() + self.inputs.iter().flatten().map(Tensor::byte_size).sum::<usize>()
    }

    /// For whatever must read its tensors.
    pub(crate) fn keep_on_host(&mut self) -> Result<()> {
        self.outputs.iter_mut().for_each(|wanted| wanted.may_stay = false);
        for tensor in self.inputs.iter_mut().flatten().filter(|tensor| tensor.on_device().is_some()) {
            *tensor = tensor.clone().into_host()?;
        }
        Ok(())
    }
}

pub(crate) struct Job {
    pub(crate) work: Work,
    pub(crate) caller: Caller,
    pub(crate) arrived: Instant,
    /// Its place among the answers, on a model that keeps them in order.
    pub(crate) turn: Option<u64>,
    /// Whether it has been in a batch that could not be used.
    pub(crate) is_rerun: bool,
    /// On a model that caches: where its outputs belong, and how long it took to find that they were not there.
    pub(crate) cache_miss: Option<(Key, Duration)>,
    /// Its sequence's, from when it runs.
    pub(crate) slot: Option<Slot>,
    /// What it leaves for its sequence's next request.
    pub(crate) next_state: Option<State>,
    /// It only holds a row for a sequence that has nothing to run.
    pub(crate) is_filler: bool,
}

impl Job {
    pub(crate) fn new(work: Work, caller: Caller, arrived: Instant) -> Self {
        let (turn, cache_miss, slot, next_state) = (None, None, None, None);
        Self { work, caller, arrived, turn, is_rerun: false, cache_miss, slot, next_state, is_filler: false }
    }
}
