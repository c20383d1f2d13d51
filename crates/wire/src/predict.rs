//! The bodies of KServe's v1 `:predict`, which are TensorFlow Serving's: nested arrays, with no types or shapes.

use std::mem;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Shape, StringElementIter, Tensor, show_shape};

use crate::elements::{self, close_list, write_string, write_text};
use crate::scanner::JsonScanner;
use crate::spelling::is_near;
use crate::{ExpectedInput, MAX_RANK, Parameters, Request, RequestSizeLimits, Response};

/// Which of the v1 protocol's layouts a request used. Its response uses the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PredictLayout {
    /// `instances` and `predictions`: this many entries, one for each index of the first axis.
    Rows(usize),
    /// `instances` and `predictions` for a model with no batch axis: the single instance is the whole tensor.
    Single,
    /// `inputs` and `outputs`: whole tensors.
    Columns,
}

pub fn decode(json: &[u8], inputs: &[ExpectedInput], limits: &RequestSizeLimits) -> Result<(Request, PredictLayout)> {
    let mut json = JsonScanner::within(json, limits);
    let mut request = Request::default();
    let mut layout = None;
    let mut reader = PredictInputReader {
        inputs,
        stacks: inputs.iter().map(|_| InputRowAccumulator::default()).collect(),
        max_bytes: limits.max_bytes,
    };
    json.object(|json, key| match key {
        "instances" | "inputs" if layout.is_some() => Err(Error::invalid("send 'instances' or 'inputs', and once")),
        "instances" => {
            let mut rows = 0;
            json.array(|json| {
                rows += 1;
                reader.instance(json).map_err(|error| error.about(format!("instance {}", rows - 1)))
            })?;
            layout = Some(PredictLayout::Rows(rows));
            Ok(())
        }
        "inputs" => reader.instance(json).map(|()| layout = Some(PredictLayout::Columns)),
        "parameters" => {
            json.object(|json, key| request.context.read(json, key).and_then(|()| limits.check_fields(&request)))
        }
        _ => match inputs.iter().find(|input| is_near(key, input.name)) {
            Some(ExpectedInput { name, .. }) => Err(Error::invalid(format!(
                "'{key:.64}' is not read here; give the input '{name}' within 'instances' or 'inputs'"
            ))),
            None => json.skip_value(),
        },
    })?;
    json.end("the end of the JSON")?;
    let layout = layout.filter(|&layout| layout != PredictLayout::Rows(0));
    let mut layout = layout.ok_or_else(|| Error::invalid(r#"expected {"instances": […]}, with one or more"#))?;

    let is_whole = |(input, stack): (&ExpectedInput, &InputRowAccumulator)| {
        stack.count == 0 || stack.shape.len() == input.dims.len()
    };
    if layout == PredictLayout::Rows(1) && inputs.iter().zip(&reader.stacks).all(is_whole) {
        layout = PredictLayout::Single;
    }
    for (input, stack) in inputs.iter().zip(reader.stacks).filter(|(_, stack)| stack.count > 0) {
        let tensor = stack.finish(input, layout).map_err(|error| error.about(format!("input '{}'", input.name)))?;
        request.inputs.push((input.name.into(), tensor));
    }
    Ok((request, layout))
}

/// One input's values from the entries of `instances` read so far, to be stacked into a tensor.
#[derive(Default)]
struct InputRowAccumulator {
    count: usize,
    shape: Shape,
    data: Vec<u8>,
}

impl InputRowAccumulator {
    fn finish(self, input: &ExpectedInput, layout: PredictLayout) -> Result<Tensor> {
        let mut shape = self.shape;
        if let PredictLayout::Rows(rows) = layout {
            if self.count != rows {
                return Err(Error::invalid(format!("{rows} instances give it {} times", self.count)));
            }
            shape.insert(0, rows);
        }
        // A config declares a scalar as `[1]`, so give a scalar that axis.
        if shape.len() + 1 == input.dims.len() && input.dims.last() == Some(&Some(1)) {
            shape.push(1);
        }
        if shape.len() > MAX_RANK {
            return Err(Error::invalid(format!("more than {MAX_RANK} dimensions")));
        }
        Tensor::new(input.datatype, shape, self.data)
    }
}

/// Collects the inputs of a `:predict` request.
struct PredictInputReader<'a> {
    inputs: &'a [ExpectedInput<'a>],
    stacks: Vec<InputRowAccumulator>,
    max_bytes: usize,
}

