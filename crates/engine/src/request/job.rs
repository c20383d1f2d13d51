//! The forms that a request takes inside the engine: validated, and then queued.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use nereid_sched::SequenceSlot;
use nereid_status::Result;
use nereid_tensor::{Shape, Tensor};
use nereid_wire::{RequestContext, Response};

use crate::request::cache::CacheKey;
use crate::request::shared_memory::RegionRange;
use crate::scheduling::sequence::ImplicitStateTensors;
use crate::{CallerContext, FailureReason, InputStacking, ModelPlan, ModelVersionStats, RequestDurations};

/// The memory that a request is charged besides its tensors, so that the limit on queued bytes also limits tiny
/// requests.
pub(crate) const OVERHEAD_BYTES: usize = 1024;

/// A request that has passed validation against its model.
#[derive(Clone, Default)]
pub(crate) struct ValidRequest {
    /// The input tensors in the plan's order, shaped as the model sees them. `None` for an input that was not given.
    pub(crate) inputs: Vec<Option<Tensor>>,
    pub(crate) rows: usize,
    pub(crate) outputs: Vec<ResolvedOutputRequest>,
    pub(crate) context: RequestContext,
    /// Set for a part of a request. It notes why the first part failed, which is how the whole request is counted.
    pub(crate) failure_of_whole: Option<Arc<OnceLock<FailureReason>>>,
}

/// An output that a request asks for, and the form to return it in.
#[derive(Clone)]
pub(crate) struct ResolvedOutputRequest {
    pub(crate) index: usize,
    /// How many top classes to return instead of the tensor. 0 returns the tensor itself.
    pub(crate) classes: usize,
    /// The shared memory to write the output to, if the request names any.
    pub(crate) window: Option<RegionRange>,
    /// Whether the output may be left in GPU memory.
    pub(crate) may_stay: bool,
    /// Whether the output's values for padding go unread.
    pub(crate) ignores_padding: bool,
}

impl ResolvedOutputRequest {
    /// Asks for an output as a plain tensor in host memory.
    pub(crate) fn tensor(index: usize) -> Self {
        Self { index, classes: 0, window: None, may_stay: false, ignores_padding: false }
    }
}

/// A key that is equal for requests whose tensors can be stacked into one batch.
pub(crate) type ShapeKey = Shape;

impl ValidRequest {
    pub(crate) fn shape_key(&self, plan: &ModelPlan) -> ShapeKey {
        let mut key = ShapeKey::new();
        let length = self.length(plan);
        if plan.max_batch_size <= 1 {
            return key;
        }
        key.extend(length.map(|length| plan.length_bounds.partition_point(|&bound| bound < length)));
        for (tensor, input) in self.inputs.iter().zip(&plan.inputs) {
            if input.optional {
                key.push(tensor.is_some().into());
            }
            match (tensor, &input.stacking) {
                (Some(tensor), InputStacking::Rows) if input.tensor.dims.contains(&None) => {
                    key.extend_from_slice(&tensor.shape()[1..]);
                }
                _ => {}
            }
        }
        key
    }

    /// The length of the request's padded inputs, which validation found to be equal. `None` if it has no padded input.
    pub(crate) fn length(&self, plan: &ModelPlan) -> Option<usize> {
        self.padded_lengths(plan).next().map(|(_, length)| length)
    }

