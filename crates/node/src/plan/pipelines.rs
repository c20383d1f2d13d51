//! The parts of a plan for sequences, ensembles and ragged batches. Tensors are named by their place in the plan.

use std::time::Duration;

use napi::bindgen_prelude::BigInt;
use napi_derive::napi;
use nereid_engine::{self as engine, BatchInputKind, SequenceFlag};
use nereid_sched::SequencePolicy;
use nereid_status::Result;

use super::{ConstantTensor, SchedulingPlan, unsigned};

/// How a stateful model batches its sequences. The preferred sizes and the delay are in the `SchedulingPlan`.
#[napi(object, object_to_js = false)]
pub struct SequencePlan<'env> {
    pub slots: u32,
    pub max_idle_microseconds: BigInt,
    pub fixes_rows: bool,
    pub is_iterative: bool,
    pub flags: Vec<SequenceFlagInput<'env>>,
    pub id_input: Option<u32>,
    pub states: Vec<ImplicitStatePlan<'env>>,
}

#[napi(object, object_to_js = false)]
pub struct SequenceFlagInput<'env> {
    #[napi(ts_type = "'START' | 'END' | 'READY'")]
    pub flag: String,
    pub input: u32,
    pub off: ConstantTensor<'env>,
    pub on: ConstantTensor<'env>,
}

#[napi(object, object_to_js = false)]
pub struct ImplicitStatePlan<'env> {
    pub input: u32,
    pub output: u32,
    pub initial: ConstantTensor<'env>,
}

impl SequencePlan<'_> {
    pub(super) fn convert(self, scheduling: &SchedulingPlan, max_batch_size: u32) -> Result<engine::SequencePlan> {
        let batching = scheduling.convert(max_batch_size as usize);
        let flag = |SequenceFlagInput { flag, input, off, on }| {
            let flag = match &*flag {
                "START" => SequenceFlag::Start,
                "END" => SequenceFlag::End,
                _ => SequenceFlag::Ready,
            };
            Ok(engine::SequenceFlagInput { flag, input: input as usize, values: [off.convert()?, on.convert()?] })
        };
        let state = |ImplicitStatePlan { input, output, initial }| {
            let initial =
                initial.convert().map_err(|error| error.about(format!("initial state '{}'", initial.name)))?;
            Ok(engine::ImplicitStatePlan { input: input as usize, output: output as usize, initial })
        };
        Ok(engine::SequencePlan {
            policy: SequencePolicy {
                instances: 0,
                max_sequences: 0,
                slots: self.slots as usize,
                max_batch_size: batching.max_batch_size,
                max_idle: Duration::from_micros(unsigned(&self.max_idle_microseconds)),
                preferred_sizes: batching.preferred_sizes,
                max_delay: batching.max_delay,
            },
            fixes_rows: self.fixes_rows,
            is_iterative: self.is_iterative,
            flags: self.flags.into_iter().map(flag).collect::<Result<_>>()?,
            id_input: self.id_input.map(|input| input as usize),
            states: self.states.into_iter().map(state).collect::<Result<_>>()?,
        })
    }
}

#[napi(object)]
pub struct EnsemblePlan {
    pub steps: Vec<StepPlan>,
    pub outputs: Vec<u32>,
    /// The most requests that each step may have in flight. 0 is no limit.
    pub max_in_flight: u32,
}

#[napi(object)]
pub struct StepPlan {
    pub model: String,
    pub version: Option<String>,
    pub inputs: Vec<(String, u32)>,
    pub outputs: Vec<(String, u32)>,
    pub needed_inputs: Vec<String>,
    pub masked_outputs: Vec<u32>,
    pub is_decoupled: bool,
    pub is_stateful: bool,
}

impl From<EnsemblePlan> for engine::EnsemblePlan {
    fn from(EnsemblePlan { steps, outputs, max_in_flight }: EnsemblePlan) -> Self {
        let widen = |map: Vec<(String, u32)>| map.into_iter().map(|(name, tensor)| (name, tensor as usize)).collect();
        let step =
            |StepPlan { model, version, inputs, outputs, needed_inputs, masked_outputs, is_decoupled, is_stateful }| {
                engine::StepPlan {
                    model,
                    version,
                    inputs: widen(inputs),
                    outputs: widen(outputs),
                    needed_inputs,
                    masked_outputs: masked_outputs.into_iter().map(|tensor| tensor as usize).collect(),
                    is_decoupled,
                    is_stateful,
                }
            };
        Self {
            steps: steps.into_iter().map(step).collect(),
            outputs: outputs.into_iter().map(|tensor| tensor as usize).collect(),
            max_in_flight: Some(max_in_flight as usize).filter(|&limit| limit > 0),
        }
    }
}

#[napi(object)]
pub struct BatchInputPlan {
    pub input: u32,
    pub source: u32,
    /// The kind of batch input, spelled as in the config.
    pub kind: String,
}

impl From<BatchInputPlan> for engine::BatchInputPlan {
    fn from(BatchInputPlan { input, source, kind }: BatchInputPlan) -> Self {
        let kind = match &*kind {
            "BATCH_ACCUMULATED_ELEMENT_COUNT" => BatchInputKind::AccumulatedCount,
            "BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO" => BatchInputKind::AccumulatedCountWithZero,
            "BATCH_MAX_ELEMENT_COUNT_AS_SHAPE" => BatchInputKind::MaxCountAsShape,
            "BATCH_ITEM_SHAPE" => BatchInputKind::ItemShape,
            "BATCH_ITEM_SHAPE_FLATTEN" => BatchInputKind::ItemShapeFlat,
            _ => BatchInputKind::Count,
        };
        Self { input: input as usize, source: source as usize, kind }
    }
}
