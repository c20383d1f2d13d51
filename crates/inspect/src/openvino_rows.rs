//! Lowers OpenVINO's IR to ONNX operators, so that its batch axis can be tracked.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use nereid_backend::Signature;
use roxmltree::Node;

use crate::graph::MAX_RANK;
use crate::lowering::{MAX_DEPTH, OnnxGraphBuilder, tensor};
use crate::openvino::{child, children, value};

const ELEMENTWISE: &str = "Abs Add Ceiling Clamp Cos Divide Elu Equal Erf Exp FakeQuantize Floor FloorMod Gelu Greater \
    GreaterEqual HSigmoid HSwish Less LessEqual Log LogicalAnd LogicalNot LogicalOr Maximum Minimum Mish Mod Multiply \
    Negative NotEqual Power PReLU ReLU Round Select Sigmoid Sign Sin SoftPlus Sqrt SquaredDifference Subtract Swish Tanh";
/// Operators that ONNX also has, with the same inputs.
const AS_IN_ONNX: &str = "CumSum Range Reshape Squeeze Unsqueeze";

/// The inputs that set a size, which then holds for the whole batch.
fn controlling_inputs(operator: &str) -> Option<Range<usize>> {
    Some(match operator {
        "RandomUniform" => 0..1,
        "Broadcast" | "OneHot" | "Tile" => 1..2,
        "Interpolate" | "Pad" | "VariadicSplit" => 1..3,
        "Slice" | "StridedSlice" => 1..5,
        _ => return None,
    })
}

/// Marks each output whose rows do or may depend on each other. `weights` is the `.bin` file.
pub(crate) fn mark_dependent_rows(net: Node, weights: &Path, signature: &mut Signature) {
    let mut walker = IrToOnnxLowering { weights: File::open(weights).ok(), lowering: OnnxGraphBuilder::default() };
    walker.graph("", net, 0);
    let ends =
        |kind| layers(net).filter(|layer| value(*layer, "type") == kind).map(|it| first("", value(it, "id"))).collect();
    walker.lowering.mark(signature, [ends("Parameter"), ends("Result")]);
}

fn layers<'a>(graph: Node<'a, 'a>) -> impl Iterator<Item = Node<'a, 'a>> {
    children(graph, "layers").flat_map(|list| children(list, "layer"))
}

/// A layer's first output.
fn first(scope: &str, layer: &str) -> String {
    tensor(&format!("{scope}{layer}"), 0)
}

struct IrToOnnxLowering {
    weights: Option<File>,
    lowering: OnnxGraphBuilder,
}

impl IrToOnnxLowering {
    fn graph(&mut self, scope: &str, graph: Node, depth: usize) {
        let mut sources: HashMap<&str, BTreeMap<usize, String>> = HashMap::new();
        for edge in children(graph, "edges").flat_map(|list| children(list, "edge")) {
            let source = tensor(&format!("{scope}{}", value(edge, "from-layer")), value(edge, "from-port"));
            let port = value(edge, "to-port").parse().unwrap_or_default();
            sources.entry(value(edge, "to-layer")).or_default().insert(port, source);
        }
        for layer in layers(graph) {
            let inputs = sources.remove(value(layer, "id")).unwrap_or_default().into_values().collect();
            let name = format!("{scope}{}", value(layer, "id"));
            match value(layer, "type") {
                "If" | "Loop" | "TensorIterator" if depth >= MAX_DEPTH => self.lowering.is_partial = true,
                "If" | "Loop" | "TensorIterator" => self.control_flow(&name, layer, inputs, depth),
                _ => self.operation(&name, layer, inputs),
            }
        }
    }

