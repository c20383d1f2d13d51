//! Loads the simulated GPU of test/support/simulated-gpu in the place of NVIDIA's driver.

use std::ffi::{CStr, c_char, c_void};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{slice, thread};

use nereid_backend::{LogCallback, SharedLibrary, open_library};
use nereid_cuda::{GpuRegistry, OpenedGpu, PoolSizes, RawStreamHandle, UnifiedAddress};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);

static DRIVER: LazyLock<SharedLibrary> = LazyLock::new(|| {
    let build = concat!(env!("CARGO_MANIFEST_DIR"), "/../../test/support/simulated-gpu/build.sh");
    let built = Command::new(build).stderr(Stdio::inherit()).output().unwrap();
    assert!(built.status.success(), "the simulated GPU did not compile");
    open_library(&Path::new(str::from_utf8(&built.stdout).unwrap().trim()).join("libcuda.so")).unwrap()
});

/// Opens GPU 0, with new pools of these sizes.
pub(crate) fn open(pinned: usize, on_device: usize, log: LogCallback) -> OpenedGpu {
    LazyLock::force(&DRIVER);
    GpuRegistry::new(PoolSizes { pinned, default_device: on_device, ..PoolSizes::default() }, log).open(0).unwrap()
}

fn counter(name: &CStr) -> &'static AtomicI64 {
    // SAFETY: as kernels.h declares it.
    unsafe {
        let find: extern "C" fn(*const c_char) -> *mut i64 = DRIVER.function("simulatedCounter").unwrap();
        AtomicI64::from_ptr(find(name.as_ptr()))
    }
}

pub(crate) fn count(name: &CStr) -> usize {
    counter(name).load(SeqCst) as usize
}

pub(crate) fn set(name: &CStr, value: usize) {
    counter(name).store(value as i64, SeqCst);
}

pub(crate) fn wait_until(name: &CStr, value: usize) {
    let started = Instant::now();
    while count(name) != value {
        assert!(started.elapsed() < TIMEOUT, "{name:?} never reached {value}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Queues a kernel that sets each byte at `to` to `map` of the one at `from`, which may be the same.
pub(crate) fn launch(
    stream: RawStreamHandle,
    to: UnifiedAddress,
    from: UnifiedAddress,
    bytes: usize,
    map: Arc<dyn Fn(u8) -> u8>,
) {
    type Work = Box<dyn Fn()>;
    type Callback = unsafe extern "C" fn(*mut Work);
    unsafe extern "C" fn run(work: *mut Work) {
        // SAFETY: it is the box below, which lives until `free`.
        unsafe { (*work)() }
    }
    unsafe extern "C" fn free(work: *mut Work) {
        // SAFETY: as above, and this is called once.
        drop(unsafe { Box::from_raw(work) });
    }
    // SAFETY: as kernels.h declares them. `access` gives null or that many bytes.
    unsafe {
        let access: extern "C" fn(UnifiedAddress, usize) -> *mut u8 = DRIVER.function("simulatedAccess").unwrap();
        let queue: extern "C" fn(*mut c_void, Callback, *mut Work, Callback) -> i32 =
            DRIVER.function("simulatedLaunch").unwrap();
        let work: Work = Box::new(move || {
            let to = access(to, bytes);
            let from = access(from, bytes);
            if !to.is_null() && !from.is_null() {
                let mapped: Vec<u8> = slice::from_raw_parts(from, bytes).iter().map(|&byte| map(byte)).collect();
                to.copy_from(mapped.as_ptr(), bytes);
            }
        });
        assert_eq!(queue(stream.0 as _, run, Box::into_raw(Box::new(work)), free), 0);
    }
}
