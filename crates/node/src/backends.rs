//! Each backend's options as TypeScript writes them, and the calls that load its runtime and open its models.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use napi_derive::napi;
use nereid_backend::{Level, Log, OpenModel, RuntimeUse, open_library};
use nereid_backend_identity as identity;
use nereid_backend_onnx as onnx;
use nereid_backend_torch as torch;
use nereid_cuda::{GpuOptions, GpuResources, Placement, open_between_captures};
use nereid_engine::ModelImplementation;
use nereid_status::Result;
use parking_lot::Mutex;

use crate::handle::EngineHandle;
use crate::loading::StagedModel;
use crate::ticket::Ticket;

#[napi(object)]
pub struct RuntimeInfo {
    pub version: String,
    pub has_cuda: bool,
}

impl From<nereid_backend::RuntimeInfo> for RuntimeInfo {
    fn from(info: nereid_backend::RuntimeInfo) -> Self {
        Self { version: info.version, has_cuda: info.has_cuda }
    }
}

#[napi(object)]
pub struct ModelSource {
    /// `NAME:VERSION`, which opens the runtime's messages in the log.
    pub label: String,
    pub instances: Vec<InstanceSource>,
    /// As `nereid_cuda::GpuOptions`.
    pub busy_wait: bool,
    pub graph_bytes: f64,
}

/// On the CPU, unless it has a `gpu` or `placesItself`.
#[napi(object)]
pub struct InstanceSource {
    pub file: String,
    pub gpu: Option<u32>,
    pub places_itself: bool,
    /// TensorRT's. Empty is all.
    pub profiles: Vec<u32>,
}

#[napi(object)]
pub struct OnnxOptions {
    pub intra_op_threads: Option<u32>,
    pub inter_op_threads: Option<u32>,
    pub parallel_execution: bool,
    pub graph_level: i32,
    pub max_run_bytes: f64,
    pub memory_pattern: Option<bool>,
    pub session_config: HashMap<String, String>,
    pub run_config: HashMap<String, String>,
    pub cuda_config: HashMap<String, String>,
    pub op_libraries: Vec<String>,
}

#[napi(object)]
pub struct TorchOptions {
    pub is_package: bool,
    pub inference_mode: bool,
    pub optimized_execution: bool,
    pub share_weights: bool,
    pub clean_cache: bool,
    pub cudnn: Option<bool>,
    pub jit_executor: Option<bool>,
    pub jit_profiling: Option<bool>,
    pub tensor_fuser: Option<bool>,
    pub intra_op_threads: Option<u16>,
    pub inter_op_threads: Option<u16>,
    pub op_libraries: Vec<String>,
    pub takes_masks: bool,
    pub max_run_bytes: f64,
}

#[napi]
impl EngineHandle {
    /// Opens what a runtime will look for by name. One that fails is left for the runtime to report as missing.
    #[napi(catch_unwind)]
    pub fn preload(&mut self, libraries: Vec<String>) -> Ticket<()> {
        self.spawn(move |_| {
            libraries.iter().for_each(|library| drop(open_library(Path::new(library))));
            Ok(())
        })
    }

    #[napi(catch_unwind)]
    pub fn load_onnx_runtime(&mut self, library: String) -> Ticket<RuntimeInfo> {
        self.spawn(move |_| onnx::load_runtime(Path::new(&library)).map(RuntimeInfo::from))
    }

    #[napi(catch_unwind)]
    pub fn load_torch(&mut self, bridge: String) -> Ticket<RuntimeInfo> {
        self.spawn(move |_| torch::load_runtime(Path::new(&bridge)).map(RuntimeInfo::from))
    }

    #[napi(catch_unwind)]
    pub fn open_identity(&mut self, source: ModelSource, delay_milliseconds: u32) -> Ticket<StagedModel> {
        let delay = Duration::from_millis(delay_milliseconds.into());
        self.open(source, move |instances, _| {
            Ok(identity::open(delay, instances.iter().map(|i| i.1.clone()).collect()))
        })
    }

