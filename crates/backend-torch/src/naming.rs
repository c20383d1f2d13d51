//! Which config tensor is which argument of `forward`, and which returned value. These are Triton's rules, with
//! default arguments and returned dictionaries added.

use std::ffi::CString;

use nereid_backend::ConfiguredTensor;
use nereid_status::{Error, Result};
use nereid_tensor::DataType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ParameterKind {
    Tensor,
    Strings,
    String,
    /// `Dict[str, Tensor]`
    Dictionary,
    Other,
}

#[derive(Clone, Debug)]
pub(crate) struct ForwardParameter {
    pub(crate) name: String,
    pub(crate) annotation: String,
    pub(crate) kind: ParameterKind,
    pub(crate) has_default: bool,
}

/// The argument of `forward` that an input is passed as, and its key if that argument is a dictionary.
#[derive(Clone, Debug)]
pub(crate) struct ForwardArgumentBinding {
    pub(crate) argument: usize,
    pub(crate) key: CString,
}

/// The dictionary key or field name of each value that `forward` returned. It is empty for a value with neither.
pub(crate) struct OutputKeys {
    pub(crate) keys: Vec<String>,
    pub(crate) is_dictionary: bool,
}

pub(crate) fn bind_inputs(
    inputs: &[ConfiguredTensor],
    arguments: &[ForwardParameter],
) -> Result<Vec<ForwardArgumentBinding>> {
    let signature = arguments.iter().map(|argument| format!("{}: {}", argument.name, argument.annotation));
    let signature = signature.collect::<Vec<_>>().join(", ");
    let fail = |problem: String| Error::invalid(format!("{problem}; the model has forward({signature})"));

    let takes_dictionary = matches!(arguments, [first, rest @ ..]
        if first.kind == ParameterKind::Dictionary && rest.iter().all(|argument| argument.has_default));
    let position_of =
        |input: &ConfiguredTensor| arguments.iter().position(|argument| name_matches(&argument.name, &input.name));
    let by_name = || inputs.iter().map(position_of).collect();
    let stated: Option<Vec<usize>> =
        takes_dictionary.then(|| vec![0; inputs.len()]).or_else(by_name).or_else(|| numbered(inputs));
    // One misspelt name would otherwise silently swap the arguments.
    if stated.is_none()
        && inputs.iter().enumerate().any(|(index, input)| position_of(input).is_some_and(|named| named != index))
        && let Some(ConfiguredTensor { name, .. }) = inputs.iter().find(|input| position_of(input).is_none())
    {
        return Err(fail(format!("input '{name}' is not an argument's name, though others are; rename it")));
    }
    let positions = stated.unwrap_or_else(|| (0..inputs.len()).collect());

    for (index, (input, &position)) in inputs.iter().zip(&positions).enumerate() {
        let name = &input.name;
        let argument = arguments
            .get(position)
            .ok_or_else(|| fail(format!("input '{name}' would be argument {position}, counting from 0")))?;
        let fits = match argument.kind {
            ParameterKind::Tensor | ParameterKind::Dictionary => input.datatype != DataType::Bytes,
            ParameterKind::Strings | ParameterKind::String => input.datatype == DataType::Bytes,
            ParameterKind::Other => false,
        };
        if !fits {
            return Err(fail(format!(
                "input '{name}' is {}, so '{}' must be a {}",
                input.datatype,
                argument.name,
                if input.datatype == DataType::Bytes { "List[str]" } else { "Tensor" }
            )));
        }
        if argument.kind != ParameterKind::Dictionary && positions[..index].contains(&position) {
            return Err(fail(format!("input '{name}' is the second for argument '{}'", argument.name)));
        }
        if argument.kind != ParameterKind::Dictionary && input.optional && !argument.has_default {
            return Err(fail(format!("input '{name}' is optional, but argument '{}' has no default", argument.name)));
        }
    }
    let is_unfed =
        |(position, argument): &(usize, &ForwardParameter)| !argument.has_default && !positions.contains(position);
    if let Some((position, ForwardParameter { name, .. })) = arguments.iter().enumerate().find(is_unfed) {
        return Err(fail(format!("argument '{name}' has no input; add one named '{name}' or 'INPUT__{position}'")));
    }

    let slot = |(input, argument): (&ConfiguredTensor, usize)| {
        Ok(ForwardArgumentBinding {
            argument,
            key: CString::new(&*input.name).map_err(|_| Error::invalid("a name has a NUL byte"))?,
        })
    };
    inputs.iter().zip(positions).map(slot).collect()
}

