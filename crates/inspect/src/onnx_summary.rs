//! What a backend needs to know of an ONNX graph, in a form small enough to pass along, so that a load reads it once.

use std::collections::HashSet;
use std::path::Path;

use nereid_backend::{DeclaredTensor, Signature, is_axis_name};
use serde::{Deserialize, Serialize};

use crate::OnnxGraph;

/// The facts about an ONNX graph that its runtime does not report.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct OnnxSummary {
    pub has_convolutions: bool,
    /// The inputs and outputs whose rank the file states.
    pub ranked_tensors: HashSet<String>,
    outputs: Vec<OutputRowIndependence>,
}

/// Whether the rows of one output are independent. The last two fields are those of [`DeclaredTensor`].
#[derive(Debug, Deserialize, Serialize)]
struct OutputRowIndependence {
    name: String,
    /// The operator that makes the output's size depend on the data.
    sized_by: Option<String>,
    depends_on_batch: Option<String>,
    row_doubt: Option<String>,
}

impl OutputRowIndependence {
    fn has_finding(&self) -> bool {
        self.sized_by.is_some() || self.depends_on_batch.is_some() || self.row_doubt.is_some()
    }
}

impl OnnxSummary {
    pub fn of(graph: &OnnxGraph) -> Self {
        let Signature { inputs, outputs, .. } = graph.signature();
        let ranked = inputs.iter().chain(&outputs).filter(|tensor| tensor.dims.is_some());
        let ranked_tensors = ranked.map(|tensor| tensor.name.clone()).collect();
        let required = || inputs.iter().filter(|input| !input.optional);
        let sized = graph.find_sized_by_data(required().map(|input| &*input.name));
        let ranks: Vec<_> = required().map(|input| (&*input.name, input.dims.as_ref().map(Vec::len))).collect();
        let rows = graph.follow_rows(&ranks);
        let summarize = |mut output: DeclaredTensor| {
            if let Some(rows) = rows.get(&output.name) {
                rows.mark(&mut output);
            }
            OutputRowIndependence {
                sized_by: sized.get(&*output.name).map(ToString::to_string),
                name: output.name,
                depends_on_batch: output.depends_on_batch,
                row_doubt: output.row_doubt,
            }
        };
        Self {
            has_convolutions: graph.uses_any(&["Conv", "ConvTranspose", "FusedConv", "NhwcConv"]),
            ranked_tensors,
            outputs: outputs.into_iter().map(summarize).collect(),
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a summary has only strings and booleans")
    }

    /// Parses what [`OnnxSummary::to_json`] gave when `file` was inspected. If there is none, as for a file whose
    /// headers were not recognized, this reads the file. The summary is empty if that is not ONNX.
    pub fn parse_or_read(json: Option<&str>, file: &Path) -> Self {
        let parsed = json.and_then(|json| serde_json::from_str(json).ok());
        parsed.or_else(|| OnnxGraph::read(file).as_ref().map(Self::of)).unwrap_or_default()
    }

    /// Marks each output of `signature` whose rows may not match the inputs' rows, or may depend on each other. The
    /// signature may be a runtime's, with shapes that the file leaves open.
    pub fn mark_dependent_outputs(&self, signature: &mut Signature) {
        let batch_axes = batch_axis_names(signature.inputs.iter().filter(|input| !input.optional).collect());
        for output in &mut signature.outputs {
            // OpenVINO may know an output by another name. It could then be any of them, so any finding counts.
            let named = self.outputs.iter().find(|summary| summary.name == output.name);
            let summary = named.or_else(|| self.outputs.iter().find(|summary| summary.has_finding()));
            if let Some(summary) = summary {
                output.depends_on_batch.clone_from(&summary.depends_on_batch);
                output.row_doubt.clone_from(&summary.row_doubt);
            }
            let has_fixed_rows = output.dims.as_ref().is_some_and(|dims| matches!(dims.first(), Some(Some(_))));
            let repeats_batch = output.axis_names.iter().skip(1).any(|axis| batch_axes.contains(&**axis));
            output.mixes_rows = match summary.and_then(|summary| summary.sized_by.as_ref()) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_passed_summary_marks_outputs_with_no_file_and_under_an_unknown_name() {
        let output = |name: &str, sized_by: Option<&str>| OutputRowIndependence {
            name: name.into(),
            sized_by: sized_by.map(Into::into),
            depends_on_batch: None,
            row_doubt: None,
        };
        let outputs = vec![output("scores", None), output("boxes", Some("NonZero"))];
        let json = OnnxSummary { outputs, ..OnnxSummary::default() }.to_json();
        let outputs =
            ["scores", "boxes", "alias"].map(|name| DeclaredTensor { name: name.into(), ..Default::default() });
        let mut signature = Signature { inputs: Vec::new(), outputs: outputs.into(), max_batch_size: None };
        OnnxSummary::parse_or_read(Some(&json), Path::new("absent.onnx")).mark_dependent_outputs(&mut signature);
        let marks: Vec<_> = signature.outputs.iter().map(|output| output.mixes_rows.is_some()).collect();
        assert_eq!(marks, [false, true, true]);
    }
}
