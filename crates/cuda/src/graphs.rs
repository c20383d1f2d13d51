//! CUDA graphs without configuration. A small batch is bound by launching its kernels, and a graph launches them all
//! at once.
//!
//! A shape that recurs is captured, and its graph is checked against an eager run (one with no graph) of the same
//! batch. That proves it for that input alone, which a graph with a stale address or a cached output would pass. It is
//! trusted once it has also matched on a different input: the next batch that differs, or, if the input repeats, a
//! perturbed copy of it.

mod budget;
mod capture_input;
mod replay;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nereid_backend::LogSeverity;
use nereid_status::{Result, contain_panic};
use nereid_tensor::{Shape, show_shape};

use self::budget::GraphMemoryBudget;
use self::capture_input::CaptureInputCopy;
pub use self::replay::GraphWithOutputBuffers;
use self::replay::ReplayableGraph;
use crate::capture_gate::try_capture;
use crate::{BatchLaunchArguments, GpuModel, HostOrDeviceTensor, InstanceGpuResources, pause_captures};

/// The eager runs of a shape before it is captured. Runtimes tune and recompile during these, which must not be
/// recorded.
const RUNS_BEFORE_CAPTURE: usize = 3;
/// Capturing stops after this many failures in a row. One proves nothing, since another thread can invalidate a capture
/// or leave it no memory.
const MAX_FAILURES: usize = 3;
/// The most shapes whose runs are counted, so that shapes which never recur take bounded memory.
const MAX_SHAPES: usize = 4096;
/// How long a warm-up waits for other models' loads, so that a `graph_spec` is captured before the model serves.
const WARMUP_CAPTURE_TIMEOUT: Duration = Duration::from_secs(10);

/// A model whose launches can be recorded as CUDA graphs.
pub trait CapturableModel: GpuModel {
    /// The reason why this model cannot use CUDA graphs, if one is known before any capture.
    fn obstacle(&self) -> Option<String>;

    /// Records a launch with [`GraphWithOutputBuffers::capture`]. The inputs keep their addresses for the life
    /// of the recording. The instance's graphs run one at a time, and outputs are copied out at
    /// once, so they may share memory.
    fn record(&mut self, launch: &BatchLaunchArguments) -> Result<GraphWithOutputBuffers>;

    /// The device memory that the model's recordings share, including what dropped and failed ones have left allocated.
    fn shared_bytes(&self) -> Result<usize> {
        Ok(0)
    }

    /// Returns the shared memory to the driver. It is called once all recordings are dropped, while no thread captures.
    fn release_shared(&mut self) {}
}

/// What a launch must match to replay a graph: the input shapes and the wanted outputs.
#[derive(Clone, PartialEq, Eq, Hash)]
struct GraphShapeKey {
    shapes: Vec<Option<Shape>>,
    wanted: Vec<bool>,
    input_bytes: usize,
}

impl GraphShapeKey {
    fn of(launch: &BatchLaunchArguments) -> Self {
        Self {
            shapes: launch.inputs.iter().map(|input| input.as_ref().map(|input| input.shape().into())).collect(),
            wanted: launch.wanted.into(),
            input_bytes: launch.sources.iter().flatten().map(|input| input.byte_size()).sum(),
        }
    }
}

/// A captured graph, and how far it has been verified.
struct GraphWithVerification {
    replay: ReplayableGraph,
    /// The only input that the graph has been verified on. `None` once it has matched on a second, and is trusted.
    verified_only_for: Option<CaptureInputCopy>,
}

/// Wraps a model, to capture CUDA graphs of its recurring shapes and replay them.
pub(crate) struct GraphCachingModel<K> {
    /// The graphs by shape. Declared before `model`, so that they are dropped first.
    captured: HashMap<GraphShapeKey, GraphWithVerification>,
    /// The number of eager runs of each shape that has no graph yet.
    runs: HashMap<GraphShapeKey, usize>,
    budget: GraphMemoryBudget,
    may_capture: bool,
    /// Captures that have failed in a row.
    failures: usize,
    /// How long a warm-up may wait to capture. It becomes zero after one timeout, since building a TensorRT engine can
    /// pause captures for minutes.
    warmup_timeout: Duration,
    /// Whether the instance has graphs, or is likely to capture some. The pipeline reads it from another thread.
    has_graphs: Arc<AtomicBool>,
    model: K,
}

