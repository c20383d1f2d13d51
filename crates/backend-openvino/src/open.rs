//! Fits a model to its config, and compiles it.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nereid_backend::{
    BlockingInstance, ConfiguredTensors, DeclaredTensor, FixedBatchAdapter, Instance, LogCallback, LogSeverity,
    ModelInstances, OpenedModel, RunMemoryLimit, Signature,
};
use nereid_cuda::InstanceSpec;
use nereid_inspect::{FileFormat, GraphDefWithBytes, IrSummary, OnnxSummary, SavedModelProto};
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Dim};
use serde::Deserialize;
use ts_rs::TS;

use crate::compiled::RecompilableModel;
use crate::ffi::Api;
use crate::model::{PortDirection, UncompiledModel};
use crate::request::{CorrectnessFlags, OpenVinoInstance};
use crate::runtime::{LoadedRuntime, RUNTIME};

/// What to do with the batch axis of a model that was saved with a fixed batch size.
#[derive(Clone, Copy, Debug, Deserialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum BatchAxisMode {
    AsSaved,
    Free,
    /// Make it dynamic only if the inputs' layouts mark it as the batch axis.
    FreeIfMarked,
    /// Compile for this batch size, and pad smaller batches.
    Exactly(NonZeroUsize),
}

/// A tensor as the config has it. Its name may be any of those that the model has for it.
#[derive(Clone, Debug, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct ConfigTensor {
    pub name: String,
    /// The config's data type. If the model has another, a conversion is added.
    pub datatype: Option<String>,
    /// The trailing dimensions that an input is reshaped to, if it is to be reshaped. -1 is a dynamic axis.
    pub dims: Option<Vec<i64>>,
}

#[derive(Clone, Debug, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct Options {
    /// The format that the file's inspection found.
    #[ts(type = "string")]
    pub format: FileFormat,
    /// The JSON of the file's `OnnxSummary`, if its inspection made one.
    pub onnx_summary: Option<String>,
    pub device: String,
    /// OpenVINO's own keys and values.
    pub properties: BTreeMap<String, String>,
    pub extensions: Vec<PathBuf>,
    pub rows: BatchAxisMode,
    /// Whether the model's variables last from one run to the next, as a sequence needs.
    pub keeps_state: bool,
    /// The most host memory that all runs may take together.
    pub max_run_bytes: usize,
    pub inputs: Vec<ConfigTensor>,
    pub outputs: Vec<ConfigTensor>,
}

/// Compiles the first instance's file once, for all the instances.
pub fn open(instances: &[InstanceSpec], options: Options, log: &LogCallback) -> Result<Box<dyn OpenedModel>> {
    let file = &instances.first().ok_or_else(|| Error::invalid("the model has no instance to run on"))?.file;
    let instances = instances.len();
    let run_limit = RunMemoryLimit::new(options.max_run_bytes, file);
    Ok(Box::new(run_limit.load(instances, || compile(file, instances, &options, run_limit.clone(), log))?))
}

