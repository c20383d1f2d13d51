//! Lets the process exit while models are running.
//!
//! `exit` runs the runtimes' static destructors, and a thread that is still inside one then crashes. So each call into
//! a runtime holds a [`Busy`], and [`prepare`] waits for them.

use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

struct Activity {
    busy: usize,
    exiting: bool,
}

static ACTIVITY: Mutex<Activity> = Mutex::new(Activity { busy: 0, exiting: false });
static IDLE: Condvar = Condvar::new();
static EXIT_CODE: AtomicI32 = AtomicI32::new(0);

pub struct Busy(());

impl Busy {
    /// Never returns once the process is exiting.
    pub fn begin() -> Self {
        let mut activity = ACTIVITY.lock();
        IDLE.wait_while(&mut activity, |activity| activity.exiting);
        activity.busy += 1;
        Self(())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut activity = ACTIVITY.lock();
        activity.busy -= 1;
        if activity.exiting {
            IDLE.notify_all();
        }
    }
}

/// Call this only when the process is about to exit with `code`: no model runs afterwards.
///
/// If a runtime is still busy after `patience`, the exit skips the destructors instead of waiting longer.
pub fn prepare(code: i32, patience: Duration) {
    extern "C" fn exit_now() {
        // SAFETY: `_exit` has no requirements.
        unsafe { libc::_exit(EXIT_CODE.load(Ordering::Relaxed)) }
    }

    let mut activity = ACTIVITY.lock();
    activity.exiting = true;
    if IDLE.wait_while_for(&mut activity, |activity| activity.busy > 0, patience).timed_out() {
        EXIT_CODE.store(code, Ordering::Relaxed);
        // SAFETY: the handler is in a library that is never unloaded. The last one registered runs first.
        unsafe { libc::atexit(exit_now) };
    }
}
