//! The codecs against `serde_json`, the standard library's number parsing, and hand-written bytes.
#![allow(clippy::unwrap_used)]

use nereid_status::{ErrorCode, Result};
use nereid_tensor::{Bytes, DataType, StringElementIter, Tensor, push_string};
use nereid_wire::{RequestSizeLimits, Response, V2ReplyOptions, decode_request, encode_response};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

fn at_most(max_bytes: usize) -> RequestSizeLimits {
    RequestSizeLimits { max_bytes, ..RequestSizeLimits::default() }
}

fn decode(body: &str) -> Result<Tensor> {
    Ok(decode_request(body.as_bytes(), Bytes::new(), &at_most(1 << 20))?.0.inputs.remove(0).1)
}

fn one(datatype: &str, element: &str) -> Result<Vec<u8>> {
    let body = format!(r#"{{"inputs":[{{"name":"x","datatype":"{datatype}","shape":[1],"data":[{element}]}}]}}"#);
    Ok(decode(&body)?.data().to_vec())
}

/// `json!` sorts keys, so `data` comes before the type and the name.
fn sorted_keys(datatype: &str, count: usize, data: Value) -> Result<Tensor> {
    decode(&json!({"inputs": [{"name": "x", "datatype": datatype, "shape": [count], "data": data}]}).to_string())
}

fn encode(tensor: Tensor) -> Result<Vec<u8>> {
    let response = Response {
        model_name: "m".into(),
        model_version: 1,
        outputs: vec![("y".into(), tensor)],
        ..Response::default()
    };
    Ok(encode_response(&response, &V2ReplyOptions::default())?.json)
}

fn printed(tensor: Tensor) -> Value {
    serde_json::from_slice::<Value>(&encode(tensor).unwrap()).unwrap()["outputs"][0]["data"].take()
}

#[test]
fn whole_numbers_are_exact_in_any_spelling() {
    for (text, value) in [
        ("9007199254740993", 9_007_199_254_740_993),
        ("9007199254740993.000", 9_007_199_254_740_993),
        ("-9223372036854775808", i64::MIN),
        ("1e3", 1000),
        ("1.5E+1", 15),
        ("1200e-2", 12),
        ("111111111111111841800e-2", 1_111_111_111_111_118_418),
        ("-922337203685477580800.0e-2", i64::MIN),
        ("-0.0", 0),
    ] {
        assert_eq!(one("INT64", text).unwrap(), value.to_le_bytes(), "{text}");
    }
}

#[test]
fn a_value_that_does_not_fit_is_refused_by_name() {
    for (datatype, text) in [
        ("INT64", "9223372036854775808"),
        ("INT64", "1e400"),
        ("INT32", "1.5"),
        ("INT32", "1.0000000000000000000001"),
        ("UINT8", "256"),
        ("UINT8", "-1"),
        ("BOOL", "2"),
        ("FP16", "70000"),
        ("FP32", "1e39"),
        ("FP32", "null"),
        ("BYTES", "1"),
    ] {
        let error = one(datatype, text).unwrap_err();
        assert_eq!(error.code, ErrorCode::InvalidArgument);
        assert!(error.message.starts_with("input 'x': element 0: expected"), "{error}");
        assert!(error.message.contains(text), "{error}");
    }
}

#[test]
fn the_tensor_is_named_even_when_its_name_follows_the_fault() {
    let error = decode(r#"{"inputs":[{"datatype":"FLOAT","name":"late"}]}"#).unwrap_err();
    assert!(error.message.starts_with("input 'late': invalid datatype 'FLOAT'"), "{error}");
}

#[test]
fn half_floats_have_their_ieee_bits() {
    assert_eq!(one("FP16", "1.5").unwrap(), [0x00, 0x3e]);
    assert_eq!(one("BF16", "1.5").unwrap(), [0xc0, 0x3f]);
    assert_eq!(printed(Tensor::new(DataType::Fp16, &[1][..], vec![0xff, 0x7b]).unwrap()), json!([65504.0]));
}

#[test]
fn nan_and_infinities_go_both_ways() {
    let body = r#"{"inputs":[{"data":[NaN,Infinity,-Infinity],"name":"x","datatype":"FP32","shape":[3]}]}"#;
    let reply = String::from_utf8(encode(decode(body).unwrap()).unwrap()).unwrap();
    assert!(reply.contains(r#""data":[NaN,Infinity,-Infinity]"#), "{reply}");
}

#[test]
fn escapes_and_surrogate_pairs_become_utf8() {
    assert_eq!(&one("BYTES", r#""\u00e9\ud83d\ude00\/\u0041""#).unwrap()[4..], "é😀/A".as_bytes());
    assert!(one("BYTES", r#""\ud83d""#).is_err());
}

#[test]
fn bytes_that_json_cannot_carry_are_not_mangled() {
    let error = encode(Tensor::new(DataType::Bytes, &[1][..], vec![1, 0, 0, 0, 0xff]).unwrap()).unwrap_err();
    assert!(error.message.contains("binary_data"), "{error}");
}

#[test]
fn deep_nesting_is_refused_before_the_stack_runs_out() {
    for opener in ["[", r#"{"a":"#] {
        let error = decode(&format!(r#"{{"extra":{}"#, opener.repeat(100_000))).unwrap_err();
        assert!(error.message.contains("nests more than 100 levels"), "{error}");
    }
}

#[test]
fn the_size_limit_covers_all_inputs_together() {
    let input = r#"{"name":"x","datatype":"INT64","shape":[2],"data":[0,0]}"#;
    let body = format!(r#"{{"inputs":[{input},{input}]}}"#);
    assert!(decode_request(body.as_bytes(), Bytes::new(), &at_most(32)).is_ok());
    let error = decode_request(body.as_bytes(), Bytes::new(), &at_most(31)).unwrap_err();
    assert!(error.help() == Some("raise it with --http-max-input-size"), "{error}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn integers_agree_with_serde(values: Vec<i64>) {
        let tensor = sorted_keys("INT64", values.len(), json!(values)).unwrap();
        prop_assert_eq!(tensor.data().to_vec(), values.iter().flat_map(|v| v.to_le_bytes()).collect::<Vec<_>>());
        prop_assert_eq!(printed(tensor), json!(values));
    }

    #[test]
    fn doubles_agree_with_serde(bits: Vec<u64>) {
        let values: Vec<f64> = bits.into_iter().map(f64::from_bits).filter(|v| v.is_finite()).collect();
        let tensor = sorted_keys("FP64", values.len(), json!(values)).unwrap();
        prop_assert_eq!(tensor.data().to_vec(), values.iter().flat_map(|v| v.to_le_bytes()).collect::<Vec<_>>());
        prop_assert_eq!(printed(tensor), json!(values));
    }

    #[test]
    fn floats_round_as_the_standard_library_does(text in r"-?[0-9]{1,9}\.[0-9]{1,25}(e-?[12]?[0-9])?") {
        prop_assert_eq!(one("FP32", &text).unwrap(), text.parse::<f32>().unwrap().to_le_bytes());
    }

    #[test]
    fn strings_agree_with_serde(values in prop::collection::vec("(?s).{0,12}|[\\x00-\\x22\\\\]{0,4}", 0..8)) {
        let tensor = sorted_keys("BYTES", values.len(), json!(values)).unwrap();
        prop_assert!(StringElementIter::new(tensor.data()).eq(values.iter().map(String::as_bytes)));
        let mut data = Vec::new();
        values.iter().for_each(|value| push_string(&mut data, value.as_bytes()).unwrap());
        prop_assert_eq!(printed(Tensor::new(DataType::Bytes, &[values.len()][..], data).unwrap()), json!(values));
    }

    #[test]
    fn a_damaged_request_is_read_or_refused_as_the_callers_mistake(
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..4),
        cut: prop::sample::Index,
    ) {
        let mut body = br#"{"id":"\u00e9","parameters":{"timeout":1e3},"outputs":[{"name":"y"}],"inputs":[
            {"name":"a","datatype":"FP32","shape":[2,1],"data":[[1.5],[-2e3]]},
            {"data":["x"],"name":"b","datatype":"BYTES","shape":[1]},
            {"name":"c","datatype":"INT16","shape":[1],"parameters":{"binary_data_size":2}}]}"#.to_vec();
        for (at, byte) in edits {
            *at.get_mut(&mut body) = byte;
        }
        let binary = Bytes::from_static(&[1, 0]);
        if let Err(error) = decode_request(&body, binary.clone(), &at_most(1 << 20)) {
            prop_assert_eq!(error.code, ErrorCode::InvalidArgument);
        }
        prop_assert!(decode_request(&body[..cut.index(body.len())], binary, &at_most(1 << 20)).is_err());
    }
}
