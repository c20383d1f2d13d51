//! One interface over the two batchers: the dynamic batcher and the sequence batcher.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nereid_sched::{
    BatchCloseReason, BatchPoll, DynamicBatcher, ExceededQueueLimit, RequestBatchingInfo, RequestId, SequenceBatcher,
    SequenceEnqueueError, SequencePolicy, SequenceRequestInfo, SequenceSlot,
};
use nereid_status::Error;
use nereid_wire::SequenceId;

use crate::request::job::{InferenceJob, ShapeKey, ValidRequest};
use crate::request::queue_budget::queue_full;
use crate::scheduling::sequence::{self, ImplicitStateTensors};
use crate::{FailureReason, ModelPlan};

/// Why a request that never ran is failed: the reason for the statistics, and the error for its caller.
pub(crate) type Rejection = (FailureReason, Error);

/// A model's dynamic batcher or sequence batcher, which decides the requests of each batch.
pub(crate) struct BatchScheduler {
    plan: Arc<ModelPlan>,
    batcher: DynamicOrSequenceBatcher,
    /// Whether requests of several sequences may run together. If not, the instance runs a batch's requests one by one.
    sequences_merge: bool,
}

#[expect(clippy::large_enum_variant, reason = "there is one for each model, and it never moves")]
enum DynamicOrSequenceBatcher {
    Dynamic(DynamicBatcher<ShapeKey, InferenceJob>),
    Sequences(SequenceBatcher<SequenceId, InferenceJob, ImplicitStateTensors>),
}

/// Calls a method that both batchers have.
macro_rules! either {
    ($any:expr, $($call:tt)*) => {
        match $any {
            DynamicOrSequenceBatcher::Dynamic(queue) => queue.$($call)*,
            DynamicOrSequenceBatcher::Sequences(queue) => queue.$($call)*,
        }
    };
}

impl BatchScheduler {
    pub(crate) fn new(plan: Arc<ModelPlan>, instances: usize, max_sequences: usize) -> Self {
        let batcher = match &plan.sequence {
            Some(sequence) => DynamicOrSequenceBatcher::Sequences(SequenceBatcher::new(SequencePolicy {
                instances,
                max_sequences,
                ..sequence.policy.clone()
            })),
            None => DynamicOrSequenceBatcher::Dynamic(DynamicBatcher::new(plan.policy.clone())),
        };
        let sequences_merge = plan.policy.max_batch_size > 1 || !plan.may_rerun();
        Self { plan, batcher, sequences_merge }
    }

    pub(crate) fn len(&self) -> usize {
        either!(&self.batcher, len())
    }

    pub(crate) fn next_expiry(&self) -> Option<Instant> {
        either!(&self.batcher, next_expiry())
    }

    pub(crate) fn expire(&mut self, now: Instant) -> Vec<InferenceJob> {
        either!(&mut self.batcher, expire(now))
    }

    pub(crate) fn stop_delaying(&mut self) {
        either!(&mut self.batcher, stop_delaying());
    }

    #[expect(clippy::result_large_err, reason = "the job is moved back, where a box would allocate")]
    pub(crate) fn push(&mut self, now: Instant, job: InferenceJob) -> Result<RequestId, (Rejection, InferenceJob)> {
        let plan = &*self.plan;
        let request = &job.request;
        let context = &request.context;
        match &mut self.batcher {
            DynamicOrSequenceBatcher::Dynamic(batcher) => {
                let info = request_info(plan, request);
                batcher.push(now, info, job).map_err(|(refusal, job)| (overloaded(plan, refusal), job))
            }
            DynamicOrSequenceBatcher::Sequences(sequences) => {
                let id = context.sequence.clone().expect("admission requires an id");
                let info = SequenceRequestInfo {
                    sequence: id.clone(),
                    starts: context.starts_sequence,
                    ends: context.ends_sequence || plan.sequence.as_ref().is_some_and(|it| it.is_iterative),
                    session: context.session,
                    timeout: context.timeout,
                };
                sequences.push(now, info, job).map_err(|(refusal, job)| match refusal {
                    SequenceEnqueueError::Full(refusal) => (overloaded(plan, refusal), job),
                    SequenceEnqueueError::NotStarted => {
                        ((FailureReason::Invalid, sequence::not_started(plan, &id)), job)
                    }
                })
            }
        }
    }

    /// Queues the parts of a request that has started. Sequences are never split.
    pub(crate) fn push_parts(&mut self, parts: Vec<InferenceJob>) -> Vec<RequestId> {
        let DynamicOrSequenceBatcher::Dynamic(batcher) = &mut self.batcher else { return Vec::new() };
        let arrived = parts[0].arrived;
        batcher
            .push_parts(arrived, parts.into_iter().map(|job| (request_info(&self.plan, &job.request), job)).collect())
    }

    /// The number of queued requests that have not started.
    pub(crate) fn unstarted(&self) -> usize {
        if let DynamicOrSequenceBatcher::Dynamic(batcher) = &self.batcher { batcher.unstarted() } else { self.len() }
    }

    /// Records how long a batch of `work` took.
    pub(crate) fn record_run(&mut self, work: usize, time: Duration) {
        if let DynamicOrSequenceBatcher::Dynamic(batcher) = &mut self.batcher {
            batcher.record_run(work, time);
        }
    }

    /// The most work that a batch may have.
    pub(crate) fn max_work(&self) -> usize {
        if let DynamicOrSequenceBatcher::Dynamic(batcher) = &self.batcher { batcher.max_work() } else { usize::MAX }
    }

