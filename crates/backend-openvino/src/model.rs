//! A model that has been read, and can still change its shapes and types.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::path::Path;
use std::ptr;

use nereid_backend::{DeclaredTensor, OwnedHandle, c_path, c_string};
use nereid_inspect::IrSummary;
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Dim};

use crate::ffi::{self, Api, DimensionRange, OpaqueCompiledModel, OpaquePort, PartialShape};
use crate::runtime::{LoadedRuntime, copied};

/// Properties are variadic arguments, so every call passes room for this many.
const MAX_PROPERTIES: usize = 12;

#[derive(Clone, Copy)]
pub(crate) enum PortDirection {
    Input,
    Output,
}

pub(crate) struct UncompiledModel {
    runtime: &'static LoadedRuntime,
    api: &'static Api,
    raw: OwnedHandle<ffi::OpaqueModel>,
}

impl UncompiledModel {
    pub(crate) fn read(runtime: &'static LoadedRuntime, path: &Path) -> Result<Self> {
        let api = &runtime.api;
        let path = c_path(path)?;
        // SAFETY: the core is alive. With no second path, the weights are found by the first.
        let raw = unsafe {
            let read = |model| (api.ov_core_read_model)(runtime.core.raw(), path.as_ptr(), ptr::null(), model);
            api.create(api.ov_model_free, read)
        }?;
        Ok(Self { runtime, api, raw })
    }

    pub(crate) fn tensors(&self, side: PortDirection) -> Result<Vec<DeclaredTensor>> {
        let api = self.api;
        let (size, by_index, title) = match side {
            PortDirection::Input => (api.ov_model_inputs_size, api.ov_model_const_input_by_index, "INPUT"),
            PortDirection::Output => (api.ov_model_outputs_size, api.ov_model_const_output_by_index, "OUTPUT"),
        };
        let mut count = 0;
        // SAFETY: the model is alive.
        api.check(unsafe { size(self.raw.raw(), &mut count) })?;
        let declare = |index| {
            let mut element = 0;
            let mut shape = PartialShape::default();
            // SAFETY: the index is within the count, and a shape of known rank has that many dimensions.
            unsafe {
                let port = api.create(api.ov_output_const_port_free, |port| by_index(self.raw.raw(), index, port))?;
                api.check((api.ov_port_get_element_type)(port.raw(), &mut element))?;
                api.check((api.ov_port_get_partial_shape)(port.raw(), &mut shape))?;
                let dims =
                    fixed_size(&shape.rank).map(|rank| copied(shape.dims, rank).iter().map(fixed_size).collect());
                (api.ov_partial_shape_free)(&mut shape);
                let name = self.name(&port).unwrap_or_else(|| IrSummary::unnamed(title, index));
                Ok(DeclaredTensor { name, datatype: ffi::datatype(element), dims, ..DeclaredTensor::default() })
            }
        };
        (0..count).map(declare).collect()
    }

    /// The name that [`UncompiledModel::tensors`] uses for the tensor that is also called `alias`.
    pub(crate) fn primary_name(&self, side: PortDirection, alias: &str) -> Option<String> {
        let api = self.api;
        let alias = c_string(alias).ok()?;
        let by_name = match side {
            PortDirection::Input => api.ov_model_const_input_by_name,
            PortDirection::Output => api.ov_model_const_output_by_name,
        };
        // SAFETY: the model is alive.
        let port =
            unsafe { api.create(api.ov_output_const_port_free, |port| by_name(self.raw.raw(), alias.as_ptr(), port)) };
        self.name(&port.ok()?)
    }

    fn name(&self, port: &OwnedHandle<OpaquePort>) -> Option<String> {
        // SAFETY: the port is alive.
        unsafe { self.api.text(|name| (self.api.ov_port_get_any_name)(port.raw(), name)) }
    }

