//! Follows the batch axis through an ONNX graph, to find operators that compute one row from others.
//!
//! Where the axis cannot be tracked, as after a reshape to an unknown shape, operators that work along a first axis are
//! marked as doubtful. The engine's test batches are left to find the rest.

use std::collections::HashMap;
use std::ops::Range;

use nereid_backend::DeclaredTensor;

use crate::OnnxGraph;
use crate::graph::{OnnxNode, OnnxTensorProto};

/// The domain that marks a node lowered from another format, all of whose inputs set a size, a branch or a loop count.
pub(crate) const CONTROL_DOMAIN: &str = "nereid.control";

/// Operators that compute one quantization scale for the whole tensor, and so for the whole batch.
const DYNAMIC_QUANTIZERS: [&str; 3] = ["DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"];

/// Operators whose output elements each depend only on the input elements at the same position, after broadcasting.
/// `Broadcasting` stands for any such operator of another format.
const ELEMENTWISE: &str = "Abs Add And Broadcasting Cast Ceil Celu Clip Cos Div Dropout Elu Equal Erf Exp Floor Gelu Greater \
    GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul \
    Neg Not Or Pow PRelu Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus Softsign Sqrt Sub Sum Tan Tanh Where Xor";

/// Operators that treat the first axis as the batch, and work across the others.
const SPATIAL: &str =
    "AveragePool Conv ConvTranspose GlobalAveragePool GlobalMaxPool InstanceNormalization LRN MaxPool";

/// Operators that work along the axes that they are given, as do `CumSum` and those named `Reduce…`.
const ALONG_AXES: &str = "ArgMax ArgMin Hardmax LogSoftmax LpNormalization Softmax TopK";

/// The inputs that set a size, a branch or a number of steps, which then holds for the whole batch.
fn controlling_inputs(operator: &str) -> Range<usize> {
    match operator {
        "If" | "ConstantOfShape" => 0..1,
        "Loop" => 0..2,
        "Range" => 0..3,
        "Expand" | "OneHot" | "Pad" | "Reshape" | "Tile" | "TopK" | "Upsample" => 1..2,
        "Resize" | "Slice" => 1..5,
        _ => 0..0,
    }
}

/// Where the batch axis is in a tensor that holds request data.
#[derive(Clone)]
pub(crate) enum BatchAxisStatus {
    /// The batch axis is `axis`, in a tensor of `rank` dimensions.
    Along { axis: usize, rank: usize },
    /// The batch axis could not be tracked.
    Lost,
    /// As `Lost`, and for the given reason test batches cannot prove the rows independent.
    Doubtful(String),
    /// An element depends on several requests, for the given reason.
    Mixed(String),
}

impl BatchAxisStatus {
    pub(crate) fn mark(&self, output: &mut DeclaredTensor) {
        match self {
            Self::Mixed(cause) => output.depends_on_batch = Some(cause.clone()),
            Self::Doubtful(cause) => output.row_doubt = Some(cause.clone()),
            Self::Along { .. } | Self::Lost => {}
        }
    }
}

/// A list of sizes that starts with the batch size.
#[derive(Clone, Copy)]
enum BatchSizeDerivedValue {
    Shape,
    Batch,
    Joined { rank: usize },
}

#[derive(Default)]
struct BatchAxisTracker<'a> {
    rows: HashMap<&'a str, BatchAxisStatus>,
    constants: HashMap<&'a str, &'a OnnxTensorProto>,
    /// The tensors that exporters use to compute a shape such as `[x.size(0), constants…]`.
    sizes: HashMap<&'a str, BatchSizeDerivedValue>,
}

impl OnnxGraph {
    /// Where the batch axis ends up in each output. `inputs` are the batched inputs, with their ranks.
    pub(crate) fn follow_rows(&self, inputs: &[(&str, Option<usize>)]) -> HashMap<String, BatchAxisStatus> {
        let mut tracker = BatchAxisTracker::default();
        for &(name, rank) in inputs {
            tracker.rows.insert(
                name,
                rank.filter(|&it| it > 0)
                    .map_or(BatchAxisStatus::Lost, |rank| BatchAxisStatus::Along { axis: 0, rank }),
            );
        }
        // A graph from another format has its loops as cycles, which each pass follows once more.
        let mut reached = 0;
        loop {
            tracker.follow(self);
            let suspects = tracker
                .rows
                .values()
                .filter(|rows| matches!(rows, BatchAxisStatus::Doubtful(_) | BatchAxisStatus::Mixed(_)));
            let before = std::mem::replace(&mut reached, tracker.rows.len() + suspects.count());
            if reached <= before {
                break;
            }
        }
        self.outputs
            .iter()
            .filter_map(|output| Some((output.name.clone(), tracker.rows.get(&*output.name)?.clone())))
            .collect()
    }
}

