//! The part of `tensorflow/c/c_api.h` that serving needs.

use std::ffi::{c_char, c_int, c_void};

pub(crate) enum OpaqueStatus {}
pub(crate) enum OpaqueGraph {}
pub(crate) enum OpaqueOperation {}
pub(crate) enum OpaqueImportOptions {}
pub(crate) enum OpaqueSessionOptions {}
pub(crate) enum OpaqueSession {}
pub(crate) enum OpaqueDeviceList {}
pub(crate) enum OpaqueTensor {}
pub(crate) enum OpaqueOpLibrary {}

type CStringPtr = *const c_char;
pub(crate) type Deallocator = unsafe extern "C" fn(data: *mut c_void, length: usize, argument: *mut c_void);

#[repr(C)]
pub(crate) struct Buffer {
    pub(crate) data: *const u8,
    pub(crate) length: usize,
    pub(crate) deallocator: Option<unsafe extern "C" fn(*mut c_void, usize)>,
}

/// `TF_Output`: one tensor of a graph, valid as long as the graph is.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct OperationOutput {
    pub(crate) operation: *mut OpaqueOperation,
    pub(crate) index: c_int,
}

// SAFETY: an operation does not change once it is in its graph.
unsafe impl Send for OperationOutput {}

/// `TF_TString`. All zeros is the empty string.
#[repr(C)]
#[derive(Clone, Default)]
pub(crate) struct TString([usize; 3]);

nereid_backend::c_api! {
    TF_Version() -> CStringPtr;
    TF_NewStatus() -> *mut OpaqueStatus;
    TF_DeleteStatus(*mut OpaqueStatus);
    TF_GetCode(*const OpaqueStatus) -> c_int;
    TF_Message(*const OpaqueStatus) -> CStringPtr;
    TF_DeleteBuffer(*mut Buffer);
    TF_GetRegisteredKernelsForOp(CStringPtr, *mut OpaqueStatus) -> *mut Buffer;
    TF_LoadLibrary(CStringPtr, *mut OpaqueStatus) -> *mut OpaqueOpLibrary;
    TF_DeleteLibraryHandle(*mut OpaqueOpLibrary);

    TF_NewGraph() -> *mut OpaqueGraph;
    TF_DeleteGraph(*mut OpaqueGraph);
    TF_NewImportGraphDefOptions() -> *mut OpaqueImportOptions;
    TF_DeleteImportGraphDefOptions(*mut OpaqueImportOptions);
    TF_ImportGraphDefOptionsSetDefaultDevice(*mut OpaqueImportOptions, CStringPtr);
    TF_GraphImportGraphDef(*mut OpaqueGraph, *const Buffer, *const OpaqueImportOptions, *mut OpaqueStatus);
    TF_GraphOperationByName(*mut OpaqueGraph, CStringPtr) -> *mut OpaqueOperation;
    TF_GraphGetTensorNumDims(*mut OpaqueGraph, OperationOutput, *mut OpaqueStatus) -> c_int;
    TF_GraphGetTensorShape(*mut OpaqueGraph, OperationOutput, *mut i64, c_int, *mut OpaqueStatus);
    TF_OperationNumOutputs(*mut OpaqueOperation) -> c_int;
    TF_OperationOutputType(OperationOutput) -> c_int;

    TF_NewSessionOptions() -> *mut OpaqueSessionOptions;
    TF_DeleteSessionOptions(*mut OpaqueSessionOptions);
    TF_SetConfig(*mut OpaqueSessionOptions, *const u8, usize, *mut OpaqueStatus);
    TF_NewSession(*mut OpaqueGraph, *const OpaqueSessionOptions, *mut OpaqueStatus) -> *mut OpaqueSession;
    TF_CloseSession(*mut OpaqueSession, *mut OpaqueStatus);
    TF_DeleteSession(*mut OpaqueSession, *mut OpaqueStatus);
    TF_SessionListDevices(*mut OpaqueSession, *mut OpaqueStatus) -> *mut OpaqueDeviceList;
    TF_DeleteDeviceList(*mut OpaqueDeviceList);
    TF_DeviceListCount(*const OpaqueDeviceList) -> c_int;
    TF_DeviceListName(*const OpaqueDeviceList, c_int, *mut OpaqueStatus) -> CStringPtr;
    TF_SessionRun(
        *mut OpaqueSession, *const Buffer,
        *const OperationOutput, *const *mut OpaqueTensor, c_int,
        *const OperationOutput, *mut *mut OpaqueTensor, c_int,
        *const *mut OpaqueOperation, c_int,
        *mut Buffer, *mut OpaqueStatus
    );

    TF_AllocateTensor(c_int, *const i64, c_int, usize) -> *mut OpaqueTensor;
    TF_NewTensor(c_int, *const i64, c_int, *mut c_void, usize, Deallocator, *mut c_void) -> *mut OpaqueTensor;
    TF_DeleteTensor(*mut OpaqueTensor);
    TF_TensorType(*const OpaqueTensor) -> c_int;
    TF_NumDims(*const OpaqueTensor) -> c_int;
    TF_Dim(*const OpaqueTensor, c_int) -> i64;
    TF_TensorByteSize(*const OpaqueTensor) -> usize;
    TF_TensorData(*const OpaqueTensor) -> *mut c_void;
    TF_StringCopy(*mut TString, *const u8, usize);
    TF_StringDealloc(*mut TString);
    TF_StringGetDataPointer(*const TString) -> *const u8;
    TF_StringGetSize(*const TString) -> usize;
}
