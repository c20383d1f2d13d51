//! A model's plan as TypeScript writes it. The fields are those of `nereid_engine::ModelPlan`, and a dimension of -1
//! is any size.

use std::num::NonZeroUsize;
use std::time::Duration;

use napi::bindgen_prelude::{BigInt, Uint8ArraySlice};
use napi_derive::napi;
use nereid_engine::{self as engine, InputStacking, OutputSplitMode};
use nereid_sched::{BatchPolicy, QueuePolicy, ResourceAmount, ResourceClaim, ResourceKey, TimeoutAction};
use nereid_status::Result;
use nereid_tensor::{Dim, Tensor};
use nereid_wire::decode_elements;
use nereid_wire::generate::GenerateOutputs;

pub mod pipelines;

use pipelines::{BatchInputPlan, EnsemblePlan, SequencePlan};

#[napi(object, object_to_js = false)]
pub struct ModelPlan<'env> {
    pub name: String,
    pub version: BigInt,
    pub max_batch_size: u32,
    pub splits: bool,
    pub inputs: Vec<TensorPlan>,
    pub outputs: Vec<TensorPlan>,
    pub scheduling: SchedulingPlan,
    pub sequence: Option<SequencePlan<'env>>,
    pub ensemble: Option<EnsemblePlan>,
    pub is_stateful: bool,
    pub is_decoupled: bool,
    pub trusts_outputs: bool,
    pub batch_inputs: Vec<BatchInputPlan>,
    pub length_bounds: Vec<u32>,
    pub tokens: Option<TokenInputIndices>,
    pub skips_masked_tokens: bool,
    /// The outputs that `generate` returns unless a request names others. If it is empty, all are returned.
    pub generate_outputs: Vec<String>,
    /// The outputs whose elements `generate` writes as JSON.
    pub json_outputs: Vec<String>,
    pub fixed_batch: Option<u32>,
    pub caches: bool,
    pub claims: Vec<RateLimitPlan>,
    pub is_native: bool,
    pub shares_threads: bool,
    pub instances_to_warm: u32,
    /// How long one execution may take before its instance counts as hung. 0 is no limit.
    pub hang_seconds: u32,
    pub first_response_bounds: Vec<f64>,
    pub keeps_samples: bool,
    pub description: String,
}

/// The indices of a text model's per-token inputs, and that of its attention mask.
#[napi(object)]
pub struct TokenInputIndices {
    pub inputs: Vec<u32>,
    pub mask: u32,
}

#[napi(object)]
pub struct RateLimitPlan {
    pub needs: Vec<ResourceCount>,
    pub priority: u32,
}

#[napi(object)]
pub struct ResourceCount {
    pub name: String,
    pub gpu: Option<u32>,
    pub count: u32,
}

impl From<ResourceCount> for ResourceAmount {
    fn from(ResourceCount { name, gpu, count }: ResourceCount) -> Self {
        Self { resource: ResourceKey { name, gpu }, count }
    }
}

#[napi(object, object_to_js = false)]
pub struct TensorPlan {
    pub name: String,
    pub datatype: String,
    pub dims: Vec<i64>,
    pub reshape: Option<Vec<i64>>,
    pub is_shape: bool,
    pub optional: Option<bool>,
    pub labels: Option<Vec<String>>,
    pub is_hidden: Option<bool>,
    pub is_ragged: Option<bool>,
    /// The axis on which an input is padded, or those on which an output is cut back.
    pub length_axes: Option<Vec<u32>>,
    /// The value that an input is padded with, as JSON.
    pub padding: Option<String>,
    /// The input whose shape an output of a ragged batch takes.
    pub scattered_like: Option<u32>,
    pub is_per_token: Option<bool>,
}

#[napi(object, object_to_js = false)]
pub struct SchedulingPlan {
    /// Whether requests may share a batch.
    pub merge: bool,
    pub max_batch_tokens: Option<u32>,
    pub bounds_run_time: bool,
    pub tries_batches: bool,
    #[napi(ts_type = "'off' | 'warns' | 'decides'")]
    pub row_probe: String,
    pub on_gpu: bool,
    pub takes_filler: bool,
    pub buckets: Vec<BatchSizeBucket>,
    pub preferred_sizes: Vec<u32>,
    pub max_delay_microseconds: BigInt,
    pub preserve_ordering: bool,
    pub priority_levels: BigInt,
    pub default_level: BigInt,
    pub default_queue: QueuePlan,
    pub level_queues: Vec<PriorityLevelQueuePlan>,
}

