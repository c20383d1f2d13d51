//! Seeded traffic through admission, the batcher, assembly and division, on a simulated clock.

use std::time::{Duration, Instant};

use nereid_sched::{BatchPolicy, BatchPoll, DynamicBatcher, RequestBatchingInfo};
use nereid_tensor::{DataType, push_string};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::OutputPlan;
use crate::request::validate::validate;

const TENSORS: [(&str, DataType); 2] = [("numbers", DataType::Uint32), ("texts", DataType::Bytes)];

#[derive(Clone, Debug)]
struct GeneratedRequest {
    gap: Duration,
    rows: usize,
    width: usize,
    sends_texts: bool,
    priority: u64,
}

impl GeneratedRequest {
    /// Every element names the caller and its own position, and the texts differ in length.
    fn tensors(&self, id: usize) -> Vec<(String, Tensor)> {
        let values = || (0..self.rows * self.width).map(|position| (id * 1000 + position) as u32);
        let mut texts = Vec::new();
        values().for_each(|value| push_string(&mut texts, value.to_string().as_bytes()).unwrap());
        let contents = [values().flat_map(u32::to_le_bytes).collect(), texts];
        let tensor = |((name, datatype), data): ((&str, _), Vec<u8>)| {
            (name.into(), Tensor::new(datatype, &[self.rows, self.width][..], data).unwrap())
        };
        TENSORS.into_iter().zip(contents).map(tensor).take(1 + usize::from(self.sends_texts)).collect()
    }
}

#[derive(Clone, Copy, Debug)]
enum StackingKind {
    Rows,
    Padded,
    Ragged,
}

fn echo_plan(policy: BatchPolicy, layout: StackingKind) -> ModelPlan {
    let tensors = TENSORS.map(|(name, datatype)| TensorPlan {
        name: name.into(),
        datatype,
        dims: vec![None],
        reshape: None,
        is_shape: false,
        is_hidden: false,
    });
    let input = |tensor: TensorPlan| {
        let stacking = match layout {
            StackingKind::Rows => InputStacking::Rows,
            StackingKind::Padded => InputStacking::Padded { axis: 1, element: vec![0; 4].into() },
            StackingKind::Ragged => InputStacking::Ragged,
        };
        InputPlan { optional: tensor.datatype == DataType::Bytes, tensor, stacking }
    };
    let output = |source: usize| {
        let division = match layout {
            StackingKind::Rows => OutputSplitMode::Rows,
            StackingKind::Padded => OutputSplitMode::Trimmed { axes: vec![1] },
            StackingKind::Ragged => OutputSplitMode::Scattered { source },
        };
        OutputPlan { tensor: tensors[source].clone(), labels: Vec::new(), division, is_per_token: false }
    };
    ModelPlan {
        name: "echo".into(),
        version: 1,
        max_batch_size: policy.max_batch_size,
        inputs: tensors.clone().map(input).into(),
        outputs: [0, 1].map(output).into(),
        length_bounds: vec![1],
        policy,
        ..ModelPlan::default()
    }
}

/// Runs the batch on a model that returns its inputs, and gives each caller's answer.
fn run(plan: &ModelPlan, jobs: &[(usize, ValidRequest)]) -> Vec<(usize, Vec<(String, Tensor)>)> {
    let requests: Vec<_> = jobs.iter().map(|(_, request)| request).collect();
    let batch = assemble(plan, &requests, 0);
    let outputs = batch.inputs.into_iter().map(|input| input.map(|input| input.into_tensor().unwrap())).collect();
    let answer = |((id, request), share): (&(usize, ValidRequest), _)| {
        let outputs = respond(plan, request, share).unwrap().outputs;
        (*id, outputs.into_iter().map(|(name, tensor)| (name.to_string(), tensor)).collect())
    };
    jobs.iter().zip(divide(plan, &requests, 0, &outputs).unwrap()).map(answer).collect()
}

fn caller() -> impl Strategy<Value = GeneratedRequest> {
    (0..4u64, 1..=4usize, 0..5usize, any::<bool>(), 0..3u64).prop_map(|(gap, rows, width, sends_texts, priority)| {
        GeneratedRequest { gap: Duration::from_millis(gap), rows, width, sends_texts, priority }
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_caller_gets_exactly_its_own_rows(
        callers in proptest::collection::vec(caller(), 1..60),
        max_batch_size in 4..16usize,
        delay in 0..20u64,
        batch_takes in 0..10u64,
        layout in prop_oneof![Just(StackingKind::Rows), Just(StackingKind::Padded), Just(StackingKind::Ragged)],
    ) {
        let max_delay = Duration::from_millis(delay);
        let plan = echo_plan(BatchPolicy { max_batch_size, max_delay, priority_levels: 2, default_level: 2, ..BatchPolicy::default() }, layout);
        let mut batcher = DynamicBatcher::new(plan.policy.clone());
        let mut now = Instant::now();
        let mut free_at = now;
        let mut answers = Vec::new();
        for (id, caller) in callers.iter().enumerate() {
            now += caller.gap;
            let request = validate(&plan, caller.tensors(id), &[]).unwrap();
            let offer = RequestBatchingInfo { key: request.shape_key(&plan), rows: request.rows, row_size: 1, is_divisible: false, priority: caller.priority, timeout: None };
            prop_assert!(batcher.push(now, offer, (id, request)).is_ok());
            if now >= free_at && let BatchPoll::Run(jobs) = batcher.poll(now) {
                answers.extend(run(&plan, &jobs));
                free_at = now + Duration::from_millis(batch_takes);
            }
        }
        while let BatchPoll::Run(jobs) = batcher.poll(now + max_delay) {
            answers.extend(run(&plan, &jobs));
        }

        answers.sort_by_key(|&(id, _)| id);
        let expected: Vec<_> = callers.iter().enumerate().map(|(id, caller)| (id, caller.tensors(id))).collect();
        prop_assert_eq!(answers, expected);
    }
}
