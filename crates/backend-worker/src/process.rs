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

use nereid_backend::{Level, Log, spawn_thread};
use nereid_status::{Error, Result};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};

/// Longer lines are logged in pieces.
const MOST_LINE_BYTES: u64 = 16 << 10;

/// A process that left the group may hold the pipes open for ever.
const OUTPUT_PATIENCE: Duration = Duration::from_secs(1);

/// Its stdin ends only with the server, and it then kills its group.
const WATCHDOG: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";

pub struct Program {
    pub interpreter: PathBuf,
    /// The worker's script.
    pub script: PathBuf,
    /// All of it. The server's own is not inherited.
    pub environment: HashMap<String, String>,
}

/// A worker and all that it has started. Being apart from the server's, it gets no Ctrl-C from the terminal.
#[derive(Default)]
pub(crate) struct Group(Mutex<Option<Pid>>);

impl Group {
    pub(crate) fn kill(&self) {
        if let Some(leader) = self.0.lock().take() {
            // It fails only if they are gone already.
            kill_process_group(leader, Signal::KILL).unwrap_or_default();
        }
    }
}

pub(crate) struct Process {
    child: Child,
    /// The kernel kills the worker when the server dies, but only on Linux, and not the worker's own children.
    watchdog: Option<Child>,
    group: Arc<Group>,
    /// Each gives its stream's last line, when that ends.
    stdout: mpsc::Receiver<String>,
    stderr: mpsc::Receiver<String>,
}

pub(crate) struct Exit {
    /// Such as "was killed by SIGSEGV".
    pub(crate) how: String,
    pub(crate) last_error_line: String,
}

impl Process {
    /// The calling thread must live until `wait` returns, since the kernel kills the worker when that thread ends.
    pub(crate) fn spawn(program: &Program, socket: UnixStream, group: Arc<Group>, log: &Log) -> Result<Self> {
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
        // An image without a shell does without.
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(child.id().cast_signed())
            .spawn()
            .ok();
        let stdout = log_lines(child.stdout.take(), Level::Info, log);
        let stderr = log_lines(child.stderr.take(), Level::Warning, log);
        Ok(Self { child, watchdog, group, stdout, stderr })
    }

    /// Returns when the whole group is gone and its output logged.
    pub(crate) fn wait(mut self) -> Exit {
        let how = self.child.wait().map_or_else(|_| "ended".into(), describe);
        self.group.kill();
        drop(self.watchdog.as_mut().map(Child::wait));
        drop(self.stdout.recv_timeout(OUTPUT_PATIENCE));
        Exit { how, last_error_line: self.stderr.recv_timeout(OUTPUT_PATIENCE).unwrap_or_default() }
    }
}

fn log_lines(stream: Option<impl Read + Send + 'static>, level: Level, log: &Log) -> mpsc::Receiver<String> {
    let ((ended, last_line), log) = (mpsc::channel(), Arc::clone(log));
    let pump = move |mut lines: BufReader<_>| {
        let (mut line, mut last) = (Vec::new(), String::new());
        while lines.by_ref().take(MOST_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|size| size > 0) {
            // Of a progress bar, only what a terminal would be left showing.
            let shown = line.trim_ascii_end().rsplit(|&byte| byte == b'\r').next().unwrap_or_default();
            if !shown.is_empty() {
                last = String::from_utf8_lossy(shown).into_owned();
                log(level, &last);
            }
            line.clear();
        }
        drop(ended.send(last));
    };
    drop(stream.map(|stream| spawn_thread("nereid-wk-log", move || pump(BufReader::new(stream)))));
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
