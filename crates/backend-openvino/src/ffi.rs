//! The part of `openvino/c/openvino.h` that serving needs. The `openvino` crate panics on a function that a release
//! lacks, and keeps a library that it has refused, so that no other copy could be tried.

use std::ffi::{c_char, c_void};

use nereid_tensor::DataType;

pub(crate) enum OpaqueCore {}
pub(crate) enum OpaqueModel {}
pub(crate) enum OpaquePort {}
pub(crate) enum OpaqueCompiledModel {}
pub(crate) enum OpaqueInferRequest {}
pub(crate) enum OpaqueTensor {}
pub(crate) enum OpaquePrePostProcessor {}
/// An input or an output of an [`OpaquePrePostProcessor`].
pub(crate) enum OpaquePreprocessPortInfo {}
pub(crate) enum OpaquePreprocessTensorInfo {}

pub(crate) type StatusCode = i32;
type CStringPtr = *const c_char;

#[repr(C)]
#[derive(Default)]
pub(crate) struct Version {
    pub(crate) build: CStringPtr,
    description: CStringPtr,
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct Shape {
    pub(crate) rank: i64,
    pub(crate) dims: *mut i64,
}

/// The range of sizes of one axis. A dynamic axis is -1 to -1.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct DimensionRange {
    pub(crate) min: i64,
    pub(crate) max: i64,
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct PartialShape {
    pub(crate) rank: DimensionRange,
    pub(crate) dims: *mut DimensionRange,
}

/// OpenVINO's element type numbers, as of 2025.1. Strings are left out, since the C API cannot read them back.
const ELEMENTS: [(u32, DataType); 13] = {
    use DataType::*;
    [
        (1, Bool),
        (2, Bf16),
        (3, Fp16),
        (4, Fp32),
        (5, Fp64),
        (7, Int8),
        (8, Int16),
        (9, Int32),
        (10, Int64),
        (16, Uint8),
        (17, Uint16),
        (18, Uint32),
        (19, Uint64),
    ]
};

pub(crate) fn element(datatype: DataType) -> Option<u32> {
    ELEMENTS.iter().find(|known| known.1 == datatype).map(|known| known.0)
}

pub(crate) fn datatype(element: u32) -> Option<DataType> {
    ELEMENTS.iter().find(|known| known.0 == element).map(|known| known.1)
}

nereid_backend::c_api! {
    ov_get_openvino_version(*mut Version) -> StatusCode;
    ov_version_free(*mut Version);
    ov_get_last_err_msg() -> *mut c_char;
    ov_free(*mut c_char);
    ov_shape_free(*mut Shape) -> StatusCode;
    ov_partial_shape_free(*mut PartialShape);

    ov_core_create(*mut *mut OpaqueCore) -> StatusCode;
    ov_core_free(*mut OpaqueCore);
    ov_core_read_model(*const OpaqueCore, CStringPtr, CStringPtr, *mut *mut OpaqueModel) -> StatusCode;
    ov_core_set_property(*const OpaqueCore, CStringPtr, ...) -> StatusCode;
    ov_core_compile_model(*const OpaqueCore, *const OpaqueModel, CStringPtr, usize, *mut *mut OpaqueCompiledModel,
        ...) -> StatusCode;

    ov_model_free(*mut OpaqueModel);
    ov_model_inputs_size(*const OpaqueModel, *mut usize) -> StatusCode;
    ov_model_outputs_size(*const OpaqueModel, *mut usize) -> StatusCode;
    ov_model_const_input_by_index(*const OpaqueModel, usize, *mut *mut OpaquePort) -> StatusCode;
    ov_model_const_output_by_index(*const OpaqueModel, usize, *mut *mut OpaquePort) -> StatusCode;
    ov_model_const_input_by_name(*const OpaqueModel, CStringPtr, *mut *mut OpaquePort) -> StatusCode;
    ov_model_const_output_by_name(*const OpaqueModel, CStringPtr, *mut *mut OpaquePort) -> StatusCode;
    ov_model_reshape_by_port_indexes(*const OpaqueModel, *const usize, *const PartialShape, usize) -> StatusCode;

    ov_output_const_port_free(*mut OpaquePort);
    ov_port_get_any_name(*const OpaquePort, *mut *mut c_char) -> StatusCode;
    ov_port_get_element_type(*const OpaquePort, *mut u32) -> StatusCode;
    ov_port_get_partial_shape(*const OpaquePort, *mut PartialShape) -> StatusCode;

    ov_preprocess_prepostprocessor_create(*const OpaqueModel, *mut *mut OpaquePrePostProcessor) -> StatusCode;
    ov_preprocess_prepostprocessor_free(*mut OpaquePrePostProcessor);
    ov_preprocess_prepostprocessor_build(*const OpaquePrePostProcessor, *mut *mut OpaqueModel) -> StatusCode;
    ov_preprocess_prepostprocessor_get_input_info_by_index(*const OpaquePrePostProcessor, usize,
        *mut *mut OpaquePreprocessPortInfo) -> StatusCode;
    ov_preprocess_prepostprocessor_get_output_info_by_index(*const OpaquePrePostProcessor, usize,
        *mut *mut OpaquePreprocessPortInfo) -> StatusCode;
    ov_preprocess_input_info_free(*mut OpaquePreprocessPortInfo);
    ov_preprocess_output_info_free(*mut OpaquePreprocessPortInfo);
    ov_preprocess_input_info_get_tensor_info(*const OpaquePreprocessPortInfo,
        *mut *mut OpaquePreprocessTensorInfo) -> StatusCode;
    ov_preprocess_output_info_get_tensor_info(*const OpaquePreprocessPortInfo,
        *mut *mut OpaquePreprocessTensorInfo) -> StatusCode;
    ov_preprocess_input_tensor_info_free(*mut OpaquePreprocessTensorInfo);
    ov_preprocess_output_tensor_info_free(*mut OpaquePreprocessTensorInfo);
    ov_preprocess_input_tensor_info_set_element_type(*mut OpaquePreprocessTensorInfo, u32) -> StatusCode;
    ov_preprocess_output_set_element_type(*mut OpaquePreprocessTensorInfo, u32) -> StatusCode;

    ov_compiled_model_free(*mut OpaqueCompiledModel);
    ov_compiled_model_get_property(*const OpaqueCompiledModel, CStringPtr, *mut *mut c_char) -> StatusCode;
    ov_compiled_model_create_infer_request(*const OpaqueCompiledModel, *mut *mut OpaqueInferRequest) -> StatusCode;
    ov_infer_request_free(*mut OpaqueInferRequest);
    ov_infer_request_set_input_tensor_by_index(*mut OpaqueInferRequest, usize, *const OpaqueTensor) -> StatusCode;
    ov_infer_request_get_output_tensor_by_index(*const OpaqueInferRequest, usize, *mut *mut OpaqueTensor) -> StatusCode;
    ov_infer_request_infer(*mut OpaqueInferRequest) -> StatusCode;
    ov_infer_request_cancel(*mut OpaqueInferRequest) -> StatusCode;

    ov_tensor_create_from_host_ptr(u32, Shape, *mut c_void, *mut *mut OpaqueTensor) -> StatusCode;
    ov_tensor_free(*mut OpaqueTensor);
    ov_tensor_get_shape(*const OpaqueTensor, *mut Shape) -> StatusCode;
    ov_tensor_get_byte_size(*const OpaqueTensor, *mut usize) -> StatusCode;
    ov_tensor_data(*const OpaqueTensor, *mut *mut c_void) -> StatusCode;
}
