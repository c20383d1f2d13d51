//! Types that own the bridge's handles, and free them on drop.

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::{mem, ptr, slice};

use nereid_backend::{LogCallback, LogSeverity, core_share};
use nereid_cuda::{DeviceTensor, HostOrDeviceTensor, RawStreamHandle};
use nereid_status::{Error, Result, contain_panic};
use nereid_tensor::{Bytes, Shape, Tensor};

use crate::naming::{ForwardArgumentBinding, ForwardParameter, OutputKeys, ParameterKind};
use crate::{bridge, call_spec, ffi};

/// A loaded TorchScript model or AOTInductor package.
pub(crate) struct ScriptOrAotiModel {
    api: &'static ffi::BridgeFunctionTable,
    raw: *mut ffi::OpaqueLoadedModel,
    device: i32,
    /// The paths of an AOTInductor package's inputs and outputs.
    package: Option<(Vec<String>, Vec<String>)>,
    /// The model's log. It is boxed because the bridge holds its address.
    _log: Box<LogCallback>,
}

// SAFETY: the bridge lets a module be used from several threads at once.
unsafe impl Send for ScriptOrAotiModel {}
// SAFETY: as above.
unsafe impl Sync for ScriptOrAotiModel {}

/// Fails unless a package that was compiled for `compiled_for` can run on `device`, which is negative for the CPU.
fn check_package_device(compiled_for: &str, device: i32) -> Result<()> {
    let is_for_cpu = compiled_for == "cpu";
    if is_for_cpu == (device < 0) {
        return Ok(());
    }
    let kind = if is_for_cpu { "KIND_CPU" } else { "KIND_GPU" };
    Err(Error::invalid(format!("the package was compiled for {compiled_for}, which is not where this instance runs"))
        .with_help(format!("write `instance_group {{ kind: {kind} }}`, or compile it again")))
}

impl ScriptOrAotiModel {
    pub(crate) fn load(
        file: &Path,
        is_package: bool,
        device: i32,
        settings: ffi::ExecutionSettings,
        log: &LogCallback,
    ) -> Result<Self> {
        let api = bridge::api()?;
        let log = Box::new(Arc::clone(log));
        let mut raw = ptr::null_mut();
        let path = CString::new(file.as_os_str().as_bytes()).map_err(|_| Error::invalid("the path has a NUL byte"))?;
        let sink = ffi::WarningCallback { warn, context: ptr::from_ref::<LogCallback>(&log).cast() };
        // SAFETY: the path outlives the call, and the log the module.
        unsafe {
            check(
                (api.load)(path.as_ptr(), is_package, device, settings, sink, &mut raw),
                "PyTorch cannot load the model",
            )
        }?;
        let mut module = Self { api, raw, device, package: None, _log: log };
        if is_package {
            // SAFETY: the module is alive, and gives a text that it owns.
            check_package_device(&unsafe { text((api.package_device)(raw)) }, device)?;
            // SAFETY: the module is alive, and gives null or a text that it owns.
            let spec =
                |which| unsafe { Some((api.call_spec)(raw, which)).filter(|it| !it.is_null()).map(|it| text(it)) };
            let paths = spec(0).zip(spec(1)).and_then(|(inputs, outputs)| call_spec::paths(&inputs, &outputs));
            module.package =
                Some(paths.ok_or_else(|| Error::invalid("the package's call specification cannot be read"))?);
        }
        Ok(module)
    }

    /// The outputs of an AOTInductor package. `None` for TorchScript, whose outputs are known only after a run.
    pub(crate) fn known_outputs(&self) -> Option<OutputKeys> {
        let (_, paths) = self.package.as_ref()?;
        Some(OutputKeys { keys: paths.clone(), is_dictionary: paths.len() > 1 && !paths[0].starts_with("RESULT[0]") })
    }

    pub(crate) fn is_package(&self) -> bool {
        self.package.is_some()
    }