    /// Gives inputs, by index, new shapes, and infers the rest again.
    pub(crate) fn reshape(&self, shapes: &[(usize, Vec<Dim>)]) -> Result<()> {
        if shapes.is_empty() {
            return Ok(());
        }
        let indices: Vec<_> = shapes.iter().map(|(index, _)| *index).collect();
        let mut dims: Vec<Vec<_>> =
            shapes.iter().map(|(_, dims)| dims.iter().copied().map(dimension).collect()).collect();
        let shape = |dims: &mut Vec<_>| PartialShape { rank: dimension(Some(dims.len())), dims: dims.as_mut_ptr() };
        let shapes: Vec<_> = dims.iter_mut().map(shape).collect();
        let reshape = self.api.ov_model_reshape_by_port_indexes;
        // SAFETY: both arrays have that length, and `dims` outlives the call.
        self.api.check(unsafe { reshape(self.raw.raw(), indices.as_ptr(), shapes.as_ptr(), shapes.len()) })
    }

    /// Makes the model take or return a tensor as `datatype`, by adding a conversion from or to its own type.
    pub(crate) fn convert(&mut self, side: PortDirection, index: usize, datatype: DataType) -> Result<()> {
        let api = self.api;
        let Some(element) = ffi::element(datatype) else { return Ok(()) };
        let (get_info, free_info, get_tensor, free_tensor, set_type) = match side {
            PortDirection::Input => (
                api.ov_preprocess_prepostprocessor_get_input_info_by_index,
                api.ov_preprocess_input_info_free,
                api.ov_preprocess_input_info_get_tensor_info,
                api.ov_preprocess_input_tensor_info_free,
                api.ov_preprocess_input_tensor_info_set_element_type,
            ),
            PortDirection::Output => (
                api.ov_preprocess_prepostprocessor_get_output_info_by_index,
                api.ov_preprocess_output_info_free,
                api.ov_preprocess_output_info_get_tensor_info,
                api.ov_preprocess_output_tensor_info_free,
                api.ov_preprocess_output_set_element_type,
            ),
        };
        // SAFETY: each object is freed by its own function, before the one that it came from.
        unsafe {
            let create = |made| (api.ov_preprocess_prepostprocessor_create)(self.raw.raw(), made);
            let processor = api.create(api.ov_preprocess_prepostprocessor_free, create)?;
            let info = api.create(free_info, |info| get_info(processor.raw(), index, info))?;
            let tensor = api.create(free_tensor, |tensor| get_tensor(info.raw(), tensor))?;
            api.check(set_type(tensor.raw(), element))?;
            let build = |built| (api.ov_preprocess_prepostprocessor_build)(processor.raw(), built);
            self.raw = api.create(api.ov_model_free, build)?;
        }
        Ok(())
    }

    pub(crate) fn compile(
        &self,
        device: &str,
        properties: &BTreeMap<String, String>,
    ) -> Result<OwnedHandle<OpaqueCompiledModel>> {
        if properties.len() > MAX_PROPERTIES {
            return Err(Error::internal(format!("OpenVINO is given more than {MAX_PROPERTIES} properties")));
        }
        let words = properties.iter().flat_map(|(key, value)| [key, value]).map(|word| c_string(&**word));
        let api = self.api;
        let device = c_string(device)?;
        let words = words.collect::<Result<Vec<CString>>>()?;
        let word = |index: usize| -> *const c_char { words.get(index).map_or(ptr::null(), |word| word.as_ptr()) };
        let core = self.runtime.core.raw();
        let model = self.raw.raw();
        macro_rules! compile {
            ($($index:literal)*) => {
                |compiled| (api.ov_core_compile_model)(core, model, device.as_ptr(), words.len(), compiled $(, word($index))*)
            };
        }
        // SAFETY: OpenVINO reads as many of the strings as it is told that there are.
        unsafe {
            api.create(
                api.ov_compiled_model_free,
                compile!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23),
            )
        }
    }
}

fn fixed_size(dimension: &DimensionRange) -> Dim {
    dimension.min.try_into().ok().filter(|_| dimension.min == dimension.max)
}

fn dimension(size: Dim) -> DimensionRange {
    let size = size.map_or(-1, |size| size as i64);
    DimensionRange { min: size, max: size }
}
