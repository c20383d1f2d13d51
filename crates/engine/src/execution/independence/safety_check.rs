//! Compares real batches with lone runs of some of their requests, since a probe has only a few rows and synthetic
//! values. A model that gets a batch badly wrong is no longer batched, even if its config asks for batching.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use nereid_backend::BatchOutput;
use nereid_tensor::Tensor;

use super::tolerance::RoundingToleranceLevel;
use crate::execution::batch::{RunBatchFn, assemble, divide};
use crate::request::job::InferenceJob;
use crate::{ModelPlan, RowProbeMode};

/// Records which kinds of batch have matched their requests' lone runs. Equal requests cannot reveal every kind of
/// mixing, so a batch of unequal ones is checked too, and so is the first batch with padding.
#[derive(Default)]
pub(crate) struct BatchSafetyCheck {
    passed_any: AtomicBool,
    passed_unequal: AtomicBool,
    passed_padded: AtomicBool,
    /// The rows of the largest batch that has passed. Some models, such as a mixture of experts, keep rows independent
    /// only up to a certain number.
    most_rows: AtomicUsize,
}

impl BatchSafetyCheck {
    /// Whether this batch is of a kind that has not passed the check yet.
    pub(crate) fn is_due(&self, plan: &ModelPlan, jobs: &[InferenceJob]) -> bool {
        let is_new = || !self.passed_unequal.load(Relaxed) && (!self.passed_any.load(Relaxed) || are_unequal(jobs));
        let is_first_padded = || !self.passed_padded.load(Relaxed) && most_padded(plan, jobs).is_some();
        let is_largest = || plan.row_probe == RowProbeMode::Decides && rows(jobs) > self.most_rows.load(Relaxed);
        jobs.len() > 1 && (is_new() || is_first_padded() || is_largest())
    }

    /// Runs some of the jobs alone, and describes an output that differs in `together`, the batch's result. A model
    /// whose outputs vary between lone runs cannot be checked, and passes.
    pub(crate) fn compare_with_lone_runs(
        &self,
        plan: &ModelPlan,
        run_batch: &mut RunBatchFn,
        jobs: &[InferenceJob],
        together: &BatchOutput,
    ) -> Option<String> {
        let requests: Vec<_> = jobs.iter().map(|job| &job.request).collect();
        let shares = divide(plan, &requests, 0, &together.outputs).ok()?;
        // Both ends are checked, since a recurrent model gets the first row right, and normalising over a batch hardly
        // changes its largest row.
        let mismatch = [0, jobs.len() - 1].into_iter().chain(most_padded(plan, jobs)).find_map(|position| {
            let request = &jobs[position].request;
            let mut alone = || run_batch(assemble(plan, &[request], 0)).ok().map(|run| run.outputs);
            let first = alone()?;
            let index = first_difference(plan, &first, &shares[position])?;
            first_difference(plan, &first, &alone()?).is_none().then_some(index)
        });
        if mismatch.is_none() {
            self.passed_any.store(true, Relaxed);
            self.most_rows.fetch_max(rows(jobs), Relaxed);
            self.passed_padded.fetch_or(most_padded(plan, jobs).is_some(), Relaxed);
            self.passed_unequal.fetch_or(are_unequal(jobs), Relaxed);
        }
        mismatch.map(|index| {
            format!("output '{}' of a request was not the same in a batch", plan.outputs[index].tensor.name)
        })
    }
}

fn rows(jobs: &[InferenceJob]) -> usize {
    jobs.iter().map(|job| job.request.rows).sum()
}

fn most_padded(plan: &ModelPlan, jobs: &[InferenceJob]) -> Option<usize> {
    let lengths = || jobs.iter().map(|job| job.request.length(plan));
    let shortest = lengths().min().filter(|&shortest| Some(shortest) != lengths().max())?;
    lengths().position(|length| length == shortest)
}

fn are_unequal(jobs: &[InferenceJob]) -> bool {
    jobs.first().map(|job| &job.request.inputs) != jobs.last().map(|job| &job.request.inputs)
}

fn first_difference(plan: &ModelPlan, alone: &[Option<Tensor>], other: &[Option<Tensor>]) -> Option<usize> {
    alone.iter().zip(other).position(|pair| matches!(pair, (Some(alone), Some(other)) if differs(plan, alone, other)))
}

fn differs(plan: &ModelPlan, alone: &Tensor, other: &Tensor) -> bool {
    // A batch may pad an output to its longest row, as with generated text. That is not mixing, and the values cannot
    // be compared.
    if alone.element_count() != other.element_count() {
        return alone.shape().first() != other.shape().first();
    }
    let tolerance = if plan.row_probe == RowProbeMode::Decides {
        RoundingToleranceLevel::OtherShape
    } else {
        RoundingToleranceLevel::Loose
    };
    tolerance.is_exceeded(plan, alone, other)
}