impl<K: CapturableModel> GraphCachingModel<K> {
    pub(crate) fn new(resources: &InstanceGpuResources, model: K, has_graphs: Arc<AtomicBool>) -> Self {
        let may_capture = resources.options.graph_bytes > 0;
        let obstacle = may_capture.then(|| model.obstacle()).flatten();
        has_graphs.store(may_capture, Relaxed);
        let budget = GraphMemoryBudget::new(resources.options.graph_bytes);
        let mut graphs = Self {
            captured: HashMap::new(),
            runs: HashMap::new(),
            budget,
            may_capture,
            failures: 0,
            warmup_timeout: WARMUP_CAPTURE_TIMEOUT,
            has_graphs,
            model,
        };
        if let Some(obstacle) = obstacle {
            graphs.stop_capturing(resources, &obstacle);
        }
        graphs
    }

    fn stop_capturing(&mut self, resources: &InstanceGpuResources, cause: &str) {
        self.may_capture = false;
        self.runs = HashMap::new();
        self.has_graphs.store(!self.captured.is_empty(), Relaxed);
        let which = if self.captured.is_empty() { "runs" } else { "runs further shapes" };
        (resources.options.no_graphs)(&format!("{which} without CUDA graphs: {cause}"));
    }

    fn refuse(&mut self, resources: &InstanceGpuResources, key: &GraphShapeKey) {
        self.budget.refuse(key);
        self.has_graphs.store(self.budget.has_fitted_any(), Relaxed);
        let limit = resources.options.graph_bytes;
        (resources.options.no_graphs)(&format!(
            "runs further shapes without CUDA graphs: they would take more than the {limit} bytes of \
             nereid.cuda_graph_bytes"
        ));
    }

    fn drop_graphs(&mut self, resources: &InstanceGpuResources) {
        resources.synchronize_all();
        let _pause = pause_captures();
        self.captured.clear();
        self.model.release_shared();
    }

    /// Counts an eager run, and returns whether its shape should now be captured.
    fn is_due(&mut self, key: &GraphShapeKey) -> bool {
        if !self.may_capture || !self.budget.admits(key) {
            return false;
        }
        if self.runs.len() >= MAX_SHAPES {
            self.runs.clear();
        }
        let runs = self.runs.entry(key.clone()).or_default();
        *runs += 1;
        *runs > RUNS_BEFORE_CAPTURE
    }

    /// Whether the graphs' memory, plus `more` bytes, is within the budget.
    fn fits(&self, more: usize) -> bool {
        let own: usize =
            self.captured.iter().map(|(key, graph)| GraphMemoryBudget::cost(key) + graph.replay.kept_bytes()).sum();
        self.model.shared_bytes().is_ok_and(|shared| self.budget.holds(own + shared + more))
    }

