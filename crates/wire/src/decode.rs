//! Decodes the body of `POST …/infer`.

use nereid_status::{Error, Result};
use nereid_tensor::{Bytes, DataType, Shape, Tensor};

use crate::encode::OutputEncoding;
use crate::scanner::JsonScanner;
use crate::{
    MAX_RANK, Request, RequestSizeLimits, RequestedOutput, SharedMemoryInput, SharedMemoryParameters,
    SharedMemoryRange, V2ReplyOptions, elements, number,
};

/// Reads a request from its JSON and the binary tensors that followed it, which become slices of `binary`.
pub fn decode_request(json: &[u8], binary: Bytes, limits: &RequestSizeLimits) -> Result<(Request, V2ReplyOptions)> {
    let mut decoder =
        RequestDecoder { request: Request::default(), format: V2ReplyOptions::default(), binary, limits: *limits };
    decoder.body(&mut JsonScanner::within(json, limits))?;
    decoder.format.id.clone_from(&decoder.request.context.id);
    Ok((decoder.request, decoder.format))
}

/// Reads a tensor from the JSON of its `data` array alone.
pub fn decode_elements(json: &str, datatype: DataType, shape: Shape) -> Result<Tensor> {
    elements::read(&mut JsonScanner::of_generated(json.as_bytes()), datatype, shape, usize::MAX)
}

/// The state of decoding one v2 request.
struct RequestDecoder {
    request: Request,
    format: V2ReplyOptions,
    /// The binary data that no input has taken yet.
    binary: Bytes,
    /// The request's limits. `max_bytes` is reduced by each input that is read.
    limits: RequestSizeLimits,
}

