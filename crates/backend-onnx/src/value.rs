//! Tensors to and from the runtime, without copies. This uses the C API because `ort`'s own values need their element
//! type at compile time, and its strings must be UTF-8 with no NUL.

use std::sync::{Arc, LazyLock};
use std::{ptr, slice};

use nereid_cuda::{DeviceTensor, HostOrDeviceTensor};
use nereid_status::{Error, Result};
use nereid_tensor::{Bytes, DataType, Shape, StringElementIter, Tensor, push_string};
use ort::memory::{Allocator, MemoryInfo};
use ort::sys::{ONNXTensorElementDataType as Element, OrtMemoryInfoDeviceType as DeviceType, OrtStatusPtr, OrtValue};
use ort::{AsPointer, api};

use crate::runtime_error;

pub(crate) static HOST: LazyLock<MemoryInfo<'static>> = LazyLock::new(MemoryInfo::default);

/// # Safety
/// `status` has just been returned by the runtime. This releases it.
pub(crate) unsafe fn check(status: OrtStatusPtr) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { ort::Error::result_from_status(status) }.map_err(runtime_error)
}

fn element(datatype: DataType) -> Element {
    match datatype {
        DataType::Bool => Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL,
        DataType::Uint8 => Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8,
        DataType::Uint16 => Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16,
        DataType::Uint32 => Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32,
        DataType::Uint64 => Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64,
        DataType::Int8 => Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8,
        DataType::Int16 => Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16,
        DataType::Int32 => Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32,
        DataType::Int64 => Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,
        DataType::Fp16 => Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
        DataType::Bf16 => Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16,
        DataType::Fp32 => Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
        DataType::Fp64 => Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE,
        DataType::Bytes => Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING,
    }
}

pub(crate) fn datatype(of: Element) -> Option<DataType> {
    DataType::ALL.into_iter().find(|&datatype| element(datatype) == of)
}

/// An owned `OrtValue`, which is ONNX Runtime's tensor.
pub(crate) struct OwnedOrtValue {
    raw: *mut OrtValue,
}

// SAFETY: a value is not tied to a thread, and this is its one owner.
unsafe impl Send for OwnedOrtValue {}
// SAFETY: a shared reference is used only to keep the value alive.
unsafe impl Sync for OwnedOrtValue {}

impl OwnedOrtValue {
    /// # Safety
    /// `raw` is a live value that nobody else will release.
    pub(crate) unsafe fn from_raw(raw: *mut OrtValue) -> Self {
        Self { raw }
    }

    pub(crate) fn as_ptr(&self) -> *const OrtValue {
        self.raw
    }

    /// Makes a value that points into `operand`, which must outlive the run. `device` describes the memory of an
    /// operand on a GPU.
    pub(crate) fn borrowing(operand: &HostOrDeviceTensor, device: &MemoryInfo) -> Result<Self> {
        let shape: Vec<i64> = operand.shape().iter().map(|&size| size as i64).collect();
        let mut value = Self { raw: ptr::null_mut() };
        let (datatype, memory, start, length) = match operand {
            HostOrDeviceTensor::Host(tensor) => {
                (tensor.datatype(), HOST.ptr(), tensor.data().as_ptr(), tensor.data().len())
            }
            HostOrDeviceTensor::Device(tensor) => {
                (tensor.datatype, device.ptr(), tensor.address as *const u8, tensor.byte_size)
            }
        };
        let element = element(datatype);
        let (HostOrDeviceTensor::Host(strings), DataType::Bytes) = (operand, datatype) else {
            let create = api().CreateTensorWithDataAsOrtValue;
            let start = start.cast_mut().cast();
            // SAFETY: the data matches the shape and type, and inputs are only read.
            unsafe { check(create(memory, start, length, shape.as_ptr(), shape.len(), element, &mut value.raw)) }?;
            return Ok(value);
        };
        // SAFETY: the default allocator lives for ever. Each index is within the shape, and each buffer has just been
        // given the length that is copied into it.
        unsafe {
            let allocator = Allocator::default().ptr_mut();
            check((api().CreateTensorAsOrtValue)(allocator, shape.as_ptr(), shape.len(), element, &mut value.raw))?;
            for (index, string) in StringElementIter::new(strings.data()).enumerate() {
                let mut buffer = ptr::null_mut();
                check((api().GetResizedStringTensorElementBuffer)(value.raw, index, string.len(), &mut buffer))?;
                ptr::copy_nonoverlapping(string.as_ptr(), buffer.cast(), string.len());
            }
        }
        Ok(value)
    }