/// For each output, the index of its returned value.
pub(crate) fn bind_outputs(outputs: &[ConfiguredTensor], returned: &OutputKeys) -> Result<Vec<usize>> {
    let key_of = |output: &ConfiguredTensor| returned.keys.iter().position(|key| name_matches(key, &output.name));
    let by_key: Option<Vec<usize>> = outputs.iter().map(key_of).collect();
    // A dictionary's order is incidental, so its values are never matched to the config's outputs by position.
    let in_order = || (!returned.is_dictionary).then(|| (0..outputs.len()).collect());
    let Some(positions) = by_key.or_else(|| numbered(outputs)).or_else(in_order) else {
        let unknown = outputs.iter().find(|output| key_of(output).is_none()).map_or("", |output| &output.name);
        return Err(Error::internal(format!(
            "output '{unknown}' is not a key of the dictionary that forward returns; name it one of: {}",
            returned.keys.join(", ")
        )));
    };
    let count = returned.keys.len();
    match outputs.iter().zip(&positions).find(|&(_, &position)| position >= count) {
        Some((ConfiguredTensor { name, .. }, position)) => Err(Error::internal(format!(
            "output '{name}' would be returned value {position}, counting from 0, but forward returns {count}"
        ))),
        None => Ok(positions),
    }
}

/// Whether the config's `name` refers to `own`. A package's `KWARGS[mask]` or `RESULT[score]` also matches its bare
/// key.
fn name_matches(own: &str, name: &str) -> bool {
    let key =
        own.strip_prefix("KWARGS[").or_else(|| own.strip_prefix("RESULT[")).and_then(|rest| rest.strip_suffix(']'));
    own == name || key == Some(name)
}

/// The positions in names such as `INPUT__1`, if every name has one.
fn numbered(tensors: &[ConfiguredTensor]) -> Option<Vec<usize>> {
    let number = |tensor: &ConfiguredTensor| {
        let (_, digits) = tensor.name.split_once("__")?;
        digits.parse().ok().filter(|_| digits.bytes().all(|byte| byte.is_ascii_digit()))
    };
    tensors.iter().map(number).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tensors(names: &[&str]) -> Vec<ConfiguredTensor> {
        names
            .iter()
            .map(|&name| ConfiguredTensor { name: name.into(), datatype: DataType::Fp32, optional: false })
            .collect()
    }

    /// A trailing `=` marks a default, and `{}` a dictionary.
    fn bind(names: &[&str], arguments: &[&str]) -> Result<Vec<usize>> {
        let argument = |&text: &&str| ForwardParameter {
            name: text.trim_end_matches(['=', '{', '}']).into(),
            annotation: "Tensor".into(),
            kind: if text.ends_with('}') { ParameterKind::Dictionary } else { ParameterKind::Tensor },
            has_default: text.ends_with('='),
        };
        let slots = bind_inputs(&tensors(names), &arguments.iter().map(argument).collect::<Vec<_>>())?;
        Ok(slots.iter().map(|slot| slot.argument).collect())
    }

    fn returned(keys: &[&str], is_dictionary: bool) -> OutputKeys {
        OutputKeys { keys: keys.iter().map(|&key| key.into()).collect(), is_dictionary }
    }

    #[test]
    fn the_first_rule_that_fits_all_inputs_wins() {
        assert_eq!(bind(&["b", "a"], &["features{}"]).unwrap(), [0, 0]);
        assert_eq!(bind(&["b", "a"], &["a", "b"]).unwrap(), [1, 0]);
        assert_eq!(bind(&["x__0", "x__1"], &["x__1", "x__0"]).unwrap(), [1, 0]);
        assert_eq!(bind(&["INPUT__1", "other__0"], &["a", "b"]).unwrap(), [1, 0]);
        assert_eq!(bind(&["INPUT__1", "b"], &["a", "b"]).unwrap(), [0, 1]);
        assert!(
            bind(&["mask", "id"], &["ids", "mask"]).unwrap_err().message.contains("'id' is not an argument's name")
        );
        assert_eq!(bind(&["a__b__1", "a__b__0"], &["a", "b"]).unwrap(), [0, 1]);
    }

    #[test]
    fn only_arguments_with_defaults_may_go_without_an_input() {
        assert_eq!(bind(&["a", "c"], &["a", "b=", "c="]).unwrap(), [0, 2]);
        let error = bind(&["a"], &["a", "b"]).unwrap_err();
        assert_eq!(
            error.message,
            "argument 'b' has no input; add one named 'b' or 'INPUT__1'; the model has forward(a: Tensor, b: Tensor)"
        );
    }

    #[test]
    fn positions_must_exist_and_differ() {
        assert!(bind(&["x__0", "x__2"], &["a", "b"]).unwrap_err().message.contains("would be argument 2"));
        assert!(bind(&["x__0", "y__0"], &["a", "b"]).unwrap_err().message.contains("second for argument 'a'"));
    }

    #[test]
    fn outputs_go_by_key_then_number_then_order() {
        assert_eq!(bind_outputs(&tensors(&["b"]), &returned(&["a", "b"], true)).unwrap(), [1]);
        assert_eq!(bind_outputs(&tensors(&["OUT__1"]), &returned(&["a", "b"], true)).unwrap(), [1]);
        assert_eq!(bind_outputs(&tensors(&["y", "x"]), &returned(&["", ""], false)).unwrap(), [0, 1]);
        assert!(bind_outputs(&tensors(&["OUT__2"]), &returned(&["", ""], false)).is_err());
        let error = bind_outputs(&tensors(&["c"]), &returned(&["a", "b"], true)).unwrap_err();
        assert!(error.message.ends_with("name it one of: a, b"), "{error}");
    }
}
