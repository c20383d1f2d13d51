//! Mirrors `bridge/bridge.h`, which has the contracts.

use std::ffi::{c_char, c_void};

use nereid_tensor::DataType;

pub(crate) const ENTRY: &str = "nereid_torch_api_v3";
pub(crate) const HOST: i32 = -1;
pub(crate) const AS_SAVED: i32 = -2;

pub(crate) const DATATYPES: [DataType; 14] = {
    use DataType::*;
    [Bool, Uint8, Uint16, Uint32, Uint64, Int8, Int16, Int32, Int64, Fp16, Bf16, Fp32, Fp64, Bytes]
};

pub(crate) type ErrorMessagePtr = *const c_char;
pub(crate) type OpaqueLoadedModel = c_void;
pub(crate) type OpaqueForwardResult = c_void;
pub(crate) type OpaqueCudaGraphPool = c_void;

#[repr(C)]
pub(crate) struct TensorView {
    pub(crate) datatype: i32,
    pub(crate) device: i32,
    pub(crate) rank: usize,
    pub(crate) shape: *const i64,
    pub(crate) data: *const c_void,
    pub(crate) byte_size: usize,
}

#[repr(C)]
pub(crate) struct ForwardParameter {
    pub(crate) name: *const c_char,
    pub(crate) annotation: *const c_char,
    pub(crate) kind: i32,
    pub(crate) has_default: bool,
}

#[repr(C)]
pub(crate) struct ForwardInput {
    pub(crate) argument: usize,
    pub(crate) key: *const c_char,
    pub(crate) tensor: TensorView,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct ExecutionSettings {
    pub(crate) inference_mode: i32,
    pub(crate) optimized_execution: i32,
    pub(crate) cudnn: i32,
    pub(crate) jit_executor: i32,
    pub(crate) jit_profiling: i32,
    pub(crate) tensor_fuser: i32,
    pub(crate) clean_cache: i32,
    pub(crate) intra_op_threads: i32,
    pub(crate) inter_op_threads: i32,
    pub(crate) runners: i32,
}

#[repr(C)]
pub(crate) struct WarningCallback {
    pub(crate) warn: unsafe extern "C" fn(*const c_void, *const c_char),
    pub(crate) context: *const c_void,
}

#[repr(C)]
pub(crate) struct CudaGraphPoolApi {
    pub(crate) create: extern "C" fn(i32) -> *mut OpaqueCudaGraphPool,
    pub(crate) enter: unsafe extern "C" fn(*mut OpaqueCudaGraphPool, *mut c_void) -> ErrorMessagePtr,
    pub(crate) leave: unsafe extern "C" fn(*mut OpaqueCudaGraphPool) -> ErrorMessagePtr,
    pub(crate) bytes: unsafe extern "C" fn(*const OpaqueCudaGraphPool, *mut usize) -> ErrorMessagePtr,
    pub(crate) free: unsafe extern "C" fn(*mut OpaqueCudaGraphPool),
}

#[repr(C)]
pub(crate) struct AllocationHooks {
    pub(crate) admit: extern "C" fn(*mut c_void, usize) -> bool,
    pub(crate) release: extern "C" fn(*mut c_void, usize),
}

#[repr(C)]
pub(crate) struct BridgeFunctionTable {
    pub(crate) version: extern "C" fn() -> *const c_char,
    pub(crate) has_cuda: extern "C" fn() -> bool,
    pub(crate) load: unsafe extern "C" fn(
        *const c_char,
        bool,
        i32,
        ExecutionSettings,
        WarningCallback,
        *mut *mut OpaqueLoadedModel,
    ) -> ErrorMessagePtr,
    pub(crate) free_module: unsafe extern "C" fn(*mut OpaqueLoadedModel),
    pub(crate) arguments: unsafe extern "C" fn(*const OpaqueLoadedModel, *mut usize) -> *const ForwardParameter,
    pub(crate) operators: unsafe extern "C" fn(*const OpaqueLoadedModel) -> *const c_char,
    pub(crate) forward: unsafe extern "C" fn(
        *mut OpaqueLoadedModel,
        *const ForwardInput,
        usize,
        *mut c_void,
        i32,
        *mut *mut OpaqueForwardResult,
    ) -> ErrorMessagePtr,
    pub(crate) keys: unsafe extern "C" fn(*const OpaqueForwardResult, *mut usize, *mut bool) -> *const *const c_char,
    pub(crate) take: unsafe extern "C" fn(*mut OpaqueForwardResult, usize, *mut TensorView) -> ErrorMessagePtr,
    pub(crate) free_result: unsafe extern "C" fn(*mut OpaqueForwardResult),
    pub(crate) call_spec: unsafe extern "C" fn(*const OpaqueLoadedModel, usize) -> *const c_char,
    pub(crate) package_device: unsafe extern "C" fn(*const OpaqueLoadedModel) -> *const c_char,
    pub(crate) graph_memory: extern "C" fn() -> *const CudaGraphPoolApi,
    pub(crate) release_stream: unsafe extern "C" fn(*mut c_void),
    pub(crate) watch_blocks: extern "C" fn(AllocationHooks),
}
