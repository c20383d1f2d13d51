use std::sync::Arc;
use std::time::{Duration, Instant};

use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Dim, Shape, Tensor, element_count, show_shape};

use crate::{Parameters, RequestContext};

/// The most dimensions that a request may give a tensor.
pub const MAX_RANK: usize = 64;

/// An inference request, however it arrived.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub context: RequestContext,
    pub inputs: Vec<(String, Tensor)>,
    pub shared_inputs: Vec<SharedMemoryInput>,
    /// The outputs to return. If it is empty, all are returned.
    pub outputs: Vec<RequestedOutput>,
}

/// Checks that `found` elements are as many as `shape` has. `field` names their source in the error.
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
pub struct SharedMemoryInput {
    pub name: String,
    pub datatype: DataType,
    pub shape: Shape,
    pub window: SharedMemoryRange,
}

/// A byte range in a registered shared memory region.
#[derive(Clone, Debug)]
pub struct SharedMemoryRange {
    pub region: String,
    pub offset: usize,
    pub byte_size: usize,
}

/// A tensor's `shared_memory_*` parameters, as they are read one by one.
#[derive(Debug, Default)]
pub struct SharedMemoryParameters {
    pub region: Option<String>,
    pub offset: Option<usize>,
    pub byte_size: Option<usize>,
}

impl SharedMemoryParameters {
    /// The range that the parameters describe, or `None` if the tensor has none of them.
    pub fn finish(self) -> Result<Option<SharedMemoryRange>> {
        match (self.region, self.offset, self.byte_size) {
            (None, None, None) => Ok(None),
            (Some(region), offset, Some(byte_size)) => {
                Ok(Some(SharedMemoryRange { region, offset: offset.unwrap_or(0), byte_size }))
            }
            _ => Err(Error::invalid("shared memory needs both 'shared_memory_region' and 'shared_memory_byte_size'")),
        }
    }
}

/// An output that a request asks for, and how to return it.
#[derive(Clone, Debug, Default)]
pub struct RequestedOutput {
    pub name: String,
    /// If above 0, this many top classes are returned in place of the tensor.
    pub classification: usize,
    /// The shared memory to write the output to. The response then describes the tensor without its data.
    pub window: Option<SharedMemoryRange>,
    /// Whether the output may be left in GPU memory, because its consumer accepts it there.
    pub may_stay_on_device: bool,
    /// Whether the output's consumer reads none of its values for tokens that the attention mask leaves out.
    pub ignores_padding: bool,
}

/// An inference response, before it is encoded for a protocol.
#[derive(Clone, Debug, Default)]
pub struct Response {
    pub model_name: Arc<str>,
    pub model_version: i64,
    pub outputs: Vec<(Arc<str>, Tensor)>,
    pub parameters: Parameters,
    /// The timings of the execution, up to this response if more follow. `None` if no model ran, as on a cache hit.
    pub run: Option<ExecutionTimings>,
}

impl Response {
    /// The total size of the output tensors, in bytes.
    pub fn byte_size(&self) -> usize {
        self.outputs.iter().map(|(_, tensor)| tensor.byte_size()).sum()
    }

    /// Both are zero if no model ran.
    pub fn queue_and_compute(&self) -> QueueAndCompute {
        self.run.map(QueueAndCompute::from).unwrap_or_default()
    }

    /// Whether the response has no outputs or parameters, as when a decoupled model only signals that it has finished.
    pub fn is_empty(&self) -> bool {
        self.outputs.is_empty() && self.parameters.is_empty()
    }
}

/// The timings and batch size of a request's execution, for traces and statistics.
#[derive(Clone, Copy, Debug)]
pub struct ExecutionTimings {
    pub queued: Instant,
    pub started: Instant,
    pub input: Duration,
    pub infer: Duration,
    pub output: Duration,
    pub batch_rows: usize,
}

/// How long a request waited and ran, as `Server-Timing` reports it.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueAndCompute {
    pub queue: Duration,
    pub compute: Duration,
}

impl QueueAndCompute {
    /// The room that [`Self::write_header`] needs for times under 100 seconds.
    pub const HEADER_BYTES: usize = 44;

    /// Appends the value of `Server-Timing`, in milliseconds to the microsecond.
    pub fn write_header(self, out: &mut Vec<u8>) {
        for (name, time) in [("queue;dur=", self.queue), (", compute;dur=", self.compute)] {
            let microseconds = time.as_micros() as u64;
            out.extend_from_slice(name.as_bytes());
            out.extend_from_slice(itoa::Buffer::new().format(microseconds / 1000).as_bytes());
            out.push(b'.');
            out.extend([100, 10, 1].map(|unit| b'0' + (microseconds / unit % 10) as u8));
        }
    }
}

impl From<ExecutionTimings> for QueueAndCompute {
    fn from(run: ExecutionTimings) -> Self {
        Self { queue: run.started - run.queued, compute: run.input + run.infer + run.output }
    }
}

/// A model input's name, type and dimensions, for decoding bodies that do not state them.
#[derive(Clone, Debug)]
pub struct ExpectedInput<'a> {
    pub name: &'a str,
    pub datatype: DataType,
    /// The input's dimensions, including the batch axis if the model has one.
    pub dims: Vec<Dim>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn server_timing_is_in_milliseconds_with_three_decimals() {
        let mut text = Vec::new();
        QueueAndCompute { queue: Duration::from_nanos(7_999), compute: Duration::from_micros(136_002_480) }
            .write_header(&mut text);
        assert_eq!(text, b"queue;dur=0.007, compute;dur=136002.480");
    }
}
