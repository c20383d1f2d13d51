//! Instances that are JavaScript. Each is a slot, which a Node thread occupies and another may take over if it dies.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use napi::bindgen_prelude::ClassInstance;
use napi_derive::napi;
use nereid_backend::{Answer, Handler, Instance, Io, OpenModel, ShapeCache, Stacked, Task};
use nereid_engine::Source;
use nereid_status::{Code, Error, Result};
use nereid_wire::{Parameters, SequenceId};
use parking_lot::{Condvar, Mutex};

use crate::loading::StagedModel;
use crate::outbox::Reply;
use crate::port::{Failure, Port, thrown};
use crate::tensors::{InputTensor, OutputTensor, copy_tensors, to_js};

/// How long requests wait for a thread that is being replaced, and an unload for one to finish.
const PATIENCE: Duration = Duration::from_secs(10);

static SLOTS: Mutex<BTreeMap<u32, Weak<Slot>>> = Mutex::new(BTreeMap::new());

fn next_id() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    NEXT.fetch_add(1, Relaxed)
}

#[derive(Default)]
struct Slot {
    state: Mutex<SlotState>,
    changed: Condvar,
}

#[derive(Default)]
struct SlotState {
    occupant: Option<Reply>,
    tasks: usize,
    is_closed: bool,
    /// How long a request waits for an occupant.
    patience: Duration,
}

impl Slot {
    fn change(&self, change: impl FnOnce(&mut SlotState)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    /// Waits until fewer than `concurrency` tasks are under way.
    fn hand_over(self: &Arc<Self>, task: Task, concurrency: usize) {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.tasks >= concurrency);
        let patience = state.patience;
        self.changed.wait_while_for(&mut state, |state| state.occupant.is_none(), patience);
        let Some(occupant) = state.occupant.clone() else {
            drop(state);
            return task.sender.finish(Err(Error::unavailable("its thread has stopped; the server's log says why")));
        };
        state.tasks += 1;
        drop(state);
        let task = ScriptTask { id: next_id(), task: Some(task), slot: Arc::clone(self), occupant: occupant.clone() };
        occupant.send_part(Ok(task), None);
    }
}

/// Held by a port. Dropping it leaves the slot empty.
pub(crate) struct Occupancy(Arc<Slot>);

impl Drop for Occupancy {
    fn drop(&mut self) {
        self.0.change(|state| state.occupant = None);
    }
}

#[napi]
pub struct ScriptSlot {
    /// What `occupy` takes, on any thread.
    #[napi(readonly)]
    pub id: u32,
    slot: Arc<Slot>,
}

#[napi]
impl ScriptSlot {
    #[napi(constructor, catch_unwind)]
    pub fn create() -> Self {
        let (id, slot, mut slots) = (next_id(), Arc::default(), SLOTS.lock());
        slots.retain(|_, slot| slot.strong_count() > 0);
        slots.insert(id, Arc::downgrade(&slot));
        Self { id, slot }
    }

    /// Whether its model has been unloaded.
    #[napi(catch_unwind)]
    pub fn is_closed(&self) -> bool {
        self.slot.state.lock().is_closed
    }
}

#[napi]
impl Port {
    /// The ticket's parts are `ScriptTask`s and `ScriptNotice`s, and it completes when the model is unloaded.
    /// Detaching then lets the unload finish.
    #[napi(catch_unwind)]
    pub fn occupy(&mut self, slot_id: u32) -> u32 {
        let (reply, slot) = (self.reply(), SLOTS.lock().get(&slot_id).and_then(Weak::upgrade));
        let ticket = reply.ticket;
        self.is_model = true;
        self.occupancy = slot.map(|slot| {
            slot.change(|state| state.occupant = Some(reply.clone()).filter(|_| !state.is_closed));
            Occupancy(slot)
        });
        if self.occupancy.as_ref().is_none_or(|Occupancy(slot)| slot.state.lock().is_closed) {
            reply.send(Ok(()));
        }
        ticket
    }

    /// For a model whose instances have lost what they knew.
    #[napi(catch_unwind)]
    pub fn end_sequences(&self, model: String, version: String) {
        let found = self.engine().and_then(|engine| engine.catalog.find(&model, Some(&version)));
        found.iter().for_each(|model| model.end_sequences(None));
    }

    /// It gets whole batches unless it `takesRequests`. If it `isStateful`, its requests do not wait for a new thread.
    #[napi(catch_unwind)]
    pub fn open_script(
        &self,
        slots: Vec<ClassInstance<ScriptSlot>>,
        takes_requests: bool,
        is_stateful: bool,
        concurrency: u32,
    ) -> StagedModel {
        let patience = if is_stateful { Duration::ZERO } else { PATIENCE };
        slots.iter().for_each(|it| it.slot.change(|state| state.patience = patience));
        let scripts = slots.iter().map(|it| Script { slot: Arc::clone(&it.slot), concurrency: concurrency as usize });
        StagedModel::new(match takes_requests {
            true => Source::Requests(scripts.map(|script| Box::new(script) as _).collect()),
            false => Source::Tensors(Box::new(Scripts(scripts.collect()))),
        })
    }
}

struct Script {
    slot: Arc<Slot>,
    concurrency: usize,
}

