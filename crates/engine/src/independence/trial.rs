//! Ends the batching of a model that gets real batches badly wrong, even where its config asks for batching. Two
//! requests of an early batch are run alone as well.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nereid_backend::{Executed, Instance};
use nereid_tensor::Tensor;

use crate::Plan;
use crate::batch::{assemble, divide, run_now};
use crate::job::Job;

/// Relative to the answer's norm. Far above the rounding of FP16 and INT8 kernels, which varies with the batch size.
const TOLERANCE: f64 = 0.1;

/// What a model has passed so far. Equal requests cannot show every kind of mixing, so unequal ones are tried too, and
/// so is the first batch that has any padding.
#[derive(Default)]
pub(crate) struct Trials {
    passed_any: AtomicBool,
    passed_unequal: AtomicBool,
    passed_padded: AtomicBool,
}

impl Trials {
    pub(crate) fn is_due(&self, plan: &Plan, jobs: &[Job]) -> bool {
        let is_new = || !self.passed_unequal.load(Relaxed) && (!self.passed_any.load(Relaxed) || are_unequal(jobs));
        jobs.len() > 1 && (is_new() || (!self.passed_padded.load(Relaxed) && most_padded(plan, jobs).is_some()))
    }

    /// Names an output that `together` got wrong. A model whose answers vary by themselves cannot be judged, and passes.
    pub(crate) fn judge(
        &self,
        plan: &Plan,
        instance: &mut dyn Instance,
        jobs: &[Job],
        together: &Executed,
    ) -> Option<String> {
        let requests: Vec<_> = jobs.iter().map(|job| &job.work).collect();
        let shares = divide(plan, &requests, 0, &together.outputs).ok()?;
        // Both ends, since a recurrent model gets the first right, and the largest of a normalised batch hardly moves.
        let fault = [0, jobs.len() - 1].into_iter().chain(most_padded(plan, jobs)).find_map(|position| {
            let work = &jobs[position].work;
            let mut alone = || run_now(instance, assemble(plan, &[work], 0)).ok().map(|run| run.outputs);
            let first = alone()?;
            let index = first_difference(&first, &shares[position])?;
            first_difference(&first, &alone()?).is_none().then_some(index)
        });
        if fault.is_none() {
            self.passed_any.store(true, Relaxed);
            self.passed_padded.fetch_or(most_padded(plan, jobs).is_some(), Relaxed);
            self.passed_unequal.fetch_or(are_unequal(jobs), Relaxed);
        }
        fault.map(|index| {
            format!("output '{}' of a request was not the same in a batch", plan.outputs[index].tensor.name)
        })
    }
}

fn most_padded(plan: &Plan, jobs: &[Job]) -> Option<usize> {
    let lengths = || jobs.iter().map(|job| job.work.length(plan));
    let shortest = lengths().min().filter(|&shortest| Some(shortest) != lengths().max())?;
    lengths().position(|length| length == shortest)
}

fn are_unequal(jobs: &[Job]) -> bool {
    jobs.first().map(|job| &job.work.inputs) != jobs.last().map(|job| &job.work.inputs)
}

fn first_difference(alone: &[Option<Tensor>], other: &[Option<Tensor>]) -> Option<usize> {
    alone.iter().zip(other).position(|pair| matches!(pair, (Some(alone), Some(other)) if differs(alone, other)))
}

fn differs(alone: &Tensor, other: &Tensor) -> bool {
    // A batch may pad an axis to its longest row, as generated text is. That is no mixing, and cannot be compared.
    if alone.element_count() != other.element_count() {
        return alone.shape().first() != other.shape().first();
    }
    alone.differs_from(other, TOLERANCE)
}
