//! CUDA graphs without configuration. A small batch is bound by launching its kernels, and a graph launches them all
//! at once.
//!
//! A shape that recurs is captured, and its graph is checked against a plain run of the same batch. That proves it for
//! that input alone, which a graph with a stale address or a remembered answer would pass. It is trusted once it has
//! also matched on a different one: the next batch that differs, or, if the input repeats, a perturbed copy of it.

mod budget;
mod first_input;
mod replay;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nereid_backend::Level;
use nereid_status::{Result, contain_panic};
use nereid_tensor::{Shape, show_shape};

use self::budget::Budget;
use self::first_input::FirstInput;
pub use self::replay::Recording;
use self::replay::Replay;
use crate::capture_gate::try_capture;
use crate::{Kernel, Lane, Launch, Operand, pause_captures};

/// Runtimes tune and recompile over a shape's first runs, which must not be what is captured.
const RUNS_BEFORE_CAPTURE: usize = 3;
/// Another thread can invalidate a capture, or leave it no memory, so one failure proves nothing.
const MAX_FAILURES: usize = 3;
/// Bounds the counting of shapes that never recur.
const MAX_SHAPES: usize = 4096;
/// How long a warm-up waits for other models' loads, so that a `graph_spec` is captured before the model serves.
const WARMUP_PATIENCE: Duration = Duration::from_secs(10);

/// A kernel whose launches can be recorded.
pub trait Capture: Kernel {
    /// Why no graph of this model could be right, if that is known beforehand.
    fn obstacle(&self) -> Option<String>;

    /// Records a launch with [`Recording::capture`]. The inputs keep their addresses for the life of the recording.
    /// The instance's graphs run one at a time, and outputs are copied out at once, so they may share memory.
    fn record(&mut self, launch: &Launch) -> Result<Recording>;

    /// The device memory that its recordings share, with what dropped and failed ones have left there.
    fn shared_bytes(&self) -> Result<usize> {
        Ok(0)
    }

    /// Returns that memory to the driver. All its recordings have been dropped, and no thread is capturing.
    fn release_shared(&mut self) {}
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    shapes: Vec<Option<Shape>>,
    wanted: Vec<bool>,
    input_bytes: usize,
}

impl Key {
    fn of(launch: &Launch) -> Self {
        Self {
            shapes: launch.inputs.iter().map(|input| input.as_ref().map(|input| input.shape().into())).collect(),
            wanted: launch.wanted.into(),
            input_bytes: launch.sources.iter().flatten().map(|input| input.byte_size()).sum(),
        }
    }
}

struct Captured {
    replay: Replay,
    /// The one input that it has matched on, until it has matched on another.
    only_for: Option<FirstInput>,
}

pub(crate) struct Graphs<K> {
    /// Before the kernel, so as to be dropped first.
    captured: HashMap<Key, Captured>,
    /// The plain runs of each shape that has no graph.
    runs: HashMap<Key, usize>,
    budget: Budget,
    may_capture: bool,
    /// Captures that have failed in a row.
    failures: usize,
    /// It is spent once, since an engine's build can pause captures for minutes.
    warmup_patience: Duration,
    /// Whether there are graphs, or are likely to be.
    has_graphs: Arc<AtomicBool>,
    kernel: K,
}

impl<K: Capture> Graphs<K> {
    pub(crate) fn new(lane: &Lane, kernel: K, has_graphs: Arc<AtomicBool>) -> Self {
        let may_capture = lane.tuning.graph_bytes > 0;
        let obstacle = may_capture.then(|| kernel.obstacle()).flatten();
        has_graphs.store(may_capture, Relaxed);
        let budget = Budget::new(lane.tuning.graph_bytes);
        let mut graphs = Self {
            captured: HashMap::new(),
            runs: HashMap::new(),
            budget,
            may_capture,
            failures: 0,
            warmup_patience: WARMUP_PATIENCE,
            has_graphs,
            kernel,
        };
        if let Some(obstacle) = obstacle {
            graphs.stop_capturing(lane, &obstacle);
        }
        graphs
    }

    fn stop_capturing(&mut self, lane: &Lane, cause: &str) {
        self.may_capture = false;
        self.runs = HashMap::new();
        self.has_graphs.store(!self.captured.is_empty(), Relaxed);
        let which = if self.captured.is_empty() { "runs" } else { "runs further shapes" };
        (lane.tuning.no_graphs)(&format!("{which} without CUDA graphs: {cause}"));
    }

    fn refuse(&mut self, lane: &Lane, key: &Key) {
        self.budget.refuse(key);
        self.has_graphs.store(self.budget.has_fitted_any(), Relaxed);
        let limit = lane.tuning.graph_bytes;
        (lane.tuning.no_graphs)(&format!(
            "runs further shapes without CUDA graphs: they would take more than the {limit} bytes of \
             nereid.cuda_graph_bytes"
        ));
    }

