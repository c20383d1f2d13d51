//! A model's plan: its configuration in the resolved form that the engine uses.

use std::iter;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use nereid_backend::{ConfiguredTensor, ConfiguredTensors};
use nereid_sched::{BatchPolicy, ResourceClaim};
use nereid_tensor::{Bytes, DataType, Dim, Shape};
use nereid_wire::ExpectedInput;
use nereid_wire::generate::GenerateOutputs;

use crate::{BatchInputPlan, EnsemblePlan, SequencePlan, TokenInputIndices};

/// The resolved configuration of one model version: all that the engine needs to serve it, complete and validated.
#[derive(Clone, Debug, Default)]
pub struct ModelPlan {
    pub name: Arc<str>,
    pub version: i64,
    /// The most rows in a batch. If it is above 0, every tensor has a leading batch axis that its `dims` leave out.
    pub max_batch_size: usize,
    /// Whether a request with more than `max_batch_size` rows is split into parts instead of being rejected.
    pub splits: bool,
    /// The model's inputs. Hidden ones come last, as they do in `outputs`.
    pub inputs: Vec<InputPlan>,
    pub outputs: Vec<OutputPlan>,
    pub generate_outputs: GenerateOutputs,
    pub policy: BatchPolicy,
    pub preserve_ordering: bool,
    /// The sequence batcher's settings. If set, they replace `policy`.
    pub sequence: Option<SequencePlan>,
    /// Whether the order of requests matters: the model has sequences, or is an ensemble with a step that does.
    pub is_stateful: bool,
    /// Whether the model is decoupled: a request may have any number of responses.
    pub is_decoupled: bool,
    /// Whether outputs keep the data type and shape that the model produced, unless the config has a `reshape`.
    pub trusts_outputs: bool,
    /// The steps of an ensemble. Empty for other models.
    pub ensemble: EnsemblePlan,
    pub batch_inputs: Vec<BatchInputPlan>,
    /// The upper bounds of the length buckets, ascending. Padded requests share a batch only if their lengths fall in
    /// the same bucket.
    pub length_bounds: Vec<usize>,
    /// Set for a text model, whose requests' own padding can be found and removed.
    pub tokens: Option<TokenInputIndices>,
    /// Whether this is a step that reads nothing at the tokens that an attention mask leaves out.
    pub skips_masked_tokens: bool,
    /// Whether the first batches are compared with the same requests run alone, and padding is probed.
    pub tries_batches: bool,
    pub row_probe: RowProbeMode,
    /// Whether any instance may compute on a GPU.
    pub on_gpu: bool,
    /// Whether a batch may be enlarged with filler rows (copies of a real row), once rows are known to be independent.
    pub takes_filler: bool,
    /// Ranges of batch sizes. For an instance that caches recurring shapes, a batch gets filler rows up to the end of
    /// the first range that contains its size.
    pub buckets: Vec<RangeInclusive<usize>>,
    /// The batch size that the model file requires, if it accepts only one.
    pub fixed_batch: Option<NonZeroUsize>,
    /// Whether the model uses the response cache.
    pub caches: bool,
    /// The rate-limited resources that each instance holds while it runs, in instance order. Empty if there is no rate
    /// limiter.
    pub claims: Vec<ResourceClaim>,
    /// Whether the instances run a runtime's code in this process, so that the engine must detect their hangs.
    pub is_native: bool,
    /// Whether the instances run on the engine's thread pool. They must end each batch on the thread that starts it,
    /// and the model may have no sequences or rate limits.
    pub shares_threads: bool,
    /// How many instances run the warm-up, if not all. The others share their weights, and need none.
    pub instances_to_warm: Option<usize>,
    /// How long a batch may run on a native instance before it counts as hung.
    pub hang_limit: Option<Duration>,
    pub metrics: LatencyMetricSettings,
    /// The model's metadata for front ends. The engine does not read it, and keeps it here so that every thread can.
    pub description: String,
}

/// Whether a model is probed for rows of a batch that influence each other, and what is done with the result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RowProbeMode {
    #[default]
    Off,
    /// The config asks for batching, so dependent rows only cause a warning in the log.
    Warns,
    /// Requests share a batch only once their rows have been shown to be independent.
    Decides,
}

/// The settings of a model's optional metrics.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LatencyMetricSettings {
    /// The bucket bounds of the time-to-first-response histogram, in seconds, ascending.
    pub first_response_bounds: Vec<f64>,
    /// Whether to keep the latest requests' times, for quantiles.
    pub keeps_samples: bool,
}

/// The name, data type and shape of one input or output.
#[derive(Clone, Debug)]
pub struct TensorPlan {
    pub name: Arc<str>,
    pub datatype: DataType,
    /// The dimensions that callers see, without the batch axis.
    pub dims: Vec<Dim>,
    /// The dimensions that the model sees, if they differ from `dims`.
    pub reshape: Option<Vec<Dim>>,
    /// Whether this is a shape tensor: its values are a shape, so it has no batch axis. A model with one is never
    /// batched.
    pub is_shape: bool,
    /// Whether the tensor passes only between the engine and the model, unseen by callers, as a sequence's state does.
    pub is_hidden: bool,
}

