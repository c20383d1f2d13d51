use std::iter;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use nereid_backend::{Io, IoTensor};
use nereid_sched::{Claim, Policy};
use nereid_tensor::{Bytes, DataType, Dim, Shape};
use nereid_wire::ExpectedInput;

use crate::{BatchInputPlan, EnsemblePlan, SequencePlan};

/// All that the engine needs to serve one version of a model, complete and already validated.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub name: Arc<str>,
    pub version: i64,
    /// Above 0, every tensor has a leading batch axis that its `dims` leave out.
    pub max_batch_size: usize,
    /// Whether a request of more rows than that runs in parts.
    pub splits: bool,
    /// Hidden ones come last, as they do in `outputs`.
    pub inputs: Vec<InputPlan>,
    pub outputs: Vec<OutputPlan>,
    pub policy: Policy,
    pub preserve_ordering: bool,
    /// If set, it replaces `policy`.
    pub sequence: Option<SequencePlan>,
    /// Whether the order of requests matters: it has sequences, or a step that does.
    pub is_stateful: bool,
    /// Whether a request may have any number of responses.
    pub is_decoupled: bool,
    /// Whether outputs keep the type and shape that the model gave them, unless the config has a `reshape`.
    pub trusts_outputs: bool,
    /// Empty unless it is one.
    pub ensemble: EnsemblePlan,
    pub batch_inputs: Vec<BatchInputPlan>,
    /// Rising. Requests are padded to each other only if the same bound is the first to hold their lengths.
    pub length_bounds: Vec<usize>,
    /// Whether to compare its first batches with lone runs, and to probe its padding.
    pub tries_batches: bool,
    pub row_probe: RowProbe,
    /// Whether any instance may compute on a GPU.
    pub on_gpu: bool,
    /// Whether a batch may be filled up with copies of a row, once the model is known to keep rows apart.
    pub takes_filler: bool,
    /// For an instance that caches recurring shapes, a batch is filled up to the end of the first range that holds it.
    pub buckets: Vec<RangeInclusive<usize>>,
    /// The only batch size that the model itself takes.
    pub fixed_batch: Option<NonZeroUsize>,
    /// Whether to answer from the response cache.
    pub caches: bool,
    /// What each instance holds while it runs, in their order. Empty if there is no rate limiter.
    pub claims: Vec<Claim>,
    /// Whether its instances run a runtime's code in this process, which makes their hangs the engine's to detect.
    pub is_native: bool,
    /// How long a batch of such an instance may run.
    pub hang_limit: Option<Duration>,
    pub metrics: MetricsPlan,
    /// Opaque here: what the front ends show of this model, kept where every thread can read it.
    pub description: String,
}

/// What follows from the probe that looks for rows that depend on each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RowProbe {
    #[default]
    Off,
    /// The config asks for batching, so a finding is only logged.
    Warns,
    /// Requests share a batch only once their rows have been shown to be independent.
    Decides,
}

/// What is measured besides the usual.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MetricsPlan {
    /// In seconds, rising.
    pub first_response_bounds: Vec<f64>,
    /// Whether to keep the latest requests' times, for quantiles.
    pub keeps_samples: bool,
}

#[derive(Clone, Debug)]
pub struct TensorPlan {
    pub name: Arc<str>,
    pub datatype: DataType,
    /// As callers see it.
    pub dims: Vec<Dim>,
    /// As the model sees it, where that differs.
    pub reshape: Option<Vec<Dim>>,
    /// Its values are a shape, so it has no batch axis. A model with one is never batched.
    pub is_shape: bool,
    /// It passes between the engine and the model, and callers know nothing of it.
    pub is_hidden: bool,
}

#[derive(Clone, Debug)]
pub struct InputPlan {
    pub tensor: TensorPlan,
    pub optional: bool,
    pub stacking: Stacking,
}

