//! The two kinds of queue behind one face: requests that batch freely, and sequences.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use nereid_sched::{
    Batcher, Closing, Offer, Poll, Refusal, RequestId, SequenceOffer, SequencePolicy, SequenceRefusal, Sequences, Slot,
};
use nereid_status::Error;
use nereid_wire::SequenceId;

use crate::request::job::{Job, ShapeKey, Work};
use crate::request::queue_budget::queue_full;
use crate::scheduling::sequence::{self, State};
use crate::{Fault, Plan};

/// Why requests that never ran are failed.
pub(crate) type Rebuff = (Fault, Error);

pub(crate) struct Scheduler {
    plan: Arc<Plan>,
    kind: Kind,
    /// Whether requests of several sequences may run together. If not, their instance takes each batch apart.
    sequences_merge: bool,
}

enum Kind {
    Free(Batcher<ShapeKey, Job>),
    Sequences(Sequences<SequenceId, Job, State>),
}

/// Calls a method that both kinds have.
macro_rules! either {
    ($kind:expr, $($call:tt)*) => {
        match $kind {
            Kind::Free(queue) => queue.$($call)*,
            Kind::Sequences(queue) => queue.$($call)*,
        }
    };
}

impl Scheduler {
    pub(crate) fn new(plan: Arc<Plan>, instances: usize, max_sequences: usize) -> Self {
        let kind = match &plan.sequence {
            Some(sequence) => {
                Kind::Sequences(Sequences::new(SequencePolicy { instances, max_sequences, ..sequence.policy.clone() }))
            }
            None => Kind::Free(Batcher::new(plan.policy.clone())),
        };
        let sequences_merge = plan.policy.max_batch_size > 1 || !plan.may_rerun();
        Self { plan, kind, sequences_merge }
    }

    pub(crate) fn len(&self) -> usize {
        either!(&self.kind, len())
    }

    pub(crate) fn next_expiry(&self) -> Option<Instant> {
        either!(&self.kind, next_expiry())
    }

    pub(crate) fn expire(&mut self, now: Instant) -> Vec<Job> {
        either!(&mut self.kind, expire(now))
    }

    pub(crate) fn stop_delaying(&mut self) {
        either!(&mut self.kind, stop_delaying());
    }

    #[expect(clippy::result_large_err, reason = "the job is moved back, where a box would allocate")]
    pub(crate) fn push(&mut self, now: Instant, job: Job) -> Result<RequestId, (Rebuff, Job)> {
        let (plan, work) = (&*self.plan, &job.work);
        let context = &work.context;
        match &mut self.kind {
            Kind::Free(batcher) => {
                let (priority, timeout) = (context.priority, context.timeout);
                let offer = Offer { key: work.shape_key(plan), rows: work.rows, priority, timeout };
                batcher.push(now, offer, job).map_err(|(refusal, job)| (overloaded(plan, refusal), job))
            }
            Kind::Sequences(sequences) => {
                let id = context.sequence.clone().expect("admission requires an id");
                let offer = SequenceOffer {
                    sequence: id.clone(),
                    starts: context.starts_sequence,
                    ends: context.ends_sequence,
                    session: context.session,
                    timeout: context.timeout,
                };
                sequences.push(now, offer, job).map_err(|(refusal, job)| match refusal {
                    SequenceRefusal::Full(refusal) => (overloaded(plan, refusal), job),
                    SequenceRefusal::NotStarted => ((Fault::Invalid, sequence::not_started(plan, &id)), job),
                })
            }
        }
    }

    /// The sequence that `work` starts, if one of that id has not ended.
    pub(crate) fn restarted_by(&self, work: &Work) -> Option<SequenceId> {
        let Kind::Sequences(sequences) = &self.kind else { return None };
        work.context.sequence.as_ref().filter(|id| work.context.starts_sequence && sequences.is_open(id)).cloned()
    }

    /// The request if it still waits, with the rest of its sequence.
    pub(crate) fn cancel(&mut self, id: RequestId) -> Vec<Job> {
        either!(&mut self.kind, cancel(id).into_iter().collect())
    }

    /// Tells of a caller who gave up. A model that keeps order takes no notice.
    pub(crate) fn note_departure(&mut self, arrived: Instant) {
        if let (Kind::Free(batcher), false) = (&mut self.kind, self.plan.preserve_ordering) {
            let now = Instant::now();
            batcher.note_departure(now, now - arrived);
        }
    }

    pub(crate) fn last_closing(&self) -> Option<Closing> {
        if let Kind::Free(batcher) = &self.kind { Some(batcher.last_closing()) } else { None }
    }

    pub(crate) fn cancel_all(&mut self) -> Vec<Job> {
        if let Kind::Free(batcher) = &mut self.kind { batcher.cancel_all() } else { self.abandon(|_, _| true) }
    }

    /// As `Sequences::abandon`.
    pub(crate) fn abandon(&mut self, is_meant: impl Fn(&SequenceId, Option<u64>) -> bool) -> Vec<Job> {
        if let Kind::Sequences(sequences) = &mut self.kind { sequences.abandon(is_meant) } else { Vec::new() }
    }

    pub(crate) fn is_due(&self, now: Instant, instance: usize) -> bool {
        match &self.kind {
            Kind::Free(batcher) => batcher.is_due(now),
            Kind::Sequences(queue) => queue.is_due(now, instance, |job, state| sequence::key(&self.plan, job, state)),
        }
    }

    /// `is_busy` says that the instance would only stage the batch.
    pub(crate) fn poll(&mut self, now: Instant, instance: usize, is_busy: bool) -> Poll<Job> {
        match &mut self.kind {
            Kind::Free(batcher) if is_busy => batcher.poll_ahead(now),
            Kind::Free(batcher) => batcher.poll(now),
            Kind::Sequences(queue) => {
                match queue.poll(now, instance, |job, state| sequence::key(&self.plan, job, state)) {
                    Poll::Run(turns) => Poll::Run(sequence::lay_out(&self.plan, turns)),
                    Poll::Wait(until) => Poll::Wait(until),
                }
            }
        }
    }

    pub(crate) fn finish_turn(&mut self, slot: Slot, state: Option<State>) {
        if let Kind::Sequences(sequences) = &mut self.kind {
            sequences.finish(Instant::now(), slot, state);
        }
    }

    pub(crate) fn merges(&self) -> bool {
        if let Kind::Free(batcher) = &self.kind { batcher.merges() } else { self.sequences_merge }
    }

    /// Gives whether this changed anything.
    pub(crate) fn stop_merging(&mut self) -> bool {
        match &mut self.kind {
            Kind::Free(batcher) => batcher.stop_merging(),
            Kind::Sequences(_) => self.plan.may_rerun() && mem::take(&mut self.sequences_merge),
        }
    }
}

fn overloaded(plan: &Plan, refusal: Refusal) -> Rebuff {
    let limit = match refusal {
        Refusal::TooManyRequests { limit } => format!("{limit} requests; retry later, or raise max_queue_size"),
        Refusal::TooManySequences { limit } => format!("{limit} sequences; retry later, or raise --max-sequences"),
    };
    (Fault::QueueFull, queue_full(&format!("model '{}' queues at most {limit}", plan.name)))
}
