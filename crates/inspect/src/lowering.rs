//! Lowers another format's graph to ONNX operators, as far as tracking the batch axis needs.
//!
//! Functions, branches and loops are inlined, so the graph may have cycles. An operator with no ONNX equivalent passes
//! request data on, and its batch axis is then unknown.

use std::collections::{HashMap, HashSet};

use nereid_backend::Signature;

use crate::OnnxGraph;
use crate::batch_axis::{BatchAxisStatus, CONTROL_DOMAIN};
use crate::graph::{OnnxAttribute, OnnxNode, OnnxTensorProto, ValueInfo};

/// The limit on a lowered graph's size. Functions that call each other could grow without bound as they are inlined.
const MAX_NODES: usize = 1 << 20;
pub(crate) const MAX_DEPTH: usize = 64;

#[derive(Default)]
pub(crate) struct OnnxGraphBuilder {
    /// The nodes, by the name of their single output.
    nodes: HashMap<String, OnnxNode>,
    constants: HashMap<String, OnnxTensorProto>,
    /// Maps a tensor's alternative name to the tensor that it stands for.
    aliases: HashMap<String, String>,
    /// For a node, the attribute that its last input stands for.
    attribute_inputs: HashMap<String, &'static str>,
    /// Whether a part of the graph was left out.
    pub(crate) is_partial: bool,
}

/// The name of an operation's output. All of an operation's outputs go by its first, unless they are added one by one.
pub(crate) fn tensor(operation: &str, index: impl std::fmt::Display) -> String {
    format!("{operation}:{index}")
}

impl OnnxGraphBuilder {
    pub(crate) fn is_full(&self) -> bool {
        self.nodes.len() + self.constants.len() + self.aliases.len() > MAX_NODES
    }

    pub(crate) fn constant(&mut self, output: String, dims: Vec<i64>, integers: Option<Vec<i64>>) {
        self.constants.insert(output.clone(), OnnxTensorProto::described(output, dims, integers));
    }

    pub(crate) fn alias(&mut self, output: String, source: String) {
        self.aliases.insert(output, source);
    }

    /// `operator` is ONNX's, or empty if it has none.
    pub(crate) fn node(&mut self, output: String, operator: &str, inputs: Vec<String>, attributes: &[(&str, i64)]) {
        let attributes = attributes.iter().map(|&(name, value)| OnnxAttribute::integers(name, vec![value])).collect();
        let outputs = vec![output.clone()];
        self.nodes
            .insert(output, OnnxNode { inputs, outputs, operator: operator.into(), attributes, ..OnnxNode::default() });
    }

    /// As [`OnnxGraphBuilder::node`], where ONNX has `attribute` in place of the last input.
    pub(crate) fn node_with_attribute_input(
        &mut self,
        output: String,
        operator: &str,
        inputs: Vec<String>,
        attribute: &'static str,
        attributes: &[(&str, i64)],
    ) {
        self.attribute_inputs.insert(output.clone(), attribute);
        self.node(output, operator, inputs, attributes);
    }

    /// Adds a node that is marked doubtful if request data reaches `inputs`, which set a size, a branch or a loop
    /// count. Returns its output.
    pub(crate) fn control(&mut self, operation: &str, operator: &str, inputs: Vec<String>) -> String {
        let output = tensor(operation, "control");
        self.node(output.clone(), operator, inputs, &[]);
        self.nodes.entry(output.clone()).and_modify(|node| node.domain = CONTROL_DOMAIN.into());
        output
    }

    /// Marks each output of `signature` whose rows do or may depend on each other. `inputs` and `outputs` are the
    /// graph's names for its tensors.
    pub(crate) fn mark(mut self, signature: &mut Signature, [inputs, outputs]: [Vec<String>; 2]) {
        for input in &inputs {
            self.aliases.remove(input);
            self.constants.remove(input);
            self.node(input.clone(), "", Vec::new(), &[]);
        }
        let outputs: Vec<_> = outputs.iter().map(|output| self.resolve(output)).collect();
        let graph = OnnxGraph {
            nodes: self.sorted(&outputs),
            initializers: self.constants.into_values().collect(),
            outputs: outputs.iter().map(|name| ValueInfo::named(name)).collect(),
            ..OnnxGraph::default()
        };
        let ranks = signature.inputs.iter().map(|input| input.dims.as_ref().map(Vec::len));
        let rows = graph.follow_rows(&inputs.iter().map(String::as_str).zip(ranks).collect::<Vec<_>>());
        let too_large = self.is_partial.then(|| BatchAxisStatus::Doubtful("its graph is too large to follow".into()));
        for (output, name) in signature.outputs.iter_mut().zip(&outputs) {
            too_large.iter().chain(rows.get(name)).for_each(|rows| rows.mark(output));
        }
    }

    fn resolve(&self, name: &str) -> String {
        let mut name = name.to_owned();
        // The loop is bounded, since a damaged file's aliases may form a cycle.
        for _ in 0..=self.aliases.len() {
            let is_known = |name: &str| self.nodes.contains_key(name) || self.constants.contains_key(name);
            if !is_known(&name) && !self.aliases.contains_key(&name) {
                name = tensor(name.rsplit_once(':').map_or(&*name, |(operation, _)| operation), 0);
            }
            let Some(source) = self.aliases.get(&name) else { break };
            name.clone_from(source);
        }
        name
    }

    /// The nodes that `outputs` need, each after its sources unless they are in a cycle.
    fn sorted(&self, outputs: &[String]) -> Vec<OnnxNode> {
        enum TraversalStep {
            Visit(String),
            Emit(OnnxNode),
        }
        let mut sorted = Vec::new();
        let mut seen = HashSet::new();
        let mut pending: Vec<_> = outputs.iter().cloned().map(TraversalStep::Visit).collect();
        while let Some(step) = pending.pop() {
            match step {
                TraversalStep::Emit(node) => sorted.push(node),
                TraversalStep::Visit(name) => {
                    let Some((name, _)) = self.nodes.get_key_value(&name).filter(|it| seen.insert(it.0)) else {
                        continue;
                    };
                    let node = self.completed(name);
                    let sources: Vec<_> = node.inputs.iter().cloned().map(TraversalStep::Visit).collect();
                    pending.push(TraversalStep::Emit(node));
                    pending.extend(sources);
                }
            }
        }
        sorted
    }

    /// A copy of a node, with its aliases resolved and its constant inputs turned into attributes.
    fn completed(&self, output: &str) -> OnnxNode {
        let mut node = self.nodes[output].clone();
        node.inputs.iter_mut().for_each(|name| *name = self.resolve(name));
        let integers = |name: Option<&String>| self.constants.get(name?)?.integers();
        if let Some(attribute) = self.attribute_inputs.get(output) {
            match integers(node.inputs.last()) {
                Some(values) => node.attributes.push(OnnxAttribute::integers(attribute, values)),
                None => node.operator.clear(),
            }
        }
        if node.operator.starts_with("Reduce") {
            let producer = node.inputs.get(1).and_then(|axes| self.nodes.get(axes));
            // Unlike ONNX, these formats reduce nothing for no axes, and write all axes as a range up to the rank.
            if integers(node.inputs.get(1)).is_some_and(|axes| axes.is_empty()) {
                node.operator = "Identity".into();
            } else if producer.is_some_and(|range| {
                range.operator == "Range"
                    && integers(range.inputs.first().map(|it| self.resolve(it)).as_ref()) == Some(vec![0])
            }) {
                node.inputs.truncate(1);
            }
        }
        node
    }
}