/// One input of a model, and how it is batched.
#[derive(Clone, Debug)]
pub struct InputPlan {
    pub tensor: TensorPlan,
    pub optional: bool,
    pub stacking: InputStacking,
}

/// How the requests' tensors for one input are combined into the batch's tensor.
#[derive(Clone, Debug)]
pub enum InputStacking {
    Rows,
    /// Each tensor is padded with `element` to the batch's longest on `axis`, and then concatenated.
    Padded {
        axis: usize,
        element: Bytes,
    },
    /// The tensors are flattened and concatenated.
    Ragged,
}

/// One output of a model, and how it is divided among the requests of a batch.
#[derive(Clone, Debug)]
pub struct OutputPlan {
    pub tensor: TensorPlan,
    pub labels: Vec<String>,
    pub division: OutputSplitMode,
    /// Whether the output may have a value for each token, on axis 1.
    pub is_per_token: bool,
}

/// How a batch's output tensor is divided among its requests.
#[derive(Clone, Debug)]
pub enum OutputSplitMode {
    Rows,
    /// Divided by rows, and then trimmed on `axes` to the length that each request had before padding.
    Trimmed {
        axes: Vec<usize>,
    },
    /// Each request gets as many elements as fill the output's dims, whose variable sizes are those of its input
    /// `source`.
    Scattered {
        source: usize,
    },
}

impl ModelPlan {
    pub fn expected_inputs(&self) -> Vec<ExpectedInput<'_>> {
        self.visible_inputs()
            .map(|t| ExpectedInput { name: &t.name, datatype: t.datatype, dims: self.full_dims(t).collect() })
            .collect()
    }

    /// Whether the engine itself reads the model's tensor values, and so needs them in host memory.
    pub(crate) fn reads_values(&self) -> bool {
        self.caches || self.pads()
    }

    /// Whether a request can safely run a second time. A model that keeps its sequences' state itself may have advanced
    /// that state already.
    pub(crate) fn may_rerun(&self) -> bool {
        !self.is_stateful || self.sequence.as_ref().is_some_and(|sequence| !sequence.states.is_empty())
    }

    /// Whether a request's rows may be scheduled apart, once a probe has shown them to be independent. It takes what
    /// filler rows do: that a batch of any rows is a valid input.
    pub(crate) fn schedules_rows(&self) -> bool {
        self.policy.max_batch_size > 1 && self.row_probe != RowProbeMode::Off && self.takes_filler
    }

    pub(crate) fn pads(&self) -> bool {
        self.inputs.iter().any(|input| matches!(input.stacking, InputStacking::Padded { .. }))
    }

    pub(crate) fn visible_inputs(&self) -> impl Iterator<Item = &TensorPlan> {
        self.inputs.iter().map(|input| &input.tensor).filter(|tensor| !tensor.is_hidden)
    }

    pub(crate) fn visible_outputs(&self) -> impl Iterator<Item = &TensorPlan> {
        self.outputs.iter().map(|output| &output.tensor).filter(|tensor| !tensor.is_hidden)
    }

    /// A tensor's dimensions including the batch axis, if it has one.
    pub(crate) fn full_dims(&self, tensor: &TensorPlan) -> impl Iterator<Item = Dim> {
        let batch_axes = if tensor.is_shape { 0 } else { self.batch_axes() };
        iter::repeat_n(None, batch_axes).chain(tensor.dims.iter().copied())
    }

    pub(crate) fn batch_axes(&self) -> usize {
        usize::from(self.max_batch_size > 0)
    }

    pub(crate) fn io(&self) -> ConfiguredTensors {
        let describe =
            |t: &TensorPlan, optional| ConfiguredTensor { name: t.name.to_string(), datatype: t.datatype, optional };
        ConfiguredTensors {
            inputs: self.inputs.iter().map(|input| describe(&input.tensor, input.optional)).collect(),
            outputs: self.outputs.iter().map(|output| describe(&output.tensor, false)).collect(),
            batches: self.max_batch_size > 0,
        }
    }

    /// Converts a shape that matches the dims `from` to the dims `to`. Variable sizes carry over in order.
    pub(crate) fn translate(&self, shape: &[usize], from: &[Dim], to: &[Dim]) -> Shape {
        let (batch, item) = shape.split_at(self.batch_axes());
        let mut free = item.iter().zip(from).filter(|(_, dim)| dim.is_none()).map(|(&size, _)| size);
        batch.iter().copied().chain(to.iter().map(|dim| dim.or_else(|| free.next()).unwrap_or(1))).collect()
    }
}

/// Whether `shape` matches `dims`, once its first `batch_axes` axes are skipped.
pub(crate) fn fits(shape: &[usize], batch_axes: usize, dims: &[Dim]) -> bool {
    let matches = |(&size, dim): (&usize, &Dim)| dim.is_none_or(|fixed| fixed == size);
    shape.len() == batch_axes + dims.len() && shape[batch_axes..].iter().zip(dims).all(matches)
}
