use std::ptr;
use std::thread::{Builder, JoinHandle};

use nereid_status::{Error, Result};

/// The stack size of a main thread. Runtimes recurse over deep graphs, and Rust's default of 2 MiB is too small.
const STACK_SIZE: usize = 8 << 20;
const SIGNAL_STACK_SIZE: usize = 128 << 10;

/// Starts a thread that may call into a runtime.
pub fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let builder = Builder::new().name(name.into()).stack_size(STACK_SIZE);
    let run = || {
        let _signal_stack = AlternateSignalStack::install();
        work();
    };
    builder.spawn(run).map_err(|error| Error::internal(format!("cannot start a thread: {error}")))
}

/// Lets a signal handler run on a thread whose own stack has overflowed. It takes no memory until it is used.
struct AlternateSignalStack(libc::stack_t);

impl AlternateSignalStack {
    fn install() -> Option<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_PRIVATE | libc::MAP_ANON;
        // SAFETY: this asks for a new mapping, which touches no existing memory.
        let memory = unsafe { libc::mmap(ptr::null_mut(), SIGNAL_STACK_SIZE, access, kind, -1, 0) };
        if memory == libc::MAP_FAILED {
            return None;
        }
        let stack = libc::stack_t { ss_sp: memory, ss_flags: 0, ss_size: SIGNAL_STACK_SIZE };
        // SAFETY: the mapping lasts until `drop` has disabled the stack.
        unsafe { libc::sigaltstack(&stack, ptr::null_mut()) };
        Some(Self(stack))
    }
}

impl Drop for AlternateSignalStack {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and the thread no longer uses it once the stack is disabled.
        unsafe {
            libc::sigaltstack(&libc::stack_t { ss_flags: libc::SS_DISABLE, ..self.0 }, ptr::null_mut());
            libc::munmap(self.0.ss_sp, self.0.ss_size);
        }
    }
}
