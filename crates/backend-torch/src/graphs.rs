//! What CUDA graphs need of a TorchScript model: that it has no state or randomness, and memory of their own.
//!
//! Waiting for the GPU, as data-dependent control flow does, is not checked here. It fails the capture, which is safe.

use std::ffi::c_void;

use nereid_cuda::RawStreamHandle;
use nereid_status::Result;

use crate::module::check;
use crate::{bridge, ffi};

const RANDOM: &str = "rand rand_like randn randn_like randint randint_like randperm random_ uniform_ normal normal_ \
    bernoulli bernoulli_ multinomial poisson exponential_";

/// Why the model cannot be captured as a CUDA graph, if it cannot. `operators` are as the bridge lists them.
pub(crate) fn obstacle(operators: &[String]) -> Option<String> {
    operators.iter().find_map(|operator| match operator.as_str() {
        "SetAttr" | "write to GetAttr" => Some("it keeps state between runs".into()),
        // A graph would keep the address of a host tensor that is then freed.
        "non_blocking" => Some("it copies with non_blocking=True".into()),
        "execute_engine" => Some("Torch-TensorRT runs its engines on streams of its own".into()),
        name => RANDOM.split(' ').any(|random| random == name).then(|| format!("it draws random numbers, with {name}")),
    })
}

/// The memory pool of one instance's CUDA graphs. Drop it after the graphs.
pub(crate) struct CudaGraphMemoryPool {
    api: &'static ffi::CudaGraphPoolApi,
    raw: *mut ffi::OpaqueCudaGraphPool,
    device: i32,
}

// SAFETY: a pool is not tied to a thread, and this is its one owner.
unsafe impl Send for CudaGraphMemoryPool {}

impl CudaGraphMemoryPool {
    /// Makes an empty pool, or returns `None` if the bridge was built without CUDA's headers.
    pub(crate) fn new(device: i32) -> Result<Option<Self>> {
        // SAFETY: the table is static, or null.
        let api = unsafe { (bridge::api()?.graph_memory)().as_ref() };
        Ok(api.map(|api| Self { api, raw: (api.create)(device), device }))
    }

    pub(crate) fn bytes(&self) -> Result<usize> {
        let mut bytes = 0;
        // SAFETY: the pool is alive.
        unsafe { check((self.api.bytes)(self.raw, &mut bytes), "PyTorch") }.map(|()| bytes)
    }

    /// Returns the pool's memory to the driver. No graph that uses it may remain.
    pub(crate) fn empty(&mut self) {
        *self = Self { raw: (self.api.create)(self.device), ..*self };
    }

    /// Calls `capture`, during which torch allocates for `stream` from this pool.
    pub(crate) fn during<T>(&self, stream: RawStreamHandle, capture: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the pool is alive, and each `enter` gets its `leave`.
        unsafe {
            check((self.api.enter)(self.raw, stream.0 as *mut c_void), "PyTorch")?;
            let captured = capture();
            check((self.api.leave)(self.raw), "PyTorch").and(captured)
        }
    }
}

impl Drop for CudaGraphMemoryPool {
    fn drop(&mut self) {
        // SAFETY: this is the handle's one owner.
        unsafe { (self.api.free)(self.raw) }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn state_and_randomness_rule_graphs_out() {
        let obstacle = |names: &[&str]| super::obstacle(&names.iter().map(|&name| name.into()).collect::<Vec<_>>());
        assert_eq!(obstacle(&["GetAttr", "dropout", "add_", "write to conv2d"]), None);
        assert!(obstacle(&["write to GetAttr"]).is_some() && obstacle(&["SetAttr"]).is_some());
        assert_eq!(obstacle(&["randn_like"]).unwrap(), "it draws random numbers, with randn_like");
    }
}
