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
        if activity.busy == 0 {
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

/// For when no thread is left that could call [`prepare`], though the process may go on and use models again.
///
/// An exit then skips the destructors if a runtime is busy. That holds only for those that are registered by now, and a
/// load registers more as it goes, so it gets `patience` to finish first.
pub fn prepare_unannounced(patience: Duration) {
    let mut activity = ACTIVITY.lock();
    if !activity.exiting {
        IDLE.wait_while_for(&mut activity, |activity| activity.busy > 0, patience);
        #[cfg(target_env = "gnu")]
        check_at_exit();
    }
}

/// Only glibc tells a handler the exit code.
#[cfg(target_env = "gnu")]
fn check_at_exit() {
    use std::ffi::{c_int, c_void};

    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }

    extern "C" fn exit_now_if_busy(code: c_int, _: *mut c_void) {
        let mut activity = ACTIVITY.lock();
        activity.exiting = true;
        if activity.busy > 0 {
            // SAFETY: `_exit` has no requirements.
            unsafe { libc::_exit(code) }
        }
    }

    // SAFETY: the handler is in a library that is never unloaded, and does not read its argument.
    unsafe { on_exit(exit_now_if_busy, std::ptr::null_mut()) };
}