impl Handler for Script {
    fn handle(&mut self, tasks: Vec<Task>) {
        tasks.into_iter().for_each(|task| self.slot.hand_over(task, self.concurrency));
        // So that further requests wait in the queue, where they can time out or be cancelled.
        self.slot.changed.wait_while(&mut self.slot.state.lock(), |state| state.tasks >= self.concurrency);
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        let mut state = self.slot.state.lock();
        state.is_closed = true;
        state.occupant.clone().into_iter().for_each(|occupant| occupant.send(Ok(())));
        self.slot.changed.wait_while_for(&mut state, |state| state.occupant.is_some(), PATIENCE);
    }
}

struct Scripts(Vec<Script>);

impl OpenModel for Scripts {
    fn instantiate(self: Box<Self>, io: &Io) -> Result<Vec<Box<dyn Instance>>> {
        let stack = |mut script: Script| {
            // The engine counts the batches, so the handler need not wait for room.
            let depth = std::mem::replace(&mut script.concurrency, usize::MAX);
            Box::new(Stacked::new(script, io, depth, ShapeCache::None)) as _
        };
        Ok(self.0.into_iter().map(stack).collect())
    }
}

/// A batch or a request. One that is dropped unfinished fails.
#[napi]
pub struct ScriptTask {
    #[napi(readonly)]
    pub id: u32,
    task: Option<Task>,
    slot: Arc<Slot>,
    occupant: Reply,
}

#[napi(object, object_from_js = false)]
pub struct ScriptRequest {
    pub inputs: Vec<OutputTensor>,
    pub wanted: Vec<String>,
    pub id: String,
    /// JSON.
    pub parameters: String,
    pub sequence_id: Option<String>,
    pub starts_sequence: bool,
    pub ends_sequence: bool,
}

#[napi(object, object_from_js = false)]
pub struct ScriptNotice {
    pub task: u32,
    /// Otherwise, its caller has taken one more response.
    pub is_cancelled: bool,
}

/// Tells its task when it is dropped.
struct Taken(Reply, u32);

impl Drop for Taken {
    fn drop(&mut self) {
        self.0.send_part(Ok(ScriptNotice { task: self.1, is_cancelled: false }), None);
    }
}

type Thrown<T> = napi::Result<T, &'static str>;

#[napi]
impl ScriptTask {
    /// Copies the inputs. Those named in `binary` are not read as text. Notices may come from now on.
    #[napi(catch_unwind)]
    pub fn read(&mut self, binary: Vec<String>) -> napi::Result<ScriptRequest, &'static str> {
        let (id, occupant) = (self.id, self.occupant.clone());
        let Task { context, inputs, wanted, sender } = self.open()?;
        sender.on_cancel(move || occupant.send_part(Ok(ScriptNotice { task: id, is_cancelled: true }), None));
        let is_binary = |name: &str| binary.iter().any(|other| other == name);
        let not_text =
            |name: &str| format!("input '{name}' is not UTF-8 text, and the model does not declare it binary");
        Ok(ScriptRequest {
            inputs: to_js(std::mem::take(inputs), is_binary, not_text).map_err(thrown)?,
            wanted: wanted.iter().map(ToString::to_string).collect(),
            id: context.id.clone(),
            parameters: context.parameters.to_json(),
            sequence_id: context.sequence.as_ref().map(|id| match id {
                SequenceId::Number(number) => number.to_string(),
                SequenceId::Text(text) => text.to_string(),
            }),
            starts_sequence: context.starts_sequence,
            ends_sequence: context.ends_sequence,
        })
    }

    /// Copies the outputs, as `finish` does. A notice follows once the caller has taken them.
    #[napi(catch_unwind)]
    pub fn send(&mut self, outputs: Vec<InputTensor>) -> napi::Result<(), &'static str> {
        let (answer, receipt) = (to_answer(outputs)?, Arc::new(Taken(self.occupant.clone(), self.id)));
        self.open()?.sender.send(answer, Some(receipt)).map_err(thrown)
    }

    #[napi(catch_unwind)]
    pub fn finish(&mut self, outputs: Vec<InputTensor>) -> napi::Result<(), &'static str> {
        self.end(Ok(to_answer(outputs)?));
        Ok(())
    }

    #[napi(catch_unwind)]
    pub fn fail(&mut self, failure: Failure) {
        self.end(Err(Error::new(Code::named(&failure.code), failure.message)));
    }

    fn open(&mut self) -> Thrown<&mut Task> {
        self.task.as_mut().ok_or_else(|| thrown(Error::internal("the task has ended")))
    }

    fn end(&mut self, outcome: Result<Answer>) {
        let Some(task) = self.task.take() else { return };
        self.slot.change(|state| state.tasks -= 1);
        task.sender.finish(outcome);
    }
}

impl Drop for ScriptTask {
    fn drop(&mut self) {
        self.end(Err(Error::internal("its thread stopped during the request; the server's log says why")));
    }
}

/// A wrong output is the model's fault, and not its caller's.
fn to_answer(outputs: Vec<InputTensor>) -> Thrown<Answer> {
    let outputs = copy_tensors(outputs, "output").map_err(|error| thrown(Error::internal(error.message)))?;
    Ok(Answer { outputs, parameters: Parameters::default() })
}
