//! Whether an ONNX graph could move one caller's values into another's rows.
//!
//! A detector's boxes are the usual case. Their count can equal the batch's size by chance, so checking a batch's rows
//! is not enough to keep callers apart.

use std::collections::{HashMap, HashSet};

use nereid_backend::{DeclaredTensor, Signature, is_axis_name};

use crate::OnnxGraph;

/// Operators whose output's size depends on their input's values.
pub(crate) const SIZED_BY_VALUES: [&str; 4] = ["NonMaxSuppression", "NonZero", "Compress", "Unique"];
/// Operators whose output has the shape of their first input, whatever the others are.
const SHAPED_BY_FIRST: [&str; 3] = ["Scatter", "ScatterElements", "ScatterND"];

impl OnnxGraph {
    /// Marks each output of `signature` whose rows may not match the inputs' rows, or may depend on each other.
    pub fn mark_dependent_outputs(&self, signature: &mut Signature) {
        let inputs = || signature.inputs.iter().filter(|input| !input.optional);
        let mut tracker = DataDependentSizeTracker {
            carry_values: inputs().map(|input| &*input.name).collect(),
            sized: HashMap::new(),
        };
        tracker.follow(self);
        let batch_axes = batch_axis_names(inputs().collect());
        let ranks: Vec<_> = inputs().map(|input| (&*input.name, input.dims.as_ref().map(Vec::len))).collect();
        let rows = self.follow_rows(&ranks);
        for output in &mut signature.outputs {
            if let Some(rows) = rows.get(&output.name) {
                rows.mark(output);
            }
            let has_fixed_rows = output.dims.as_ref().is_some_and(|dims| matches!(dims.first(), Some(Some(_))));
            let repeats_batch = output.axis_names.iter().skip(1).any(|axis| batch_axes.contains(&**axis));
            output.mixes_rows = match tracker.sized.get(&*output.name) {
                Some(operator) if !has_fixed_rows => {
                    Some(format!("has a size that depends on the data, through {operator}"))
                }
                _ => repeats_batch.then(|| "repeats the batch axis".into()),
            };
        }
    }
}

/// The names that inputs give to their first axis and to no other.
fn batch_axis_names(inputs: Vec<&DeclaredTensor>) -> HashSet<&str> {
    let others: HashSet<&String> = inputs.iter().flat_map(|input| input.axis_names.iter().skip(1)).collect();
    let firsts = inputs.iter().filter_map(|input| input.axis_names.first());
    firsts.filter(|name| is_axis_name(name) && !others.contains(name)).map(String::as_str).collect()
}

/// Tracks which tensors hold request data, and which have a size that depends on it.
struct DataDependentSizeTracker<'a> {
    carry_values: HashSet<&'a str>,
    sized: HashMap<&'a str, &'a str>,
}

impl<'a> DataDependentSizeTracker<'a> {
    fn follow(&mut self, graph: &'a OnnxGraph) {
        for node in &graph.nodes {
            let operator = node.operator.as_str();
            let mut sources: Vec<&str> = node.inputs.iter().map(String::as_str).collect();
            for body in node.attributes.iter().filter_map(|attribute| attribute.body.as_ref()) {
                self.carry_values.extend(body.inputs.iter().map(|input| input.name.as_str()));
                self.follow(body);
                sources.extend(body.outputs.iter().map(|output| output.name.as_str()));
            }
            let carries_values =
                !["Shape", "Size"].contains(&operator) && sources.iter().any(|name| self.carry_values.contains(name));
            if SHAPED_BY_FIRST.contains(&operator) {
                sources.truncate(1);
            }
            let inherited = sources.iter().find_map(|name| self.sized.get(name).copied());
            let cause = inherited.or((carries_values && SIZED_BY_VALUES.contains(&operator)).then_some(operator));
            // An empty name stands for an omitted output or input.
            for output in node.outputs.iter().map(String::as_str).filter(|name| !name.is_empty()) {
                self.carry_values.extend(carries_values.then_some(output));
                self.sized.extend(cause.map(|operator| (output, operator)));
            }
        }
    }
}
