//! The bodies of `generate`: flat objects, in which a key that names an input holds its elements.

use nereid_status::{Error, Result};
use nereid_tensor::{Shape, show_dims};

use crate::elements::{self, close_list, write_string};
use crate::encode::open_reply;
use crate::scanner::Scanner;
use crate::{ExpectedInput, Limits, Request, Response};

pub fn decode(json: &[u8], inputs: &[ExpectedInput], limits: &Limits) -> Result<Request> {
    let (mut json, mut request) = (Scanner::within(json, limits), Request::default());
    let mut max_bytes = limits.max_bytes;
    let mut read =
        |json: &mut Scanner, key: &str, request: &mut Request| match inputs.iter().find(|input| input.name == key) {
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
            None if json.peek() == Some(b'[') => {
                let names: Vec<_> = inputs.iter().map(|input| format!("'{}'", input.name)).collect();
                Err(Error::invalid(format!(
                    "'{key:.64}' is an array, but not an input; the model's inputs are [{}]",
                    names.join(", ")
                )))
            }
            None => request.context.read(json, key),
        };
    let mut member =
        |json: &mut Scanner, key: &str| read(json, key, &mut request).and_then(|()| limits.check_fields(&request));
    json.object(|json, key| if key == "parameters" { json.object(&mut member) } else { member(json, key) })?;
    json.end("the end of the JSON")?;
    Ok(request)
}

/// The last free dimension takes what the fixed ones leave of the elements, and the other free ones are 1.
fn shape(mut json: Scanner, input: &ExpectedInput) -> Result<Shape> {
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

/// An output of one element is a scalar, and any other a flat array.
pub fn encode(response: &Response, id: &str) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    open_reply(&mut out, response, id);
    response.parameters.write_members(&mut out);
    for (name, tensor) in &response.outputs {
        write_string(&mut out, name);
        out.push(b':');
        let write = if tensor.element_count() == 1 { elements::write_bare } else { elements::write };
        write(&mut out, tensor).map_err(|error| error.about(format!("output '{name}'")))?;
        out.push(b',');
    }
    close_list(&mut out, b'}');
    Ok(out)
}
