//! One worker process from its start to its exit, with the requests and commands that wait for it.

use std::collections::HashMap;
use std::mem;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use nereid_backend::{
    HangDetector, HangSeverity, LogCallback, LogSeverity, PendingWorkTimes, RequestTask, ResponseReceipt,
    ResponseSender, spawn_thread,
};
use nereid_status::{Error, Result, contain_panic, name_options};
use parking_lot::{Condvar, Mutex};
use serde_json::Value;

use crate::EngineWideWorkerState;
use crate::channel::{Frame, FrameReader};
use crate::launcher::{WorkerErrorPhrases, WorkerLauncher};
use crate::message::{BatchResult, PackedRequest, ToWorker, ToWorkerWithId};
use crate::payload::OutgoingPayload;
use crate::process::{ExitReport, ProcessGroup, WorkerChildProcess};
use crate::reader::{EventCount, WorkerMessageReader, deliver_response, unless_closed};
use crate::sockets::WorkerSockets;

/// A command's result: its value, or the model's exception as JSON.
pub(crate) type CommandResult = Result<Value, Value>;

/// A message that is queued for a worker.
struct OutgoingMessage {
    message: ToWorkerWithId,
    payload: OutgoingPayload,
    /// Dropped once the message is written, which acknowledges the response that it carries.
    _receipt: Option<ResponseReceipt>,
}

/// Queues messages for the worker's writer thread. Senders never wait for the worker to read, which it cannot do while
/// C code holds the GIL.
#[derive(Clone)]
pub(crate) struct OutgoingQueue(mpsc::Sender<Option<OutgoingMessage>>);

impl OutgoingQueue {
    pub(crate) fn post(&self, id: u64, body: ToWorker) {
        self.post_with(id, body, OutgoingPayload::default(), None);
    }

