//! The messages between the server and a worker. Each side numbers the exchanges that it begins.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use nereid_backend::{ConfiguredTensor, ConfiguredTensors, RequestTask, ShapePreference};
use nereid_status::{Error, Result};
use nereid_tensor::Bytes;
use nereid_wire::{Parameters, Request, RequestContext, RequestedOutput, Response, SequenceId};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::MetricKind;
use crate::payload::{OutgoingPayload, PayloadTensorHeader};

/// A message from the server. The worker answers `Execute` with a [`BatchResult`], the other variants up to `IsReady`
/// with `Done`, and `Finalize` by exiting. `Open` and `Bind` start an isolated model, and the next three a Python one.
#[derive(Deserialize, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum ToWorker {
    Greet,
    Open { spec: String, instance: usize },
    Bind { io: PackedConfiguredTensors },
    Import { name: String, folder: String, file: String },
    AutoCompleteConfig { config: String },
    Initialize { args: HashMap<String, String> },
    Execute { requests: Vec<(u64, PackedRequest)> },
    IsReady,
    Finalize,
    Cancel,
    Receipt { steps: u64 },
    Reply { value: Value, error: Option<PackedError>, is_last: bool },
}

impl ToWorker {
    /// Whether the model's thread runs this, after the commands before it. Anything else is an event, which another
    /// thread handles at once. A `Cancel` may therefore reach the worker before its request does.
    pub(crate) fn is_command(&self) -> bool {
        !matches!(self, Self::Greet | Self::IsReady | Self::Cancel | Self::Receipt { .. } | Self::Reply { .. })
    }
}

/// A message to a worker, with the id of the exchange that it belongs to.
#[derive(Deserialize, Serialize)]
pub(crate) struct ToWorkerWithId {
    pub(crate) id: u64,
    #[serde(flatten)]
    pub(crate) body: ToWorker,
}

/// Says that the model can take another batch.
#[derive(Deserialize, Serialize)]
pub(crate) struct BatchResult {
    /// How many events the worker had sent. They are handled first, so that a caller who has a response also finds the
    /// log lines and metrics of its request.
    pub(crate) events_sent: u64,
    /// The responses that the model returned. Those that it sends by itself are events.
    pub(crate) responses: Vec<PackedResponse>,
}

/// An event from a worker.
#[derive(Deserialize, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum FromWorker {
    Done {
        id: u64,
        value: Option<Value>,
        problem: Option<Value>,
    },
    Response(PackedResponse),
    Reschedule {
        id: u64,
    },
    Log {
        level: String,
        text: String,
    },
    Broken {
        cause: String,
    },
    Infer {
        id: u64,
        model: String,
        version: Option<String>,
        traceparent: Option<String>,
        is_stream: bool,
        request: Box<PackedRequest>,
    },
    Cancel {
        id: u64,
    },
    Ask {
        id: u64,
        method: String,
        arguments: Value,
    },
    AddFamily {
        id: u64,
        name: String,
        help: String,
        kind: MetricKind,
    },
    AddSeries {
        id: u64,
        family: u64,
        labels: BTreeMap<String, String>,
        bounds: Vec<f64>,
    },
    ReadSeries {
        id: u64,
        handle: u64,
    },
    Update {
        handle: u64,
        value: String,
        replaces: bool,
    },
    Release {
        handle: u64,
    },
}

/// The reply to `Open`. Its fields are those of [`crate::guest::OpenedModelReport`].
#[derive(Deserialize, Serialize)]
pub(crate) struct OpenReply {
    pub(crate) report: String,
    pub(crate) tensors: String,
    pub(crate) instances: usize,
    pub(crate) is_decoupled: bool,
}

/// The reply to `Bind`: the kind of the worker's instance.
#[derive(Deserialize, Serialize)]
pub(crate) enum BindReply {
    /// Each request that is sent to it is a whole batch. The fields are the instance's properties.
    Batches {
        depth: usize,
        #[serde(with = "PackedShapePreference")]
        shape_cache: ShapePreference,
    },
    /// It takes requests one by one.
    Requests,
}

#[derive(Deserialize, Serialize)]
#[serde(remote = "ShapePreference")]
enum PackedShapePreference {
    None,
    Recurring,
    Last(usize),
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct PackedConfiguredTensors {
    /// The inputs and the outputs: each one's name, its type, and whether it is optional.
    sides: [Vec<(String, String, bool)>; 2],
    batches: bool,
}

impl From<&ConfiguredTensors> for PackedConfiguredTensors {
    fn from(ConfiguredTensors { inputs, outputs, batches }: &ConfiguredTensors) -> Self {
        let pack = |tensor: &ConfiguredTensor| (tensor.name.clone(), tensor.datatype.name().into(), tensor.optional);
        Self { sides: [inputs, outputs].map(|side| side.iter().map(pack).collect()), batches: *batches }
    }
}

impl PackedConfiguredTensors {
    pub(crate) fn unpack(self) -> Result<ConfiguredTensors> {
        let unpack = |(name, datatype, optional): (_, String, _)| {
            Ok(ConfiguredTensor { name, datatype: datatype.parse()?, optional })
        };
        let [inputs, outputs] = self.sides.map(|side| side.into_iter().map(unpack).collect::<Result<_>>());
        Ok(ConfiguredTensors { inputs: inputs?, outputs: outputs?, batches: self.batches })
    }
}

/// The value of a `Reply` to `Infer`.
#[derive(Deserialize, Serialize)]
pub(crate) struct PackedInferResponse {
    version: i64,
    outputs: Vec<PayloadTensorHeader>,
    parameters: String,
}

impl PackedInferResponse {
    pub(crate) fn new(
        Response { model_version, outputs, parameters, .. }: &Response,
        payload: &mut OutgoingPayload,
    ) -> Self {
        Self { version: *model_version, outputs: payload.pack(outputs), parameters: parameters.to_json() }
    }

