//! Keeps the capture of CUDA graphs apart from loads and unloads.
//!
//! Runtimes synchronize the whole GPU as they open or drop a model. While any thread captures, CUDA fails that call and
//! invalidates the capture, and torch frees none of its cached memory. A capture can always wait for a later batch, so
//! loads have priority. The lock is process-wide, since a runtime may touch GPUs that its model is not on.

use std::time::Duration;

use nereid_backend::{
    Batch, BatchResultSender, ConfiguredTensors, Instance, ModelInstances, OpenedModel, RequestHandler, RequestTask,
    ShapePreference, SharedGenerationStats, Signature,
};
use nereid_status::Result;
use parking_lot::{Condvar, Mutex};

/// The number of live [`CapturePauseGuard`]s. A capture holds this lock from start to end.
static PAUSES: Mutex<usize> = Mutex::new(0);
static PAUSE_ENDED: Condvar = Condvar::new();

/// A guard that keeps any CUDA graph from being captured while it lives. Existing graphs go on running.
#[must_use]
pub struct CapturePauseGuard(());

/// Pauses graph captures, after waiting for any that is under way. Pauses may overlap and nest.
pub fn pause_captures() -> CapturePauseGuard {
    *PAUSES.lock() += 1;
    CapturePauseGuard(())
}

impl Drop for CapturePauseGuard {
    fn drop(&mut self) {
        *PAUSES.lock() -= 1;
        PAUSE_ENDED.notify_all();
    }
}

/// Runs `capture` as the only one in the process. Returns `None` if another capture, or a pause, outlasts `timeout`.
pub(crate) fn try_capture<T>(timeout: Duration, capture: impl FnOnce() -> T) -> Option<T> {
    let mut pauses = PAUSES.try_lock_for(timeout)?;
    PAUSE_ENDED.wait_while_for(&mut pauses, |pauses| *pauses > 0, timeout);
    (*pauses == 0).then(capture)
}

/// Pauses captures while a model opens, and again while its instances are made or dropped.
pub fn open_between_captures(open: impl FnOnce() -> Result<Box<dyn OpenedModel>>) -> Result<Box<dyn OpenedModel>> {
    let _pause = pause_captures();
    Ok(Box::new(PauseCaptureOnDrop(Some(open()?))))
}

/// Wraps a model or instance so that graph captures are paused while it is dropped.
struct PauseCaptureOnDrop<T: ?Sized>(Option<Box<T>>);

impl<T: ?Sized> Drop for PauseCaptureOnDrop<T> {
    fn drop(&mut self) {
        let _pause = pause_captures();
        self.0 = None;
    }
}

const HELD: &str = "a gated value is held until it is dropped or consumed";

impl OpenedModel for PauseCaptureOnDrop<dyn OpenedModel> {
    fn signature(&self) -> Option<Signature> {
        self.0.as_ref().expect(HELD).signature()
    }

    fn mixes_rows(&self) -> Option<String> {
        self.0.as_ref().expect(HELD).mixes_rows()
    }

    fn row_doubt(&self) -> Option<String> {
        self.0.as_ref().expect(HELD).row_doubt()
    }

    fn instantiate(mut self: Box<Self>, io: &ConfiguredTensors) -> Result<ModelInstances> {
        let _pause = pause_captures();
        Ok(match self.0.take().expect(HELD).instantiate(io)? {
            ModelInstances::Batches(instances) => {
                instances.into_iter().map(|it| Box::new(PauseCaptureOnDrop(Some(it))) as Box<dyn Instance>).collect()
            }
            ModelInstances::Requests(handlers) => handlers
                .into_iter()
                .map(|it| Box::new(PauseCaptureOnDrop(Some(it))) as Box<dyn RequestHandler>)
                .collect(),
        })
    }
}

impl RequestHandler for PauseCaptureOnDrop<dyn RequestHandler> {
    fn handle(&mut self, tasks: Vec<RequestTask>) {
        self.0.as_mut().expect(HELD).handle(tasks);
    }

    fn generation_stats(&self) -> Option<SharedGenerationStats> {
        self.0.as_ref().expect(HELD).generation_stats()
    }
}

impl Instance for PauseCaptureOnDrop<dyn Instance> {
    fn depth(&self) -> usize {
        self.0.as_ref().expect(HELD).depth()
    }

    fn shape_cache(&self) -> ShapePreference {
        self.0.as_ref().expect(HELD).shape_cache()
    }

    fn takes_device_tensors(&self) -> bool {
        self.0.as_ref().expect(HELD).takes_device_tensors()
    }

    fn submit(&mut self, batch: Batch, completion: BatchResultSender) {
        self.0.as_mut().expect(HELD).submit(batch, completion);
    }
}
