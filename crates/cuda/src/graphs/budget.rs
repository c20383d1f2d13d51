//! Which shapes are worth a capture, given what earlier ones took. What a graph takes is known only once it is captured.

use std::collections::HashSet;

use super::Key;

/// An allowance for the driver's own record of a graph, which it does not report.
const DRIVER_BYTES: usize = 1 << 20;

pub(super) struct Budget {
    limit: usize,
    fitted: HashSet<Key>,
    /// The input bytes of the smallest shape that did not fit.
    smallest_refused: usize,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, fitted: HashSet::new(), smallest_refused: usize::MAX }
    }

    /// What a graph takes apart from the runtime's memory.
    pub(super) fn cost(key: &Key) -> usize {
        key.input_bytes + DRIVER_BYTES
    }

    pub(super) fn holds(&self, bytes: usize) -> bool {
        bytes <= self.limit
    }

    /// Small shapes gain most from a graph, so a refusal leaves them a chance. Halving bounds the number of refusals,
    /// each of which may cost every graph.
    pub(super) fn admits(&self, key: &Key) -> bool {
        key.input_bytes.saturating_mul(2) < self.smallest_refused || self.fitted.contains(key)
    }

    pub(super) fn accept(&mut self, key: &Key) {
        self.fitted.insert(key.clone());
    }

    pub(super) fn refuse(&mut self, key: &Key) {
        self.fitted.remove(key);
        self.smallest_refused = self.smallest_refused.min(key.input_bytes);
    }

    pub(super) fn has_fitted_any(&self) -> bool {
        !self.fitted.is_empty()
    }
}
