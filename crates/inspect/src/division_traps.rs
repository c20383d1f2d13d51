//! Whether a caller's values can make an ONNX graph trap.
//!
//! A processor traps when an integer is divided by zero, or the least integer by -1, and no runtime can catch that.
//! Division of floats is harmless, and so is the arithmetic on shapes that exporters write.

use std::collections::HashMap;

use crate::OnnxGraph;
use crate::graph::{OnnxFunction, OnnxNode, OnnxTensorProto};
use crate::rows::SIZED_BY_VALUES;

/// ONNX's numbers for the integer types.
const INTEGER_TYPES: [i64; 8] = [2, 3, 4, 5, 6, 7, 12, 13];

/// Operators whose output has the values of their first input, or some of them.
const KEEP_VALUES: [&str; 12] = [
    "Identity",
    "Cast",
    "CastLike",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "Expand",
    "Flatten",
    "Transpose",
    "Tile",
    "Slice",
    "Gather",
];

/// The deepest nesting of function calls that is followed. A damaged file's functions may call each other in a cycle.
const MAX_CALL_DEPTH: usize = 16;
const MAX_NODES: usize = 1 << 22;

/// What is known about a tensor.
#[derive(Clone, Copy, Default, PartialEq)]
struct DivisorSafetyFacts {
    /// Whether the tensor holds integers. `None` if its type cannot be told.
    is_integer: Option<bool>,
    /// Whether the tensor's values depend on request data. Depending only on an input's shape does not count.
    depends_on_request: bool,
    /// Whether the tensor's size depends on request data.
    is_sized_by_request: bool,
    /// Whether the tensor is a constant that may hold 0 or -1.
    is_unsafe_divisor: bool,
}

type DivisorFactsByName<'a> = HashMap<&'a str, DivisorSafetyFacts>;

impl OnnxGraph {
    /// The first operator that a caller's values can make trap, in a branch, a loop or a function too.
    pub fn find_trap(&self) -> Option<&str> {
        let mut finder = DivisionTrapFinder { functions: &self.functions, depth: 0, nodes_left: MAX_NODES };
        // An input that has an initializer is a default, which old exporters write for every weight.
        let is_required = |name: &str| self.initializers.iter().all(|weights| weights.name != name);
        let inputs: Vec<_> = self
            .inputs
            .iter()
            .map(|input| DivisorSafetyFacts {
                depends_on_request: is_required(&input.name),
                ..DivisorSafetyFacts::default()
            })
            .collect();
        finder.graph(self, &inputs, &mut DivisorFactsByName::new()).err()
    }
}

struct DivisionTrapFinder<'a> {
    functions: &'a [OnnxFunction],
    depth: usize,
    nodes_left: usize,
}

/// The facts about a node's or a graph's outputs, or as the error, the operator that can trap.
type DivisorFactsOrTrap<'a> = Result<Vec<DivisorSafetyFacts>, &'a str>;

impl<'a> DivisionTrapFinder<'a> {
    /// Walks a graph or a body. A body sees the names of the graphs around it, so they share one scope.
    fn graph(
        &mut self,
        graph: &'a OnnxGraph,
        inputs: &[DivisorSafetyFacts],
        scope: &mut DivisorFactsByName<'a>,
    ) -> DivisorFactsOrTrap<'a> {
        scope.extend(graph.initializers.iter().map(|weights| (&*weights.name, constant(weights))));
        for (input, given) in graph.inputs.iter().zip(inputs) {
            let is_integer = input.element_type().map(is_integer_type).or(given.is_integer);
            let facts = scope.entry(&input.name).or_default();
            *facts = DivisorSafetyFacts {
                is_integer,
                is_unsafe_divisor: facts.is_unsafe_divisor || given.is_unsafe_divisor,
                ..*given
            };
        }
        self.nodes(&graph.nodes, scope)?;
        Ok(graph.outputs.iter().map(|output| look_up(scope, &output.name)).collect())
    }

    fn nodes(&mut self, nodes: &'a [OnnxNode], scope: &mut DivisorFactsByName<'a>) -> Result<(), &'a str> {
        for node in nodes {
            let Some(left) = self.nodes_left.checked_sub(1) else { break };
            self.nodes_left = left;
            let inputs: Vec<_> = node.inputs.iter().map(|name| look_up(scope, name)).collect();
            let outputs = self.node(node, &inputs, scope)?;
            // An empty name stands for an omitted output or input.
            scope.extend(node.outputs.iter().map(String::as_str).zip(outputs).filter(|(name, _)| !name.is_empty()));
        }
        Ok(())
    }

    fn node(
        &mut self,
        node: &'a OnnxNode,
        inputs: &[DivisorSafetyFacts],
        scope: &mut DivisorFactsByName<'a>,
    ) -> DivisorFactsOrTrap<'a> {
        let is_called = |function: &&OnnxFunction| function.name == node.operator && function.domain == node.domain;
        if let Some(function) = self.functions.iter().find(is_called).filter(|_| self.depth < MAX_CALL_DEPTH) {
            return self.call(function, inputs);
        }
        if let ("Div" | "Mod", [dividend, divisor]) = (&*node.operator, inputs)
            && dividend.is_integer.or(divisor.is_integer) == Some(true)
            && (divisor.depends_on_request || (dividend.depends_on_request && divisor.is_unsafe_divisor))
        {
            return Err(&node.operator);
        }
        if node.attributes.iter().any(|attribute| attribute.body.is_some()) {
            return self.control_flow(node, inputs, scope);
        }
        Ok((0..node.outputs.len()).map(|index| output_of(node, index, inputs)).collect())
    }

    fn call(&mut self, function: &'a OnnxFunction, inputs: &[DivisorSafetyFacts]) -> DivisorFactsOrTrap<'a> {
        let mut scope = function.inputs.iter().map(String::as_str).zip(inputs.iter().copied()).collect();
        self.depth += 1;
        self.nodes(&function.nodes, &mut scope)?;
        self.depth -= 1;
        Ok(function.outputs.iter().map(|name| look_up(&scope, name)).collect())
    }

    /// Walks `If`, `Loop`, `Scan` and the like. A body's outputs feed back into its inputs, so if anything that it
    /// reads depends on request data, all of them are assumed to.
    fn control_flow(
        &mut self,
        node: &'a OnnxNode,
        inputs: &[DivisorSafetyFacts],
        scope: &mut DivisorFactsByName<'a>,
    ) -> DivisorFactsOrTrap<'a> {
        let mut depends_on_request = inputs.iter().any(|input| input.depends_on_request);
        let mut outputs = vec![DivisorSafetyFacts::default(); node.outputs.len()];
        for body in node.attributes.iter().filter_map(|attribute| attribute.body.as_ref()) {
            let given = |depends_on_request| -> Vec<_> {
                let facts =
                    |index| DivisorSafetyFacts { depends_on_request, ..inputs.get(index).copied().unwrap_or_default() };
                (0..body.inputs.len()).map(facts).collect()
            };
            let results = self.graph(body, &given(depends_on_request), scope)?;
            if !depends_on_request && results.iter().any(|result| result.depends_on_request) {
                depends_on_request = true;
                self.graph(body, &given(true), scope)?;
            }
            // Outputs are matched from the end, since a loop's body returns its condition first.
            for (output, result) in outputs.iter_mut().rev().zip(results.iter().rev()) {
                output.is_integer = output.is_integer.or(result.is_integer);
                output.is_sized_by_request |= result.is_sized_by_request;
                output.is_unsafe_divisor |= result.is_unsafe_divisor;
            }
        }
        Ok(outputs.into_iter().map(|output| DivisorSafetyFacts { depends_on_request, ..output }).collect())
    }
}

