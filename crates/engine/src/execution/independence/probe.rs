//! The independence probe: runs one row of a request, the subject, beside other rows, and checks whether its outputs
//! change.
//!
//! Two batches of one shape run the same kernels, so if only its neighbours change, the subject must get the same
//! outputs almost to the bit. That reveals mixing far too slight to tell from the rounding between batch sizes.

use nereid_tensor::Tensor;

use super::neighbours::{
    extreme, mild, negated, row_at, scattered, shortened, shortest_row, with_more_padding, with_tokens,
};
use super::tolerance::RoundingToleranceLevel;
use crate::ModelPlan;
use crate::execution::batch::{OutputTensors, RunBatchFn, assemble, divide};
use crate::request::job::ValidRequest;

/// How often a difference must be seen before it counts. Runtimes recompile over a shape's first runs, which changes
/// their rounding.
const ATTEMPTS: usize = 3;

/// The result of one probe.
pub(super) enum IndependenceVerdict {
    Independent,
    /// Batching changes the outputs. The text says what was observed.
    Dependent(String),
    /// The probe was inconclusive with this request. The text says why.
    Unknown(String),
}

/// Runs test batches on one instance, to find out whether rows or padding affect a request's outputs.
pub(super) struct IndependenceProbe<'a> {
    pub(super) plan: &'a ModelPlan,
    pub(super) run_batch: &'a mut RunBatchFn<'a>,
}

/// The result of a part of a probe. `Err` ends the probe early with that verdict.
type ProbeResult<T> = Result<T, IndependenceVerdict>;

