//! Runs the probe and the safety check, during which an instance's thread waits for test batches.
//!
//! An ordinary batch's jobs travel with its completion, which the watchdog can fail. A check has several runs for one
//! set of jobs, so the jobs are left with the watchdog for its duration, and the check works on copies.

use std::mem;
use std::sync::Arc;

use nereid_status::{Error, Result, contain_panic};

use crate::execution::batch::RunBatchFn;
use crate::execution::batch_runner::fail_batch;
use crate::execution::watchdog::{JobsAwaitingCheck, WatchedInstance};
use crate::request::job::InferenceJob;
use crate::scheduling::queue::{InstanceSlot, ModelQueue};

/// Runs a check's batches on an instance, so that its callers get a reply even if the instance hangs.
pub(crate) struct ProbeAndCheckRunner<'a> {
    pub(crate) queue: &'a Arc<ModelQueue>,
    pub(crate) instance_slot: &'a Arc<InstanceSlot>,
    pub(crate) instance: &'a mut WatchedInstance,
}

impl ProbeAndCheckRunner<'_> {
    /// Calls `check` with copies of `jobs`. If the instance is abandoned meanwhile, this fails and leaves `jobs` empty:
    /// the watchdog has then failed their batch and reported it to the queue.
    pub(crate) fn run<T>(
        &mut self,
        jobs: &mut Vec<InferenceJob>,
        check: impl FnOnce(&mut RunBatchFn, &mut [InferenceJob]) -> Result<T>,
    ) -> Result<T> {
        let mut copies: Vec<_> = jobs.iter().map(InferenceJob::copy_for_check).collect();
        let queue = Arc::clone(self.queue);
        let instance_slot = Arc::clone(self.instance_slot);
        let fail = Box::new(move |jobs, error| fail_batch(queue, &instance_slot, jobs, error));
        self.instance.park(JobsAwaitingCheck { jobs: mem::take(jobs), fail });
        let result = contain_panic(|| check(&mut |batch| self.instance.run(batch), &mut copies));
        *jobs = self.instance.unpark().ok_or_else(|| Error::internal("its instance was abandoned"))?;
        result
    }
}
