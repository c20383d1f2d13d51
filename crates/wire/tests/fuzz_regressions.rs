//! Regression tests for bugs that `nereid-fuzz` found.
#![allow(clippy::unwrap_used)]

use nereid_status::Result;
use nereid_tensor::{DataType, Shape};
use nereid_wire::{
    ExpectedInput, MAX_RANK, Parameters, RequestContext, RequestSizeLimits, SequenceId, decode_elements, predict,
};

#[test]
fn a_sequence_id_is_never_rounded_to_another() {
    let id = |text: &str| -> Result<_> {
        let mut context = RequestContext::default();
        context.extend(Parameters::from_json(&format!(r#"{{"sequence_id":{text}}}"#))?)?;
        Ok(context.sequence.unwrap())
    };
    assert_eq!(id("9007199254740991.0"), Ok(SequenceId::Number((1 << 53) - 1)));
    assert_eq!(id("18446744073709551615"), Ok(SequenceId::Number(u64::MAX)));
    for text in ["9007199254740993.0", "18446744073709551616"] {
        assert!(id(text).unwrap_err().message.contains("must be a plain integer"), "{text}");
    }
}

#[test]
fn only_zero_is_whole_with_an_endless_exponent() {
    let read = |json| decode_elements(json, DataType::Int8, Shape::from_slice(&[1]));
    assert_eq!(read("[0e99999999999]").unwrap().data(), &[0][..]);
    assert!(read("[1e99999999999]").is_err() && read("[1e-99999999999]").is_err());
}

#[test]
fn nested_arrays_give_no_more_dimensions_than_a_shape_may() {
    let model = [ExpectedInput { name: "x", datatype: DataType::Int8, dims: vec![None] }];
    let decode = |depth| {
        let json = format!(r#"{{"instances":{}1{}}}"#, "[".repeat(depth), "]".repeat(depth));
        predict::decode(json.as_bytes(), &model, &RequestSizeLimits::default())
    };
    assert!(decode(MAX_RANK).is_ok());
    assert_eq!(decode(MAX_RANK + 1).unwrap_err().message, "input 'x': more than 64 dimensions");
}
