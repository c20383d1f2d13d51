use std::sync::Arc;
use std::time::Duration;

use nereid_tensor::Tensor;

/// An inference request, however it arrived.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub inputs: Vec<(String, Tensor)>,
    /// Empty asks for every output.
    pub outputs: Vec<RequestedOutput>,
    /// 1 is the highest; 0 takes the model's default.
    pub priority: u64,
    /// The longest wait in the queue.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct RequestedOutput {
    pub name: String,
    /// Replace the tensor by this many top classes, unless 0.
    pub classification: usize,
}

#[derive(Clone, Debug)]
pub struct Response {
    pub model_name: Arc<str>,
    pub model_version: i64,
    pub outputs: Vec<(Arc<str>, Tensor)>,
}
