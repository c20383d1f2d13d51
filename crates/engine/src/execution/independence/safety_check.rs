//! Compares real batches with lone runs of two of their requests, since a probe has few rows and made-up values. It
//! ends the batching of a model that gets them badly wrong even where its config asks for batching.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use nereid_backend::{Executed, Instance};
use nereid_tensor::Tensor;

use super::tolerance::Rounding;
use crate::execution::batch::{assemble, divide, run_now};
use crate::request::job::Job;
use crate::{Plan, RowProbe};

/// What a model has passed so far. Equal requests cannot show every kind of mixing, so unequal ones are tried too, and
/// so is the first batch that has any padding.
#[derive(Default)]
pub(crate) struct Trials {
    passed_any: AtomicBool,
    passed_unequal: AtomicBool,
    passed_padded: AtomicBool,
    /// Some models treat rows alike only up to a number of them, as a mixture of experts does.
    most_rows: AtomicUsize,
}

impl Trials {
    pub(crate) fn is_due(&self, plan: &Plan, jobs: &[Job]) -> bool {
        let is_new = || !self.passed_unequal.load(Relaxed) && (!self.passed_any.load(Relaxed) || are_unequal(jobs));
        let is_first_padded = || !self.passed_padded.load(Relaxed) && most_padded(plan, jobs).is_some();
        let is_largest = || plan.row_probe == RowProbe::Decides && rows(jobs) > self.most_rows.load(Relaxed);
        jobs.len() > 1 && (is_new() || is_first_padded() || is_largest())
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
            let index = first_difference(plan, &first, &shares[position])?;
            first_difference(plan, &first, &alone()?).is_none().then_some(index)
        });
        if fault.is_none() {
            self.passed_any.store(true, Relaxed);
            self.most_rows.fetch_max(rows(jobs), Relaxed);
            self.passed_padded.fetch_or(most_padded(plan, jobs).is_some(), Relaxed);
            self.passed_unequal.fetch_or(are_unequal(jobs), Relaxed);
        }
        fault.map(|index| {
            format!("output '{}' of a request was not the same in a batch", plan.outputs[index].tensor.name)
        })
    }
}

fn rows(jobs: &[Job]) -> usize {
    jobs.iter().map(|job| job.work.rows).sum()
}

fn most_padded(plan: &Plan, jobs: &[Job]) -> Option<usize> {
    let lengths = || jobs.iter().map(|job| job.work.length(plan));
    let shortest = lengths().min().filter(|&shortest| Some(shortest) != lengths().max())?;
    lengths().position(|length| length == shortest)
}

fn are_unequal(jobs: &[Job]) -> bool {
    jobs.first().map(|job| &job.work.inputs) != jobs.last().map(|job| &job.work.inputs)
}

fn first_difference(plan: &Plan, alone: &[Option<Tensor>], other: &[Option<Tensor>]) -> Option<usize> {
    alone.iter().zip(other).position(|pair| matches!(pair, (Some(alone), Some(other)) if differs(plan, alone, other)))
}

fn differs(plan: &Plan, alone: &Tensor, other: &Tensor) -> bool {
    // A batch may pad an axis to its longest row, as generated text is. That is no mixing, and cannot be compared.
    if alone.element_count() != other.element_count() {
        return alone.shape().first() != other.shape().first();
    }
    let rounding = if plan.row_probe == RowProbe::Decides { Rounding::OtherShape } else { Rounding::Gross };
    rounding.is_exceeded(plan, alone, other)
}
