//! A TensorFlow graph, placed on its devices, and the session that holds its variables.

use std::ffi::CStr;
use std::ptr;

use nereid_backend::{DeclaredTensor, OwnedHandle, c_string};
use nereid_status::{Error, Result};
use nereid_tensor::Tensor;

use crate::SessionOptions;
use crate::ffi::{self, Api, Buffer, OpaqueOperation, OperationOutput};
use crate::placement::clear_devices;
use crate::value::{datatype, to_tensor, to_value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DevicePlacement {
    Cpu,
    Gpu(u32),
    /// Each node runs where the graph says, or else where TensorFlow chooses.
    Any,
}

pub(crate) struct Session {
    api: &'static Api,
    raw: *mut ffi::OpaqueSession,
    graph: OwnedHandle<ffi::OpaqueGraph>,
}

// SAFETY: a session is not tied to a thread.
unsafe impl Send for Session {}
// SAFETY: TensorFlow allows concurrent runs of one session.
unsafe impl Sync for Session {}

impl Session {
    pub(crate) fn new(
        api: &'static Api,
        graph_def: &[u8],
        device: DevicePlacement,
        options: &SessionOptions,
    ) -> Result<Self> {
        let name = c_string(match device {
            DevicePlacement::Cpu => "/device:CPU:0".into(),
            DevicePlacement::Gpu(ordinal) => format!("/device:GPU:{ordinal}"),
            DevicePlacement::Any => String::new(),
        })?;
        let config = options.encode(device != DevicePlacement::Cpu);
        let cleared = (device != DevicePlacement::Any).then(|| clear_devices(graph_def)).transpose()?;
        let graph_def = cleared.as_deref().unwrap_or(graph_def);
        let buffer = Buffer { data: graph_def.as_ptr(), length: graph_def.len(), deallocator: None };
        // SAFETY: each object is new, and each buffer outlives the call that reads it.
        let session = unsafe {
            let graph = OwnedHandle::new((api.TF_NewGraph)(), api.TF_DeleteGraph);
            let import = OwnedHandle::new((api.TF_NewImportGraphDefOptions)(), api.TF_DeleteImportGraphDefOptions);
            (api.TF_ImportGraphDefOptionsSetDefaultDevice)(import.raw(), name.as_ptr());
            api.checked(|status| (api.TF_GraphImportGraphDef)(graph.raw(), &buffer, import.raw(), status))?;
            let settings = OwnedHandle::new((api.TF_NewSessionOptions)(), api.TF_DeleteSessionOptions);
            api.checked(|status| (api.TF_SetConfig)(settings.raw(), config.as_ptr(), config.len(), status))?;
            Self { api, raw: api.checked(|status| (api.TF_NewSession)(graph.raw(), settings.raw(), status))?, graph }
        };
        match device {
            // Soft placement would otherwise silently leave the model on the CPU.
            DevicePlacement::Gpu(ordinal) if !session.has_device(&name)? => {
                Err(Error::unavailable(format!("TensorFlow cannot use GPU {ordinal}")).with_reason("gpu-unusable"))
            }
            _ => Ok(session),
        }
    }

    fn has_device(&self, name: &CStr) -> Result<bool> {
        let api = self.api;
        // SAFETY: the session is alive, each index is within the list, and the list owns the names.
        unsafe {
            let devices = api.checked(|status| (api.TF_SessionListDevices)(self.raw, status))?;
            let devices = OwnedHandle::new(devices, api.TF_DeleteDeviceList);
            let is_it = |index| {
                let full = api.checked(|status| (api.TF_DeviceListName)(devices.raw(), index, status));
                full.is_ok_and(|full| CStr::from_ptr(full).to_bytes().ends_with(name.to_bytes()))
            };
            Ok((0..(api.TF_DeviceListCount)(devices.raw())).any(is_it))
        }
    }

    /// Finds a node by its name, or by the name of one of its tensors.
    fn operation(&self, name: &str) -> Result<*mut OpaqueOperation> {
        let node = c_string(name.split(':').next().unwrap_or_default())?;
        // SAFETY: the graph is alive.
        let operation = unsafe { (self.api.TF_GraphOperationByName)(self.graph.raw(), node.as_ptr()) };
        if operation.is_null() { Err(Error::invalid(format!("the graph has no node '{name}'"))) } else { Ok(operation) }
    }

    /// Finds a tensor. `name` is `node:index`, or just `node` for its first output.
    pub(crate) fn tensor(&self, name: &str) -> Result<OperationOutput> {
        let operation = self.operation(name)?;
        let index = name.split_once(':').map_or("0", |(_, index)| index);
        // SAFETY: the operation is in the graph.
        let count = unsafe { (self.api.TF_OperationNumOutputs)(operation) };
        let index = index.parse().ok().filter(|index| (0..count).contains(index));
        Ok(OperationOutput {
            operation,
            index: index.ok_or_else(|| Error::invalid(format!("the graph has no tensor '{name}'")))?,
        })
    }

    /// Describes a tensor, with the type and shape that TensorFlow inferred.
    pub(crate) fn declare(&self, name: &str) -> Result<DeclaredTensor> {
        let api = self.api;
        let graph = self.graph.raw();
        let tensor = self.tensor(name)?;
        // SAFETY: the tensor is in the graph, and `dims` has the rank's length.
        unsafe {
            let rank = api.checked(|status| (api.TF_GraphGetTensorNumDims)(graph, tensor, status))?;
            let mut dims = usize::try_from(rank).ok().map(|rank| vec![0i64; rank]);
            if let Some(dims) = &mut dims {
                api.checked(|status| (api.TF_GraphGetTensorShape)(graph, tensor, dims.as_mut_ptr(), rank, status))?;
            }
            Ok(DeclaredTensor {
                name: name.into(),
                datatype: datatype((api.TF_OperationOutputType)(tensor)),
                dims: dims.map(|dims| dims.into_iter().map(|size| size.try_into().ok()).collect()),
                ..DeclaredTensor::default()
            })
        }
    }

    /// `feeds` and `fetches` are from this session's [`Session::tensor`]. `target` is a node to run for its effects.
    pub(crate) fn run(
        &self,
        feeds: &[(OperationOutput, &Tensor)],
        fetches: &[OperationOutput],
        target: Option<&str>,
    ) -> Result<Vec<Tensor>> {
        let api = self.api;
        let targets = target.map(|name| self.operation(name)).into_iter().collect::<Result<Vec<_>>>()?;
        let values = feeds.iter().map(|(_, tensor)| to_value(api, tensor)).collect::<Result<Vec<_>>>()?;
        let (fed, inputs): (Vec<_>, Vec<_>) =
            feeds.iter().zip(&values).map(|(feed, value)| (feed.0, value.raw())).unzip();
        let mut outputs = vec![ptr::null_mut(); fetches.len()];
        // SAFETY: each array has the length that follows it.
        let ran = api.checked(|status| unsafe {
            (api.TF_SessionRun)(
                self.raw,
                ptr::null(),
                fed.as_ptr(),
                inputs.as_ptr(),
                fed.len() as i32,
                fetches.as_ptr(),
                outputs.as_mut_ptr(),
                fetches.len() as i32,
                targets.as_ptr(),
                targets.len() as i32,
                ptr::null_mut(),
                status,
            );
        });
        // SAFETY: each output is ours to free, or null after a failure.
        let outputs: Vec<_> =
            outputs.into_iter().map(|raw| unsafe { OwnedHandle::new(raw, api.TF_DeleteTensor) }).collect();
        ran?;
        outputs.iter().map(|value| to_tensor(api, value)).collect()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        for end in [self.api.TF_CloseSession, self.api.TF_DeleteSession] {
            // SAFETY: this is the session's one owner.
            let _ = self.api.checked(|status| unsafe { end(self.raw, status) });
        }
    }
}