fn look_up(scope: &DivisorFactsByName, name: &str) -> DivisorSafetyFacts {
    scope.get(name).copied().unwrap_or_default()
}

fn is_integer_type(number: impl Into<i64>) -> bool {
    INTEGER_TYPES.contains(&number.into())
}

fn constant(weights: &OnnxTensorProto) -> DivisorSafetyFacts {
    let is_integer = is_integer_type(weights.element);
    let is_unsafe_divisor = is_integer && weights.may_hold_zero_or_minus_one();
    DivisorSafetyFacts { is_integer: Some(is_integer), is_unsafe_divisor, ..DivisorSafetyFacts::default() }
}

fn output_of(node: &OnnxNode, index: usize, inputs: &[DivisorSafetyFacts]) -> DivisorSafetyFacts {
    let operator = node.operator.as_str();
    let input = |index: usize| inputs.get(index).copied().unwrap_or_default();
    let value = node.tensor("value").map(constant);
    if operator == "Constant" {
        let single = node.integer("value_int");
        let integers = single.as_ref().map(std::slice::from_ref).or(node.integers("value_ints"));
        let is_unsafe_divisor = integers.is_some_and(|values| values.iter().any(|value| matches!(value, 0 | -1)));
        return value.unwrap_or(DivisorSafetyFacts {
            is_integer: Some(integers.is_some()),
            is_unsafe_divisor,
            ..DivisorSafetyFacts::default()
        });
    }
    let named_type = node.integer("to").or(node.integer("dtype")).map(is_integer_type);
    let is_integer = match (operator, index) {
        _ if !["", "ai.onnx"].contains(&&*node.domain) => None,
        _ if named_type.is_some() => named_type,
        ("Shape" | "Size" | "ArgMax" | "ArgMin" | "NonZero" | "NonMaxSuppression" | "SequenceLength", _)
        | ("Multinomial" | "QuantizeLinear", _)
        | ("TopK" | "Unique" | "MaxPool" | "StringSplit", 1..)
        | ("DynamicQuantizeLinear", 0 | 2) => Some(true),
        ("DequantizeLinear" | "TfIdfVectorizer", _) => Some(false),
        ("ConstantOfShape", _) => Some(value.is_some_and(|value| value.is_integer == Some(true))),
        ("Where" | "CastLike", _) => input(1).is_integer.or(input(2).is_integer),
        ("OneHot", _) => input(2).is_integer,
        _ => input(0).is_integer,
    };
    let reads_values = inputs.iter().any(|input| input.depends_on_request);
    let is_sized_by_request = inputs.iter().any(|input| input.is_sized_by_request);
    match operator {
        "Shape" | "Size" => {
            DivisorSafetyFacts { is_integer, depends_on_request: is_sized_by_request, ..DivisorSafetyFacts::default() }
        }
        _ => DivisorSafetyFacts {
            is_integer,
            depends_on_request: reads_values,
            is_sized_by_request: is_sized_by_request || (reads_values && SIZED_BY_VALUES.contains(&operator)),
            is_unsafe_divisor: match operator {
                "Neg" => true,
                "ConstantOfShape" => value.is_some_and(|value| value.is_unsafe_divisor),
                _ => KEEP_VALUES.contains(&operator) && input(0).is_unsafe_divisor,
            },
        },
    }
}
