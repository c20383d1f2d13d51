//! Limits on the size of one request. Each error names the flag that raises its limit.

use nereid_status::{Error, Result};
use nereid_tensor::{DataType, StringElementIter, show_shape};

use crate::{Parameter, Request, SequenceId};

/// The size limits that one request must keep to.
#[derive(Clone, Copy, Debug)]
pub struct RequestSizeLimits {
    /// The most bytes, once decoded, of all tensors sent as JSON. They can take four times as much as their text.
    pub max_bytes: usize,
    /// The deepest nesting of JSON arrays and objects. The parser recurses, so keep it to about a thousand.
    pub max_depth: usize,
    /// The most elements in one tensor. A dimension of 0 counts as 1, since code may still loop over the others.
    pub max_elements: usize,
    /// The most bytes in an id, a parameter or a BYTES element.
    pub max_string_bytes: usize,
    /// The most inputs, outputs and parameters together. Each takes many times more memory than its text.
    pub max_fields: usize,
}

/// By default only the nesting depth is limited, to protect the stack.
impl Default for RequestSizeLimits {
    fn default() -> Self {
        let none = usize::MAX;
        Self { max_bytes: none, max_depth: 100, max_elements: none, max_string_bytes: none, max_fields: none }
    }
}

impl RequestSizeLimits {
    /// Checks a decoded request against the limits, whichever protocol it came in.
    pub fn check(&self, request: &Request) -> Result<()> {
        self.check_fields(request)?;
        let context = &request.context;
        self.check_string(context.id.len()).map_err(|error| error.about("'id'"))?;
        if let Some(SequenceId::Text(id)) = &context.sequence {
            self.check_string(id.len()).map_err(|error| error.about("'sequence_id'"))?;
        }
        for (key, value) in &context.parameters.0 {
            let longest = key.len().max(if let Parameter::Text(text) = value { text.len() } else { 0 });
            self.check_string(longest).map_err(|error| error.about(format!("parameter '{key:.64}'")))?;
        }
        for (name, tensor) in &request.inputs {
            let may_be_long = tensor.datatype() == DataType::Bytes && tensor.byte_size() > self.max_string_bytes;
            let longest = may_be_long.then(|| StringElementIter::new(tensor.data()).map(<[u8]>::len).max()).flatten();
            self.check_elements(tensor.shape())
                .and_then(|()| self.check_string(longest.unwrap_or(0)))
                .map_err(|error| error.about(format!("input '{name:.200}'")))?;
        }
        Ok(())
    }

    /// Checks the depth and number of values of JSON before another parser builds a tree of it. Each value counts as a
    /// field. Syntax errors are left to that parser.
    pub fn check_tree(&self, json: &[u8]) -> Result<()> {
        let mut bytes = json.iter().enumerate();
        let mut depth = 0_usize;
        let mut commas = 0;
        let mut is_in_string = false;
        while let Some((at, byte)) = bytes.next() {
            match (byte, is_in_string) {
                (b'"', _) => is_in_string = !is_in_string,
                (b'\\', true) => drop(bytes.next()),
                (b'[' | b'{', false) if depth == self.max_depth => return Err(too_deep(depth, at + 1)),
                (b'[' | b'{', false) => depth += 1,
                (b']' | b'}', false) => depth = depth.saturating_sub(1),
                (b',', false) if commas + 1 == self.max_fields => return Err(self.too_many("values")),
                (b',', false) => commas += 1,
                _ => {}
            }
        }
        Ok(())
    }

    pub(crate) fn check_fields(&self, request: &Request) -> Result<()> {
        let Request { inputs, shared_inputs, outputs, context } = request;
        self.check_field_count(inputs.len() + shared_inputs.len() + outputs.len() + context.parameters.0.len())
    }

    /// Checks `count`, a request's number of inputs, outputs and parameters, against `max_fields`.
    pub fn check_field_count(&self, count: usize) -> Result<()> {
        if count <= self.max_fields {
            return Ok(());
        }
        Err(self.too_many("inputs, outputs and parameters"))
    }

    fn too_many(&self, what: &str) -> Error {
        let limit = self.max_fields;
        Error::invalid(format!("the request has more than {limit} {what}"))
            .with_help("raise the limit with --max-request-fields")
    }

    pub fn check_elements(&self, shape: &[usize]) -> Result<()> {
        if shape.iter().fold(1_usize, |product, &size| product.saturating_mul(size.max(1))) <= self.max_elements {
            return Ok(());
        }
        Err(Error::invalid(format!("shape {} exceeds the limit of {} elements", show_shape(shape), self.max_elements))
            .with_help("raise it with --max-tensor-elements"))
    }

    fn check_string(&self, bytes: usize) -> Result<()> {
        if bytes <= self.max_string_bytes {
            return Ok(());
        }
        Err(Error::invalid(format!("a string of {bytes} bytes exceeds the limit of {}", self.max_string_bytes))
            .with_help("raise it with --max-string-byte-size"))
    }
}

#[cold]
pub(crate) fn too_deep(limit: usize, at: usize) -> Error {
    Error::invalid(format!("the JSON nests more than {limit} levels at byte {at}"))
        .with_reason("too-deep")
        .with_help("raise the limit with --max-nesting-depth")
}
