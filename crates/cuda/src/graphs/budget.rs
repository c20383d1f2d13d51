//! The memory budget of an instance's CUDA graphs. A graph's size is known only after its capture, so earlier captures
//! decide which shapes are worth trying.

use std::collections::HashSet;

use super::GraphShapeKey;

/// An allowance for the driver's own record of a graph, which it does not report.
const DRIVER_BYTES: usize = 1 << 20;

/// An instance's limit on graph memory, and which shapes have fitted within it.
pub(super) struct GraphMemoryBudget {
    limit: usize,
    fitted: HashSet<GraphShapeKey>,
    /// The input bytes of the smallest shape that did not fit.
    smallest_refused: usize,
}

impl GraphMemoryBudget {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, fitted: HashSet::new(), smallest_refused: usize::MAX }
    }

    /// The bytes that a graph takes besides the runtime's memory: its input buffers, and the driver's record.
    pub(super) fn cost(key: &GraphShapeKey) -> usize {
        key.input_bytes + DRIVER_BYTES
    }

    pub(super) fn holds(&self, bytes: usize) -> bool {
        bytes <= self.limit
    }

    /// Whether a shape is worth capturing: it has fitted before, or is under half the smallest that did not. Small
    /// shapes gain most from a graph. Halving bounds the number of failed tries, each of which may drop every graph.
    pub(super) fn admits(&self, key: &GraphShapeKey) -> bool {
        key.input_bytes.saturating_mul(2) < self.smallest_refused || self.fitted.contains(key)
    }

    pub(super) fn accept(&mut self, key: &GraphShapeKey) {
        self.fitted.insert(key.clone());
    }

    pub(super) fn refuse(&mut self, key: &GraphShapeKey) {
        self.fitted.remove(key);
        self.smallest_refused = self.smallest_refused.min(key.input_bytes);
    }

    pub(super) fn has_fitted_any(&self) -> bool {
        !self.fitted.is_empty()
    }
}
