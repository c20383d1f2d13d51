//! Tensors: [`DataType`], [`Shape`] and [`Tensor`].
//!
//! Encodings are left to `nereid-wire`, and the managing of device memory to `nereid-cuda`.

mod compare;
mod datatype;
mod device;
mod perturb;
mod resize;
mod shape;
mod strings;
mod tensor;

pub use bytes::Bytes;
pub use datatype::DataType;
pub use device::{DeviceBuffer, DeviceBufferSlice};
pub use shape::{Dim, Shape, element_count, show_dims, show_shape};
pub use strings::{StringElementIter, push_string};
pub use tensor::Tensor;

#[cfg(target_endian = "big")]
compile_error!("tensors are little-endian on the wire and reach the runtimes unconverted");
