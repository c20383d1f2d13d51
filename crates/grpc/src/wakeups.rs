//! Lets the requests that a gRPC thread reads together reach their models together, as those of one turn of Node's
//! event loop do.

use std::sync::Arc;

use nereid_engine::DeferredWakeups;
use parking_lot::Mutex;
use tokio::task::yield_now;

thread_local! {
    /// The wake-ups that this thread has deferred. `Some` while a task is due to send them, perhaps on another thread.
    static DEFERRED: Arc<Mutex<Option<DeferredWakeups>>> = Arc::default();
}

/// Runs `submit`, and wakes the models that it submits to once this thread has run the other tasks that are ready. A
/// busy thread also resumes a task that has yielded after a few dozen others.
pub(crate) fn defer<T>(submit: impl FnOnce() -> T) -> T {
    DEFERRED.with(|deferred| {
        let start = || {
            let deferred = Arc::clone(deferred);
            tokio::spawn(async move {
                yield_now().await;
                let wakeups = deferred.lock().take();
                drop(wakeups);
            });
            DeferredWakeups::default()
        };
        deferred.lock().get_or_insert_with(start).defer(submit)
    })
}
