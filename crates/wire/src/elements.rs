//! Reads and writes a tensor's `data` array in JSON.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use half::{bf16, f16};
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Shape, StringElementIter, Tensor, element_count, push_string, show_shape};

use crate::check_count;
use crate::number::{float, integer, single};
use crate::print::{self, SLOT_BYTES, Slot};
use crate::scanner::JsonScanner;

/// How many elements are printed each time that the output grows. Their slots fit in the fastest cache.
const BLOCK_ELEMENTS: usize = 256;

/// Reads the array at the cursor. `max_bytes` bounds the tensor, which can be four times its JSON.
pub(crate) fn read(json: &mut JsonScanner, datatype: DataType, shape: Shape, max_bytes: usize) -> Result<Tensor> {
    let expected = element_count(&shape)?;
    let size = datatype.size().unwrap_or(size_of::<u32>());
    if expected.saturating_mul(size) > max_bytes {
        return Err(Error::invalid(format!(
            "{datatype} of shape {} exceeds the limit of {max_bytes} bytes",
            show_shape(&shape)
        ))
        .with_help("raise it with --http-max-input-size"));
    }
    // The shape is untrusted, so the capacity is also bounded by the JSON left, at two bytes or more per element.
    let data = Vec::with_capacity(expected.min(json.rest().len() / 2 + 1) * size);
    let mut reader = ElementReader { json, data, expected, found: 0 };

    macro_rules! integers {
        ($type:ty) => {
            reader.numbers(
                || format!("an integer from {} to {}", <$type>::MIN, <$type>::MAX),
                |text| integer(text).and_then(|(value, end)| Some((<$type>::try_from(value).ok()?.to_le_bytes(), end))),
            )
        };
    }
    macro_rules! floats {
        ($parse:expr) => {
            reader.numbers(
                || format!("a number in the range of {datatype}"),
                |text| $parse(text).map(|(value, end)| (value.to_le_bytes(), end)),
            )
        };
    }
    match datatype {
        DataType::Bool => reader.numbers(|| "true or false".into(), boolean),
        DataType::Uint8 => integers!(u8),
        DataType::Uint16 => integers!(u16),
        DataType::Uint32 => integers!(u32),
        DataType::Uint64 => integers!(u64),
        DataType::Int8 => integers!(i8),
        DataType::Int16 => integers!(i16),
        DataType::Int32 => integers!(i32),
        DataType::Int64 => integers!(i64),
        DataType::Fp16 => floats!(|text| float(text, f16::from_f64)),
        DataType::Bf16 => floats!(|text| float(text, bf16::from_f64)),
        DataType::Fp32 => floats!(single),
        DataType::Fp64 => floats!(|text| float(text, |value: f64| value)),
        DataType::Bytes => reader.each(|json, data, _| string(json, data).map(|()| 0)),
    }?;

    check_count(&shape, reader.found, "data")?;
    Tensor::new(datatype, shape, reader.data)
}

/// Collects the elements of one `data` array as tensor bytes.
struct ElementReader<'a, 'text> {
    json: &'a mut JsonScanner<'text>,
    data: Vec<u8>,
    expected: usize,
    found: usize,
}

impl ElementReader<'_, '_> {
    /// Calls `element` at each element that has not been read. It may also read up to the given number of those that
    /// follow, and returns how many it did.
    fn each(&mut self, element: impl Fn(&mut JsonScanner, &mut Vec<u8>, usize) -> Result<usize>) -> Result<()> {
        // The comma after a lone value belongs to the object around it.
        let is_array = self.json.peek() == Some(b'[');
        self.json.leaves(&mut |json| {
            self.found += 1;
            if self.found > self.expected {
                // Surplus elements are counted for the error message, but not stored.
                return json.skip_value();
            }
            let following = element(json, &mut self.data, if is_array { self.expected - self.found } else { 0 });
            self.found += following.map_err(|error| error.about(format!("element {}", self.found - 1)))?;
            Ok(())
        })
    }

    /// Reads each run of numbers in one loop, and leaves to the scanner whatever interrupts it: a bracket, a line break
    /// or a mistake.
    fn numbers<const N: usize>(
        &mut self,
        wanted: impl Fn() -> String,
        parse: impl Fn(&[u8]) -> Option<([u8; N], usize)>,
    ) -> Result<()> {
        self.each(|json, data, most_following| {
            let text = json.rest();
            let mut next = text;
            let mut unread = text;
            let mut count = 0;
            while count <= most_following
                && let Some((bytes, length)) = parse(next)
            {
                data.extend_from_slice(&bytes);
                count += 1;
                unread = &next[length..];
                next = match unread {
                    [b',', b' ', rest @ ..] | [b',', rest @ ..] => rest,
                    _ => break,
                };
            }
            json.advance(text.len() - unread.len());
            count.checked_sub(1).ok_or_else(|| json.expected(&wanted()))
        })
    }
}