impl<'a> BatchAxisTracker<'a> {
    fn follow(&mut self, graph: &'a OnnxGraph) {
        self.constants.extend(graph.initializers.iter().map(|weights| (&*weights.name, weights)));
        for node in &graph.nodes {
            let mut sources: Vec<&str> = node.inputs.iter().map(String::as_str).collect();
            for body in node.attributes.iter().filter_map(|attribute| attribute.body.as_ref()) {
                // A loop body's first two inputs are its counter and its condition.
                let passed = body.inputs.iter().skip(if node.operator == "Loop" { 2 } else { 0 });
                if sources.iter().any(|name| self.rows.contains_key(name)) {
                    self.rows.extend(passed.map(|input| (&*input.name, BatchAxisStatus::Lost)));
                }
                self.follow(body);
                sources.extend(body.outputs.iter().map(|output| output.name.as_str()));
            }
            if let (Some(value), [output]) = (node.constant(), &node.outputs[..]) {
                self.constants.insert(output, value);
            }
            if let (Some(sizes), [output]) = (self.compute_sizes(node), &node.outputs[..]) {
                self.sizes.insert(output, sizes);
            }
            let carried: Vec<&BatchAxisStatus> = sources.iter().filter_map(|name| self.rows.get(name)).collect();
            if carried.is_empty() || ["Shape", "Size"].contains(&&*node.operator) {
                continue;
            }
            let own = self.apply(node).or_else(|| self.doubt(node)).unwrap_or(BatchAxisStatus::Lost);
            let found = || carried.iter().copied().chain([&own]);
            let mixed = found().find(|rows| matches!(rows, BatchAxisStatus::Mixed(_)));
            let rows = mixed
                .or_else(|| found().find(|rows| matches!(rows, BatchAxisStatus::Doubtful(_))))
                .unwrap_or(&own)
                .clone();
            // An empty name stands for an omitted output or input.
            for output in node.outputs.iter().filter(|name| !name.is_empty()) {
                self.rows.insert(output, rows.clone());
            }
        }
    }

    fn compute_sizes(&self, node: &OnnxNode) -> Option<BatchSizeDerivedValue> {
        let first = self.sizes.get(&**node.inputs.first()?);
        match (&*node.operator, first) {
            ("Shape", _) => (self.batch_axis(node, 0)?.0 == 0 && node.integer("start").is_none())
                .then_some(BatchSizeDerivedValue::Shape),
            ("Gather", Some(BatchSizeDerivedValue::Shape)) => {
                (self.constant(node, 1)?.integers()? == [0]).then_some(BatchSizeDerivedValue::Batch)
            }
            ("Unsqueeze", Some(BatchSizeDerivedValue::Batch)) => Some(BatchSizeDerivedValue::Batch),
            ("Concat", Some(BatchSizeDerivedValue::Batch)) => {
                let lengths = (1..node.inputs.len()).map(|input| Some(self.constant(node, input)?.integers()?.len()));
                Some(BatchSizeDerivedValue::Joined { rank: 1 + lengths.sum::<Option<usize>>()? })
            }
            _ => None,
        }
    }

    /// The batch axis and the rank of a node's input.
    fn batch_axis(&self, node: &OnnxNode, input: usize) -> Option<(usize, usize)> {
        match self.rows.get(&**node.inputs.get(input)?)? {
            &BatchAxisStatus::Along { axis, rank } => Some((axis, rank)),
            _ => None,
        }
    }