/// How the requests of a batch make one tensor.
#[derive(Clone, Debug)]
pub enum Stacking {
    Rows,
    /// Each is first filled up with `element`, to the longest on this axis.
    Padded {
        axis: usize,
        element: Bytes,
    },
    /// All their elements, end to end.
    Ragged,
}

#[derive(Clone, Debug)]
pub struct OutputPlan {
    pub tensor: TensorPlan,
    pub labels: Vec<String>,
    pub division: Division,
}

/// How a batch's tensor is shared among its requests.
#[derive(Clone, Debug)]
pub enum Division {
    Rows,
    /// Each is then cut back on these axes, to the length that its inputs had.
    Trimmed {
        axes: Vec<usize>,
    },
    /// Each takes as many elements as fill its dims, with the free sizes of this input.
    Scattered {
        source: usize,
    },
}

impl Plan {
    pub fn expected_inputs(&self) -> Vec<ExpectedInput<'_>> {
        self.visible_inputs()
            .map(|t| ExpectedInput { name: &t.name, datatype: t.datatype, dims: self.full_dims(t).collect() })
            .collect()
    }

    /// Whether the engine itself needs its tensors' values, and so needs them on the host.
    pub(crate) fn reads_values(&self) -> bool {
        self.caches || self.pads()
    }

    /// Whether a request can run a second time. A model that keeps its sequences' state itself may have moved on.
    pub(crate) fn may_rerun(&self) -> bool {
        !self.is_stateful || self.sequence.as_ref().is_some_and(|sequence| !sequence.states.is_empty())
    }

    pub(crate) fn pads(&self) -> bool {
        self.inputs.iter().any(|input| matches!(input.stacking, Stacking::Padded { .. }))
    }

    pub(crate) fn visible_inputs(&self) -> impl Iterator<Item = &TensorPlan> {
        self.inputs.iter().map(|input| &input.tensor).filter(|tensor| !tensor.is_hidden)
    }

    pub(crate) fn visible_outputs(&self) -> impl Iterator<Item = &TensorPlan> {
        self.outputs.iter().map(|output| &output.tensor).filter(|tensor| !tensor.is_hidden)
    }

    /// With the batch axis, if the tensor has one.
    pub(crate) fn full_dims(&self, tensor: &TensorPlan) -> impl Iterator<Item = Dim> {
        let batch_axes = if tensor.is_shape { 0 } else { self.batch_axes() };
        iter::repeat_n(None, batch_axes).chain(tensor.dims.iter().copied())
    }

    pub(crate) fn batch_axes(&self) -> usize {
        usize::from(self.max_batch_size > 0)
    }

    pub(crate) fn io(&self) -> Io {
        let describe = |t: &TensorPlan, optional| IoTensor { name: t.name.to_string(), datatype: t.datatype, optional };
        Io {
            inputs: self.inputs.iter().map(|input| describe(&input.tensor, input.optional)).collect(),
            outputs: self.outputs.iter().map(|output| describe(&output.tensor, false)).collect(),
            batches: self.max_batch_size > 0,
        }
    }

    /// Restates a shape that fits `from` as `to`. The free sizes carry over in order.
    pub(crate) fn translate(&self, shape: &[usize], from: &[Dim], to: &[Dim]) -> Shape {
        let (batch, item) = shape.split_at(self.batch_axes());
        let mut free = item.iter().zip(from).filter(|(_, dim)| dim.is_none()).map(|(&size, _)| size);
        batch.iter().copied().chain(to.iter().map(|dim| dim.or_else(|| free.next()).unwrap_or(1))).collect()
    }
}

/// Whether `shape` is `dims`, after its batch axes.
pub(crate) fn fits(shape: &[usize], batch_axes: usize, dims: &[Dim]) -> bool {
    let matches = |(&size, dim): (&usize, &Dim)| dim.is_none_or(|fixed| fixed == size);
    shape.len() == batch_axes + dims.len() && shape[batch_axes..].iter().zip(dims).all(matches)
}
