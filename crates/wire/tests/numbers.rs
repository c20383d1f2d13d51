//! Arrays of numbers against the standard library's parsing and `serde_json`'s printing.
#![allow(clippy::unwrap_used)]

use nereid_status::Result;
use nereid_tensor::{Bytes, DataType, Tensor};
use nereid_wire::{RequestSizeLimits, Response, V2ReplyOptions, decode_request, encode_response};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Decodes `data`, with enough text after it that its last element is read as the others are.
fn decode(datatype: &str, count: usize, data: &str) -> Result<Vec<u8>> {
    let body =
        format!(r#"{{"inputs":[{{"datatype":"{datatype}","shape":[{count}],"data":{data},"name":"x"{:40}}}]}}"#, "");
    Ok(decode_request(body.as_bytes(), Bytes::new(), &RequestSizeLimits::default())?.0.inputs[0].1.data().to_vec())
}

fn print<const N: usize>(datatype: DataType, elements: impl Iterator<Item = [u8; N]>) -> String {
    let data: Vec<u8> = elements.flatten().collect();
    let outputs = vec![("y".into(), Tensor::new(datatype, &[data.len() / N][..], data).unwrap())];
    let reply = encode_response(&Response { outputs, ..Response::default() }, &V2ReplyOptions::default()).unwrap();
    let json = String::from_utf8(reply.json).unwrap();
    json.split_once(r#""data":"#).unwrap().1.strip_suffix("}]}").unwrap().into()
}

fn assert_read_as_std_does(texts: &[String], separator: &str) {
    let data = decode("FP32", texts.len(), &format!("[{}]", texts.join(separator))).unwrap();
    for (text, bytes) in texts.iter().zip(data.as_chunks().0) {
        assert_eq!(*bytes, text.parse::<f32>().unwrap().to_le_bytes(), "{text}");
    }
}

fn assert_printed_as_serde_does(values: &[f32]) {
    let text = print(DataType::Fp32, values.iter().map(|value| value.to_le_bytes()));
    let expected = serde_json::to_string(values).unwrap();
    assert_eq!(text.split(',').zip(expected.split(',')).find(|(ours, theirs)| ours != theirs), None);
    assert_eq!(text.len(), expected.len());
}

/// Floats of the magnitudes that are written without an exponent, and some beyond. Many have few significant bits.
fn plain_float() -> impl Strategy<Value = f32> {
    (any::<bool>(), 100..165_u32, 0..1_u32 << 23, 0..48_u32).prop_map(|(is_negative, exponent, bits, cleared)| {
        let cleared = cleared.saturating_sub(24);
        f32::from_bits(u32::from(is_negative) << 31 | exponent << 23 | bits >> cleared << cleared)
    })
}

#[test]
fn floats_around_powers_of_two_and_ten_are_printed_as_serde_does() {
    let twos = (-30..30).map(|exponent| 2_f32.powi(exponent));
    let tens = (-8..9).flat_map(|exponent| (1..100).map(move |digits| format!("{digits}e{exponent}").parse().unwrap()));
    let around = |value: f32| [value.next_down(), value, value.next_up(), -value];
    assert_printed_as_serde_does(&twos.chain(tens).chain([0.0]).flat_map(around).collect::<Vec<_>>());
}

#[test]
#[ignore = "takes minutes in a release build"]
fn every_float_is_printed_as_serde_does() {
    for high in 0..f32::INFINITY.to_bits() >> 16 {
        assert_printed_as_serde_does(&(0..1 << 16).map(|low| f32::from_bits(high << 16 | low)).collect::<Vec<_>>());
    }
}

#[test]
fn a_mistake_within_a_run_of_numbers_is_placed_exactly() {
    // The data begins at byte 49.
    for (data, problem) in [
        ("[1,2,x,4]", "element 2: expected a number in the range of FP32, got `x` at byte 54"),
        ("[[1, 2], [3, 1e39]]", "element 3: expected a number in the range of FP32, got `1e39` at byte 62"),
        ("[1,2,3,]", "element 3: expected a number in the range of FP32, got `]` at byte 56"),
        ("[1,2.5.5,3,4]", "expected `,` or `]`, got `.5` at byte 55"),
        ("[1,2,3,4,5,6]", "has 4 elements, got 6"),
        ("[1,2,3]", "has 4 elements, got 3"),
        ("1,2,3,4", "has 4 elements, got 1"),
    ] {
        let error = decode("FP32", 4, data).unwrap_err();
        assert!(error.message.contains(problem), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn floats_are_printed_as_serde_does(values in prop::collection::vec(plain_float(), 0..300)) {
        assert_printed_as_serde_does(&values);
    }

    #[test]
    fn integers_of_any_length_are_printed_as_serde_does(values in prop::collection::vec((any::<i64>(), 0..64), 0..300)) {
        let values: Vec<i64> = values.into_iter().map(|(value, shift)| value >> shift).collect();
        let text = print(DataType::Int64, values.iter().map(|value| value.to_le_bytes()));
        prop_assert_eq!(text, serde_json::to_string(&values).unwrap());
    }

    #[test]
    fn decimals_of_any_spelling_are_read_as_std_does(
        texts in prop::collection::vec(r"-?(0|[0-9]{1,11})(\.0{0,18}[0-9]{0,20})?([eE]-?[0-9])?", 0..20),
        separator in ", {0,2}|,\n| ,",
    ) {
        assert_read_as_std_does(&texts, &separator);
    }

    /// The point halfway between two floats is where a parser that drops digits, or rounds twice, goes wrong.
    #[test]
    fn decimals_near_a_tie_are_read_as_std_does(value in plain_float()) {
        let tie = f64::from(value).midpoint(value.next_up().into());
        let spellings = |places| [format!("{tie:.places$}"), format!("{tie:.places$}1"), format!("{value:.places$}")];
        assert_read_as_std_does(&(1..40).flat_map(spellings).collect::<Vec<_>>(), ",");
    }
}
