//! Lowers a TensorFlow graph to ONNX operators, so that its batch axis can be tracked.

use std::collections::HashMap;
use std::ops::Range;

use nereid_backend::Signature;

use crate::GraphDefWithBytes;
use crate::graphdef::{Function, Node};
use crate::lowering::{MAX_DEPTH, OnnxGraphBuilder, tensor};

/// Operators that pass their first input through, with its shape.
const ALIASES: &str = "Cast CheckNumerics Enter EnsureShape Exit Identity LoopCond NextIteration PlaceholderWithDefault \
    Snapshot StopGradient";
const READ_NO_VALUES: &str = "OnesLike Rank Shape ShapeN Size TensorArraySizeV3 TensorListElementShape TensorListLength \
    ZerosLike";
const ELEMENTWISE: &str = "Abs Add AddN AddV2 BiasAdd Ceil Cos Elu Equal Erf Erfc Exp Floor FloorDiv FloorMod Greater \
    GreaterEqual LeakyRelu Less LessEqual Log Log1p LogicalAnd LogicalNot LogicalOr Maximum Minimum Mul Neg NotEqual Pow \
    RealDiv Relu Relu6 Round Rsqrt SelectV2 Selu Sigmoid Sign Sin Softplus Sqrt Square SquaredDifference Sub Tanh";
const REDUCTIONS: &str = "All Any EuclideanNorm Max Mean Min Prod Sum";

/// The inputs that set a size or a branch, which then holds for the whole batch.
fn controlling_inputs(operator: &str) -> Option<Range<usize>> {
    Some(match operator {
        "Fill" | "RandomStandardNormal" | "RandomUniform" | "TensorArrayV3" => 0..1,
        "BroadcastTo" | "MirrorPad" | "OneHot" | "Pad" | "PadV2" | "SplitV" | "Switch" | "TensorListReserve"
        | "Tile" => 1..2,
        "LinSpace" | "ScatterNd" => 2..3,
        "Slice" | "StridedSlice" => 1..4,
        _ if operator.starts_with("Resize") => 1..2,
        _ if operator.starts_with("UnsortedSegment") => 2..3,
        _ => return None,
    })
}

/// A tensor's unique name within `scope`. `name` is `node`, `node:1` or, in a function, `node:output:1`.
fn scoped(scope: &str, name: &str) -> String {
    let (node, rest) = name.trim_start_matches('^').split_once(':').unwrap_or((name.trim_start_matches('^'), "0"));
    tensor(&format!("{scope}{node}"), rest.rsplit(':').next().unwrap_or_default())
}

impl GraphDefWithBytes {
    /// Marks each output whose rows do or may depend on each other. `tensors` are the graph's names for the inputs of
    /// `signature`, and for its outputs.
    pub fn mark_dependent_rows(&self, signature: &mut Signature, tensors: &[Vec<String>; 2]) {
        let mut walker =
            GraphDefToOnnxLowering { functions: self.functions(), lowering: OnnxGraphBuilder::default(), depth: 0 };
        walker.nodes("", self.nodes());
        walker
            .lowering
            .mark(signature, tensors.each_ref().map(|names| names.iter().map(|it| scoped("", it)).collect()));
    }
}

struct GraphDefToOnnxLowering<'a> {
    functions: HashMap<&'a str, &'a Function>,
    lowering: OnnxGraphBuilder,
    depth: usize,
}

