//! Converts gRPC inference messages to and from the engine's requests and responses.

use std::collections::HashMap;
use std::fmt::Display;
use std::mem;

use nereid_status::{Error, Result};
use nereid_tensor::{Bytes, DataType, Shape, Tensor, push_string};
use nereid_wire::{
    MAX_RANK, Parameter, Request, RequestedOutput, Response, SharedMemoryInput, SharedMemoryParameters,
    SharedMemoryRange, check_count,
};

use crate::proto::infer_parameter::ParameterChoice;
use crate::proto::model_infer_request::{InferInputTensor, InferRequestedOutputTensor};
use crate::proto::model_infer_response::InferOutputTensor;
use crate::proto::{InferParameter, InferTensorContents, ModelInferRequest, ModelInferResponse};

type Parameters = HashMap<String, InferParameter>;

const EMPTY_FINAL: &str = "triton_enable_empty_final_response";

pub(crate) fn wants_empty_final(message: &ModelInferRequest) -> bool {
    message.parameters.get(EMPTY_FINAL).is_some_and(|it| it.parameter_choice == Some(ParameterChoice::BoolParam(true)))
}

pub(crate) fn decode(message: ModelInferRequest) -> Result<Request> {
    let mut request = Request::default();
    request.context.id = message.id;
    read_parameters(message.parameters, |key, value| match value {
        Some(value) if key != EMPTY_FINAL => request.context.set(key, decode_parameter(value)),
        _ => Ok(()),
    })?;
    let mut raw = Some(message.raw_input_contents.into_iter()).filter(|raw| raw.len() > 0);
    for mut input in message.inputs {
        let added = add_input(&mut request, &mut input, raw.as_mut());
        added.map_err(|error| error.about(format!("input '{:.200}'", input.name)))?;
    }
    if let Some(surplus) = raw.map(|raw| raw.len()).filter(|&surplus| surplus > 0) {
        return Err(Error::invalid(format!("raw_input_contents has {surplus} more entries than there are inputs")));
    }
    request.outputs = message.outputs.into_iter().map(decode_output).collect::<Result<_>>()?;
    Ok(request)
}

/// Moves an input into `request`. One that is refused keeps its name.
fn add_input(
    request: &mut Request,
    InferInputTensor { name, datatype, shape, parameters, contents }: &mut InferInputTensor,
    raw: Option<&mut impl Iterator<Item = Bytes>>,
) -> Result<()> {
    let datatype = datatype.parse()?;
    let shape = decode_shape(shape)?;
    let contents = contents.take().filter(|contents| *contents != InferTensorContents::default());
    let tensor = match (read_shared_memory(mem::take(parameters), |_, _| Ok(()))?, raw, contents) {
        (Some(window), _, None) => {
            request.shared_inputs.push(SharedMemoryInput { name: mem::take(name), datatype, shape, window });
            return Ok(());
        }
        (None, Some(raw), None) => {
            let data = raw.next().ok_or_else(|| Error::invalid("raw_input_contents has no entry left for it"))?;
            Tensor::new(datatype, shape, data)?
        }
        (None, None, contents) => from_contents(datatype, shape, &contents.unwrap_or_default())?,
        (Some(_), ..) => return Err(Error::invalid("has both its own data and 'shared_memory_region'; send one")),
        (None, ..) => return Err(Error::invalid("has 'contents', but the request uses raw_input_contents; use one")),
    };
    request.inputs.push((mem::take(name), tensor));
    Ok(())
}

pub(crate) fn check_rank(rank: usize) -> Result<()> {
    if rank > MAX_RANK {
        return Err(Error::invalid(format!("'shape': more than {MAX_RANK} dimensions")));
    }
    Ok(())
}

pub(crate) fn decode_shape(shape: &[i64]) -> Result<Shape> {
    check_rank(shape.len())?;
    let size = |&size: &i64| {
        size.try_into().map_err(|_| Error::invalid(format!("'shape': expected an integer of 0 or more, got `{size}`")))
    };
    shape.iter().map(size).collect()
}

fn from_contents(datatype: DataType, shape: Shape, contents: &InferTensorContents) -> Result<Tensor> {
    macro_rules! numbers {
        ($field:ident, $type:ty) => {
            (stringify!($field), contents.$field.len(), pack(&contents.$field, datatype, <$type>::to_le_bytes)?)
        };
    }
    let (field, count, data) = match datatype {
        DataType::Bool => numbers!(bool_contents, u8),
        DataType::Uint8 => numbers!(uint_contents, u8),
        DataType::Uint16 => numbers!(uint_contents, u16),
        DataType::Uint32 => numbers!(uint_contents, u32),
        DataType::Uint64 => numbers!(uint64_contents, u64),
        DataType::Int8 => numbers!(int_contents, i8),
        DataType::Int16 => numbers!(int_contents, i16),
        DataType::Int32 => numbers!(int_contents, i32),
        DataType::Int64 => numbers!(int64_contents, i64),
        DataType::Fp32 => numbers!(fp32_contents, f32),
        DataType::Fp64 => numbers!(fp64_contents, f64),
        DataType::Bytes => {
            let mut data = Vec::new();
            contents.bytes_contents.iter().try_for_each(|element| push_string(&mut data, element))?;
            ("bytes_contents", contents.bytes_contents.len(), data)
        }
        DataType::Fp16 | DataType::Bf16 => {
            return Err(Error::invalid(format!("{datatype} has no field in 'contents'; send raw_input_contents")));
        }
    };
    check_count(&shape, count, field)?;
    Tensor::new(datatype, shape, data)
}

