//! Numbers and parameters, against the standard library and `serde_json`.

use std::str::FromStr;

use nereid_tensor::{DataType, Shape};
use nereid_wire::{Parameter, Parameters, RequestContext, SequenceId, decode_elements};
use serde_json::Value;

use crate::allocation::bounded;
use crate::oracle::{ComparableElement, accepted, elements, reference};
use crate::{ParserCheck, texts};

pub(super) const NUMBER: ParserCheck = ParserCheck {
    check: number,
    seeds: || texts(&["-128", "18446744073709551615", "9007199254740993.00", "1200e-2", "3.4028235E+38", "-0.0"]),
};

pub(super) const PARAMETERS: ParserCheck = ParserCheck {
    check: parameters,
    seeds: || {
        texts(&[
            r#"{"a":"\u0001\"","b":true,"c":-1,"d":1.0,"e":1e300,"f":null}"#,
            r#"{"sequence_id":18446744073709551615,"sequence_start":true,"priority":2.0,"timeout":1e3}"#,
            r#"{"sequence_id":9007199254740991.0}"#,
        ])
    },
};

const INTEGERS: [(DataType, i128, i128); 4] = [
    (DataType::Int8, i8::MIN as i128, i8::MAX as i128),
    (DataType::Uint32, 0, u32::MAX as i128),
    (DataType::Int64, i64::MIN as i128, i64::MAX as i128),
    (DataType::Uint64, 0, u64::MAX as i128),
];

fn number(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input).map(str::trim_ascii) else { return false };
    let read = |datatype| accepted(decode_elements(&format!("[{text}]"), datatype, Shape::from_slice(&[1])));
    let is_number = serde_json::from_str::<Value>(text).is_ok_and(|value| value.is_number());
    let assert_reads = |datatype, expected: Option<ComparableElement>| {
        let tensor = read(datatype);
        assert!(!is_number || tensor.as_ref().map(|tensor| elements(tensor).remove(0)) == expected, "as {datatype}");
    };
    assert_reads(DataType::Fp32, finite::<f32>(text));
    assert_reads(DataType::Fp64, finite::<f64>(text));
    let whole = is_number.then(|| whole(text)).flatten();
    for (datatype, min, max) in INTEGERS {
        assert_reads(datatype, whole.filter(|value| (min..=max).contains(value)).map(ComparableElement::Integer));
    }
    is_number
}

fn finite<F: FromStr + Into<f64>>(text: &str) -> Option<ComparableElement<'static>> {
    text.parse::<F>().ok().map(F::into).filter(|value| value.is_finite()).map(ComparableElement::Float)
}

/// A JSON number's exact value, if it is whole. It is computed by moving the decimal point, with no floats.
fn whole(text: &str) -> Option<i128> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let digits = mantissa.replace('.', "");
    let significant = digits.trim_end_matches('0');
    if significant.trim_start_matches('-').is_empty() {
        return Some(0);
    }
    let decimals = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let zeros =
        exponent.parse::<i64>().ok()?.checked_add((digits.len() - significant.len()) as i64 - decimals as i64)?;
    significant.parse::<i128>().ok()?.checked_mul(10_i128.checked_pow(zeros.try_into().ok()?)?)
}

fn parameters(input: &[u8]) -> bool {
    let Ok(json) = str::from_utf8(input) else { return false };
    let read = bounded(input, || accepted(Parameters::from_json(json)));
    let written = reference(input);
    if let Some(Value::Object(written)) = &written {
        assert_eq!(read.is_some(), !written.values().any(|value| value.is_array() || value.is_object()));
    }
    let Some(mut read) = read else { return false };
    for (key, parameter) in &read.0 {
        let Some(written) = written.as_ref().map(|object| &object[key]) else { break };
        let agrees = match parameter {
            Parameter::Bool(value) => written == value,
            Parameter::Text(text) => written == text,
            &Parameter::Integer(value) => written.as_f64() == Some(value as f64),
            &Parameter::Float(value) => written.is_f64() && *written == value,
        };
        assert!(agrees, "{written} was read as {parameter:?}");
    }
    // JSON cannot represent NaN or infinity, so those are left out of the round trip.
    read.0.retain(|(_, parameter)| !matches!(parameter, Parameter::Float(value) if !value.is_finite()));
    assert_eq!(Parameters::from_json(&read.to_json()).as_ref(), Ok(&read));

    // A sequence id must not be rounded, since it could become another caller's.
    let mut context = RequestContext::default();
    if accepted(context.extend(read)).is_some()
        && let Some(SequenceId::Number(id)) = context.sequence
        && let Some(written) = written.as_ref().map(|object| &object["sequence_id"])
    {
        assert!(*written == id || id < 1 << f64::MANTISSA_DIGITS, "{written} was read as {id}");
    }
    true
}
