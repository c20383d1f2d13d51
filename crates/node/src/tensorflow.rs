use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use napi_derive::napi;
use nereid_backend_tensorflow as tensorflow;

use crate::backends::{ModelSource, RuntimeInfo};
use crate::handle::EngineHandle;
use crate::loading::StagedModel;
use crate::ticket::Ticket;

/// As `nereid_backend_tensorflow::Options` and its `SessionOptions`.
#[napi(object)]
pub struct TensorFlowOptions {
    pub is_saved_model: bool,
    pub tags: Vec<String>,
    pub signature: Option<String>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub init_ops: Vec<String>,
    pub share_count: u32,
    pub op_libraries: Vec<String>,
    pub intra_op_threads: i32,
    pub inter_op_threads: i32,
    pub own_threads: bool,
    pub max_run_bytes: f64,
    pub soft_placement: bool,
    pub gpu_memory_fraction: f64,
    pub jit_level: i32,
    pub mixed_precision: bool,
}

#[napi]
impl EngineHandle {
    #[napi(catch_unwind)]
    pub fn load_tensor_flow(&mut self, library: String) -> Ticket<RuntimeInfo> {
        self.spawn(move |_| tensorflow::load_runtime(Path::new(&library)).map(RuntimeInfo::from))
    }

    #[napi(catch_unwind)]
    pub fn open_tensor_flow(&mut self, source: ModelSource, options: TensorFlowOptions) -> Ticket<StagedModel> {
        let options = tensorflow::Options {
            is_saved_model: options.is_saved_model,
            tags: options.tags,
            signature: options.signature,
            inputs: options.inputs,
            outputs: options.outputs,
            init_ops: options.init_ops,
            share_count: NonZeroUsize::new(options.share_count as usize).unwrap_or(NonZeroUsize::MIN),
            op_libraries: options.op_libraries.into_iter().map(PathBuf::from).collect(),
            max_run_bytes: options.max_run_bytes as usize,
            session: tensorflow::SessionOptions {
                intra_op_threads: options.intra_op_threads,
                inter_op_threads: options.inter_op_threads,
                own_threads: options.own_threads,
                soft_placement: options.soft_placement,
                gpu_memory_fraction: options.gpu_memory_fraction,
                jit_level: options.jit_level,
                mixed_precision: options.mixed_precision,
            },
        };
        self.open(source, move |instances, _| tensorflow::open(instances, &options))
    }
}
