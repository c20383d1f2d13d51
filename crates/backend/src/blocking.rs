use std::time::{Duration, Instant};

use nereid_status::{Result, contain_panic};
use nereid_tensor::Tensor;

use crate::cores::CpuBatchCountGuard;
use crate::{Batch, BatchInputParts, BatchOutput, BatchResultSender, BatchStopSignal, BatchTimings, Instance};

/// A runtime that takes host tensors and returns when it has the result.
pub trait BlockingModel: Send {
    /// Runs one batch. `inputs` may be callers' own memory, and must not be written to.
    fn execute(&mut self, inputs: &[Option<Tensor>], wanted: &[bool]) -> Result<Vec<Option<Tensor>>>;

    /// As `execute`, but may end early with any error once the stop is requested. The default ignores the stop.
    fn execute_until(
        &mut self,
        inputs: &[Option<Tensor>],
        wanted: &[bool],
        _: &BatchStopSignal,
    ) -> Result<Vec<Option<Tensor>>> {
        self.execute(inputs, wanted)
    }
}

/// Adapts a [`BlockingModel`] to an [`Instance`], which runs one batch at a time on the thread that submits it.
pub struct BlockingInstance<E>(pub E);

impl<E: BlockingModel> Instance for BlockingInstance<E> {
    fn depth(&self) -> usize {
        1
    }

    fn submit(&mut self, batch: Batch, completion: BatchResultSender) {
        completion.finish(contain_panic(|| {
            batch.stop.check()?;
            let _on_cpu = CpuBatchCountGuard::begin();
            let started = Instant::now();
            let inputs = batch.inputs.into_iter().map(|input| input.map(BatchInputParts::into_tensor).transpose());
            let inputs = inputs.collect::<Result<Vec<_>>>()?;
            let gathered = Instant::now();
            let outputs = self.0.execute_until(&inputs, &batch.wanted, &batch.stop)?;
            let timings = BatchTimings { input: gathered - started, infer: gathered.elapsed(), output: Duration::ZERO };
            Ok(BatchOutput { outputs, timings })
        }));
    }
}
