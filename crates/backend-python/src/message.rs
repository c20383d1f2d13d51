//! What the server and a worker say to each other. Each side numbers the exchanges that it begins.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use nereid_backend::Task;
use nereid_status::{Code, Error, Result};
use nereid_tensor::Bytes;
use nereid_wire::{Context, Parameters, Request, RequestedOutput, SequenceId};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::MetricKind;
use crate::payload::{Packed, Payload};

/// The worker answers those up to `IsReady` with `Done`, and `Finalize` by exiting.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum ToWorker {
    Greet,
    Import { name: String, folder: String, file: String },
    AutoCompleteConfig { config: String },
    Initialize { args: HashMap<String, String> },
    Execute { requests: Vec<(u64, PackedRequest)> },
    IsReady,
    Finalize,
    Cancel,
    Receipt { steps: u64 },
    Reply { value: Value, error: Option<Failure>, is_last: bool },
}

#[derive(Serialize)]
pub(crate) struct Numbered {
    pub(crate) id: u64,
    #[serde(flatten)]
    pub(crate) body: ToWorker,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum FromWorker {
    Done { id: u64, value: Option<Value>, problem: Option<Value> },
    Response(PackedResponse),
    Log { level: String, text: String },
    Infer { id: u64, model: String, version: Option<String>, is_stream: bool, request: PackedRequest },
    Cancel { id: u64 },
    Ask { id: u64, method: String, arguments: Value },
    AddFamily { id: u64, name: String, help: String, kind: MetricKind },
    AddSeries { id: u64, family: u64, labels: BTreeMap<String, String>, bounds: Vec<f64> },
    ReadSeries { id: u64, handle: u64 },
    Update { handle: u64, value: String, replaces: bool },
    Release { handle: u64 },
}

#[derive(Deserialize)]
pub(crate) struct PackedResponse {
    /// The request's.
    pub(crate) id: u64,
    pub(crate) outputs: Vec<Packed>,
    pub(crate) parameters: String,
    pub(crate) error: Option<Failure>,
    pub(crate) is_last: bool,
    /// Above 0, the worker wants this back in a receipt.
    pub(crate) steps: u64,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Failure {
    code: String,
    message: String,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { code: error.code.name().into(), message: error.message }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::new(Code::named(&failure.code), failure.message)
    }
}

#[derive(Deserialize, Serialize)]
#[serde(untagged)]
enum Sequence {
    /// 0 is none.
    Number(u64),
    Text(Arc<str>),
}

/// To the model, or from it to another.
#[derive(Deserialize, Serialize)]
pub(crate) struct PackedRequest {
    id: String,
    sequence: Sequence,
    starts_sequence: bool,
    ends_sequence: bool,
    /// In microseconds.
    timeout: u64,
    /// JSON, as models read it.
    parameters: String,
    inputs: Vec<Packed>,
    outputs: Vec<Arc<str>>,
}

impl PackedRequest {
    pub(crate) fn new(Task { context, inputs, wanted, .. }: &Task, payload: &mut Payload) -> Self {
        Self {
            id: context.id.clone(),
            sequence: match &context.sequence {
                Some(SequenceId::Text(text)) => Sequence::Text(Arc::clone(text)),
                Some(SequenceId::Number(number)) => Sequence::Number(*number),
                None => Sequence::Number(0),
            },
            starts_sequence: context.starts_sequence,
            ends_sequence: context.ends_sequence,
            timeout: context.timeout.map_or(0, |timeout| timeout.as_micros() as u64),
            parameters: context.parameters.to_json(),
            inputs: payload.pack(inputs),
            outputs: wanted.clone(),
        }
    }

    pub(crate) fn unpack(self, payload: &Bytes) -> Result<Request> {
        let Self { id, sequence, starts_sequence, ends_sequence, timeout, parameters, inputs, outputs } = self;
        let sequence = match sequence {
            Sequence::Number(number) => (number > 0).then_some(SequenceId::Number(number)),
            Sequence::Text(text) => (!text.is_empty()).then_some(SequenceId::Text(text)),
        };
        let mut context = Context { id, sequence, starts_sequence, ends_sequence, ..Context::default() };
        context.set_timeout(timeout);
        context.extend(Parameters::from_json(&parameters)?)?;
        let requested = |name: &Arc<str>| RequestedOutput { name: name.to_string(), ..RequestedOutput::default() };
        Ok(Request {
            context,
            inputs: inputs.iter().map(|input| input.unpack(payload)).collect::<Result<_>>()?,
            outputs: outputs.iter().map(requested).collect(),
            ..Request::default()
        })
    }
}
