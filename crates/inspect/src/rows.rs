//! Whether an ONNX graph could move one caller's values into another's rows.
//!
//! A detector's boxes are the usual case. Their count can equal the batch's size by chance, so checking a batch's rows
//! is not enough to keep callers apart.

use std::collections::{HashMap, HashSet};

use crate::OnnxGraph;

/// Operators whose output's size depends on their input's values.
pub(crate) const SIZED_BY_VALUES: [&str; 4] = ["NonMaxSuppression", "NonZero", "Compress", "Unique"];
/// Operators whose output has the shape of their first input, whatever the others are.
const SHAPED_BY_FIRST: [&str; 3] = ["Scatter", "ScatterElements", "ScatterND"];

impl OnnxGraph {
    /// The tensors whose size depends on the values of `inputs`, each with the operator that makes it so.
    pub(crate) fn find_sized_by_data<'a>(&'a self, inputs: impl Iterator<Item = &'a str>) -> HashMap<&'a str, &'a str> {
        let mut tracker = DataDependentSizeTracker { carry_values: inputs.collect(), sized: HashMap::new() };
        tracker.follow(self);
        tracker.sized
    }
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