impl PredictInputReader<'_> {
    fn instance(&mut self, json: &mut JsonScanner) -> Result<()> {
        let inputs = self.inputs;
        let names = || inputs.iter().map(|input| format!("'{}'", input.name)).collect::<Vec<_>>().join(", ");
        if json.peek() != Some(b'{') || is_base64(json.clone()) {
            return match inputs {
                [_] => self.value(json, 0),
                _ => Err(json.expected(&format!("an object with the inputs [{}]", names()))),
            };
        }
        json.object(|json, key| match inputs.iter().position(|input| input.name == key) {
            Some(index) => self.value(json, index).map_err(|error| error.about(format!("input '{key}'"))),
            None => Err(Error::invalid(format!("unexpected input '{key:.200}'; the model's inputs are [{}]", names()))),
        })
    }

    fn value(&mut self, json: &mut JsonScanner, index: usize) -> Result<()> {
        let shape = measure(&mut json.clone())?;
        let stack = &mut self.stacks[index];
        let earlier = mem::replace(&mut stack.shape, shape.clone());
        if stack.count > 0 && earlier != shape {
            let shape = show_shape(&shape);
            let earlier = show_shape(&earlier);
            return Err(Error::invalid(format!("its shape is {shape}, but those before it have {earlier}")));
        }
        let tensor = elements::read(json, self.inputs[index].datatype, shape, self.max_bytes)?;
        self.max_bytes = self.max_bytes.saturating_sub(tensor.data().len());
        stack.data.extend_from_slice(tensor.data());
        stack.count += 1;
        Ok(())
    }
}

fn is_base64(mut json: JsonScanner) -> bool {
    json.eat_word("{") && json.string().is_ok_and(|key| key == "b64")
}

/// Finds the shape of the nested arrays at the cursor, and refuses ragged ones.
fn measure(json: &mut JsonScanner) -> Result<Shape> {
    if json.peek() != Some(b'[') {
        return json.skip_leaf().map(|()| Shape::new());
    }
    let mut count = 0;
    let mut shape = Shape::new();
    json.array(|json| {
        let item = measure(json)?;
        if count > 0 && item != shape {
            let item = show_shape(&item);
            let shape = show_shape(&shape);
            return Err(Error::invalid(format!("the array is ragged: an item of shape {item} follows one of {shape}")));
        }
        count += 1;
        shape = item;
        Ok(())
    })?;
    shape.insert(0, count);
    Ok(shape)
}

pub fn encode(response: &Response, layout: PredictLayout) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    write_text(&mut out, if layout == PredictLayout::Columns { r#"{"outputs":"# } else { r#"{"predictions":["# });
    let outputs = response.outputs.iter().map(|(name, tensor)| (&**name, tensor));
    if let PredictLayout::Rows(rows) = layout {
        let mut columns = Vec::new();
        for (name, tensor) in outputs {
            columns.push((name, items(tensor).filter(|items| items.len() == rows).ok_or_else(|| {
                Error::invalid(format!(
                    "output '{name}' has shape {}, and so no row for each of {rows} instances; send 'inputs' instead",
                    show_shape(tensor.shape())
                ))
            })?));
        }
        for row in 0..rows {
            write_named(&mut out, columns.iter().map(|(name, items)| (*name, &items[row])))?;
            out.push(b',');
        }
    } else {
        write_named(&mut out, outputs)?;
    }
    if layout != PredictLayout::Columns {
        close_list(&mut out, b']');
    }
    let mut report = Parameters::default();
    report.set_truncated_rows(&response.parameters.truncated_rows());
    out.push(b',');
    report.write_members(&mut out);
    close_list(&mut out, b'}');
    Ok(out)
}

/// Splits a tensor along its first axis into tensors of one rank less. `None` for a scalar.
fn items(tensor: &Tensor) -> Option<Vec<Tensor>> {
    let (&count, shape) = tensor.shape().split_first()?;
    tensor.split_rows(&vec![1; count])?.into_iter().map(|row| row.reshaped(shape.into()).ok()).collect()
}

/// Writes outputs as an object keyed by name, or just the value if there is only one output.
fn write_named<'a>(out: &mut Vec<u8>, outputs: impl ExactSizeIterator<Item = (&'a str, &'a Tensor)>) -> Result<()> {
    let is_object = outputs.len() != 1;
    if is_object {
        out.push(b'{');
    }
    for (name, tensor) in outputs {
        if is_object {
            write_string(out, name);
            out.push(b':');
        }
        write_nested(out, tensor)?;
        out.extend(is_object.then_some(b','));
    }
    if is_object {
        close_list(out, b'}');
    }
    Ok(())
}

fn write_nested(out: &mut Vec<u8>, tensor: &Tensor) -> Result<()> {
    let is_text = tensor.datatype() == DataType::Bytes;
    if tensor.shape().len() == 1 && !is_text {
        return elements::write(out, tensor);
    }
    if let Some(items) = items(tensor) {
        out.push(b'[');
        for item in &items {
            write_nested(out, item)?;
            out.push(b',');
        }
        close_list(out, b']');
        return Ok(());
    }
    match StringElementIter::new(tensor.data()).next().filter(|bytes| is_text && str::from_utf8(bytes).is_err()) {
        Some(bytes) => write_text(out, &format!(r#"{{"b64":"{}"}}"#, BASE64.encode(bytes))),
        None => elements::write_bare(out, tensor)?,
    }
    Ok(())
}
