//! Loads a GGUF file on each of its instances' devices, and sizes their caches.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use nereid_backend::{ConfiguredTensors, LogCallback, LogSeverity, ModelInstances, OpenedModel, RequestHandler};
use nereid_cuda::{InstancePlacement, InstanceSpec};
use nereid_sched::GenerationLimits;
use nereid_status::Result;

use crate::context::Context;
use crate::ffi::{DEVICE_ALL, DEVICE_CPU};
use crate::instance::LlamaInstance;
use crate::model::Model;
use crate::sampling_params::Randomness;
use crate::vocabulary::Vocabulary;

/// The most tokens in a step, which sets the size of the compute buffers.
const STEP_TOKENS: usize = 512;
/// llama.cpp rounds a cache up to a multiple of this many cells.
const CELL_MULTIPLE: usize = 256;
/// The cells for each sequence that a cache gets by default, if the model's context length asks for no more.
const CELLS_PER_SEQUENCE: usize = 512;
const CPU_SEQUENCES: usize = 16;
const GPU_SEQUENCES: usize = 64;

#[derive(serde::Deserialize, ts_rs::TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct Options {
    pub name: String,
    /// The most tokens in a sequence that the model was trained for.
    pub context_length: u32,
    /// The memory that one token takes in the cache.
    pub token_bytes: f64,
    /// The most host memory for the caches of all instances, unless `cache_tokens` is given.
    pub host_cache_bytes: f64,
    pub cache_tokens: Option<u32>,
    /// At most 128, since llama.cpp has 256 slots.
    pub max_sequences: Option<u8>,
    pub threads: Option<u16>,
    pub gpu_layers: Option<u16>,
    pub maps_weights: bool,
    pub defaults: Randomness,
}

struct OpenedLlamaModel(Vec<LlamaInstance>);

impl OpenedModel for OpenedLlamaModel {
    fn instantiate(self: Box<Self>, _: &ConfiguredTensors) -> Result<ModelInstances> {
        Ok(self.0.into_iter().map(|instance| Box::new(instance) as Box<dyn RequestHandler>).collect())
    }
}

pub fn open(instances: &[InstanceSpec], options: Options, log: &LogCallback) -> Result<Box<dyn OpenedModel>> {
    // For each device: the model there, and the bytes that each of its instances' caches may take.
    let mut loaded: HashMap<i32, (Arc<Vocabulary>, f64)> = HashMap::new();
    let mut start = |instance: &InstanceSpec| {
        let device = device_of(instance);
        let (vocabulary, cache_bytes) = match loaded.entry(device) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let model = Model::load(&instance.file, device, options.gpu_layers, options.maps_weights)?;
                let sharers = instances.iter().filter(|other| device_of(other) == device).count();
                let cache_bytes = cache_budget(instance, &options)? / sharers as f64;
                entry.insert((Arc::new(Vocabulary::new(Arc::new(model))), cache_bytes))
            }
        };
        let is_on_cpu = device == DEVICE_CPU;
        let limits = choose_limits(&options, *cache_bytes, is_on_cpu, vocabulary.model.can_rewind);
        log(LogSeverity::Info, &describe_limits(limits, &options));
        let context = Context::new(&vocabulary.model, limits, options.threads.map(usize::from), is_on_cpu)?;
        LlamaInstance::start(context, Arc::clone(vocabulary), limits, &options)
    };
    Ok(Box::new(OpenedLlamaModel(instances.iter().map(&mut start).collect::<Result<_>>()?)))
}

fn device_of(instance: &InstanceSpec) -> i32 {
    match &instance.placement {
        InstancePlacement::Cpu => DEVICE_CPU,
        InstancePlacement::Model => DEVICE_ALL,
        InstancePlacement::Gpu(resources) => resources.gpu.ordinal as i32,
    }
}

/// On a GPU, half of what the weights leave free, so that other models and a reload still fit.
fn cache_budget(instance: &InstanceSpec, options: &Options) -> Result<f64> {
    let InstancePlacement::Gpu(resources) = &instance.placement else { return Ok(options.host_cache_bytes) };
    Ok(resources.gpu.device.free_memory()? as f64 / 2.0)
}

fn choose_limits(options: &Options, cache_bytes: f64, is_on_cpu: bool, can_rewind: bool) -> GenerationLimits {
    let sequences = options.max_sequences.map_or(if is_on_cpu { CPU_SEQUENCES } else { GPU_SEQUENCES }, usize::from);
    let wanted = (options.context_length as usize).max(sequences * CELLS_PER_SEQUENCE);
    let affordable = ((cache_bytes / options.token_bytes) as usize / CELL_MULTIPLE).max(1) * CELL_MULTIPLE;
    GenerationLimits {
        sequences,
        // A recurrent model's slot takes memory even while it is empty.
        slots: if can_rewind { 2 * sequences } else { sequences },
        cells: options.cache_tokens.map_or(wanted.min(affordable), |tokens| tokens as usize),
        step_tokens: STEP_TOKENS,
        can_rewind,
    }
}

fn describe_limits(GenerationLimits { sequences, cells, .. }: GenerationLimits, options: &Options) -> String {
    let mebibytes = cells as f64 * options.token_bytes / f64::from(1 << 20);
    let size = format!("up to {sequences} sequences share a cache of {cells} tokens ({mebibytes:.0} MiB)");
    match options.context_length {
        length if cells < length as usize => {
            format!("{size}; the model could take {length}, with the parameter cache_tokens")
        }
        _ => size,
    }
}
