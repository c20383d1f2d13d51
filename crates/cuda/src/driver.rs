//! The CUDA driver: listing its GPUs, reading its version and converting its errors.

use std::sync::OnceLock;

use cudarc::driver::result::{self as cu, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute};
use nereid_status::{Error, Result};

/// The identity and capacity of one GPU.
#[derive(Clone, Debug)]
pub struct GpuInfo {
    pub ordinal: u32,
    pub name: String,
    /// The GPU's UUID, as `nvidia-smi -L` prints it.
    pub uuid: String,
    pub compute_capability: (u32, u32),
    pub memory_bytes: usize,
}

/// The visible GPUs. A machine with no driver or no device has none; a driver that fails is an error.
pub(crate) fn list_gpus() -> Result<Vec<GpuInfo>> {
    // SAFETY: this only opens the driver's library, which has no requirements.
    if !unsafe { sys::is_culib_present() } {
        return Ok(Vec::new());
    }
    match cu::init() {
        Err(DriverError(sys::CUresult::CUDA_ERROR_NO_DEVICE)) => return Ok(Vec::new()),
        started => started.map_err(failed("start the driver"))?,
    }
    let count = cu::device::get_count().map_err(failed("count devices"))?;
    (0..count).map(|ordinal| describe(ordinal).map_err(failed("describe a device"))).collect()
}

/// The newest CUDA version that the driver supports, as major and minor. `None` if there is no driver.
pub fn cuda_version() -> Option<(u32, u32)> {
    let mut version = 0;
    // SAFETY: the library is there before it is called, and this call needs no started driver.
    unsafe { sys::is_culib_present() && sys::cuDriverGetVersion(&raw mut version).result().is_ok() }
        .then_some((version as u32 / 1000, version as u32 % 1000 / 10))
}

fn describe(ordinal: i32) -> Result<GpuInfo, DriverError> {
    let device = cu::device::get(ordinal)?;
    // SAFETY: the driver has just returned `device`.
    let (major, minor, memory_bytes) = unsafe {
        (
            cu::device::get_attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            cu::device::get_attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            cu::device::total_mem(device)?,
        )
    };
    let name = cu::device::get_name(device)?;
    let compute_capability = (major as u32, minor as u32);
    let hex: String = cu::device::get_uuid(device)?.bytes.iter().map(|&byte| format!("{:02x}", byte as u8)).collect();
    let uuid = format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]);
    Ok(GpuInfo { ordinal: ordinal as u32, name, uuid, compute_capability, memory_bytes })
}

/// The driver's sticky errors, after which the context fails every call until the process ends: an uncorrectable ECC
/// error, an illegal address, a timeout, a device-side assert, and the faults of a kernel.
const FATAL_CODES: [u32; 10] = [214, 700, 702, 710, 714, 715, 716, 717, 718, 719];

static FATAL: OnceLock<Error> = OnceLock::new();

/// The error that left a GPU unusable to this process, if there has been one.
pub fn fatal_error() -> Option<&'static Error> {
    FATAL.get()
}

/// Converts a driver error from `action` to ours, and records it for [`fatal_error`] if it is sticky.
pub(crate) fn failed(action: &'static str) -> impl Fn(DriverError) -> Error {
    move |error| {
        let words = error.error_string().map(|text| text.to_string_lossy().into_owned()).unwrap_or_default();
        let failure = Error::internal(format!("CUDA could not {action}: {words} ({:?})", error.0));
        if FATAL_CODES.contains(&(error.0 as u32)) {
            FATAL.get_or_init(|| failure.clone());
        }
        failure
    }
}