    fn constant(&self, node: &OnnxNode, input: usize) -> Option<&'a OnnxTensorProto> {
        self.constants.get(&**node.inputs.get(input)?).copied().filter(|_| !self.carries_rows(node, input))
    }

    fn carries_rows(&self, node: &OnnxNode, input: usize) -> bool {
        node.inputs.get(input).is_some_and(|name| self.rows.contains_key(&**name))
    }

    /// A node's axes, which are an attribute in older operator sets and the second input in newer ones. Empty if left
    /// out, and `None` if computed at run time.
    fn axes(&self, node: &OnnxNode) -> Option<Vec<i64>> {
        match node.inputs.get(1).filter(|name| !name.is_empty()) {
            Some(_) => self.constant(node, 1)?.integers(),
            None => Some(node.integers("axes").unwrap_or_default().into()),
        }
    }

    /// Whether a node whose batch axis is untracked may combine rows.
    fn doubt(&self, node: &OnnxNode) -> Option<BatchAxisStatus> {
        let operator = &*node.operator;
        let mut conditions = node.attributes.iter().filter_map(|attribute| attribute.body.as_ref()?.outputs.first());
        if node.domain == CONTROL_DOMAIN
            || controlling_inputs(operator).any(|input| self.carries_rows(node, input))
            || (operator == "Loop" && conditions.any(|condition| self.rows.contains_key(&*condition.name)))
        {
            return Some(BatchAxisStatus::Doubtful(format!("callers' values control a {operator}")));
        }
        let axes = match operator {
            _ if operator == "CumSum" || operator.starts_with("Reduce") => self.axes(node)?,
            _ if ALONG_AXES.split(' ').any(|listed| listed == operator) => vec![node.integer("axis")?],
            _ => return None,
        };
        (axes.is_empty() || axes.contains(&0))
            .then(|| BatchAxisStatus::Doubtful(format!("{operator} runs along a first axis")))
    }

    /// Where a node's outputs have the batch axis. `None` if that cannot be told.
    fn apply(&self, node: &OnnxNode) -> Option<BatchAxisStatus> {
        let operator = &*node.operator;
        let is_among = |list: &str| list.split(' ').any(|listed| listed == operator);
        let across = || Some(BatchAxisStatus::Mixed(format!("{operator} runs across the batch")));
        if node.domain == CONTROL_DOMAIN {
            return None;
        }
        if DYNAMIC_QUANTIZERS.contains(&operator) {
            return Some(BatchAxisStatus::Mixed(format!("{operator} takes one scale for the whole batch")));
        }
        if is_among(ELEMENTWISE) {
            return self.broadcast(node);
        }
        if operator.starts_with("Reduce") && self.axes(node)?.is_empty() {
            let is_idle = node.integer("noop_with_empty_axes") == Some(1);
            let (axis, rank) = self.batch_axis(node, 0)?;
            return if is_idle { Some(BatchAxisStatus::Along { axis, rank }) } else { across() };
        }
        if operator == "BatchNormalization" && node.integer("training_mode") == Some(1) {
            return across();
        }
        if ["MatMul", "Gemm"].contains(&operator) {
            return self.product(node);
        }

        let (axis, rank) = self.batch_axis(node, 0)?;
        let same = Some(BatchAxisStatus::Along { axis, rank });
        let resolve = |written: i64| usize::try_from(if written < 0 { written + rank as i64 } else { written }).ok();
        let resolve_all = |written: Vec<i64>| written.into_iter().map(resolve).collect::<Option<Vec<_>>>();
        let written_axis = |default| resolve(node.integer("axis").unwrap_or(default));
        let unless = |is_across: bool| if is_across { across() } else { same.clone() };
        let reduced = |axes: &[usize]| match (axes.contains(&axis), node.integer("keepdims")) {
            (true, _) => across(),
            (false, Some(0)) => without(axis, rank, axes),
            (false, _) => same.clone(),
        };
        match operator {
            _ if operator.starts_with("Reduce") => reduced(&resolve_all(self.axes(node)?)?),
            _ if is_among(SPATIAL) => unless(axis != 0),
            "BatchNormalization" => same,
            "ArgMax" | "ArgMin" => reduced(&[written_axis(0)?]),
            "TopK" | "Slice" if (1..5).any(|input| self.carries_rows(node, input)) => None,
            "Softmax" | "LogSoftmax" | "Hardmax" | "LpNormalization" | "TopK" => unless(written_axis(-1)? == axis),
            "LayerNormalization" | "RMSNormalization" => unless(written_axis(-1)? <= axis),
            "CumSum" => unless(resolve_all(self.axes(node)?)? == [axis]),
            "MeanVarianceNormalization" => {
                unless(resolve_all(node.integers("axes").unwrap_or(&[0, 2, 3]).into())?.contains(&axis))
            }
            // With the default layout, a recurrent operator's first axis is time.
            "LSTM" | "GRU" | "RNN" if node.integer("layout").unwrap_or(0) == axis as i64 => across(),
            "Gather" if written_axis(0)? == axis => self.constant(node, 1).and(across()),
            "Slice" => {
                let sliced = resolve_all(self.constant(node, 3)?.integers()?)?;
                let Some(at) = sliced.iter().position(|&it| it == axis) else { return same };
                (*self.constant(node, 4)?.integers()?.get(at)? != 1).then(across)?
            }
            "Transpose" => {
                let order = node.integers("perm");
                let moved = order.map_or(Some(rank - 1 - axis), |it| it.iter().position(|&from| from == axis as i64));
                Some(BatchAxisStatus::Along { axis: moved?, rank })
            }
            "Squeeze" => without(axis, rank, &resolve_all(self.axes(node).filter(|axes| !axes.is_empty())?)?),
            "Unsqueeze" => {
                let added = self.axes(node)?;
                let rank = rank + added.len();
                let is_added =
                    |at: &usize| added.contains(&(*at as i64)) || added.contains(&(*at as i64 - rank as i64));
                Some(BatchAxisStatus::Along { axis: (0..rank).filter(|at| !is_added(at)).nth(axis)?, rank })
            }
            "Flatten" if axis == 0 && written_axis(1)? > 0 => Some(BatchAxisStatus::Along { axis: 0, rank: 2 }),
            "Reshape" => {
                if let Some(&BatchSizeDerivedValue::Joined { rank }) = self.sizes.get(&**node.inputs.get(1)?) {
                    return (axis == 0).then_some(BatchAxisStatus::Along { axis, rank });
                }
                // The batch axis survives if the axes before it keep their sizes, and its own is kept or inferred.
                let sizes = self.constant(node, 1)?.integers()?;
                let stays = sizes.get(..axis)?.iter().all(|&size| size == 0) && *sizes.get(axis)? <= 0;
                stays.then_some(BatchAxisStatus::Along { axis, rank: sizes.len() })
            }
            _ => None,
        }
    }

    fn broadcast(&self, node: &OnnxNode) -> Option<BatchAxisStatus> {
        let mut rank = 0;
        let mut from_end = None;
        for input in (0..node.inputs.len()).filter(|&input| !node.inputs[input].is_empty()) {
            if !self.carries_rows(node, input) {
                rank = rank.max(self.constant(node, input)?.dims.len());
                continue;
            }
            let (axis, own_rank) = self.batch_axis(node, input)?;
            rank = rank.max(own_rank);
            if *from_end.get_or_insert(own_rank - axis) != own_rank - axis {
                return Some(BatchAxisStatus::Mixed(format!("{} pairs each row with the others", node.operator)));
            }
        }
        Some(BatchAxisStatus::Along { axis: rank - from_end?, rank })
    }

    fn product(&self, node: &OnnxNode) -> Option<BatchAxisStatus> {
        let summed_axis = |input: usize, rank: usize| {
            let is_transposed = node.integer(["transA", "transB"][input]) == Some(1);
            if (input == 0) != is_transposed { rank - 1 } else { rank.saturating_sub(2) }
        };
        let is_summed =
            |input| self.batch_axis(node, input).is_some_and(|(axis, rank)| axis == summed_axis(input, rank));
        if is_summed(0) || is_summed(1) {
            return Some(BatchAxisStatus::Mixed(format!("{} sums across the batch", node.operator)));
        }
        let (axis, rank) = self.batch_axis(node, 0)?;
        let keeps_place = self.constant(node, 1)?.dims.len() == 2 && node.integer("transA") != Some(1);
        (keeps_place && !self.carries_rows(node, 2)).then_some(BatchAxisStatus::Along { axis, rank })
    }
}

/// Where the batch axis is once the `removed` axes are gone.
fn without(axis: usize, rank: usize, removed: &[usize]) -> Option<BatchAxisStatus> {
    let kept: Vec<usize> = (0..rank).filter(|at| !removed.contains(at)).collect();
    Some(BatchAxisStatus::Along { axis: kept.iter().position(|&at| at == axis)?, rank: kept.len() })
}
