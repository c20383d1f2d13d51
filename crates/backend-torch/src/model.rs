use std::path::PathBuf;
use std::sync::Arc;

use nereid_backend::{
    BlockingInstance, BlockingModel, ConfiguredTensor, ConfiguredTensors, Instance, LogCallback, LogSeverity,
    ModelInstances, OpenedModel, RunMemoryLimit, open_library,
};
use nereid_cuda::{
    BatchLaunchArguments, CapturableModel, GpuModel, GraphWithOutputBuffers, HostOrDeviceTensor, InstancePlacement,
    InstanceSpec, PipelinedInstance, RawStreamHandle, on_host,
};
use nereid_status::{Error, Result};
use nereid_tensor::Tensor;
use serde::Deserialize;
use ts_rs::TS;

use crate::graphs::{self, CudaGraphMemoryPool};
use crate::module::ScriptOrAotiModel;
use crate::naming::{ForwardArgumentBinding, bind_inputs, bind_outputs};
use crate::package::{InputTypeAndSizeBounds, read_limits, read_source};
use crate::{ffi, rows};

/// How a model is loaded and run. `None` keeps libtorch's default for a setting.
#[derive(Clone, Debug, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct Options {
    /// Whether the file is an AOTInductor package rather than TorchScript.
    pub is_package: bool,
    pub inference_mode: bool,
    pub optimized_execution: bool,
    /// Whether instances on one device share one copy of the model.
    pub share_weights: bool,
    pub clean_cache: bool,
    pub cudnn: Option<bool>,
    pub jit_executor: Option<bool>,
    pub jit_profiling: Option<bool>,
    pub tensor_fuser: Option<bool>,
    pub intra_op_threads: Option<u16>,
    pub inter_op_threads: Option<u16>,
    pub op_libraries: Vec<PathBuf>,
    /// Whether any input in the config is BOOL, and so may be a mask. The file declares no types.
    pub takes_masks: bool,
    /// The most host memory that all runs may take together.
    pub max_run_bytes: usize,
}

impl Options {
    fn settings(&self, runners: usize) -> ffi::ExecutionSettings {
        let switch = |value: Option<bool>| value.map_or(-1, i32::from);
        ffi::ExecutionSettings {
            inference_mode: self.inference_mode.into(),
            optimized_execution: self.optimized_execution.into(),
            cudnn: switch(self.cudnn),
            jit_executor: switch(self.jit_executor),
            jit_profiling: switch(self.jit_profiling),
            tensor_fuser: switch(self.tensor_fuser),
            clean_cache: self.clean_cache.into(),
            intra_op_threads: self.intra_op_threads.map_or(0, i32::from),
            inter_op_threads: self.inter_op_threads.map_or(0, i32::from),
            runners: runners as i32,
        }
    }
}

pub fn open(instances: &[InstanceSpec], options: Options, log: &LogCallback) -> Result<Box<dyn OpenedModel>> {
    for library in &options.op_libraries {
        open_library(library)?;
    }
    let first = &instances.first().ok_or_else(|| Error::invalid("the model has no instance to run on"))?.file;
    let run_limit = RunMemoryLimit::new(options.max_run_bytes, first);
    let mut loaded: Vec<(InstancePlacement, Arc<ScriptOrAotiModel>)> = Vec::new();
    for InstanceSpec { file, placement, .. } in instances {
        let shares_with = |other: &InstancePlacement| options.share_weights && device(other) == device(placement);
        let users = instances.iter().filter(|other| shares_with(&other.placement)).count().max(1);
        let settings = options.settings(
            users * if matches!(placement, InstancePlacement::Gpu(_)) { PipelinedInstance::DEPTH } else { 1 },
        );
        let module = match loaded.iter().find(|(other, _)| shares_with(other)) {
            Some((_, module)) => Arc::clone(module),
            None => Arc::new(
                run_limit
                    .load(1, || ScriptOrAotiModel::load(file, options.is_package, device(placement), settings, log))?,
            ),
        };
        loaded.push((placement.clone(), module));
    }
    let operators = loaded.first().map(|(_, module)| module.operators()).unwrap_or_default();
    log(LogSeverity::Verbose, &format!("the model uses: {}", operators.join(", ")));
    let obstacle =
        options.clean_cache.then(|| "ENABLE_CACHE_CLEANING is on".into()).or_else(|| graphs::obstacle(&operators));
    let source = if options.is_package { read_source(first) } else { String::new() };
    let limits = read_limits(&source);
    let row_doubt = rows::row_doubt(&operators).or_else(|| rows::package_row_doubt(&source));
    let mixes_rows = rows::mixes_rows(&operators, options.takes_masks);
    Ok(Box::new(OpenedTorchModel { loaded, limits, run_limit, mixes_rows, row_doubt, obstacle }))
}

fn device(placement: &InstancePlacement) -> i32 {
    match placement {
        InstancePlacement::Cpu => ffi::HOST,
        InstancePlacement::Model => ffi::AS_SAVED,
        InstancePlacement::Gpu(resources) => resources.gpu.ordinal as i32,
    }
}

struct OpenedTorchModel {
    loaded: Vec<(InstancePlacement, Arc<ScriptOrAotiModel>)>,
    /// The type and shape that an AOTInductor package was compiled for, for each argument.
    limits: Vec<InputTypeAndSizeBounds>,
    run_limit: RunMemoryLimit,
    mixes_rows: Option<String>,
    row_doubt: Option<String>,
    obstacle: Option<String>,
}

impl OpenedModel for OpenedTorchModel {
    fn mixes_rows(&self) -> Option<String> {
        self.mixes_rows.clone()
    }

