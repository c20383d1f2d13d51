//! The part of `tensorflow/c/c_api.h` that serving needs.

use std::ffi::{c_char, c_int, c_void};

pub(crate) enum Status {}
pub(crate) enum Graph {}
pub(crate) enum Operation {}
pub(crate) enum ImportOptions {}
pub(crate) enum SessionOptions {}
pub(crate) enum Session {}
pub(crate) enum DeviceList {}
pub(crate) enum Tensor {}
pub(crate) enum OpLibrary {}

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
pub(crate) struct Output {
    pub(crate) operation: *mut Operation,
    pub(crate) index: c_int,
}

// SAFETY: an operation does not change once it is in its graph.
unsafe impl Send for Output {}

/// `TF_TString`. All zeros is the empty string.
#[repr(C)]
#[derive(Clone, Default)]
pub(crate) struct TString([usize; 3]);

nereid_backend::c_api! {
    TF_Version() -> CStringPtr;
    TF_NewStatus() -> *mut Status;
    TF_DeleteStatus(*mut Status);
    TF_GetCode(*const Status) -> c_int;
    TF_Message(*const Status) -> CStringPtr;
    TF_DeleteBuffer(*mut Buffer);
    TF_GetRegisteredKernelsForOp(CStringPtr, *mut Status) -> *mut Buffer;
    TF_LoadLibrary(CStringPtr, *mut Status) -> *mut OpLibrary;
    TF_DeleteLibraryHandle(*mut OpLibrary);

    TF_NewGraph() -> *mut Graph;
    TF_DeleteGraph(*mut Graph);
    TF_NewImportGraphDefOptions() -> *mut ImportOptions;
    TF_DeleteImportGraphDefOptions(*mut ImportOptions);
    TF_ImportGraphDefOptionsSetDefaultDevice(*mut ImportOptions, CStringPtr);
    TF_GraphImportGraphDef(*mut Graph, *const Buffer, *const ImportOptions, *mut Status);
    TF_GraphOperationByName(*mut Graph, CStringPtr) -> *mut Operation;
    TF_GraphGetTensorNumDims(*mut Graph, Output, *mut Status) -> c_int;
    TF_GraphGetTensorShape(*mut Graph, Output, *mut i64, c_int, *mut Status);
    TF_OperationNumOutputs(*mut Operation) -> c_int;
    TF_OperationOutputType(Output) -> c_int;

    TF_NewSessionOptions() -> *mut SessionOptions;
    TF_DeleteSessionOptions(*mut SessionOptions);
    TF_SetConfig(*mut SessionOptions, *const u8, usize, *mut Status);
    TF_NewSession(*mut Graph, *const SessionOptions, *mut Status) -> *mut Session;
    TF_CloseSession(*mut Session, *mut Status);
    TF_DeleteSession(*mut Session, *mut Status);
    TF_SessionListDevices(*mut Session, *mut Status) -> *mut DeviceList;
    TF_DeleteDeviceList(*mut DeviceList);
    TF_DeviceListCount(*const DeviceList) -> c_int;
    TF_DeviceListName(*const DeviceList, c_int, *mut Status) -> CStringPtr;
    TF_SessionRun(
        *mut Session, *const Buffer,
        *const Output, *const *mut Tensor, c_int,
        *const Output, *mut *mut Tensor, c_int,
        *const *mut Operation, c_int,
        *mut Buffer, *mut Status
    );

    TF_AllocateTensor(c_int, *const i64, c_int, usize) -> *mut Tensor;
    TF_NewTensor(c_int, *const i64, c_int, *mut c_void, usize, Deallocator, *mut c_void) -> *mut Tensor;
    TF_DeleteTensor(*mut Tensor);
    TF_TensorType(*const Tensor) -> c_int;
    TF_NumDims(*const Tensor) -> c_int;
    TF_Dim(*const Tensor, c_int) -> i64;
    TF_TensorByteSize(*const Tensor) -> usize;
    TF_TensorData(*const Tensor) -> *mut c_void;
    TF_StringCopy(*mut TString, *const u8, usize);
    TF_StringDealloc(*mut TString);
    TF_StringGetDataPointer(*const TString) -> *const u8;
    TF_StringGetSize(*const TString) -> usize;
}
