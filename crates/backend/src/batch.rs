use nereid_status::Result;
use nereid_tensor::{Bytes, DataType, Shape, Tensor};

#[derive(Clone, Debug)]
pub struct Batch {
    /// `None` is an optional input that was left out. An input's memory is free once the instance drops it.
    pub inputs: Vec<Option<BatchInput>>,
    /// For each output, whether any request asked for it.
    pub wanted: Vec<bool>,
}

/// Requests' tensors, stacked along the first axis but not yet copied, so that a backend can copy them just once,
/// to where it needs them.
#[derive(Clone, Debug)]
pub struct BatchInput {
    datatype: DataType,
    shape: Shape,
    parts: Vec<Bytes>,
}

impl BatchInput {
    pub fn new(first: &Tensor) -> Self {
        Self { datatype: first.datatype(), shape: first.shape().into(), parts: vec![first.data().clone()] }
    }

    /// # Panics
    /// If `rows` differs from the tensors before it in anything but the first axis.
    pub fn push(&mut self, rows: &Tensor) {
        assert!(rows.datatype() == self.datatype && rows.shape()[1..] == self.shape[1..], "a batch has one shape");
        self.shape[0] += rows.shape()[0];
        self.parts.push(rows.data().clone());
    }

    pub fn datatype(&self) -> DataType {
        self.datatype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn parts(&self) -> &[Bytes] {
        &self.parts
    }

    pub fn byte_size(&self) -> usize {
        self.parts.iter().map(Bytes::len).sum()
    }

    /// One tensor in ordinary memory. A lone request is not copied.
    pub fn into_tensor(mut self) -> Result<Tensor> {
        let data = if self.parts.len() == 1 { self.parts.remove(0) } else { self.parts.concat().into() };
        Tensor::new(self.datatype, self.shape, data)
    }
}
