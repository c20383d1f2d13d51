//! CUDA graphs without configuration. A small batch is bound by launching its kernels, and a graph launches them all
//! at once.
//!
//! A shape that recurs is captured, and its graph is checked against a plain run of the same batch. That proves it for
//! that input alone, which a graph with a stale address or a remembered answer would pass. It is trusted once it has
//! also matched on a different one.

mod replay;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nereid_backend::Level;
use nereid_status::{Result, contain_panic};
use nereid_tensor::{Bytes, Shape, show_shape};

pub use self::replay::Recording;
use self::replay::Replay;
use crate::{Kernel, Lane, Launch, Operand};

/// Runtimes tune and recompile over a shape's first runs, which must not be what is captured.
const RUNS_BEFORE_CAPTURE: usize = 3;
/// Another model's load can spoil a capture, or be counted as its memory, so one failure proves nothing.
const MAX_FAILURES: usize = 3;
/// Bounds the counting of shapes that never recur.
const MAX_SHAPES: usize = 4096;
/// What a graph is taken to cost at least, for the driver's own record of it.
const MIN_GRAPH_BYTES: usize = 1 << 20;

/// A kernel whose launches can be recorded.
pub trait Capture: Kernel {
    /// Why no graph of this model could be right, if that is known beforehand.
    fn obstacle(&self) -> Option<String>;

    /// Records a launch with [`Recording::capture`]. The inputs keep their addresses for the life of the recording.
    /// The instance's graphs run one at a time, and outputs are copied out at once, so they may share memory.
    fn record(&mut self, launch: &Launch) -> Result<Recording>;
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    shapes: Vec<Option<Shape>>,
    wanted: Vec<bool>,
}

struct Captured {
    replay: Replay,
    /// The one input that it has matched on, until it has matched on another.
    only_for: Option<Vec<Bytes>>,
}

pub(crate) struct Graphs<K> {
    /// Before the kernel, so as to be dropped first.
    captured: HashMap<Key, Captured>,
    runs: HashMap<Key, usize>,
    /// `None` once no more are to be captured.
    bytes_left: Option<usize>,
    /// Captures that have failed in a row.
    failures: usize,
    /// Whether there are graphs, or may yet be.
    active: Arc<AtomicBool>,
    kernel: K,
}

impl<K: Capture> Graphs<K> {
    pub(crate) fn new(lane: &Lane, kernel: K, active: Arc<AtomicBool>) -> Self {
        let budget = Some(lane.tuning.graph_bytes).filter(|&bytes| bytes > 0);
        let obstacle = budget.and_then(|_| kernel.obstacle());
        active.store(budget.is_some(), Relaxed);
        let mut graphs =
            Self { captured: HashMap::new(), runs: HashMap::new(), bytes_left: budget, failures: 0, active, kernel };
        if let Some(obstacle) = obstacle {
            graphs.stop_capturing(lane, &obstacle);
        }
        graphs
    }

    fn stop_capturing(&mut self, lane: &Lane, cause: &str) {
        self.bytes_left = None;
        self.runs = HashMap::new();
        self.active.store(!self.captured.is_empty(), Relaxed);
        let which = if self.captured.is_empty() { "runs" } else { "runs further shapes" };
        (lane.tuning.no_graphs)(&format!("{which} without CUDA graphs: {cause}"));
    }

    /// Counts a plain run, and gives whether the shape has had enough of them.
    fn is_due(&mut self, key: Key) -> bool {
        if self.runs.len() >= MAX_SHAPES {
            self.runs.clear();
        }
        let runs = self.runs.entry(key).or_default();
        *runs += 1;
        *runs > RUNS_BEFORE_CAPTURE
    }

    fn capture(&mut self, launch: &Launch, bytes_left: usize) -> Result<Replay, String> {
        let device = &launch.lane.gpu.device;
        let free = || device.free_memory().unwrap_or(0);
        let before = free();
        let replay = contain_panic(|| Replay::record(&mut self.kernel, launch));
        // What a failed capture queued before it began must not outlive its memory.
        launch.lane.settle();
        let replay =
            replay.map_err(|error| format!("its capture failed: {}", error.message.lines().next().unwrap_or("")))?;
        // The drop in free memory has the runtime's own share, but misses buffers that were already allocated.
        let cost = before.saturating_sub(free()).max(replay.tensor_bytes()).max(MIN_GRAPH_BYTES);
        let over_budget = || {
            format!("they would take more than the {} bytes of nereid.cuda_graph_bytes", launch.lane.tuning.graph_bytes)
        };
        self.bytes_left = Some(bytes_left.checked_sub(cost).ok_or_else(over_budget)?);
        Ok(replay)
    }
}

impl<K: Capture> Kernel for Graphs<K> {
    fn launch(&mut self, launch: &Launch) -> Result<Vec<Option<Operand>>> {
        if !self.active.load(Relaxed) {
            return self.kernel.launch(launch);
        }
        let key = || Key {
            shapes: launch.inputs.iter().map(|input| input.as_ref().map(|input| input.shape().into())).collect(),
            wanted: launch.wanted.into(),
        };
        let on_host = || (0..launch.inputs.len()).map(|input| launch.on_host(input)).collect::<Result<Vec<_>>>();
        let is_proven =
            |graph: &&Captured| graph.only_for.as_ref().is_none_or(|inputs| on_host().as_ref() == Ok(inputs));
        if let Some(graph) = self.captured.get(&key()).filter(is_proven) {
            return graph.replay.run(launch);
        }

        // The caller gets this answer, whatever becomes of the graph.
        let outputs = self.kernel.launch(launch)?;
        let graph = match (self.captured.remove(&key()), self.bytes_left) {
            (Some(graph), _) => Captured { only_for: None, ..graph },
            (None, Some(bytes_left)) if self.is_due(key()) => match self.capture(launch, bytes_left) {
                Ok(replay) => {
                    self.failures = 0;
                    Captured {
                        replay,
                        only_for: Some(on_host()?.iter().map(|bytes| Bytes::copy_from_slice(bytes)).collect()),
                    }
                }
                Err(cause) => {
                    self.runs.remove(&key());
                    self.failures += 1;
                    if self.failures == MAX_FAILURES {
                        self.stop_capturing(launch.lane, &cause);
                    }
                    return Ok(outputs);
                }
            },
            (None, _) => return Ok(outputs),
        };
        let matches = graph.replay.matches(launch, &outputs);
        launch.lane.settle();
        match matches {
            Ok(true) => {
                let shapes: Vec<_> = launch.inputs.iter().flatten().map(|input| show_shape(input.shape())).collect();
                let step = if graph.only_for.is_some() { "captured" } else { "trusts" };
                (launch.lane.tuning.log)(Level::Verbose, &format!("{step} a CUDA graph for {}", shapes.join(", ")));
                self.captured.insert(key(), graph);
            }
            failed => {
                self.captured.clear();
                let cause =
                    failed.err().map_or("a graph's answer differed from the plain run's".into(), |error| error.message);
                self.stop_capturing(launch.lane, &cause);
            }
        }
        Ok(outputs)
    }
}
