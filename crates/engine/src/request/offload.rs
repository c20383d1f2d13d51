use std::sync::{Arc, mpsc};

use nereid_backend::{core_count, spawn_thread};
use nereid_status::Result;
use parking_lot::Mutex;

const MAX_THREADS: usize = 8;

type OffloadedClosure = Box<dyn FnOnce() + Send>;

/// A thread pool for decoding and encoding large requests, which would otherwise block a front end or an instance.
#[derive(Clone)]
pub struct CodecThreadPool(mpsc::Sender<OffloadedClosure>);

impl CodecThreadPool {
    pub(crate) fn start(thread_name: &str) -> Result<Self> {
        let (sender, tasks) = mpsc::channel::<OffloadedClosure>();
        let tasks = Arc::new(Mutex::new(tasks));
        for _ in 0..core_count().min(MAX_THREADS) {
            let tasks = Arc::clone(&tasks);
            let next = move || tasks.lock().recv().ok();
            spawn_thread(thread_name, move || std::iter::from_fn(next).for_each(|task| task()))?;
        }
        Ok(Self(sender))
    }

    /// Runs `task` on the pool if `is_slow`, and otherwise on this thread.
    pub fn run_if(&self, is_slow: bool, task: impl FnOnce() + Send + 'static) {
        if !is_slow {
            task();
        } else if let Err(mpsc::SendError(task)) = self.0.send(Box::new(task)) {
            task();
        }
    }
}
