//! One instance's KV cache and compute buffers, on which its steps run.

use std::sync::Arc;
use std::{ptr, slice};

use nereid_backend::{CpuBatchCountGuard, OwnedHandle, core_count, core_share};
use nereid_sched::{CacheEdit, GenerationLimits, GenerationStep};
use nereid_status::{Error, Result};

use crate::ffi::{BatchToken, ContextSettings, OpaqueContext};
use crate::model::Model;

pub(crate) struct Context {
    // Declared before the model, so that it is dropped first.
    handle: OwnedHandle<OpaqueContext>,
    model: Arc<Model>,
    /// The config's number of threads. Without one, a step takes its share of the cores.
    threads: Option<usize>,
    is_on_cpu: bool,
    step_tokens: usize,
}

impl Context {
    pub(crate) fn new(
        model: &Arc<Model>,
        limits: GenerationLimits,
        threads: Option<usize>,
        is_on_cpu: bool,
    ) -> Result<Self> {
        let GenerationLimits { cells, slots, step_tokens, .. } = limits;
        let settings = ContextSettings {
            cells: cells as u32,
            slots: slots as u32,
            step_tokens: step_tokens as u32,
            threads: threads.unwrap_or_else(core_count) as i32,
        };
        let mut raw = ptr::null_mut();
        // SAFETY: on success `raw` is a new context, and `self` keeps its model alive.
        let handle = unsafe {
            (model.api.create_context)(model.handle.raw(), &settings, &mut raw).check()?;
            OwnedHandle::new(raw, model.api.free_context)
        };
        Ok(Self { handle, model: Arc::clone(model), threads, is_on_cpu, step_tokens })
    }

    /// Runs a step, and returns the logits after each span that `is_last`, in order.
    pub(crate) fn run(&mut self, step: &GenerationStep) -> Result<Vec<&mut [f32]>> {
        let (api, context) = (self.model.api, self.handle.raw());
        for &edit in &step.edits {
            // SAFETY: the scheduler has as many slots as the context.
            unsafe {
                match edit {
                    CacheEdit::Truncate { slot, length } => {
                        (api.truncate)(context, slot as i32, length as i32).check()?
                    }
                    CacheEdit::Share { from, to, length } => {
                        (api.share)(context, from as i32, to as i32, length as i32)
                    }
                }
            }
        }
        let batch = to_batch(step);
        assert!(batch.len() <= self.step_tokens);
        let _running = self.is_on_cpu.then(CpuBatchCountGuard::begin);
        let threads = self.threads.unwrap_or_else(core_share);
        // SAFETY: the batch is no larger than the context was made for.
        unsafe { (api.decode)(context, batch.as_ptr(), batch.len() as i32, threads as i32) }.check()?;
        let logits_after = |index: usize| {
            // SAFETY: each token has a row of its own, which lasts until the next call that borrows `self`.
            unsafe {
                let row = (api.logits)(context, index as i32);
                (!row.is_null()).then(|| slice::from_raw_parts_mut(row, self.model.vocabulary_size))
            }
        };
        let rows = (0..batch.len()).filter(|&index| batch[index].wants_logits).map(logits_after);
        rows.collect::<Option<_>>().ok_or_else(|| Error::internal("the model gave no logits"))
    }
}

fn to_batch(step: &GenerationStep) -> Vec<BatchToken> {
    let tokens = step.spans.iter().flat_map(|span| {
        span.tokens.iter().enumerate().map(|(offset, &token)| BatchToken {
            token,
            position: (span.position + offset) as i32,
            slot: span.slot as i32,
            wants_logits: span.is_last && offset + 1 == span.tokens.len(),
        })
    });
    tokens.collect()
}
