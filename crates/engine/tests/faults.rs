//! Real threads against a backend that fails, panics or drops rows on demand. Whatever the interleaving, each request
//! gets one outcome, and a faulty one harms no other.
#![allow(clippy::unwrap_used)]

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use nereid_backend::{
    Batch, BatchResultSender, BlockingInstance, BlockingModel, ConfiguredTensors, Instance, LogCallback,
    ModelInstances, OpenedModel, ShapePreference,
};
use nereid_engine::{
    BackendOrEnsemble, CallerContext, EngineSettings, EngineShared, InputPlan, InputStacking, LoadedModelVersion,
    ModelPlan, OutputPlan, OutputSplitMode, RowProbeMode, TensorPlan,
};
use nereid_sched::{BatchPolicy, ResourceAmount, ResourceClaim, ResourceKey};
use nereid_status::{Error, ErrorCode, Result};
use nereid_tensor::{DataType, Tensor};
use nereid_wire::Request;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// How the model treats a row. It is the first of the row's two bytes, and the second names its caller.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Row {
    Valid,
    Fails,
    Panics,
    /// The model returns no row for it.
    Vanishes,
}

struct Faulty;

impl BlockingModel for Faulty {
    fn execute(&mut self, inputs: &[Option<Tensor>], _: &[bool]) -> Result<Vec<Option<Tensor>>> {
        let rows = inputs[0].as_ref().unwrap().data().chunks(2);
        let holds = |kind: Row| rows.clone().any(|row| row[0] == kind as u8);
        if holds(Row::Panics) {
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new("a bad row"));
        }
        if holds(Row::Fails) {
            return Err(Error::internal("a bad row"));
        }
        let kept: Vec<u8> = rows.filter(|row| row[0] != Row::Vanishes as u8).flatten().copied().collect();
        Ok(vec![Some(Tensor::new(DataType::Uint8, &[kept.len() / 2, 2][..], kept)?)])
    }
}

/// An instance that takes several batches at once, and runs them on a thread of its own, as a GPU does.
struct Pipelined(mpsc::Sender<(Batch, BatchResultSender)>);

impl Pipelined {
    fn start() -> Self {
        let (sender, batches) = mpsc::channel();
        thread::spawn(move || {
            batches.iter().for_each(|(batch, completion)| BlockingInstance(Faulty).submit(batch, completion))
        });
        Self(sender)
    }
}

impl Instance for Pipelined {
    fn depth(&self) -> usize {
        3
    }

    fn shape_cache(&self) -> ShapePreference {
        ShapePreference::Recurring
    }

    fn submit(&mut self, batch: Batch, completion: BatchResultSender) {
        self.0.send((batch, completion)).unwrap();
    }
}

/// For each instance, whether it is [`Pipelined`].
struct FaultyModel(Vec<bool>);

impl OpenedModel for FaultyModel {
    fn instantiate(self: Box<Self>, _: &ConfiguredTensors) -> Result<ModelInstances> {
        Ok(ModelInstances::Batches(
            self.0
                .iter()
                .map(|&pipelined| {
                    if pipelined { Box::new(Pipelined::start()) as _ } else { Box::new(BlockingInstance(Faulty)) as _ }
                })
                .collect(),
        ))
    }
}

fn start(instances: Vec<bool>, preserve_ordering: bool, is_limited: bool) -> LoadedModelVersion {
    let needs = vec![ResourceAmount { resource: ResourceKey { name: "one".into(), gpu: None }, count: 1 }];
    let tensor = TensorPlan {
        name: "x".into(),
        datatype: DataType::Uint8,
        dims: vec![Some(2)],
        reshape: None,
        is_shape: false,
        is_hidden: false,
    };
    let plan = ModelPlan {
        name: "faulty".into(),
        version: 1,
        max_batch_size: 8,
        inputs: vec![InputPlan { tensor: tensor.clone(), optional: false, stacking: InputStacking::Rows }],
        outputs: vec![OutputPlan { tensor, labels: Vec::new(), division: OutputSplitMode::Rows, is_per_token: false }],
        // Longer than the test, so that batches are full until `close` sends the rest.
        policy: BatchPolicy { max_batch_size: 8, max_delay: Duration::from_secs(3600), ..BatchPolicy::default() },
        preserve_ordering,
        tries_batches: true,
        row_probe: RowProbeMode::Warns,
        takes_filler: true,
        buckets: vec![1..=2, 3..=4, 5..=8],
        claims: vec![ResourceClaim { needs, priority: 1 }; if is_limited { instances.len() } else { 0 }],
        ..ModelPlan::default()
    };
    let log: LogCallback = Arc::new(|_, _| {});
    LoadedModelVersion::start(
        plan,
        BackendOrEnsemble::Backend(Box::new(FaultyModel(instances))),
        Vec::new(),
        &EngineShared::new(&EngineSettings::default(), log).unwrap(),
        None,
    )
    .unwrap()
}

fn caller() -> impl Strategy<Value = (Row, usize, bool)> {
    let row =
        prop_oneof![30 => Just(Row::Valid), 2 => Just(Row::Fails), 2 => Just(Row::Panics), 1 => Just(Row::Vanishes)];
    (row, 1..=3usize, proptest::bool::weighted(0.1))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_faulty_request_harms_no_other(
        callers in proptest::collection::vec(caller(), 1..80),
        instances in proptest::collection::vec(any::<bool>(), 1..4),
        ordered: bool,
        is_limited: bool,
    ) {
        let model = start(instances, ordered, is_limited);
        let (report, outcomes) = mpsc::channel();
        let data = |id: usize| [callers[id].0 as u8, id as u8].repeat(callers[id].1);
        for (id, &(_, rows, cancels)) in callers.iter().enumerate() {
            let inputs = vec![("x".into(), Tensor::new(DataType::Uint8, &[rows, 2][..], data(id)).unwrap())];
            let report = report.clone();
            let caller = CallerContext::new(move |outcome| report.send((id, outcome)).unwrap());
            let cancel_token = caller.cancel_token.clone();
            model.submit(Request { inputs, ..Request::default() }, caller);
            if cancels {
                cancel_token.cancel();
            }
        }
        model.close();

        let mut all = Vec::new();
let mut ran = Vec::new();
        for (id, outcome) in outcomes.try_iter() {
            all.push(id);
            let (row, _, cancels) = callers[id];
            match outcome {
                Err(error) if error.code == ErrorCode::Cancelled => {
                    prop_assert!(cancels);
                    continue;
                }
                Err(error) => prop_assert!(matches!(row, Row::Fails | Row::Panics), "{row:?}: {error}"),
                Ok(response) if row == Row::Vanishes => prop_assert_eq!(response.outputs[0].1.shape(), [0, 2]),
                Ok(response) => prop_assert_eq!((row, response.outputs[0].1.data().to_vec()), (Row::Valid, data(id))),
            }
            ran.push(id);
        }
        let stats = model.stats();
        prop_assert_eq!(stats.success.count + stats.faults.iter().sum::<u64>(), callers.len() as u64);
        prop_assert!(!ordered || ran.is_sorted());
        all.sort_unstable();
        prop_assert_eq!(all, (0..callers.len()).collect::<Vec<_>>());
    }
}
