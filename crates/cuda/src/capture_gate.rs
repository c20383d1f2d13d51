//! Keeps the capture of CUDA graphs apart from loads and unloads.
//!
//! Runtimes synchronize the whole GPU as they open or drop a model. While any thread captures, CUDA fails that call and
//! invalidates the capture, and torch frees none of its cached memory. A capture can always wait for a later batch, so
//! it is the one to give way. The gate is the process's, since a runtime may touch GPUs that its model is not on.

use std::time::Duration;

use nereid_backend::{Batch, Completion, Instance, Io, OpenModel, ShapeCache, Signature};
use nereid_status::Result;
use parking_lot::{Condvar, Mutex};

/// The number of [`CapturePause`]s. A capture holds the lock throughout.
static PAUSES: Mutex<usize> = Mutex::new(0);
static PAUSE_ENDED: Condvar = Condvar::new();

/// No graph is captured while one of these lives. Graphs that exist go on running.
#[must_use]
pub struct CapturePause(());

/// Waits for the capture that is under way, if any. Pauses may overlap and nest.
pub fn pause_captures() -> CapturePause {
    *PAUSES.lock() += 1;
    CapturePause(())
}

impl Drop for CapturePause {
    fn drop(&mut self) {
        *PAUSES.lock() -= 1;
        PAUSE_ENDED.notify_all();
    }
}

/// Runs `capture` as the only one in the process, or gives `None` if its turn does not come within `patience`.
pub(crate) fn try_capture<T>(patience: Duration, capture: impl FnOnce() -> T) -> Option<T> {
    let mut pauses = PAUSES.try_lock_for(patience)?;
    PAUSE_ENDED.wait_while_for(&mut pauses, |pauses| *pauses > 0, patience);
    (*pauses == 0).then(capture)
}

/// Pauses captures while a model opens, and again while its instances are made or dropped.
pub fn open_between_captures(open: impl FnOnce() -> Result<Box<dyn OpenModel>>) -> Result<Box<dyn OpenModel>> {
    let _pause = pause_captures();
    Ok(Box::new(Gated(Some(open()?))))
}

/// Holds its value until it is dropped, which it does between captures.
struct Gated<T: ?Sized>(Option<Box<T>>);

impl<T: ?Sized> Drop for Gated<T> {
    fn drop(&mut self) {
        let _pause = pause_captures();
        self.0 = None;
    }
}

const HELD: &str = "a gated value is held until it is dropped or consumed";

impl OpenModel for Gated<dyn OpenModel> {
    fn signature(&self) -> Option<Signature> {
        self.0.as_ref().expect(HELD).signature()
    }

    fn mixes_rows(&self) -> Option<String> {
        self.0.as_ref().expect(HELD).mixes_rows()
    }

    fn row_doubt(&self) -> Option<String> {
        self.0.as_ref().expect(HELD).row_doubt()
    }

    fn instantiate(mut self: Box<Self>, io: &Io) -> Result<Vec<Box<dyn Instance>>> {
        let _pause = pause_captures();
        let instances = self.0.take().expect(HELD).instantiate(io)?;
        Ok(instances.into_iter().map(|instance| Box::new(Gated(Some(instance))) as _).collect())
    }
}

impl Instance for Gated<dyn Instance> {
    fn depth(&self) -> usize {
        self.0.as_ref().expect(HELD).depth()
    }

    fn shape_cache(&self) -> ShapeCache {
        self.0.as_ref().expect(HELD).shape_cache()
    }

    fn takes_device_tensors(&self) -> bool {
        self.0.as_ref().expect(HELD).takes_device_tensors()
    }

    fn submit(&mut self, batch: Batch, completion: Completion) {
        self.0.as_mut().expect(HELD).submit(batch, completion);
    }
}
