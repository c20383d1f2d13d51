use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use nereid_backend::{
    BlockingInstance, ConfiguredTensors, Instance, LogCallback, LogSeverity, ModelInstances, OpenedModel, Signature,
    core_count,
};
use nereid_cuda::{InstancePlacement, InstanceSpec, PipelinedInstance};
use nereid_inspect::OnnxSummary;
use nereid_status::Result;
use ort::ep::{ArbitrarilyConfigurableExecutionProvider, CUDA};
use ort::logging::LogLevel;
use ort::session::Session;
use ort::session::builder::{GraphOptimizationLevel, SessionBuilder};
use serde::Deserialize;
use ts_rs::TS;

use crate::run::OnnxInstance;
use crate::{runtime, runtime_error, signature};

#[derive(Clone, Debug, Default, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct Options {
    /// Setting this or `inter_op_threads` gives the model its own threads instead of the shared pool.
    pub intra_op_threads: Option<usize>,
    pub inter_op_threads: Option<usize>,
    pub parallel_execution: bool,
    /// Whether the instances on the CPU share one session, and so one copy of the weights.
    pub shares_session: bool,
    /// The graph optimization level, as in Triton's configs: 0 all, -1 basic, 1 extended, 2 none.
    pub graph_level: i32,
    /// The most host memory that a run may take, together with the others under way.
    pub max_run_bytes: usize,
    pub memory_pattern: Option<bool>,
    pub session_config: BTreeMap<String, String>,
    pub run_config: BTreeMap<String, String>,
    pub cuda_config: BTreeMap<String, String>,
    pub op_libraries: Vec<PathBuf>,
    /// The JSON of the first instance's `OnnxSummary`, if the file's inspection made one.
    pub onnx_summary: Option<String>,
}

/// Loads the instances' sessions. Each GPU instance has its own, since CUDA's provider runs one batch at a time.
pub fn open(instances: &[InstanceSpec], options: Options, log: &LogCallback) -> Result<Box<dyn OpenedModel>> {
    let environment = runtime::environment()?;
    let mut sessions: Vec<(Arc<Session>, InstancePlacement)> = Vec::new();
    let is_on_cpu = |placement: &InstancePlacement| !matches!(placement, InstancePlacement::Gpu(_));
    for InstanceSpec { file, placement, .. } in instances {
        let shared =
            sessions.iter().find(|(_, other)| options.shares_session && is_on_cpu(placement) && is_on_cpu(other));
        let session = if let Some((session, _)) = shared {
            Arc::clone(session)
        } else {
            let builder = Session::builder(&environment).map_err(runtime_error)?;
            // Every session would give the same warnings.
            let warnings = if sessions.is_empty() { LogSeverity::Warning } else { LogSeverity::Verbose };
            let builder = with_log(builder, Arc::clone(log), warnings).and_then(|b| configure(b, &options, placement));
            Arc::new(builder.map_err(runtime_error)?.commit_from_file(file).map_err(runtime_error)?)
        };
        sessions.push((session, placement.clone()));
    }
    let summarize = |first: &InstanceSpec| OnnxSummary::parse_or_read(options.onnx_summary.as_deref(), &first.file);
    let summary = instances.first().map(summarize).unwrap_or_default();
    let signature = sessions.first().map(|(session, _)| signature::read(session, &summary));
    Ok(Box::new(OpenedOnnxModel { sessions, signature, has_convolutions: summary.has_convolutions, options }))
}

type SessionBuilderResult = ort::Result<SessionBuilder>;

fn with_log(builder: SessionBuilder, log: LogCallback, warnings: LogSeverity) -> SessionBuilderResult {
    // Errors are logged only as verbose, since they also reach the caller whose request caused them.
    let forward = move |level, _: &str, _: &str, _: &str, message: &str| {
        log(
            if level == LogLevel::Warning { warnings } else { LogSeverity::Verbose },
            &format!("ONNX Runtime: {message}"),
        );
    };
    Ok(builder.with_logger(Arc::new(forward))?.with_log_level(LogLevel::Warning)?)
}

fn configure(mut builder: SessionBuilder, options: &Options, placement: &InstancePlacement) -> SessionBuilderResult {
    builder = builder.with_env_allocators()?.with_optimization_level(match options.graph_level {
        -1 => GraphOptimizationLevel::Level1,
        1 => GraphOptimizationLevel::Level2,
        2 => GraphOptimizationLevel::Disable,
        _ => GraphOptimizationLevel::All,
    })?;
    if options.intra_op_threads.is_some() || options.inter_op_threads.is_some() || options.parallel_execution {
        let cores = core_count();
        builder = builder
            .with_independent_thread_pool()?
            .with_parallel_execution(options.parallel_execution)?
            .with_intra_threads(options.intra_op_threads.unwrap_or(cores))?
            .with_inter_threads(options.inter_op_threads.unwrap_or(cores))?
            .with_intra_op_spinning(false)?
            .with_inter_op_spinning(false)?;
    }
    if let Some(enabled) = options.memory_pattern {
        builder = builder.with_memory_pattern(enabled)?;
    }
    for (key, value) in &options.session_config {
        builder = builder.with_config_entry(key, value)?;
    }
    for library in &options.op_libraries {
        builder = builder.with_operator_library(library)?;
    }
    let mut providers = Vec::new();
    if let InstancePlacement::Gpu(resources) = placement {
        let cuda = CUDA::default().with_device_id(resources.gpu.ordinal as i32);
        let cuda = options.cuda_config.iter().fold(cuda, |cuda, (key, value)| cuda.with_arbitrary_config(key, value));
        // SAFETY: the driver's streams are never destroyed.
        let cuda = unsafe { cuda.with_compute_stream(resources.compute.id().0 as *mut ()) };
        // Without `error_on_failure`, a provider that fails would silently leave the model on the CPU.
        providers.push(cuda.build().error_on_failure());
    }
    Ok(builder.with_execution_providers(providers)?)
}

struct OpenedOnnxModel {
    sessions: Vec<(Arc<Session>, InstancePlacement)>,
    signature: Option<Signature>,
    has_convolutions: bool,
    options: Options,
}

impl OpenedModel for OpenedOnnxModel {
    fn signature(&self) -> Option<Signature> {
        self.signature.clone()
    }

    fn instantiate(self: Box<Self>, io: &ConfiguredTensors) -> Result<ModelInstances> {
        let bind = |(session, placement)| -> Result<Box<dyn Instance>> {
            let bound = OnnxInstance::new(session, &placement, &self.options, self.has_convolutions, io)?;
            Ok(match placement {
                InstancePlacement::Gpu(resources) => Box::new(PipelinedInstance::new(resources, bound)?),
                InstancePlacement::Cpu | InstancePlacement::Model => Box::new(BlockingInstance(bound)),
            })
        };
        self.sessions.into_iter().map(bind).collect()
    }
}