    pub(crate) fn arguments(&self) -> Vec<ForwardParameter> {
        use ParameterKind::{Dictionary, Other, Strings, Tensor};
        if let Some((paths, _)) = &self.package {
            let tensor = |path: &String| ForwardParameter {
                name: path.clone(),
                annotation: "Tensor".into(),
                kind: Tensor,
                has_default: false,
            };
            return paths.iter().map(tensor).collect();
        }
        let mut count = 0;
        // SAFETY: the module is alive, and owns the array and its texts.
        unsafe {
            let describe = |argument: &ffi::ForwardParameter| ForwardParameter {
                name: text(argument.name),
                annotation: text(argument.annotation),
                kind: [Tensor, Strings, ParameterKind::String, Dictionary]
                    .get(argument.kind as usize)
                    .copied()
                    .unwrap_or(Other),
                has_default: argument.has_default,
            };
            array((self.api.arguments)(self.raw, &mut count), count).iter().map(describe).collect()
        }
    }

    pub(crate) fn operators(&self) -> Vec<String> {
        // SAFETY: the module is alive, and owns the text.
        unsafe { text((self.api.operators)(self.raw)) }.lines().map(String::from).collect()
    }

    /// Runs the model, or on a GPU queues it, and takes the returned values that `choose` picks by their keys.
    pub(crate) fn forward<'a>(
        &self,
        inputs: impl Iterator<Item = (&'a ForwardArgumentBinding, &'a HostOrDeviceTensor)>,
        stream: Option<RawStreamHandle>,
        choose: impl FnOnce(&OutputKeys) -> Result<Vec<Option<usize>>>,
    ) -> Result<Vec<Option<HostOrDeviceTensor>>> {
        let inputs: Vec<_> = inputs.map(|(slot, operand)| self.describe(slot, operand)).collect();
        let stream = stream.map_or(ptr::null_mut(), |stream| stream.0 as *mut c_void);
        let mut raw = ptr::null_mut();
        // SAFETY: host inputs are copied during the call, and the pipeline keeps device inputs until their work has run.
        unsafe {
            check(
                (self.api.forward)(self.raw, inputs.as_ptr(), inputs.len(), stream, core_share() as i32, &mut raw),
                "PyTorch execute failure",
            )
        }?;
        let returned = Arc::new(ForwardResult { api: self.api, raw });
        let keys = self.known_outputs().unwrap_or_else(|| returned.keys());
        choose(&keys)?.into_iter().map(|index| index.map(|index| returned.take(index)).transpose()).collect()
    }

    /// Frees what torch keeps for the stream.
    ///
    /// # Safety
    /// No queued work and no graph of that stream is left.
    pub(crate) unsafe fn release_stream(&self, stream: RawStreamHandle) {
        // SAFETY: the caller's promise.
        unsafe { (self.api.release_stream)(stream.0 as *mut c_void) }
    }

    fn describe(&self, slot: &ForwardArgumentBinding, operand: &HostOrDeviceTensor) -> ffi::ForwardInput {
        let (datatype, device, shape, data, byte_size) = match operand {
            HostOrDeviceTensor::Host(t) => {
                (t.datatype(), ffi::HOST, t.shape(), t.data().as_ptr().cast(), t.data().len())
            }
            HostOrDeviceTensor::Device(t) => {
                (t.datatype, self.device, &t.shape[..], t.address as *const c_void, t.byte_size)
            }
        };
        let datatype = ffi::DATATYPES.iter().position(|&known| known == datatype).expect("every type is listed") as i32;
        // A tensor's dimensions fit an isize, so they read the same as i64.
        const { assert!(size_of::<usize>() == size_of::<i64>()) };
        let tensor =
            ffi::TensorView { datatype, device, rank: shape.len(), shape: shape.as_ptr().cast(), data, byte_size };
        ffi::ForwardInput { argument: slot.argument, key: slot.key.as_ptr(), tensor }
    }
}