impl RequestDecoder {
    fn body(&mut self, json: &mut JsonScanner) -> Result<()> {
        let mut has_inputs = false;
        let mut has_instances = false;
        json.object(|json, key| match key {
            "id" => {
                json.string().map(|id| self.request.context.id = id.into_owned()).map_err(|error| error.about("'id'"))
            }
            "parameters" => json.object(|json, key| match key {
                "binary_data_output" => json
                    .boolean()
                    .map(|binary| self.format.binary_by_default = binary)
                    .map_err(|error| error.about("parameter 'binary_data_output'")),
                _ => self.request.context.read(json, key).and_then(|()| self.limits.check_fields(&self.request)),
            }),
            "inputs" => {
                has_inputs = true;
                if json.peek() != Some(b'[') {
                    return Err(json.expected(r#"'inputs' to be an array of {"name", "datatype", "shape", "data"}"#));
                }
                json.array(|json| self.input(json).and_then(|()| self.limits.check_fields(&self.request)))
            }
            "outputs" => json.array(|json| self.output(json).and_then(|()| self.limits.check_fields(&self.request))),
            "instances" => json.skip_value().map(|()| has_instances = true),
            _ => json.skip_value(),
        })?;
        json.end("the end of the JSON (binary tensors need Inference-Header-Content-Length)")?;
        if has_instances && !has_inputs {
            return Err(Error::invalid("the request has no 'inputs'; send 'instances' to /v1/models/NAME:predict"));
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

    fn input(&mut self, json: &mut JsonScanner) -> Result<()> {
        let start = json.clone();
        let position = self.request.inputs.len() + self.request.shared_inputs.len();
        let mut input = PartlyParsedInput::default();
        json.object(|json, key| input.member(json, key, self.limits.max_bytes))
            .and_then(|()| self.add(input))
            .map_err(|error| error.about(describe("input", start, position)))
    }

    fn add(&mut self, input: PartlyParsedInput) -> Result<()> {
        let datatype = input.datatype.ok_or_else(|| missing("datatype"))?;
        let shape = input.shape.ok_or_else(|| missing("shape"))?;
        let name = input.name.ok_or_else(|| missing("name"))?;
        let is_json = input.data.is_some();
        let tensor = match (input.data, input.binary_size, input.window.finish()?) {
            (Some(DecodedOrDeferredData::Read(tensor)), None, None) => tensor,
            (Some(DecodedOrDeferredData::Postponed(mut json)), None, None) => {
                elements::read(&mut json, datatype, shape, self.limits.max_bytes)?
            }
            (None, Some(size), None) => Tensor::new(datatype, shape, self.claim_binary(size)?)?,
            (None, None, Some(window)) => {
                self.request.shared_inputs.push(SharedMemoryInput { name, datatype, shape, window });
                return Ok(());
            }
            (None, None, None) => return Err(missing("data")),
            (.., None) => return Err(Error::invalid("has both 'data' and 'binary_data_size'; send one")),
            (.., Some(_)) => return Err(Error::invalid("has both its own data and 'shared_memory_region'; send one")),
        };
        self.limits.max_bytes = self.limits.max_bytes.saturating_sub(if is_json { tensor.data().len() } else { 0 });
        self.request.inputs.push((name, tensor));
        Ok(())
    }

    fn claim_binary(&mut self, size: usize) -> Result<Bytes> {
        if size <= self.binary.len() {
            return Ok(self.binary.split_to(size));
        }
        Err(Error::invalid(format!(
            "unexpected size: binary_data_size is {size}, but {} bytes are left after the JSON, \
             whose length Inference-Header-Content-Length must give",
            self.binary.len()
        )))
    }

    fn output(&mut self, json: &mut JsonScanner) -> Result<()> {
        let start = json.clone();
        let mut name = None;
        let mut binary = false;
        let mut classification = 0;
        let mut window = SharedMemoryParameters::default();
        let read = json.object(|json, key| match key {
            "name" => json.string().map(|text| name = Some(text.into_owned())),
            "parameters" => json.object(|json, key| match key {
                "binary_data" => json.boolean().map(|value| binary = value),
                "classification" => unsigned(json).map(|count| classification = count),
                _ => shared_memory_parameter(json, key, &mut window),
            }),
            _ => json.skip_value(),
        });
        let (name, window): (String, Option<SharedMemoryRange>) = read
            .and_then(|()| Ok((name.ok_or_else(|| missing("name"))?, window.finish()?)))
            .map_err(|error| error.about(describe("output", start, self.request.outputs.len())))?;
        let encoding = match (&window, binary) {
            (Some(_), _) => OutputEncoding::Shared,
            (None, true) => OutputEncoding::Binary,
            (None, false) => OutputEncoding::Json,
        };
        self.format.listed.push((name.clone(), encoding));
        self.request.outputs.push(RequestedOutput { name, classification, window, ..RequestedOutput::default() });
        Ok(())
    }
}

/// The members of one input's JSON object that have been read so far.
#[derive(Default)]
struct PartlyParsedInput<'a> {
    name: Option<String>,
    datatype: Option<DataType>,
    shape: Option<Shape>,
    data: Option<DecodedOrDeferredData<'a>>,
    binary_size: Option<usize>,
    window: SharedMemoryParameters,
}

/// An input's `data` member: already decoded, or a position to decode it from later.
enum DecodedOrDeferredData<'a> {
    Read(Tensor),
    /// `data` came before the type or shape, as it does from clients that sort their keys.
    Postponed(JsonScanner<'a>),
}

impl<'a> PartlyParsedInput<'a> {
    fn member(&mut self, json: &mut JsonScanner<'a>, key: &str, max_bytes: usize) -> Result<()> {
        match key {
            // `data` may already have been decoded with the first type and shape, so a repeat is refused.
            "datatype" if self.datatype.is_some() => return Err(repeated(key)),
            "shape" if self.shape.is_some() => return Err(repeated(key)),
            "data" if self.data.is_some() => return Err(repeated(key)),
            "name" => self.name = Some(json.string()?.into_owned()),
            "datatype" => self.datatype = Some(json.string()?.parse()?),
            "shape" => self.shape = Some(shape(json).map_err(|error| error.about("'shape'"))?),
            "data" => {
                if let (Some(datatype), Some(shape)) = (self.datatype, &self.shape) {
                    self.data =
                        Some(DecodedOrDeferredData::Read(elements::read(json, datatype, shape.clone(), max_bytes)?));
                } else {
                    json.peek();
                    self.data = Some(DecodedOrDeferredData::Postponed(json.clone()));
                    json.skip_value()?;
                }
            }
            "parameters" => json.object(|json, key| match key {
                "binary_data_size" => unsigned(json).map(|size| self.binary_size = Some(size)),
                _ => shared_memory_parameter(json, key, &mut self.window),
            })?,
            _ => json.skip_value()?,
        }
        Ok(())
    }
}

fn shape(json: &mut JsonScanner) -> Result<Shape> {
    let mut shape = Shape::new();
    json.array(|json| {
        if shape.len() == MAX_RANK {
            return Err(Error::invalid(format!("more than {MAX_RANK} dimensions")));
        }
        unsigned(json).map(|size| shape.push(size))
    })?;
    Ok(shape)
}

fn unsigned<T: TryFrom<i128>>(json: &mut JsonScanner) -> Result<T> {
    json.peek();
    let parsed = number::integer(json.rest()).and_then(|(value, length)| Some((value.try_into().ok()?, length)));
    let (value, length) = parsed.ok_or_else(|| json.expected("an integer of 0 or more"))?;
    json.advance(length);
    Ok(value)
}

fn shared_memory_parameter(json: &mut JsonScanner, key: &str, window: &mut SharedMemoryParameters) -> Result<()> {
    match key {
        "shared_memory_region" => json.string().map(|name| window.region = Some(name.into_owned())),
        "shared_memory_offset" => unsigned(json).map(|offset| window.offset = Some(offset)),
        "shared_memory_byte_size" => unsigned(json).map(|size| window.byte_size = Some(size)),
        _ => json.skip_value(),
    }
}

fn missing(key: &str) -> Error {
    Error::invalid(format!("'{key}' is missing"))
}

fn repeated(key: &str) -> Error {
    Error::invalid(format!("'{key}' is given twice"))
}

/// Names the tensor whose object starts at `json`, for an error message. The name may come after the error's position.
fn describe(kind: &str, mut json: JsonScanner, position: usize) -> String {
    let mut subject = format!("{kind}s[{position}]");
    // A syntax error only ends the search: the caller already holds the error to report.
    let _ = json.object(|json, key| match key {
        "name" => json.string().map(|name| subject = format!("{kind} '{name:.200}'")),
        _ => json.skip_value(),
    });
    subject
}