    fn drop_graphs(&mut self, lane: &Lane) {
        lane.settle();
        let _pause = pause_captures();
        self.captured.clear();
        self.kernel.release_shared();
    }

    /// Counts a plain run, and gives whether the shape should now be captured.
    fn is_due(&mut self, key: &Key) -> bool {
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

    /// Whether the graphs' memory is within the budget, with room for `more`.
    fn fits(&self, more: usize) -> bool {
        let own: usize = self.captured.iter().map(|(key, graph)| Budget::cost(key) + graph.replay.kept_bytes()).sum();
        self.kernel.shared_bytes().is_ok_and(|shared| self.budget.holds(own + shared + more))
    }

    /// `None` if it is not this capture's turn, or it fails, or it takes too much memory.
    fn capture(&mut self, launch: &Launch, key: &Key) -> Option<Replay> {
        let lane = launch.lane;
        let patience = if launch.is_warmup { self.warmup_patience } else { Duration::ZERO };
        let recorded = try_capture(patience, || {
            self.fits(Budget::cost(key)).then(|| contain_panic(|| Replay::record(&mut self.kernel, launch)))
        });
        if recorded.is_none() && !patience.is_zero() {
            self.warmup_patience = Duration::ZERO;
            (lane.tuning.log)(Level::Info, "captures its CUDA graphs once it serves, since another model is loading");
        }
        match recorded? {
            Some(Ok(replay)) if self.fits(Budget::cost(key) + replay.kept_bytes()) => {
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
                    self.stop_capturing(lane, &format!("its capture failed: {cause}"));
                }
            }
            too_large => {
                lane.settle();
                let _pause = pause_captures();
                drop(too_large);
                self.refuse(lane, key);
            }
        }
        // Shared memory returns only as a whole. The graphs that did fit are captured again as their shapes recur.
        if self.captured.is_empty() || !self.fits(0) {
            self.drop_graphs(lane);
        }
        None
    }

    /// Keeps the graph if its answer to `launch` is the plain one. Otherwise none of the model's graphs is trusted.
    fn check(&mut self, graph: Captured, launch: &Launch, plain: &[Option<Operand>]) {
        let lane = launch.lane;
        let matches = graph.replay.matches(launch, plain);
        let step = if graph.only_for.is_some() { "captured" } else { "trusts" };
        self.captured.insert(Key::of(launch), graph);
        let cause = match matches {
            Ok(true) => {
                let shapes: Vec<_> = launch.inputs.iter().flatten().map(|input| show_shape(input.shape())).collect();
                return (lane.tuning.log)(Level::Verbose, &format!("{step} a CUDA graph for {}", shapes.join(", ")));
            }
            Ok(false) => "a graph's answer differed from the plain run's".into(),
            Err(error) => error.message,
        };
        self.drop_graphs(lane);
        self.stop_capturing(lane, &cause);
    }

    /// Runs plainly, and checks the shape's graph against that, after capturing it if that is due. The caller gets the
    /// plain answer, whatever becomes of the graph.
    fn run_plainly(&mut self, launch: &Launch, key: &Key) -> Result<Vec<Option<Operand>>> {
        let outputs = self.kernel.launch(launch)?;
        if let Some(graph) = self.captured.remove(key) {
            self.check(Captured { only_for: None, ..graph }, launch, &outputs);
        } else if self.is_due(key)
            && let Some(replay) = self.capture(launch, key)
            && let Ok(input) = FirstInput::keep(launch)
        {
            self.check(Captured { replay, only_for: Some(input) }, launch, &outputs);
        }
        Ok(outputs)
    }
}

impl<K: Capture> Kernel for Graphs<K> {
    fn launch(&mut self, launch: &Launch) -> Result<Vec<Option<Operand>>> {
        if !self.may_capture && self.captured.is_empty() {
            return self.kernel.launch(launch);
        }
        let key = Key::of(launch);
        if let Some(first) = self.captured.get_mut(&key).and_then(|graph| graph.only_for.as_mut()) {
            if !first.is_repeated_by(launch)? {
                return self.run_plainly(launch, &key);
            }
            // A load generator sends one input for ever, and comparing each batch with it would slow the replays.
            if let Some(perturbed) = first.perturb_once() {
                // If the model refuses this input, the graph stays as it is.
                let _ = perturbed.launch(launch, |probe| self.run_plainly(probe, &key));
            }
        }
        match self.captured.get(&key) {
            Some(graph) => graph.replay.run(launch),
            None => self.run_plainly(launch, &key),
        }
    }
}
