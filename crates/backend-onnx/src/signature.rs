use std::collections::HashSet;
use std::path::Path;

use nereid_backend::{DeclaredTensor, Signature};
use ort::session::Session;
use ort::value::ValueType;

use crate::graph::Graph;
use crate::value::datatype;

pub(crate) fn read(session: &Session, file: &Path) -> Signature {
    let graph = Graph::read(file);
    let declare = |name: &str, value: &ValueType| {
        let dims = value.tensor_shape().map(|shape| shape.iter().map(|&size| size.try_into().ok()).collect::<Vec<_>>());
        DeclaredTensor {
            name: name.into(),
            datatype: value.tensor_type().and_then(|element| datatype(element.into())),
            // The runtime reports an unknown rank as rank 0.
            dims: dims.filter(|dims| !dims.is_empty() || graph.declares_shape(name)),
            optional: false,
            mixes_rows: None,
        }
    };

    let mut inputs: Vec<_> = session.inputs().iter().map(|input| declare(input.name(), input.dtype())).collect();
    let data_sized = graph.sized_by_values(inputs.iter().map(|input| &*input.name));
    let batch_axes = batch_axis_names(session);
    let outputs = session.outputs().iter().map(|output| {
        let tensor = declare(output.name(), output.dtype());
        let has_fixed_rows = tensor.dims.as_ref().is_some_and(|dims| matches!(dims.first(), Some(Some(_))));
        let repeats_batch = axis_names(output.dtype()).iter().skip(1).any(|axis| batch_axes.contains(&**axis));
        let mixes_rows = match data_sized.get(output.name()) {
            Some(operator) if !has_fixed_rows => Some(format!("its size depends on the data, through {operator}")),
            _ => repeats_batch.then(|| "the batch axis is not only its first".into()),
        };
        DeclaredTensor { mixes_rows, ..tensor }
    });
    let outputs = outputs.collect();
    let defaults = session.overridable_initializers();
    inputs
        .extend(defaults.iter().map(|input| DeclaredTensor { optional: true, ..declare(input.name(), input.dtype()) }));
    Signature { inputs, outputs }
}

fn axis_names(value: &ValueType) -> &[String] {
    match value {
        ValueType::Tensor { dimension_symbols, .. } => dimension_symbols,
        _ => &[],
    }
}

/// The names that inputs give to their first axis and to no other. Some exporters call every free axis `?`.
fn batch_axis_names(session: &Session) -> HashSet<&str> {
    let axes = || session.inputs().iter().map(|input| axis_names(input.dtype()));
    let others: HashSet<&String> = axes().flat_map(|names| names.iter().skip(1)).collect();
    let is_telling = |name: &&String| !["", "?", "None", "-1"].contains(&name.as_str()) && !others.contains(name);
    axes().filter_map(<[String]>::first).filter(is_telling).map(String::as_str).collect()
}
