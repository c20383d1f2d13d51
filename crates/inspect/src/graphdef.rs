//! TensorFlow's graph. It does not mark its inputs and outputs, so they are worked out from its edges.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use nereid_backend::Signature;
use nereid_status::Result;
use nereid_tensor::{Bytes, DataType};
use prost::Message;

use crate::graph::MAX_RANK;
use crate::tensorflow::{TENSORFLOW_TYPES, TensorShape, declare, decode, read_file};

/// Operators whose output's size depends on their input's values. Most have versions, as in `UniqueV2`.
const SIZED_BY_VALUES: [&str; 3] = ["NonMaxSuppression", "Where", "Unique"];

const VARIABLES: [&str; 3] = ["VarHandleOp", "VariableV2", "Variable"];

pub struct GraphDefWithBytes {
    /// The serialized graph, for TensorFlow to import.
    pub bytes: Bytes,
    graph: GraphDefProto,
}

#[derive(Message)]
struct GraphDefProto {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<Node>,
    #[prost(message, tag = "2")]
    library: Option<FunctionLibrary>,
}

#[derive(Message)]
pub(crate) struct Node {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(string, tag = "2")]
    pub(crate) operator: String,
    #[prost(string, repeated, tag = "3")]
    pub(crate) inputs: Vec<String>,
    #[prost(btree_map = "string, message", tag = "5")]
    attributes: BTreeMap<String, Attribute>,
}

#[derive(PartialEq, Message)]
struct Attribute {
    #[prost(message, tag = "1")]
    list: Option<AttributeList>,
    #[prost(int64, tag = "3")]
    integer: i64,
    #[prost(bool, tag = "5")]
    flag: bool,
    #[prost(int32, tag = "6")]
    datatype: i32,
    #[prost(message, tag = "7")]
    shape: Option<TensorShape>,
    #[prost(message, tag = "8")]
    tensor: Option<TensorProto>,
    #[prost(message, tag = "10")]
    function: Option<NameOnlyProto>,
}

#[derive(PartialEq, Message)]
struct AttributeList {
    #[prost(message, repeated, tag = "9")]
    functions: Vec<NameOnlyProto>,
}

#[derive(PartialEq, Message)]
struct TensorProto {
    #[prost(int32, tag = "1")]
    datatype: i32,
    #[prost(message, tag = "2")]
    shape: Option<TensorShape>,
    /// The tensor's bytes, as a slice of the file's buffer rather than a copy.
    #[prost(bytes = "bytes", tag = "4")]
    content: Bytes,
    #[prost(int32, repeated, tag = "7")]
    int32_values: Vec<i32>,
    #[prost(int64, repeated, tag = "10")]
    int64_values: Vec<i64>,
}

#[derive(Message)]
struct FunctionLibrary {
    #[prost(message, repeated, tag = "1")]
    functions: Vec<Function>,
}

#[derive(Message)]
pub(crate) struct Function {
    #[prost(message, tag = "1")]
    signature: Option<FunctionSignature>,
    #[prost(message, repeated, tag = "3")]
    pub(crate) nodes: Vec<Node>,
    /// The tensor of each result, by its name.
    #[prost(btree_map = "string, string", tag = "4")]
    returned: BTreeMap<String, String>,
}

#[derive(Message)]
struct FunctionSignature {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, repeated, tag = "2")]
    parameters: Vec<NameOnlyProto>,
    #[prost(message, repeated, tag = "3")]
    results: Vec<NameOnlyProto>,
}

#[derive(PartialEq, Message)]
struct NameOnlyProto {
    #[prost(string, tag = "1")]
    name: String,
}

/// The node name in a tensor name such as `add:1`, or in a control edge such as `^add`.
fn node_name(tensor: &str) -> &str {
    tensor.trim_start_matches('^').split(':').next().unwrap_or_default()
}

impl Node {
    fn is_placeholder(&self) -> bool {
        ["Placeholder", "PlaceholderV2"].contains(&&*self.operator)
    }

    /// An attribute that is a number or a flag. One that is left out is 0.
    pub(crate) fn integer(&self, attribute: &str) -> i64 {
        self.attributes.get(attribute).map_or(0, |it| it.integer | i64::from(it.flag))
    }

    pub(crate) fn function(&self, attribute: &str) -> Option<&str> {
        Some(&self.attributes.get(attribute)?.function.as_ref()?.name)
    }

    /// The names of all functions that the node's attributes refer to.
    pub(crate) fn functions(&self) -> impl Iterator<Item = &str> {
        let listed = self.attributes.values().flat_map(|it| &it.list).flat_map(|list| &list.functions);
        self.attributes.values().flat_map(|it| &it.function).chain(listed).map(|function| &*function.name)
    }

