//! Reports which model was running when native code crashes. Under `nereid serve`, it also restarts the server.
//!
//! The signal handler only wakes a thread that waits for it. That thread may allocate, and has the priority and the
//! signal mask that the new program should inherit, which a runtime's thread may not.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{c_int, c_void};
use std::io::{self, Read, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;
use std::{mem, ptr};

use libc::{sigaction, siginfo_t};
use napi_derive::napi;
use nereid_backend::{ModelThreadRecord, current_thread, spawn_thread};
use parking_lot::Mutex;

const SIGNALS: [(c_int, &str); 5] = [
    (libc::SIGSEGV, "SIGSEGV"),
    (libc::SIGBUS, "SIGBUS"),
    (libc::SIGFPE, "SIGFPE"),
    (libc::SIGILL, "SIGILL"),
    (libc::SIGABRT, "SIGABRT"),
];

/// How long a crashed thread waits for the report, which may need a lock that the thread holds.
const REPORT_TIMEOUT: Duration = Duration::from_secs(5);

/// V8 checks WebAssembly's memory accesses by catching their faults.
type WasmTrapHandlerFn = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void) -> bool;

/// The state that the signal handler reads.
struct SignalHandlerState {
    /// The handlers that ours replaced, in the order of `SIGNALS`.
    previous: [sigaction; SIGNALS.len()],
    try_handle_trap: Option<WasmTrapHandlerFn>,
    reporter: c_int,
    /// The thread that created the first server, on which no runtime runs.
    owner_thread: usize,
    pid: libc::pid_t,
}

static INSTALLED: OnceLock<SignalHandlerState> = OnceLock::new();
static RESTART: Mutex<Option<RestartCommand>> = Mutex::new(None);

/// The command that replaces this process after a crash.
#[napi(object)]
pub struct RestartCommand {
    pub program: String,
    /// The arguments, starting with the program's name.
    pub args: Vec<String>,
    pub environment: HashMap<String, String>,
    /// The variable that is set to `{"signal": …, "models": […]}`.
    pub crash_variable: String,
    /// The models that are already isolated. A crash of these alone does not restart, so that restarts cannot loop.
    pub isolated: Vec<String>,
}

/// Blames a model for any crash until it is cleared. It covers the steps of a load that JavaScript drives.
#[napi]
pub struct CrashBlameMarker {
    runtime_use: Option<Arc<ModelThreadRecord>>,
}

#[napi]
impl CrashBlameMarker {
    /// Blames `model` for a crash on any thread that no model has to itself.
    #[napi(factory, catch_unwind)]
    pub fn on_shared_threads(model: String) -> Self {
        let runtime_use = ModelThreadRecord::new(&model);
        runtime_use.set_running(true);
        Self { runtime_use: Some(runtime_use) }
    }

    /// Blames `model` for a crash on the calling thread, which runs only that model.
    #[napi(factory, catch_unwind)]
    pub fn on_this_thread(model: String) -> Self {
        let runtime_use = ModelThreadRecord::new(&model);
        runtime_use.claim_thread();
        Self { runtime_use: Some(runtime_use) }
    }

    #[napi(catch_unwind)]
    pub fn clear(&mut self) {
        self.runtime_use.take();
    }
}

/// From now on, a crash while a model runs is reported on stderr. The signal then has the effect that it had before.
#[napi(catch_unwind)]
pub fn report_crashes() {
    static ONCE: Once = Once::new();
    // Without the report, a crash only ends the process as it would anyway.
    ONCE.call_once(|| drop(install()));
}

/// Sets the command to run after a crash. With none, a crash ends the process.
#[napi(catch_unwind)]
pub fn set_restart(restart: Option<RestartCommand>) {
    *RESTART.lock() = restart;
}

/// Reaps the worker processes left from before a restart. Call it before any child is started.
#[napi(catch_unwind)]
pub fn reap_children() {
    // SAFETY: `waitpid` takes a null status.
    while unsafe { libc::waitpid(-1, ptr::null_mut(), libc::WNOHANG) } > 0 {}
}