/// A queue's timeout and size. For either, 0 is no limit.
#[napi(object, object_to_js = false)]
pub struct QueuePlan {
    pub timeout_microseconds: BigInt,
    pub delay_on_timeout: bool,
    pub allow_override: bool,
    pub max_size: u32,
}

#[napi(object, object_to_js = false)]
pub struct PriorityLevelQueuePlan {
    pub level: BigInt,
    pub queue: QueuePlan,
}

#[napi(object)]
pub struct BatchSizeBucket {
    pub from: u32,
    pub to: u32,
}

#[napi(object, object_to_js = false)]
pub struct WarmupPlan<'env> {
    pub name: String,
    pub batch_size: u32,
    pub count: u32,
    pub inputs: Vec<ConstantTensor<'env>>,
}

#[napi(object, object_to_js = false)]
pub struct ConstantTensor<'env> {
    pub name: String,
    pub datatype: String,
    pub shape: Vec<u32>,
    /// The tensor's bytes, which are copied. There may be more than the shape needs.
    #[napi(ts_type = "Uint8Array")]
    pub bytes: Uint8ArraySlice<'env>,
}

fn unsigned(value: &BigInt) -> u64 {
    value.get_u64().1
}

impl ModelPlan<'_> {
    pub(crate) fn convert(self) -> Result<engine::ModelPlan> {
        let claim = |c: RateLimitPlan| ResourceClaim {
            needs: c.needs.into_iter().map(ResourceAmount::from).collect(),
            priority: c.priority,
        };
        Ok(engine::ModelPlan {
            name: self.name.into(),
            version: self.version.get_i64().0,
            max_batch_size: self.max_batch_size as usize,
            splits: self.splits,
            inputs: self.inputs.into_iter().map(TensorPlan::into_input).collect::<Result<_>>()?,
            outputs: self.outputs.into_iter().map(TensorPlan::into_output).collect::<Result<_>>()?,
            policy: self.scheduling.convert(self.max_batch_size as usize),
            sequence: self.sequence.map(|it| it.convert(&self.scheduling, self.max_batch_size)).transpose()?,
            ensemble: self.ensemble.map(Into::into).unwrap_or_default(),
            is_stateful: self.is_stateful,
            is_decoupled: self.is_decoupled,
            trusts_outputs: self.trusts_outputs,
            batch_inputs: self.batch_inputs.into_iter().map(Into::into).collect(),
            length_bounds: self.length_bounds.into_iter().map(|bound| bound as usize).collect(),
            tokens: self.tokens.map(|TokenInputIndices { inputs, mask }| engine::TokenInputIndices {
                inputs: inputs.into_iter().map(|input| input as usize).collect(),
                mask: mask as usize,
            }),
            skips_masked_tokens: self.skips_masked_tokens,
            generate_outputs: GenerateOutputs { default: self.generate_outputs, json: self.json_outputs.into() },
            preserve_ordering: self.scheduling.preserve_ordering,
            tries_batches: self.scheduling.tries_batches,
            row_probe: match &*self.scheduling.row_probe {
                "warns" => engine::RowProbeMode::Warns,
                "decides" => engine::RowProbeMode::Decides,
                _ => engine::RowProbeMode::Off,
            },
            on_gpu: self.scheduling.on_gpu,
            takes_filler: self.scheduling.takes_filler,
            buckets: self.scheduling.buckets.iter().map(|bucket| bucket.from as usize..=bucket.to as usize).collect(),
            fixed_batch: self.fixed_batch.and_then(|size| NonZeroUsize::new(size as usize)),
            caches: self.caches,
            claims: self.claims.into_iter().map(claim).collect(),
            is_native: self.is_native,
            shares_threads: self.shares_threads,
            instances_to_warm: Some(self.instances_to_warm as usize),
            hang_limit: crate::workers::hang_limit(self.hang_seconds),
            metrics: engine::LatencyMetricSettings {
                first_response_bounds: self.first_response_bounds,
                keeps_samples: self.keeps_samples,
            },
            description: self.description,
        })
    }
}

