//! Runs one request through a step, and converts between tensors and plain values.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use nereid_backend::{
    CancelCallback, ConfiguredTensors, LogCallback, ModelInstances, RequestTask, ResponseReceipt, ResponseRecipient,
    ResponseSender, TaskResponse,
};
use nereid_backend_steps::{ProcessingStep, StepSettingsAndTypes, open};
use nereid_cuda::{InstancePlacement, InstanceSpec};
use nereid_status::{ErrorCode, Result};
use nereid_tensor::{DataType, StringElementIter, Tensor, push_string};
use nereid_wire::RequestContext;

/// Sends a task's outcome to the test.
struct OutcomeChannel(mpsc::Sender<Result<TaskResponse>>);

impl ResponseRecipient for OutcomeChannel {
    fn send(&mut self, _: TaskResponse, _: Option<ResponseReceipt>) -> Result<()> {
        panic!("a step gives exactly one response");
    }

    fn finish(self: Box<Self>, outcome: Result<TaskResponse>) {
        self.0.send(outcome).expect("the test is waiting");
    }

    fn on_cancel(&self, _: CancelCallback) {}
}

/// Runs `step` on `inputs`, and asks for all of its outputs.
pub(crate) fn run<const N: usize>(step: impl ProcessingStep, inputs: [(&str, Tensor); N]) -> Result<TaskResponse> {
    let instance = InstanceSpec { file: PathBuf::new(), placement: InstancePlacement::Cpu, profiles: Vec::new() };
    let log: LogCallback = Arc::new(|_, _| {});
    let model = open(&[instance], StepSettingsAndTypes { types: HashMap::new(), settings: step }, &log)?;
    let signature = model.signature().expect("a step declares its tensors");
    let io = ConfiguredTensors { inputs: Vec::new(), outputs: Vec::new(), batches: true };
    let ModelInstances::Requests(mut handlers) = model.instantiate(&io)? else {
        panic!("a step takes requests one by one")
    };

    let (sender, outcome) = mpsc::channel();
    handlers[0].handle(vec![RequestTask {
        context: RequestContext::default(),
        inputs: inputs.into_iter().map(|(name, tensor)| (name.into(), tensor)).collect(),
        wanted: signature.outputs.iter().map(|output| output.name.as_str().into()).collect(),
        sender: ResponseSender::new(OutcomeChannel(sender)),
    }]);
    outcome.try_recv().expect("a step finishes its task before it returns")
}

pub(crate) fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    let data: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    Tensor::new(DataType::Fp32, shape, data).expect("the values fit the shape")
}

pub(crate) fn integers(shape: &[usize], values: &[i64]) -> Tensor {
    let data: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    Tensor::new(DataType::Int64, shape, data).expect("the values fit the shape")
}

/// A tensor with one string in each row.
pub(crate) fn strings(rows: &[impl AsRef<[u8]>]) -> Tensor {
    let mut data = Vec::new();
    for row in rows {
        push_string(&mut data, row.as_ref()).expect("the string is short");
    }
    Tensor::new(DataType::Bytes, &[rows.len()][..], data).expect("the strings fit the shape")
}

pub(crate) fn output<'a>(answer: &'a TaskResponse, name: &str) -> &'a Tensor {
    let found = answer.outputs.iter().find(|(given, _)| **given == *name);
    &found.unwrap_or_else(|| panic!("there is no output '{name}'")).1
}

/// The values of an INT64 output, row by row.
pub(crate) fn integer_rows(answer: &TaskResponse, name: &str) -> Vec<Vec<i64>> {
    let tensor = output(answer, name);
    let values: Vec<i64> = tensor.data().as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes)).collect();
    values.chunks(values.len() / tensor.shape()[0]).map(Vec::from).collect()
}

pub(crate) fn texts(answer: &TaskResponse, name: &str) -> Vec<String> {
    StringElementIter::new(output(answer, name).data()).map(|bytes| String::from_utf8_lossy(bytes).into()).collect()
}

/// Checks an FP32 output's shape, and its values to within rounding.
#[track_caller]
pub(crate) fn assert_floats(answer: &TaskResponse, name: &str, shape: &[usize], expected: &[f32]) {
    let tensor = output(answer, name);
    let actual: Vec<f32> = tensor.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
    assert_eq!(tensor.shape(), shape);
    assert_eq!(actual.len(), expected.len());
    let is_close = actual.iter().zip(expected).all(|(actual, expected)| (actual - expected).abs() < 1e-5);
    assert!(is_close, "'{name}' is {actual:?}, not {expected:?}");
}

/// Checks that a request was refused as the caller's mistake, with `words` in the message.
#[track_caller]
pub(crate) fn assert_invalid(outcome: Result<TaskResponse>, words: &str) {
    let error = outcome.expect_err("the request is invalid");
    assert_eq!(error.code, ErrorCode::InvalidArgument);
    assert!(error.message.contains(words), "{}", error.message);
}