fn compile(
    file: &Path,
    instances: usize,
    options: &Options,
    run_limit: RunMemoryLimit,
    log: &LogCallback,
) -> Result<OpenedOpenVinoModel> {
    let runtime = RUNTIME.get()?;
    options.extensions.iter().try_for_each(|path| runtime.add_extension(path))?;
    let kind = options.format;
    let ir = (kind == FileFormat::OpenVinoIr).then(|| IrSummary::read(file)).transpose()?;
    let path = file.parent().filter(|_| kind == FileFormat::SavedModel).unwrap_or(file);

    let rows = match options.rows {
        BatchAxisMode::Free => Some(None),
        BatchAxisMode::FreeIfMarked if ir.as_ref().is_some_and(IrSummary::marks_batch) => Some(None),
        BatchAxisMode::Exactly(size) => Some(Some(size.get())),
        BatchAxisMode::AsSaved | BatchAxisMode::FreeIfMarked => None,
    };
    let mut model = read_and_configure(runtime, path, options)?;
    let mut size = None;
    if let Some(rows) =
        rows.filter(|_| model.tensors(PortDirection::Input).is_ok_and(|inputs| inputs.iter().all(has_fixed_rows)))
    {
        match set_rows(&model, rows) {
            Ok(()) => size = rows.and_then(NonZeroUsize::new),
            Err(error) => {
                log(LogSeverity::Info, &format!("keeps the batch size that it was saved with: {error}"));
                model = read_and_configure(runtime, path, options)?;
            }
        }
    }

    let inputs = named(&model, PortDirection::Input, options)?;
    let outputs = named(&model, PortDirection::Output, options)?;
    let mut signature = Signature { inputs, outputs, max_batch_size: None };
    let has_variables = ir.as_ref().is_some_and(IrSummary::has_variables);
    if let Some(ir) = ir {
        for (output, saved) in signature.outputs.iter_mut().zip(ir.signature().outputs) {
            output.mixes_rows = saved.mixes_rows;
            output.depends_on_batch = saved.depends_on_batch;
            output.row_doubt = saved.row_doubt;
        }
    } else if kind == FileFormat::Onnx {
        OnnxSummary::parse_or_read(options.onnx_summary.as_deref(), file).mark_dependent_outputs(&mut signature);
    } else if let Some(doubt) = tensorflow_doubt(file, kind, &signature) {
        signature.outputs.iter_mut().for_each(|output| output.row_doubt = Some(doubt.clone()));
    }
    if size.is_some() {
        let shapes = signature.inputs.iter_mut().chain(&mut signature.outputs).flat_map(|tensor| &mut tensor.dims);
        shapes.filter_map(|dims| dims.first_mut()).for_each(|rows| *rows = None);
    }

    let holds_state = has_variables && options.keeps_state;
    let compiled = RecompilableModel::new(runtime, model, options, run_limit, instances, holds_state)?;
    log(LogSeverity::Info, &format!("compiled for {}", describe(&compiled, &options.device)));
    let guards =
        CorrectnessFlags { resets: has_variables && !holds_state, has_32_bit_integers: options.device == "CPU" };
    Ok(OpenedOpenVinoModel { api: &runtime.api, compiled, signature, instances, size, guards })
}

/// Why the rows of a TensorFlow model's outputs may depend on each other. OpenVINO renames such a model's outputs, so a
/// reason that is found for one applies to all.
fn tensorflow_doubt(file: &Path, kind: FileFormat, served: &Signature) -> Option<String> {
    let (graph, mut signature, tensors) = match kind {
        FileFormat::SavedModel => {
            let model = SavedModelProto::read(file).ok()?;
            let graph = model.graph(&[]).ok()?;
            let signature = graph.signature(None).ok()?;
            (graph.graph_def().ok()?, signature.declared(), signature.tensor_names())
        }
        FileFormat::GraphDef => {
            let graph = GraphDefWithBytes::read(file).ok()?;
            let signature = Signature { outputs: served.outputs.clone(), ..graph.describe().0? };
            let names = |tensors: &[DeclaredTensor]| tensors.iter().map(|tensor| tensor.name.clone()).collect();
            let tensors = [names(&signature.inputs), names(&signature.outputs)];
            (graph, signature, tensors)
        }
        _ => return None,
    };
    graph.mark_dependent_rows(&mut signature, &tensors);
    signature.outputs.into_iter().find_map(|output| output.depends_on_batch.or(output.row_doubt))
}

fn written(options: &Options, side: PortDirection) -> &[ConfigTensor] {
    match side {
        PortDirection::Input => &options.inputs,
        PortDirection::Output => &options.outputs,
    }
}

/// The model's tensors, under the names that the config uses for them.
fn named(model: &UncompiledModel, side: PortDirection, options: &Options) -> Result<Vec<DeclaredTensor>> {
    let mut tensors = model.tensors(side)?;
    for ConfigTensor { name, .. } in written(options, side) {
        if tensors.iter().all(|tensor| tensor.name != *name)
            && let Some(primary) = model.primary_name(side, name)
            && let Some(tensor) = tensors.iter_mut().find(|tensor| tensor.name == primary)
        {
            tensor.name.clone_from(name);
        }
    }
    Ok(tensors)
}

