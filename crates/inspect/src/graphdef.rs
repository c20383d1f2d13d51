//! TensorFlow's graph. It does not mark its inputs and outputs, so they are worked out from its edges.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use nereid_backend::Signature;
use nereid_status::Result;
use nereid_tensor::Bytes;
use prost::Message;

use crate::tensorflow::{TensorShape, declare, decode, read_file};

/// Operators whose output's size depends on their input's values. Most have versions, as in `UniqueV2`.
const SIZED_BY_VALUES: [&str; 3] = ["NonMaxSuppression", "Where", "Unique"];

pub struct GraphDef {
    /// As TensorFlow imports it.
    pub bytes: Bytes,
    graph: Graph,
}

#[derive(Message)]
struct Graph {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<Node>,
    #[prost(message, tag = "2")]
    library: Option<FunctionLibrary>,
}

#[derive(Message)]
struct Node {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    operator: String,
    #[prost(string, repeated, tag = "3")]
    inputs: Vec<String>,
    #[prost(btree_map = "string, message", tag = "5")]
    attributes: BTreeMap<String, Attribute>,
}

#[derive(PartialEq, Message)]
struct Attribute {
    #[prost(int32, tag = "6")]
    datatype: i32,
    #[prost(message, tag = "7")]
    shape: Option<TensorShape>,
    #[prost(message, tag = "10")]
    function: Option<Named>,
}

#[derive(Message)]
struct FunctionLibrary {
    #[prost(message, repeated, tag = "1")]
    functions: Vec<Function>,
}

#[derive(Message)]
struct Function {
    #[prost(message, tag = "1")]
    signature: Option<Named>,
    #[prost(message, repeated, tag = "3")]
    nodes: Vec<Node>,
}

#[derive(PartialEq, Message)]
struct Named {
    #[prost(string, tag = "1")]
    name: String,
}

/// Of a tensor such as `add:1`, or a control edge such as `^add`.
fn node_name(tensor: &str) -> &str {
    tensor.trim_start_matches('^').split(':').next().unwrap_or_default()
}

impl Node {
    fn is_placeholder(&self) -> bool {
        ["Placeholder", "PlaceholderV2"].contains(&&*self.operator)
    }
}

impl GraphDef {
    pub fn read(file: &Path) -> Result<Self> {
        Self::parse(read_file(file)?)
    }

    pub(crate) fn parse(bytes: Bytes) -> Result<Self> {
        Ok(Self { graph: decode(bytes.clone())?, bytes })
    }

    /// The nodes that nothing reads and that depend on a placeholder, which leaves out savers and initialisers.
    pub fn ends(&self) -> Vec<&str> {
        let mut readers: HashMap<&str, Vec<&Node>> = HashMap::new();
        for node in &self.graph.nodes {
            node.inputs.iter().for_each(|input| readers.entry(node_name(input)).or_default().push(node));
        }
        let placeholders = self.graph.nodes.iter().filter(|node| node.is_placeholder());
        let reached = reach(placeholders.collect(), |node| readers.get(&*node.name).cloned().unwrap_or_default());
        let is_end = |node: &&Node| !node.is_placeholder() && !readers.contains_key(&*node.name);
        let mut ends: Vec<_> = reached.into_iter().filter(is_end).map(|node| &*node.name).collect();
        ends.sort_unstable();
        ends
    }

    /// The placeholders that `outputs` need once `fed` are given.
    pub fn placeholders(&self, outputs: &[String], fed: &[String]) -> Vec<&str> {
        let needed = self.upstream(outputs, fed).into_iter().filter(|node| node.is_placeholder());
        let mut names: Vec<_> = needed.map(|node| &*node.name).collect();
        names.sort_unstable();
        names
    }

    /// Whether the graph runs without being fed this tensor.
    pub fn has_default(&self, tensor: &str) -> bool {
        self.graph.nodes.iter().any(|node| node.name == node_name(tensor) && node.operator == "PlaceholderWithDefault")
    }

    /// Why the rows of `output` may not belong to the input's one for one. A function counts with all of its body.
    pub fn mixes_rows(&self, output: &str) -> Option<String> {
        let functions = self.graph.library.iter().flat_map(|library| &library.functions);
        let bodies: HashMap<&str, &[Node]> =
            functions.filter_map(|function| Some((&*function.signature.as_ref()?.name, &*function.nodes))).collect();
        let called = |node: &Node| {
            let names = node.attributes.values().filter_map(|attribute| Some(&*attribute.function.as_ref()?.name));
            names.chain([&*node.operator]).filter_map(|name| bodies.get(name).copied()).flatten().collect()
        };
        let nodes = reach(self.upstream(&[output.into()], &[]), called);
        let sized = nodes.iter().find(|node| SIZED_BY_VALUES.iter().any(|name| node.operator.starts_with(name)))?;
        Some(format!("may have a size that depends on the data, through {}", sized.operator))
    }

    /// The inputs, and a note of the outputs, whose types only TensorFlow can infer.
    pub fn describe(&self) -> (Option<Signature>, Vec<String>) {
        let input = |node: &Node| {
            let datatype = node.attributes.get("dtype").map_or(0, |attribute| attribute.datatype);
            declare(&node.name, datatype, node.attributes.get("shape").and_then(|attribute| attribute.shape.as_ref()))
        };
        let inputs = self.graph.nodes.iter().filter(|node| node.is_placeholder()).map(input).collect();
        let note = format!("any node can be an output; the graph ends in {}", self.ends().join(", "));
        (Some(Signature { inputs, outputs: Vec::new(), max_batch_size: None }), vec![note])
    }

    pub(crate) fn has_variables(&self) -> bool {
        self.graph.nodes.iter().any(|node| ["VarHandleOp", "VariableV2", "Variable"].contains(&&*node.operator))
    }

    fn upstream(&self, outputs: &[String], fed: &[String]) -> Vec<&Node> {
        let mut nodes: HashMap<&str, &Node> = self.graph.nodes.iter().map(|node| (&*node.name, node)).collect();
        nodes.retain(|name, _| !fed.iter().any(|tensor| node_name(tensor) == *name));
        let find = |tensors: &[String]| tensors.iter().filter_map(|name| nodes.get(node_name(name)).copied()).collect();
        reach(find(outputs), |node| find(&node.inputs))
    }
}

/// `pending`, and all that `next` leads to from there, once each.
fn reach<'a>(mut pending: Vec<&'a Node>, next: impl Fn(&'a Node) -> Vec<&'a Node>) -> Vec<&'a Node> {
    let (mut seen, mut reached) = (HashSet::new(), Vec::new());
    while let Some(node) = pending.pop() {
        if seen.insert(std::ptr::from_ref(node)) {
            reached.push(node);
            pending.extend(next(node));
        }
    }
    reached
}