fn install() -> io::Result<()> {
    let (near, far) = UnixStream::pair()?;
    near.set_read_timeout(Some(REPORT_TIMEOUT))?;
    spawn_thread("nereid-crash", move || drop(report_each(&far))).map_err(|error| io::Error::other(error.message))?;
    // SAFETY: zeros are a valid `sigaction`, and the symbol is that of `v8::TryHandleWebAssemblyTrapPosix`, whose
    // signature its name spells out.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"_ZN2v829TryHandleWebAssemblyTrapPosixEiP9siginfo_tPv".as_ptr());
        let current = |(signal, _)| {
            let mut action: sigaction = mem::zeroed();
            sigaction(signal, ptr::null(), &mut action);
            action
        };
        let installed = INSTALLED.get_or_init(|| SignalHandlerState {
            previous: SIGNALS.map(current),
            try_handle_trap: mem::transmute::<*mut c_void, Option<WasmTrapHandlerFn>>(symbol),
            reporter: near.into_raw_fd(),
            owner_thread: current_thread(),
            pid: libc::getpid(),
        });
        let mut action: sigaction = mem::zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        for ((signal, _), previous) in SIGNALS.into_iter().zip(&installed.previous) {
            // Another library's handler may recover from the signal, unless it is Node's handler for WebAssembly.
            let is_nodes = signal == libc::SIGSEGV && installed.try_handle_trap.is_some();
            if previous.sa_sigaction == libc::SIG_DFL || is_nodes {
                sigaction(signal, &action, ptr::null_mut());
            }
        }
    }
    Ok(())
}

extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let (Some(installed), Some(index)) = (INSTALLED.get(), SIGNALS.iter().position(|it| it.0 == signal)) else {
        return;
    };
    // SAFETY: the kernel passed `info` and `context`, every call is async-signal-safe, and the buffers are ours.
    unsafe {
        if installed.try_handle_trap.is_some_and(|try_handle| try_handle(signal, info, context)) {
            return;
        }
        let thread = current_thread();
        // Whether it was sent with `kill`, which signals any thread, and not raised by a fault or by `abort`.
        let is_sent = (*info).si_code == 0;
        // A supervisor sends SIGABRT to end a process, and Node's own failures come on its own thread.
        let is_foreign = if is_sent { signal == libc::SIGABRT } else { thread == installed.owner_thread };
        if !is_foreign && libc::getpid() == installed.pid {
            let mut message = [index, thread];
            libc::write(installed.reporter, message.as_ptr().cast(), mem::size_of_val(&message));
            libc::read(installed.reporter, message.as_mut_ptr().cast(), 1);
        }
        sigaction(signal, &installed.previous[index], ptr::null_mut());
        // A real fault repeats by itself once this returns, so only other signals are raised again.
        if (*info).si_code <= 0 || cfg!(not(target_os = "linux")) {
            libc::raise(signal);
        }
    }
}

fn report_each(mut socket: &UnixStream) -> io::Result<()> {
    loop {
        let mut message = [[0; size_of::<usize>()]; 2];
        socket.read_exact(message.as_flattened_mut())?;
        let [index, thread] = message.map(usize::from_ne_bytes);
        let models = ModelThreadRecord::suspects(thread);
        if !models.is_empty() {
            report(SIGNALS[index].1, &models);
        }
        socket.write_all(&[0])?;
    }
}

/// Restarts the server, which then logs the crash, or else writes the crash to stderr and returns.
fn report(signal: &str, models: &BTreeSet<Arc<str>>) {
    let names: Vec<&str> = models.iter().map(|name| &**name).collect();
    let restart = RESTART.try_lock_for(Duration::from_secs(1)).and_then(|mut restart| restart.take());
    let is_of_use =
        |restart: &RestartCommand| names.iter().any(|name| !restart.isolated.iter().any(|other| other == name));
    let advice = match restart.filter(is_of_use) {
        Some(restart) => {
            let error = replace_process(restart, &serde_json::json!({ "signal": signal, "models": names }).to_string());
            format!("the server cannot start again: {error}")
        }
        None => "to contain that, set the parameter nereid.isolation to \"process\"".into(),
    };
    let line = format!("nereid: {signal} while model '{}' was running; {advice}\n", names.join("' or '"));
    // SAFETY: the buffer is ours. The crashed thread may hold the lock of Rust's `stderr`.
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
}

fn replace_process(
    RestartCommand { program, args, environment, crash_variable, .. }: RestartCommand,
    crash: &str,
) -> io::Error {
    for descriptor in [libc::STDIN_FILENO, libc::STDOUT_FILENO, libc::STDERR_FILENO] {
        // SAFETY: this only clears the close-on-exec flag, which Node sets.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, 0) };
    }
    let mut command = Command::new(program);
    if let [name, rest @ ..] = &args[..] {
        command.arg0(name).args(rest);
    }
    command.env_clear().envs(environment).env(crash_variable, crash).exec()
}
