use std::collections::HashMap;
use std::ffi::CString;

use nereid_backend::{DeclaredTensor, Signature, is_axis_name};
use nereid_inspect::OnnxSummary;
use nereid_status::Error;
use ort::session::Session;
use ort::value::ValueType;

use crate::value::datatype;

/// Reads a model's signature from the session, which has the inferred shapes, and adds what only the graph shows.
pub(crate) fn read(session: &Session, summary: &OnnxSummary) -> Signature {
    let declare = |name: &str, value: &ValueType, optional| {
        let dims = value.tensor_shape().map(|shape| shape.iter().map(|&size| size.try_into().ok()).collect::<Vec<_>>());
        DeclaredTensor {
            name: name.into(),
            datatype: value.tensor_type().and_then(|element| datatype(element.into())),
            // The runtime reports an unknown rank as rank 0.
            dims: dims.filter(|dims| !dims.is_empty() || summary.ranked_tensors.contains(name)),
            axis_names: axis_names(value).into(),
            optional,
            ..DeclaredTensor::default()
        }
    };
    let mut inputs: Vec<_> = session.inputs().iter().map(|input| declare(input.name(), input.dtype(), false)).collect();
    inputs.extend(session.overridable_initializers().iter().map(|input| declare(input.name(), input.dtype(), true)));
    let outputs = session.outputs().iter().map(|output| declare(output.name(), output.dtype(), false)).collect();
    let mut signature = Signature { inputs, outputs, max_batch_size: None };
    summary.mark_dependent_outputs(&mut signature);
    signature
}

/// An error if two inputs give different sizes to axes with the same name. Exporters reuse names freely, so this is
/// used only to explain a run that has failed.
pub(crate) fn find_axis_mismatch<'a>(
    session: &Session,
    inputs: impl Iterator<Item = (&'a CString, &'a [usize])>,
) -> Option<Error> {
    let mut seen = HashMap::new();
    for (name, shape) in inputs {
        let Some(input) = session.inputs().iter().find(|input| input.name().as_bytes() == name.as_bytes()) else {
            continue;
        };
        for (axis, &size) in axis_names(input.dtype()).iter().zip(shape).filter(|(axis, _)| is_axis_name(axis)) {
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

fn axis_names(value: &ValueType) -> &[String] {
    match value {
        ValueType::Tensor { dimension_symbols, .. } => dimension_symbols,
        _ => &[],
    }
}