/// Reads one BYTES element: a JSON string, or `{"b64": "…"}` for bytes that are not text.
fn string(json: &mut JsonScanner, data: &mut Vec<u8>) -> Result<()> {
    if json.peek() != Some(b'{') {
        return push_string(data, json.string()?.as_bytes());
    }
    let start = json.clone();
    let mut decoded = None;
    json.object(|json, key| match key {
        "b64" => json.string().map(|text| decoded = Some(BASE64.decode(text.as_bytes()))),
        _ => Err(start.expected(r#"a string or {"b64": …}"#)),
    })?;
    let bytes = decoded.ok_or_else(|| start.expected("a string"))?;
    push_string(data, &bytes.map_err(|error| Error::invalid(format!("'b64' is not base64: {error}")))?)
}

fn boolean(text: &[u8]) -> Option<([u8; 1], usize)> {
    match integer(text) {
        Some((value @ 0..=1, end)) => Some(([value as u8], end)),
        _ if text.starts_with(b"true") => Some(([1], 4)),
        _ if text.starts_with(b"false") => Some(([0], 5)),
        _ => None,
    }
}

/// Writes a tensor's elements as a flat JSON array.
pub(crate) fn write(out: &mut Vec<u8>, tensor: &Tensor) -> Result<()> {
    out.push(b'[');
    write_bare(out, tensor)?;
    out.push(b']');
    Ok(())
}

/// Writes the elements with no brackets. Floats get the fewest digits that read back as the same value.
pub(crate) fn write_bare(out: &mut Vec<u8>, tensor: &Tensor) -> Result<()> {
    let data = &tensor.data()[..];
    out.reserve(data.len() * 3 + tensor.element_count().min(BLOCK_ELEMENTS) * SLOT_BYTES);
    macro_rules! integers {
        ($type:ty) => {
            write_each(out, data, |slot, bytes| print::integer(slot, <$type>::from_le_bytes(bytes)))
        };
    }
    match tensor.datatype() {
        DataType::Bool => {
            write_each(out, data, |slot, [byte]| print::text(slot, if byte == 0 { "false" } else { "true" }))
        }
        DataType::Uint8 => integers!(u8),
        DataType::Uint16 => integers!(u16),
        DataType::Uint32 => integers!(u32),
        DataType::Uint64 => integers!(u64),
        DataType::Int8 => integers!(i8),
        DataType::Int16 => integers!(i16),
        DataType::Int32 => integers!(i32),
        DataType::Int64 => integers!(i64),
        DataType::Fp16 => write_each(out, data, |slot, bytes| print::single(slot, f16::from_le_bytes(bytes).to_f32())),
        DataType::Bf16 => write_each(out, data, |slot, bytes| print::single(slot, bf16::from_le_bytes(bytes).to_f32())),
        DataType::Fp32 => write_each(out, data, |slot, bytes| print::single(slot, f32::from_le_bytes(bytes))),
        DataType::Fp64 => write_each(out, data, |slot, bytes| print::float(slot, f64::from_le_bytes(bytes))),
        DataType::Bytes => {
            for (index, element) in StringElementIter::new(data).enumerate() {
                let text = str::from_utf8(element).map_err(|_| {
                    Error::invalid(format!(
                        "element {index} is not UTF-8, so JSON cannot carry it; \
                         ask for this output with the parameter \"binary_data\": true"
                    ))
                })?;
                write_string(out, text);
                out.push(b',');
            }
        }
    }
    out.pop_if(|last| *last == b',');
    Ok(())
}

/// Prints each element of `N` bytes, with a comma after it.
fn write_each<const N: usize>(out: &mut Vec<u8>, data: &[u8], print: impl Fn(&mut Slot, [u8; N]) -> usize) {
    for block in data.as_chunks().0.chunks(BLOCK_ELEMENTS) {
        let mut end = out.len();
        out.resize(end + block.len() * SLOT_BYTES, 0);
        let text = &mut out[..];
        for &bytes in block {
            let slot = text[end..].first_chunk_mut().expect("each element has a slot");
            let length = print(slot, bytes);
            slot[length] = b',';
            end += length + 1;
        }
        out.truncate(end);
    }
}

/// Ends a list whose items were each followed by a comma.
pub(crate) fn close_list(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

#[inline]
pub(crate) fn write_text(out: &mut Vec<u8>, text: &str) {
    out.extend_from_slice(text.as_bytes());
}

#[inline]
pub(crate) fn write_integer(out: &mut Vec<u8>, value: impl itoa::Integer) {
    write_text(out, itoa::Buffer::new().format(value));
}

pub(crate) fn write_string(out: &mut Vec<u8>, text: &str) {
    out.push(b'"');
    for byte in text.bytes() {
        match byte {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
            b'\n' => write_text(out, "\\n"),
            ..b' ' => write_text(out, &format!("\\u{byte:04x}")),
            _ => out.push(byte),
        }
    }
    out.push(b'"');
}
