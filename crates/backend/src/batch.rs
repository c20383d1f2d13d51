use nereid_status::Result;
use nereid_tensor::{DataType, Shape, Tensor};

use crate::BatchStopSignal;

/// The requests that an instance runs together.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// The inputs, in the config's order. `None` is an optional input that was left out. An input's memory is released
    /// once the instance drops it.
    pub inputs: Vec<Option<BatchInputParts>>,
    /// For each output, whether any request asked for it.
    pub wanted: Vec<bool>,
    /// The indices of the outputs that the instance may leave in GPU memory.
    pub may_stay: Vec<usize>,
    /// Whether this is a warm-up batch. No caller waits for one, so the instance may do slow preparation in it.
    pub is_warmup: bool,
    /// Signals the instance to end the batch early, when all its callers have left or it has reached the time limit.
    pub stop: BatchStopSignal,
}

/// Requests' tensors, stacked along the first axis but not yet copied, so that a backend can copy them just once,
/// to where it needs them.
#[derive(Clone, Debug)]
pub struct BatchInputParts {
    datatype: DataType,
    shape: Shape,
    parts: Vec<Tensor>,
}

impl BatchInputParts {
    pub fn new(first: &Tensor) -> Self {
        Self { datatype: first.datatype(), shape: first.shape().into(), parts: vec![first.clone()] }
    }

    /// Whether `rows` differs from the tensors so far in nothing but the first axis.
    pub fn fits(&self, rows: &Tensor) -> bool {
        let row_shape = rows.shape().get(1..);
        rows.datatype() == self.datatype && row_shape.is_some() && row_shape == self.shape.get(1..)
    }

    /// Appends one request's rows.
    ///
    /// # Panics
    /// Unless `rows` [fits](Self::fits).
    pub fn push(&mut self, rows: &Tensor) {
        assert!(self.fits(rows), "a batch has one shape");
        self.shape[0] += rows.shape()[0];
        self.parts.push(rows.clone());
    }

    pub fn datatype(&self) -> DataType {
        self.datatype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn parts(&self) -> &[Tensor] {
        &self.parts
    }

    pub fn byte_size(&self) -> usize {
        self.parts.iter().map(Tensor::byte_size).sum()
    }

    /// Concatenates the parts into one host tensor. A single part is not copied.
    pub fn into_tensor(mut self) -> Result<Tensor> {
        if self.parts.len() == 1 {
            return self.parts.remove(0).into_host();
        }
        let mut data = Vec::with_capacity(self.byte_size());
        for part in self.parts {
            data.extend_from_slice(part.into_host()?.data());
        }
        Tensor::new(self.datatype, self.shape, data)
    }
}
