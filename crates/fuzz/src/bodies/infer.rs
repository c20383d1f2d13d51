//! The v2 protocol's body, over HTTP and in a WebSocket message.

use nereid_tensor::{Bytes, DataType, Tensor, push_string};
use nereid_wire::{
    MAX_RANK, Request, RequestSizeLimits, Response, V2ReplyOptions, WebSocketRoutingFields, decode_request,
    encode_response,
};
use serde_json::{Value, json};

use crate::allocation::bounded;
use crate::oracle::{accepted, assert_holds, assert_json_structure, assert_same, elements, leaves, reference};
use crate::{ParserCheck, texts};

/// Fuzzes request decoding. The input is JSON, optionally followed by a zero byte and binary tensors.
pub(super) const REQUEST: ParserCheck = ParserCheck { check: request, seeds: request_seeds };

/// Fuzzes encoding a tensor and decoding it again. The input is a byte that picks the type, and then the data.
pub(super) const ROUND_TRIP: ParserCheck = ParserCheck {
    check: round_trip,
    seeds: || (0..).zip(DataType::ALL).map(|(index, _)| [&[index], &b"a\"\\\n\x01,\xc3\xa9"[..]].concat()).collect(),
};

pub(super) const ENVELOPE: ParserCheck = ParserCheck {
    check: envelope,
    seeds: || {
        texts(&[
            r#"{"inputs":[{"name":"]\"[","data":[[1],[2]]}],"id":"\u00e9","model_name":"m","model_version":"1"}"#,
            r#"{"cancel":"a","traceparent":"00-1-2-01","parameters":{"id":[true,null]},"id":null}"#,
        ])
    },
};

fn request_seeds() -> Vec<Vec<u8>> {
    let typed = |datatype: DataType| {
        let data = match datatype {
            DataType::Bool => "[true,0]",
            DataType::Bytes => r#"["\ud83d\ude00\n",{"b64":"AP8="}]"#,
            _ => "[[1],[1.2e1]]",
        };
        format!(r#"{{"inputs":[{{"name":"x","datatype":"{datatype}","shape":[2,1],"data":{data}}}]}}"#).into()
    };
    let others = texts(&[
        r#"{"inputs":[{"data":[NaN,-Infinity,-0.5],"datatype":"FP32","name":"x","shape":[3]}],"other":{"a":[null]}}"#,
        r#"{"id":"a","parameters":{"priority":1,"binary_data_output":true,"b":"c"},"inputs":[],
            "outputs":[{"name":"y","parameters":{"classification":2,"binary_data":false}}]}"#,
        r#"{"inputs":[{"name":"x","datatype":"INT8","shape":[4],"parameters":
            {"shared_memory_region":"r","shared_memory_offset":8,"shared_memory_byte_size":4}}]}"#,
        "{\"inputs\":[{\"name\":\"x\",\"datatype\":\"UINT8\",\"shape\":[1],\"parameters\":{\"binary_data_size\":1}},\
         {\"name\":\"y\",\"datatype\":\"INT32\",\"shape\":[1],\"parameters\":{\"binary_data_size\":4}}]}\0abcde",
    ]);
    DataType::ALL.map(typed).into_iter().chain(others).collect()
}

fn decode(json: &[u8], binary: &[u8]) -> Option<Request> {
    accepted(decode_request(json, Bytes::copy_from_slice(binary), &RequestSizeLimits::default()))
        .map(|(request, _)| request)
}

fn request(input: &[u8]) -> bool {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let json = parts.next().unwrap_or_default();
    let binary = parts.next().unwrap_or_default();
    let Some(request) = bounded(input, || decode(json, binary)) else { return false };
    assert_json_structure(json);
    for (_, tensor) in &request.inputs {
        assert!(tensor.shape().len() <= MAX_RANK);
        elements(tensor);
    }
    if let Some(written) = reference(json) {
        assert_agrees(&request, &written, binary);
    }
    true
}

fn assert_agrees(request: &Request, written: &Value, mut binary: &[u8]) {
    let list = |key: &str| written[key].as_array().into_iter().flatten();
    assert_eq!(request.context.id, written["id"].as_str().unwrap_or_default());
    assert!(request.outputs.iter().map(|output| &output.name).eq(list("outputs").map(|output| &output["name"])));
    let (own, shared): (Vec<_>, Vec<_>) =
        list("inputs").partition(|input| input["parameters"]["shared_memory_region"].is_null());
    assert_eq!((request.inputs.len(), request.shared_inputs.len()), (own.len(), shared.len()));
    for ((name, tensor), written) in request.inputs.iter().zip(own) {
        assert_eq!(json!([name, tensor.datatype().name()]), json!([written["name"], written["datatype"]]));
        let sizes = leaves(&written["shape"]).into_iter().map(Value::as_f64);
        assert!(sizes.eq(tensor.shape().iter().map(|&size| Some(size as f64))));
        if written["data"].is_null() {
            let own = binary.split_off(..tensor.byte_size()).unwrap();
            assert!(tensor.datatype() == DataType::Bool || tensor.data() == own);
        } else {
            assert_holds(tensor, &leaves(&written["data"]));
        }
    }
    assert!(binary.is_empty());
}

fn round_trip(input: &[u8]) -> bool {
    let Some((&choice, bytes)) = input.split_first() else { return false };
    let datatype = DataType::ALL[usize::from(choice) % DataType::ALL.len()];
    let text = String::from_utf8_lossy(bytes);
    let (count, data) = match datatype.size() {
        Some(size) => (bytes.len() / size, bytes[..bytes.len() / size * size].to_vec()),
        None => {
            let mut data = Vec::new();
            (text.split(',').map(|element| push_string(&mut data, element.as_bytes()).unwrap()).count(), data)
        }
    };
    let tensor = Tensor::new(datatype, &[count][..], data).unwrap();
    let response = Response { outputs: vec![(text.as_ref().into(), tensor.clone())], ..Response::default() };
    for format in [V2ReplyOptions::default(), V2ReplyOptions::all_binary()] {
        let reply = encode_response(&response, &format).unwrap();
        let json = String::from_utf8(reply.json).unwrap().replacen("outputs", "inputs", 1);
        let request = decode(json.as_bytes(), &reply.binary.concat()).expect("a reply's tensors can be sent back");
        assert_eq!(request.inputs[0].0, text);
        assert_same(&request.inputs[0].1, &tensor);
    }
    true
}

fn envelope(json: &[u8]) -> bool {
    let WebSocketRoutingFields { id, model_name, model_version, traceparent, cancel, fault } =
        bounded(json, || WebSocketRoutingFields::read(json, &RequestSizeLimits::default()));
    let is_deep = fault.as_ref().is_some_and(|fault| fault.reason() == Some("too-deep"));
    if let Some(written) = reference(json).filter(|written| written.is_object() && !is_deep) {
        let written = ["id", "model_name", "model_version", "traceparent", "cancel"].map(|key| &written[key]);
        let read = [&id, &model_name, &model_version, &traceparent, &cancel].map(Option::as_deref);
        assert_eq!(read, written.map(Value::as_str));
        assert_eq!(fault.is_none(), written.iter().all(|value| value.is_string() || value.is_null()));
    }
    // A WebSocket message is parsed twice, and both must find the same id, or its reply would be misaddressed.
    if let Some(request) = decode(json, &[]) {
        assert_eq!(request.context.id, id.unwrap_or_default());
    }
    accepted(fault.map_or(Ok(()), Err)).is_some()
}
