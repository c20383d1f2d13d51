use std::num::NonZeroUsize;
use std::sync::Arc;

use nereid_status::{Error, Result};
use nereid_tensor::{Tensor, show_shape};
use parking_lot::Mutex;

use crate::{Batch, BatchInputParts, BatchOutput, BatchResultSender, BatchTimings, Instance};

/// Lets a model that was exported at one batch size take any: a batch runs as pieces of that size.
///
/// The last piece is filled up with copies of a real row, since zeros are not valid input for every model.
pub struct FixedBatchAdapter {
    inner: Box<dyn Instance>,
    size: usize,
}

impl FixedBatchAdapter {
    pub fn new(inner: Box<dyn Instance>, size: NonZeroUsize) -> Self {
        Self { inner, size: size.get() }
    }

    /// The pieces, each with its number of real rows.
    fn cut(&self, batch: Batch) -> Result<Vec<(usize, Batch)>> {
        let rows = batch.inputs.iter().flatten().find_map(|input| input.shape().first().copied()).unwrap_or(0);
        let empty = Batch { wanted: batch.wanted, is_warmup: batch.is_warmup, stop: batch.stop, ..Batch::default() };
        let mut pieces: Vec<_> =
            (0..rows).step_by(self.size).map(|start| (self.size.min(rows - start), empty.clone())).collect();
        for input in batch.inputs {
            let Some(tensor) = input.map(BatchInputParts::into_tensor).transpose()? else {
                pieces.iter_mut().for_each(|(_, piece)| piece.inputs.push(None));
                continue;
            };
            let single_rows =
                tensor.split_rows(&vec![1; rows]).ok_or_else(|| Error::internal("inputs differ in rows"))?;
            for ((_, piece), real) in pieces.iter_mut().zip(single_rows.chunks(self.size)) {
                let mut stacked = BatchInputParts::new(&real[0]);
                (1..self.size).for_each(|row| stacked.push(&real[row.min(real.len() - 1)]));
                piece.inputs.push(Some(stacked));
            }
        }
        Ok(pieces)
    }
}

impl Instance for FixedBatchAdapter {
    fn depth(&self) -> usize {
        self.inner.depth()
    }

    fn submit(&mut self, batch: Batch, completion: BatchResultSender) {
        if batch.inputs.iter().flatten().all(|input| input.shape().first() == Some(&self.size)) {
            return self.inner.submit(batch, completion);
        }
        let output_count = batch.wanted.len();
        let pieces = match self.cut(batch) {
            Ok(pieces) => pieces,
            Err(error) => return completion.finish(Err(error)),
        };
        let results = pieces.iter().map(|_| None).collect();
        let collected = Arc::new(Mutex::new(SubBatchResults { results, output_count, completion: Some(completion) }));
        for (index, (real, piece)) in pieces.into_iter().enumerate() {
            let collected = Arc::clone(&collected);
            let size = self.size;
            let report = move |result: Result<BatchOutput>| {
                collected.lock().results[index] =
                    Some(result.and_then(|executed| without_padding(executed, real, size)));
            };
            self.inner.submit(piece, BatchResultSender::new(report));
        }
    }
}

fn without_padding(mut executed: BatchOutput, real: usize, size: usize) -> Result<BatchOutput> {
    for output in executed.outputs.iter_mut().flatten() {
        let Some(mut parts) = output.split_rows(&[real, size - real]) else {
            return Err(Error::internal(format!(
                "an output of shape {} does not have one row for each of the {size} rows of nereid.fixed_batch, \
                 so the model takes only batches of exactly {size}",
                show_shape(output.shape())
            )));
        };
        *output = parts.swap_remove(0);
    }
    Ok(executed)
}

/// Collects the results of a batch's pieces. Dropping the last reference completes the batch.
struct SubBatchResults {
    results: Vec<Option<Result<BatchOutput>>>,
    output_count: usize,
    completion: Option<BatchResultSender>,
}

impl SubBatchResults {
    fn join(&mut self) -> Result<BatchOutput> {
        let mut stacks: Vec<Option<BatchInputParts>> = vec![None; self.output_count];
        let mut timings = BatchTimings::default();
        for result in self.results.drain(..) {
            let piece = result.unwrap_or_else(|| Err(Error::internal("a piece of the batch did not run")))?;
            timings += piece.timings;
            for (stack, output) in stacks.iter_mut().zip(&piece.outputs) {
                output.iter().try_for_each(|output| append(stack, output))?;
            }
        }
        let outputs = stacks.into_iter().map(|stack| stack.map(BatchInputParts::into_tensor).transpose());
        Ok(BatchOutput { outputs: outputs.collect::<Result<_>>()?, timings })
    }
}

fn append(stack: &mut Option<BatchInputParts>, rows: &Tensor) -> Result<()> {
    match stack {
        None => *stack = Some(BatchInputParts::new(rows)),
        Some(stack) if stack.datatype() == rows.datatype() && stack.shape()[1..] == rows.shape()[1..] => {
            stack.push(rows);
        }
        Some(_) => return Err(Error::internal("an output's shape differs between the pieces of a fixed batch")),
    }
    Ok(())
}

impl Drop for SubBatchResults {
    fn drop(&mut self) {
        if let Some(completion) = self.completion.take() {
            completion.finish(self.join());
        }
    }
}
