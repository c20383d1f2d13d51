//! OpenVINO's IR: a graph in XML, with its weights in a `.bin` of the same name.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{self, Read, Seek};
use std::path::Path;

use nereid_backend::{DeclaredTensor, Signature};
use nereid_status::{Error, Result};
use nereid_tensor::DataType;
use roxmltree::{Document, Node};

use crate::openvino_rows::mark_dependent_rows;
use crate::source::FileRangeReader;
use crate::{FileFormat, FileHeaderInspection};

/// Operators whose output's size depends on their input's values.
const SIZED_BY_VALUES: [&str; 5] = ["NonMaxSuppression", "MulticlassNms", "MatrixNms", "NonZero", "Unique"];

pub(crate) fn inspect(source: &mut FileRangeReader<impl Read + Seek>) -> io::Result<FileHeaderInspection> {
    let tail = source.read(source.size.saturating_sub(512), 512)?;
    Ok(if tail.windows(6).any(|tag| tag == b"</net>") {
        FileFormat::OpenVinoIr.into()
    } else {
        FileHeaderInspection::damaged(FileFormat::OpenVinoIr, "it is cut off: its <net> has no end")
    })
}

/// What serving needs to know about a model in OpenVINO's intermediate representation (IR).
pub struct IrSummary {
    signature: Signature,
    marks_batch: bool,
    has_variables: bool,
}

pub(crate) fn children<'a>(parent: Node<'a, 'a>, tag: &'static str) -> impl Iterator<Item = Node<'a, 'a>> {
    parent.children().filter(move |node| node.has_tag_name(tag))
}

pub(crate) fn child<'a>(parent: Node<'a, 'a>, tag: &'static str) -> Option<Node<'a, 'a>> {
    children(parent, tag).next()
}

pub(crate) fn value<'a>(node: Node<'a, 'a>, attribute: &str) -> &'a str {
    node.attribute(attribute).unwrap_or_default()
}

struct IrGraph<'a> {
    layers: HashMap<&'a str, Node<'a, 'a>>,
    /// The edges, by the id of the layer that they lead to.
    edges: HashMap<&'a str, Vec<Node<'a, 'a>>>,
}

impl IrSummary {
    /// Reads an IR's XML file. Fails if its weights file is missing or cut off.
    pub fn read(file: &Path) -> Result<Self> {
        let damaged = |error: &dyn std::fmt::Display| {
            Error::invalid(format!("its graph is damaged: {error}")).with_reason("graph-damaged")
        };
        let text = fs::read_to_string(file).map_err(|error| damaged(&error))?;
        let document = Document::parse(&text).map_err(|error| damaged(&error))?;
        let root = document.root_element();
        check_weights(root, &file.with_extension("bin"))?;

        let layers = || children(root, "layers").flat_map(|list| children(list, "layer"));
        let mut net =
            IrGraph { layers: layers().map(|layer| (value(layer, "id"), layer)).collect(), edges: HashMap::new() };
        for edge in children(root, "edges").flat_map(|list| children(list, "edge")) {
            net.edges.entry(value(edge, "to-layer")).or_default().push(edge);
        }
        let of_type = |kind: &'static str| layers().filter(move |layer| value(*layer, "type") == kind);
        let ports = || of_type("Parameter").filter_map(|layer| child(child(layer, "output")?, "port"));
        let inputs = ports().enumerate().map(|(index, port)| declare(port, "", Self::unnamed("INPUT", index)));
        let outputs = of_type("Result").enumerate().map(|(index, layer)| net.output(layer, index));
        let mut signature = Signature { inputs: inputs.collect(), outputs: outputs.collect(), max_batch_size: None };
        mark_dependent_rows(root, &file.with_extension("bin"), &mut signature);
        Ok(Self {
            signature,
            marks_batch: ports().all(has_batch_first),
            has_variables: of_type("Assign").next().is_some(),
        })
    }

    /// The inputs and outputs, in the order of OpenVINO's own ports.
    pub fn signature(&self) -> Signature {
        self.signature.clone()
    }

