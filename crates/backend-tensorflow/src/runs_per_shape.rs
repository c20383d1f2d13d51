//! XLA compiles for each shape during one of its first runs, and synchronizes the whole GPU as it tunes the kernels.
//! That would fail during another model's capture of a CUDA graph.

use std::collections::HashMap;

use nereid_tensor::{Shape, Tensor};

/// XLA's automatic clusters wait for a shape to recur before they compile.
const RUNS_TO_COMPILE: usize = 3;
/// The most shapes that are counted, which bounds memory when shapes never recur.
const MAX_SHAPES: usize = 4096;

/// How many runs each set of input shapes has had, which tells when XLA may compile.
#[derive(Default)]
pub(crate) struct RunCountsByShape(HashMap<Vec<Option<Shape>>, usize>);

impl RunCountsByShape {
    /// Counts a run, and returns whether it is among the first few with these input shapes.
    pub(crate) fn may_compile(&mut self, inputs: &[Option<Tensor>]) -> bool {
        if self.0.len() >= MAX_SHAPES {
            self.0.clear();
        }
        let shapes = inputs.iter().map(|input| input.as_ref().map(|input| input.shape().into())).collect();
        let runs = self.0.entry(shapes).or_default();
        *runs += 1;
        *runs <= RUNS_TO_COMPILE
    }
}