    /// The shape of a constant or a variable, and its values if they are a few constant integers.
    pub(crate) fn constant(&self) -> Option<(Vec<i64>, Option<Vec<i64>>)> {
        if VARIABLES.contains(&&*self.operator) {
            return Some((self.attributes.get("shape")?.shape.as_ref()?.sizes()?, None));
        }
        let tensor = self.attributes.get("value").filter(|_| self.operator == "Const")?.tensor.as_ref()?;
        let dims = tensor.shape.as_ref().map_or(Some(Vec::new()), TensorShape::sizes)?;
        let count = dims.iter().try_fold(1usize, |count, &size| count.checked_mul(size.try_into().ok()?));
        let integers = count.filter(|&count| count <= MAX_RANK).and_then(|count| tensor.integers(count));
        Some((dims, integers))
    }
}

impl TensorProto {
    fn integers(&self, count: usize) -> Option<Vec<i64>> {
        let mut values: Vec<i64> = match TENSORFLOW_TYPES.iter().find(|known| known.0 == self.datatype)?.1 {
            DataType::Int32 => {
                let packed = self.content.as_chunks().0.iter().map(|&it| i32::from_le_bytes(it));
                packed.chain(self.int32_values.iter().copied()).map(i64::from).collect()
            }
            DataType::Int64 => {
                let packed = self.content.as_chunks().0.iter().map(|&it| i64::from_le_bytes(it));
                packed.chain(self.int64_values.iter().copied()).collect()
            }
            _ => return None,
        };
        // TensorFlow omits trailing values that repeat the last one.
        values.resize(count, values.last().copied().unwrap_or_default());
        Some(values)
    }
}

impl Function {
    pub(crate) fn parameters(&self) -> impl Iterator<Item = &str> {
        self.signature.iter().flat_map(|it| &it.parameters).map(|parameter| &*parameter.name)
    }

    /// The tensors that the function returns, in order.
    pub(crate) fn results(&self) -> impl Iterator<Item = &str> {
        let names = self.signature.iter().flat_map(|it| &it.results);
        names.map(|result| self.returned.get(&result.name).map_or("", String::as_str))
    }
}

impl GraphDefWithBytes {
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
        let functions = self.functions();
        let called = |node: &Node| {
            let names = node.functions().chain([&*node.operator]);
            names.filter_map(|name| functions.get(name).copied()).flat_map(|function| &function.nodes).collect()
        };
        let nodes = reach(self.upstream(&[output.into()], &[]), called);
        let sized = nodes.iter().find(|node| SIZED_BY_VALUES.iter().any(|name| node.operator.starts_with(name)))?;
        Some(format!("may have a size that depends on the data, through {}", sized.operator))
    }

    /// The graph's placeholders as inputs. A GraphDef declares no outputs, so a note lists the nodes that it ends in.
    pub fn describe(&self) -> (Option<Signature>, Vec<String>) {
        let input = |node: &Node| {
            let datatype = node.attributes.get("dtype").map_or(0, |attribute| attribute.datatype);
            declare(&node.name, datatype, node.attributes.get("shape").and_then(|attribute| attribute.shape.as_ref()))
        };
        let inputs = self.graph.nodes.iter().filter(|node| node.is_placeholder()).map(input).collect();
        let note = format!("any node can be an output; the graph ends in {}", self.ends().join(", "));
        (Some(Signature { inputs, outputs: Vec::new(), max_batch_size: None }), vec![note])
    }

    pub(crate) fn nodes(&self) -> &[Node] {
        &self.graph.nodes
    }

    /// The graph's functions, by name.
    pub(crate) fn functions(&self) -> HashMap<&str, &Function> {
        let functions = self.graph.library.iter().flat_map(|library| &library.functions);
        functions.filter_map(|function| Some((&*function.signature.as_ref()?.name, function))).collect()
    }

    pub(crate) fn has_variables(&self) -> bool {
        self.graph.nodes.iter().any(|node| VARIABLES.contains(&&*node.operator))
    }

    fn upstream(&self, outputs: &[String], fed: &[String]) -> Vec<&Node> {
        let mut nodes: HashMap<&str, &Node> = self.graph.nodes.iter().map(|node| (&*node.name, node)).collect();
        nodes.retain(|name, _| !fed.iter().any(|tensor| node_name(tensor) == *name));
        let find = |tensors: &[String]| tensors.iter().filter_map(|name| nodes.get(node_name(name)).copied()).collect();
        reach(find(outputs), |node| find(&node.inputs))
    }
}

/// The nodes in `pending` and all that are reachable from them through `next`, once each.
fn reach<'a>(mut pending: Vec<&'a Node>, next: impl Fn(&'a Node) -> Vec<&'a Node>) -> Vec<&'a Node> {
    let mut seen = HashSet::new();
    let mut reached = Vec::new();
    while let Some(node) = pending.pop() {
        if seen.insert(std::ptr::from_ref(node)) {
            reached.push(node);
            pending.extend(next(node));
        }
    }
    reached
}