    /// The id of the sequence that `request` starts, if a sequence with that id is still open.
    pub(crate) fn restarted_by(&self, request: &ValidRequest) -> Option<SequenceId> {
        let DynamicOrSequenceBatcher::Sequences(sequences) = &self.batcher else { return None };
        request.context.sequence.as_ref().filter(|id| request.context.starts_sequence && sequences.is_open(id)).cloned()
    }

    /// Removes and returns a request that is still queued, together with the rest of its sequence.
    pub(crate) fn cancel(&mut self, id: RequestId) -> Vec<InferenceJob> {
        either!(&mut self.batcher, cancel(id).into_iter().collect())
    }

    /// Tells the batcher how long a caller waited before it gave up. A model that preserves ordering ignores this.
    pub(crate) fn record_abandoned(&mut self, arrived: Instant) {
        if let (DynamicOrSequenceBatcher::Dynamic(batcher), false) = (&mut self.batcher, self.plan.preserve_ordering) {
            let now = Instant::now();
            batcher.record_abandoned(now, now - arrived);
        }
    }

    pub(crate) fn last_close_reason(&self) -> Option<BatchCloseReason> {
        if let DynamicOrSequenceBatcher::Dynamic(batcher) = &self.batcher {
            Some(batcher.last_close_reason())
        } else {
            None
        }
    }

    pub(crate) fn cancel_all(&mut self) -> Vec<InferenceJob> {
        if let DynamicOrSequenceBatcher::Dynamic(batcher) = &mut self.batcher {
            batcher.cancel_all()
        } else {
            self.abandon(|_, _| true)
        }
    }

    /// Ends the sequences for which `is_selected` returns true, and returns their queued requests.
    pub(crate) fn abandon(&mut self, is_selected: impl Fn(&SequenceId, Option<u64>) -> bool) -> Vec<InferenceJob> {
        if let DynamicOrSequenceBatcher::Sequences(sequences) = &mut self.batcher {
            sequences.abandon(is_selected)
        } else {
            Vec::new()
        }
    }

    pub(crate) fn is_due(&self, now: Instant, instance: usize) -> bool {
        match &self.batcher {
            DynamicOrSequenceBatcher::Dynamic(batcher) => batcher.is_due(now),
            DynamicOrSequenceBatcher::Sequences(queue) => {
                queue.is_due(now, instance, |job, state| sequence::key(&self.plan, job, state))
            }
        }
    }

    /// Forms an instance's next batch, or says how long to wait. `is_busy` means that the instance is running a batch,
    /// so it would only stage this one.
    pub(crate) fn poll(&mut self, now: Instant, instance: usize, is_busy: bool) -> BatchPoll<InferenceJob> {
        match &mut self.batcher {
            DynamicOrSequenceBatcher::Dynamic(batcher) if is_busy => batcher.poll_ahead(now),
            DynamicOrSequenceBatcher::Dynamic(batcher) => batcher.poll(now),
            DynamicOrSequenceBatcher::Sequences(queue) => {
                match queue.poll(now, instance, |job, state| sequence::key(&self.plan, job, state)) {
                    BatchPoll::Run(scheduled) => BatchPoll::Run(sequence::to_batch_jobs(&self.plan, scheduled)),
                    BatchPoll::Wait(until) => BatchPoll::Wait(until),
                }
            }
        }
    }

    pub(crate) fn finish_sequence_request(&mut self, slot: SequenceSlot, state: Option<ImplicitStateTensors>) {
        if let DynamicOrSequenceBatcher::Sequences(sequences) = &mut self.batcher {
            sequences.finish(Instant::now(), slot, state);
        }
    }

    pub(crate) fn reschedule(&mut self, mut job: InferenceJob) {
        let slot = job.slot.take().expect("a sequence's request runs in a slot");
        if let DynamicOrSequenceBatcher::Sequences(sequences) = &mut self.batcher {
            sequences.reschedule(Instant::now(), slot, job);
        }
    }

    pub(crate) fn merges(&self) -> bool {
        if let DynamicOrSequenceBatcher::Dynamic(batcher) = &self.batcher {
            batcher.merges()
        } else {
            self.sequences_merge
        }
    }

    /// Makes every request run alone from now on, except that sequences which cannot be rerun go on sharing batches.
    /// Returns whether this call turned merging off.
    pub(crate) fn stop_merging(&mut self) -> bool {
        match &mut self.batcher {
            DynamicOrSequenceBatcher::Dynamic(batcher) => batcher.stop_merging(),
            DynamicOrSequenceBatcher::Sequences(_) => self.plan.may_rerun() && mem::take(&mut self.sequences_merge),
        }
    }
}

fn request_info(plan: &ModelPlan, request: &ValidRequest) -> RequestBatchingInfo<ShapeKey> {
    RequestBatchingInfo {
        key: request.shape_key(plan),
        rows: request.rows,
        row_size: request.row_size(plan),
        is_divisible: request.rows > 1
            && (plan.schedules_rows() || (plan.splits && request.rows > plan.max_batch_size)),
        priority: request.context.priority,
        timeout: request.context.timeout,
    }
}

fn overloaded(plan: &ModelPlan, refusal: ExceededQueueLimit) -> Rejection {
    let (limit, help) = match refusal {
        ExceededQueueLimit::TooManyRequests { limit } => {
            (format!("{limit} requests"), "retry later, or raise max_queue_size")
        }
        ExceededQueueLimit::TooManySequences { limit } => {
            (format!("{limit} sequences"), "retry later, or raise --max-sequences")
        }
    };
    (FailureReason::QueueFull, queue_full(&format!("model '{}' queues at most {limit}", plan.name), help))
}