impl TensorPlan {
    fn into_input(self) -> Result<engine::InputPlan> {
        let tensor = self.convert()?;
        let stacking = match (self.length_axes.as_deref(), self.padding) {
            (Some(&[axis]), Some(json)) => {
                let element = decode_elements(&format!("[{json}]"), tensor.datatype, [1][..].into());
                let element = element.map_err(|error| error.about(format!("the padding of input '{}'", self.name)))?;
                InputStacking::Padded { axis: axis as usize, element: element.data().clone() }
            }
            _ if self.is_ragged == Some(true) => InputStacking::Ragged,
            _ => InputStacking::Rows,
        };
        Ok(engine::InputPlan { tensor, optional: self.optional == Some(true), stacking })
    }

    fn into_output(self) -> Result<engine::OutputPlan> {
        let division = match (&self.length_axes, self.scattered_like) {
            (Some(axes), _) => OutputSplitMode::Trimmed { axes: axes.iter().map(|&axis| axis as usize).collect() },
            (_, Some(source)) => OutputSplitMode::Scattered { source: source as usize },
            _ => OutputSplitMode::Rows,
        };
        Ok(engine::OutputPlan {
            tensor: self.convert()?,
            labels: self.labels.unwrap_or_default(),
            division,
            is_per_token: self.is_per_token == Some(true),
        })
    }

    fn convert(&self) -> Result<engine::TensorPlan> {
        let dims = |dims: &[i64]| dims.iter().map(|&size| size.try_into().ok()).collect::<Vec<Dim>>();
        Ok(engine::TensorPlan {
            name: self.name.as_str().into(),
            datatype: self.datatype.parse()?,
            dims: dims(&self.dims),
            reshape: self.reshape.as_deref().map(dims),
            is_shape: self.is_shape,
            is_hidden: self.is_hidden == Some(true),
        })
    }
}

impl SchedulingPlan {
    fn convert(&self, max_batch_size: usize) -> BatchPolicy {
        BatchPolicy {
            max_batch_size: if self.merge { max_batch_size } else { 0 },
            max_work: self.max_batch_tokens.map(|tokens| tokens as usize),
            bounds_run_time: self.bounds_run_time,
            preferred_sizes: self.preferred_sizes.iter().map(|&size| size as usize).collect(),
            max_delay: Duration::from_micros(unsigned(&self.max_delay_microseconds)),
            priority_levels: unsigned(&self.priority_levels),
            default_level: unsigned(&self.default_level),
            default_queue: self.default_queue.convert(),
            level_queues: self
                .level_queues
                .iter()
                .map(|entry| (unsigned(&entry.level), entry.queue.convert()))
                .collect(),
        }
    }
}

impl QueuePlan {
    fn convert(&self) -> QueuePolicy {
        QueuePolicy {
            timeout: Some(Duration::from_micros(unsigned(&self.timeout_microseconds))).filter(|t| !t.is_zero()),
            on_timeout: if self.delay_on_timeout { TimeoutAction::Delay } else { TimeoutAction::Reject },
            allow_override: self.allow_override,
            max_size: Some(self.max_size as usize).filter(|&size| size > 0),
        }
    }
}

impl ConstantTensor<'_> {
    fn convert(&self) -> Result<Tensor> {
        let shape = self.shape.iter().map(|&size| size as usize).collect();
        Tensor::from_prefix(self.datatype.parse()?, shape, self.bytes.to_vec().into())
    }
}

impl WarmupPlan<'_> {
    pub(crate) fn convert(self) -> Result<engine::WarmupSample> {
        let read = |input: ConstantTensor| {
            let tensor = input.convert().map_err(|error| {
                engine::WarmupSample::failure(&self.name, error.about(format!("input '{}'", input.name)))
            })?;
            Ok((input.name, tensor))
        };
        let inputs = self.inputs.into_iter().map(read).collect::<Result<_>>()?;
        Ok(engine::WarmupSample {
            name: self.name,
            inputs,
            batch_size: self.batch_size as usize,
            count: self.count as usize,
        })
    }
}
