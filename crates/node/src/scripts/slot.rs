//! One JavaScript instance as the engine sees it: the thread that occupies its slot, and its unfinished tasks.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use napi::Either;
use nereid_backend::{HangDetector, HangSeverity, ModelThreadRecord, PendingWorkTimes, ResponseSender, TaskResponse};
use nereid_status::{Error, Result};
use parking_lot::{Condvar, Mutex};

use super::{JsTaskSender, TaskCancelOrAckNotice};

/// How long requests wait for a thread that is being replaced, and an unload for one to finish.
const OCCUPANT_TIMEOUT: Duration = Duration::from_secs(10);

static SLOTS: Mutex<BTreeMap<u32, Weak<JsThreadSlot>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, PartialEq)]
pub(crate) struct ModelKey {
    pub(crate) engine: u32,
    pub(crate) name: String,
    pub(crate) version: String,
}

pub(super) struct JsInstanceSettings {
    pub(super) model: ModelKey,
    /// Whether the model keeps sequence state. Its requests then fail at once instead of waiting for a new thread.
    pub(super) is_stateful: bool,
    pub(super) streams: bool,
    /// Whether the occupant is a thread of its own, which is replaced if it hangs.
    pub(super) has_own_thread: bool,
    pub(super) hang_limit: Option<Duration>,
}

pub(crate) struct JsThreadSlot {
    settings: JsInstanceSettings,
    runtime_use: Arc<ModelThreadRecord>,
    state: Mutex<SlotState>,
    changed: Condvar,
}

#[derive(Default)]
struct SlotState {
    occupant: Option<JsTaskSender>,
    /// Counts the occupants, since a hung thread may end after its successor has come.
    generation: u64,
    /// Each unfinished task's sender, by task id. It is `None` while it is in use.
    senders: HashMap<u32, Option<ResponseSender>>,
    pending: PendingWorkTimes,
    detector: Option<HangDetector>,
    is_closed: bool,
}

impl JsThreadSlot {
    pub(super) fn new(id: u32, settings: JsInstanceSettings) -> Arc<Self> {
        let state = SlotState { detector: settings.hang_limit.map(HangDetector::new), ..SlotState::default() };
        let runtime_use = ModelThreadRecord::new(&settings.model.name);
        let slot = Arc::new(Self { settings, runtime_use, state: Mutex::new(state), changed: Condvar::new() });
        let mut slots = SLOTS.lock();
        slots.retain(|_, slot| slot.strong_count() > 0);
        slots.insert(id, Arc::downgrade(&slot));
        slot
    }

    pub(super) fn find(id: u32) -> Option<Arc<Self>> {
        SLOTS.lock().get(&id).and_then(Weak::upgrade)
    }

    /// Why no instance of the model is working, if it has slots and none is. While a version is being replaced, it is
    /// ready if either copy is.
    pub(crate) fn why_not_ready(model: &ModelKey) -> Option<String> {
        let slots: Vec<_> = SLOTS.lock().values().filter_map(Weak::upgrade).collect();
        let own = slots.iter().filter(|slot| slot.settings.model == *model && !slot.is_closed());
        own.map(|slot| slot.why_not_working()).collect::<Option<Vec<_>>>()?.pop()
    }

    fn why_not_working(&self) -> Option<String> {
        let state = self.state.lock();
        if state.occupant.is_none() {
            return Some("the model's thread is restarting".into());
        }
        let overdue = state.detector.filter(|it| it.is_overdue(state.pending.silent_since(), Instant::now()));
        overdue.map(|detector| detector.why_not_ready())
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    /// Makes the calling thread the slot's occupant. Returns `None` if the model has been unloaded.
    pub(super) fn occupy(self: Arc<Self>, occupant: JsTaskSender) -> Option<SlotOccupancyGuard> {
        let mut state = self.state.lock();
        if state.is_closed {
            return None;
        }
        state.occupant = Some(occupant);
        state.generation += 1;
        let generation = state.generation;
        drop(state);
        if self.settings.has_own_thread {
            self.runtime_use.claim_thread();
        }
        self.changed.notify_all();
        Some(SlotOccupancyGuard { slot: self, generation })
    }

    pub(super) fn wait_for_room(&self, concurrency: usize) {
        self.changed.wait_while(&mut self.state.lock(), |state| state.senders.len() >= concurrency);
    }

    /// Registers a task, and returns the occupant that is to run it. Fails the task if there is no occupant.
    pub(super) fn begin(&self, id: u32, sender: ResponseSender, concurrency: usize) -> Option<JsTaskSender> {
        let timeout = if self.settings.is_stateful { Duration::ZERO } else { OCCUPANT_TIMEOUT };
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| state.occupant.is_none(), timeout);
        let Some(occupant) = state.occupant.clone() else {
            drop(state);
            sender.finish(Err(Error::unavailable("its thread has stopped; the server's log says why")));
            return None;
        };
        state.senders.insert(id, Some(sender));
        state.pending.begin_batch(Instant::now(), &[id.into()], self.settings.streams);
        if state.senders.len() < concurrency {
            state.pending.end_batch();
        }
        self.runtime_use.set_running(true);
        Some(occupant)
    }

