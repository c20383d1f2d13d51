//! The body of `POST …/infer`.

use std::time::Duration;

use nereid_status::{Error, Result};
use nereid_tensor::{Bytes, DataType, Shape, Tensor};

use crate::scanner::Scanner;
use crate::{ReplyFormat, Request, RequestedOutput, elements, number};

const MAX_RANK: usize = 64;

/// Reads a request from its JSON and the binary tensors that followed it, which become slices of `binary`.
/// The tensors that are written as JSON may take `max_bytes` in all.
pub fn decode_request(json: &[u8], binary: Bytes, max_bytes: usize) -> Result<(Request, ReplyFormat)> {
    let mut decoder = Decoder { request: Request::default(), format: ReplyFormat::default(), binary, max_bytes };
    decoder.body(&mut Scanner::new(json))?;
    Ok((decoder.request, decoder.format))
}

/// Reads a tensor from just its `data` array.
pub fn decode_elements(json: &str, datatype: DataType, shape: Shape) -> Result<Tensor> {
    elements::read(&mut Scanner::new(json.as_bytes()), datatype, shape, usize::MAX).map_err(|mut error| {
        // The caller never saw this text.
        error.message.truncate(error.message.rfind(" at byte ").unwrap_or(error.message.len()));
        error
    })
}

struct Decoder {
    request: Request,
    format: ReplyFormat,
    /// What no input has claimed yet.
    binary: Bytes,
    max_bytes: usize,
}

impl Decoder {
    fn body(&mut self, json: &mut Scanner) -> Result<()> {
        let mut has_inputs = false;
        json.object(|json, key| match key {
            "id" => json.string().map(|id| self.format.id = id.into_owned()).map_err(|error| error.about("'id'")),
            "parameters" => json.object(|json, key| self.parameter(json, key)),
            "inputs" => {
                has_inputs = true;
                if json.peek() != Some(b'[') {
                    return Err(json.expected(r#"'inputs' to be an array of {"name", "datatype", "shape", "data"}"#));
                }
                json.array(|json| self.input(json))
            }
            "outputs" => json.array(|json| self.output(json)),
            _ => json.skip_value(),
        })?;
        if json.peek().is_some() {
            return Err(json.expected("the end of the JSON (binary tensors need Inference-Header-Content-Length)"));
        }
        if !has_inputs {
            return Err(Error::invalid(
                r#"the request has no 'inputs'; expected {"inputs": [{"name", "datatype", "shape", "data"}]}"#,
            ));
        }
        match self.binary.len() {
            0 => Ok(()),
            surplus => Err(Error::invalid(format!(
                "unexpected additional input data: {surplus} bytes follow what the inputs' binary_data_size claim"
            ))),
        }
    }

    fn parameter(&mut self, json: &mut Scanner, key: &str) -> Result<()> {
        match key {
            "priority" => unsigned(json).map(|level| self.request.priority = level),
            "timeout" => unsigned(json).map(|us| self.request.timeout = (us > 0).then(|| Duration::from_micros(us))),
            "binary_data_output" => json.boolean().map(|binary| self.format.binary_by_default = binary),
            _ if key.starts_with("triton_") => Err(Error::invalid("names that start with 'triton_' are reserved")),
            _ if matches!(json.peek(), Some(b'[' | b'{')) => Err(json.expected("a string, number or boolean")),
            _ => json.skip_value(),
        }
        .map_err(|error| error.about(format!("parameter '{key:.64}'")))
    }

    fn input(&mut self, json: &mut Scanner) -> Result<()> {
        let start = json.clone();
        let mut input = Input::default();
        let tensor = json.object(|json, key| input.member(json, key, self.max_bytes)).and_then(|()| {
            let is_json = input.data.is_some();
            let tensor = input.tensor(&mut self.binary, self.max_bytes)?;
            self.max_bytes = self.max_bytes.saturating_sub(if is_json { tensor.data().len() } else { 0 });
            Ok(tensor)
        });
        let position = self.request.inputs.len();
        let named = tensor.and_then(|tensor| Ok((input.name.ok_or_else(|| missing("name"))?, tensor)));
        self.request.inputs.push(named.map_err(|error| error.about(describe("input", start, position)))?);
        Ok(())
    }

    fn output(&mut self, json: &mut Scanner) -> Result<()> {
        let start = json.clone();
        let (mut name, mut binary, mut classification) = (None, false, 0);
        let read = json.object(|json, key| match key {
            "name" => json.string().map(|text| name = Some(text.into_owned())),
            "parameters" => json.object(|json, key| match key {
                "binary_data" => json.boolean().map(|value| binary = value),
                "classification" => unsigned(json).map(|count| classification = count),
                _ => other_tensor_parameter(json, key),
            }),
            _ => json.skip_value(),
        });
        let name = read
            .and_then(|()| name.ok_or_else(|| missing("name")))
            .map_err(|error| error.about(describe("output", start, self.request.outputs.len())))?;
        self.format.listed.push((name.clone(), binary));
        self.request.outputs.push(RequestedOutput { name, classification });
        Ok(())
    }
}

#[derive(Default)]
struct Input<'a> {
    name: Option<String>,
    datatype: Option<DataType>,
    shape: Option<Shape>,
    data: Option<Data<'a>>,
    binary_size: Option<usize>,
}

enum Data<'a> {
    Read(Tensor),
    /// `data` came before the type or shape, as it does from clients that sort their keys.
    Postponed(Scanner<'a>),
}

impl<'a> Input<'a> {
    fn member(&mut self, json: &mut Scanner<'a>, key: &str, max_bytes: usize) -> Result<()> {
        match key {
            "name" => self.name = Some(json.string()?.into_owned()),
            "datatype" => self.datatype = Some(json.string()?.parse()?),
            "shape" => self.shape = Some(shape(json).map_err(|error| error.about("'shape'"))?),
            "data" => {
                if let (Some(datatype), Some(shape)) = (self.datatype, &self.shape) {
                    self.data = Some(Data::Read(elements::read(json, datatype, shape.clone(), max_bytes)?));
                } else {
                    json.peek();
                    self.data = Some(Data::Postponed(json.clone()));
                    json.skip_value()?;
                }
            }
            "parameters" => json.object(|json, key| match key {
                "binary_data_size" => unsigned(json).map(|size| self.binary_size = Some(size)),
                _ => other_tensor_parameter(json, key),
            })?,
            _ => json.skip_value()?,
        }
        Ok(())
    }