impl IndependenceProbe<'_> {
    pub(super) fn rows(mut self, request: &ValidRequest) -> IndependenceVerdict {
        self.probe_rows(&row_at(self.plan, request, 0)).err().unwrap_or(IndependenceVerdict::Independent)
    }

    /// Probes whether padding changes outputs. `request` is the longest request of a batch that also has shorter ones.
    pub(super) fn padding(mut self, request: &ValidRequest) -> IndependenceVerdict {
        self.probe_padding(&row_at(self.plan, request, 0)).err().unwrap_or(IndependenceVerdict::Independent)
    }

    /// Probes whether removing the padding that `request` came with changes its outputs.
    pub(super) fn unpadding(mut self, request: &ValidRequest) -> IndependenceVerdict {
        self.probe_unpadding(request).err().unwrap_or(IndependenceVerdict::Independent)
    }

    fn probe_unpadding(&mut self, request: &ValidRequest) -> ProbeResult<()> {
        let plan = self.plan;
        let is_padded = |(padded, unpadded): &(ValidRequest, ValidRequest)| padded.inputs != unpadded.inputs;
        let (padded, unpadded) = (shortest_row(plan, request).filter(is_padded))
            .ok_or_else(|| IndependenceVerdict::Unknown("the request has no padding".into()))?;
        self.compare_unpadded(&padded, &unpadded)?;
        // Padding that a long text hides, as in a maximum over its tokens, shows beside very few. Other tokens may also
        // reveal what the real ones happen to hide.
        let mut other_tokens = mild(plan, &padded);
        if let Some(tokens) = &plan.tokens {
            other_tokens.inputs[tokens.mask].clone_from(&padded.inputs[tokens.mask]);
        }
        let length = unpadded.row_size(plan);
        for (row, length) in [(&padded, 1), (&padded, length.min(2)), (&other_tokens, 1), (&other_tokens, length)] {
            let subject = with_more_padding(plan, row, length);
            unless_inconclusive(self.compare_unpadded(&subject, &with_tokens(plan, row, length)))?;
        }
        Ok(())
    }

    fn compare_unpadded(&mut self, padded: &ValidRequest, unpadded: &ValidRequest) -> ProbeResult<()> {
        let length = unpadded.row_size(self.plan);
        let actual = self.run(&[unpadded])?.remove(0);
        let mut expected = self.run(&[padded])?.remove(0);
        for (index, _) in self.plan.outputs.iter().enumerate().filter(|(_, planned)| planned.is_per_token) {
            // Only an output whose one axis of tokens is axis 1 is ever served without its padding.
            let cut = |tensor: &Tensor| (tensor.shape().get(1) > Some(&length)).then(|| tensor.resized(1, length, &[]));
            let is_comparable =
                |cut: &Tensor| actual[index].as_ref().is_some_and(|it| it.shape().get(2..) == cut.shape().get(2..));
            expected[index] = expected[index].as_ref().and_then(cut).filter(is_comparable);
        }
        match self.difference(&expected, &actual, RoundingToleranceLevel::Unpadded) {
            Some(output) => Err(IndependenceVerdict::Dependent(format!("output '{output}' changes without it"))),
            None => Ok(()),
        }
    }

    /// Probes with `row` and then with a synthetic subject, since a real row, such as one of zeros, may reveal nothing.
    fn probe_rows(&mut self, row: &ValidRequest) -> ProbeResult<()> {
        let plan = self.plan;
        let gentle = mild(plan, row);
        let mut has_compared = self.try_subject(row, &gentle)?;
        let varied = (!plan.on_gpu).then(|| scattered(plan, &gentle)).filter(|varied| varied.inputs != gentle.inputs);
        for subject in varied.iter().chain([&gentle]) {
            if unless_inconclusive(self.try_subject(subject, row))? == Some(true) {
                has_compared = true;
                break;
            }
        }
        has_compared
            .then_some(())
            .ok_or_else(|| IndependenceVerdict::Unknown("it accepted no other input than the request's".into()))
    }

    /// Runs `subject` alone, among copies of itself and beside other rows. Returns whether any neighbour could be
    /// tried.
    fn try_subject(&mut self, subject: &ValidRequest, other: &ValidRequest) -> ProbeResult<bool> {
        let plan = self.plan;
        let alone = self.run(&[subject])?;
        let among_copies = self.beside(subject, subject)?;
        if let Some(output) =
            among_copies.iter().find_map(|it| self.difference(&alone[0], it, RoundingToleranceLevel::OtherShape))
        {
            return Err(
                self.dependent_verdict(subject, format!("output '{output}' of a request is not the same in a batch"))
            );
        }

        let signs = if plan.on_gpu { &[][..] } else { &[1.0, -1.0] };
        let mut neighbours: Vec<_> = signs.iter().map(|&sign| extreme(plan, subject, sign)).collect();
        neighbours.dedup_by(|a, b| a.inputs == b.inputs);
        let mut has_compared = false;
        for neighbour in &neighbours {
            has_compared |= self.compare(subject, &among_copies, neighbour)?;
        }
        // Extreme integers are not safe to generate, so the two subjects serve as each other's larger and smaller
        // neighbour.
        if !has_compared || !subject.inputs.iter().flatten().all(|tensor| tensor.datatype().is_float()) {
            has_compared |= self.compare(subject, &among_copies, other)?;
        }
        Ok(has_compared)
    }

    /// Checks that `subject` gets the same outputs beside `neighbour` as among copies of itself. Returns whether
    /// `neighbour` could be tried.
    fn compare(
        &mut self,
        subject: &ValidRequest,
        among_copies: &[OutputTensors],
        neighbour: &ValidRequest,
    ) -> ProbeResult<bool> {
        if subject.inputs == neighbour.inputs {
            return Ok(false);
        }
        let mut expected = among_copies.to_vec();
        let mut attempts = 0;
        loop {
            let Some(outputs) = unless_inconclusive(self.beside(subject, neighbour))? else { return Ok(false) };
            let differs = |(expected, actual)| self.difference(expected, actual, RoundingToleranceLevel::SameShape);
            let Some(output) = expected.iter().zip(&outputs).find_map(differs) else { return Ok(true) };
            attempts += 1;
            if attempts == ATTEMPTS {
                let cause = format!("output '{output}' of a request changes with the other requests of its batch");
                return Err(self.dependent_verdict(subject, cause));
            }
            expected = self.beside(subject, subject)?;
        }
    }

    fn probe_padding(&mut self, long: &ValidRequest) -> ProbeResult<()> {
        let plan = self.plan;
        let short = shortened(plan, long, long.length(plan).unwrap_or(0) / 2);
        self.compare_padded(&short, long)?;
        let others = [Some(mild(plan, &short)), (!plan.on_gpu).then(|| negated(plan, &short))];
        for subject in others.iter().flatten().filter(|other| other.inputs != short.inputs) {
            unless_inconclusive(self.compare_padded(subject, long))?;
        }
        Ok(())
    }

    fn compare_padded(&mut self, short: &ValidRequest, long: &ValidRequest) -> ProbeResult<()> {
        let alone = self.run(&[short])?;
        let padded = self.run(&[short, long])?;
        match self.difference(&alone[0], &padded[0], RoundingToleranceLevel::OtherShape) {
            Some(output) => {
                Err(self.dependent_verdict(short, format!("output '{output}' of a request changes with its padding")))
            }
            None => Ok(()),
        }
    }

    /// The subject's outputs as the first row of a batch and as the last. Both are needed: a recurrent model gets the
    /// first row right, and a symmetric batch would hide a reversal.
    fn beside(&mut self, subject: &ValidRequest, neighbour: &ValidRequest) -> ProbeResult<Vec<OutputTensors>> {
        let mut rows = vec![neighbour; self.plan.max_batch_size.clamp(2, 3)];
        rows[0] = subject;
        let mut outputs = self.run(&rows)?;
        let first = outputs.remove(0);
        if subject.inputs != neighbour.inputs {
            rows.reverse();
            outputs = self.run(&rows)?;
        }
        Ok([first].into_iter().chain(outputs.pop()).collect())
    }

    fn run(&mut self, rows: &[&ValidRequest]) -> ProbeResult<Vec<OutputTensors>> {
        // The error is dropped, since it may quote a caller's data and the verdict goes to the log.
        let executed = (self.run_batch)(assemble(self.plan, rows, 0))
            .map_err(|_| IndependenceVerdict::Unknown(format!("a test of {} of its rows failed", rows.len())))?;
        divide(self.plan, rows, 0, &executed.outputs).map_err(IndependenceVerdict::Dependent)
    }

    /// Builds the `Dependent` verdict. If the outputs also vary between lone runs, as with random numbers or hidden
    /// state, it reports that instead of `cause`: such a model cannot be shown to be safe, but batching is not at
    /// fault.
    fn dependent_verdict(&mut self, subject: &ValidRequest, cause: String) -> IndependenceVerdict {
        let runs = self.run(&[subject]).and_then(|first| Ok((first, self.run(&[subject])?)));
        let varies = runs
            .ok()
            .and_then(|(first, second)| self.difference(&first[0], &second[0], RoundingToleranceLevel::SameShape));
        IndependenceVerdict::Dependent(
            varies.map_or(cause, |output| format!("output '{output}' differs from one run to the next")),
        )
    }

    /// Names an output that differs by more than rounding.
    fn difference(
        &self,
        expected: &OutputTensors,
        actual: &OutputTensors,
        tolerance: RoundingToleranceLevel,
    ) -> Option<String> {
        let differs = |expected: &Tensor, actual| tolerance.is_exceeded(self.plan, expected, actual);
        let pairs = expected.iter().zip(actual).map(|(expected, actual)| expected.as_ref().zip(actual.as_ref()));
        let index =
            pairs.into_iter().position(|pair| pair.is_some_and(|(expected, actual)| differs(expected, actual)))?;
        Some(self.plan.outputs[index].tensor.name.to_string())
    }
}

/// Turns an inconclusive result into `None`, so that the probe goes on when the model rejects a synthetic input.
fn unless_inconclusive<T>(result: ProbeResult<T>) -> ProbeResult<Option<T>> {
    match result {
        Err(IndependenceVerdict::Unknown(_)) => Ok(None),
        result => result.map(Some),
    }
}
