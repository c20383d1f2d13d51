//! Builds a serialized TensorRT engine (a plan) from an ONNX file.

use std::ffi::{c_char, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{ptr, slice};

use nereid_backend::{LogCallback, LogSeverity};
use nereid_cuda::OpenedGpu;
use nereid_status::{Error, Result, contain_panic};
use parking_lot::Mutex;
use serde::Deserialize;
use ts_rs::TS;

use crate::ffi::{self, Dims, c_string, check_verbatim};
use crate::runtime::api;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// The precision to build an engine in. Only TensorRT 10 can lower an ONNX file's precision.
#[derive(Clone, Copy, Debug, Deserialize, TS)]
#[serde(rename_all = "UPPERCASE")]
pub enum Precision {
    // The numbers are the bridge's, in which 0 keeps the file's own precision.
    Fp16 = 1,
    Bf16 = 2,
}

/// The range of one input's shapes in one optimization profile. For a shape tensor, it is the range of its values.
#[derive(Clone, Debug, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct ProfileEntry {
    pub profile: u16,
    pub input: String,
    pub min: Vec<i64>,
    pub opt: Vec<i64>,
    pub max: Vec<i64>,
}

/// The settings for building an engine from ONNX.
#[derive(Clone, Debug, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct BuildOptions {
    pub parser_library: PathBuf,
    pub profiles: Vec<ProfileEntry>,
    /// `None` keeps the ONNX file's own precision.
    pub precision: Option<Precision>,
    pub workspace_bytes: Option<i64>,
    pub optimization_level: Option<u8>,
}

/// The state that the bridge's callbacks use during a build.
struct BuildCallbackState<'a> {
    log: &'a LogCallback,
    last_report: Mutex<Instant>,
    output: &'a Path,
    written: Mutex<io::Result<()>>,
}

/// Builds an engine from `onnx`, writes it to `output` and syncs it. Only TensorRT for RTX can build without a GPU.
pub fn build(
    onnx: &Path,
    output: &Path,
    gpu: Option<&OpenedGpu>,
    options: &BuildOptions,
    log: &LogCallback,
) -> Result<()> {
    // TensorRT picks kernels by timing them, which a second build would disturb.
    static BUILDING: Mutex<()> = Mutex::new(());
    let _building = BUILDING.lock();
    gpu.map(|gpu| gpu.device.make_current()).transpose()?;

    let names = options.profiles.iter().map(|entry| c_string(&entry.input)).collect::<Result<Vec<_>>>()?;
    let entries = options.profiles.iter().zip(&names).map(|(entry, name)| {
        let range =
            ffi::ShapeRange { min: Dims::new(&entry.min)?, opt: Dims::new(&entry.opt)?, max: Dims::new(&entry.max)? };
        Ok(ffi::ProfileInputRange { profile: entry.profile.into(), input: name.as_ptr(), range })
    });
    let entries = entries.collect::<Result<Vec<_>>>()?;
    let parser = c_string(options.parser_library.as_os_str().as_bytes())?;
    let onnx = c_string(onnx.as_os_str().as_bytes())?;
    let unwritten = Err(io::Error::other("TensorRT gave no plan"));
    let state =
        BuildCallbackState { log, last_report: Mutex::new(Instant::now()), output, written: Mutex::new(unwritten) };
    let mut is_operator_refused = false;
    let request = ffi::BuildArguments {
        parser_library: parser.as_ptr(),
        onnx: onnx.as_ptr(),
        entries: entries.as_ptr(),
        entry_count: entries.len(),
        precision: options.precision.map_or(0, |precision| precision as i32),
        workspace_bytes: options.workspace_bytes.unwrap_or(-1),
        optimization_level: options.optimization_level.map_or(-1, i32::from),
        for_current_gpu: gpu.is_some(),
        progress,
        deliver,
        context: ptr::from_ref(&state).cast(),
        is_operator_refused: &raw mut is_operator_refused,
    };
    // SAFETY: all that the request points to outlives the call.
    unsafe { check_verbatim((api()?.build)(&request)) }
        .map_err(|error| if is_operator_refused { error.with_reason("operator-refused") } else { error })?;
    let unwritable = |error| Error::unavailable(format!("cannot write the engine to {}: {error}", output.display()));
    state.written.into_inner().map_err(unwritable)
}

unsafe extern "C" fn progress(context: *const c_void, phase: *const c_char, step: i32, steps: i32) {
    // SAFETY: the bridge passes back the callback state, and a C string.
    let (state, phase) = unsafe { (&*context.cast::<BuildCallbackState>(), ffi::text(phase)) };
    let _ = contain_panic(|| {
        let mut last_report = state.last_report.lock();
        let is_due = last_report.elapsed() >= PROGRESS_INTERVAL;
        if is_due {
            *last_report = Instant::now();
        }
        (state.log)(
            if is_due { LogSeverity::Info } else { LogSeverity::Verbose },
            &format!("building: {phase}, step {step} of {steps}"),
        );
        Ok(())
    });
}

unsafe extern "C" fn deliver(context: *const c_void, plan: *const u8, size: usize) {
    // SAFETY: the bridge passes back the callback state, and a plan that lives for the call.
    let (state, plan) = unsafe { (&*context.cast::<BuildCallbackState>(), slice::from_raw_parts(plan, size)) };
    let written = File::create(state.output).and_then(|mut file| file.write_all(plan).and_then(|()| file.sync_all()));
    *state.written.lock() = written;
}