    pub(crate) fn post_with(
        &self,
        id: u64,
        body: ToWorker,
        payload: OutgoingPayload,
        receipt: Option<ResponseReceipt>,
    ) {
        drop(self.0.send(Some(OutgoingMessage { message: ToWorkerWithId { id, body }, payload, _receipt: receipt })));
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

/// The requests and commands that await a worker's reply, and its exit report once it has exited.
#[derive(Default)]
struct PendingRepliesAndExit {
    senders: HashMap<u64, ResponseSender>,
    commands: HashMap<u64, mpsc::Sender<CommandResult>>,
    exit: Option<Arc<ExitReport>>,
}

pub(crate) struct WorkerHandle {
    pub(crate) mailbox: OutgoingQueue,
    pub(crate) log: LogCallback,
    pub(crate) terms: &'static WorkerErrorPhrases,
    pub(crate) pending: Arc<Mutex<PendingWorkTimes>>,
    pub(crate) is_initialized: AtomicBool,
    /// Whether the worker has been given a batch.
    pub(crate) has_served: AtomicBool,
    pub(crate) handled_events: EventCount,
    sockets: WorkerSockets,
    /// Locked while a command is written.
    writing: Mutex<()>,
    /// Locked while a batch runs, and while the requests of a process that has ended are failed.
    results: Mutex<FrameReader<Arc<UnixStream>>>,
    group: Arc<ProcessGroup>,
    /// Why the server killed the process, which says more than the signal does.
    cause: Mutex<Option<String>>,
    last_id: AtomicU64,
    state: Mutex<PendingRepliesAndExit>,
    ended: Condvar,
}

impl WorkerHandle {
    /// Starts a process. It runs until it is killed or finalized, even if this handle is dropped.
    pub(crate) fn launch(launcher: &WorkerLauncher, log: LogCallback) -> Result<Arc<Self>> {
        let program = Arc::clone(&launcher.options.program);
        let host = Arc::clone(&launcher.host);
        let (sockets, [stdin, far_ends @ ..]) =
            WorkerSockets::create().map_err(|error| Error::internal(format!("no socket: {error}")))?;
        let (mailbox, outgoing) = mpsc::channel();
        let (started, start) = mpsc::channel();
        let worker = Arc::new(Self {
            mailbox: OutgoingQueue(mailbox),
            log,
            terms: launcher.terms,
            pending: Arc::default(),
            is_initialized: false.into(),
            has_served: false.into(),
            handled_events: EventCount::default(),
            results: FrameReader::new(Arc::clone(&sockets.results)).into(),
            sockets,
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
            // These stay open, since macOS may discard a socket that only an unread message refers to.
            let _far_ends = far_ends;
            match WorkerChildProcess::spawn(&program, stdin, Arc::clone(&kept.group), &kept.log) {
                Ok(process) => {
                    drop(started.send(Ok(())));
                    kept.run_until_exit(process, host, outgoing);
                }
                Err(error) => drop(started.send(Err(error))),
            }
        })?;
        start.recv().map_err(|_| Error::internal("the thread that starts the worker has gone"))?.map(|()| worker)
    }

    /// Sends a command and waits for its result. Returns `None` if the process ended first, or `limit` passed.
    pub(crate) fn command(&self, command: ToWorker, limit: Duration) -> Option<CommandResult> {
        let id = self.next_id();
        let done = self.expect(id);
        self.mailbox.post(id, command);
        let outcome = done.recv_timeout(limit).ok();
        self.state.lock().commands.remove(&id);
        outcome
    }

    /// Sends a batch, and returns when the model can take the next one.
    pub(crate) fn execute(&self, tasks: Vec<RequestTask>, are_streams: bool) {
        let id = self.next_id();
        let mut payload = OutgoingPayload::default();
        let requests: Vec<_> =
            tasks.iter().map(|task| (self.next_id(), PackedRequest::of_task(task, &mut payload))).collect();
        let ids: Vec<u64> = requests.iter().map(|(id, _)| *id).collect();
        let senders = tasks.into_iter().map(|task| task.sender);
        let frame = match Frame::new(&ToWorkerWithId { id, body: ToWorker::Execute { requests } }, &payload) {
            Ok(frame) => frame,
            Err(error) => return senders.for_each(|sender| sender.finish(Err(error.clone()))),
        };
        drop(payload);
        self.has_served.store(true, Relaxed);
        self.pending.lock().begin_batch(Instant::now(), &ids, are_streams);
        for (id, sender) in ids.into_iter().zip(senders) {
            sender.on_cancel(self.canceller(id));
            self.hold_sender(id, sender);
        }
        if !self.run_batch(frame) {
            self.wait();
            // The batch ends only once its requests have been failed.
            drop(self.results.lock());
        }
        self.pending.lock().end_batch();
    }

    /// Writes a batch, and delivers the responses that the model returns. Returns false if the process is ending.
    fn run_batch(&self, frame: Frame) -> bool {
        let mut results = self.results.lock();
        self.write_command(&frame);
        drop(frame);
        let received = unless_closed(results.receive());
        let Ok(Some((BatchResult { events_sent, responses }, payload))) = received else {
            self.end_after_reading(received.map(drop));
            return false;
        };
        self.handled_events.wait_for(events_sent);
        responses.into_iter().for_each(|response| deliver_response(self, response, &payload));
        true
    }

    pub(crate) fn canceller(&self, request: u64) -> impl FnOnce() + Send + use<> {
        let mailbox = self.mailbox.clone();
        let pending = Arc::clone(&self.pending);
        move || {
            pending.lock().cancel(Instant::now(), request);
            mailbox.post(request, ToWorker::Cancel);
        }
    }

    /// Lets the model finalize, for at most `limit`, and returns when the process has gone.
    pub(crate) fn stop(&self, limit: Duration) {
        self.command(ToWorker::Finalize, limit);
        if !self.has_ended() {
            let WorkerErrorPhrases { finalizing, finalize_fix, .. } = self.terms;
            let fix = name_options(finalize_fix);
            (self.log)(
                LogSeverity::Warning,
                &format!("{finalizing} did not end within {limit:?}, so it is killed{fix}"),
            );
        }
        self.kill("was stopped");
        self.wait();
    }

    /// Kills the process group. `cause` completes the sentence "the process ..." in messages.
    pub(crate) fn kill(&self, cause: &str) {
        self.cause.lock().get_or_insert_with(|| cause.into());
        self.group.kill();
    }

    pub(crate) fn wait(&self) -> Arc<ExitReport> {
        let mut state = self.state.lock();
        loop {
            match &state.exit {
                Some(exit) => return Arc::clone(exit),
                None => self.ended.wait(&mut state),
            }
        }
    }

    /// As `wait`, but reports a process that is overdue, and kills one that is hung.
    pub(crate) fn watch(&self, mut detector: HangDetector) -> Arc<ExitReport> {
        loop {
            let now = Instant::now();
            let oldest = self.pending.lock().oldest();
            match detector.check(oldest, now) {
                Some(HangSeverity::Overdue(line)) => (self.log)(LogSeverity::Warning, &line),
                Some(HangSeverity::Hung) => {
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
        !self.is_initialized.load(Relaxed) || !self.pending.lock().is_empty()
    }

    pub(crate) fn take_sender(&self, id: u64) -> Option<ResponseSender> {
        self.state.lock().senders.remove(&id)
    }

    pub(crate) fn hold_sender(&self, id: u64, sender: ResponseSender) {
        let mut state = self.state.lock();
        let Some(exit) = state.exit.clone() else { return drop(state.senders.insert(id, sender)) };
        drop(state);
        sender.fail_with_batch(self.died(&exit));
    }

    pub(crate) fn settle(&self, id: u64, done: CommandResult) {
        if let Some(waiter) = self.state.lock().commands.remove(&id) {
            drop(waiter.send(done));
        }
    }

    fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed)
    }

    /// Registers for the result of command `id`. The channel closes without one if the process ends.
    fn expect(&self, id: u64) -> mpsc::Receiver<CommandResult> {
        let (waiter, done) = mpsc::channel();
        let mut state = self.state.lock();
        if state.exit.is_none() {
            state.commands.insert(id, waiter);
        }
        done
    }

    fn write_command(&self, frame: &Frame) {
        let _writing = self.writing.lock();
        self.write(frame, &self.sockets.commands);
    }

    fn write(&self, frame: &Frame, socket: &UnixStream) {
        // A partly written frame corrupts the stream, so kill the worker. No cause is recorded: if it has already died,
        // its own exit status is reported.
        if frame.send(socket).is_err() {
            self.group.kill();
        }
    }

    /// Kills the process, since one of its sockets has closed, or has failed with the error in `outcome`.
    fn end_after_reading(&self, outcome: Result<()>) {
        match outcome {
            Ok(()) => self.group.kill(),
            Err(error) => self.kill(&format!("was killed, since a message from it cannot be read: {error}")),
        }
    }

    fn write_outgoing(&self, outgoing: &mpsc::Receiver<Option<OutgoingMessage>>) {
        while let Ok(Some(OutgoingMessage { message, payload, _receipt })) = outgoing.recv() {
            let frame = Frame::new(&message, &payload).or_else(|error| {
                let body = last_reply(Err(error));
                Frame::new(&ToWorkerWithId { id: message.id, body }, &OutgoingPayload::default())
            });
            match frame {
                Ok(frame) if message.body.is_command() => self.write_command(&frame),
                Ok(frame) => self.write(&frame, &self.sockets.events),
                Err(_) => {}
            }
        }
    }

    /// Runs for as long as the process does, and then fails whatever still waits for it.
    fn run_until_exit(
        self: Arc<Self>,
        process: WorkerChildProcess,
        host: Arc<EngineWideWorkerState>,
        outgoing: mpsc::Receiver<Option<OutgoingMessage>>,
    ) {
        let reading = Arc::clone(&self);
        let writing = Arc::clone(&self);
        let reader = spawn_thread("nereid-wk-read", move || {
            let events = &reading.sockets.events;
            reading.end_after_reading(contain_panic(|| WorkerMessageReader::new(&reading, &host).run(events)));
        });
        let writer = spawn_thread("nereid-wk-write", move || writing.write_outgoing(&outgoing));
        if let Err(error) = reader.as_ref().and(writer.as_ref()) {
            self.kill(&format!("was killed: {error}"));
        }
        let mut exit = process.wait();
        // The worker's children may hold the other ends open. What it wrote before it died is still read.
        self.sockets.shut_down();
        drop(self.mailbox.0.send(None));
        drop([reader, writer].map(|thread| thread.map(|thread| thread.join())));
        self.handled_events.close();
        let _results = self.results.lock();

        exit.how = self.cause.lock().take().unwrap_or(exit.how);
        let error = self.died(&exit);
        let unanswered = mem::replace(
            &mut *self.state.lock(),
            PendingRepliesAndExit { exit: Some(Arc::new(exit)), ..PendingRepliesAndExit::default() },
        );
        self.ended.notify_all();
        unanswered.senders.into_values().for_each(|sender| sender.fail_with_batch(error.clone()));
    }

    fn died(&self, exit: &ExitReport) -> Error {
        Error::internal(format!("the model's {} {} before it answered", self.terms.process, exit.how))
    }
}