impl Drop for ScriptOrAotiModel {
    fn drop(&mut self) {
        // SAFETY: this is the handle's one owner.
        unsafe { (self.api.free_module)(self.raw) }
    }
}

/// The values that one call of `forward` returned.
struct ForwardResult {
    api: &'static ffi::BridgeFunctionTable,
    raw: *mut ffi::OpaqueForwardResult,
}

// SAFETY: only `ScriptOrAotiModel::forward` calls into the handle. Other threads just keep it alive, and any may free
// it.
unsafe impl Send for ForwardResult {}
// SAFETY: as above.
unsafe impl Sync for ForwardResult {}

impl ForwardResult {
    fn keys(&self) -> OutputKeys {
        let mut count = 0;
        let mut is_dictionary = false;
        // SAFETY: the result is alive, and owns the array and its texts.
        let keys = unsafe {
            array((self.api.keys)(self.raw, &mut count, &mut is_dictionary), count)
                .iter()
                .map(|&key| text(key))
                .collect()
        };
        OutputKeys { keys, is_dictionary }
    }

    fn take(self: &Arc<Self>, index: usize) -> Result<HostOrDeviceTensor> {
        // SAFETY: zeros are a valid `Tensor`, the bridge checks the index, and on success the shape has `rank` sizes.
        // Only `ScriptOrAotiModel::forward` calls this, so the module is alive.
        let (taken, shape) = unsafe {
            let mut taken: ffi::TensorView = mem::zeroed();
            check((self.api.take)(self.raw, index, &mut taken), "PyTorch execute failure")?;
            let shape: Shape = array(taken.shape, taken.rank).iter().map(|&size| size as usize).collect();
            (taken, shape)
        };
        let datatype = ffi::DATATYPES[taken.datatype as usize];
        let address = taken.data as usize;
        let byte_size = taken.byte_size;
        if taken.device != ffi::HOST {
            return Ok(HostOrDeviceTensor::Device(DeviceTensor {
                datatype,
                shape,
                address,
                byte_size,
                owner: self.clone(),
            }));
        }
        let data = Bytes::from_owner(HostOutputBytes { _owner: Arc::clone(self), address, byte_size });
        Tensor::new(datatype, shape, data).map(HostOrDeviceTensor::Host)
    }
}

impl Drop for ForwardResult {
    fn drop(&mut self) {
        // SAFETY: this is the handle's one owner.
        unsafe { (self.api.free_result)(self.raw) }
    }
}

struct HostOutputBytes {
    _owner: Arc<ForwardResult>,
    address: usize,
    byte_size: usize,
}

impl AsRef<[u8]> for HostOutputBytes {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the result owns this copy, and nothing writes to it.
        unsafe { array(self.address as *const u8, self.byte_size) }
    }
}

/// # Safety
/// Unless `count` is 0, `start` points to that many values, which outlive `'a`.
unsafe fn array<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(start, count) } }
}

/// # Safety
/// `text` is a C string.
unsafe fn text(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// # Safety
/// `failure` has just been returned by the bridge, on this thread.
pub(crate) unsafe fn check(failure: ffi::ErrorMessagePtr, what: &str) -> Result<()> {
    if failure.is_null() {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    Err(Error::internal(format!("{what}: {}", cause_first(&unsafe { text(failure) }))))
}

/// Moves an error's cause to its first line. The TorchScript interpreter puts it after two tracebacks.
fn cause_first(message: &str) -> String {
    match message.trim().rsplit_once('\n') {
        Some((traceback, cause)) if traceback.contains("Traceback of TorchScript") => format!("{cause}\n{traceback}"),
        _ => message.trim().into(),
    }
}

unsafe extern "C" fn warn(context: *const c_void, message: *const c_char) {
    // SAFETY: the bridge passes back the module's log, and a C string.
    let (log, message) = unsafe { (&*context.cast::<LogCallback>(), text(message)) };
    let _ = contain_panic(|| {
        log(LogSeverity::Warning, &format!("PyTorch: {message}"));
        Ok(())
    });
}
