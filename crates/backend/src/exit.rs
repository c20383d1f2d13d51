//! Lets the process exit while models are running.
//!
//! `exit` runs the runtimes' static destructors, and a thread that is still inside one then crashes. So each call into
//! a runtime holds a [`ProcessExitBlocker`], and [`prepare`] waits for them.

use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

struct ExitBlockerState {
    busy: usize,
    exiting: bool,
}

static STATE: Mutex<ExitBlockerState> = Mutex::new(ExitBlockerState { busy: 0, exiting: false });
static IDLE: Condvar = Condvar::new();
static EXIT_CODE: AtomicI32 = AtomicI32::new(0);

/// A guard that is held during a call into a runtime, so that the process does not exit under that call.
pub struct ProcessExitBlocker(());

impl ProcessExitBlocker {
    /// Takes a guard. This blocks forever if the process is already exiting.
    pub fn begin() -> Self {
        let mut state = STATE.lock();
        IDLE.wait_while(&mut state, |state| state.exiting);
        state.busy += 1;
        Self(())
    }
}

impl Drop for ProcessExitBlocker {
    fn drop(&mut self) {
        let mut state = STATE.lock();
        state.busy -= 1;
        if state.busy == 0 {
            IDLE.notify_all();
        }
    }
}

/// Waits for calls into runtimes to return. Call it only when the process is about to exit with `code`: no model runs
/// afterwards.
///
/// If a runtime is still busy after `timeout`, the exit skips the static destructors instead of waiting longer.
pub fn prepare(code: i32, timeout: Duration) {
    extern "C" fn exit_now() {
        // SAFETY: `_exit` has no requirements.
        unsafe { libc::_exit(EXIT_CODE.load(Ordering::Relaxed)) }
    }

    let mut state = STATE.lock();
    state.exiting = true;
    if IDLE.wait_while_for(&mut state, |state| state.busy > 0, timeout).timed_out() {
        EXIT_CODE.store(code, Ordering::Relaxed);
        // SAFETY: the handler is in a library that is never unloaded. The last one registered runs first.
        unsafe { libc::atexit(exit_now) };
    }
}

/// Prepares for an exit that no remaining thread could announce with [`prepare`]. The process may also go on and use
/// models again.
///
/// A later exit skips the static destructors if a runtime is busy. That covers only destructors that are registered by
/// now, and a model load registers more as it goes, so a running load first gets `timeout` to finish.
pub fn prepare_unannounced(timeout: Duration) {
    let mut state = STATE.lock();
    if !state.exiting {
        IDLE.wait_while_for(&mut state, |state| state.busy > 0, timeout);
        #[cfg(target_env = "gnu")]
        check_at_exit();
    }
}

/// Registers an exit handler that ends the process at once if a runtime is busy. It needs the exit code, which only
/// glibc passes to handlers.
#[cfg(target_env = "gnu")]
fn check_at_exit() {
    use std::ffi::{c_int, c_void};

    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }

    extern "C" fn exit_now_if_busy(code: c_int, _: *mut c_void) {
        let mut state = STATE.lock();
        state.exiting = true;
        if state.busy > 0 {
            // SAFETY: `_exit` has no requirements.
            unsafe { libc::_exit(code) }
        }
    }

    // SAFETY: the handler is in a library that is never unloaded, and does not read its argument.
    unsafe { on_exit(exit_now_if_busy, std::ptr::null_mut()) };
}