    pub(crate) fn unpack(self, payload: &Bytes) -> Result<Response> {
        Ok(Response {
            model_version: self.version,
            outputs: self.outputs.iter().map(|output| output.unpack(payload)).collect::<Result<_>>()?,
            parameters: Parameters::from_json(&self.parameters)?,
            ..Response::default()
        })
    }
}

/// An input of a call from one model to another, which takes its data type from the model that is called.
#[derive(Deserialize, Serialize)]
pub struct UntypedInput {
    pub name: String,
    pub shape: Vec<usize>,
    /// The elements, as a JSON array.
    pub json: String,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct PackedResponse {
    /// The id of the request that this responds to.
    pub(crate) id: u64,
    pub(crate) outputs: Vec<PayloadTensorHeader>,
    pub(crate) parameters: String,
    pub(crate) error: Option<PackedError>,
    /// Whether the error applies to the request's whole batch.
    #[serde(default)]
    pub(crate) is_shared: bool,
    pub(crate) is_last: bool,
    /// The backpressure credit that this response uses up. If it is above 0, the server returns it to the worker in a
    /// `Receipt` once the caller has taken the response.
    pub(crate) steps: u64,
}

/// An [`Error`] as it crosses the socket.
#[derive(Deserialize, Serialize)]
pub(crate) struct PackedError {
    code: String,
    message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    help: Option<String>,
}

impl From<Error> for PackedError {
    fn from(error: Error) -> Self {
        let reason = error.reason().map(Into::into);
        let help = error.help().map(Into::into);
        Self { code: error.code.name().into(), message: error.message, reason, help }
    }
}

impl From<PackedError> for Error {
    fn from(PackedError { code, message, reason, help }: PackedError) -> Self {
        Self::from_parts(&code, message, reason, help)
    }
}

#[derive(Deserialize, Serialize)]
#[serde(untagged)]
enum PackedSequenceId {
    /// A numeric sequence id. 0 means that the request is in no sequence.
    Number(u64),
    Text(Arc<str>),
}

/// A request as it crosses the socket: from the server to the model, or from the model to another model.
#[derive(Deserialize, Serialize)]
pub(crate) struct PackedRequest {
    id: String,
    sequence: PackedSequenceId,
    starts_sequence: bool,
    ends_sequence: bool,
    /// The request's timeout in microseconds, or 0 for none.
    timeout: u64,
    /// The request's parameters, as the JSON that models read.
    parameters: String,
    inputs: Vec<PayloadTensorHeader>,
    outputs: Vec<Arc<str>>,
    /// The request's priority. Calls from Python omit this field and those below.
    #[serde(default)]
    priority: u64,
    /// For each output, how many top classes to give in its place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    classes: Vec<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) untyped: Vec<UntypedInput>,
}

impl PackedRequest {
    pub(crate) fn of_task(
        RequestTask { context, inputs, wanted, .. }: &RequestTask,
        payload: &mut OutgoingPayload,
    ) -> Self {
        Self::new(context, payload.pack(inputs), wanted.clone())
    }

    pub(crate) fn of_call(request: Request, untyped: Vec<UntypedInput>, payload: &mut OutgoingPayload) -> Self {
        let (names, classes) = request.outputs.into_iter().map(|it| (it.name.into(), it.classification)).unzip();
        Self { classes, untyped, ..Self::new(&request.context, payload.pack(&request.inputs), names) }
    }

    fn new(context: &RequestContext, inputs: Vec<PayloadTensorHeader>, outputs: Vec<Arc<str>>) -> Self {
        Self {
            id: context.id.clone(),
            sequence: match &context.sequence {
                Some(SequenceId::Text(text)) => PackedSequenceId::Text(Arc::clone(text)),
                Some(SequenceId::Number(number)) => PackedSequenceId::Number(*number),
                None => PackedSequenceId::Number(0),
            },
            starts_sequence: context.starts_sequence,
            ends_sequence: context.ends_sequence,
            timeout: context.timeout.map_or(0, |timeout| timeout.as_micros() as u64),
            parameters: context.parameters.to_json(),
            inputs,
            outputs,
            priority: context.priority,
            classes: Vec::new(),
            untyped: Vec::new(),
        }
    }

    /// Converts to an engine request, leaving out the untyped inputs.
    pub(crate) fn unpack(self, payload: &Bytes) -> Result<Request> {
        let Self { id, priority, starts_sequence, ends_sequence, classes, .. } = self;
        let sequence = match self.sequence {
            PackedSequenceId::Number(number) => (number > 0).then_some(SequenceId::Number(number)),
            PackedSequenceId::Text(text) => (!text.is_empty()).then_some(SequenceId::Text(text)),
        };
        let mut context =
            RequestContext { id, priority, sequence, starts_sequence, ends_sequence, ..RequestContext::default() };
        context.set_timeout(self.timeout);
        context.extend(Parameters::from_json(&self.parameters)?)?;
        let requested = |(index, name): (usize, &Arc<str>)| RequestedOutput {
            name: name.to_string(),
            classification: classes.get(index).copied().unwrap_or(0),
            ..RequestedOutput::default()
        };
        Ok(Request {
            context,
            inputs: self.inputs.iter().map(|input| input.unpack(payload)).collect::<Result<_>>()?,
            outputs: self.outputs.iter().enumerate().map(requested).collect(),
            ..Request::default()
        })
    }
}
