//! Each dialect, from the chunks of a body to the bytes of its responses.
#![allow(clippy::unwrap_used)]

use nereid_status::{ErrorCode, Result};
use nereid_tensor::{Bytes, DataType, Tensor};
use nereid_wire::generate::GenerateOutputs;
use nereid_wire::{
    BodyFormat, DecoupledResponseMode, ExpectedInput, ModelInputLookup, Request, RequestBody, RequestSizeLimits,
    Response, ResponseEncoder, SingleResponseCollector,
};
use serde_json::{Value, json};

const V2: &str = r#"{"inputs":[{"name":"x","datatype":"UINT8","shape":[2],"data":[1,2]}]}"#;
const FLAT: &str = r#"{"x":[1,2]}"#;

/// A model whose only input, `x`, is a list of bytes.
#[derive(Default)]
struct ByteModel(GenerateOutputs);

impl ModelInputLookup for ByteModel {
    fn expected_inputs(&self) -> Vec<ExpectedInput<'_>> {
        vec![ExpectedInput { name: "x", datatype: DataType::Uint8, dims: vec![None] }]
    }

    fn generate_outputs(&self) -> &GenerateOutputs {
        &self.0
    }

    fn raw_request(&self, body: Bytes) -> Result<Request> {
        Ok(Request { inputs: vec![("x".into(), tensor(&body))], ..Request::default() })
    }
}

fn tensor(bytes: &[u8]) -> Tensor {
    Tensor::new(DataType::Uint8, vec![bytes.len()], bytes.to_vec()).unwrap()
}

fn response(bytes: &[u8]) -> Response {
    Response { outputs: vec![("y".into(), tensor(bytes))], ..Response::default() }
}

fn decode(dialect: BodyFormat, chunks: &[&[u8]], json_length: Option<usize>) -> Result<(Request, ResponseEncoder)> {
    let mut body = RequestBody::new(0, json_length);
    chunks.iter().for_each(|chunk| body.append(chunk));
    body.decode(dialect, &ByteModel::default(), &RequestSizeLimits::default())
}

fn encoder(dialect: BodyFormat, json: &str) -> ResponseEncoder {
    let (request, encoder) = decode(dialect, &[json.as_bytes()], None).unwrap();
    assert_eq!(request.inputs[0].1.data()[..], [1, 2]);
    encoder
}

fn encoded(encoder: &ResponseEncoder) -> Value {
    serde_json::from_slice(&encoder.encode(&response(&[3, 4])).unwrap().json).unwrap()
}

#[test]
fn binary_tensors_follow_the_json_wherever_the_chunks_are_cut() {
    let json = r#"{"inputs":[{"name":"x","datatype":"UINT8","shape":[2],"parameters":{"binary_data_size":2}}]}"#;
    let whole = [json.as_bytes(), &[7, 9]].concat();
    for cut in 0..=whole.len() {
        let (request, _) = decode(BodyFormat::Infer, &[&whole[..cut], &whole[cut..]], Some(json.len())).unwrap();
        assert_eq!(request.inputs[0].1.data()[..], [7, 9]);
    }
}

#[test]
fn a_json_length_beyond_the_body_is_refused() {
    let error = decode(BodyFormat::Infer, &[b"{}"], Some(3)).err().unwrap();
    assert_eq!(error.to_string(), "Inference-Header-Content-Length is 3, but the whole body has 2 bytes");
}

#[test]
fn a_raw_request_gets_a_binary_response() {
    let (request, encoder) = decode(BodyFormat::Infer, &[&[7, 9]], Some(0)).unwrap();
    assert_eq!(request.inputs[0].1.data()[..], [7, 9]);
    assert_eq!(encoder.encode(&response(&[3, 4])).unwrap().binary.concat(), [3, 4]);
}

#[test]
fn only_the_last_response_on_a_websocket_is_final() {
    let last = encoder(BodyFormat::WebSocket, V2);
    let Ok(DecoupledResponseMode::EachResponse(earlier)) = last.streaming() else { panic!("a WebSocket streams") };
    assert_eq!(encoded(&last)["final"], json!(true));
    assert_eq!(encoded(&earlier).get("final"), None);
    assert_eq!(encoded(&encoder(BodyFormat::Infer, V2)).get("final"), None);
}

#[test]
fn generate_stream_writes_events_and_no_end_marker() {
    let encoder = encoder(BodyFormat::GenerateStream, FLAT);
    let event = encoder.encode(&response(&[3, 4])).unwrap().json;
    let data = event.strip_prefix(b"data: ").unwrap().strip_suffix(b"\n\n").unwrap();
    assert_eq!(serde_json::from_slice::<Value>(data).unwrap()["y"], json!([3, 4]));
    assert!(encoder.encode(&Response::default()).unwrap().json.is_empty());
}

#[test]
fn infer_and_predict_cannot_stream() {
    for (dialect, json) in [(BodyFormat::Infer, V2), (BodyFormat::Predict, r#"{"instances":[1,2]}"#)] {
        assert_eq!(encoder(dialect, json).streaming().err().unwrap().code, ErrorCode::Unsupported);
    }
}

#[test]
fn generate_takes_exactly_one_response_whether_streamed_or_last() {
    assert!(matches!(encoder(BodyFormat::Generate, FLAT).streaming(), Ok(DecoupledResponseMode::SingleResponse)));
    let run = |streamed: &[u8], last: Response| {
        let mut single = SingleResponseCollector::default();
        streamed.iter().try_for_each(|&byte| single.keep(response(&[byte]))).ok()?;
        single.finish(last).ok().map(|only| only.outputs[0].1.data()[0])
    };
    assert_eq!(run(&[1], Response::default()), Some(1));
    assert_eq!(run(&[], response(&[2])), Some(2));
    assert_eq!(run(&[], Response::default()), None);
    assert_eq!(run(&[1], response(&[2])), None);
    assert_eq!(run(&[1, 2], Response::default()), None);
}