    fn tensor(&mut self, binary: &mut Bytes, max_bytes: usize) -> Result<Tensor> {
        let datatype = self.datatype.ok_or_else(|| missing("datatype"))?;
        let shape = self.shape.take().ok_or_else(|| missing("shape"))?;
        match (self.data.take(), self.binary_size) {
            (Some(Data::Read(tensor)), None) => Ok(tensor),
            (Some(Data::Postponed(mut json)), None) => elements::read(&mut json, datatype, shape, max_bytes),
            (None, Some(size)) if size <= binary.len() => Tensor::new(datatype, shape, binary.split_to(size)),
            (None, Some(size)) => Err(Error::invalid(format!(
                "unexpected size: binary_data_size is {size}, but {} bytes are left after the JSON, \
                 whose length Inference-Header-Content-Length must give",
                binary.len()
            ))),
            (None, None) => Err(missing("data")),
            (Some(_), Some(_)) => Err(Error::invalid("has both 'data' and 'binary_data_size'; send one")),
        }
    }
}

fn shape(json: &mut Scanner) -> Result<Shape> {
    let mut shape = Shape::new();
    json.array(|json| {
        if shape.len() == MAX_RANK {
            return Err(Error::invalid(format!("more than {MAX_RANK} dimensions")));
        }
        unsigned(json).map(|size| shape.push(size))
    })?;
    Ok(shape)
}

fn unsigned<T: TryFrom<i128>>(json: &mut Scanner) -> Result<T> {
    json.peek();
    let parsed = number::integer(json.rest()).and_then(|(value, length)| Some((value.try_into().ok()?, length)));
    let (value, length) = parsed.ok_or_else(|| json.expected("an integer of 0 or more"))?;
    json.advance(length);
    Ok(value)
}

fn other_tensor_parameter(json: &mut Scanner, key: &str) -> Result<()> {
    match key {
        "shared_memory_region" => Err(Error::unsupported("shared memory is not supported; use binary data")),
        _ => json.skip_value(),
    }
}

fn missing(key: &str) -> Error {
    Error::invalid(format!("'{key}' is missing"))
}

/// Names the tensor whose object starts at `json`, even if its name comes after the fault.
fn describe(kind: &str, mut json: Scanner, position: usize) -> String {
    let mut subject = format!("{kind}s[{position}]");
    // A syntax error only ends the search: the caller already holds the error to report.
    let _ = json.object(|json, key| match key {
        "name" => json.string().map(|name| subject = format!("{kind} '{name:.200}'")),
        _ => json.skip_value(),
    });
    subject
}
