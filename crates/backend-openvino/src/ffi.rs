//! The part of `openvino/c/openvino.h` that serving needs. The `openvino` crate panics on a function that a release
//! lacks, and keeps a library that it has refused, so that no other copy could be tried.

use std::ffi::{c_char, c_void};

use nereid_tensor::DataType;

pub(crate) enum Core {}
pub(crate) enum Model {}
pub(crate) enum Port {}
pub(crate) enum CompiledModel {}
pub(crate) enum Request {}
pub(crate) enum Tensor {}
pub(crate) enum PrePostProcessor {}
/// An input or an output of a [`PrePostProcessor`].
pub(crate) enum PortInfo {}
pub(crate) enum TensorInfo {}

pub(crate) type Status = i32;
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
pub(crate) struct Dimension {
    pub(crate) min: i64,
    pub(crate) max: i64,
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct PartialShape {
    pub(crate) rank: Dimension,
    pub(crate) dims: *mut Dimension,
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
    ov_get_openvino_version(*mut Version) -> Status;
    ov_version_free(*mut Version);
    ov_get_last_err_msg() -> *mut c_char;
    ov_free(*mut c_char);
    ov_shape_free(*mut Shape) -> Status;
    ov_partial_shape_free(*mut PartialShape);

    ov_core_create(*mut *mut Core) -> Status;
    ov_core_free(*mut Core);
    ov_core_read_model(*const Core, CStringPtr, CStringPtr, *mut *mut Model) -> Status;
    ov_core_set_property(*const Core, CStringPtr, ...) -> Status;
    ov_core_compile_model(*const Core, *const Model, CStringPtr, usize, *mut *mut CompiledModel, ...) -> Status;

    ov_model_free(*mut Model);
    ov_model_inputs_size(*const Model, *mut usize) -> Status;
    ov_model_outputs_size(*const Model, *mut usize) -> Status;
    ov_model_const_input_by_index(*const Model, usize, *mut *mut Port) -> Status;
    ov_model_const_output_by_index(*const Model, usize, *mut *mut Port) -> Status;
    ov_model_const_input_by_name(*const Model, CStringPtr, *mut *mut Port) -> Status;
    ov_model_const_output_by_name(*const Model, CStringPtr, *mut *mut Port) -> Status;
    ov_model_reshape_by_port_indexes(*const Model, *const usize, *const PartialShape, usize) -> Status;

    ov_output_const_port_free(*mut Port);
    ov_port_get_any_name(*const Port, *mut *mut c_char) -> Status;
    ov_port_get_element_type(*const Port, *mut u32) -> Status;
    ov_port_get_partial_shape(*const Port, *mut PartialShape) -> Status;

    ov_preprocess_prepostprocessor_create(*const Model, *mut *mut PrePostProcessor) -> Status;
    ov_preprocess_prepostprocessor_free(*mut PrePostProcessor);
    ov_preprocess_prepostprocessor_build(*const PrePostProcessor, *mut *mut Model) -> Status;
    ov_preprocess_prepostprocessor_get_input_info_by_index(*const PrePostProcessor, usize, *mut *mut PortInfo) -> Status;
    ov_preprocess_prepostprocessor_get_output_info_by_index(*const PrePostProcessor, usize, *mut *mut PortInfo) -> Status;
    ov_preprocess_input_info_free(*mut PortInfo);
    ov_preprocess_output_info_free(*mut PortInfo);
    ov_preprocess_input_info_get_tensor_info(*const PortInfo, *mut *mut TensorInfo) -> Status;
    ov_preprocess_output_info_get_tensor_info(*const PortInfo, *mut *mut TensorInfo) -> Status;
    ov_preprocess_input_tensor_info_free(*mut TensorInfo);
    ov_preprocess_output_tensor_info_free(*mut TensorInfo);
    ov_preprocess_input_tensor_info_set_element_type(*mut TensorInfo, u32) -> Status;
    ov_preprocess_output_set_element_type(*mut TensorInfo, u32) -> Status;

    ov_compiled_model_free(*mut CompiledModel);
    ov_compiled_model_get_property(*const CompiledModel, CStringPtr, *mut *mut c_char) -> Status;
    ov_compiled_model_create_infer_request(*const CompiledModel, *mut *mut Request) -> Status;
    ov_infer_request_free(*mut Request);
    ov_infer_request_set_input_tensor_by_index(*mut Request, usize, *const Tensor) -> Status;
    ov_infer_request_get_output_tensor_by_index(*const Request, usize, *mut *mut Tensor) -> Status;
    ov_infer_request_infer(*mut Request) -> Status;
    ov_infer_request_cancel(*mut Request) -> Status;

    ov_tensor_create_from_host_ptr(u32, Shape, *mut c_void, *mut *mut Tensor) -> Status;
    ov_tensor_free(*mut Tensor);
    ov_tensor_get_shape(*const Tensor, *mut Shape) -> Status;
    ov_tensor_get_byte_size(*const Tensor, *mut usize) -> Status;
    ov_tensor_data(*const Tensor, *mut *mut c_void) -> Status;
}
