use std::time::{Duration, Instant};

use nereid_status::Result;
use nereid_tensor::{Shape, Tensor};
use nereid_wire::Response;

use crate::Plan;
use crate::cache::Key;
use crate::regions::OpenWindow;

/// Gets a request's one outcome, on any thread and with no lock held. It should be quick: an instance may be waiting.
pub type Responder = Box<dyn FnOnce(Result<Response>) + Send>;

/// What a request holds besides its tensors, so that the bound on queued bytes bounds tiny requests too.
pub(crate) const OVERHEAD_BYTES: usize = 1024;

/// A request that suits its model.
pub(crate) struct Work {
    /// In the plan's order, and shaped as the model sees them.
    pub(crate) inputs: Vec<Option<Tensor>>,
    pub(crate) rows: usize,
    pub(crate) outputs: Vec<Wanted>,
}

pub(crate) struct Wanted {
    pub(crate) index: usize,
    /// 0 for the tensor itself.
    pub(crate) classes: usize,
    pub(crate) window: Option<OpenWindow>,
}

/// Equal for requests whose tensors can be stacked.
pub(crate) type ShapeKey = Shape;

impl Work {
    pub(crate) fn shape_key(&self, plan: &Plan) -> ShapeKey {
        let mut key = ShapeKey::new();
        for (tensor, input) in self.inputs.iter().zip(&plan.inputs).filter(|_| plan.policy.max_batch_size > 1) {
            if input.optional {
                key.push(tensor.is_some().into());
            }
            if let Some(tensor) = tensor.as_ref().filter(|_| input.tensor.dims.contains(&None)) {
                key.extend_from_slice(&tensor.shape()[1..]);
            }
        }
        key
    }

    pub(crate) fn byte_size(&self) -> usize {
        OVERHEAD_BYTES + self.inputs.iter().flatten().map(|tensor| tensor.data().len()).sum::<usize>()
    }
}

pub(crate) struct Job {
    pub(crate) work: Work,
    pub(crate) responder: Responder,
    pub(crate) arrived: Instant,
    /// Its place among the answers, on a model that keeps them in order.
    pub(crate) turn: Option<u64>,
    /// Whether it has been in a batch that could not be used.
    pub(crate) is_rerun: bool,
    /// On a model that caches: where its outputs belong, and how long it took to find that they were not there.
    pub(crate) cache_miss: Option<(Key, Duration)>,
}
