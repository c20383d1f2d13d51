use nereid_status::Result;
use nereid_tensor::{DataType, Shape, Tensor};

use crate::Stop;

#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// `None` is an optional input that was left out. An input's memory is free once the instance drops it.
    pub inputs: Vec<Option<BatchInput>>,
    /// For each output, whether any request asked for it.
    pub wanted: Vec<bool>,
    /// The outputs that an instance may leave on its GPU.
    pub may_stay: Vec<usize>,
    /// No caller waits for a warm-up, so an instance may take its time to prepare for such batches.
    pub is_warmup: bool,
    /// Requested when its callers have all left, or it has reached the time limit.
    pub stop: Stop,
}

/// Requests' tensors, stacked along the first axis but not yet copied, so that a backend can copy them just once,
/// to where it needs them.
#[derive(Clone, Debug)]
pub struct BatchInput {
    datatype: DataType,
    shape: Shape,
    parts: Vec<Tensor>,
}

impl BatchInput {
    pub fn new(first: &Tensor) -> Self {
        Self { datatype: first.datatype(), shape: first.shape().into(), parts: vec![first.clone()] }
    }

    /// Whether `rows` differs from the tensors so far in nothing but the first axis.
    pub fn fits(&self, rows: &Tensor) -> bool {
        let row_shape = rows.shape().get(1..);
        rows.datatype() == self.datatype && row_shape.is_some() && row_shape == self.shape.get(1..)
    }

    /// # Panics
    /// Unless it [fits](Self::fits).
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

    /// One tensor in ordinary memory. A lone request is not copied.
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