    /// Whether each input has a layout, such as `NCHW`, that says that its first axis is the batch.
    pub fn marks_batch(&self) -> bool {
        self.marks_batch
    }

    /// Whether a run leaves state for the next, with `Assign` and `ReadValue`.
    pub fn has_variables(&self) -> bool {
        self.has_variables
    }

    /// What to call a tensor with no name, as the outputs of a converted PyTorch model are.
    pub fn unnamed(side: &str, index: usize) -> String {
        format!("{side}__{index}")
    }
}

impl<'a> IrGraph<'a> {
    fn output(&self, result: Node<'a, 'a>, index: usize) -> DeclaredTensor {
        let unnamed = IrSummary::unnamed("OUTPUT", index);
        let port = self.edges.get(value(result, "id")).and_then(|edges| {
            let ports = child(*self.layers.get(value(edges[0], "from-layer"))?, "output")?;
            children(ports, "port").find(|port| value(*port, "id") == value(edges[0], "from-port"))
        });
        let Some(port) = port else { return DeclaredTensor { name: unnamed, ..DeclaredTensor::default() } };
        let mut output = declare(port, value(result, "output_names"), unnamed);
        if !matches!(output.dims.as_deref(), Some([Some(_), ..])) {
            let reason = |operator| format!("has a size that depends on the data, through {operator}");
            output.mixes_rows = self.sized_by(result).map(reason);
        }
        output
    }

    fn sized_by(&self, result: Node<'a, 'a>) -> Option<&'a str> {
        let mut pending = vec![result];
        let mut seen = HashSet::new();
        while let Some(layer) = pending.pop() {
            let operator = value(layer, "type");
            if SIZED_BY_VALUES.contains(&operator) {
                return Some(operator);
            }
            // A scatter has the shape of its first input, whatever the others are.
            let shapes = |edge: &&Node| !operator.starts_with("Scatter") || value(**edge, "to-port") == "0";
            let edges = self.edges.get(value(layer, "id")).into_iter().flatten().filter(shapes);
            let sources = edges.map(|edge| value(*edge, "from-layer")).filter(|id| seen.insert(*id));
            pending.extend(sources.filter_map(|id| self.layers.get(id).copied()));
        }
        None
    }
}

/// Describes a port's tensor. If it has several names, this takes the first in sorted order, as OpenVINO does.
fn declare(port: Node, own_names: &str, unnamed: String) -> DeclaredTensor {
    let names = if own_names.is_empty() { value(port, "names") } else { own_names }.replace("\\,", "\0");
    let name = names.split(',').filter(|name| !name.is_empty()).min().map(|name| name.replace('\0', ","));
    // The IR writes `I32` and `U8`, and the other types as the protocol does.
    let datatype = value(port, "precision").replacen('I', "INT", 1).replacen('U', "UINT", 1).parse::<DataType>().ok();
    DeclaredTensor {
        name: name.unwrap_or(unnamed),
        datatype,
        dims: Some(children(port, "dim").map(|dim| dim.text()?.trim().parse().ok()).collect()),
        ..DeclaredTensor::default()
    }
}

fn has_batch_first(port: Node) -> bool {
    let layout = port.descendants().find_map(|node| node.attribute("layout")).unwrap_or_default();
    layout.starts_with("[N,") || layout == "[N]"
}

fn check_weights(root: Node, file: &Path) -> Result<()> {
    let end = |data: Node| {
        let number = |name| value(data, name).parse::<u64>().ok();
        Some(number("offset")?.saturating_add(number("size")?))
    };
    let constants = root.descendants().filter(|layer| layer.has_tag_name("layer") && value(*layer, "type") == "Const");
    let needed = constants.filter_map(|layer| end(child(layer, "data")?)).max().unwrap_or(0);
    let fault = match fs::metadata(file).map(|found| found.len()) {
        Ok(size) if size < needed => format!("is cut off: it has {size} of {needed} bytes"),
        Err(_) if needed > 0 => "is not beside it".into(),
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("its weights are in {}, which {fault}", file.file_name().unwrap_or_default().display()))
        .with_reason("weights-missing"))
}
