//! Tensors to and from TensorFlow. Inputs are copied, since a graph may keep them or compute in them. So are outputs,
//! since one that is a TensorFlow 1 variable shares its memory, which a later run may assign to.

use std::ffi::c_void;
use std::{ptr, slice};

use nereid_backend::OwnedHandle;
use nereid_inspect::TENSORFLOW_TYPES;
use nereid_status::{Error, Result};
use nereid_tensor::{Bytes, DataType, Shape, StringElementIter, Tensor, push_string};

use crate::ffi::{self, Api, TString};

pub(crate) type OwnedTensor = OwnedHandle<ffi::OpaqueTensor>;

pub(crate) fn datatype(number: i32) -> Option<DataType> {
    TENSORFLOW_TYPES.iter().find(|known| known.0 == number).map(|known| known.1)
}

pub(crate) fn to_value(api: &'static Api, tensor: &Tensor) -> Result<OwnedTensor> {
    let number = TENSORFLOW_TYPES.iter().find(|known| known.1 == tensor.datatype()).map_or(0, |known| known.0);
    let dims: Vec<i64> = tensor.shape().iter().map(|&size| size as i64).collect();
    let rank = dims.len() as i32;
    let data = tensor.data();
    // SAFETY: the length is that of the shape and type, and the strings live until TensorFlow says that it is done.
    unsafe {
        let raw = if tensor.datatype() == DataType::Bytes {
            let mut strings =
                Box::new(OwnedTStrings { api, elements: vec![TString::default(); tensor.element_count()] });
            for (element, text) in strings.elements.iter_mut().zip(StringElementIter::new(data)) {
                (api.TF_StringCopy)(element, text.as_ptr(), text.len());
            }
            let start = strings.elements.as_mut_ptr().cast();
            let length = size_of_val(&*strings.elements);
            (api.TF_NewTensor)(number, dims.as_ptr(), rank, start, length, free_strings, Box::into_raw(strings).cast())
        } else {
            (api.TF_AllocateTensor)(number, dims.as_ptr(), rank, data.len())
        };
        let value = OwnedHandle::new(raw, api.TF_DeleteTensor);
        if raw.is_null() || (!data.is_empty() && (api.TF_TensorData)(raw).is_null()) {
            return Err(Error::internal("TensorFlow could not allocate an input"));
        }
        if tensor.datatype() != DataType::Bytes && !data.is_empty() {
            ptr::copy_nonoverlapping(data.as_ptr(), (api.TF_TensorData)(raw).cast(), data.len());
        }
        Ok(value)
    }
}

struct OwnedTStrings {
    api: &'static Api,
    elements: Vec<TString>,
}

unsafe extern "C" fn free_strings(_: *mut c_void, _: usize, strings: *mut c_void) {
    // SAFETY: TensorFlow calls this once, with the box that it was given.
    unsafe {
        let OwnedTStrings { api, mut elements } = *Box::from_raw(strings.cast());
        elements.iter_mut().for_each(|element| (api.TF_StringDealloc)(element));
    }
}

pub(crate) fn to_tensor(api: &Api, value: &OwnedTensor) -> Result<Tensor> {
    let raw = value.raw();
    // SAFETY: the value is a live tensor in host memory, which gives its own rank and length.
    unsafe {
        let datatype = datatype((api.TF_TensorType)(raw));
        let datatype = datatype.ok_or_else(|| Error::unsupported("an output has a type that cannot be served"))?;
        let shape: Shape = (0..(api.TF_NumDims)(raw)).map(|axis| (api.TF_Dim)(raw, axis) as usize).collect();
        let count = shape.iter().product();
        let start = (api.TF_TensorData)(raw);
        let data = match datatype {
            _ if count == 0 => Bytes::new(),
            DataType::Bytes => {
                let mut data = Vec::new();
                for element in slice::from_raw_parts(start.cast::<TString>(), count) {
                    let text = match (api.TF_StringGetSize)(element) {
                        0 => &[],
                        length => slice::from_raw_parts((api.TF_StringGetDataPointer)(element), length),
                    };
                    push_string(&mut data, text)?;
                }
                data.into()
            }
            _ => Bytes::copy_from_slice(slice::from_raw_parts(start.cast(), (api.TF_TensorByteSize)(raw))),
        };
        Tensor::new(datatype, shape, data)
    }
}