    /// Converts an output without copying it. `inputs` are those of the same run, since a graph may return an input's
    /// own memory.
    pub(crate) fn into_operand(self, inputs: &[Option<HostOrDeviceTensor>]) -> Result<HostOrDeviceTensor> {
        let (datatype, shape) = self.type_and_shape()?;
        let count: usize = shape.iter().product();
        let data = match datatype.size() {
            None => self.strings(count)?.into(),
            Some(_) if count == 0 => Bytes::new(),
            Some(size) => {
                let address = self.address()?;
                let byte_size = count * size;
                if !self.is_on_host()? {
                    // The output may alias an input. That is safe, since a batch keeps its inputs as long as its
                    // outputs.
                    return Ok(HostOrDeviceTensor::Device(DeviceTensor {
                        datatype,
                        shape,
                        address,
                        byte_size,
                        owner: Arc::new(self),
                    }));
                }
                let output = OrtOwnedOutputBytes { _value: self, start: address, length: byte_size };
                let holding = inputs.iter().find_map(|input| match input {
                    Some(HostOrDeviceTensor::Host(input)) if input.data().as_ptr_range().contains(&(address as _)) => {
                        Some(input.data())
                    }
                    _ => None,
                });
                match holding {
                    Some(input) => input.slice_ref(output.as_ref()),
                    None => Bytes::from_owner(output),
                }
            }
        };
        Tensor::new(datatype, shape, data).map(HostOrDeviceTensor::Host)
    }

    fn address(&self) -> Result<usize> {
        let mut start = ptr::null_mut();
        // SAFETY: the value is a live tensor.
        unsafe { check((api().GetTensorMutableData)(self.raw, &mut start)) }.map(|()| start as usize)
    }

    fn is_on_host(&self) -> Result<bool> {
        let mut memory = ptr::null();
        let mut device = DeviceType::OrtMemoryInfoDeviceType_CPU;
        // SAFETY: the value is a live tensor, which owns the description.
        unsafe {
            check((api().GetTensorMemoryInfo)(self.raw, &mut memory))?;
            (api().MemoryInfoGetDeviceType)(memory, &mut device);
        }
        Ok(device == DeviceType::OrtMemoryInfoDeviceType_CPU)
    }

    fn type_and_shape(&self) -> Result<(DataType, Shape)> {
        let mut info = ptr::null_mut();
        let mut rank = 0;
        let mut element = Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
        let mut dims = Vec::new();
        // SAFETY: `info` is used only between its creation and its release, and `dims` has the rank's length.
        unsafe {
            check((api().GetTensorTypeAndShape)(self.raw, &mut info))?;
            let read = check((api().GetTensorElementType)(info, &mut element))
                .and_then(|()| check((api().GetDimensionsCount)(info, &mut rank)))
                .and_then(|()| {
                    dims.resize(rank, 0);
                    check((api().GetDimensions)(info, dims.as_mut_ptr(), rank))
                });
            (api().ReleaseTensorTypeAndShapeInfo)(info);
            read?;
        }
        let datatype = datatype(element).ok_or_else(|| Error::unsupported(format!("an output is {element:?}")))?;
        Ok((datatype, dims.into_iter().map(|size| size as usize).collect()))
    }

    fn strings(&self, count: usize) -> Result<Vec<u8>> {
        let mut data = Vec::new();
        let mut string = Vec::<u8>::new();
        for index in 0..count {
            let mut length = 0;
            // SAFETY: the index is within the shape, and the buffer has the length that is passed with it.
            unsafe {
                check((api().GetStringTensorElementLength)(self.raw, index, &mut length))?;
                string.resize(length, 0);
                check((api().GetStringTensorElement)(self.raw, length, index, string.as_mut_ptr().cast()))?;
            }
            push_string(&mut data, &string)?;
        }
        Ok(data)
    }
}

impl Drop for OwnedOrtValue {
    fn drop(&mut self) {
        // SAFETY: this is the value's one owner, and releasing null does nothing.
        unsafe { (api().ReleaseValue)(self.raw) }
    }
}

/// The bytes of an output in host memory, with the value that owns them.
struct OrtOwnedOutputBytes {
    _value: OwnedOrtValue,
    start: usize,
    length: usize,
}

impl AsRef<[u8]> for OrtOwnedOutputBytes {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: this is host memory, which the value keeps alive.
        unsafe { slice::from_raw_parts(self.start as *const u8, self.length) }
    }
}
