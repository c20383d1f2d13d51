//! One run of one process, from its start to its end, and what is owed to those who wait on it.

use std::collections::HashMap;
use std::mem;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use nereid_backend::{Alert, Dues, HangDetector, Level, Log, Receipt, Sender, Task, spawn_thread};
use nereid_status::{Error, Result, contain_panic};
use parking_lot::{Condvar, Mutex};
use serde_json::Value;

use crate::Host;
use crate::channel::Frame;
use crate::message::{Numbered, PackedRequest, ToWorker};
use crate::payload::Payload;
use crate::process::{Exit, Group, Process};
use crate::reader::Reader;
use crate::recipe::{Recipe, Wording};

/// A command's value, or the problem that the model's exception was turned into.
pub(crate) type Done = Result<Value, Value>;

struct Letter {
    message: Numbered,
    payload: Payload,
    /// Let go once the letter is written.
    _receipt: Option<Receipt>,
}

/// For threads that must not wait for a worker to read, which it cannot while C code holds the GIL.
#[derive(Clone)]
pub(crate) struct Mailbox(mpsc::Sender<Option<Letter>>);

impl Mailbox {
    pub(crate) fn post(&self, id: u64, body: ToWorker) {
        self.post_with(id, body, Payload::default(), None);
    }

    pub(crate) fn post_with(&self, id: u64, body: ToWorker, payload: Payload, receipt: Option<Receipt>) {
        drop(self.0.send(Some(Letter { message: Numbered { id, body }, payload, _receipt: receipt })));
    }

    pub(crate) fn reply(&self, id: u64, outcome: Result<Value>) {
        self.post(id, last_reply(outcome));
    }
}

pub(crate) fn last_reply(outcome: Result<Value>) -> ToWorker {
    match outcome {
        Ok(value) => ToWorker::Reply { value, error: None, is_last: true },
        Err(error) => ToWorker::Reply { value: Value::Null, error: Some(error.into()), is_last: true },
    }
}

#[derive(Default)]
struct State {
    senders: HashMap<u64, Sender>,
    commands: HashMap<u64, mpsc::Sender<Done>>,
    exit: Option<Arc<Exit>>,
}

pub(crate) struct Worker {
    pub(crate) mailbox: Mailbox,
    pub(crate) log: Log,
    pub(crate) wording: &'static Wording,
    pub(crate) dues: Arc<Mutex<Dues>>,
    pub(crate) is_initialized: AtomicBool,
    /// Whether it has been given a batch.
    pub(crate) has_served: AtomicBool,
    socket: UnixStream,
    writing: Mutex<()>,
    group: Arc<Group>,
    /// Why the server killed it, which says more than the signal.
    cause: Mutex<Option<String>>,
    last_id: AtomicU64,
    state: Mutex<State>,
    ended: Condvar,
}

impl Worker {
    /// The process runs until it is killed or finalized, whoever holds this.
    pub(crate) fn launch(recipe: &Recipe, log: Log) -> Result<Arc<Self>> {
        let (program, host) = (Arc::clone(&recipe.options.program), Arc::clone(&recipe.host));
        let (socket, far_end) = UnixStream::pair().map_err(|error| Error::internal(format!("no socket: {error}")))?;
        let ((mailbox, letters), (started, start)) = (mpsc::channel(), mpsc::channel());
        let worker = Arc::new(Self {
            mailbox: Mailbox(mailbox),
            log,
            wording: recipe.wording,
            dues: Arc::default(),
            is_initialized: false.into(),
            has_served: false.into(),
            socket,
            writing: Mutex::default(),
            group: Arc::default(),
            cause: Mutex::default(),
            last_id: AtomicU64::default(),
            state: Mutex::default(),
            ended: Condvar::new(),
        });
        host.workers.add(&worker);
        let kept = Arc::clone(&worker);
        spawn_thread("nereid-worker", move || {
            match Process::spawn(&program, far_end, Arc::clone(&kept.group), &kept.log) {
                Ok(process) => {
                    drop(started.send(Ok(())));
                    kept.keep(process, host, letters);
                }
                Err(error) => drop(started.send(Err(error))),
            }
        })?;
        start.recv().map_err(|_| Error::internal("the thread that starts the worker has gone"))?.map(|()| worker)
    }

    /// Gives `None` if the process ended first, or `limit` passed.
    pub(crate) fn command(&self, command: ToWorker, limit: Duration) -> Option<Done> {
        let id = self.next_id();
        let done = self.expect(id);
        self.mailbox.post(id, command);
        let outcome = done.recv_timeout(limit).ok();
        self.state.lock().commands.remove(&id);
        outcome
    }

    /// Returns when the model can take the next batch, which must not be sent before.
    pub(crate) fn execute(&self, tasks: Vec<Task>, are_streams: bool) {
        let (id, mut payload) = (self.next_id(), Payload::default());
        let requests: Vec<_> =
            tasks.iter().map(|task| (self.next_id(), PackedRequest::of_task(task, &mut payload))).collect();
        let ids: Vec<u64> = requests.iter().map(|(id, _)| *id).collect();
        let senders = tasks.into_iter().map(|task| task.sender);
        let frame = match Frame::new(&Numbered { id, body: ToWorker::Execute { requests } }, &payload) {
            Ok(frame) => frame,
            Err(error) => return senders.for_each(|sender| sender.finish(Err(error.clone()))),
        };
        drop(payload);
        let done = self.expect(id);
        self.has_served.store(true, Relaxed);
        self.dues.lock().begin_batch(Instant::now(), &ids, are_streams);
        // Held from here, so that no cancellation overtakes its request.
        let writing = self.writing.lock();
        for (id, sender) in ids.into_iter().zip(senders) {
            sender.on_cancel(self.canceller(id));
            self.hold_sender(id, sender);
        }
        self.write(&frame);
        drop((writing, frame));
        drop(done.recv());
        self.dues.lock().end_batch();
    }

