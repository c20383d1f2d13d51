//! A session's options, and the fields of TensorFlow's `ConfigProto` that they become.

use std::collections::BTreeMap;

use prost::Message;
use serde::Deserialize;
use ts_rs::TS;

#[derive(Clone, Debug, Default, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct SessionOptions {
    /// This and `inter_op_threads` are 0 for TensorFlow's default.
    pub intra_op_threads: i32,
    pub inter_op_threads: i32,
    pub own_threads: bool,
    pub soft_placement: bool,
    /// The fraction of each GPU's memory to reserve at once. At 0, TensorFlow allocates as needed.
    pub gpu_memory_fraction: f64,
    /// XLA: -1 off, 0 TensorFlow's default, 1 or 2 on.
    pub jit_level: i32,
    pub mixed_precision: bool,
}

#[derive(Message)]
struct ConfigProto {
    #[prost(btree_map = "string, int32", tag = "1")]
    device_count: BTreeMap<String, i32>,
    #[prost(int32, tag = "2")]
    intra_op_parallelism_threads: i32,
    #[prost(int32, tag = "5")]
    inter_op_parallelism_threads: i32,
    #[prost(message, required, tag = "6")]
    gpu_options: GpuOptions,
    #[prost(bool, tag = "7")]
    allow_soft_placement: bool,
    #[prost(bool, tag = "9")]
    use_per_session_threads: bool,
    #[prost(message, required, tag = "10")]
    graph_options: GraphOptions,
}

#[derive(Message)]
struct GpuOptions {
    #[prost(double, tag = "1")]
    per_process_gpu_memory_fraction: f64,
    #[prost(bool, tag = "4")]
    allow_growth: bool,
}

#[derive(Message)]
struct GraphOptions {
    #[prost(message, required, tag = "3")]
    optimizer_options: OptimizerOptions,
    #[prost(message, required, tag = "10")]
    rewrite_options: RewriteOptions,
}

#[derive(Message)]
struct OptimizerOptions {
    #[prost(int32, tag = "5")]
    global_jit_level: i32,
}

#[derive(Message)]
struct RewriteOptions {
    #[prost(int32, tag = "23")]
    auto_mixed_precision: i32,
}

impl SessionOptions {
    /// Serializes the options as a `ConfigProto`. Without `sees_gpus` the GPUs are hidden, so that no memory is taken
    /// on them.
    pub(crate) fn encode(&self, sees_gpus: bool) -> Vec<u8> {
        let config = ConfigProto {
            device_count: (!sees_gpus).then(|| ("GPU".into(), 0)).into_iter().collect(),
            intra_op_parallelism_threads: self.intra_op_threads,
            inter_op_parallelism_threads: self.inter_op_threads,
            gpu_options: GpuOptions {
                per_process_gpu_memory_fraction: self.gpu_memory_fraction,
                allow_growth: self.gpu_memory_fraction == 0.0,
            },
            allow_soft_placement: self.soft_placement,
            use_per_session_threads: self.own_threads,
            graph_options: GraphOptions {
                optimizer_options: OptimizerOptions { global_jit_level: self.jit_level },
                rewrite_options: RewriteOptions { auto_mixed_precision: self.mixed_precision.into() },
            },
        };
        config.encode_to_vec()
    }
}