    pub(crate) fn padded_lengths<'a>(&self, plan: &'a ModelPlan) -> impl Iterator<Item = (&'a str, usize)> {
        plan.inputs.iter().zip(&self.inputs).filter_map(|(input, tensor)| match input.stacking {
            InputStacking::Padded { axis, .. } => Some((&*input.tensor.name, tensor.as_ref()?.shape()[axis])),
            _ => None,
        })
    }

    /// What one row costs to run: its tokens or its padded length, or else the number of its elements.
    pub(crate) fn row_size(&self, plan: &ModelPlan) -> usize {
        let elements = || self.inputs.iter().flatten().map(Tensor::element_count).sum::<usize>() / self.rows;
        self.padded_tokens(plan).or_else(|| self.length(plan)).unwrap_or_else(elements)
    }

    pub(crate) fn is_part(&self) -> bool {
        self.failure_of_whole.is_some()
    }

    /// Counts a request for which the model produced outputs, unless it is only a part of one.
    pub(crate) fn count(&self, stats: &mut ModelVersionStats, times: RequestDurations, outcome: &Result<Response>) {
        if !self.is_part() {
            stats.record(self.rows, times, outcome);
        }
    }

    /// Counts a request that failed. For a part, it leaves the reason to be counted with the whole request.
    pub(crate) fn count_failure(&self, stats: &mut ModelVersionStats, reason: FailureReason, time: Duration) {
        match &self.failure_of_whole {
            Some(failure) => _ = failure.set(reason),
            None => stats.record_fault(reason, time),
        }
    }

    pub(crate) fn byte_size(&self) -> usize {
        OVERHEAD_BYTES + self.context.byte_size() + self.inputs.iter().flatten().map(Tensor::byte_size).sum::<usize>()
    }

    /// Copies GPU inputs to host memory and asks for the outputs there too, for code that reads tensor values.
    pub(crate) fn keep_on_host(&mut self) -> Result<()> {
        self.outputs.iter_mut().for_each(|wanted| wanted.may_stay = false);
        for tensor in self.inputs.iter_mut().flatten().filter(|tensor| tensor.on_device().is_some()) {
            *tensor = tensor.clone().into_host()?;
        }
        Ok(())
    }
}

/// A queued or running request, with its caller and its scheduling state.
pub(crate) struct InferenceJob {
    pub(crate) request: ValidRequest,
    pub(crate) caller: CallerContext,
    pub(crate) arrived: Instant,
    /// The request's position in the order of replies, on a model that preserves ordering.
    pub(crate) reply_position: Option<u64>,
    /// Whether the request is being run again alone, because its batch failed or could not be used.
    pub(crate) is_rerun: bool,
    /// After a cache miss: the key to store the outputs under, and how long the lookup took.
    pub(crate) cache_miss: Option<(CacheKey, Duration)>,
    /// The batch slot of the request's sequence. Set once the request is scheduled to run.
    pub(crate) slot: Option<SequenceSlot>,
    /// The state tensors that this request produced for the next request of its sequence.
    pub(crate) next_state: Option<ImplicitStateTensors>,
    /// Whether this is no real request, but fills the batch row of a sequence that has nothing to run.
    pub(crate) is_filler: bool,
    /// Set once a decoupled model has streamed a response. It lasts across rescheduling.
    pub(crate) stream: Option<StreamProgress>,
    /// When a request that has been rescheduled first ran, which is when its wait in the queue ended.
    pub(crate) first_started: Option<Instant>,
}

pub(crate) struct StreamProgress {
    /// The time from the request's arrival to its first response.
    pub(crate) first_response: Duration,
    /// The bytes of streamed responses that the caller has not read yet.
    pub(crate) unread: Arc<AtomicUsize>,
}

impl InferenceJob {
    pub(crate) fn new(request: ValidRequest, caller: CallerContext, arrived: Instant) -> Self {
        Self {
            request,
            caller,
            arrived,
            reply_position: None,
            is_rerun: false,
            cache_miss: None,
            slot: None,
            next_state: None,
            is_filler: false,
            stream: None,
            first_started: None,
        }
    }

    /// A copy with the same inputs and cancel token, for test runs. It replies to nobody, and writes no shared memory.
    pub(crate) fn copy_for_check(&self) -> Self {
        let ValidRequest { inputs, rows, outputs, .. } = &self.request;
        let outputs = outputs.iter().map(|output| ResolvedOutputRequest { window: None, ..*output }).collect();
        let request = ValidRequest { inputs: inputs.clone(), rows: *rows, outputs, ..ValidRequest::default() };
        let caller = CallerContext { cancel_token: self.caller.cancel_token.clone(), ..CallerContext::new(drop) };
        Self { is_filler: self.is_filler, ..Self::new(request, caller, self.arrived) }
    }
}
