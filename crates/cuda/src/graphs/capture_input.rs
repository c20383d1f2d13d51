//! The input that a graph was captured on. Until the graph has matched on a second input, it may serve only this one.

use std::mem;

use nereid_backend::BatchInputParts;
use nereid_status::Result;
use nereid_tensor::Tensor;

use super::replay::{allocate_like, on_device};
use crate::{BatchLaunchArguments, UnifiedAddress};

/// A host copy of the input that a graph was captured on.
pub(super) struct CaptureInputCopy {
    tensors: Vec<Option<Tensor>>,
    was_perturbed: bool,
}

/// A slightly changed copy of a graph's first input, to verify the graph on.
pub(super) struct PerturbedInput(Vec<Option<Tensor>>);

impl CaptureInputCopy {
    pub(super) fn keep(launch: &BatchLaunchArguments) -> Result<Self> {
        // A copy, since a request's tensor may be a slice of a far larger buffer.
        let keep = |source: &BatchInputParts| Ok(launch.fetch(|| source.clone().into_tensor())?.deep_copy());
        let tensors = launch.sources.iter().map(|source| source.as_ref().map(keep).transpose());
        Ok(Self { tensors: tensors.collect::<Result<_>>()?, was_perturbed: false })
    }

    /// Whether a launch of the same shapes has the same values. Its requests are compared one by one, with no
    /// gathering.
    pub(super) fn is_repeated_by(&self, launch: &BatchLaunchArguments) -> Result<bool> {
        for (source, kept) in launch.sources.iter().flatten().zip(self.tensors.iter().flatten()) {
            let mut rest = &kept.data()[..];
            for part in source.parts() {
                let Some(after) = rest.strip_prefix(&launch.fetch(|| part.clone().into_host())?.data()[..]) else {
                    return Ok(false);
                };
                rest = after;
            }
        }
        Ok(true)
    }

    /// Makes a perturbed copy of the input. `None` after the first call, or if no tensor can safely be changed.
    pub(super) fn perturb_once(&mut self) -> Option<PerturbedInput> {
        if mem::replace(&mut self.was_perturbed, true) {
            return None;
        }
        let perturb = |tensor: &Tensor| tensor.perturbed().unwrap_or_else(|| tensor.clone());
        let tensors: Vec<_> = self.tensors.iter().map(|tensor| tensor.as_ref().map(perturb)).collect();
        (tensors != self.tensors).then_some(PerturbedInput(tensors))
    }
}

impl PerturbedInput {
    /// Calls `run` with a copy of the launch `like` that has these inputs, and waits for all the work that it queues.
    pub(super) fn launch<T>(
        self,
        like: &BatchLaunchArguments,
        run: impl FnOnce(&BatchLaunchArguments) -> Result<T>,
    ) -> Result<T> {
        let inputs = allocate_like(like)?;
        let sources: Vec<_> = self.0.iter().map(|tensor| tensor.as_ref().map(BatchInputParts::new)).collect();
        let upload = inputs.iter().flatten().zip(self.0.iter().flatten()).try_for_each(|(to, from)| {
            // SAFETY: both sides have this size, and are kept until the streams are synchronized below.
            unsafe {
                like.resources.compute.copy(
                    on_device(to)?.address,
                    from.data().as_ptr() as UnifiedAddress,
                    from.byte_size(),
                )
            }
        });
        let result = upload.and_then(|()| run(&BatchLaunchArguments { inputs: &inputs, sources: &sources, ..*like }));
        like.resources.synchronize_all();
        result
    }
}
