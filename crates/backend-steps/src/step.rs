//! What a step implements, and the adapter that serves one as a model.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nereid_backend::{
    ConfiguredTensors, CpuBatchCountGuard, DeclaredTensor, LogCallback, ModelInstances, OpenedModel, RequestHandler,
    RequestTask, Signature, TaskResponse,
};
use nereid_cuda::InstanceSpec;
use nereid_status::{Error, Result, contain_panic};
use nereid_tensor::{DataType, Dim, StringElementIter, Tensor, show_shape};
use nereid_wire::{Parameter, Parameters};
use serde::Deserialize;
use ts_rs::TS;

/// The reason of an error that names one row of a request.
const BAD_ROW: &str = "bad-row";

/// A built-in pre- or post-processing step: a function of host tensors whose first axis is the batch. All of a model's
/// instances share one.
pub trait ProcessingStep: Send + Sync + 'static {
    fn inputs(&self) -> Vec<StepTensorSpec>;

    fn outputs(&self) -> Vec<StepTensorSpec>;

    /// Checks that the inputs have the same number of rows. The engine does this only for a model that batches.
    fn check_rows(&self, inputs: &StepRequest) -> Result<()> {
        let Some(((first, _), others)) = inputs.tensors.split_first() else { return Ok(()) };
        others.iter().try_for_each(|(other, _)| inputs.check_alike(first, other, 1))
    }

    /// Runs the step on one request. The inputs have their declared types and ranks, and have passed
    /// [`ProcessingStep::check_rows`].
    fn run(&self, inputs: &StepRequest, outputs: &mut OutputCollector) -> Result<()>;
}

/// The declaration of one of a step's inputs or outputs.
pub struct StepTensorSpec {
    name: &'static str,
    /// The types that a config may choose from. The first is the default.
    datatypes: &'static [DataType],
    row_dims: Vec<Dim>,
    optional: bool,
}

impl StepTensorSpec {
    pub(crate) fn new(name: &'static str, datatypes: &'static [DataType], row_dims: &[Dim]) -> Self {
        Self { name, datatypes, row_dims: row_dims.into(), optional: false }
    }

    /// An optional input may be left out of a request. An optional output exists only if the config lists it.
    pub(crate) fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    fn declare(self, configured: &HashMap<String, DataType>) -> DeclaredTensor {
        let chosen = configured.get(self.name).filter(|datatype| self.datatypes.contains(datatype));
        DeclaredTensor {
            name: self.name.into(),
            datatype: chosen.or(self.datatypes.first()).copied(),
            dims: Some([None].into_iter().chain(self.row_dims).collect()),
            optional: self.optional,
            ..DeclaredTensor::default()
        }
    }
}

/// The tensors and parameters of one request to a step.
pub struct StepRequest<'a> {
    tensors: &'a [(Arc<str>, Tensor)],
    parameters: &'a Parameters,
    /// The position of the request's first row among its caller's.
    first_row: usize,
    is_cancelled: &'a AtomicBool,
}

impl StepRequest<'_> {
    pub(crate) fn find(&self, name: &str) -> Option<&Tensor> {
        self.tensors.iter().find(|(given, _)| **given == *name).map(|(_, tensor)| tensor)
    }

    pub(crate) fn get(&self, name: &str) -> Result<&Tensor> {
        self.find(name).ok_or_else(|| Error::invalid(format!("input '{name}' is missing")))
    }

    /// Checks that two inputs agree in their first `axes` axes.
    pub(crate) fn check_alike(&self, first: &str, second: &str, axes: usize) -> Result<()> {
        let one = self.get(first)?.shape();
        let other = self.get(second)?.shape();
        if one[..axes] == other[..axes] {
            return Ok(());
        }
        let one = show_shape(one);
        let other = show_shape(other);
        let what = if axes == 1 { "rows" } else { "tokens" };
        Err(Error::invalid(format!("inputs '{first}' {one} and '{second}' {other} must have the same {what}")))
    }

    /// Reads an input of text.
    pub(crate) fn texts(&self, name: &str) -> Result<Vec<&str>> {
        let decode = |(row, bytes)| {
            let problem = |error| self.invalid_row(row, &format!("of '{name}' is not text: {error}"));
            str::from_utf8(bytes).map_err(problem)
        };
        StringElementIter::new(self.get(name)?.data()).enumerate().map(decode).collect()
    }

    /// Marks `error` as being about one row, which it names as the caller counts them.
    pub(crate) fn about_row(&self, row: usize, error: Error) -> Error {
        error.about(format!("row {}", self.first_row + row)).with_reason(BAD_ROW)
    }

    /// Like [`Self::about_row`], for a new error whose message goes on from the row's name.
    pub(crate) fn invalid_row(&self, row: usize, problem: &str) -> Error {
        Error::invalid(format!("row {} {problem}", self.first_row + row)).with_reason(BAD_ROW)
    }

    pub(crate) fn parameter(&self, key: &str) -> Option<&Parameter> {
        self.parameters.0.iter().rfind(|(given, _)| given == key).map(|(_, value)| value)
    }

    /// Fails if the request has been cancelled. A step whose rows are costly calls it before each row.
    pub(crate) fn check_cancelled(&self) -> Result<()> {
        if self.is_cancelled.load(Relaxed) { Err(Error::cancelled()) } else { Ok(()) }
    }
}

