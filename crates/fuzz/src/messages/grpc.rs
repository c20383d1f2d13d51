//! Fuzzes the conversion of a `ModelInferRequest` to the engine's request.

use std::collections::HashMap;

use nereid_tensor::{Bytes, DataType, Tensor};
use nereid_wire::{MAX_RANK, Request, Response};
use prost::Message;

use crate::allocation::bounded;
use crate::oracle::{ComparableElement, accepted, elements};
use crate::proto::infer_parameter::ParameterChoice::{self, BoolParam, DoubleParam, Int64Param, StringParam};
use crate::proto::model_infer_request::{InferInputTensor, InferRequestedOutputTensor};
use crate::proto::{InferParameter, InferTensorContents, ModelInferRequest};
use crate::{ParserCheck, grpc_message};

pub(super) const REQUEST: ParserCheck = ParserCheck { check, seeds };

fn seeds() -> Vec<Vec<u8>> {
    let parameters = |pairs: &[(&str, ParameterChoice)]| -> HashMap<_, _> {
        pairs
            .iter()
            .map(|(key, value)| ((*key).into(), InferParameter { parameter_choice: Some(value.clone()) }))
            .collect()
    };
    let input = |datatype: &str| InferInputTensor {
        name: "x".into(),
        datatype: datatype.into(),
        shape: vec![1, 1],
        ..InferInputTensor::default()
    };
    let with = |inputs| ModelInferRequest { inputs, id: "a".into(), ..ModelInferRequest::default() };
    let contents = InferTensorContents {
        bool_contents: vec![true],
        int_contents: vec![-128],
        int64_contents: vec![i64::MIN],
        uint_contents: vec![255],
        uint64_contents: vec![u64::MAX],
        fp32_contents: vec![0.5],
        fp64_contents: vec![f64::NAN],
        bytes_contents: vec![Bytes::from_static(b"ab")],
    };
    let typed = DataType::ALL.into_iter().filter(|datatype| ![DataType::Fp16, DataType::Bf16].contains(datatype));
    let typed = typed
        .map(|datatype| with(vec![InferInputTensor { contents: Some(contents.clone()), ..input(datatype.name()) }]));
    let window = [("shared_memory_region", StringParam("r".into())), ("shared_memory_byte_size", Int64Param(4))];
    let shared = InferInputTensor { parameters: parameters(&window), ..input("INT32") };
    let classes = parameters(&[("classification", Int64Param(2))]);
    let raw = ModelInferRequest {
        raw_input_contents: vec![Bytes::from_static(b"ab"), Bytes::from_static(b"\x01\0\0\0a")],
        outputs: vec![InferRequestedOutputTensor { name: "y".into(), parameters: classes }],
        ..with(vec![input("FP16"), shared, input("BYTES")])
    };
    let told = [("sequence_id", Int64Param(1)), ("sequence_end", BoolParam(true)), ("timeout", DoubleParam(2.0))]
        .map(|pair| ModelInferRequest { parameters: parameters(&[pair]), ..with(vec![]) });
    typed.chain([raw]).chain(told).map(|message| message.encode_to_vec()).collect()
}

fn check(input: &[u8]) -> bool {
    let Ok(message) = ModelInferRequest::decode(input) else { return false };
    let Some(request) = bounded(input, || accepted(grpc_message::decode(message.clone()))) else { return false };
    assert_eq!(request.context.id, message.id);
    assert!(request.outputs.iter().map(|output| &output.name).eq(message.outputs.iter().map(|output| &output.name)));
    let (shared, own): (Vec<_>, Vec<_>) =
        message.inputs.iter().partition(|input| input.parameters.contains_key("shared_memory_region"));
    assert_eq!((request.inputs.len(), request.shared_inputs.len()), (own.len(), shared.len()));
    for (index, ((name, tensor), sent)) in request.inputs.iter().zip(&own).enumerate() {
        assert!(*name == sent.name && tensor.shape().len() <= MAX_RANK);
        let read = elements(tensor);
        match message.raw_input_contents.get(index) {
            Some(raw) => assert!(tensor.datatype() == DataType::Bool || tensor.data() == raw),
            None => assert_eq!(read, listed(tensor, sent.contents.as_ref().unwrap_or(&Default::default()))),
        }
    }
    assert_echoes(request, &own);
    true
}

fn listed<'a>(tensor: &Tensor, contents: &'a InferTensorContents) -> Vec<ComparableElement<'a>> {
    fn integers(values: &[impl Copy + Into<i128>]) -> Vec<ComparableElement<'static>> {
        values.iter().map(|&value| ComparableElement::Integer(value.into())).collect()
    }
    match tensor.datatype() {
        DataType::Bool => integers(&contents.bool_contents),
        DataType::Uint8 | DataType::Uint16 | DataType::Uint32 => integers(&contents.uint_contents),
        DataType::Int8 | DataType::Int16 | DataType::Int32 => integers(&contents.int_contents),
        DataType::Uint64 => integers(&contents.uint64_contents),
        DataType::Int64 => integers(&contents.int64_contents),
        DataType::Fp32 => contents.fp32_contents.iter().copied().map(ComparableElement::float).collect(),
        DataType::Fp64 => contents.fp64_contents.iter().copied().map(ComparableElement::float).collect(),
        DataType::Bytes => contents.bytes_contents.iter().map(|bytes| ComparableElement::Bytes(bytes)).collect(),
        DataType::Fp16 | DataType::Bf16 => unreachable!("they have no field"),
    }
}

fn assert_echoes(request: Request, sent: &[&InferInputTensor]) {
    let outputs = request.inputs.into_iter().map(|(name, tensor)| (name.into(), tensor)).collect();
    let reply = grpc_message::encode(Response { outputs, ..Response::default() }, &[]);
    let described = reply.outputs.iter().map(|output| (&output.name, &output.datatype, &output.shape));
    assert!(described.eq(sent.iter().map(|input| (&input.name, &input.datatype, &input.shape))));
}
