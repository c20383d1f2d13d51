use std::collections::HashMap;
use std::ffi::CString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{ptr, thread};

use nereid_backend::{Blocking, Execute, Instance, Io, IoTensor, Level, Log, OpenModel, Signature};
use nereid_cuda::Placement;
use nereid_status::{Error, Result};
use nereid_tensor::Tensor;
use ort::AsPointer;
use ort::ep::{ArbitrarilyConfigurableExecutionProvider, CUDA};
use ort::logging::LogLevel;
use ort::session::builder::{GraphOptimizationLevel, SessionBuilder};
use ort::session::{RunOptions, Session};

use crate::value::{Value, check};
use crate::{runtime, runtime_error, signature};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Either count gives the model threads of its own instead of the shared pool.
    pub intra_op_threads: Option<usize>,
    pub inter_op_threads: Option<usize>,
    pub parallel_execution: bool,
    /// As in Triton's configs: 0 all, -1 basic, 1 extended, 2 none.
    pub graph_level: i32,
    pub memory_arena: Option<bool>,
    pub memory_pattern: Option<bool>,
    pub session_config: Vec<(String, String)>,
    pub run_config: Vec<(String, String)>,
    pub cuda_config: Vec<(String, String)>,
    pub op_libraries: Vec<PathBuf>,
}

/// Loads a session for each instance, since concurrent runs on one are not safe with every provider.
pub fn open(instances: &[(PathBuf, Placement)], options: &Options, log: &Log) -> Result<Box<dyn OpenModel>> {
    let environment = runtime::environment()?;
    let load = |(index, (file, placement)): (usize, &(PathBuf, Placement))| {
        let builder = Session::builder(&environment).map_err(runtime_error)?;
        // Every instance would give the same warnings.
        let warnings = if index == 0 { Level::Warning } else { Level::Verbose };
        let builder = with_log(builder, Arc::clone(log), warnings).and_then(|b| configure(b, options, placement));
        builder.map_err(runtime_error)?.commit_from_file(file).map_err(runtime_error)
    };
    let sessions = instances.iter().enumerate().map(load).collect::<Result<Vec<_>>>()?;
    let first: Option<(&Session, &Path)> = sessions.first().zip(instances.first().map(|(file, _)| file.as_path()));
    let (signature, mixers) = first.map(|(session, file)| signature::read(session, file)).unzip();
    Ok(Box::new(Open {
        sessions,
        signature,
        mixers: mixers.unwrap_or_default(),
        run_config: options.run_config.clone(),
    }))
}

type Built = ort::Result<SessionBuilder>;

fn with_log(builder: SessionBuilder, log: Log, warnings: Level) -> Built {
    // Errors also reach the caller whose request caused them.
    let forward = move |level, _: &str, _: &str, _: &str, message: &str| {
        log(if level == LogLevel::Warning { warnings } else { Level::Verbose }, &format!("ONNX Runtime: {message}"));
    };
    Ok(builder.with_logger(Arc::new(forward))?.with_log_level(LogLevel::Warning)?)
}

fn configure(mut builder: SessionBuilder, options: &Options, placement: &Placement) -> Built {
    builder = builder.with_optimization_level(match options.graph_level {
        -1 => GraphOptimizationLevel::Level1,
        1 => GraphOptimizationLevel::Level2,
        2 => GraphOptimizationLevel::Disable,
        _ => GraphOptimizationLevel::All,
    })?;
    if options.intra_op_threads.is_some() || options.inter_op_threads.is_some() || options.parallel_execution {
        let cores = thread::available_parallelism().map_or(1, usize::from);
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
    if let Placement::Gpu(gpu) = placement {
        let cuda = CUDA::default().with_device_id(gpu.ordinal as i32);
        let cuda = options.cuda_config.iter().fold(cuda, |cuda, (key, value)| cuda.with_arbitrary_config(key, value));
        // Otherwise a provider that fails leaves the model on the CPU without a word.
        providers.push(cuda.build().error_on_failure());
    }
    providers.extend(options.memory_arena.map(|enabled| ort::ep::CPU::default().with_arena_allocator(enabled).build()));
    Ok(builder.with_execution_providers(providers)?)
}

struct Open {
    sessions: Vec<Session>,
    signature: Option<Signature>,
    mixers: HashMap<String, String>,
    run_config: Vec<(String, String)>,
}

impl OpenModel for Open {
    fn signature(&self) -> Option<Signature> {
        self.signature.clone()
    }

    fn mixes_rows(&self, outputs: &[String]) -> Option<String> {
        outputs.iter().find_map(|name| Some(format!("output '{name}' {}", self.mixers.get(name)?)))
    }

    fn instantiate(self: Box<Self>, io: &Io) -> Result<Vec<Box<dyn Instance>>> {
        let bind = |session| -> Result<Box<dyn Instance>> {
            let mut run_options = RunOptions::new().map_err(runtime_error)?;
            for (key, value) in &self.run_config {
                run_options.set(key, value).map_err(runtime_error)?;
            }
            let (inputs, outputs) = (names(&io.inputs)?, names(&io.outputs)?);
            Ok(Box::new(Blocking(Bound { session, run_options, inputs, outputs })))
        };
        self.sessions.into_iter().map(bind).collect()
    }
}

fn names(tensors: &[IoTensor]) -> Result<Vec<CString>> {
    let name = |tensor: &IoTensor| CString::new(&*tensor.name).map_err(|_| Error::invalid("a name has a NUL byte"));
    tensors.iter().map(name).collect()
}

struct Bound {
    session: Session,
    run_options: RunOptions,
    inputs: Vec<CString>,
    outputs: Vec<CString>,
}

impl Execute for Bound {
    fn execute(&mut self, inputs: &[Option<Tensor>], wanted: &[bool]) -> Result<Vec<Option<Tensor>>> {
        let present = || self.inputs.iter().zip(inputs).filter_map(|(name, input)| Some((name, input.as_ref()?)));
        let input_names: Vec<_> = present().map(|(name, _)| name.as_ptr()).collect();
        let values = present().map(|(_, tensor)| Value::from_tensor(tensor)).collect::<Result<Vec<_>>>()?;
        let input_values: Vec<_> = values.iter().map(Value::as_ptr).collect();
        let output_names: Vec<_> =
            self.outputs.iter().zip(wanted).filter(|(_, wanted)| **wanted).map(|(name, _)| name.as_ptr()).collect();
        let mut output_values = vec![ptr::null_mut(); output_names.len()];
        // SAFETY: each array has the length passed with it, and what they point to outlives the call.
        check(unsafe {
            (ort::api().Run)(
                self.session.ptr_mut(),
                self.run_options.ptr(),
                input_names.as_ptr(),
                input_values.as_ptr(),
                input_values.len(),
                output_names.as_ptr(),
                output_names.len(),
                output_values.as_mut_ptr(),
            )
        })
        .map_err(|error| signature::find_disagreement(&self.session, present()).unwrap_or(error))?;
        // SAFETY: a successful run hands over one value for each name.
        let produced: Vec<_> = output_values.into_iter().map(|value| unsafe { Value::from_raw(value) }).collect();
        let mut produced = produced.into_iter();
        let next = |&wanted: &bool| wanted.then(|| produced.next()).flatten().map(|value| value.into_tensor(inputs));
        wanted.iter().map(next).map(Option::transpose).collect()
    }
}
