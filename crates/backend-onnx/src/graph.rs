//! What only the file can tell: the few fields of ONNX's protobuf that the runtime's API does not show.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::Path;

use prost::Message;

/// Operators whose output's size depends on their input's values.
const SIZED_BY_VALUES: [&str; 4] = ["NonMaxSuppression", "NonZero", "Compress", "Unique"];
/// Operators whose output has the shape of their first input, whatever the others are.
const SHAPED_BY_FIRST: [&str; 3] = ["Scatter", "ScatterElements", "ScatterND"];

#[derive(Message)]
struct Model {
    #[prost(message, tag = "7")]
    graph: Option<Graph>,
}

#[derive(Message)]
pub(crate) struct Graph {
    /// In topological order.
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<Node>,
    #[prost(message, repeated, tag = "11")]
    inputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    outputs: Vec<ValueInfo>,
}

#[derive(Message)]
struct Node {
    #[prost(string, repeated, tag = "1")]
    inputs: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    outputs: Vec<String>,
    #[prost(string, tag = "4")]
    operator: String,
    #[prost(message, repeated, tag = "5")]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct Attribute {
    #[prost(message, tag = "6")]
    body: Option<Graph>,
}

#[derive(Message)]
struct ValueInfo {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, tag = "2")]
    kind: Option<Type>,
}

#[derive(Message)]
struct Type {
    #[prost(message, tag = "1")]
    tensor: Option<TensorType>,
}

#[derive(Message)]
struct TensorType {
    #[prost(message, tag = "2")]
    shape: Option<()>,
}

impl Graph {
    /// Empty for a file in another format that the runtime accepts, such as its own.
    pub(crate) fn read(file: &Path) -> Self {
        fs::read(file).ok().and_then(|bytes| Model::decode(&*bytes).ok()?.graph).unwrap_or_default()
    }

    pub(crate) fn declares_shape(&self, name: &str) -> bool {
        let value = self.inputs.iter().chain(&self.outputs).find(|value| value.name == name);
        value.and_then(|value| value.kind.as_ref()?.tensor.as_ref()?.shape).is_some()
    }

    /// The tensors whose size may depend on the values of `inputs`, each with the operator that makes it so.
    ///
    /// A detector's boxes are the usual case. Their count can equal the batch's size by chance, so checking a
    /// batch's rows is not enough to keep callers apart.
    pub(crate) fn sized_by_values<'a>(&'a self, inputs: impl Iterator<Item = &'a str>) -> HashMap<String, String> {
        let mut flow = Flow { carry_values: inputs.collect(), sized: HashMap::new() };
        flow.follow(self);
        flow.sized.into_iter().map(|(name, operator)| (name.into(), operator.into())).collect()
    }
}

struct Flow<'a> {
    carry_values: HashSet<&'a str>,
    sized: HashMap<&'a str, &'a str>,
}

impl<'a> Flow<'a> {
    fn follow(&mut self, graph: &'a Graph) {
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
