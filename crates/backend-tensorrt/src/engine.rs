//! TensorRT engines, deserialized from plan files.

use std::fs;
use std::path::Path;
use std::{io, mem, ptr};

use nereid_cuda::OpenedGpu;
use nereid_inspect::{FileHeaderInspection, inspect};
use nereid_status::{Error, Result};
use nereid_tensor::DataType;

use crate::ffi::{self, check_verbatim};
use crate::profile::ShapeRange;
use crate::runtime::api;

/// Data types, indexed by `nvinfer1::DataType`. The protocol has no FP8 or 4-bit types.
const DATATYPES: [Option<DataType>; 9] = {
    use DataType::*;
    [Some(Fp32), Some(Fp16), Some(Int8), Some(Int32), Some(Bool), Some(Uint8), None, Some(Bf16), Some(Int64)]
};

/// An input or output, as the engine declares it.
pub(crate) struct EngineTensorInfo {
    pub(crate) index: i32,
    pub(crate) name: String,
    pub(crate) datatype: DataType,
    pub(crate) dims: Vec<i64>,
    pub(crate) is_shape: bool,
    pub(crate) on_host: bool,
}

/// A TensorRT engine on one GPU, which that GPU's instances share.
pub(crate) struct DeserializedEngine {
    pub(crate) api: &'static ffi::BridgeFunctionTable,
    pub(crate) raw: *mut ffi::OpaqueEngine,
    pub(crate) gpu: OpenedGpu,
    pub(crate) inputs: Vec<EngineTensorInfo>,
    pub(crate) outputs: Vec<EngineTensorInfo>,
    /// For each profile, the range of each input.
    pub(crate) profiles: Vec<Vec<ShapeRange>>,
}

// SAFETY: TensorRT lets an engine be used from several threads, each with contexts of its own.
unsafe impl Send for DeserializedEngine {}
// SAFETY: as for `Send` above.
unsafe impl Sync for DeserializedEngine {}

impl DeserializedEngine {
    pub(crate) fn load(file: &Path, gpu: &OpenedGpu, allow_host_code: bool) -> Result<Self> {
        let unreadable = |error: io::Error| Error::unavailable(format!("cannot read {}: {error}", file.display()));
        let bytes = fs::read(file).map_err(unreadable)?;
        // The header is taken from the very bytes that TensorRT gets, since the file may be replaced at any time.
        let FileHeaderInspection { plan: Some(header), damage: None, .. } =
            inspect(io::Cursor::new(&bytes)).map_err(unreadable)?
        else {
            return Err(Error::invalid("the file is not a whole TensorRT plan"));
        };
        // A plan behind a prefix is copied, since a slice at that offset could be misaligned.
        let plan =
            if header.offset == 0 { bytes } else { bytes.get(header.offset as usize..).unwrap_or_default().to_vec() };

        let api = api()?;
        let mut raw = ptr::null_mut();
        gpu.device.make_current()?;
        // SAFETY: the plan outlives the call, and TensorRT copies what it keeps.
        unsafe { check_verbatim((api.deserialize)(plan.as_ptr(), plan.len(), allow_host_code, &mut raw)) }?;
        let mut engine =
            Self { api, raw, gpu: gpu.clone(), inputs: Vec::new(), outputs: Vec::new(), profiles: Vec::new() };
        engine.describe()?;
        Ok(engine)
    }

    fn describe(&mut self) -> Result<()> {
        // SAFETY: the engine is alive.
        let tensor_count = unsafe { (self.api.tensor_count)(self.raw) };
        // SAFETY: as above.
        let profile_count = unsafe { (self.api.profile_count)(self.raw) };
        for index in 0..tensor_count {
            // SAFETY: zeros are a valid `TensorInfo`, the index is in range, and the name is a C string.
            let (info, name) = unsafe {
                let mut info: ffi::TensorInfo = mem::zeroed();
                (self.api.tensor_info)(self.raw, index, &mut info);
                let name = ffi::text(info.name);
                (info, name)
            };
            let refuse = |problem| {
                Error::unsupported(format!(
                    "tensor '{name}' {problem}; build the engine with a linear FP16 or FP32 one"
                ))
            };
            let datatype = DATATYPES.get(info.datatype as usize).copied().flatten();
            let datatype = datatype.ok_or_else(|| refuse("has a type that the protocol lacks"))?;
            if !info.is_linear {
                return Err(refuse("has a vectorized layout, which this release does not serve"));
            }
            let tensor = EngineTensorInfo {
                index,
                name,
                datatype,
                dims: info.dims.sizes().into(),
                is_shape: info.is_shape,
                on_host: info.on_host,
            };
            if info.is_input { &mut self.inputs } else { &mut self.outputs }.push(tensor);
        }
        self.profiles = (0..profile_count)
            .map(|profile| self.inputs.iter().map(|input| self.range(profile, input)).collect())
            .collect();
        Ok(())
    }

    fn range(&self, profile: i32, input: &EngineTensorInfo) -> ShapeRange {
        if !input.is_shape && !input.dims.contains(&-1) {
            return ShapeRange { min: input.dims.clone(), opt: input.dims.clone(), max: input.dims.clone() };
        }
        let mut range = ffi::ShapeRange::default();
        // SAFETY: the engine is alive, and both indices are in range.
        unsafe { (self.api.range)(self.raw, profile, input.index, &mut range) };
        ShapeRange { min: range.min.sizes().into(), opt: range.opt.sizes().into(), max: range.max.sizes().into() }
    }

    pub(crate) fn scratch_bytes(&self, profile: usize) -> usize {
        // SAFETY: the engine is alive, and callers have checked the profile.
        unsafe { (self.api.scratch_bytes)(self.raw, profile as i32) }
    }
}

impl Drop for DeserializedEngine {
    fn drop(&mut self) {
        let _ = self.gpu.device.make_current();
        // SAFETY: this is the handle's one owner, and every context holds it.
        unsafe { (self.api.free_engine)(self.raw) }
    }
}
