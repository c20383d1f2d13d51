//! A worker as the operating system sees it: starting it, its output, and making sure that it ends.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use nereid_backend::{LogCallback, LogSeverity, spawn_thread};
use nereid_status::{Error, Result};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};

/// Longer lines are logged in pieces.
const MAX_LINE_BYTES: u64 = 16 << 10;

/// How long to wait for a dead worker's remaining output. A child that left the process group may hold the pipes open
/// for ever.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(1);

/// A shell script that kills its process group when its stdin closes, which happens only when the server dies.
const WATCHDOG: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";

/// The command that starts a worker process.
pub struct WorkerCommandLine {
    pub interpreter: PathBuf,
    /// The worker's script.
    pub script: PathBuf,
    /// The worker's whole environment. It inherits nothing from the server's.
    pub environment: HashMap<String, String>,
}

/// The process group of a worker and its children. It is not the server's group, so it gets no Ctrl-C from the
/// terminal.
#[derive(Default)]
pub(crate) struct ProcessGroup(Mutex<Option<Pid>>);

impl ProcessGroup {
    pub(crate) fn kill(&self) {
        if let Some(leader) = self.0.lock().take() {
            // This fails only if the processes have already exited.
            kill_process_group(leader, Signal::KILL).unwrap_or_default();
        }
    }
}

pub(crate) struct WorkerChildProcess {
    child: Child,
    /// The process that runs `WATCHDOG`. The kernel also kills the worker when the server dies, but only on Linux, and
    /// not the worker's children.
    watchdog: Option<Child>,
    group: Arc<ProcessGroup>,
    /// `stdout` and `stderr` each receive their stream's last line when the stream closes.
    stdout: mpsc::Receiver<String>,
    stderr: mpsc::Receiver<String>,
}

pub(crate) struct ExitReport {
    /// How the process ended, such as "was killed by SIGSEGV".
    pub(crate) how: String,
    pub(crate) last_error_line: String,
}

impl WorkerChildProcess {
    /// Starts a worker process. The calling thread must live until `wait` returns, since the kernel kills the worker
    /// when that thread ends.
    pub(crate) fn spawn(
        program: &WorkerCommandLine,
        socket: UnixStream,
        group: Arc<ProcessGroup>,
        log: &LogCallback,
    ) -> Result<Self> {
        let mut child = Command::new(&program.interpreter)
            .arg(&program.script)
            .env_clear()
            .envs(&program.environment)
            .stdin(OwnedFd::from(socket))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .map_err(|error| Error::unavailable(format!("it cannot be started ({error})")))?;
        *group.0.lock() = Some(Pid::from_child(&child));
        // In a container image without a shell, there is no watchdog.
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(child.id().cast_signed())
            .spawn()
            .ok();
        let stdout = log_lines(child.stdout.take(), LogSeverity::Info, log);
        let stderr = log_lines(child.stderr.take(), LogSeverity::Warning, log);
        Ok(Self { child, watchdog, group, stdout, stderr })
    }

    /// Returns when the whole group is gone and its output logged.
    pub(crate) fn wait(mut self) -> ExitReport {
        let how = self.child.wait().map_or_else(|_| "ended".into(), describe);
        self.group.kill();
        if let Some(watchdog) = &mut self.watchdog {
            drop(watchdog.wait());
        }
        drop(self.stdout.recv_timeout(OUTPUT_TIMEOUT));
        ExitReport { how, last_error_line: self.stderr.recv_timeout(OUTPUT_TIMEOUT).unwrap_or_default() }
    }
}

fn log_lines(
    stream: Option<impl Read + Send + 'static>,
    level: LogSeverity,
    log: &LogCallback,
) -> mpsc::Receiver<String> {
    let (ended, last_line) = mpsc::channel();
    let log = Arc::clone(log);
    let pump = move |mut lines: BufReader<_>| {
        let mut line = Vec::new();
        let mut last = String::new();
        while lines.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|size| size > 0) {
            // For a progress bar, log only the text after the last carriage return, as a terminal would show it.
            let shown = line.trim_ascii_end().rsplit(|&byte| byte == b'\r').next().unwrap_or_default();
            if !shown.is_empty() {
                last = String::from_utf8_lossy(shown).into_owned();
                log(level, &last);
            }
            line.clear();
        }
        drop(ended.send(last));
    };
    if let Some(stream) = stream {
        drop(spawn_thread("nereid-wk-log", move || pump(BufReader::new(stream))));
    }
    last_line
}

fn describe(status: ExitStatus) -> String {
    let Some(number) = status.signal() else { return format!("exited with status {}", status.code().unwrap_or(-1)) };
    let name = match Signal::from_named_raw(number) {
        Some(Signal::KILL) => "SIGKILL, as happens when memory runs out",
        Some(Signal::SEGV) => "SIGSEGV, a crash in native code",
        Some(Signal::BUS) => "SIGBUS, a crash in native code",
        Some(Signal::ABORT) => "SIGABRT, a crash in native code",
        Some(Signal::FPE) => "SIGFPE, as happens when an integer is divided by zero or its quotient overflows",
        Some(Signal::ILL) => "SIGILL, as happens when a package was built for another CPU",
        _ => return format!("was killed by signal {number}"),
    };
    format!("was killed by {name}")
}