    /// Calls `act` with a task's sender, or fails if the task has ended. No lock is held, since the caller's next step
    /// may run inside `act`.
    pub(super) fn with_sender<T>(&self, id: u32, act: impl FnOnce(&mut ResponseSender) -> T) -> Result<T> {
        let taken = self.state.lock().senders.get_mut(&id).and_then(Option::take);
        let mut sender = taken.ok_or_else(Error::cancelled)?;
        let result = act(&mut sender);
        let mut state = self.state.lock();
        if let Some(place) = state.senders.get_mut(&id) {
            *place = Some(sender);
        }
        drop(state);
        Ok(result)
    }

    pub(super) fn note(&self, event: impl FnOnce(&mut PendingWorkTimes, Instant)) {
        event(&mut self.state.lock().pending, Instant::now());
    }

    /// Ends a task, unless it has already ended.
    pub(super) fn end(&self, id: u32, outcome: Result<TaskResponse>) {
        let sender = self.remove(&mut self.state.lock(), id);
        if let Some(sender) = sender {
            sender.finish(outcome);
        }
    }

    fn remove(&self, state: &mut SlotState, id: u32) -> Option<ResponseSender> {
        let sender = state.senders.remove(&id)?;
        state.pending.end_request(Instant::now(), id.into());
        state.pending.end_batch();
        self.runtime_use.set_running(!state.senders.is_empty());
        self.changed.notify_all();
        sender
    }

    /// Returns any alert, and when to check again. On a hang it fails the hung tasks. An occupant with its own thread
    /// also loses the slot, and its other tasks fail too.
    pub(super) fn check_for_hang(&self, now: Instant) -> Option<(Option<HangSeverity>, Instant)> {
        let mut state = self.state.lock();
        let since = state.pending.oldest();
        let alert = state.detector.as_mut()?.check(since, now);
        let detector = state.detector?;
        if alert != Some(HangSeverity::Hung) {
            return Some((alert, detector.next_check(since, now)));
        }
        let (ids, occupant): (Vec<u32>, _) = if self.settings.has_own_thread {
            (state.senders.keys().copied().collect(), state.occupant.take())
        } else {
            let due = state.pending.due_by(now - detector.limit());
            (due.into_iter().map(|id| id as u32).collect(), state.occupant.clone())
        };
        let senders: Vec<_> = ids.iter().filter_map(|&id| self.remove(&mut state, id)).collect();
        let next = detector.next_check(state.pending.oldest(), now);
        drop(state);
        for (occupant, &task) in occupant.iter().cycle().zip(&ids) {
            occupant.send_part(Ok(Either::B(TaskCancelOrAckNotice { task, is_cancelled: true })), None);
        }
        let error = Error::internal(self.hung_message());
        senders.into_iter().for_each(|sender| sender.finish(Err(error.clone())));
        Some((alert, next))
    }

    pub(super) fn hung_message(&self) -> String {
        let what = if self.settings.has_own_thread { "its thread was stopped" } else { "a call was given up" };
        format!("{what} {}", HangDetector::new(self.settings.hang_limit.unwrap_or_default()).as_hung())
    }

    /// Tells the occupant that the model is unloaded, and waits for it to leave.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        if let Some(occupant) = state.occupant.clone() {
            occupant.send(Ok(()));
        }
        self.changed.wait_while_for(&mut state, |state| state.occupant.is_some(), OCCUPANT_TIMEOUT);
    }
}

/// A thread's hold on a slot. Dropping it leaves the slot empty.
pub(crate) struct SlotOccupancyGuard {
    slot: Arc<JsThreadSlot>,
    generation: u64,
}

impl Drop for SlotOccupancyGuard {
    fn drop(&mut self) {
        let mut state = self.slot.state.lock();
        if state.generation == self.generation {
            state.occupant = None;
            self.slot.runtime_use.release_thread();
            self.slot.changed.notify_all();
        }
    }
}