    pub(crate) fn canceller(&self, request: u64) -> impl FnOnce() + Send + use<> {
        let (mailbox, dues) = (self.mailbox.clone(), Arc::clone(&self.dues));
        move || {
            dues.lock().cancel(Instant::now(), request);
            mailbox.post(request, ToWorker::Cancel);
        }
    }

    /// Lets the model finalize, for at most `limit`, and returns when the process has gone.
    pub(crate) fn stop(&self, limit: Duration) {
        self.command(ToWorker::Finalize, limit);
        if !self.has_ended() {
            let Wording { finalizing, finalize_fix: fix, .. } = self.wording;
            (self.log)(Level::Warning, &format!("{finalizing} did not end within {limit:?}, so it is killed{fix}"));
        }
        self.kill("was stopped");
        self.wait();
    }

    /// `cause` follows "the process".
    pub(crate) fn kill(&self, cause: &str) {
        self.cause.lock().get_or_insert_with(|| cause.into());
        self.group.kill();
    }

    pub(crate) fn wait(&self) -> Arc<Exit> {
        let mut state = self.state.lock();
        loop {
            match &state.exit {
                Some(exit) => return Arc::clone(exit),
                None => self.ended.wait(&mut state),
            }
        }
    }

    /// As `wait`, but reports a process that is overdue, and kills one that is hung.
    pub(crate) fn watch(&self, mut detector: HangDetector) -> Arc<Exit> {
        loop {
            let (now, oldest) = (Instant::now(), self.dues.lock().oldest());
            match detector.check(oldest, now) {
                Some(Alert::Overdue(line)) => (self.log)(Level::Warning, &line),
                Some(Alert::Hung) => {
                    self.kill(&format!("was killed {}", detector.as_hung()));
                    return self.wait();
                }
                None => {}
            }
            let deadline = detector.next_check(oldest, now);
            let mut state = self.state.lock();
            self.ended.wait_while_until(&mut state, |state| state.exit.is_none(), deadline);
            if let Some(exit) = &state.exit {
                return Arc::clone(exit);
            }
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.state.lock().exit.is_some()
    }

    pub(crate) fn is_busy(&self) -> bool {
        !self.is_initialized.load(Relaxed) || !self.dues.lock().is_empty()
    }

    pub(crate) fn take_sender(&self, id: u64) -> Option<Sender> {
        self.state.lock().senders.remove(&id)
    }

    pub(crate) fn hold_sender(&self, id: u64, sender: Sender) {
        let mut state = self.state.lock();
        let Some(exit) = state.exit.clone() else { return drop(state.senders.insert(id, sender)) };
        drop(state);
        sender.fail_with_batch(self.died(&exit));
    }

    pub(crate) fn settle(&self, id: u64, done: Done) {
        drop(self.state.lock().commands.remove(&id).map(|waiter| waiter.send(done)));
    }

    fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed)
    }

    /// The channel closes unanswered if the process ends.
    fn expect(&self, id: u64) -> mpsc::Receiver<Done> {
        let ((waiter, done), mut state) = (mpsc::channel(), self.state.lock());
        if state.exit.is_none() {
            state.commands.insert(id, waiter);
        }
        done
    }

    /// Call it with `writing` held.
    fn write(&self, frame: &Frame) {
        // After half a frame nothing more can be said. If the process has died, its own status stands.
        if frame.send(&self.socket).is_err() {
            self.group.kill();
        }
    }

    fn write_letters(&self, letters: &mpsc::Receiver<Option<Letter>>) {
        while let Ok(Some(Letter { message, payload, _receipt })) = letters.recv() {
            let frame = Frame::new(&message, &payload).or_else(|error| {
                let body = last_reply(Err(error));
                Frame::new(&Numbered { id: message.id, body }, &Payload::default())
            });
            if let Ok(frame) = frame {
                let _writing = self.writing.lock();
                self.write(&frame);
            }
        }
    }

    /// Runs for as long as the process does, and then fails whatever still waits for it.
    fn keep(self: Arc<Self>, process: Process, host: Arc<Host>, letters: mpsc::Receiver<Option<Letter>>) {
        let (reading, writing) = (Arc::clone(&self), Arc::clone(&self));
        let reader = spawn_thread("nereid-wk-read", move || {
            match contain_panic(|| Reader::new(&reading, &host).run(&reading.socket)) {
                Ok(()) => reading.group.kill(),
                Err(error) => reading.kill(&format!("was killed, since a message from it cannot be read: {error}")),
            }
        });
        let writer = spawn_thread("nereid-wk-write", move || writing.write_letters(&letters));
        if let Err(error) = reader.as_ref().and(writer.as_ref()) {
            self.kill(&format!("was killed: {error}"));
        }
        let mut exit = process.wait();
        // Its children may hold the far end open. What it wrote before it died is still read.
        drop(self.socket.shutdown(Shutdown::Both));
        drop(self.mailbox.0.send(None));
        drop([reader, writer].map(|thread| thread.map(|thread| thread.join())));

        exit.how = self.cause.lock().take().unwrap_or(exit.how);
        let error = self.died(&exit);
        let owed = mem::replace(&mut *self.state.lock(), State { exit: Some(Arc::new(exit)), ..State::default() });
        self.ended.notify_all();
        owed.senders.into_values().for_each(|sender| sender.fail_with_batch(error.clone()));
    }

    fn died(&self, exit: &Exit) -> Error {
        Error::internal(format!("the model's {} {} before it answered", self.wording.process, exit.how))
    }
}