    fn control_flow(&mut self, name: &str, layer: Node, inputs: Vec<String>, depth: usize) {
        let (title, control_count) = match value(layer, "type") {
            "If" => ("branch", 1),
            "Loop" => ("loop", 2),
            _ => ("loop", 0),
        };
        let mut controlling: Vec<_> = inputs.iter().take(control_count).cloned().collect();
        let mut results = Vec::new();
        for (body, ports) in [("body", "port_map"), ("then_body", "then_port_map"), ("else_body", "else_port_map")] {
            let (Some(graph), Some(ports)) = (child(layer, body), child(layer, ports)) else { continue };
            let scope = format!("{name} {body} ");
            self.graph(&scope, graph, depth + 1);
            for port in children(ports, "input") {
                let parameter = value(port, "internal_layer_id");
                let outer = value(port, "external_port_id").parse().ok().and_then(|at: usize| inputs.get(at)).cloned();
                let back_edges = children(layer, "back_edges").flat_map(|list| children(list, "edge"));
                let fed_back = back_edges.filter(|edge| value(*edge, "to-layer") == parameter);
                let sources = outer.into_iter().chain(fed_back.map(|edge| first(&scope, value(edge, "from-layer"))));
                self.lowering.node(first(&scope, parameter), "", sources.collect(), &[]);
            }
            for port in children(ports, "output") {
                let is_condition = value(port, "purpose") == "execution_condition";
                if is_condition { &mut controlling } else { &mut results }
                    .push(first(&scope, value(port, "internal_layer_id")));
            }
        }
        results.push(self.lowering.control(name, title, controlling));
        self.lowering.node(tensor(name, 0), "", results, &[]);
    }

    fn operation(&mut self, name: &str, layer: Node, mut inputs: Vec<String>) {
        let operator = value(layer, "type");
        let output = tensor(name, 0);
        let text = |attribute| child(layer, "data").map_or("", |data| value(data, attribute));
        if operator == "Const" {
            let dims = text("shape").split(',').filter_map(|size| size.trim().parse().ok()).collect();
            let integers = child(layer, "data").and_then(|data| self.integers(data));
            return self.lowering.constant(output, dims, integers);
        }
        let lowering = &mut self.lowering;
        let is_among = |list: &str| list.split(' ').any(|listed| listed == operator);
        let flag = |attribute| i64::from(text(attribute).eq_ignore_ascii_case("true"));
        let axis = [("axis", text("axis").parse().unwrap_or(-1))];
        if let Some(range) = controlling_inputs(operator) {
            let controlling = inputs.iter().take(range.end).skip(range.start).cloned().collect();
            inputs.push(lowering.control(name, operator, controlling));
        }
        match (operator, &inputs[..]) {
            ("Convert" | "ConvertLike" | "Result", [source, ..]) => lowering.alias(output, source.clone()),
            ("ShapeOf", _) => lowering.node(output, "Shape", inputs, &[]),
            _ if is_among(ELEMENTWISE) => lowering.node(output, "Broadcasting", inputs, &[]),
            _ if is_among(AS_IN_ONNX) => lowering.node(output, operator, inputs, &[]),
            _ if operator.starts_with("Reduce") => {
                lowering.node(output, operator, inputs, &[("keepdims", flag("keep_dims"))]);
            }
            ("MVN" | "NormalizeL2", [_, _]) => lowering.node(output, "ReduceMean", inputs, &[]),
            ("SoftMax" | "Softmax", _) => lowering.node(output, "Softmax", inputs, &axis),
            ("LogSoftmax" | "TopK", _) => lowering.node(output, operator, inputs, &axis),
            ("AvgPool" | "Convolution" | "GroupConvolution" | "MaxPool", _) => {
                lowering.node(output, "Conv", inputs, &[])
            }
            ("MatMul", _) => {
                lowering.node(
                    output,
                    operator,
                    inputs,
                    &[("transA", flag("transpose_a")), ("transB", flag("transpose_b"))],
                );
            }
            ("Gather", _) => lowering.node_with_attribute_input(output, operator, inputs, "axis", &[]),
            ("Transpose", _) => lowering.node_with_attribute_input(output, operator, inputs, "perm", &[]),
            _ => lowering.node(output, "", inputs, &[]),
        }
    }

    /// The values of a constant that is small enough to be a shape or a list of axes.
    fn integers(&self, data: Node) -> Option<Vec<i64>> {
        let size = value(data, "size").parse().ok().filter(|&size| size <= MAX_RANK * size_of::<i64>())?;
        let mut bytes = vec![0; size];
        self.weights.as_ref()?.read_exact_at(&mut bytes, value(data, "offset").parse().ok()?).ok()?;
        match value(data, "element_type") {
            "i32" => Some(bytes.as_chunks().0.iter().map(|&it| i32::from_le_bytes(it).into()).collect()),
            "i64" => Some(bytes.as_chunks().0.iter().map(|&it| i64::from_le_bytes(it)).collect()),
            _ => None,
        }
    }
}