/// Collects a step's outputs for one request.
pub struct OutputCollector<'a> {
    declared: &'a [DeclaredTensor],
    wanted: &'a [Arc<str>],
    answer: TaskResponse,
}

impl OutputCollector<'_> {
    /// Adds the output `name`. `make` builds it in the configured type, and is not called unless the output was
    /// requested.
    pub(crate) fn put(&mut self, name: &str, make: impl FnOnce(DataType) -> Result<Tensor>) -> Result<()> {
        let wanted = self.wanted.iter().find(|wanted| ***wanted == *name);
        let datatype = self.declared.iter().find(|output| output.name == name).and_then(|output| output.datatype);
        if let Some((name, datatype)) = wanted.zip(datatype) {
            self.answer.outputs.push((Arc::clone(name), make(datatype)?));
        }
        Ok(())
    }

    /// The parameters of the response.
    pub(crate) fn parameters(&mut self) -> &mut Parameters {
        &mut self.answer.parameters
    }
}

/// The options that a step is opened with.
#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct StepSettingsAndTypes<Settings> {
    /// The data type of each tensor for which the config states one, by the tensor's name.
    pub types: HashMap<String, String>,
    pub settings: Settings,
}

/// Opens a step that needs no loading, since its settings are all that it holds.
pub fn open<S: ProcessingStep>(
    instances: &[InstanceSpec],
    options: StepSettingsAndTypes<S>,
    _: &LogCallback,
) -> Result<Box<dyn OpenedModel>> {
    let parse = |(tensor, datatype): (String, String)| Ok((tensor, datatype.parse()?));
    let configured: HashMap<String, DataType> = options.types.into_iter().map(parse).collect::<Result<_>>()?;
    let step = options.settings;
    let inputs = step.inputs().into_iter().map(|spec| spec.declare(&configured)).collect();
    let outputs = step.outputs().into_iter().filter(|spec| !spec.optional || configured.contains_key(spec.name));
    let outputs = outputs.map(|spec| DeclaredTensor { optional: false, ..spec.declare(&configured) }).collect();
    let signature = Signature { inputs, outputs, max_batch_size: None };
    Ok(Box::new(OpenedStepModel { step: Arc::new(step), signature, instances: instances.len() }))
}

struct OpenedStepModel {
    step: Arc<dyn ProcessingStep>,
    signature: Signature,
    instances: usize,
}

impl OpenedModel for OpenedStepModel {
    fn signature(&self) -> Option<Signature> {
        Some(self.signature.clone())
    }

    fn instantiate(self: Box<Self>, _: &ConfiguredTensors) -> Result<ModelInstances> {
        let instance = StepInstance { step: self.step, outputs: self.signature.outputs.into() };
        Ok((0..self.instances).map(|_| Box::new(instance.clone()) as Box<dyn RequestHandler>).collect())
    }
}

#[derive(Clone)]
struct StepInstance {
    step: Arc<dyn ProcessingStep>,
    outputs: Arc<[DeclaredTensor]>,
}

impl StepInstance {
    fn answer(&self, task: &RequestTask) -> Result<TaskResponse> {
        let _on_cpu = CpuBatchCountGuard::begin();
        let is_cancelled = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&is_cancelled);
        task.sender.on_cancel(move || flag.store(true, Relaxed));

        let inputs = StepRequest {
            tensors: &task.inputs,
            parameters: &task.context.parameters,
            first_row: task.context.first_row,
            is_cancelled: &is_cancelled,
        };
        let mut outputs =
            OutputCollector { declared: &self.outputs, wanted: &task.wanted, answer: TaskResponse::default() };
        self.step.check_rows(&inputs)?;
        self.step.run(&inputs, &mut outputs)?;
        Ok(outputs.answer)
    }
}

impl RequestHandler for StepInstance {
    fn handle(&mut self, tasks: Vec<RequestTask>) {
        for task in tasks {
            let outcome = contain_panic(|| self.answer(&task));
            task.sender.finish(outcome);
        }
    }
}