impl GraphDefToOnnxLowering<'_> {
    fn nodes(&mut self, scope: &str, nodes: &[Node]) {
        let is_write =
            |node: &&Node| node.operator.starts_with("Assign") || node.operator.starts_with("ResourceScatter");
        let writes: Vec<_> = nodes.iter().filter(is_write).map(|node| &*node.name).collect();
        for node in nodes {
            // A control edge carries no value, unless it leads from a variable's write to its read.
            let reads_write = |name| node.operator == "ReadVariableOp" && writes.contains(&name);
            let inputs = node.inputs.iter().filter(|name| name.strip_prefix('^').is_none_or(reads_write));
            let inputs: Vec<_> = inputs.map(|it| scoped(scope, it)).collect();
            let name = format!("{scope}{}", node.name);
            match self.call_or_control_flow(&name, node, &inputs) {
                Some(results) => {
                    results
                        .into_iter()
                        .enumerate()
                        .for_each(|(at, result)| self.lowering.alias(tensor(&name, at), result));
                }
                None => self.operation(&name, node, inputs),
            }
        }
    }

    /// Inlines a call to `function`, and returns its result tensors.
    fn inline(&mut self, scope: &str, function: &str, arguments: &[String]) -> Vec<String> {
        let is_allowed = self.depth < MAX_DEPTH && !self.lowering.is_full();
        let Some(&function) = self.functions.get(function).filter(|_| is_allowed) else {
            self.lowering.is_partial = true;
            return Vec::new();
        };
        for (parameter, argument) in function.parameters().zip(arguments) {
            self.lowering.alias(scoped(scope, parameter), argument.clone());
        }
        self.depth += 1;
        self.nodes(scope, &function.nodes);
        self.depth -= 1;
        function.results().map(|result| scoped(scope, result)).collect()
    }

    /// Lowers a call, a branch or a loop, and returns its result tensors. `None` for any other node.
    fn call_or_control_flow(&mut self, name: &str, node: &Node, inputs: &[String]) -> Option<Vec<String>> {
        let scope = |part: &str| format!("{name} {part} ");
        let result = |at: usize| tensor(name, format_args!("result{at}"));
        Some(match &*node.operator {
            "IdentityN" => inputs.into(),
            "PartitionedCall" | "StatefulPartitionedCall" => self.inline(&scope("f"), node.function("f")?, inputs),
            operator if self.functions.contains_key(operator) => self.inline(&scope("f"), operator, inputs),
            "If" | "StatelessIf" | "Case" | "StatelessCase" => {
                let (condition, arguments) = inputs.split_first()?;
                let control = self.lowering.control(name, "branch", vec![condition.clone()]);
                let branches: Vec<_> = node.functions().map(|it| self.inline(&scope(it), it, arguments)).collect();
                let results: Vec<_> = (0..branches.first()?.len()).map(result).collect();
                for (at, result) in results.iter().enumerate() {
                    let sources = branches.iter().filter_map(|branch| branch.get(at)).chain([&control]);
                    self.lowering.node(result.clone(), "", sources.cloned().collect(), &[]);
                }
                results
            }
            "While" | "StatelessWhile" => {
                let carried: Vec<_> = (0..inputs.len()).map(result).collect();
                let condition = self.inline(&scope("cond"), node.function("cond")?, &carried);
                let control = self.lowering.control(name, "loop", condition);
                let next = self.inline(&scope("body"), node.function("body")?, &carried);
                for ((carried, first), next) in carried.iter().zip(inputs).zip(next) {
                    self.lowering.node(carried.clone(), "", vec![first.clone(), next, control.clone()], &[]);
                }
                carried
            }
            _ => return None,
        })
    }

    fn operation(&mut self, name: &str, node: &Node, mut inputs: Vec<String>) {
        let lowering = &mut self.lowering;
        let operator = &*node.operator;
        let output = tensor(name, 0);
        let is_among = |list: &str| list.split(' ').any(|listed| listed == operator);
        if let Some((dims, integers)) = node.constant() {
            return lowering.constant(output, dims, integers);
        }
        if let Some(range) = controlling_inputs(operator) {
            let controlling = inputs.iter().take(range.end).skip(range.start).cloned().collect();
            inputs.push(lowering.control(name, if operator == "Switch" { "branch" } else { operator }, controlling));
        }
        match (operator, &inputs[..]) {
            ("ReadVariableOp", [source]) => lowering.alias(output, source.clone()),
            (_, [source]) if is_among(ALIASES) => lowering.alias(output, source.clone()),
            _ if is_among(READ_NO_VALUES) => lowering.node(output, "Shape", inputs, &[]),
            _ if is_among(ELEMENTWISE) => lowering.node(output, "Broadcasting", inputs, &[]),
            _ if is_among(REDUCTIONS) => {
                lowering.node(output, &format!("Reduce{operator}"), inputs, &[("keepdims", node.integer("keep_dims"))]);
            }
            ("Range" | "Reshape", _) => lowering.node(output, operator, inputs, &[]),
            ("Softmax" | "LogSoftmax", _) => lowering.node(output, operator, inputs, &[("axis", -1)]),
            ("TopKV2", _) => lowering.node(output, "TopK", inputs, &[("axis", -1)]),
            ("Cumsum" | "Cumprod" | "CumulativeLogsumexp", _) => lowering.node(output, "CumSum", inputs, &[]),
            ("ExpandDims", _) => lowering.node(output, "Unsqueeze", inputs, &[]),
            ("AvgPool" | "Conv2D" | "Conv3D" | "DepthwiseConv2dNative" | "MaxPool", _) => {
                lowering.node(output, "Conv", inputs, &[]);
            }
            ("MatMul", _) => {
                let flags = [("transA", node.integer("transpose_a")), ("transB", node.integer("transpose_b"))];
                lowering.node(output, "MatMul", inputs, &flags);
            }
            ("ArgMax" | "ArgMin", _) => {
                lowering.node_with_attribute_input(output, operator, inputs, "axis", &[("keepdims", 0)]);
            }
            ("GatherV2", _) => lowering.node_with_attribute_input(output, "Gather", inputs, "axis", &[]),
            ("Transpose", _) => lowering.node_with_attribute_input(output, operator, inputs, "perm", &[]),
            // This slice is `x[0]`, unless an ellipsis or a new axis comes first.
            ("StridedSlice", _)
                if node.integer("shrink_axis_mask")
                    & !node.integer("ellipsis_mask")
                    & !node.integer("new_axis_mask")
                    & 1
                    == 1 =>
            {
                lowering.node(output, "Gather", inputs, &[]);
            }
            _ => lowering.node(output, "", inputs, &[]),
        }
    }
}
