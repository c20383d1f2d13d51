//! Fuzzes the `generate` and `predict` bodies, which state no types or shapes. An input's first byte chooses the model.

use nereid_tensor::DataType;
use nereid_wire::predict::PredictLayout;
use nereid_wire::{ExpectedInput, MAX_RANK, Request, RequestSizeLimits, Response, generate, predict};
use serde_json::Value;

use crate::allocation::bounded;
use crate::oracle::{accepted, assert_holds, assert_json_structure, assert_same, elements, leaves, reference};
use crate::{ParserCheck, texts};

pub(super) const GENERATE: ParserCheck = ParserCheck {
    check: check_generate,
    seeds: || {
        texts(&[
            r#"0{"x":[[1.5,2],[3,-4e-2]],"id":"a","temperature":0.5}"#,
            r#"1{"parameters":{"x":"text","priority":2}}"#,
            r#"2{"x":-9223372036854775808,"y":[true,false,1]}"#,
            r#"3{"x":[65504,1e-7]}"#,
        ])
    },
};

pub(super) const PREDICT: ParserCheck = ParserCheck {
    check: check_predict,
    seeds: || {
        texts(&[
            r#"0{"instances":[[1.5,2],[3,-4e-2]],"parameters":{"priority":1},"signature_name":"s"}"#,
            r#"1{"instances":["text",{"b64":"AP8="}]}"#,
            r#"2{"instances":[{"x":1,"y":[true]},{"y":[false],"x":2}]}"#,
            r#"2{"inputs":{"x":[[1],[2]],"y":[[],[]]}}"#,
            r#"3{"instances":[[1,2]]}"#,
        ])
    },
};

fn model(choice: u8) -> Vec<ExpectedInput<'static>> {
    let input = |name, datatype, dims: &[_]| ExpectedInput { name, datatype, dims: dims.into() };
    match choice % 4 {
        0 => vec![input("x", DataType::Fp32, &[None, Some(2)])],
        1 => vec![input("x", DataType::Bytes, &[None, Some(1)])],
        2 => vec![input("x", DataType::Int64, &[None, Some(1)]), input("y", DataType::Bool, &[None, None])],
        _ => vec![input("x", DataType::Fp16, &[Some(2)])],
    }
}

fn echo(request: &Request) -> Response {
    let outputs = request.inputs.iter().map(|(name, tensor)| (name.as_str().into(), tensor.clone())).collect();
    Response { outputs, ..Response::default() }
}

fn assert_same_inputs(read: &Request, written: &Request) {
    assert_eq!(read.inputs.len(), written.inputs.len());
    read.inputs.iter().zip(&written.inputs).for_each(|(read, written)| assert_same(&read.1, &written.1));
}

fn check_generate(input: &[u8]) -> bool {
    let Some((&choice, json)) = input.split_first() else { return false };
    let model = model(choice);
    let decode = |json: &[u8]| accepted(generate::decode(json, &model, &[], &RequestSizeLimits::default()));
    let Some(request) = bounded(json, || decode(json)) else { return false };
    assert_json_structure(json);
    let written = reference(json);
    for (name, tensor) in &request.inputs {
        let dims = &model.iter().find(|input| input.name == name).unwrap().dims;
        assert_eq!(tensor.shape().len(), dims.len());
        assert!(tensor.shape().iter().zip(dims).all(|(&size, dim)| dim.is_none_or(|fixed| fixed == size)));
        let places = written.iter().flat_map(|body| [&body[name], &body["parameters"][name]]);
        if let [only] = places.filter(|value| !value.is_null()).collect::<Vec<_>>()[..] {
            assert_holds(tensor, &leaves(only));
        }
    }
    if let Some(reply) = accepted(generate::encode(&echo(&request), "", &[])) {
        assert_same_inputs(&decode(&reply).expect("a reply can be sent back"), &request);
    }
    true
}

fn check_predict(input: &[u8]) -> bool {
    let Some((&choice, json)) = input.split_first() else { return false };
    let model = model(choice);
    let decode = |json: &[u8]| accepted(predict::decode(json, &model, &RequestSizeLimits::default()));
    let Some((request, layout)) = bounded(json, || decode(json)) else { return false };
    assert_json_structure(json);
    let written = reference(json);
    for (name, tensor) in &request.inputs {
        assert!(tensor.shape().len() <= MAX_RANK);
        elements(tensor);
        if let Some(body) = &written {
            let instances = body["instances"].as_array().map_or(vec![&body["inputs"]], |list| list.iter().collect());
            let values = instances.into_iter().map(|instance| member(instance, name));
            assert_holds(tensor, &values.flat_map(leaves).collect::<Vec<_>>());
        }
    }
    let reply = String::from_utf8(predict::encode(&echo(&request), layout).unwrap()).unwrap();
    let (from, to) =
        if layout == PredictLayout::Columns { ("outputs", "inputs") } else { ("predictions", "instances") };
    // A lone output loses its name, and a scalar that was given an axis could be taken for a whole tensor.
    if request.inputs.len() == model.len() && layout != PredictLayout::Rows(1) {
        let (again, _) = decode(reply.replacen(from, to, 1).as_bytes()).expect("a reply can be sent back");
        assert_same_inputs(&again, &request);
    }
    true
}

/// The value of the input `name` in one entry of `instances`, which is an object of inputs or else the sole input's
/// value.
fn member<'a>(instance: &'a Value, name: &str) -> &'a Value {
    instance.get(name).filter(|value| !value.is_null()).unwrap_or(instance)
}