    /// Captures a graph of `launch`. `None` if captures are paused or busy, or it fails, or it takes too much memory.
    fn capture(&mut self, launch: &BatchLaunchArguments, key: &GraphShapeKey) -> Option<ReplayableGraph> {
        let resources = launch.resources;
        let timeout = if launch.is_warmup { self.warmup_timeout } else { Duration::ZERO };
        let recorded = try_capture(timeout, || {
            self.fits(GraphMemoryBudget::cost(key))
                .then(|| contain_panic(|| ReplayableGraph::record(&mut self.model, launch)))
        });
        if recorded.is_none() && !timeout.is_zero() {
            self.warmup_timeout = Duration::ZERO;
            (resources.options.log)(
                LogSeverity::Info,
                "captures its CUDA graphs once it serves, since another model is loading",
            );
        }
        match recorded? {
            Some(Ok(replay)) if self.fits(GraphMemoryBudget::cost(key) + replay.kept_bytes()) => {
                self.failures = 0;
                self.budget.accept(key);
                self.has_graphs.store(true, Relaxed);
                return Some(replay);
            }
            Some(Err(error)) if self.fits(0) => {
                self.runs.remove(key);
                self.failures += 1;
                if self.failures == MAX_FAILURES {
                    let cause = error.message.lines().next().unwrap_or_default();
                    self.stop_capturing(resources, &format!("its capture failed: {cause}"));
                }
            }
            too_large => {
                resources.synchronize_all();
                let _pause = pause_captures();
                drop(too_large);
                self.refuse(resources, key);
            }
        }
        // Shared memory can only be freed all at once. The graphs that did fit are captured again as their shapes
        // recur.
        if self.captured.is_empty() || !self.fits(0) {
            self.drop_graphs(resources);
        }
        None
    }

    /// Keeps the graph if its outputs for `launch` match the `eager` ones. Otherwise it drops all of the instance's
    /// graphs, and stops capturing.
    fn check(
        &mut self,
        graph: GraphWithVerification,
        launch: &BatchLaunchArguments,
        eager: &[Option<HostOrDeviceTensor>],
    ) {
        let resources = launch.resources;
        let matches = graph.replay.matches(launch, eager);
        let step = if graph.verified_only_for.is_some() { "captured" } else { "trusts" };
        self.captured.insert(GraphShapeKey::of(launch), graph);
        let cause = match matches {
            Ok(true) => {
                let shapes: Vec<_> = launch.inputs.iter().flatten().map(|input| show_shape(input.shape())).collect();
                return (resources.options.log)(
                    LogSeverity::Verbose,
                    &format!("{step} a CUDA graph for {}", shapes.join(", ")),
                );
            }
            Ok(false) => "a graph's answer differed from the plain run's".into(),
            Err(error) => error.message,
        };
        self.drop_graphs(resources);
        self.stop_capturing(resources, &cause);
    }

    /// Runs the model with no graph, and checks the shape's graph against that run, capturing it first if that is due.
    /// It returns the eager outputs, whatever becomes of the graph.
    fn run_eagerly(
        &mut self,
        launch: &BatchLaunchArguments,
        key: &GraphShapeKey,
    ) -> Result<Vec<Option<HostOrDeviceTensor>>> {
        let outputs = self.model.launch(launch)?;
        if let Some(graph) = self.captured.remove(key) {
            self.check(GraphWithVerification { verified_only_for: None, ..graph }, launch, &outputs);
        } else if self.is_due(key)
            && let Some(replay) = self.capture(launch, key)
            && let Ok(input) = CaptureInputCopy::keep(launch)
        {
            self.check(GraphWithVerification { replay, verified_only_for: Some(input) }, launch, &outputs);
        }
        Ok(outputs)
    }
}

impl<K: CapturableModel> GpuModel for GraphCachingModel<K> {
    fn launch(&mut self, launch: &BatchLaunchArguments) -> Result<Vec<Option<HostOrDeviceTensor>>> {
        if !self.may_capture && self.captured.is_empty() {
            return self.model.launch(launch);
        }
        let key = GraphShapeKey::of(launch);
        if let Some(first) = self.captured.get_mut(&key).and_then(|graph| graph.verified_only_for.as_mut()) {
            if !first.is_repeated_by(launch)? {
                return self.run_eagerly(launch, &key);
            }
            // A load generator repeats one input, and comparing every batch with that would slow the replays. So the
            // graph is verified on a perturbed copy.
            if let Some(perturbed) = first.perturb_once() {
                // If the model refuses the perturbed input, the graph stays valid for its first input only.
                let _ = perturbed.launch(launch, |probe| self.run_eagerly(probe, &key));
            }
        }
        match self.captured.get(&key) {
            Some(graph) => graph.replay.run(launch),
            None => self.run_eagerly(launch, &key),
        }
    }
}