fn pack<Wide: Copy + Display, T: TryFrom<Wide>, const N: usize>(
    values: &[Wide],
    datatype: DataType,
    to_bytes: impl Fn(T) -> [u8; N],
) -> Result<Vec<u8>> {
    let mut data = Vec::with_capacity(values.len() * N);
    for (index, &value) in values.iter().enumerate() {
        let too_wide = |_| Error::invalid(format!("element {index}: {value} is outside the range of {datatype}"));
        data.extend_from_slice(&to_bytes(T::try_from(value).map_err(too_wide)?));
    }
    Ok(data)
}

fn decode_output(
    InferRequestedOutputTensor { name, parameters }: InferRequestedOutputTensor,
) -> Result<RequestedOutput> {
    let mut classification = 0;
    let window = read_shared_memory(parameters, |key, value| match key {
        "classification" => unsigned(value).map(|count| classification = count),
        _ => Ok(()),
    });
    let window = window.map_err(|error| error.about(format!("output '{name:.200}'")))?;
    Ok(RequestedOutput { name, classification, window, ..RequestedOutput::default() })
}

fn decode_parameter(value: ParameterChoice) -> Parameter {
    match value {
        ParameterChoice::BoolParam(value) => Parameter::Bool(value),
        ParameterChoice::Int64Param(number) => Parameter::Integer(number.into()),
        ParameterChoice::Uint64Param(number) => Parameter::Integer(number.into()),
        ParameterChoice::DoubleParam(number) => Parameter::Float(number),
        ParameterChoice::StringParam(text) => Parameter::Text(text),
    }
}

fn encode_parameter(value: Parameter) -> InferParameter {
    let choice = match value {
        Parameter::Bool(value) => ParameterChoice::BoolParam(value),
        Parameter::Integer(number) => {
            number.try_into().map_or(ParameterChoice::Uint64Param(number as u64), ParameterChoice::Int64Param)
        }
        Parameter::Float(number) => ParameterChoice::DoubleParam(number),
        Parameter::Text(text) => ParameterChoice::StringParam(text),
    };
    InferParameter { parameter_choice: Some(choice) }
}

type ParameterValue = Option<ParameterChoice>;

fn read_shared_memory(
    parameters: Parameters,
    mut other: impl FnMut(&str, ParameterValue) -> Result<()>,
) -> Result<Option<SharedMemoryRange>> {
    let mut window = SharedMemoryParameters::default();
    read_parameters(parameters, |key, value| match key {
        "shared_memory_region" => string(value).map(|name| window.region = Some(name)),
        "shared_memory_offset" => unsigned(value).map(|offset| window.offset = Some(offset)),
        "shared_memory_byte_size" => unsigned(value).map(|size| window.byte_size = Some(size)),
        _ => other(key, value),
    })?;
    window.finish()
}

fn read_parameters(parameters: Parameters, mut read: impl FnMut(&str, ParameterValue) -> Result<()>) -> Result<()> {
    parameters.into_iter().try_for_each(|(key, parameter)| {
        read(&key, parameter.parameter_choice).map_err(|error| error.about(format!("parameter '{key:.64}'")))
    })
}

fn unsigned<T: TryFrom<i64> + TryFrom<u64>>(value: ParameterValue) -> Result<T> {
    match value {
        Some(ParameterChoice::Int64Param(number)) => number.try_into().ok(),
        Some(ParameterChoice::Uint64Param(number)) => number.try_into().ok(),
        _ => None,
    }
    .ok_or_else(|| Error::invalid("expected an int64_param or uint64_param of 0 or more"))
}

fn string(value: ParameterValue) -> Result<String> {
    match value {
        Some(ParameterChoice::StringParam(text)) => Ok(text),
        _ => Err(Error::invalid("expected a string_param")),
    }
}

/// Converts a response to its gRPC message. `shared` names the outputs in shared memory, whose data is left out.
pub(crate) fn encode(response: Response, shared: &[String]) -> ModelInferResponse {
    let convert = |(name, tensor): (&str, &Tensor)| {
        let described = InferOutputTensor {
            name: name.into(),
            datatype: tensor.datatype().name().into(),
            shape: tensor.shape().iter().map(|&size| size as i64).collect(),
            ..InferOutputTensor::default()
        };
        (described, if shared.iter().any(|output| output == name) { Bytes::new() } else { tensor.data().clone() })
    };
    let (outputs, raw_output_contents) = response.outputs.iter().map(|(name, tensor)| convert((name, tensor))).unzip();
    ModelInferResponse {
        model_name: String::from(&*response.model_name),
        model_version: response.model_version.to_string(),
        outputs,
        raw_output_contents,
        parameters: response.parameters.0.into_iter().map(|(key, value)| (key, encode_parameter(value))).collect(),
        ..ModelInferResponse::default()
    }
}

pub(crate) fn mark_final(response: &mut ModelInferResponse, is_final: bool) {
    response.parameters.insert("triton_final_response".into(), encode_parameter(Parameter::Bool(is_final)));
}
