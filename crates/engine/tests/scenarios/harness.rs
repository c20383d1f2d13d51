//! An engine with fake models. A tensor has one byte for each row, so a request or a batch reads as a list of bytes.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::time::Duration;

use nereid_backend::{
    BatchStopSignal, BlockingInstance, BlockingModel, ConfiguredTensors, ModelInstances, OpenedModel, RequestHandler,
    RequestTask,
};
use nereid_engine::{
    BackendOrEnsemble, CancelToken, ControlPlane, ControlReplyCallback, Engine, EngineSettings, InputPlan,
    InputStacking, LoadedModelVersion, ModelPlan, OutputPlan, OutputSplitMode, RequestTargetAndOrigin, RequestTrace,
    RequestWithCallbacks, StreamedResponseCallback, TensorPlan,
};
use nereid_sched::BatchPolicy;
use nereid_status::{Error, ErrorCode, Result};
use nereid_tensor::{Bytes, DataType, Tensor};
use nereid_wire::{Request, RequestContext, Response};

/// A time that no test reaches.
pub(crate) const FOREVER: Duration = Duration::from_secs(3600);

/// How long an expected event may take before its test fails.
const EVENT_TIMEOUT: Duration = Duration::from_secs(30);

#[track_caller]
pub(crate) fn next<T>(events: &Receiver<T>) -> T {
    events.recv_timeout(EVENT_TIMEOUT).expect("an expected event did not happen")
}

pub(crate) fn tensor(rows: &[u8]) -> Tensor {
    Tensor::new(DataType::Uint8, &[rows.len(), 1][..], rows.to_vec()).unwrap()
}

fn tensor_plan(name: &str) -> TensorPlan {
    TensorPlan {
        name: name.into(),
        datatype: DataType::Uint8,
        dims: vec![Some(1)],
        reshape: None,
        is_shape: false,
        is_hidden: false,
    }
}

pub(crate) fn input(name: &str) -> InputPlan {
    InputPlan { tensor: tensor_plan(name), optional: false, stacking: InputStacking::Rows }
}

/// A model from `x` to `out`, whose batches have up to `max_batch_size` rows and start without delay.
pub(crate) fn plan(name: &str, max_batch_size: usize) -> ModelPlan {
    ModelPlan {
        name: name.into(),
        version: 1,
        max_batch_size,
        inputs: vec![input("x")],
        outputs: vec![OutputPlan {
            tensor: tensor_plan("out"),
            labels: Vec::new(),
            division: OutputSplitMode::Rows,
            is_per_token: false,
        }],
        policy: BatchPolicy { max_batch_size, ..BatchPolicy::default() },
        ..ModelPlan::default()
    }
}

/// Like [`plan`], but a batch waits until it is full.
pub(crate) fn plan_with_full_batches(name: &str, max_batch_size: usize) -> ModelPlan {
    let mut plan = plan(name, max_batch_size);
    plan.policy.max_delay = FOREVER;
    plan
}

pub(crate) struct Server {
    pub(crate) engine: Arc<Engine>,
    /// The names of the models that the engine has asked to have reloaded.
    pub(crate) reloads: Receiver<String>,
}

impl Server {
    pub(crate) fn new() -> Self {
        Self::with_settings(EngineSettings::default())
    }

    pub(crate) fn with_settings(settings: EngineSettings) -> Self {
        let (report, reloads) = mpsc::channel();
        Self { engine: Engine::new(settings, Arc::new(ReloadRecorder(report)), Arc::new(|_, _| {})).unwrap(), reloads }
    }

    pub(crate) fn load(&self, plan: ModelPlan) -> FakeModel {
        self.load_instances(plan, 1)
    }

    pub(crate) fn load_instances(&self, plan: ModelPlan, count: usize) -> FakeModel {
        let (report, batches) = mpsc::channel();
        self.publish(plan, BackendOrEnsemble::Backend(Box::new(FakeInstances(vec![FakeInstance(report); count]))));
        FakeModel(batches)
    }

    /// Loads a decoupled model, whose tasks the test receives and responds to.
    pub(crate) fn load_decoupled(&self, name: &str) -> Receiver<RequestTask> {
        let (report, tasks) = mpsc::channel();
        let plan = ModelPlan { is_decoupled: true, ..plan(name, 1) };
        self.publish(plan, BackendOrEnsemble::Backend(Box::new(FakeHandler(report))));
        tasks
    }

    pub(crate) fn load_ensemble(&self, plan: ModelPlan) {
        self.publish(plan, BackendOrEnsemble::Ensemble(Arc::downgrade(&self.engine)));
    }

    fn publish(&self, plan: ModelPlan, source: BackendOrEnsemble) {
        let name = plan.name.to_string();
        let model = self.engine.start_model(plan, source, Vec::new()).unwrap();
        self.engine.catalog.publish(name, vec![Arc::new(model)], None).unwrap();
    }

    pub(crate) fn model(&self, name: &str) -> Arc<LoadedModelVersion> {
        self.engine.catalog.find(name, None).unwrap()
    }

    /// Sends a request, which has been queued or rejected when this returns.
    pub(crate) fn send(&self, model: &str, rows: &[u8]) -> Client {
        self.send_with(model, rows, RequestContext::default())
    }

    pub(crate) fn send_with(&self, model: &str, rows: &[u8], context: RequestContext) -> Client {
        let (report_outcome, outcome) = mpsc::channel();
        let (report_streamed, streamed) = mpsc::channel();
        let request = Request { context, inputs: vec![("x".into(), tensor(rows))], ..Request::default() };
        let sink: StreamedResponseCallback = Box::new(move |response, _| drop(report_streamed.send(rows_of(response))));
        let reply = Box::new(move |outcome: Result<Response>| drop(report_outcome.send(outcome.map(rows_of))));
        let target = RequestTargetAndOrigin { model: model.into(), protocol: "test", ..Default::default() };
        let cancel_token =
            self.engine.infer(target, RequestWithCallbacks { request, response_sink: Some(sink), reply });
        Client { cancel_token, outcome, streamed }
    }
}

