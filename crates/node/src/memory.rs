//! The allocator, and how freed memory gets back to the system.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use nereid_backend::spawn_thread;
use nereid_status::Result;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A size, in KiB, that no block reaches. As a threshold it means "never".
const NEVER_KIB: libc::c_long = 4 << 20;

const TRIM_INTERVAL: Duration = Duration::from_secs(1);
/// A process that used less CPU time than this in an interval is idle.
const IDLE_CPU_TIME: Duration = Duration::from_millis(50);
/// How many idle intervals in a row memory is trimmed, since memory used at a peak may be freed a little later.
const TRIMS_WHEN_IDLE: u32 = 3;

/// Gives freed memory back to the system. Both allocators would keep it for reuse: ours, and the C library's, which
/// the runtimes use.
pub(crate) fn return_to_system() {
    // SAFETY: neither call has any requirements.
    unsafe {
        libmimalloc_sys::mi_collect(true);
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        libc::malloc_trim(0);
    }
}

/// A thread that returns freed memory to the system when the server is idle, until this is dropped. The allocators
/// return memory only while they are in use, so an idle server would keep its peak.
pub(crate) struct IdleTrimmer {
    _stop: mpsc::Sender<()>,
}

impl IdleTrimmer {
    pub(crate) fn start() -> Result<Self> {
        // By default a freed block of 32 MiB is returned at once, and each run of a large model would fault it in again.
        // SAFETY: the call has no requirements.
        unsafe { libmimalloc_sys::mi_option_set(libmimalloc_sys::mi_option_arena_purge_immediate_size, NEVER_KIB) };
        let (_stop, stopped) = mpsc::channel();
        spawn_thread("nereid-trim", move || {
            let mut before = cpu_time();
            let mut trims_left = 0;
            while stopped.recv_timeout(TRIM_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                // SAFETY: the call has no requirements. It frees only what has lain unused, so it slows no traffic.
                unsafe { libmimalloc_sys::mi_collect(false) };
                if cpu_time().saturating_sub(before) >= IDLE_CPU_TIME {
                    trims_left = TRIMS_WHEN_IDLE;
                } else if trims_left > 0 {
                    trims_left -= 1;
                    nereid_backend_openvino::release_idle_buffers();
                    return_to_system();
                }
                before = cpu_time();
            }
        })?;
        Ok(Self { _stop })
    }
}

fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
