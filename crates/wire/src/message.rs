use std::sync::Arc;
use std::time::{Duration, Instant};

use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Dim, Shape, Tensor, element_count, show_shape};

use crate::{Context, Parameters};

/// The most dimensions that a request may give a tensor.
pub const MAX_RANK: usize = 64;

/// An inference request, however it arrived.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub context: Context,
    pub inputs: Vec<(String, Tensor)>,
    pub shared_inputs: Vec<SharedInput>,
    /// Empty asks for every output.
    pub outputs: Vec<RequestedOutput>,
}

/// Checks that a list of elements, which came in `field`, fills its shape.
pub fn check_count(shape: &[usize], found: usize, field: &str) -> Result<()> {
    match element_count(shape)? {
        expected if expected == found => Ok(()),
        expected => Err(Error::invalid(format!(
            "shape does not match true shape of '{field}': shape {} has {expected} elements, got {found}",
            show_shape(shape)
        ))),
    }
}

/// An input whose data lies in shared memory.
#[derive(Clone, Debug)]
pub struct SharedInput {
    pub name: String,
    pub datatype: DataType,
    pub shape: Shape,
    pub window: Window,
}

/// Part of a shared memory region.
#[derive(Clone, Debug)]
pub struct Window {
    pub region: String,
    pub offset: usize,
    pub byte_size: usize,
}

/// A tensor's `shared_memory_*` parameters, as they are read one by one.
#[derive(Debug, Default)]
pub struct WindowParameters {
    pub region: Option<String>,
    pub offset: Option<usize>,
    pub byte_size: Option<usize>,
}

impl WindowParameters {
    pub fn finish(self) -> Result<Option<Window>> {
        match (self.region, self.offset, self.byte_size) {
            (None, None, None) => Ok(None),
            (Some(region), offset, Some(byte_size)) => {
                Ok(Some(Window { region, offset: offset.unwrap_or(0), byte_size }))
            }
            _ => Err(Error::invalid("shared memory needs both 'shared_memory_region' and 'shared_memory_byte_size'")),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct RequestedOutput {
    pub name: String,
    /// Replace the tensor by this many top classes, unless 0.
    pub classification: usize,
    /// Where to write it. The reply then describes it, and leaves its data out.
    pub window: Option<Window>,
    /// Whether its reader takes it on a GPU.
    pub may_stay_on_device: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Response {
    pub model_name: Arc<str>,
    pub model_version: i64,
    pub outputs: Vec<(Arc<str>, Tensor)>,
    pub parameters: Parameters,
    /// `None` if nothing had to run, as on a cache hit.
    pub run: Option<Run>,
}

impl Response {
    /// Of its tensors.
    pub fn byte_size(&self) -> usize {
        self.outputs.iter().map(|(_, tensor)| tensor.byte_size()).sum()
    }

    /// As when a decoupled model only says that it has finished.
    pub fn is_empty(&self) -> bool {
        self.outputs.is_empty() && self.parameters.is_empty()
    }
}

/// When and how a request ran, for its trace.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub queued: Instant,
    pub started: Instant,
    pub input: Duration,
    pub infer: Duration,
    pub output: Duration,
    pub batch_rows: usize,
}

/// What a model takes, for the bodies that name no types or shapes.
#[derive(Clone, Debug)]
pub struct ExpectedInput<'a> {
    pub name: &'a str,
    pub datatype: DataType,
    /// With the batch axis, if there is one.
    pub dims: Vec<Dim>,
}