/// Reads a model, and applies the config's data types and dims. A config tensor that matches nothing is skipped, for
/// later checks to report.
fn read_and_configure(runtime: &'static LoadedRuntime, path: &Path, options: &Options) -> Result<UncompiledModel> {
    let mut model = UncompiledModel::read(runtime, path)?;
    let mut shapes = Vec::new();
    for side in [PortDirection::Input, PortDirection::Output] {
        for (index, tensor) in named(&model, side, options)?.into_iter().enumerate() {
            let Some(written) = written(options, side).iter().find(|it| it.name == tensor.name) else { continue };
            let wanted = written.datatype.as_ref().and_then(|name| name.parse::<DataType>().ok());
            if let Some(datatype) = wanted.filter(|&it| tensor.datatype.is_some_and(|own| own != it)) {
                model.convert(side, index, datatype)?;
            }
            if let (Some(last), Some(own)) = (&written.dims, &tensor.dims)
                && let Some(kept) = own.len().checked_sub(last.len())
            {
                let last = last.iter().map(|&size| size.try_into().ok());
                shapes.push((index, own[..kept].iter().copied().chain(last).collect()));
            }
        }
    }
    model.reshape(&shapes).map_err(|error| error.about("it cannot be reshaped to the config's dims"))?;
    Ok(model)
}

fn has_fixed_rows(tensor: &DeclaredTensor) -> bool {
    matches!(tensor.dims.as_deref(), Some([Some(_), ..]))
}

/// Sets the inputs' batch size. Fails unless the outputs follow, which they do not if the size is also written into a
/// `Reshape`.
fn set_rows(model: &UncompiledModel, rows: Dim) -> Result<()> {
    let inputs = model.tensors(PortDirection::Input)?.into_iter().filter_map(|input| input.dims).enumerate();
    model.reshape(&inputs.map(|(index, dims)| (index, [&[rows], &dims[1..]].concat())).collect::<Vec<_>>())?;
    let follows = |output: &DeclaredTensor| output.dims.as_ref().is_none_or(|dims| dims.first() == Some(&rows));
    match model.tensors(PortDirection::Output)?.iter().find(|output| !follows(output)) {
        Some(output) => Err(Error::invalid(format!("output '{}' does not follow the inputs' first axis", output.name))),
        None => Ok(()),
    }
}

/// The device and the settings that it chose, for the log.
fn describe(compiled: &RecompilableModel, device: &str) -> String {
    let keys = [c"PERFORMANCE_HINT", c"NUM_STREAMS", c"INFERENCE_NUM_THREADS", c"INFERENCE_PRECISION_HINT"];
    let property = |key: &CStr| Some(format!(", {}={}", key.to_string_lossy(), compiled.property(key)?));
    keys.into_iter().filter_map(property).fold(device.into(), |line, property| line + &property)
}

struct OpenedOpenVinoModel {
    api: &'static Api,
    compiled: Arc<RecompilableModel>,
    guards: CorrectnessFlags,
    signature: Signature,
    instances: usize,
    /// The fixed batch size that the model was compiled for, if any. `signature` shows that axis as dynamic.
    size: Option<NonZeroUsize>,
}

impl OpenedModel for OpenedOpenVinoModel {
    fn signature(&self) -> Option<Signature> {
        Some(self.signature.clone())
    }

    fn instantiate(self: Box<Self>, io: &ConfiguredTensors) -> Result<ModelInstances> {
        let instance = |index| -> Result<Box<dyn Instance>> {
            let request = OpenVinoInstance::new(self.api, &self.compiled, index, &self.signature, io, self.guards)?;
            let request = Box::new(BlockingInstance(request));
            Ok(match self.size {
                Some(size) => Box::new(FixedBatchAdapter::new(request, size)),
                None => request,
            })
        };
        (0..self.instances).map(instance).collect()
    }
}