    #[napi(catch_unwind)]
    pub fn open_repeat(&self, instances: u32) -> StagedModel {
        StagedModel::new(ModelImplementation::Requests(
            (0..instances).map(|_| Box::new(identity::Repeat) as _).collect(),
        ))
    }

    #[napi(catch_unwind)]
    pub fn open_ensemble(&self) -> StagedModel {
        StagedModel::new(ModelImplementation::Ensemble(
            self.engine().map(|engine| Arc::downgrade(&***engine)).unwrap_or_default(),
        ))
    }

    #[napi(catch_unwind)]
    pub fn open_onnx(&mut self, source: ModelSource, options: OnnxOptions) -> Ticket<StagedModel> {
        let options = onnx::Options {
            intra_op_threads: options.intra_op_threads.map(|count| count as usize),
            inter_op_threads: options.inter_op_threads.map(|count| count as usize),
            parallel_execution: options.parallel_execution,
            graph_level: options.graph_level,
            max_run_bytes: options.max_run_bytes as usize,
            memory_pattern: options.memory_pattern,
            session_config: options.session_config.into_iter().collect(),
            run_config: options.run_config.into_iter().collect(),
            cuda_config: options.cuda_config.into_iter().collect(),
            op_libraries: options.op_libraries.into_iter().map(PathBuf::from).collect(),
        };
        self.open(source, move |instances, log| onnx::open(instances, &options, log))
    }

    #[napi(catch_unwind)]
    pub fn open_torch(&mut self, source: ModelSource, options: TorchOptions) -> Ticket<StagedModel> {
        let options = torch::Options {
            is_package: options.is_package,
            inference_mode: options.inference_mode,
            optimized_execution: options.optimized_execution,
            share_weights: options.share_weights,
            clean_cache: options.clean_cache,
            cudnn: options.cudnn,
            jit_executor: options.jit_executor,
            jit_profiling: options.jit_profiling,
            tensor_fuser: options.tensor_fuser,
            intra_op_threads: options.intra_op_threads,
            inter_op_threads: options.inter_op_threads,
            max_run_bytes: options.max_run_bytes as usize,
            takes_masks: options.takes_masks,
            op_libraries: options.op_libraries.into_iter().map(PathBuf::from).collect(),
        };
        self.open(source, move |instances, log| torch::open(instances, &options, log))
    }
}

impl EngineHandle {
    pub(crate) fn open(
        &mut self,
        ModelSource { label, instances, busy_wait, graph_bytes }: ModelSource,
        open: impl FnOnce(&[(PathBuf, Placement)], &Log) -> Result<Box<dyn OpenModel>> + Send + 'static,
    ) -> Ticket<StagedModel> {
        self.spawn(move |engine| {
            let name = label.rsplit_once(':').map_or(&*label, |(name, _)| name).to_owned();
            let log = labelled(&engine.shared.log, label);
            let (notice, said) = (Arc::clone(&log), Mutex::new(HashSet::new()));
            let no_graphs = Arc::new(move |text: &str| {
                if said.lock().insert(text.to_owned()) {
                    notice(Level::Info, text);
                }
            });
            let tuning = GpuOptions { busy_wait, graph_bytes: graph_bytes as usize, no_graphs, log: Arc::clone(&log) };
            let place = |instance: InstanceSource| {
                let placement = match instance.gpu {
                    Some(ordinal) => Placement::Gpu(GpuResources::new(engine.gpus.open(ordinal)?, tuning.clone())?),
                    None if instance.places_itself => Placement::Model,
                    None => Placement::Cpu,
                };
                Ok((instance.file.into(), placement))
            };
            let instances = instances.into_iter().map(place).collect::<Result<Vec<_>>>()?;
            let is_on_cpu = instances.iter().all(|(_, placement)| matches!(placement, Placement::Cpu));
            let open = || RuntimeUse::during(&name, || open(&instances, &log));
            let model = if is_on_cpu { open() } else { open_between_captures(open) }?;
            Ok(StagedModel::new(ModelImplementation::Tensors(model)))
        })
    }
}

pub(crate) fn labelled(log: &Log, label: String) -> Log {
    let log = Arc::clone(log);
    Arc::new(move |level, text| log(level, &format!("{label}: {text}")))
}
