//! JavaScript instances. Each has a slot, which one Node thread occupies, and which a new thread takes over if that one
//! dies.

pub(crate) mod slot;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use napi::Env;
use napi::bindgen_prelude::{ClassInstance, Either};
use napi_derive::napi;
use nereid_backend::{
    ConfiguredTensors, HandlerAsInstance, HangSeverity, Instance, ModelInstances, OpenedModel, PendingWorkTimes,
    RequestHandler, RequestTask, ShapePreference, TaskResponse,
};
use nereid_status::{Error, Result};
use nereid_tensor::Tensor;
use nereid_wire::{Parameters, RequestContext, SequenceId};

use self::slot::{JsInstanceSettings, JsThreadSlot, ModelKey};
use crate::failure::{Failure, thrown};
use crate::handle::EngineHandle;
use crate::loading::StagedModel;
use crate::tensors::{InputTensor, OutputTensor, copy_tensors, to_js};
use crate::ticket::{AsyncCallTicket, TicketResultSender};
use crate::workers::hang_limit;

/// Sends tasks and notices to the thread that occupies a slot, and ends when the model is unloaded.
type JsTaskSender = TicketResultSender<(), Either<ScriptTask, TaskCancelOrAckNotice>>;

fn next_id() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    NEXT.fetch_add(1, Relaxed)
}

/// As `slot::JsInstanceSettings`.
#[napi(object)]
pub struct ScriptInstanceSettings {
    pub engine_id: u32,
    pub name: String,
    pub version: String,
    pub is_stateful: bool,
    pub streams: bool,
    pub has_own_thread: bool,
    /// The hang timeout in seconds. 0 means no limit.
    pub hang_seconds: u32,
}

#[napi(object, object_from_js = false)]
pub struct HangCheckResult {
    /// A line for the log, if a response has become overdue.
    pub warning: Option<String>,
    /// The error that callers were given, if the instance has reached the hang timeout.
    pub hung: Option<String>,
    pub next_check_ms: f64,
}

#[napi]
pub struct ScriptInstanceSlot {
    /// The id to pass to `occupy`, on any thread.
    #[napi(readonly)]
    pub id: u32,
    slot: Arc<JsThreadSlot>,
}

#[napi]
impl ScriptInstanceSlot {
    #[napi(constructor, catch_unwind)]
    pub fn create(settings: ScriptInstanceSettings) -> Self {
        let ScriptInstanceSettings { engine_id: engine, name, version, is_stateful, streams, has_own_thread, .. } =
            settings;
        let model = ModelKey { engine, name, version };
        let hang_limit = hang_limit(settings.hang_seconds);
        let id = next_id();
        Self {
            id,
            slot: JsThreadSlot::new(id, JsInstanceSettings { model, is_stateful, streams, has_own_thread, hang_limit }),
        }
    }

    /// Whether its model has been unloaded.
    #[napi(catch_unwind)]
    pub fn is_closed(&self) -> bool {
        self.slot.is_closed()
    }

    /// Fails the tasks that have reached the hang timeout. Returns null if there is no timeout.
    #[napi(catch_unwind)]
    pub fn check_for_hang(&self) -> Option<HangCheckResult> {
        let now = Instant::now();
        let (alert, next) = self.slot.check_for_hang(now)?;
        let (warning, hung) = match alert {
            Some(HangSeverity::Overdue(line)) => (Some(line), None),
            Some(HangSeverity::Hung) => (None, Some(self.slot.hung_message())),
            None => (None, None),
        };
        Some(HangCheckResult { warning, hung, next_check_ms: (next - now).as_secs_f64() * 1000.0 })
    }
}

#[napi]
impl EngineHandle {
    /// Streams the slot's tasks and notices, and completes when the model is unloaded.
    /// Detaching then lets the unload finish.
    #[napi(catch_unwind)]
    pub fn occupy(&mut self, slot_id: u32) -> AsyncCallTicket<(), Either<ScriptTask, TaskCancelOrAckNotice>> {
        let reply = self.reply();
        let ticket = reply.ticket();
        self.is_model = true;
        self.occupancy = JsThreadSlot::find(slot_id).and_then(|slot| slot.occupy(reply.clone()));
        if self.occupancy.is_none() {
            reply.send(Ok(()));
        }
        ticket
    }

    /// Ends a model's open sequences, after its instances have lost their state.
    #[napi(catch_unwind)]
    pub fn end_sequences(&self, model: String, version: String) {
        let found = self.engine().and_then(|engine| engine.catalog.find(&model, Some(&version)));
        if let Ok(model) = found {
            model.end_sequences(None);
        }
    }

    /// Opens a JavaScript model with an instance for each slot. It gets whole batches unless `takesRequests` is set.
    #[napi(catch_unwind)]
    pub fn open_script(
        &self,
        slots: Vec<ClassInstance<ScriptInstanceSlot>>,
        takes_requests: bool,
        concurrency: u32,
    ) -> StagedModel {
        let scripts =
            slots.iter().map(|it| JsModelInstance { slot: Arc::clone(&it.slot), concurrency: concurrency as usize });
        StagedModel::new(Box::new(OpenedJsModel { scripts: scripts.collect(), takes_requests }))
    }
}

struct JsModelInstance {
    slot: Arc<JsThreadSlot>,
    concurrency: usize,
}

impl RequestHandler for JsModelInstance {
    fn handle(&mut self, tasks: Vec<RequestTask>) {
        for RequestTask { context, inputs, wanted, sender } in tasks {
            let id = next_id();
            let slot = Arc::clone(&self.slot);
            let Some(occupant) = slot.begin(id, sender, self.concurrency) else { continue };
            let task = ScriptTask { id, context, inputs, wanted, slot, occupant: occupant.clone(), has_ended: false };
            occupant.send_part(Ok(Either::A(task)), None);
            // Wait here, so that further requests stay in the queue, where they can time out or be cancelled.
            self.slot.wait_for_room(self.concurrency);
        }
    }
}

