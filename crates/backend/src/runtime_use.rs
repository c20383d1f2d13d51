//! Which models are running native code in this process, so that a crash can be traced to them.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

static USES: Mutex<Vec<Weak<ModelThreadRecord>>> = Mutex::new(Vec::new());

const NO_THREAD: usize = 0;

/// Records that one instance or one load of a model uses a native runtime, and on which thread.
pub struct ModelThreadRecord {
    model: Arc<str>,
    thread: AtomicUsize,
    is_running: AtomicBool,
}

impl ModelThreadRecord {
    pub fn new(model: &str) -> Arc<Self> {
        let added = Arc::new(Self { model: model.into(), thread: NO_THREAD.into(), is_running: false.into() });
        let mut uses = USES.lock();
        uses.retain(|other| other.strong_count() > 0);
        uses.push(Arc::downgrade(&added));
        added
    }

    /// Runs a step of a load on this thread.
    pub fn during<T>(model: &str, step: impl FnOnce() -> T) -> T {
        let load = Self::new(model);
        load.claim_thread();
        load.set_running(true);
        step()
    }

    /// Records that the calling thread works only for this model.
    pub fn claim_thread(&self) {
        self.thread.store(current_thread(), Relaxed);
    }

    pub fn release_thread(&self) {
        self.thread.store(NO_THREAD, Relaxed);
    }

    pub fn set_running(&self, is_running: bool) {
        self.is_running.store(is_running, Relaxed);
    }

    /// The models that may have crashed `thread`: the one that claimed it, or else all that are running.
    pub fn suspects(thread: usize) -> BTreeSet<Arc<str>> {
        // The crashed thread may hold the lock.
        let Some(uses) = USES.try_lock_for(Duration::from_secs(1)) else { return BTreeSet::new() };
        let uses: Vec<_> = uses.iter().filter_map(Weak::upgrade).collect();
        match uses.iter().find(|it| it.thread.load(Relaxed) == thread) {
            Some(claimed) => [Arc::clone(&claimed.model)].into(),
            None => uses.iter().filter(|it| it.is_running.load(Relaxed)).map(|it| Arc::clone(&it.model)).collect(),
        }
    }
}

/// The calling thread's id. It is safe to call in a signal handler, unlike a thread-local of a loaded library.
pub fn current_thread() -> usize {
    // SAFETY: `pthread_self` has no requirements.
    unsafe { libc::pthread_self() as usize }
}