fn rows_of(response: Response) -> Vec<u8> {
    response.outputs.iter().flat_map(|(_, tensor)| tensor.data().to_vec()).collect()
}

/// The sender of one request.
pub(crate) struct Client {
    cancel_token: CancelToken,
    outcome: Receiver<Result<Vec<u8>>>,
    pub(crate) streamed: Receiver<Vec<u8>>,
}

impl Client {
    pub(crate) fn cancel(&self) {
        self.cancel_token.cancel();
    }

    #[track_caller]
    pub(crate) fn response(self) -> Vec<u8> {
        next(&self.outcome).unwrap()
    }

    #[track_caller]
    pub(crate) fn expect_error(self, code: ErrorCode, text: &str) {
        let error = next(&self.outcome).unwrap_err();
        assert!(error.code == code && error.to_string().contains(text), "{:?}: {error}", error.code);
    }

    #[track_caller]
    pub(crate) fn expect_no_reply_yet(&self) {
        assert!(matches!(self.outcome.try_recv(), Err(TryRecvError::Empty)));
    }
}

/// The batches that a model's instances have started.
pub(crate) struct FakeModel(Receiver<StalledBatch>);

impl FakeModel {
    #[track_caller]
    pub(crate) fn next_batch(&self) -> StalledBatch {
        next(&self.0)
    }

    /// Waits for the next batch, and checks the rows of its first input.
    #[track_caller]
    pub(crate) fn expect_batch(&self, rows: &[u8]) -> StalledBatch {
        let batch = self.next_batch();
        assert_eq!(batch.inputs[0], rows);
        batch
    }

    /// Waits until the instances are dropped, and checks that they started no further batch.
    #[track_caller]
    pub(crate) fn expect_unloaded(&self) {
        assert!(matches!(self.0.recv_timeout(EVENT_TIMEOUT), Err(RecvTimeoutError::Disconnected)));
    }
}

/// A batch that blocks its instance's thread until the test ends it. It ignores requests to stop.
pub(crate) struct StalledBatch {
    pub(crate) inputs: Vec<Vec<u8>>,
    stop: BatchStopSignal,
    result: Sender<Result<Vec<u8>>>,
}

impl StalledBatch {
    pub(crate) fn finish(self, rows: &[u8]) {
        self.result.send(Ok(rows.to_vec())).unwrap();
    }

    /// Finishes with the first input as the output.
    pub(crate) fn echo(self) {
        let rows = self.inputs[0].clone();
        self.finish(&rows);
    }

    pub(crate) fn fail(self, problem: &str) {
        self.result.send(Err(Error::internal(problem))).unwrap();
    }

    #[track_caller]
    pub(crate) fn expect_stop_request(&self) {
        let (report, requested) = mpsc::channel();
        self.stop.on_request(Box::new(move || report.send(()).unwrap_or_default()));
        next(&requested);
    }
}

#[derive(Clone)]
struct FakeInstance(Sender<StalledBatch>);

impl BlockingModel for FakeInstance {
    fn execute(&mut self, inputs: &[Option<Tensor>], wanted: &[bool]) -> Result<Vec<Option<Tensor>>> {
        self.execute_until(inputs, wanted, &BatchStopSignal::default())
    }

    fn execute_until(
        &mut self,
        inputs: &[Option<Tensor>],
        _: &[bool],
        stop: &BatchStopSignal,
    ) -> Result<Vec<Option<Tensor>>> {
        let (result, ended) = mpsc::channel();
        let inputs = inputs.iter().flatten().map(|tensor| tensor.data().to_vec()).collect();
        drop(self.0.send(StalledBatch { inputs, stop: stop.clone(), result }));
        let rows = ended.recv().map_err(|_| Error::internal("the test dropped the batch"))??;
        Ok(vec![Some(tensor(&rows))])
    }
}

struct FakeInstances(Vec<FakeInstance>);

impl OpenedModel for FakeInstances {
    fn instantiate(self: Box<Self>, _: &ConfiguredTensors) -> Result<ModelInstances> {
        Ok(ModelInstances::Batches(
            self.0.into_iter().map(|instance| Box::new(BlockingInstance(instance)) as _).collect(),
        ))
    }
}

struct FakeHandler(Sender<RequestTask>);

impl OpenedModel for FakeHandler {
    fn instantiate(self: Box<Self>, _: &ConfiguredTensors) -> Result<ModelInstances> {
        Ok(ModelInstances::Requests(vec![self]))
    }
}

impl RequestHandler for FakeHandler {
    fn handle(&mut self, tasks: Vec<RequestTask>) {
        tasks.into_iter().for_each(|task| drop(self.0.send(task)));
    }
}

/// A control plane that only records which models it is asked to reload.
struct ReloadRecorder(Sender<String>);

impl ControlPlane for ReloadRecorder {
    fn ask_with(&self, method: &str, _: String, _: Vec<(String, Bytes)>, _: ControlReplyCallback) {
        unreachable!("no scenario calls {method}");
    }

    fn load_on_demand(&self, model: &str, _: ControlReplyCallback) {
        unreachable!("no scenario loads {model} on demand");
    }

    fn replace_hung(&self, model: &str) {
        drop(self.0.send(model.into()));
    }

    fn record(&self, _: RequestTrace) {}
}
