//! Runs one row of a request, the witness, beside other rows, and sees whether its answer moves.
//!
//! Two batches of one shape run the same kernels, so with only its neighbours changed, the witness must get the same
//! answer almost to the bit. That shows mixing far too mild to tell from the rounding between batch sizes.

use nereid_backend::Instance;
use nereid_tensor::Tensor;

use super::neighbours::{extreme, first_row, mild, negated, scattered, shortened};
use super::tolerance::Rounding;
use crate::Plan;
use crate::execution::batch::{Outputs, assemble, divide, run_now};
use crate::request::job::Work;

/// Runtimes recompile over a shape's first runs, which changes their rounding, so a difference is looked at again.
const ATTEMPTS: usize = 3;

pub(super) enum Verdict {
    Independent,
    /// What was seen.
    Dependent(String),
    /// Why this request cannot tell.
    Unknown(String),
}

pub(super) struct Probe<'a> {
    pub(super) plan: &'a Plan,
    pub(super) instance: &'a mut dyn Instance,
}

/// It ends the probe early with `Err`.
type Step<T> = Result<T, Verdict>;

impl Probe<'_> {
    pub(super) fn rows(mut self, work: &Work) -> Verdict {
        self.probe_rows(&first_row(self.plan, work)).err().unwrap_or(Verdict::Independent)
    }

    /// `work` is the longest request of a batch that has shorter ones.
    pub(super) fn padding(mut self, work: &Work) -> Verdict {
        self.probe_padding(&first_row(self.plan, work)).err().unwrap_or(Verdict::Independent)
    }

    /// A second witness is made up, since the request may be one that shows nothing, as zeros are.
    fn probe_rows(&mut self, row: &Work) -> Step<()> {
        let plan = self.plan;
        let gentle = mild(plan, row);
        let mut has_compared = self.try_witness(row, &gentle)?;
        let varied = (!plan.on_gpu).then(|| scattered(plan, &gentle)).filter(|varied| varied.inputs != gentle.inputs);
        for witness in varied.iter().chain([&gentle]) {
            if tolerating_refusal(self.try_witness(witness, row))? == Some(true) {
                has_compared = true;
                break;
            }
        }
        has_compared
            .then_some(())
            .ok_or_else(|| Verdict::Unknown("it accepted no other input than the request's".into()))
    }

    /// Gives whether any neighbour could be tried.
    fn try_witness(&mut self, witness: &Work, other: &Work) -> Step<bool> {
        let plan = self.plan;
        let alone = self.run(&[witness])?;
        let among_copies = self.beside(witness, witness)?;
        if let Some(output) = among_copies.iter().find_map(|it| self.difference(&alone[0], it, Rounding::OtherShape)) {
            return Err(self.blame(witness, format!("output '{output}' of a request is not the same in a batch")));
        }

        let signs = if plan.on_gpu { &[][..] } else { &[1.0, -1.0] };
        let mut neighbours: Vec<_> = signs.iter().map(|&sign| extreme(plan, witness, sign)).collect();
        neighbours.dedup_by(|a, b| a.inputs == b.inputs);
        let mut has_compared = false;
        for neighbour in &neighbours {
            has_compared |= self.compare(witness, &among_copies, neighbour)?;
        }
        // Extreme integers are not safe to make, so the two witnesses are each other's larger and smaller neighbour.
        if !has_compared || !witness.inputs.iter().flatten().all(|tensor| tensor.datatype().is_float()) {
            has_compared |= self.compare(witness, &among_copies, other)?;
        }
        Ok(has_compared)
    }

    /// Gives whether `neighbour` could be tried.
    fn compare(&mut self, witness: &Work, among_copies: &[Outputs], neighbour: &Work) -> Step<bool> {
        if witness.inputs == neighbour.inputs {
            return Ok(false);
        }
        let mut expected = among_copies.to_vec();
        let mut attempts = 0;
        loop {
            let Some(answers) = tolerating_refusal(self.beside(witness, neighbour))? else { return Ok(false) };
            let differs = |(expected, answer)| self.difference(expected, answer, Rounding::SameShape);
            let Some(output) = expected.iter().zip(&answers).find_map(differs) else { return Ok(true) };
            attempts += 1;
            if attempts == ATTEMPTS {
                let cause = format!("output '{output}' of a request changes with the other requests of its batch");
                return Err(self.blame(witness, cause));
            }
            expected = self.beside(witness, witness)?;
        }
    }

    fn probe_padding(&mut self, long: &Work) -> Step<()> {
        let plan = self.plan;
        let short = shortened(plan, long, long.length(plan).unwrap_or(0) / 2);
        self.compare_padded(&short, long)?;
        let others = [Some(mild(plan, &short)), (!plan.on_gpu).then(|| negated(plan, &short))];
        for witness in others.iter().flatten().filter(|other| other.inputs != short.inputs) {
            tolerating_refusal(self.compare_padded(witness, long))?;
        }
        Ok(())
    }

    fn compare_padded(&mut self, short: &Work, long: &Work) -> Step<()> {
        let (alone, padded) = (self.run(&[short])?, self.run(&[short, long])?);
        match self.difference(&alone[0], &padded[0], Rounding::OtherShape) {
            Some(output) => Err(self.blame(short, format!("output '{output}' of a request changes with its padding"))),
            None => Ok(()),
        }
    }

    /// The witness's answers as the first row and as the last. A recurrent model gets the first right, and a batch
    /// that is the same from both ends would hide a reversal.
    fn beside(&mut self, witness: &Work, neighbour: &Work) -> Step<Vec<Outputs>> {
        let mut rows = vec![neighbour; self.plan.max_batch_size.clamp(2, 3)];
        rows[0] = witness;
        let mut answers = self.run(&rows)?;
        let first = answers.remove(0);
        if witness.inputs != neighbour.inputs {
            rows.reverse();
            answers = self.run(&rows)?;
        }
        Ok([first].into_iter().chain(answers.pop()).collect())
    }

    fn run(&mut self, rows: &[&Work]) -> Step<Vec<Outputs>> {
        // The error may quote a caller's data, and this goes to the log.
        let executed = run_now(self.instance, assemble(self.plan, rows, 0))
            .map_err(|_| Verdict::Unknown(format!("a test of {} of its rows failed", rows.len())))?;
        divide(self.plan, rows, 0, &executed.outputs).map_err(Verdict::Dependent)
    }

    /// A model that draws random numbers or keeps state cannot be shown to be safe, but its batch is not the cause.
    fn blame(&mut self, witness: &Work, cause: String) -> Verdict {
        let runs = self.run(&[witness]).and_then(|first| Ok((first, self.run(&[witness])?)));
        let varies = runs.ok().and_then(|(first, second)| self.difference(&first[0], &second[0], Rounding::SameShape));
        Verdict::Dependent(varies.map_or(cause, |output| format!("output '{output}' differs from one run to the next")))
    }

    /// Names an output that differs by more than rounding.
    fn difference(&self, expected: &Outputs, actual: &Outputs, rounding: Rounding) -> Option<String> {
        let differs = |expected: &Tensor, actual| rounding.is_exceeded(self.plan, expected, actual);
        let pairs = expected.iter().zip(actual).map(|(expected, actual)| expected.as_ref().zip(actual.as_ref()));
        let index =
            pairs.into_iter().position(|pair| pair.is_some_and(|(expected, actual)| differs(expected, actual)))?;
        Some(self.plan.outputs[index].tensor.name.to_string())
    }
}

/// A made-up input that the model refuses shows nothing, and the probe goes on.
fn tolerating_refusal<T>(step: Step<T>) -> Step<Option<T>> {
    match step {
        Err(Verdict::Unknown(_)) => Ok(None),
        step => step.map(Some),
    }
}