impl Drop for JsModelInstance {
    fn drop(&mut self) {
        self.slot.close();
    }
}

struct OpenedJsModel {
    scripts: Vec<JsModelInstance>,
    takes_requests: bool,
}

impl OpenedModel for OpenedJsModel {
    fn instantiate(self: Box<Self>, io: &ConfiguredTensors) -> Result<ModelInstances> {
        if self.takes_requests {
            return Ok(self.scripts.into_iter().map(|script| Box::new(script) as Box<dyn RequestHandler>).collect());
        }
        let stack = |mut script: JsModelInstance| {
            // The engine counts the batches, so the handler need not wait for room.
            let depth = std::mem::replace(&mut script.concurrency, usize::MAX);
            Box::new(HandlerAsInstance::new(script, io, depth, ShapePreference::None)) as Box<dyn Instance>
        };
        Ok(self.scripts.into_iter().map(stack).collect())
    }
}

/// A batch or a request for a JavaScript instance to run. If it is dropped unfinished, it fails.
#[napi]
pub struct ScriptTask {
    #[napi(readonly)]
    pub id: u32,
    context: RequestContext,
    inputs: Vec<(Arc<str>, Tensor)>,
    wanted: Vec<Arc<str>>,
    slot: Arc<JsThreadSlot>,
    occupant: JsTaskSender,
    has_ended: bool,
}

#[napi(object, object_from_js = false)]
pub struct ScriptRequest {
    pub inputs: Vec<OutputTensor>,
    pub wanted: Vec<String>,
    pub id: String,
    /// The request's parameters, as JSON.
    pub parameters: String,
    pub sequence_id: Option<String>,
    pub starts_sequence: bool,
    pub ends_sequence: bool,
}

#[napi(object, object_from_js = false)]
pub struct TaskCancelOrAckNotice {
    pub task: u32,
    /// Whether the task was cancelled. If not, its caller has taken one more response.
    pub is_cancelled: bool,
}

/// Acknowledges a streamed response to the instance's thread when dropped, which is once the caller has taken it.
struct AckResponseOnDrop {
    slot: Arc<JsThreadSlot>,
    occupant: JsTaskSender,
    task: u32,
}

impl Drop for AckResponseOnDrop {
    fn drop(&mut self) {
        self.slot.note(PendingWorkTimes::was_read);
        self.occupant.send_part(Ok(Either::B(TaskCancelOrAckNotice { task: self.task, is_cancelled: false })), None);
    }
}

#[napi]
impl ScriptTask {
    /// Copies the inputs. Those named in `binary` are not read as text. Notices may come from now on.
    #[napi(catch_unwind)]
    pub fn read(&mut self, env: &Env, binary: Vec<String>) -> napi::Result<ScriptRequest> {
        let id = self.id;
        let slot = Arc::clone(&self.slot);
        let occupant = self.occupant.clone();
        let cancel = move || {
            slot.note(|pending, now| pending.cancel(now, id.into()));
            occupant.send_part(Ok(Either::B(TaskCancelOrAckNotice { task: id, is_cancelled: true })), None);
        };
        self.slot.with_sender(id, |sender| sender.on_cancel(cancel)).map_err(thrown(env))?;
        let Self { context, inputs, wanted, .. } = self;
        let is_binary = |name: &str| binary.iter().any(|other| other == name);
        let not_text =
            |name: &str| format!("input '{name}' is not UTF-8 text, and the model does not declare it binary");
        Ok(ScriptRequest {
            inputs: to_js(std::mem::take(inputs), is_binary, not_text).map_err(thrown(env))?,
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
    pub fn send(&mut self, env: &Env, outputs: Vec<InputTensor>) -> napi::Result<()> {
        let answer = to_answer(outputs).map_err(thrown(env))?;
        self.slot.note(|pending, now| {
            pending.progress(now);
            pending.await_reader();
        });
        let receipt = Arc::new(AckResponseOnDrop {
            slot: Arc::clone(&self.slot),
            occupant: self.occupant.clone(),
            task: self.id,
        });
        self.slot.with_sender(self.id, |sender| sender.send(answer, Some(receipt))).flatten().map_err(thrown(env))
    }

    #[napi(catch_unwind)]
    pub fn finish(&mut self, env: &Env, outputs: Vec<InputTensor>) -> napi::Result<()> {
        self.end(Ok(to_answer(outputs).map_err(thrown(env))?));
        Ok(())
    }

    #[napi(catch_unwind)]
    pub fn fail(&mut self, failure: Failure) {
        self.end(Err(failure.into()));
    }

    fn end(&mut self, outcome: Result<TaskResponse>) {
        if !std::mem::replace(&mut self.has_ended, true) {
            // Free the tensors now, since the object lasts until JavaScript collects it.
            (self.context, self.inputs) = Default::default();
            self.slot.end(self.id, outcome);
        }
    }
}

impl Drop for ScriptTask {
    fn drop(&mut self) {
        self.end(Err(Error::internal("its thread stopped during the request; the server's log says why")));
    }
}

/// Copies a model's outputs. An invalid output is an internal error, since it is the model's fault and not the
/// caller's.
fn to_answer(outputs: Vec<InputTensor>) -> Result<TaskResponse> {
    let outputs = copy_tensors(outputs, "output").map_err(|error| Error::internal(error.to_string()))?;
    Ok(TaskResponse { outputs, parameters: Parameters::default() })
}
