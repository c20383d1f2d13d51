//! The bodies of `generate`: flat objects, in which a key that names an input holds its elements.

use std::sync::Arc;

use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Shape, StringElementIter, Tensor, show_dims};
use serde::de::IgnoredAny;

use crate::elements::{self, close_list, write_string};
use crate::encode::open_reply;
use crate::scanner::JsonScanner;
use crate::spelling::{is_near, is_same_but_for_style};
use crate::{ExpectedInput, Request, RequestSizeLimits, RequestedOutput, Response};

/// How `generate` returns a model's outputs.
#[derive(Clone, Debug, Default)]
pub struct GenerateOutputs {
    /// The outputs for a request that names none. If it is empty, all are returned.
    pub default: Vec<String>,
    /// The BYTES outputs whose elements are JSON, which is written as it is and not as a string.
    pub json: Arc<[String]>,
}

pub fn decode(
    json: &[u8],
    inputs: &[ExpectedInput],
    default_outputs: &[String],
    limits: &RequestSizeLimits,
) -> Result<Request> {
    let mut json = JsonScanner::within(json, limits);
    let mut request = Request::default();
    let mut max_bytes = limits.max_bytes;
    let mut read = |json: &mut JsonScanner, key: &str, request: &mut Request| match inputs
        .iter()
        .find(|input| input.name == key)
    {
        Some(input) => {
            let tensor = shape(json.clone(), input)
                .and_then(|shape| elements::read(json, input.datatype, shape, max_bytes))
                .map_err(|error| error.about(format!("input '{key}'")))?;
            max_bytes = max_bytes.saturating_sub(tensor.byte_size());
            request.inputs.push((key.into(), tensor));
            Ok(())
        }
        None if key == "id" && json.peek() == Some(b'"') => {
            json.string().map(|id| request.context.id = id.into_owned())
        }
        // Triton passes a string of this name to the model, so it counts only where some outputs must be asked for.
        None if key == "outputs" && (json.peek() == Some(b'[') || !default_outputs.is_empty()) => json
            .leaves(&mut |json| {
                request.outputs.push(requested(&json.string()?));
                limits.check_fields(request)
            })
            .map_err(|error| error.about("'outputs'")),
        None if json.peek() == Some(b'[') => {
            let names: Vec<_> = inputs.iter().map(|input| format!("'{}'", input.name)).collect();
            let fix = match inputs.iter().find(|input| is_near(key, input.name)) {
                Some(meant) => format!("did you mean '{}'?", meant.name),
                None => format!("the model's inputs are [{}]", names.join(", ")),
            };
            Err(Error::invalid(format!("'{key:.64}' is an array, but not an input; {fix}")))
        }
        None => request.context.read(json, key),
    };
    let mut member = |json: &mut JsonScanner, key: &str, request: &mut Request| {
        read(json, key, request).and_then(|()| limits.check_fields(request))
    };
    // The indices of the parameters that were given at the top level, outside `parameters`.
    let mut bare = Vec::new();
    json.object(|json, key| {
        if key == "parameters" {
            return json.object(|json, key| member(json, key, &mut request));
        }
        let before = request.context.parameters.0.len();
        member(json, key, &mut request).map(|()| bare.extend(before..request.context.parameters.0.len()))
    })?;
    json.end("the end of the JSON")?;
    check_spelling(&request, inputs, &bare)?;
    if request.outputs.is_empty() {
        request.outputs.extend(default_outputs.iter().map(|name| requested(name)));
    }
    Ok(request)
}

fn requested(name: &str) -> RequestedOutput {
    RequestedOutput { name: name.into(), ..RequestedOutput::default() }
}

/// Refuses a parameter that looks like a misspelt input. Otherwise an optional input would be left out unnoticed.
fn check_spelling(request: &Request, inputs: &[ExpectedInput], bare: &[usize]) -> Result<()> {
    let parameters = &request.context.parameters.0;
    let is_absent = |name: &&str| request.inputs.iter().all(|(given, _)| given != name);
    for name in inputs.iter().map(|input| input.name).filter(is_absent) {
        let refuse = |key: &str, more: &str| {
            Err(Error::invalid(format!("'{key:.64}' is not an input; did you mean '{name}'?{more}")))
        };
        if let Some((key, _)) = parameters.iter().find(|(key, _)| is_same_but_for_style(key, name)) {
            return refuse(key, "");
        }
        if let Some((key, _)) = bare.iter().map(|&index| &parameters[index]).find(|(key, _)| is_near(key, name)) {
            return refuse(key, " If it is a parameter, put it in 'parameters'");
        }
    }
    Ok(())
}

/// Infers an input's shape from its number of elements. The last variable dimension takes up what the fixed ones leave,
/// and the other variable ones are 1.
fn shape(mut json: JsonScanner, input: &ExpectedInput) -> Result<Shape> {
    let mut count = 0;
    json.leaves(&mut |json| json.skip_leaf().map(|()| count += 1))?;
    let mut shape: Shape = input.dims.iter().map(|dim| dim.unwrap_or(1)).collect();
    let fixed = shape.iter().fold(1_usize, |product, &size| product.saturating_mul(size));
    match input.dims.iter().rposition(Option::is_none) {
        Some(free) if count % fixed == 0 => shape[free] = count / fixed,
        None if count == fixed => {}
        _ => {
            let dims = show_dims(input.dims.iter().copied());
            return Err(Error::invalid(format!("{count} elements do not fill the shape {dims}")));
        }
    }
    Ok(shape)
}

/// Encodes a `generate` response. An output of one element is written as a scalar, and any other as a flat array.
pub fn encode(response: &Response, id: &str, json_outputs: &[String]) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    open_reply(&mut out, response, id);
    response.parameters.write_members(&mut out);
    for (name, tensor) in &response.outputs {
        write_string(&mut out, name);
        out.push(b':');
        let is_json = tensor.datatype() == DataType::Bytes && json_outputs.iter().any(|output| **output == **name);
        let write = if is_json { write_json_elements } else { elements::write_bare };
        let is_list = tensor.element_count() != 1;
        out.extend(is_list.then_some(b'['));
        write(&mut out, tensor).map_err(|error| error.about(format!("output '{name}'")))?;
        out.extend(is_list.then_some(b']'));
        out.push(b',');
    }
    close_list(&mut out, b'}');
    Ok(out)
}

/// Writes elements that are JSON, with commas between them. Each is checked, so that none can add members to the reply.
fn write_json_elements(out: &mut Vec<u8>, tensor: &Tensor) -> Result<()> {
    for (index, element) in StringElementIter::new(tensor.data()).enumerate() {
        let text = String::from_utf8_lossy(element);
        serde_json::from_str::<IgnoredAny>(&text).map_err(|error| {
            Error::internal(format!("element {index} is not JSON: {error}"))
                .with_help("correct the model, or remove the output from its parameter nereid.json_outputs")
        })?;
        out.extend((index > 0).then_some(b','));
        // A line break would end a server-sent event. In JSON it can only be white space.
        out.extend(text.bytes().filter(|byte| !b"\r\n".contains(byte)));
    }
    Ok(())
}
