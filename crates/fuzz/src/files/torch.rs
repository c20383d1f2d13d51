//! Fuzzes the parsing of PyTorch models' arguments, and the matching of a config's names to those.

use nereid_backend::ConfiguredTensor;
use nereid_tensor::DataType;
use serde_json::json;

use super::zip;
use crate::allocation::bounded;
use crate::naming::{ForwardParameter, OutputKeys, ParameterKind, bind_inputs, bind_outputs};
use crate::oracle::accepted;
use crate::{ParserCheck, call_spec, package, scratch, texts};

/// Fuzzes call specifications. The input has that of the model's inputs, and on a second line that of its outputs.
pub(super) const CALL_SPEC: ParserCheck = ParserCheck {
    check: paths,
    seeds: || {
        let leaf = json!({"type": null});
        let tuple = json!({"type": "tuple", "context": "null", "children_spec": [leaf, leaf]});
        let dictionary = json!({"type": "dict", "context": r#"["a",1]"#, "children_spec": [leaf, tuple]});
        texts(&[&format!("{}\n{}", json!([1, {"children_spec": [tuple, dictionary]}]), json!([1, dictionary]))])
    },
};

/// Fuzzes reading shape limits from the C++ input checks in an AOTInductor package.
pub(super) const LIMITS: ParserCheck = ParserCheck {
    check: limits,
    seeds: || {
        texts(&["void check_input_0(\n aoti_torch_dtype_float32();\n if (x_size[0] < 2) {\n if (x_size[0] > 8) {\n \
                 if (3 != x_size[1]) {\n}\nvoid check_input_1(\n}"])
    },
};

/// Fuzzes name matching. The input has a config's names, and on a second line the model's. `$` marks text, `=` a
/// default and `{` a dictionary.
pub(super) const NAMES: ParserCheck = ParserCheck {
    check: names,
    seeds: || texts(&["b,$a\n$a,b,c=", "INPUT__1,x__0\na,b", "a,b\n{all,c=", "mask\nKWARGS[mask],RESULT[x]="]),
};

fn two_lines(input: &[u8]) -> Option<(&str, &str)> {
    str::from_utf8(input).ok()?.split_once('\n')
}

fn paths(input: &[u8]) -> bool {
    let Some((inputs, outputs)) = two_lines(input) else { return false };
    let Some((inputs, outputs)) = bounded(input, || call_spec::paths(inputs, outputs)) else { return false };
    assert!(inputs.iter().all(|path| path.starts_with("ARGS") || path.starts_with("KWARGS")));
    assert!(inputs.is_sorted_by_key(|path| path.starts_with("KWARGS")));
    assert!(outputs.iter().all(|path| path == "RESULT" || path.starts_with("RESULT[") && path.ends_with(']')));
    true
}

fn limits(source: &[u8]) -> bool {
    let saved = scratch::file(&zip(&[("m/model/a.wrapper.cpp", source)]));
    let limits = bounded(source, || package::read_limits(&package::read_source(saved.path())));
    let text = String::from_utf8_lossy(source);
    for (index, limits) in limits.iter().enumerate() {
        assert!(text.contains(&format!("check_input_{index}(")));
        for shape in [&[][..], &[1, 3], &[usize::MAX, 0, 1]] {
            accepted(limits.check_shape("x", shape));
        }
    }
    !limits.is_empty()
}

fn names(input: &[u8]) -> bool {
    let Some((ours, theirs)) = two_lines(input) else { return false };
    let plain = |text: &str| text.replace(['$', '=', '{'], "");
    let tensor = |text: &str| ConfiguredTensor {
        name: plain(text),
        datatype: if text.contains('$') { DataType::Bytes } else { DataType::Fp32 },
        optional: text.contains('='),
    };
    let argument = |text: &str| ForwardParameter {
        name: plain(text),
        annotation: String::new(),
        kind: match text.chars().next() {
            Some('$') => ParameterKind::Strings,
            Some('{') => ParameterKind::Dictionary,
            _ => ParameterKind::Tensor,
        },
        has_default: text.contains('='),
    };
    let tensors: Vec<_> = ours.split(',').map(tensor).collect();
    let returned = OutputKeys { keys: theirs.split(',').map(plain).collect(), is_dictionary: theirs.contains('{') };
    if let Ok(positions) = bind_outputs(&tensors, &returned) {
        assert!(positions.len() == tensors.len() && positions.iter().all(|&index| index < returned.keys.len()));
    }

    let arguments: Vec<_> = theirs.split(',').map(argument).collect();
    let Some(slots) = accepted(bind_inputs(&tensors, &arguments)) else { return false };
    assert_eq!(slots.len(), tensors.len());
    for (slot, tensor) in slots.iter().zip(&tensors) {
        assert_eq!(slot.key.as_bytes(), tensor.name.as_bytes());
        assert_eq!(arguments[slot.argument].kind == ParameterKind::Strings, tensor.datatype == DataType::Bytes);
    }
    for (position, argument) in arguments.iter().enumerate() {
        let fed = slots.iter().filter(|slot| slot.argument == position).count();
        assert!((fed > 0 || argument.has_default) && (fed < 2 || argument.kind == ParameterKind::Dictionary));
    }
    true
}