    fn row_doubt(&self) -> Option<String> {
        self.row_doubt.clone()
    }

    fn instantiate(self: Box<Self>, io: &ConfiguredTensors) -> Result<ModelInstances> {
        let bind = |(placement, module): (InstancePlacement, Arc<ScriptOrAotiModel>)| -> Result<Box<dyn Instance>> {
            let slots = bind_inputs(&io.inputs, &module.arguments())?;
            let limits: Vec<_> =
                slots.iter().map(|slot| self.limits.get(slot.argument).cloned().unwrap_or_default()).collect();
            limits.iter().zip(&io.inputs).try_for_each(|(limits, input)| limits.check_type(input))?;
            if let Some(returned) = module.known_outputs() {
                bind_outputs(&io.outputs, &returned)?;
            }
            let bound =
                TorchInstance { module, slots, limits, run_limit: self.run_limit.clone(), outputs: io.outputs.clone() };
            Ok(match placement {
                // A package gets no CUDA graphs, since its compiled code already launches with little overhead.
                InstancePlacement::Gpu(resources) if bound.module.is_package() => {
                    let stream = resources.compute.id();
                    Box::new(PipelinedInstance::new(resources, TorchInstanceWithStream { bound, stream })?)
                }
                InstancePlacement::Gpu(resources) => {
                    let pool = CudaGraphMemoryPool::new(resources.gpu.ordinal as i32)?;
                    let plain = TorchInstanceWithStream { bound, stream: resources.compute.id() };
                    Box::new(PipelinedInstance::with_graphs(
                        resources,
                        GraphCapturableInstance { pool, plain, obstacle: self.obstacle.clone() },
                    )?)
                }
                InstancePlacement::Cpu | InstancePlacement::Model => Box::new(BlockingInstance(bound)),
            })
        };
        self.loaded.into_iter().map(bind).collect()
    }
}

/// One instance: a module, with the config's tensors matched to its arguments.
struct TorchInstance {
    module: Arc<ScriptOrAotiModel>,
    slots: Vec<ForwardArgumentBinding>,
    limits: Vec<InputTypeAndSizeBounds>,
    run_limit: RunMemoryLimit,
    outputs: Vec<ConfiguredTensor>,
}

impl TorchInstance {
    fn run(
        &self,
        inputs: &[Option<HostOrDeviceTensor>],
        wanted: &[bool],
        stream: Option<RawStreamHandle>,
    ) -> Result<Vec<Option<HostOrDeviceTensor>>> {
        for ((slot, limits), input) in self.slots.iter().zip(&self.limits).zip(inputs) {
            if let Some(input) = input {
                limits.check_shape(&slot.key.to_string_lossy(), input.shape())?;
            }
        }
        let present = self.slots.iter().zip(inputs).filter_map(|(slot, input)| Some((slot, input.as_ref()?)));
        self.run_limit.run(|| {
            self.module.forward(present, stream, |returned| {
                let positions = bind_outputs(&self.outputs, returned)?;
                Ok(positions.into_iter().zip(wanted).map(|(position, wanted)| wanted.then_some(position)).collect())
            })
        })
    }
}

impl BlockingModel for TorchInstance {
    fn execute(&mut self, inputs: &[Option<Tensor>], wanted: &[bool]) -> Result<Vec<Option<Tensor>>> {
        on_host(inputs, |inputs| self.run(inputs, wanted, None))
    }
}

/// An instance on a GPU, with its compute stream.
struct TorchInstanceWithStream {
    bound: TorchInstance,
    stream: RawStreamHandle,
}

impl GpuModel for TorchInstanceWithStream {
    fn launch(&mut self, launch: &BatchLaunchArguments) -> Result<Vec<Option<HostOrDeviceTensor>>> {
        self.bound.run(launch.inputs, launch.wanted, Some(self.stream))
    }
}

impl Drop for TorchInstanceWithStream {
    fn drop(&mut self) {
        // SAFETY: a pipeline drops its kernel on the thread that launched, after its work and its graphs.
        unsafe { self.bound.module.release_stream(self.stream) }
    }
}

/// A TorchScript instance on a GPU, which can be captured as CUDA graphs.
struct GraphCapturableInstance {
    pool: Option<CudaGraphMemoryPool>,
    plain: TorchInstanceWithStream,
    obstacle: Option<String>,
}

const NO_HEADERS: &str = "the bridge to PyTorch was built without CUDA's headers; set CUDA_HOME to a toolkit";

impl GpuModel for GraphCapturableInstance {
    fn launch(&mut self, launch: &BatchLaunchArguments) -> Result<Vec<Option<HostOrDeviceTensor>>> {
        self.plain.launch(launch)
    }
}

impl CapturableModel for GraphCapturableInstance {
    fn obstacle(&self) -> Option<String> {
        self.obstacle.clone().or_else(|| self.pool.is_none().then(|| NO_HEADERS.into()))
    }

    fn record(&mut self, launch: &BatchLaunchArguments) -> Result<GraphWithOutputBuffers> {
        let pool = self.pool.as_ref().ok_or_else(|| Error::unsupported(NO_HEADERS))?;
        pool.during(launch.resources.compute.id(), || {
            GraphWithOutputBuffers::capture(launch.resources, || self.plain.launch(launch))
        })
    }

    fn shared_bytes(&self) -> Result<usize> {
        self.pool.as_ref().map_or(Ok(0), CudaGraphMemoryPool::bytes)
    }

    fn release_shared(&mut self) {
        if let Some(pool) = &mut self.pool {
            pool.empty();
        }
    }
}
