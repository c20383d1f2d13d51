use std::collections::{HashMap, HashSet};
use std::ffi::CString;
use std::path::Path;

use nereid_backend::{DeclaredTensor, Signature};
use nereid_status::Error;
use nereid_tensor::Tensor;
use ort::session::Session;
use ort::value::ValueType;

use crate::graph::Graph;
use crate::value::datatype;

/// With the outputs that may mix rows, each with the reason.
pub(crate) fn read(session: &Session, file: &Path) -> (Signature, HashMap<String, String>) {
    let graph = Graph::read(file);
    let declare = |name: &str, value: &ValueType| {
        let dims = value.tensor_shape().map(|shape| shape.iter().map(|&size| size.try_into().ok()).collect::<Vec<_>>());
        DeclaredTensor {
            name: name.into(),
            datatype: value.tensor_type().and_then(|element| datatype(element.into())),
            // The runtime reports an unknown rank as rank 0.
            dims: dims.filter(|dims| !dims.is_empty() || graph.declares_shape(name)),
            axis_names: axis_names(value).into(),
            optional: false,
        }
    };

    let mut inputs: Vec<_> = session.inputs().iter().map(|input| declare(input.name(), input.dtype())).collect();
    let data_sized = graph.sized_by_values(inputs.iter().map(|input| &*input.name));
    let batch_axes = batch_axis_names(session);
    let mut mixers = HashMap::new();
    let outputs = session.outputs().iter().map(|output| {
        let tensor = declare(output.name(), output.dtype());
        let has_fixed_rows = tensor.dims.as_ref().is_some_and(|dims| matches!(dims.first(), Some(Some(_))));
        let repeats_batch = axis_names(output.dtype()).iter().skip(1).any(|axis| batch_axes.contains(&**axis));
        let reason = match data_sized.get(output.name()) {
            Some(operator) if !has_fixed_rows => {
                Some(format!("has a size that depends on the data, through {operator}"))
            }
            _ => repeats_batch.then(|| "repeats the batch axis".into()),
        };
        mixers.extend(reason.map(|reason| (tensor.name.clone(), reason)));
        tensor
    });
    let outputs = outputs.collect();
    let defaults = session.overridable_initializers();
    inputs
        .extend(defaults.iter().map(|input| DeclaredTensor { optional: true, ..declare(input.name(), input.dtype()) }));
    (Signature { inputs, outputs }, mixers)
}

/// Inputs whose axes have one name and two sizes. Exporters reuse names freely, so this only explains a failure.
pub(crate) fn find_disagreement<'a>(
    session: &Session,
    inputs: impl Iterator<Item = (&'a CString, &'a Tensor)>,
) -> Option<Error> {
    let mut seen = HashMap::new();
    for (name, tensor) in inputs {
        let Some(input) = session.inputs().iter().find(|input| input.name().as_bytes() == name.as_bytes()) else {
            continue;
        };
        for (axis, &size) in axis_names(input.dtype()).iter().zip(tensor.shape()).filter(|(axis, _)| is_named(axis)) {
            let (first, first_size) = *seen.entry(axis).or_insert((input.name(), size));
            if size != first_size {
                return Some(Error::invalid(format!(
                    "axis '{axis}' is {first_size} in input '{first}' but {size} in input '{}'; they must be equal",
                    input.name()
                )));
            }
        }
    }
    None
}

/// Some exporters call every free axis `?`.
fn is_named(axis: &str) -> bool {
    !["", "?", "None", "-1"].contains(&axis)
}

fn axis_names(value: &ValueType) -> &[String] {
    match value {
        ValueType::Tensor { dimension_symbols, .. } => dimension_symbols,
        _ => &[],
    }
}

/// The names that inputs give to their first axis and to no other.
fn batch_axis_names(session: &Session) -> HashSet<&str> {
    let axes = || session.inputs().iter().map(|input| axis_names(input.dtype()));
    let others: HashSet<&String> = axes().flat_map(|names| names.iter().skip(1)).collect();
    let is_telling = |name: &&String| is_named(name) && !others.contains(name);
    axes().filter_map(<[String]>::first).filter(is_telling).map(String::as_str).collect()
}
