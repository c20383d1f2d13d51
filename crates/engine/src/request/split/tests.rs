//! Seeded texts through the scheduler, splitting, batching and joining, on a simulated clock.

use std::sync::mpsc;

use nereid_sched::{BatchPolicy, BatchPoll};
use nereid_tensor::DataType;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::execution::batch::{assemble, divide, respond};
use crate::request::validate::validate;
use crate::scheduling::scheduler::BatchScheduler;
use crate::{CallerContext, InputPlan, InputStacking, OutputSplitMode, TensorPlan, TokenInputIndices};

/// A model whose one output is its input `ids`.
fn echo_plan(max_batch_size: usize, max_work: usize) -> ModelPlan {
    let tensor = |name: &str| TensorPlan {
        name: name.into(),
        datatype: DataType::Uint32,
        dims: vec![None],
        reshape: None,
        is_shape: false,
        is_hidden: false,
    };
    let stacking = InputStacking::Padded { axis: 1, element: vec![0; 4].into() };
    let input = |name| InputPlan { tensor: tensor(name), optional: false, stacking: stacking.clone() };
    let division = OutputSplitMode::Trimmed { axes: vec![1] };
    ModelPlan {
        max_batch_size,
        splits: true,
        inputs: vec![input("ids"), input("mask")],
        outputs: vec![OutputPlan { tensor: tensor("echo"), labels: Vec::new(), division, is_per_token: true }],
        policy: BatchPolicy { max_batch_size, max_work: Some(max_work), ..BatchPolicy::default() },
        length_bounds: vec![4, 8, 16],
        tokens: Some(TokenInputIndices { inputs: vec![0, 1], mask: 1 }),
        ..ModelPlan::default()
    }
}

/// Texts of the given lengths, padded with zeros. Each token names its caller, its row and its position.
fn padded_ids(caller: usize, lengths: &[usize]) -> Tensor {
    let longest = lengths.iter().max().unwrap() + caller % 3;
    let id = |row: usize, at: usize| if at < lengths[row] { 1 + at + 100 * row + 10_000 * caller } else { 0 };
    let ids = (0..lengths.len()).flat_map(|row| (0..longest).map(move |at| id(row, at) as u32));
    Tensor::new(DataType::Uint32, &[lengths.len(), longest][..], ids.flat_map(u32::to_le_bytes).collect::<Vec<_>>())
        .unwrap()
}

fn job(plan: &ModelPlan, ids: Tensor, now: Instant) -> InferenceJob {
    let mask = ids.map_naturals(|id| id.min(1)).unwrap();
    let mut request = validate(plan, vec![("ids".into(), ids), ("mask".into(), mask)], &[]).unwrap();
    request.outputs[0].ignores_padding = true;
    InferenceJob::new(request, CallerContext::new(drop), now)
}

/// Runs a batch of parts, checks it against the limits, and replies to them.
fn run(plan: &ModelPlan, parts: Vec<InferenceJob>) {
    let requests: Vec<_> = parts.iter().map(|part| &part.request).collect();
    let ids = assemble(plan, &requests, 0).inputs.swap_remove(0).unwrap().into_tensor().unwrap();
    let rows = ids.shape()[0];
    assert!(rows == 1 || (rows <= plan.max_batch_size && Some(ids.element_count()) <= plan.policy.max_work));
    let shares = divide(plan, &requests, 0, &vec![Some(ids)]).unwrap();
    for (part, share) in parts.into_iter().zip(shares) {
        part.caller.reply(respond(plan, &part.request, share));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200, rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn each_caller_gets_its_own_rows_in_order(
        callers in prop::collection::vec((0..4_u64, prop::collection::vec(1..24_usize, 1..30)), 1..12),
        max_rows in 2..12_usize,
        max_work in 1..150_usize,
        max_padding in 0..20_usize,
        batch_times in prop::collection::vec(1..6_u64, 1..4),
    ) {
        let plan = Arc::new(echo_plan(max_rows, max_work));
        let mut scheduler = BatchScheduler::new(Arc::clone(&plan), batch_times.len(), 0);
        let (report, answers) = mpsc::channel();
        let start = Instant::now();
        // Each instance has its own speed, so that parts end out of order.
        let mut running: Vec<Option<(u64, Vec<InferenceJob>)>> = batch_times.iter().map(|_| None).collect();
        for tick in 0.. {
            let now = start + Duration::from_millis(tick);
            for (caller, (_, lengths)) in callers.iter().enumerate().filter(|(_, (at, _))| *at == tick) {
                prop_assert!(scheduler.push(now, job(&plan, padded_ids(caller, lengths), now)).is_ok());
            }
            for (instance, batch) in running.iter_mut().enumerate() {
                if let Some((_, parts)) = batch.take_if(|(end, _)| *end == tick) {
                    run(&plan, parts);
                }
                while batch.is_none() && let BatchPoll::Run(jobs) = scheduler.poll(now, instance, false) {
                    let (parts, wholes): (Vec<_>, Vec<_>) = jobs.into_iter().partition(|job| job.request.is_part());
                    for whole in wholes {
                        let lengths = whole.request.unpadded_tokens(&plan).unwrap();
                        let groups = partition(&lengths, RequestPartLimits { max_rows, max_work, max_padding });
                        let report = report.clone();
                        let on_joined = move |whole: InferenceJob, joined: Result<JoinedOutputs, _>| {
                            drop(report.send((whole.request.inputs[0].clone(), joined.ok().map(|it| it.outputs))));
                        };
                        scheduler.push_parts(split(&plan, whole, groups, &UnreadResponseBudget::new(usize::MAX), on_joined));
                    }
                    *batch = (!parts.is_empty()).then_some((tick + batch_times[instance], parts));
                }
            }
            if tick >= 4 && running.iter().all(Option::is_none) {
                break;
            }
        }
        let answers: Vec<_> = answers.try_iter().collect();
        prop_assert_eq!(answers.len(), callers.len());
        for (sent, received) in answers {
            prop_assert_eq!(received, Some(vec![sent]));
        }
    }
}
